package objstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/varve/varve/internal/objstore/cache"
	"github.com/varve/varve/internal/objstore/segment"
)

const (
	minColdMemory = 1 << 20
	// getOverhead is charged for the goroutine and connection that fetch an index.
	getOverhead = 64 << 10
)

var errClosed = errors.New("the cold reader is closed")

// ColdReader reads segments through one cache of indexes and blocks. It is safe for concurrent use.
//
// Fetches belong to the ColdReader, not to whoever caused them: readers share them, and
// one that gives up only stops waiting.
type ColdReader struct {
	memory int64
	cache  *cache.Cache[pieceKey, piece]
	census census

	ctx     context.Context
	cancel  context.CancelCauseFunc
	mu      sync.Mutex // orders the start of a fetch with Close
	fetches sync.WaitGroup
}

// pieceKey leaves out the store, since a name means the same bytes wherever it is copied.
type pieceKey struct {
	object, topicUID string
	size, ledger     int64
	block            int // or indexPiece
}

const indexPiece = -1

func (seg Segment) key(block int) pieceKey {
	return pieceKey{object: seg.Object, topicUID: seg.TopicUID, size: seg.Size, ledger: seg.Ledger, block: block}
}

// piece is a block, or else an index, with the whole object if that is small.
type piece struct {
	block *segment.Block
	index *segment.Index
	whole []byte
}

type pieceItem = cache.Item[pieceKey, piece]

// openSegment is a segment with its index at hand. Nothing keeps one between calls but a fetch.
type openSegment struct {
	Segment
	index *segment.Index
	whole []byte
}

// NewColdReader returns a reader whose cache and fetches in flight take at most memory
// bytes, which should be 8 MiB or more. An entry too large for that is fetched alone. Memory
// is taken as needed, and given up after a minute or two without use.
func NewColdReader(memory int64) *ColdReader {
	memory = max(memory, minColdMemory)
	r := &ColdReader{memory: memory, cache: cache.New[pieceKey, piece](memory)}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	return r
}

// Close ends all fetches and empties the cache. Reads in progress and later ones fail. It closes no store.
func (r *ColdReader) Close() {
	r.mu.Lock()
	r.cancel(errClosed)
	r.mu.Unlock()
	r.fetches.Wait()
	r.cache.Clear()
}

// Search returns the id of the segment's first entry whose broker time is at or after unixNano,
// or the number of its entries if there is none.
func (r *ColdReader) Search(ctx context.Context, seg Segment, unixNano int64) (int64, error) {
	o, err := r.open(ctx, seg)
	if err != nil {
		return 0, err
	}
	i := o.index.ByTime(unixNano)
	switch {
	case unixNano <= o.index.FirstTime:
		return 0, nil
	case i == len(o.index.Blocks):
		return o.index.Entries, nil
	}
	it, _, err := r.need(ctx, o, i, 0)
	if err != nil {
		return 0, err
	}
	p, err := it.Wait(ctx)
	if err != nil {
		return 0, err
	}
	id, err := p.block.Search(unixNano)
	if err != nil {
		return 0, seg.fault(err)
	}
	return id, nil
}

func (r *ColdReader) open(ctx context.Context, seg Segment) (openSegment, error) {
	if err := errors.Join(ctx.Err(), context.Cause(r.ctx)); err != nil {
		return openSegment{}, err
	}
	it, owned, err := r.cache.Reserve(ctx, seg.key(indexPiece), indexCost(seg))
	if err != nil {
		return openSegment{}, err
	}
	if owned {
		r.fetchIndex(seg, it)
	}
	p, err := it.Wait(ctx)
	return openSegment{Segment: seg, index: p.index, whole: p.whole}, err
}

// openAhead opens a segment if its index is there, and otherwise sends for it.
func (r *ColdReader) openAhead(seg Segment) (openSegment, bool) {
	it, owned := r.cache.ReserveAhead(seg.key(indexPiece), indexCost(seg))
	if owned {
		r.fetchIndex(seg, it)
	}
	if it == nil || !it.Ready() {
		return openSegment{}, false
	}
	return openSegment{Segment: seg, index: it.Value().index, whole: it.Value().whole}, true
}

// indexCost allows for the tail and an index parsed from it, which is twice as large.
func indexCost(seg Segment) int64 { return 3*max(seg.tailGuess(), 0) + getOverhead }

// need returns the item of block i, waiting for memory if it has to be fetched. The same GET
// then brings the blocks after it that start before the position limit, as far as there
// is room. It also returns the first block that it has not seen to.
func (r *ColdReader) need(ctx context.Context, o openSegment, i int, limit int64) (it *pieceItem, next int, err error) {
	it, owned, err := r.cache.Reserve(ctx, o.key(i), o.index.Blocks[i].PeakMemory())
	if err != nil || !owned {
		return it, i + 1, err
	}
	return it, r.fetchRun(o, i, it, limit), nil
}

// fetchRun starts one GET for block i, whose item the caller owns, and for as many blocks
// after it as start before limit, are missing and find room. It returns the block after them.
func (r *ColdReader) fetchRun(o openSegment, i int, first *pieceItem, limit int64) int {
	items := []*pieceItem{first}
	for n := i + 1; n < len(o.index.Blocks) && o.index.Blocks[n].Position < limit; n++ {
		it, owned := r.cache.ReserveAhead(o.key(n), o.index.Blocks[n].PeakMemory())
		if !owned {
			break
		}
		items = append(items, it)
	}
	r.start(o.Segment, items, func() { r.fetchBlocks(o, i, items) })
	return i + len(items)
}

// start runs a fetch, which must finish the items.
func (r *ColdReader) start(seg Segment, items []*pieceItem, fetch func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := context.Cause(r.ctx); err != nil {
		r.fail(items, fmt.Errorf("read %s: %w", seg.Object, err))
		return
	}
	r.fetches.Go(fetch)
}

func (r *ColdReader) fail(items []*pieceItem, err error) {
	for _, it := range items {
		r.cache.Fail(it, err)
	}
}

func (r *ColdReader) fetchIndex(seg Segment, it *pieceItem) {
	r.start(seg, []*pieceItem{it}, func() {
		x, whole, err := seg.readIndex(r.ctx)
		if err != nil {
			r.cache.Fail(it, err)
			return
		}
		r.cache.Finish(it, piece{index: x, whole: whole}, x.Memory()+int64(len(whole)))
	})
}

// fetchBlocks finishes each block as it arrives. A damaged one does not take its neighbours with it.
func (r *ColdReader) fetchBlocks(o openSegment, first int, items []*pieceItem) {
	extents := o.index.Blocks[first : first+len(items)]
	start, last := extents[0].Offset, extents[len(extents)-1]
	d := newDownload(r.ctx, o.Store, o.Object, start, last.Offset+int64(last.Stored)-start)
	defer d.close()
	for n, ext := range extents {
		var (
			stored []byte
			err    error
		)
		if o.whole != nil {
			stored = bytes.Clone(o.whole[ext.Offset:][:ext.Stored])
		} else if stored, err = d.next(int64(ext.Stored)); err != nil {
			r.fail(items[n:], err)
			return
		}
		block, err := o.index.Decode(first+n, stored)
		if err != nil {
			if o.whole != nil { // it may have been damaged on its way, so the next read asks the store
				r.cache.Forget(o.key(indexPiece))
			}
			r.cache.Fail(items[n], o.fault(err))
			continue
		}
		r.cache.Finish(items[n], piece{block: block}, ext.Memory())
	}
}
