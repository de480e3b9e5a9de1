package objstore

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// distant is a store with 50 ms to the first byte and 50 MB/s a connection. Its clock is
// a bubble's, which stands still while anything computes, so times do not depend on the machine.
func distant(t *testing.T) *network {
	n := newNetwork(t)
	n.latency, n.rate = 50*time.Millisecond, 50e6
	return n
}

func TestReplayKeepsManyGetsInFlightAcrossSegments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := distant(t)
		var (
			ledgers []ledger
			segs    []*Segment
			stored  int64
		)
		for id := range int64(4) {
			ledgers = append(ledgers, ledger{id: id + 1, entries: 600, size: 80_000})
			segs = append(segs, new(n.add(t, ledgers[id])))
			stored += segs[id].Size
		}
		segs = append(segs, nil)
		s := newReader(t, 64<<20).NewStream()
		for i, l := range ledgers {
			start := time.Now()
			require.NoError(t, l.replay(t.Context(), s, *segs[i], segs[i+1], 1<<20))
			rate := float64(segs[i].Size) / time.Since(start).Seconds()
			t.Logf("segment %d: %.0f MB/s, %d GETs so far", i, rate/1e6, n.gets.Load())
			if i >= 2 { // the window is wide by now
				require.Greater(t, rate, 6*float64(n.rate))
			}
		}
		require.Less(t, n.bytes.Load(), stored+stored/100)
		require.Less(t, n.gets.Load(), stored/(768<<10))
	})
}

func TestSmallSegmentsCostOneGetEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := distant(t)
		var segs []*Segment
		for id := range int64(30) {
			segs = append(segs, new(n.add(t, ledger{id: id + 1, entries: 10, size: 1000})))
		}
		segs = append(segs, nil)
		s, start := newReader(t, 8<<20).NewStream(), time.Now()
		for i := range int64(30) {
			require.NoError(t, ledger{id: i + 1, entries: 10, size: 1000}.replay(t.Context(), s, *segs[i], segs[i+1], 1<<20))
		}
		require.EqualValues(t, 30, n.gets.Load())
		require.Less(t, time.Since(start), 31*n.latency)
	})
}

func TestFetchesLittleMoreThanIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, l := distant(t), ledger{id: 1, entries: 500, size: 80_000}
		seg := n.add(t, l)
		// fetched returns the bytes fetched for each byte read, if step says where to read next.
		fetched := func(maxBytes int, step func(after int64) int64) float64 {
			r := NewColdReader(32 << 20)
			defer r.Close()
			n.bytes.Store(0)
			s, read := r.NewStream(), map[int64]bool{}
			for id := int64(0); id >= 0 && id < l.entries; {
				after, err := l.read(t.Context(), s, seg, nil, id, maxBytes)
				require.NoError(t, err)
				for ; id < after; id++ {
					read[id] = true
				}
				id = step(after)
			}
			r.fetches.Wait()
			return float64(n.bytes.Load()) / float64(len(read)*l.size)
		}
		stopAt := func(last int64, pause time.Duration) func(int64) int64 {
			return func(after int64) int64 {
				if time.Sleep(pause); after >= last {
					return -1
				}
				return after
			}
		}
		require.Less(t, fetched(1<<20, stopAt(200, 0)), 1.6, "a fast reader that stops")
		require.Less(t, fetched(1<<20, stopAt(200, time.Second)), 1.25, "a slow one needs no wide window")
		require.Less(t, fetched(250_000, func(after int64) int64 { return after + 57 }), 2.2, "one that jumps")

		random, front := rand.New(rand.NewPCG(1, 2)), int64(0)
		require.Less(t, fetched(250_000, func(after int64) int64 {
			if front = max(front, after); random.IntN(10) == 0 {
				return max(front-random.Int64N(50), 0)
			}
			return front
		}), 1.1, "one that goes back for what is redelivered")
	})
}

func TestManyReadersStayWithinMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const memory, readers, span, maxBytes = 20 << 20, 200, 40, 32 << 10
		n, l := distant(t), ledger{id: 1, entries: 6400, size: 10_000}
		seg, r := n.add(t, l), newReader(t, memory)
		base := liveHeap()

		var wg sync.WaitGroup
		streams, held := make([]*Stream, readers), make([][][]byte, readers)
		for i := range streams {
			streams[i] = r.NewStream()
			wg.Go(func() {
				id := rand.New(rand.NewPCG(1, uint64(i))).Int64N(l.entries - span)
				var err error
				if i%2 == 0 { // stalls with what it has read
					held[i], err = streams[i].Read(t.Context(), seg, nil, id, maxBytes)
				} else {
					for end := id + span; id < end && err == nil; {
						id, err = l.read(t.Context(), streams[i], seg, nil, id, maxBytes)
						assert.LessOrEqual(t, r.cache.Used(), int64(memory))
					}
				}
				assert.NoError(t, err)
			})
		}
		for range 5 {
			time.Sleep(40 * time.Millisecond)
			synctest.Wait()
			require.Less(t, liveHeap()-base, int64(memory+memory/10+readers/2*maxBytes))
		}
		wg.Wait()
		r.Close()
		require.Less(t, liveHeap()-base, int64(memory/10+readers/2*maxBytes), "streams and entries pin no blocks")
		runtime.KeepAlive(streams)
		runtime.KeepAlive(held)
	})
}

func TestReadersDoNotEvictEachOthersReadAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, r := distant(t), newReader(t, 8<<20)
		var (
			wg     sync.WaitGroup
			stored int64
		)
		for id := range int64(6) {
			l := ledger{id: id + 1, entries: 150, size: 80_000}
			seg := n.add(t, l)
			stored += seg.Size
			wg.Go(func() { assert.NoError(t, l.replay(t.Context(), r.NewStream(), seg, nil, 100_000)) })
		}
		wg.Wait()
		require.Less(t, n.bytes.Load(), stored+stored/10)
	})
}

// redeliver reads a ledger as a subscription does that has to deliver part of every entry again after a delay.
func redeliver(t *testing.T, s *Stream, l ledger, seg Segment, delay time.Duration, halfway func()) {
	var due []time.Time // by entry
	for again := int64(0); again < l.entries; {
		front := int64(len(due))
		if front < l.entries && (again == front || time.Now().Before(due[again])) {
			after, err := l.read(t.Context(), s, seg, nil, front, 1<<20)
			require.NoError(t, err)
			due = append(due, slices.Repeat([]time.Time{time.Now().Add(delay)}, int(after-front))...)
			continue
		}
		time.Sleep(time.Until(due[again]))
		_, err := l.read(t.Context(), s, seg, nil, again, 1)
		require.NoError(t, err)
		if again++; again == l.entries/2 {
			halfway()
		}
	}
}

func TestRedeliveriesFindTheirBlocksInTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, l := distant(t), ledger{id: 1, entries: 3000, size: 80_000}
		seg := n.add(t, l)
		// Until the first redelivery nothing tells of them, so bytes count from the middle one on.
		run := func(delay time.Duration) (fetched, rate float64) {
			r, start := NewColdReader(24<<20), time.Now()
			defer r.Close()
			redeliver(t, r.NewStream(), l, seg, delay, func() { n.bytes.Store(0) })
			return float64(n.bytes.Load()) / float64(seg.Size/2), float64(seg.Size) / (time.Since(start) - delay).Seconds()
		}
		fetched, rate := run(time.Second)
		t.Log(fetched, rate)
		require.Less(t, fetched, 1.1)
		require.Greater(t, rate, 15e6, "nearly a cacheful in each delay")

		fetched, rate = run(time.Minute)
		t.Log(fetched, rate)
		require.Less(t, fetched, 1.1, "what is too late for the cache is fetched once more")
		require.Greater(t, rate, float64(n.rate))
	})
}

func TestPacedReadAccountsForAllThatItFetches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, l := distant(t), ledger{id: 1, entries: 300, size: 80_000}
		seg := n.add(t, l)
		for _, ahead := range []int64{0, 1 << 20, 8 << 20} {
			r := newReader(t, 64<<20)
			n.bytes.Store(0)
			var paid, read int64
			for s, id := r.NewStream(), int64(0); id < l.entries; {
				entries, taken, err := s.ReadWithin(t.Context(), seg, nil, id, 100_000, ahead)
				require.NoError(t, err)
				id, paid, read = id+1, paid+taken, read+int64(len(entries[0]))
				require.LessOrEqual(t, n.bytes.Load(), paid+seg.tailGuess()+paid/100)
				require.GreaterOrEqual(t, paid, read)
				require.LessOrEqual(t, paid, read+ahead*3/2+512<<10)
			}
			require.Equal(t, read, paid)
		}
	})
}
