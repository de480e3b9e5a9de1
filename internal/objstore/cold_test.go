package objstore

import (
	"bytes"
	"context"
	"io"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/objstore/segment"
)

func TestReadsBackEveryShape(t *testing.T) {
	n := newNetwork(t)
	for _, l := range []ledger{
		{id: 1, entries: 1},
		{id: 2, entries: 10_000},
		{id: 3, entries: 300, size: 5000},
		{id: 4, entries: 300, size: 5000, text: true},
		{id: 5, entries: 3, size: segment.BlockSize - 64},
		{id: 6, entries: 2, size: 9 << 20}, // more than the cache
		{id: 7, entries: 2, size: 9 << 20, text: true},
	} {
		seg := n.add(t, l)
		for _, maxBytes := range []int{0, 20_000, 64 << 20} {
			r := newReader(t, 8<<20)
			require.NoError(t, l.replay(t.Context(), r.NewStream(), seg, nil, maxBytes), "%+v", l)
			for _, id := range []int64{-1, l.entries} {
				_, err := r.NewStream().Read(t.Context(), seg, nil, id, maxBytes)
				require.ErrorContains(t, err, "no entry")
			}
			r.Close()
		}
	}
}

func TestSearch(t *testing.T) {
	l := ledger{id: 1, entries: 100, size: 50_000} // five to a block, so equal times straddle blocks
	seg, r := newNetwork(t).add(t, l), newReader(t, 8<<20)
	for time := int64(990); time < 1510; time++ {
		got, err := r.Search(t.Context(), seg, time)
		require.NoError(t, err)
		require.Equal(t, min(max(time-991, 0)/10*2, l.entries), got, "time %d", time)
	}
}

func TestGetsOfASeek(t *testing.T) {
	n := newNetwork(t)
	large, small := ledger{id: 1, entries: 2000, size: 10_000}, ledger{id: 2, entries: 10, size: 10_000}
	seg, next := n.add(t, large), n.add(t, small)
	gets := func(seek func(*ColdReader) error) int64 {
		r := NewColdReader(64 << 20)
		n.gets.Store(0)
		n.bytes.Store(0)
		require.NoError(t, seek(r))
		r.fetches.Wait()
		r.Close()
		return n.gets.Load()
	}
	require.EqualValues(t, 2, gets(func(r *ColdReader) error {
		_, err := large.read(t.Context(), r.NewStream(), seg, &next, 1234, 1<<20)
		return err
	}))
	require.Less(t, n.bytes.Load(), int64(1500<<10))
	require.EqualValues(t, 2, gets(func(r *ColdReader) error {
		id, err := r.Search(t.Context(), seg, 5000)
		require.NoError(t, err)
		_, err = large.read(t.Context(), r.NewStream(), seg, &next, id, 1<<20)
		return err
	}))
	require.Less(t, n.bytes.Load(), int64(400<<10))
	require.EqualValues(t, 1, gets(func(r *ColdReader) error { return small.replay(t.Context(), r.NewStream(), next, nil, 1) }))
}

func TestIndexLargerThanTheGuess(t *testing.T) {
	n, l := newNetwork(t), ledger{id: 1, entries: 180, size: 200_000, text: true}
	// The last entry does not shrink, so that the object is too large to be fetched whole.
	info, noisy := l.info(), ledger{id: 1, size: 200_000}
	size, err := WriteSegment(t.Context(), n.Store, info, func(yield func([]byte, error) bool) {
		for id := range l.entries {
			if !yield(l.entry(id), nil) {
				return
			}
		}
		yield(noisy.entry(l.entries), nil)
	})
	require.NoError(t, err)
	seg := Segment{Store: n, Object: info.ObjectName(), Size: size, TopicUID: info.TopicUID, Ledger: l.id}
	_, err = l.read(t.Context(), newReader(t, 8<<20).NewStream(), seg, nil, 100, 1)
	require.NoError(t, err)
	require.EqualValues(t, 3, n.gets.Load())
}

