package store

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/disk/disktest"
	"github.com/varve/varve/internal/entry"
)

var (
	firstSeed = flag.Uint64("seed", 1, "first seed of the power-loss and damage tests")
	seeds     = flag.Uint64("seeds", 1, "how many seeds they run")
)

const (
	dataDir    = "/data"
	journalDir = "/journal"
	lastLedger = 1000
)

func eachSeed(t *testing.T, run func(t *testing.T, seed uint64)) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { run(t, seed) })
	}
}

func blankDisk(t *testing.T) *disktest.Disk {
	d := disktest.New()
	require.NoError(t, disk.MakeDir(d, dataDir))
	require.NoError(t, disk.MakeDir(d, journalDir))
	return d
}

// options give tables of 16 KiB, so that a few entries make journals roll and tables flush.
func options(d *disktest.Disk, isNew bool) Options {
	return Options{
		FS: d, Dir: dataDir, JournalDir: journalDir, Bookie: "b", New: isNew, LastLedger: lastLedger,
		Memory: 64 << 10, Logger: slog.New(slog.DiscardHandler),
	}
}

func mustOpen(t *testing.T, opts Options) *Store {
	t.Helper()
	s, err := Open(opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

type key struct{ ledger, id int64 }

// entry returns the one entry that is ever written under a key.
func (k key) entry() entry.Entry {
	rng := rand.New(rand.NewPCG(uint64(k.ledger), uint64(k.id)))
	payload := make([]byte, rng.IntN(1500))
	if k.id%50 == 49 { // large enough to be left in its journal file
		payload = make([]byte, 40<<10)
	}
	for i := 0; i < len(payload); i += 16 {
		payload[i] = byte(rng.Uint32())
	}
	return entry.New(entry.Header{Ledger: k.ledger, ID: k.id, LAC: k.id - 1}, nil, payload)
}

func keysOf(ledger, first, last int64) (keys []key) {
	for id := first; id <= last; id++ {
		keys = append(keys, key{ledger, id})
	}
	return keys
}

func write(t *testing.T, s *Store, keys ...key) {
	t.Helper()
	var ticket Ticket
	for _, k := range keys {
		var err error
		ticket, err = s.Copy(k.entry(), false)
		require.NoError(t, err)
	}
	require.NoError(t, s.Sync(ticket))
}

type verdict string

const (
	present verdict = "present"
	absent  verdict = "absent"
	unknown verdict = "unknown"
)

// verdicts reads the first ids of a ledger, and fails on any entry that is not what was written.
func verdicts(s *Store, ledger int64, count int) ([]verdict, error) {
	var all []verdict
	for len(all) < count {
		first := int64(len(all))
		a, err := s.Read(context.Background(), ledger, first, math.MaxInt64, 8<<10)
		if err != nil {
			return nil, err
		}
		miss := map[bool]verdict{true: absent, false: unknown}[a.RestAbsent]
		all = append(all, slices.Repeat([]verdict{miss}, int(min(a.Through, int64(count)-1)-first+1))...)
		for _, b := range a.Entries {
			id := entry.Entry(b).ID()
			if id < first || id > a.Through || !bytes.Equal(b, key{ledger, id}.entry()) {
				err = fmt.Errorf("entry %d of ledger %d has wrong bytes", id, ledger)
			} else if id < int64(count) {
				all[id] = present
			}
		}
		if a.Release(); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// story tells the verdicts on a ledger's first ids in short, as "present×3 absent×1".
func story(t *testing.T, s *Store, ledger int64, count int) string {
	t.Helper()
	all, err := verdicts(s, ledger, count)
	require.NoError(t, err)
	var parts []string
	for len(all) > 0 {
		n := 1
		for n < len(all) && all[n] == all[0] {
			n++
		}
		parts, all = append(parts, fmt.Sprintf("%s×%d", all[0], n)), all[n:]
	}
	return strings.Join(parts, " ")
}

func files(t *testing.T, d *disktest.Disk, dir string) (paths []string) {
	names, err := d.List(dir)
	require.NoError(t, err)
	for _, name := range slices.Sorted(slices.Values(names)) {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

func contentsOf(t *testing.T, d *disktest.Disk, path string) []byte {
	b, err := disk.ReadFile(d, path, math.MaxInt64)
	require.NoError(t, err)
	return b
}

// find returns the first file in a folder that holds an entry, and the offset there.
func find(t *testing.T, d *disktest.Disk, dir string, k key) (path string, offset int) {
	for _, path := range files(t, d, dir) {
		if offset := bytes.Index(contentsOf(t, d, path), k.entry()); offset >= 0 {
			return path, offset
		}
	}
	require.FailNow(t, "no file holds the entry", "%v in %s", k, dir)
	return "", 0
}

// flip changes one byte of a file in place.
func flip(t *testing.T, d *disktest.Disk, path string, offset int) {
	f, err := d.OpenReadWrite(path, disk.Category)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte{^contentsOf(t, d, path)[offset]}, int64(offset))
	require.NoError(t, err)
	require.NoError(t, f.Sync())
	require.NoError(t, f.Close())
}

func truncate(t *testing.T, d *disktest.Disk, path string, size int) {
	require.NoError(t, disk.WriteFile(d, path, contentsOf(t, d, path)[:size]))
}

func compactAll(s *Store) (err error) {
	for more := true; more; {
		more, err = s.Compact(context.Background())
	}
	return err
}

func scrub(s *Store) error {
	return s.Scrub(context.Background(), func(context.Context, int) error { return nil })
}
