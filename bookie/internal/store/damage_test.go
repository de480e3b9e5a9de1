package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/bookie/internal/index"
	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/disk/disktest"
	"github.com/varve/varve/internal/formats"
)

const (
	entriesDir = dataDir + "/" + EntriesDir
	indexDir   = dataDir + "/" + IndexDir
)

// crashed returns a disk with entries 0 to 9 of ledger 1 in an entry log, and 10 to 14 in the journal.
func crashed(t *testing.T) *disktest.Disk {
	d := blankDisk(t)
	s := mustOpen(t, options(d, true))
	write(t, s, keysOf(1, 0, 9)...)
	require.NoError(t, s.Checkpoint())
	for _, k := range keysOf(1, 10, 14) {
		write(t, s, k)
	}
	return d.Crash(nil)
}

func TestDamageFoundAtStart(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		harm func(t *testing.T, d *disktest.Disk)
		want string
	}{
		"torn journal tail": {func(t *testing.T, d *disktest.Disk) {
			path, offset := find(t, d, journalDir, key{1, 14})
			flip(t, d, path, offset+30)
		}, "present×14 absent×6"},
		"entry in the synced journal": {func(t *testing.T, d *disktest.Disk) {
			path, offset := find(t, d, journalDir, key{1, 12})
			flip(t, d, path, offset+30)
		}, "present×12 unknown×1 present×2 unknown×5"},
		"record header in the synced journal": {func(t *testing.T, d *disktest.Disk) {
			path, offset := find(t, d, journalDir, key{1, 12})
			flip(t, d, path, offset-20)
		}, "present×12 unknown×1 present×2 unknown×5"},
		"journal cut between records": {func(t *testing.T, d *disktest.Disk) {
			path, offset := find(t, d, journalDir, key{1, 13})
			truncate(t, d, path, offset-24)
		}, "present×13 unknown×7"},
		"journal header": {func(t *testing.T, d *disktest.Disk) {
			path, _ := find(t, d, journalDir, key{1, 12})
			flip(t, d, path, 17)
		}, "present×10 unknown×10"},
		"journal missing": {func(t *testing.T, d *disktest.Disk) {
			for _, path := range files(t, d, journalDir) {
				require.NoError(t, d.Remove(path))
			}
		}, "present×10 unknown×10"},
		"index missing": {func(t *testing.T, d *disktest.Disk) {
			require.NoError(t, d.RemoveAll(indexDir))
		}, "present×15 unknown×5"},
		"index garbled": {func(t *testing.T, d *disktest.Disk) {
			for _, path := range files(t, d, indexDir) {
				require.NoError(t, disk.WriteFile(d, path, bytes.Repeat([]byte{0x5a}, len(contentsOf(t, d, path)))))
			}
		}, "present×15 unknown×5"},
	} {
		t.Run(name, func(t *testing.T) {
			d := crashed(t)
			c.harm(t, d)
			s := mustOpen(t, options(d, false))
			require.Equal(t, c.want, story(t, s, 1, 20))
			require.Equal(t, "absent×3", story(t, s, lastLedger+1, 3), "a later ledger is not in doubt")

			later := options(d.Crash(nil), false)
			later.LastLedger += 5
			s = mustOpen(t, later)
			require.Equal(t, c.want, story(t, s, 1, 20), "the doubt is durable")
			require.Equal(t, "absent×3", story(t, s, lastLedger+1, 3), "the damage counts once")
		})
	}
}

func TestPowerLossWhileRecoveringFromDamageKeepsTheDoubt(t *testing.T) {
	t.Parallel()
	d := crashed(t)
	path, _ := find(t, d, journalDir, key{1, 12})
	flip(t, d, path, 17)
	outages := make(chan *disktest.Disk, 1000)
	d.BeforeSync(func(string) error {
		outages <- d.Crash(nil)
		return nil
	})
	mustOpen(t, options(d, false))
	require.NotEmpty(t, outages)
	for range len(outages) {
		require.Equal(t, "present×10 unknown×10", story(t, mustOpen(t, options(<-outages, false)), 1, 20))
	}
}

