package bookie_test

import (
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varve/varve/bookie"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/metastore"
)

func newConfig(t *testing.T) bookie.Config { return configIn(t, "ours") }

func configIn(t *testing.T, cluster string) bookie.Config {
	quiet := slog.New(slog.DiscardHandler)
	member, err := embedded.Start(t.Context(), embedded.Config{Dir: filepath.Join(t.TempDir(), "etcd"), Logger: quiet})
	require.NoError(t, err)
	t.Cleanup(member.Close)
	meta := member.Connect()
	t.Cleanup(func() { require.NoError(t, meta.Close()) })
	_, err = meta.Commit(t.Context(), etcd.Txn{}.Put(wire.ClusterKey, &wire.ClusterRecord{Id: cluster, Secret: "the secret"}))
	require.NoError(t, err)
	return bookie.Config{Dir: filepath.Join(t.TempDir(), "new", "bookie"), Meta: (*metastore.Store)(meta), Logger: quiet}
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

func start(t *testing.T, cfg bookie.Config) *bookie.Bookie {
	t.Helper()
	cfg.Listener = listen(t)
	b, err := bookie.Start(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

// idOf starts and closes a bookie.
func idOf(t *testing.T, cfg bookie.Config) string {
	t.Helper()
	b := start(t, cfg)
	require.NoError(t, b.Close())
	return b.ID()
}

func snapshot(t *testing.T, dirs ...string) map[string]string {
	all := map[string]string{}
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
			if err == nil { // a folder may be missing, and must then stay so
				info, err := d.Info()
				require.NoError(t, err)
				contents, _ := os.ReadFile(path)
				all[path] = info.ModTime().String() + string(contents)
			}
			return nil
		})
	}
	return all
}

// refused expects a start to fail, with the folders untouched and the listener closed.
func refused(t *testing.T, cfg bookie.Config, want string) {
	t.Helper()
	cfg.Listener = listen(t)
	before := snapshot(t, cfg.Dir, cfg.JournalDir)
	_, err := bookie.Start(t.Context(), cfg)
	require.ErrorContains(t, err, want)
	require.Equal(t, before, snapshot(t, cfg.Dir, cfg.JournalDir))
	require.ErrorIs(t, cfg.Listener.Close(), net.ErrClosed)
}

func TestRegistersAndDeregisters(t *testing.T) {
	cfg := newConfig(t)
	cfg.Rack, cfg.Advertise = "r1", "bookie.example:3181"
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	b := start(t, cfg)
	require.Equal(t, cfg.Advertise, b.Addr())
	var lease wire.BookieLease
	_, err := (*etcd.Store)(cfg.Meta).Get(t.Context(), wire.BookieLeasePrefix+b.ID(), &lease)
	require.NoError(t, err)
	require.Equal(t, []string{b.Addr(), "r1"}, []string{lease.GetAddress(), lease.GetRack()})
	require.Positive(t, lease.GetFreeBytes())
	require.False(t, lease.GetReadOnly())

	require.NoError(t, b.Close())
	<-b.Done()
	require.NoError(t, b.Err())
	_, err = (*etcd.Store)(cfg.Meta).Get(t.Context(), wire.BookieLeasePrefix+b.ID(), &lease)
	require.ErrorIs(t, err, etcd.ErrNotFound)
	var record wire.BookieRecord
	_, err = (*etcd.Store)(cfg.Meta).Get(t.Context(), wire.BookiePrefix+b.ID(), &record)
	require.NoError(t, err)
	require.Equal(t, []string{b.Addr(), "r1"}, []string{record.GetAddress(), record.GetRack()})
}

func TestABookieIsItsDisk(t *testing.T) {
	cfg := newConfig(t)
	id := idOf(t, cfg)

	moved := cfg
	moved.Dir = filepath.Join(t.TempDir(), "moved")
	require.NoError(t, os.Rename(cfg.Dir, moved.Dir))
	require.Equal(t, id, idOf(t, moved))
	require.NotEqual(t, id, idOf(t, cfg), "a wiped folder is a new bookie")

	for _, twin := range []string{"identity", "journal/identity"} {
		require.NoError(t, os.WriteFile(filepath.Join(moved.Dir, twin), []byte("rot"), 0o600))
		require.Equal(t, id, idOf(t, moved))
	}
}

func TestFoldersThatAreRefused(t *testing.T) {
	cfg := newConfig(t)
	cfg.JournalDir = filepath.Join(t.TempDir(), "journal")
	other := cfg
	other.Dir, other.JournalDir = t.TempDir(), t.TempDir()
	id := idOf(t, cfg)
	running := start(t, other)
	with := func(dir, journalDir string) bookie.Config {
		changed := cfg
		changed.Dir, changed.JournalDir = dir, journalDir
		return changed
	}

	for _, c := range []bookie.Config{other, with(cfg.Dir, other.JournalDir)} {
		c.Listener = listen(t)
		_, err := bookie.Start(t.Context(), c)
		require.ErrorContains(t, err, "in use by another bookie")
	}
	require.NoError(t, running.Close())
	refused(t, with(cfg.Dir, other.JournalDir), "belongs to another bookie ("+running.ID()+")")
	refused(t, with(filepath.Join(t.TempDir(), "blank"), other.JournalDir), "belongs to another bookie")

	foreign := with(cfg.Dir, filepath.Join(t.TempDir(), "blank"))
	foreign.Meta = configIn(t, "theirs").Meta
	refused(t, foreign, "belongs to another cluster (ours, not theirs)")

	path := filepath.Join(cfg.Dir, "identity")
	good, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(string(good), "varve-bookie 1", "varve-bookie 2", 1)), 0o600))
	refused(t, cfg, "has format 2, and this Varve reads up to 1")
	require.NoError(t, os.Remove(path))
	refused(t, cfg, "copy that file from the bookie's journal folder")
	require.NoError(t, os.WriteFile(path, good, 0o600))
	require.Equal(t, id, idOf(t, cfg))
}

func TestBadConfig(t *testing.T) {
	good := newConfig(t)
	for want, spoil := range map[string]func(*bookie.Config){
		"--data":       func(c *bookie.Config) { c.Dir = "" },
		"metadata":     func(c *bookie.Config) { c.Meta = nil },
		"--memory":     func(c *bookie.Config) { c.Memory = 1000 },
		"--disk-limit": func(c *bookie.Config) { c.DiskLimit = 1000 },
		"--lease":      func(c *bookie.Config) { c.Lease = -1 },
	} {
		cfg := good
		spoil(&cfg)
		refused(t, cfg, want)
	}
}