func TestDamageIsNamedAndConfined(t *testing.T) {
	n, l := newNetwork(t), ledger{id: 1, entries: 40, size: 50_000}
	seg := n.add(t, l)
	good := get(t, n.Store, seg.Object)
	requireDamaged := func(err error) {
		t.Helper()
		require.ErrorIs(t, err, formats.ErrDamaged)
		require.ErrorContains(t, err, seg.Object)
	}
	flip := func(at int) []byte {
		b := bytes.Clone(good)
		b[at] ^= 1
		return b
	}

	put(t, n.Store, seg.Object, flip(600_000)) // in the block of entries 10 to 14
	r := newReader(t, 8<<20)
	s := r.NewStream()
	for id := range l.entries {
		if after, err := l.read(t.Context(), s, seg, nil, id, 1<<20); id/5 == 2 {
			requireDamaged(err)
		} else {
			require.NoError(t, err)
			require.False(t, id < 10 && after > 10, "read past the damage")
		}
	}
	_, err := r.Search(t.Context(), seg, 1060)
	requireDamaged(err)

	end := len(good)
	for _, bad := range [][]byte{flip(end - 1), flip(end - 20), flip(end - 60), flip(end - 200), good[:end-1], good[:100], nil, append([]byte{0}, good...)} {
		put(t, n.Store, seg.Object, bad)
		requireDamaged(l.replay(t.Context(), newReader(t, 8<<20).NewStream(), seg, nil, 1<<20))
	}

	require.NoError(t, n.Delete(t.Context(), seg.Object))
	_, err = newReader(t, 8<<20).Search(t.Context(), seg, 0)
	require.ErrorIs(t, err, ErrNotFound)
	require.ErrorContains(t, err, seg.Object)
}

func TestWrongSegmentIsRefusedEvenWhenCached(t *testing.T) {
	l, r := ledger{id: 1, entries: 3, size: 10}, newReader(t, 8<<20)
	seg := newNetwork(t).add(t, l)
	require.NoError(t, l.replay(t.Context(), r.NewStream(), seg, nil, 1))
	for _, spoil := range []func(*Segment){
		func(s *Segment) { s.Ledger++ }, func(s *Segment) { s.TopicUID = "u2" }, func(s *Segment) { s.Size-- }, func(s *Segment) { s.Size++ },
	} {
		wrong := seg
		spoil(&wrong)
		_, err := r.NewStream().Read(t.Context(), wrong, nil, 0, 1)
		require.ErrorIs(t, err, formats.ErrDamaged)
	}
}

// flipFirstByte damages the n-th GET on its way.
func flipFirstByte(n int64) func(context.Context, int64, io.Reader) io.Reader {
	return func(_ context.Context, number int64, body io.Reader) io.Reader {
		b, _ := io.ReadAll(body)
		if number == n {
			b[0] ^= 1
		}
		return bytes.NewReader(b)
	}
}

func TestDamageOnTheWayIsNotCached(t *testing.T) {
	for get, l := range map[int64]ledger{1: {id: 1, entries: 3, size: 1000}, 2: {id: 1, entries: 30, size: 50_000}} {
		n := newNetwork(t)
		n.fault = flipFirstByte(get)
		seg, s := n.add(t, l), newReader(t, 8<<20).NewStream()
		require.ErrorIs(t, l.replay(t.Context(), s, seg, nil, 1), formats.ErrDamaged)
		require.NoError(t, l.replay(t.Context(), s, seg, nil, 1))
	}
}

func TestCutAndHungGetsAreResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, l := newNetwork(t), ledger{id: 1, entries: 100, size: 50_000}
		n.latency = 3 * time.Second
		n.fault = func(ctx context.Context, number int64, body io.Reader) io.Reader {
			rest := []io.Reader{bytes.NewReader(nil), iotest.ErrReader(io.ErrClosedPipe), hanging(ctx), body}
			return io.MultiReader(io.LimitReader(body, 3000), rest[number%4])
		}
		require.NoError(t, l.replay(t.Context(), newReader(t, 8<<20).NewStream(), n.add(t, l), nil, 1<<20))
	})
}

