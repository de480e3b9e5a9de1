package objstore

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/varve/varve/internal/objstore/segment"
)

const (
	maxWindow = 64 << 20
	// A GET asks for about this much once the window is wide. Less would spend more on
	// requests, and more would leave too few of them running side by side.
	minRun, maxRun = 1 << 20, 2 << 20
	// backSlack is how far out of order the reads that go back may be, and still be a sequence.
	backSlack = 1 << 20
	// frontPatience is how long a reader may stay behind before that is its new place.
	frontPatience = 10 * time.Second
)

// Stream is one reader's way through segments. It only remembers where the reader is and how far
// to fetch ahead: the blocks are in the ColdReader's cache, where they can be evicted. So it
// needs no closing. It is not for concurrent use.
//
// The window starts closed, and doubles whenever a sequential read has to wait. It stays within
// half of what has been read in sequence, so that little is fetched for a reader that stops,
// and within an equal share of half the cache. A reader that goes back for something and then
// on where it was keeps its window.
type Stream struct {
	r     *ColdReader
	epoch int64 // when the census last counted it

	front, back head // back takes the reads that are behind front
	frontRead   time.Time
	trail       trail
}

// head is a sequence of reads, and the window before it.
type head struct {
	r *ColdReader

	// Positions count bytes of entries from the start of the segment last read.
	segment    pieceKey
	length     int64 // of that segment
	start, end int64 // of the first block of the last read, and of the furthest entry returned
	planned    int64 // up to where blocks have been sent for; past length, in the next segment

	streak int64 // bytes read in sequence
	window int64
}

// NewStream returns a stream for one reader.
func (r *ColdReader) NewStream() *Stream { return &Stream{r: r, front: head{r: r}, back: head{r: r}} }

// Read returns consecutive entries of a segment from first on: at least one, and more as far
// as they have arrived and fit in maxBytes. They have been checked, stay valid, and must not be
// changed. Next is the segment that follows, if the caller knows one, for reading ahead.
func (s *Stream) Read(ctx context.Context, seg Segment, next *Segment, first int64, maxBytes int) ([][]byte, error) {
	entries, _, err := s.ReadWithin(ctx, seg, next, first, maxBytes, math.MaxInt64)
	return entries, err
}

// ReadWithin is Read for a reader that is paced. Beyond the block that it needs, it goes about
// ahead bytes at most, and not at all if that is less than a block. Taken is the bytes of entries in
// the blocks that the stream has newly come to or sent for, whether or not the cache had them.
func (s *Stream) ReadWithin(ctx context.Context, seg Segment, next *Segment, first int64, maxBytes int, ahead int64) (entries [][]byte, taken int64, err error) {
	o, err := s.r.open(ctx, seg)
	if err != nil {
		return nil, 0, err
	}
	if first < 0 || first >= o.index.Entries {
		return nil, 0, seg.fault(fmt.Errorf("it has entries 0 to %d, and no entry %d", o.index.Entries-1, first))
	}
	i := o.index.ByEntry(first)
	ext := o.index.Blocks[i]
	h, lookup, slack := &s.front, s.r.cache.Lookup, int64(0)
	if s.goesBack(o, ext) {
		h, lookup, slack = &s.back, s.r.cache.Revisit, backSlack
	}
	sequential := h.moveTo(o, ext, slack)
	portion := s.r.memory / s.r.census.count(&s.epoch, sequential)
	if ahead < segment.BlockSize {
		ahead = 0
	}
	share, keep, covered := min(portion/2, maxWindow, ahead), portion/4*3, h.planned

	it := lookup(o.key(i))
	if sequential {
		h.resize(it, ext, share)
	}
	if h == &s.front {
		share = s.trail.room(o.index.BytesBefore+ext.End(), share, keep)
	}
	if it == nil {
		var after int
		if it, after, err = s.r.need(ctx, o, i, ext.Position+min(max(int64(maxBytes), h.run()), maxRun, share)); err != nil {
			return nil, 0, err
		}
		covered, h.planned = ext.Position, o.index.Blocks[after-1].End()
	}
	h.planned = max(h.planned, ext.End())
	h.readAhead(o, next, ext.End(), min(h.window, share))

	p, err := it.Wait(ctx)
	if err != nil {
		return nil, h.planned - covered, err
	}
	entries, size := h.collect(o, i, p.block, int(first-ext.First), int(min(int64(maxBytes), max(ahead, int64(ext.Bytes)))))
	if h.end >= ext.End() {
		s.r.cache.Spent(it)
	}
	if h == &s.front {
		s.trail.advanced(size)
		s.frontRead = time.Now()
	} else {
		s.trail.revisited(o.index.BytesBefore+ext.Position, size, keep)
	}
	return entries, h.planned - covered, nil
}

