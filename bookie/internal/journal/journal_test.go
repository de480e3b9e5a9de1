package journal

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/disk/disktest"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/formats"
)

func record(id int64, payload []byte) []byte {
	return append(make([]byte, Headroom), entry.New(entry.Header{Ledger: 1, ID: id, LAC: -1}, nil, payload)...)
}

func options(d disk.FS) Options {
	return Options{FS: d, Dir: "/", Bookie: "b", GenerationSize: 1 << 20, Failed: func(error) {}}
}

func started(tb testing.TB, d disk.FS) *Journal {
	j, err := Open(options(d))
	require.NoError(tb, err)
	_, err = j.Start()
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, j.Close()) })
	return j
}

func replay(t *testing.T, d disk.FS, from Generation) (ids []int64, damage []string) {
	j, err := Open(options(d))
	require.NoError(t, err)
	damage, err = j.Replay(from, func(entries []entry.Entry) error {
		for _, e := range entries {
			ids = append(ids, e.ID())
		}
		return nil
	})
	require.NoError(t, err)
	require.NoError(t, j.Close())
	return ids, damage
}

func read(tb testing.TB, d disk.FS, path string) []byte {
	b, err := disk.ReadFile(d, path, 1<<30)
	require.NoError(tb, err)
	return b
}

// blockFS takes only the writes that a direct file takes.
type blockFS struct{ disk.FS }

type blockFile struct{ disk.File }

func (d blockFS) OpenReadWrite(path string, c vfs.DiskWriteCategory, opts ...vfs.OpenOption) (disk.File, error) {
	f, err := d.FS.OpenReadWrite(path, c, opts...)
	return blockFile{f}, err
}

func (f blockFile) WriteAt(b []byte, offset int64) (int, error) {
	if offset%disk.BlockSize != 0 || len(b)%disk.BlockSize != 0 || reflect.ValueOf(b).Pointer()%disk.BlockSize != 0 {
		return 0, fmt.Errorf("%d bytes from %p at %d are not whole blocks", len(b), b, offset)
	}
	return f.File.WriteAt(b, offset)
}

func TestEveryWriteIsOfWholeBlocks(t *testing.T) {
	d := disktest.New()
	j := started(t, blockFS{d})
	var want []int64
	for id, size := range []int{0, 1, disk.BlockSize - Headroom - entry.HeaderSize, disk.BlockSize, smallWrite + 1, stageSize + 1, 7} {
		if size > stageSize {
			j.Roll()
		}
		require.NoError(t, j.Sync(j.Append(record(int64(id), make([]byte, size)))))
		want = append(want, int64(id))
	}
	got, damage := replay(t, d, 1)
	require.Empty(t, damage)
	require.Equal(t, want, got)
}

func TestWaitersShareOneSync(t *testing.T) {
	d := disktest.New()
	j := started(t, d)
	var syncs atomic.Int32
	d.BeforeSync(func(string) error {
		syncs.Add(1)
		return nil
	})
	var tickets []Ticket
	for id := range int64(20) {
		tickets = append(tickets, j.Append(record(id, nil)))
	}
	errs := make([]error, len(tickets))
	var waiters sync.WaitGroup
	for i, ticket := range tickets {
		waiters.Go(func() { errs[i] = j.Sync(ticket) })
	}
	waiters.Wait()
	require.Equal(t, make([]error, len(tickets)), errs)
	require.EqualValues(t, 1, syncs.Load())
	ids, _ := replay(t, d.Crash(nil), 1)
	require.Len(t, ids, len(tickets))
}

func TestFilesAreRecycledAndLeftoversIgnored(t *testing.T) {
	d := disktest.New()
	j := started(t, d)
	var g Generation
	for id := range int64(10) {
		j.Append(record(100+id, nil))
		j.Append(record(200+id, nil))
		var rolled Ticket
		g, rolled = j.Roll()
		require.NoError(t, j.Sync(rolled))
		require.NoError(t, j.Release(g))
	}
	require.NoError(t, j.Sync(j.Append(record(7, nil))))
	require.EqualValues(t, 2*initialSize, j.Size())
	ids, damage := replay(t, d.Crash(nil), g)
	require.Equal(t, []int64{7}, ids)
	require.Empty(t, damage)
}

