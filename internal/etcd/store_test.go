package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/wire"
)

type text = wrapperspb.StringValue

func start(t *testing.T, cfg embedded.Config) (*embedded.Member, *etcd.Store) {
	t.Helper()
	cfg.Dir = t.TempDir()
	m, err := embedded.Start(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	s := m.Connect()
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return m, s
}

func put(t *testing.T, s *etcd.Store, key, value string) etcd.Revision {
	t.Helper()
	rev, err := s.Commit(t.Context(), etcd.Txn{}.Put(key, wrapperspb.String(value)))
	require.NoError(t, err)
	return rev
}

func TestCompareAndSwap(t *testing.T) {
	t.Parallel()
	_, s := start(t, embedded.Config{})
	ctx := t.Context()
	var got text
	_, err := s.Get(ctx, "k", &got)
	require.ErrorIs(t, err, etcd.ErrNotFound)

	create := etcd.Txn{}.If("k", etcd.Absent).Put("k", wrapperspb.String("one"))
	rev, err := s.Commit(ctx, create)
	require.NoError(t, err)
	_, err = s.Commit(ctx, create)
	require.ErrorIs(t, err, etcd.ErrConflict)

	r, err := s.Get(ctx, "k", &got)
	require.NoError(t, err)
	require.Equal(t, rev, r.Revision)
	require.Equal(t, "one", got.GetValue())

	_, err = s.Commit(ctx, etcd.Txn{}.If("k", rev).Delete("k"))
	require.NoError(t, err)
	_, err = s.Get(ctx, "k", &got)
	require.ErrorIs(t, err, etcd.ErrNotFound)
}

func TestCommitSurvivesALostReply(t *testing.T) {
	t.Parallel()
	m, direct := start(t, embedded.Config{Listen: "127.0.0.1:0"})
	var afterLoss func()
	lose := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		err := invoke(ctx, method, req, reply, cc, opts...)
		if f := afterLoss; f != nil && err == nil {
			afterLoss = nil
			f()
			return errors.New("reply lost")
		}
		return err
	}
	_, s := dial(t, m.Addr(), grpc.WithChainUnaryInterceptor(lose))

	afterLoss = func() { put(t, direct, "other", "x") }
	rev, err := s.Commit(t.Context(), etcd.Txn{}.If("k", etcd.Absent).Put("k", wrapperspb.String("mine")))
	require.NoError(t, err)
	r, err := s.Get(t.Context(), "k", new(text))
	require.NoError(t, err)
	require.Equal(t, r.Revision, rev)

	afterLoss = func() { put(t, direct, "k", "a rival's") }
	_, err = s.Commit(t.Context(), etcd.Txn{}.If("k", rev).Put("k", wrapperspb.String("mine again")))
	require.ErrorIs(t, err, etcd.ErrConflict)
}

func TestScanPagesAtOneRevision(t *testing.T) {
	t.Parallel()
	_, s := start(t, embedded.Config{})
	const n = 1200
	for base := 0; base < n; base += 100 {
		var txn etcd.Txn
		for i := range 100 {
			txn = txn.Put(fmt.Sprintf("p/%04d", base+i), wrapperspb.String("v"))
		}
		_, err := s.Commit(t.Context(), txn)
		require.NoError(t, err)
	}
	put(t, s, "p0", "outside")

	next := 10
	for r, err := range s.Scan(t.Context(), "p/", "p/0009") {
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("p/%04d", next), r.Key)
		if next++; next == 11 {
			put(t, s, "p/9999", "too late")
		}
	}
	require.Equal(t, n, next)
}

func TestMirrorFollowsChanges(t *testing.T) {
	t.Parallel()
	_, s := start(t, embedded.Config{})
	put(t, s, "p/a", "1")
	m, err := etcd.NewMirror[*text](t.Context(), s, "p/")
	require.NoError(t, err)
	defer m.Close()
	first := m.View()

	rev, err := s.Commit(t.Context(), etcd.Txn{}.Delete("p/a").Put("p/b", wrapperspb.String("2")))
	require.NoError(t, err)
	require.NoError(t, m.Await(t.Context(), rev))
	<-first.Outdated()
	require.Equal(t, "1", first.Records["a"].Value.GetValue())
	require.Len(t, m.View().Records, 1)
	require.Equal(t, "2", m.View().Records["b"].Value.GetValue())
	require.Equal(t, rev, m.View().Records["b"].Revision)
}

func TestPresenceReturnsAfterItsLeaseIsRevoked(t *testing.T) {
	t.Parallel()
	_, s := start(t, embedded.Config{})
	var losses atomic.Int32
	p, err := s.Announce(t.Context(), "me", wrapperspb.String("old"), 8*time.Second, func() { losses.Add(1) })
	require.NoError(t, err)
	require.NoError(t, p.Update(t.Context(), wrapperspb.String("new")))
	first := p.Lease()
	require.NoError(t, s.Revoke(t.Context(), first))

	require.Eventually(t, func() bool { return p.Lease() != first }, 30*time.Second, 10*time.Millisecond)
	var got text
	r, err := s.Get(t.Context(), "me", &got)
	require.NoError(t, err)
	require.Equal(t, "new", got.GetValue())
	require.Equal(t, p.Lease(), r.Lease)
	require.EqualValues(t, 1, losses.Load())

	require.NoError(t, p.Close(t.Context()))
	_, err = s.Get(t.Context(), "me", &got)
	require.ErrorIs(t, err, etcd.ErrNotFound)
}

func TestTakenPortIsNamed(t *testing.T) {
	t.Parallel()
	m, _ := start(t, embedded.Config{Listen: "127.0.0.1:0"})
	_, err := embedded.Start(t.Context(), embedded.Config{Dir: t.TempDir(), Listen: m.Addr()})
	require.ErrorContains(t, err, "--meta-listen")
}

func TestNoWriteIsAppliedPastARetiredFormat(t *testing.T) {
	t.Parallel()
	m, later := start(t, embedded.Config{})
	s := m.Connect()
	defer s.Close()
	require.NoError(t, s.Join(t.Context(), "", slog.New(slog.DiscardHandler)))
	at := put(t, s, "k", "before")

	put(t, later, wire.RetiredKey, "") // without the cluster's record, as if the watch on that lagged
	_, err := s.Commit(t.Context(), etcd.Txn{}.If("k", at).Put("k", wrapperspb.String("after")))
	require.ErrorIs(t, err, etcd.ErrConflict)
	stored, err := later.Get(t.Context(), "k", &text{})
	require.NoError(t, err)
	require.Equal(t, at, stored.Revision)
}