// goesBack says whether a read is behind the front. If the reader has not returned there for long, it has moved for good.
func (s *Stream) goesBack(o openSegment, ext segment.Extent) bool {
	if !s.front.isPast(o, ext) {
		return false
	}
	if time.Since(s.frontRead) < frontPatience {
		return true
	}
	s.front, s.back, s.frontRead, s.trail.credit = s.back, head{r: s.r}, time.Now(), 0
	return s.front.isPast(o, ext)
}

func (h *head) isPast(o openSegment, ext segment.Extent) bool {
	return o.TopicUID == h.segment.topicUID && (o.Ledger < h.segment.ledger || o.Ledger == h.segment.ledger && ext.Position < h.start)
}

// moveTo notes that a read starts in a block, and says whether it continues the reads before.
// It does if it repeats part of the last, or skips no further than what has been sent for, give or take slack.
func (h *head) moveTo(o openSegment, ext segment.Extent, slack int64) (sequential bool) {
	key := o.key(indexPiece)
	if key.topicUID == h.segment.topicUID && key.ledger > h.segment.ledger && h.planned+slack >= h.length {
		h.segment = key
		h.start, h.end, h.planned = 0, 0, max(h.planned-h.length, 0)
	}
	sequential = key == h.segment && h.start-slack <= ext.Position && ext.Position <= h.planned+slack
	if !sequential {
		*h = head{r: h.r, segment: key, end: ext.Position, planned: ext.Position}
	}
	h.start, h.length = ext.Position, o.index.Bytes
	return sequential
}

// resize adapts the window to how the cache stood with the block that a sequential read needs.
func (h *head) resize(it *pieceItem, ext segment.Extent, share int64) {
	switch {
	case it == nil && ext.Position < h.planned: // sent for, but evicted before it was read
		h.window /= 2
	case it == nil || !it.Ready():
		h.window = max(2*h.window, segment.BlockSize)
	}
	h.window = min(h.window, h.streak/2, share)
}

// run returns how much one GET of read-ahead asks for.
func (h *head) run() int64 {
	return min(max(h.window/32, minRun), maxRun, h.window/2)
}

// readAhead sends for a window after a position, as far as that needs no wait.
func (h *head) readAhead(o openSegment, next *Segment, position, window int64) {
	if window == 0 {
		return
	}
	limit := position + window
	h.planned = h.plan(o, h.planned, limit)
	// The next index is sent for a window early, so that it is there when its blocks are due.
	// A reader that has had only one block may have wanted only one message.
	if next == nil || h.streak <= segment.BlockSize || limit+window <= h.length {
		return
	}
	if following, ok := h.r.openAhead(*next); ok && h.planned >= h.length {
		h.planned = h.length + h.plan(following, h.planned-h.length, limit-h.length)
	}
}

// plan starts GETs for the missing blocks from one position to another, and returns how far it got.
func (h *head) plan(o openSegment, from, to int64) int64 {
	blocks := o.index.Blocks
	for i := o.index.ByPosition(from); i < len(blocks) && from < to; from = blocks[i-1].End() {
		it, owned := h.r.cache.ReserveAhead(o.key(i), blocks[i].PeakMemory())
		switch {
		case it == nil:
			return from
		case owned:
			i = h.r.fetchRun(o, i, it, from+h.run())
		default:
			i++
		}
	}
	return from
}

// collect takes entries from block i, less the first skip, and then whole blocks that are there.
func (h *head) collect(o openSegment, i int, block *segment.Block, skip, maxBytes int) ([][]byte, int64) {
	blocks := o.index.Blocks
	start := blocks[i].Position + int64(block.Start(skip))
	entries, size := block.Append(nil, skip, maxBytes)
	for i++; i < len(blocks) && start+int64(size) == blocks[i].Position && int(blocks[i].Bytes) <= maxBytes-size; i++ {
		it := h.r.cache.LookupReady(o.key(i))
		if it == nil {
			break
		}
		entries, _ = it.Value().block.Append(entries, 0, maxBytes)
		size += int(blocks[i].Bytes)
	}
	end := start + int64(size)
	h.streak += max(end-max(start, h.end), 0)
	h.end, h.planned = max(h.end, end), max(h.planned, end)
	return entries, int64(size)
}

// census counts the streams that are reading. Streams are never closed, so it counts those
// that have read in this second or in the one before.
type census struct {
	mu          sync.Mutex
	began       time.Time
	epoch       int64
	now, before int64
}

// count includes the stream that was last counted in the epoch seen. One that
// is not reading in sequence has no window, and takes nothing from the others.
func (c *census) count(seen *int64, sequential bool) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if age := time.Since(c.began); age >= time.Second {
		if age >= 2*time.Second {
			c.now = 0
		}
		c.began, c.epoch, c.now, c.before = time.Now(), c.epoch+1, 0, c.now
	}
	if sequential && *seen != c.epoch {
		*seen = c.epoch
		c.now++
	}
	return max(c.now, c.before, 1)
}
