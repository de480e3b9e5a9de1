package store

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/entry"
)

func TestReplayKeepsTheLastCopyOfAnEntry(t *testing.T) {
	t.Parallel()
	d := blankDisk(t)
	s := mustOpen(t, options(d, true))
	var last [][]byte
	for round := range byte(2) {
		last = nil
		for id := range int64(40) {
			e := entry.New(entry.Header{Ledger: 1, ID: id, LAC: -1}, nil, []byte{round})
			ticket, err := s.Copy(e, false)
			require.NoError(t, err)
			require.NoError(t, s.Sync(ticket))
			last = append(last, e)
		}
	}
	a, err := mustOpen(t, options(d.Crash(nil), false)).Read(t.Context(), 1, 0, math.MaxInt64, 1<<20)
	require.NoError(t, err)
	defer a.Release()
	require.Equal(t, last, a.Entries)
}

// This needs a real disk: on the simulated one, a crash makes two files of a linked one.
func TestAJournalNameThatOutlivesAHandOverIsNotRecycled(t *testing.T) {
	t.Parallel()
	opts := options(nil, true)
	opts.FS, opts.Dir, opts.JournalDir = vfs.Default, t.TempDir(), t.TempDir()
	s, err := Open(opts)
	require.NoError(t, err)
	write(t, s, key{1, 49})
	require.NoError(t, s.Close())
	require.NoError(t, os.Link(s.logs.Path(1), filepath.Join(opts.JournalDir, "9.journal")))

	opts.New = false
	s = mustOpen(t, opts)
	for id := range int64(4) {
		write(t, s, key{2, id})
		require.NoError(t, s.Checkpoint())
	}
	require.Equal(t, "absent×49 present×1", story(t, s, 1, 50))
}

// An add waits for each table here, and seals it again at once. The race
// detector tells if the checkpoint looks at a table that it has let go of.
func TestTablesReusedAtOnceReleaseNoJournalEarly(t *testing.T) {
	t.Parallel()
	const count = 1500
	d := blankDisk(t)
	s := mustOpen(t, options(d, true))
	var keys []key
	for _, k := range keysOf(1, 0, count-1) {
		if k.id%50 != 49 { // a table for one large entry is not reused
			keys = append(keys, k)
		}
	}
	write(t, s, keys...)
	all, err := verdicts(mustOpen(t, options(d.Crash(nil), false)), 1, count)
	require.NoError(t, err)
	for _, k := range keys {
		require.Equal(t, present, all[k.id], k)
	}
}
