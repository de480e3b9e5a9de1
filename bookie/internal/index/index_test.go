package index

import (
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varve/varve/bookie/internal/entrylog"
	"github.com/varve/varve/internal/disk/disktest"
	"github.com/varve/varve/internal/formats"
)

func options() Options {
	return Options{FS: disktest.New(), Dir: "/index", Logger: slog.New(slog.DiscardHandler), Failed: func(error) {}}
}

func TestAgreesWithAMap(t *testing.T) {
	ids := []int64{0, 1, 2, pageSize - 1, pageSize, 5 * pageSize, math.MaxInt64}
	rapid.Check(t, func(t *rapid.T) {
		x, err := Open(options())
		require.NoError(t, err)
		defer x.Close()
		model := map[int64]map[int64]Location{1: {}, 2: {}}
		offset := int64(0)
		for range rapid.IntRange(1, 4).Draw(t, "changes") {
			require.NoError(t, x.Update(func(c *Change) error {
				for range rapid.IntRange(0, 12).Draw(t, "edits") {
					ledger := rapid.Int64Range(1, 2).Draw(t, "ledger")
					l := Location{ID: rapid.SampledFrom(ids).Draw(t, "id"), Log: entrylog.ID(rapid.IntRange(0, 4).Draw(t, "log")), Offset: offset, Size: 100}
					if l.Log == 0 {
						clear(model[ledger])
						require.NoError(t, c.DropLedger(ledger))
						continue
					}
					model[ledger][l.ID], offset = l, offset+100
					require.NoError(t, c.Put(ledger, l, -1))
				}
				return nil
			}))
		}

		byLog := map[int64]map[int64]Location{1: {}, 2: {}}
		for log, usage := range x.Logs() {
			for at := new(Cursor); ; {
				ledger, locs, err := x.NextInLog(log, at, 200)
				require.NoError(t, err)
				if len(locs) == 0 {
					break
				}
				for _, l := range locs {
					byLog[ledger][l.ID] = l
					usage.Live -= int64(l.Size)
				}
			}
			require.Zero(t, usage.Live)
		}
		require.Equal(t, model, byLog)
		for ledger, want := range model {
			got := map[int64]Location{}
			require.NoError(t, x.Locate(ledger, 0, math.MaxInt64, func(l Location) bool {
				got[l.ID] = l
				return true
			}))
			require.Equal(t, want, got)
		}
	})
}

func TestOpenNoticesLostCommits(t *testing.T) {
	opts := options()
	x, err := Open(opts)
	require.NoError(t, err)
	require.NoError(t, x.Update(func(*Change) error { return nil }))
	require.NoError(t, x.db.Set(key(checkpointTag, 0), appendNumbers(nil, 1, 0), pebble.Sync))
	require.NoError(t, x.Close())
	_, err = Open(opts)
	require.ErrorIs(t, err, ErrDamaged)
}

func TestOpenRefusesANewerFormat(t *testing.T) {
	opts := options()
	x, err := Open(opts)
	require.NoError(t, err)
	require.NoError(t, x.Close())
	require.NoError(t, opts.FS.Rename(filepath.Join(opts.Dir, "varve-index-1"), filepath.Join(opts.Dir, "varve-index-2")))
	_, err = Open(opts)
	require.ErrorIs(t, err, formats.ErrNewer)
}

func FuzzPage(f *testing.F) {
	f.Add(encodePage(nil, []Location{{ID: 0, Log: 1, Offset: 12, Size: 64}, {ID: 2, Log: 1, Offset: 76, Size: 900}, {ID: 3}, {ID: 255, Log: 9, Size: 70}}))
	f.Fuzz(func(t *testing.T, b []byte) {
		locs, err := decodePage(nil, 3, b)
		if err != nil {
			require.ErrorIs(t, err, ErrDamaged)
			return
		}
		for i, l := range locs {
			require.EqualValues(t, 3, l.ID/pageSize)
			require.True(t, i == 0 || l.ID > locs[i-1].ID)
		}
		again, err := decodePage(nil, 3, encodePage(nil, locs))
		require.NoError(t, err)
		require.Equal(t, locs, again)
	})
}

func FuzzKeysAndNumbers(f *testing.F) {
	f.Add(key(pageTag, 1, 2))
	f.Add(appendNumbers(nil, 300, math.MaxInt64))
	f.Fuzz(func(t *testing.T, b []byte) {
		var m, n int64
		if decodeKey(b, &m, &n) == nil {
			require.Equal(t, b, key(b[0], m, n))
		}
		if rest, err := takeNumbers(b, &m, &n); err == nil {
			require.GreaterOrEqual(t, slices.Min([]int64{m, n}), int64(0))
			require.Less(t, len(rest), len(b))
		}
	})
}

func TestOpenGivesUpWhenItCannotWrite(t *testing.T) {
	for _, file := range []string{".sst", "MANIFEST"} {
		d, opts := disktest.New(), options()
		opts.FS = d
		x, err := Open(opts)
		require.NoError(t, err)
		require.NoError(t, x.Update(func(c *Change) error { return c.Put(1, Location{Log: 1, Size: 100}, -1) }))
		require.NoError(t, x.Close())

		d.BeforeSync(func(path string) error {
			if strings.Contains(path, file) {
				return syscall.ENOSPC
			}
			return nil
		})
		_, err = Open(opts)
		require.ErrorContains(t, err, syscall.ENOSPC.Error())
		require.NotErrorIs(t, err, ErrDamaged)

		d.BeforeSync(nil)
		x, err = Open(opts)
		require.NoError(t, err)
		require.Len(t, x.Logs(), 1)
		require.NoError(t, x.Close())
	}
}
