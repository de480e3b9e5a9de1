package embedded_test

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/varve/varve/internal/child"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/tlstest"
)

// pair describes the two members of a cluster, without TLS.
func pair(t *testing.T) (members []embedded.Config) {
	addrs, err := child.FreeAddrs(4)
	require.NoError(t, err)
	for i, name := range []string{"a", "b"} {
		members = append(members, embedded.Config{
			Dir: filepath.Join(t.TempDir(), "meta"), Name: name, Listen: addrs[2+i], PeerListen: addrs[i],
			Peers: map[string]string{"a": addrs[0], "b": addrs[1]}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		})
	}
	return members
}

// failure returns why a member does not start.
func failure(ctx context.Context, t *testing.T, cfg embedded.Config) error {
	failed := make(chan error, 1)
	go func() {
		m, err := embedded.Start(ctx, cfg)
		if err == nil {
			m.Close()
		}
		failed <- err
	}()
	select {
	case err := <-failed:
		return err
	case <-time.After(time.Minute):
		t.Fatal("Start does not return")
		return nil
	}
}

func TestAMemberThatWaitsForAMajorityCanBeStopped(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := failure(ctx, t, pair(t)[0])
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorContains(t, err, "a majority of its members must run")
}

func TestMembersKeepTheSchemeOfTheirFounding(t *testing.T) {
	t.Parallel()
	node := tlstest.New(t).Node()
	secured := func(cfg embedded.Config, secure bool) embedded.Config {
		if secure {
			cfg.TLSCert, cfg.TLSKey, cfg.TLSCA = node.Cert, node.Key, node.CA
		}
		return cfg
	}
	for want, secure := range map[string]bool{"founded with TLS": true, "founded without TLS": false} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			configs, members := pair(t), make([]*embedded.Member, 2)
			var starts errgroup.Group
			for i, cfg := range configs {
				starts.Go(func() (err error) {
					members[i], err = embedded.Start(t.Context(), secured(cfg, secure))
					return err
				})
			}
			require.NoError(t, starts.Wait())
			for _, m := range members {
				m.Close()
			}
			require.ErrorContains(t, failure(t.Context(), t, secured(configs[0], !secure)), want)
		})
	}
}

func TestAMemberJoinsOverTLS(t *testing.T) {
	t.Parallel()
	configs, node := pair(t), tlstest.New(t).Node()
	for i := range configs {
		configs[i].TLSCert, configs[i].TLSKey, configs[i].TLSCA = node.Cert, node.Key, node.CA
	}
	first, second := configs[0], configs[1]
	first.Peers = map[string]string{"a": first.PeerListen}
	founder, err := embedded.Start(t.Context(), first)
	require.NoError(t, err)
	defer founder.Close()
	store := founder.Connect()
	defer store.Close()

	require.ErrorContains(t, failure(t.Context(), t, second), "varve meta member add "+second.PeerListen)
	_, err = store.AddMember(t.Context(), second.PeerListen)
	require.NoError(t, err)
	_, err = store.Now(t.Context())
	require.NoError(t, err, "one that has yet to start does not count for the quorum")
	joiner, err := embedded.Start(t.Context(), second)
	require.NoError(t, err)
	defer joiner.Close()
	members, err := store.Members(t.Context())
	require.NoError(t, err)
	require.Len(t, members, 2)
	require.Equal(t, "b", members[1].Name)
	require.True(t, members[1].Voting)
}

func TestARestoreSwitchesMembersToTLS(t *testing.T) {
	t.Parallel()
	old, err := embedded.Start(t.Context(), embedded.Config{Dir: filepath.Join(t.TempDir(), "meta")})
	require.NoError(t, err)
	defer old.Close()
	source := old.Connect()
	defer source.Close()
	_, err = source.Commit(t.Context(), etcd.Txn{}.Put("key", wrapperspb.String("kept")))
	require.NoError(t, err)
	backup, err := source.Backup(t.Context())
	require.NoError(t, err)
	defer backup.Close()
	content, err := io.ReadAll(backup)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "snapshot")
	require.NoError(t, os.WriteFile(file, content, 0o600))

	configs, node := pair(t), tlstest.New(t).Node()
	var starts errgroup.Group
	for _, cfg := range configs {
		cfg.TLSCert, cfg.TLSKey, cfg.TLSCA = node.Cert, node.Key, node.CA
		require.NoError(t, embedded.Restore(cfg, file))
		starts.Go(func() error {
			m, err := embedded.Start(t.Context(), cfg)
			if err == nil {
				t.Cleanup(m.Close)
			}
			return err
		})
	}
	require.NoError(t, starts.Wait())
	store, err := etcd.DialTLS([]string{configs[1].Listen}, etcd.TLS{Cert: node.Cert, Key: node.Key, CA: node.CA})
	require.NoError(t, err)
	defer store.Close()
	var value wrapperspb.StringValue
	require.NoError(t, etcd.Retry(t.Context(), configs[1].Logger, func() error {
		_, err := store.Get(t.Context(), "key", &value)
		return err
	}))
	require.Equal(t, "kept", value.GetValue())
}