func TestDamageInEntryLogsIsRememberedAndHealed(t *testing.T) {
	t.Parallel()
	harms := map[string]struct {
		harm func(t *testing.T, d *disktest.Disk, path string, offset int)
		want string
		held []byte
	}{
		"flipped": {func(t *testing.T, d *disktest.Disk, path string, offset int) { flip(t, d, path, offset+9) },
			"absent×1 present×3 unknown×1 present×3 absent×2", []byte{0b1110_1110}},
		"cut": {func(t *testing.T, d *disktest.Disk, path string, offset int) { truncate(t, d, path, offset+9) },
			"absent×1 present×3 unknown×4 absent×2", []byte{0b0000_1110}},
		"missing": {func(t *testing.T, d *disktest.Disk, path string, _ int) { require.NoError(t, d.Remove(path)) },
			"absent×1 unknown×7 absent×2", []byte{0}},
	}
	finders := map[string]func(s *Store) error{
		"read": func(s *Store) error {
			_, err := verdicts(s, 1, 10)
			return err
		},
		"scrub":      scrub,
		"compaction": func(s *Store) error { return errors.Join(s.Drop([]int64{2}), compactAll(s)) },
	}
	for harmName, c := range harms {
		for finderName, finder := range finders {
			t.Run(harmName+"/"+finderName, func(t *testing.T) {
				d := blankDisk(t)
				s := mustOpen(t, options(d, true))
				write(t, s, append(keysOf(1, 1, 7), keysOf(2, 0, 20)...)...)
				require.NoError(t, s.Checkpoint())
				path, offset := find(t, d, entriesDir, key{1, 4})
				c.harm(t, d, path, offset)

				require.NoError(t, finder(s))
				require.NotZero(t, s.Status().Damages)
				for _, s := range []*Store{s, mustOpen(t, options(d.Crash(nil), false))} {
					held, err := s.Inventory(1, 0, 7)
					require.NoError(t, err)
					require.Equal(t, c.held, held)
					require.Equal(t, c.want, story(t, s, 1, 10))

					write(t, s, keysOf(1, 1, 7)...)
					require.NoError(t, s.Checkpoint())
					require.NoError(t, scrub(s))
					require.Equal(t, "absent×1 present×7 absent×2", story(t, s, 1, 10))
				}
			})
		}
	}
}

func TestANewerEntryIsLeftAloneAndHoldsUpNoOtherCompaction(t *testing.T) {
	t.Parallel()
	d := blankDisk(t)
	s := mustOpen(t, options(d, true))
	write(t, s, append(keysOf(1, 0, 0), keysOf(2, 0, 20)...)...)
	require.NoError(t, s.Checkpoint())
	require.NoError(t, s.write(s.closeLog))
	write(t, s, append(keysOf(3, 0, 3), keysOf(2, 21, 30)...)...)
	require.NoError(t, s.Checkpoint())
	path, offset := find(t, d, entriesDir, key{1, 0})
	other, _ := find(t, d, entriesDir, key{3, 0})
	require.NotEqual(t, path, other)
	log := contentsOf(t, d, path)
	e := log[offset:][:len(key{1, 0}.entry())]
	e[4]++
	binary.BigEndian.PutUint32(e, crc32.Checksum(e[4:], crc32.MakeTable(crc32.Castagnoli)))
	require.NoError(t, disk.WriteFile(d, path, log))
	s.logs.Close()

	_, err := s.Read(t.Context(), 1, 0, 0, 1<<20)
	require.ErrorIs(t, err, formats.ErrNewer)
	require.ErrorIs(t, scrub(s), formats.ErrNewer)
	require.NoError(t, s.Drop([]int64{2}))
	require.ErrorIs(t, compactAll(s), formats.ErrNewer)
	require.NoError(t, compactAll(s))
	require.NotContains(t, files(t, d, entriesDir), other)
	require.Equal(t, log, contentsOf(t, d, path))
	require.Zero(t, s.Status().Damages)
}