func TestGivesUpInBoundedTime(t *testing.T) {
	for want, fault := range map[error]func(context.Context, int64, io.Reader) io.Reader{
		errStalled:       func(ctx context.Context, _ int64, _ io.Reader) io.Reader { return hanging(ctx) },
		io.ErrClosedPipe: func(context.Context, int64, io.Reader) io.Reader { return iotest.ErrReader(io.ErrClosedPipe) },
		errTooSlow: func(_ context.Context, _ int64, body io.Reader) io.Reader {
			return readerFunc(func(p []byte) (int, error) {
				time.Sleep(time.Second)
				return body.Read(p[:1])
			})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			n, l := newNetwork(t), ledger{id: 1, entries: 10, size: 1000}
			n.fault = fault
			seg, s, start := n.add(t, l), newReader(t, 8<<20).NewStream(), time.Now()
			err := l.replay(t.Context(), s, seg, nil, 1)
			require.ErrorIs(t, err, want)
			require.ErrorContains(t, err, seg.Object)
			require.NotErrorIs(t, err, formats.ErrDamaged)
			require.LessOrEqual(t, time.Since(start), downloadTimeout+2*time.Second)

			n.fault = nil
			require.NoError(t, l.replay(t.Context(), s, seg, nil, 1))
		})
	}
}

func TestReadersShareFetchesAndLeaveAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, l := newNetwork(t), ledger{id: 1, entries: 100, size: 50_000}
		n.latency = time.Second
		seg, r := n.add(t, l), newReader(t, 32<<20)
		var wg sync.WaitGroup
		// These start the fetches of the index and of the first blocks, and leave during them.
		for _, patience := range []time.Duration{time.Second / 2, 3 * time.Second / 2} {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				assert.ErrorIs(t, l.replay(ctx, r.NewStream(), seg, nil, 1<<20), context.DeadlineExceeded)
			})
			synctest.Wait()
		}
		for i := range 10 {
			wg.Go(func() { assert.NoError(t, l.replay(t.Context(), r.NewStream(), seg, nil, 1<<20)) })
			time.Sleep(time.Duration(i) * 70 * time.Millisecond)
		}
		wg.Wait()
		require.LessOrEqual(t, n.bytes.Load(), seg.Size+seg.tailGuess())
	})
}

func TestCloseEndsReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, l := newNetwork(t), ledger{id: 1, entries: 100, size: 50_000}
		n.fault = func(ctx context.Context, number int64, body io.Reader) io.Reader {
			if number == 1 {
				return body
			}
			return hanging(ctx)
		}
		seg, r, start := n.add(t, l), NewColdReader(1<<20), time.Now()
		var wg sync.WaitGroup
		for i := range int64(20) { // most wait for memory
			wg.Go(func() {
				_, err := r.NewStream().Read(t.Context(), seg, nil, 5*i, 1)
				assert.ErrorIs(t, err, errClosed)
			})
		}
		synctest.Wait()
		r.Close()
		wg.Wait()
		require.Zero(t, time.Since(start))
		require.Zero(t, r.cache.Used())
		_, err := r.Search(t.Context(), seg, 0)
		require.ErrorIs(t, err, errClosed)
	})
}

func TestIdleMemoryIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, r := ledger{id: 1, entries: 100, size: 50_000}, newReader(t, 32<<20)
		seg := newNetwork(t).add(t, l)
		for range 2 {
			require.NoError(t, l.replay(t.Context(), r.NewStream(), seg, nil, 1<<20))
			time.Sleep(50 * time.Second)
			require.Greater(t, r.cache.Used(), int64(4<<20))
			time.Sleep(50 * time.Second)
			require.Zero(t, r.cache.Used())
		}
	})
}
