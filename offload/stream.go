package offload

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/varve/varve/offload/internal/segment"
)

const (
	maxWindow = 64 << 20
	// A GET asks for about this much once the window is wide. Less would spend more on
	// requests, and more would leave too few of them running side by side.
	minRun, maxRun = 1 << 20, 2 << 20
)

// Stream is one reader's way through segments. It only remembers where the reader is and how far
// to fetch ahead: the blocks are in the ColdReader's cache, where they can be evicted. So it
// needs no closing. It is not for concurrent use.
//
// The window starts closed, and doubles whenever a sequential read has to wait. It stays within
// half of what has been read in sequence, so that little is fetched for a reader that stops,
// and within an equal share of half the cache.
type Stream struct {
	r     *ColdReader
	epoch int64 // when the census last counted it

	// Positions count bytes of entries from the start of the segment last read.
	segment    pieceKey
	length     int64 // of that segment
	start, end int64 // of the first block of the last read, and of the furthest entry returned
	planned    int64 // up to where blocks have been sent for; past length, in the next segment

	streak int64 // bytes read in sequence
	window int64
}

// NewStream returns a stream for one reader.
func (r *ColdReader) NewStream() *Stream { return &Stream{r: r} }

// Read returns consecutive entries of a segment from first on: at least one, and more as far
// as they have arrived and fit in maxBytes. They have been checked, stay valid, and must not be
// changed. Next is the segment that follows, if the caller knows one, for reading ahead.
func (s *Stream) Read(ctx context.Context, seg Segment, next *Segment, first int64, maxBytes int) ([][]byte, error) {
	o, err := s.r.open(ctx, seg)
	if err != nil {
		return nil, err
	}
	if first < 0 || first >= o.index.Entries {
		return nil, seg.fault(fmt.Errorf("it has entries 0 to %d, and no entry %d", o.index.Entries-1, first))
	}
	i := o.index.ByEntry(first)
	ext := o.index.Blocks[i]
	sequential := s.moveTo(o, ext)
	share := min(s.r.memory/2/s.r.census.count(&s.epoch), maxWindow)

	it := s.r.cache.Lookup(o.key(i))
	if sequential {
		s.resize(it, ext, share)
	}
	if it == nil {
		var after int
		if it, after, err = s.r.need(ctx, o, i, ext.Position+min(max(int64(maxBytes), s.run()), maxRun, share)); err != nil {
			return nil, err
		}
		s.planned = o.index.Blocks[after-1].End()
	}
	s.planned = max(s.planned, ext.End())
	s.readAhead(o, next, ext.End())

	p, err := it.Wait(ctx)
	if err != nil {
		return nil, err
	}
	return s.collect(o, i, p.block, int(first-ext.First), maxBytes), nil
}

// moveTo notes that a read starts in a block, and says whether it continues the reads before.
// It does if it repeats part of the last, or skips no further than what has been sent for.
func (s *Stream) moveTo(o openSegment, ext segment.Extent) (sequential bool) {
	key := o.key(indexPiece)
	if key.topicUID == s.segment.topicUID && key.ledger > s.segment.ledger && s.planned >= s.length {
		s.segment = key
		s.start, s.end, s.planned = 0, 0, s.planned-s.length
	}
	sequential = key == s.segment && s.start <= ext.Position && ext.Position <= s.planned
	if !sequential {
		*s = Stream{r: s.r, epoch: s.epoch, segment: key, end: ext.Position, planned: ext.Position}
	}
	s.start, s.length = ext.Position, o.index.Bytes
	return sequential
}

// resize adapts the window to how the cache stood with the block that a sequential read needs.
func (s *Stream) resize(it *pieceItem, ext segment.Extent, share int64) {
	switch {
	case it == nil && ext.Position < s.planned: // sent for, but evicted before it was read
		s.window /= 2
	case it == nil || !it.Ready():
		s.window = max(2*s.window, segment.BlockSize)
	}
	s.window = min(s.window, s.streak/2, share)
}

// run returns how much one GET of read-ahead asks for.
func (s *Stream) run() int64 {
	return min(max(s.window/32, minRun), maxRun, s.window/2)
}

// readAhead sends for the window after a position, as far as that needs no wait.
func (s *Stream) readAhead(o openSegment, next *Segment, position int64) {
	if s.window == 0 {
		return
	}
	limit := position + s.window
	s.planned = s.plan(o, s.planned, limit)
	// The next index is sent for a window early, so that it is there when its blocks are due.
	if next == nil || limit+s.window <= s.length {
		return
	}
	if following, ok := s.r.openAhead(*next); ok && s.planned >= s.length {
		s.planned = s.length + s.plan(following, s.planned-s.length, limit-s.length)
	}
}

// plan starts GETs for the missing blocks from one position to another, and returns how far it got.
func (s *Stream) plan(o openSegment, from, to int64) int64 {
	blocks := o.index.Blocks
	for i := o.index.ByPosition(from); i < len(blocks) && from < to; from = blocks[i-1].End() {
		it, owned := s.r.cache.ReserveAhead(o.key(i), blocks[i].PeakMemory())
		switch {
		case it == nil:
			return from
		case owned:
			i = s.r.fetchRun(o, i, it, from+s.run())
		default:
			i++
		}
	}
	return from
}

// collect takes entries from block i, less the first skip, and then whole blocks that are there.
func (s *Stream) collect(o openSegment, i int, block *segment.Block, skip, maxBytes int) [][]byte {
	blocks := o.index.Blocks
	start := blocks[i].Position + int64(block.Start(skip))
	entries, size := block.Append(nil, skip, maxBytes)
	for i++; i < len(blocks) && start+int64(size) == blocks[i].Position && int(blocks[i].Bytes) <= maxBytes-size; i++ {
		it := s.r.cache.LookupReady(o.key(i))
		if it == nil {
			break
		}
		entries, _ = it.Value().block.Append(entries, 0, maxBytes)
		size += int(blocks[i].Bytes)
	}
	end := start + int64(size)
	s.streak += max(end-max(start, s.end), 0)
	s.end, s.planned = max(s.end, end), max(s.planned, end)
	return entries
}

// census counts the streams that are reading. Streams are never closed, so it counts those
// that have read in this second or in the one before.
type census struct {
	mu          sync.Mutex
	began       time.Time
	epoch       int64
	now, before int64
}

// count includes the stream that was last counted in the epoch seen.
func (c *census) count(seen *int64) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if age := time.Since(c.began); age >= time.Second {
		if age >= 2*time.Second {
			c.now = 0
		}
		c.began, c.epoch, c.now, c.before = time.Now(), c.epoch+1, 0, c.now
	}
	if *seen != c.epoch {
		*seen = c.epoch
		c.now++
	}
	return max(c.now, c.before)
}