func TestIndexIsRebuiltWhileRunning(t *testing.T) {
	t.Parallel()
	d := blankDisk(t)
	s, err := Open(options(d, true))
	require.NoError(t, err)
	// Enough ledgers for the index to have blocks that a start does not read.
	for ledger := range int64(600) {
		write(t, s, key{ledger + 1, 0})
	}
	require.NoError(t, s.Close())
	s, err = Open(options(d, false))
	require.NoError(t, err)
	require.NoError(t, s.Close())

	tables := slices.DeleteFunc(files(t, d, indexDir), func(path string) bool { return !strings.HasSuffix(path, ".sst") })
	flip(t, d, tables[0], len(contentsOf(t, d, tables[0]))/2)
	s = mustOpen(t, options(d, false))
	s.writing.Lock() // Pebble may meet the damage first, and the rebuild must not then overtake the scrub
	damages, err := s.Status().Damages, scrub(s)
	s.writing.Unlock()
	require.Zero(t, damages)
	require.ErrorIs(t, err, index.ErrDamaged)
	require.Eventually(t, func() bool { return s.Status().Damages > 0 }, 10*time.Second, 10*time.Millisecond)

	write(t, s, key{601, 0})
	for _, s := range []*Store{s, mustOpen(t, options(d.Crash(nil), false))} {
		for ledger := range int64(600) {
			require.Equal(t, "present×1 unknown×1", story(t, s, ledger+1, 2))
		}
		require.Equal(t, "present×1 absent×1", story(t, s, 601, 2))
	}
}

// TestNoDamageMakesAnEntryAbsent harms each file of a store in turn, in each way.
func TestNoDamageMakesAnEntryAbsent(t *testing.T) {
	t.Parallel()
	const ledgers, ids = 3, 60
	eachSeed(t, func(t *testing.T, seed uint64) {
		rng := rand.New(rand.NewPCG(seed, 0))
		whole := blankDisk(t)
		for ledger := range int64(ledgers) {
			s := mustOpen(t, options(whole, ledger == 0))
			for group := range slices.Chunk(keysOf(ledger+1, 0, ids-1), 1+rng.IntN(9)) {
				write(t, s, group...)
			}
			require.NoError(t, s.Probe()) // syncs a seal after the last group
			whole = whole.Crash(nil)
		}
		for _, path := range slices.Concat(files(t, whole, journalDir), files(t, whole, entriesDir), files(t, whole, indexDir)) {
			size := len(contentsOf(t, whole, path))
			for round := range min(1+size, 13) {
				d, at := whole.Crash(nil), rng.IntN(max(size, 1))
				what := fmt.Sprintf("%s, round %d, offset %d of %d", path, round, at, size)
				switch {
				case round == 0:
					require.NoError(t, d.Remove(path))
				case round%2 == 0:
					truncate(t, d, path, at)
				default:
					flip(t, d, path, at)
				}
				s, err := Open(options(d, false))
				require.NoError(t, err, what)
				for ledger := range int64(ledgers) {
					all, err := verdicts(s, ledger+1, ids)
					if errors.Is(err, index.ErrDamaged) {
						require.NoError(t, s.write(func() error { return nil }), what)
						all, err = verdicts(s, ledger+1, ids)
					}
					require.NoError(t, err, what)
					require.NotContains(t, all, absent, what)
				}
				require.NoError(t, s.Close(), what)
			}
		}
	})
}

func TestAFailedSyncIsNeverRetried(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{journalDir, entriesDir, indexDir} {
		t.Run(dir, func(t *testing.T) {
			d := blankDisk(t)
			s, err := Open(options(d, true))
			require.NoError(t, err)
			write(t, s, key{1, 0})
			var failures atomic.Int32
			d.BeforeSync(func(path string) error {
				if !strings.HasPrefix(path, dir) {
					return nil
				}
				failures.Add(1)
				return errors.New("the disk broke")
			})
			require.ErrorContains(t, s.Checkpoint(), "the disk broke")
			<-s.Failed()
			_, err = s.Copy(key{1, 1}.entry(), true)
			require.ErrorContains(t, err, "the disk broke")
			require.Error(t, s.Probe())
			require.Error(t, s.Checkpoint())
			require.EqualValues(t, 1, failures.Load())
			require.NoError(t, s.Close())
			require.Equal(t, "present×1 absent×1", story(t, mustOpen(t, options(d.Crash(nil), false)), 1, 2))
		})
	}
}