func TestTrimKeepsOneSpare(t *testing.T) {
	d := disktest.New()
	j := started(t, d)
	for range 3 {
		j.Roll()
	}
	g, rolled := j.Roll()
	require.NoError(t, j.Sync(rolled))
	require.NoError(t, j.Release(g))
	require.NoError(t, j.Trim())
	names, err := d.List("/")
	require.NoError(t, err)
	require.Len(t, names, 2)
	_, damage := replay(t, d, g)
	require.Empty(t, damage)
}

func TestAFileHandedOverIsNeverOverwritten(t *testing.T) {
	for name, dies := range map[string]bool{"by the same process": false, "by the next one": true} {
		t.Run(name, func(t *testing.T) {
			d := disktest.New()
			j := started(t, d)
			j.Append(record(7, nil))
			g, rolled := j.Roll()
			require.NoError(t, j.Sync(rolled))
			_, ok := j.HandOver(g-1, "/kept", 1<<20)
			require.True(t, ok)
			kept := read(t, d, "/kept")
			if dies {
				j = started(t, d)
			}
			for range 4 {
				require.NoError(t, j.Release(g))
				j.Append(record(8, nil))
				g, rolled = j.Roll()
				require.NoError(t, j.Sync(rolled))
			}
			require.Equal(t, kept, read(t, d, "/kept"))
		})
	}
}

func TestAMissingLastFileIsDamage(t *testing.T) {
	d := disktest.New()
	j := started(t, d)
	j.Append(record(0, nil))
	j.Roll()
	require.NoError(t, j.Sync(j.Append(record(1, nil))))
	d = d.Crash(nil)
	require.NoError(t, d.Remove("/1.journal"))
	ids, damage := replay(t, d, 1)
	require.Equal(t, []int64{0}, ids)
	require.Equal(t, []string{"generation 2 is missing"}, damage)
}

func TestTheLastGroupIsSealedWhenIdle(t *testing.T) {
	d := disktest.New()
	j := started(t, d)
	require.NoError(t, j.Sync(j.Append(record(0, []byte("payload")))))
	require.Eventually(t, func() bool {
		b := bytes.Replace(read(t, d, "/0.journal"), []byte("payload"), []byte("rotten!"), 1)
		h, _ := decodeFileHeader(b)
		return h.parse(b).lostAt == HeaderSize
	}, 5*time.Second, time.Millisecond)
}

func TestARecordInsideAPayloadIsNoRecord(t *testing.T) {
	d := disktest.New()
	j := started(t, d)
	require.NoError(t, j.Sync(j.Append(record(0, nil))))
	inner := read(t, d, "/0.journal")[HeaderSize:][:Headroom+entry.HeaderSize]
	require.NoError(t, j.Sync(j.Append(record(1, inner))))
	b := read(t, d, "/0.journal")
	b[HeaderSize+len(inner)]++ // makes replay search through the second record
	h, err := decodeFileHeader(b)
	require.NoError(t, err)
	require.Len(t, h.parse(b).entries, 1)
}

func TestForeignFilesAreRefused(t *testing.T) {
	d := disktest.New()
	started(t, d)
	other := options(d)
	other.Bookie = "other"
	_, err := Open(other)
	require.ErrorContains(t, err, "belongs to another bookie")

	b := read(t, d, "/0.journal")
	b[8]++
	le.PutUint32(b, crc32.Checksum(b[4:HeaderSize], castagnoli))
	require.NoError(t, disk.WriteFile(d, "/0.journal", b))
	_, err = Open(options(d))
	require.ErrorIs(t, err, formats.ErrNewer)
}

func FuzzFile(f *testing.F) {
	d := disktest.New()
	j := started(f, d)
	for id := range int64(3) {
		require.NoError(f, j.Sync(j.Append(record(id, []byte("payload")))))
	}
	_, rolled := j.Roll()
	require.NoError(f, j.Sync(rolled))
	seed := read(f, d, "/0.journal")[:400]
	f.Add(seed)
	f.Add(slices.Clone(seed[:150]))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := decodeFileHeader(b)
		if err != nil {
			return
		}
		c := h.parse(b)
		require.Less(t, c.lostAt, len(b))
		for _, e := range c.entries {
			_, err := entry.Parse(e)
			require.NoError(t, err)
		}
	})
}
