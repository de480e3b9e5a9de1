package partition

import (
	"cmp"
	"context"
	"fmt"
	"sort"
	"sync/atomic"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/offload"
)

// readBytes is the usual size of one read.
const readBytes = 1 << 20

// Tier is a place that entries are read from.
type Tier int

// The tiers, nearest first.
const (
	Cache Tier = iota
	Bookies
	Store
)

// TierCounts counts entries by the tier that served them.
type TierCounts [Store + 1]atomic.Int64

// reader is the one reader: whoever reads a log, in any tier, does so through it. It
// holds a position and no entries, and is for one goroutine.
type reader struct {
	log  *Log
	next Position
	cold *offload.Stream
}

func (l *Log) newReader(from Position) *reader { return &reader{log: l, next: from} }

// read returns the next acknowledged entries, all of one ledger and from the nearest
// tier that has them, and moves past them. It returns none at the log's end.
func (r *reader) read(ctx context.Context, maxBytes int) ([]entry.Entry, Tier, error) {
	s, following, ok := r.log.locate(r.next)
	if !ok {
		return nil, Cache, nil
	}
	first := int64(0)
	if s.ledger == r.next.Ledger {
		first = max(r.next.Entry, 0)
	}
	entries, tier, err := r.fetch(ctx, s, following, first, maxBytes)
	if err == nil {
		r.next = Position{s.ledger, first + int64(len(entries))}
	}
	return entries, tier, err
}

// locate returns the first span with an acknowledged entry at or after p, and the span after that, if any.
func (l *Log) locate(p Position) (s, following span, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := l.spanIndex(p)
	if i == len(l.spans) || l.spans[i].entries == 0 {
		return span{}, span{}, false
	}
	if i+1 < len(l.spans) {
		following = l.spans[i+1]
	}
	return l.spans[i], following, true
}

func (r *reader) fetch(ctx context.Context, s, following span, first int64, maxBytes int) ([]entry.Entry, Tier, error) {
	l := r.log
	if entries := l.lane.Read(s.ledger, first, s.entries-1, maxBytes); len(entries) > 0 {
		return entries, Cache, nil
	}
	var bookieErr error
	if !s.offBookies {
		var entries []entry.Entry
		if entries, bookieErr = s.bookies.Read(ctx, first, s.entries-1, maxBytes); bookieErr == nil {
			return entries, Bookies, nil
		}
		// The ledger may have left the bookies during the read.
		if s, _, _ = l.locate(Position{s.ledger, first}); s.segment == nil || ctx.Err() != nil {
			return nil, Bookies, bookieErr
		}
	}
	entries, err := r.fetchCold(ctx, s, following, first, maxBytes)
	if err != nil && bookieErr != nil {
		err = fault.New(fault.Unavailable, "%w; and %w", bookieErr, err)
	}
	return entries, Store, err
}

func (r *reader) fetchCold(ctx context.Context, s, following span, first int64, maxBytes int) ([]entry.Entry, error) {
	l := r.log
	segment, err := l.segmentOf(ctx, s)
	if err != nil {
		return nil, err
	}
	var next *offload.Segment
	if following.offBookies {
		if n, err := l.segmentOf(ctx, following); err == nil {
			next = &n
		}
	}
	if r.cold == nil {
		r.cold = l.env.Cold.NewStream()
	}
	framed, err := r.cold.Read(ctx, segment, next, first, maxBytes)
	if err != nil {
		return nil, storeFault(s.segment, err)
	}
	entries := make([]entry.Entry, len(framed))
	for i, b := range framed {
		entries[i] = b
	}
	return entries, nil
}

func (l *Log) segmentOf(ctx context.Context, s span) (offload.Segment, error) {
	store, err := l.env.Registry.Store(ctx, s.segment.GetStore())
	return offload.Segment{Store: store, Object: s.segment.GetName(), Size: s.segment.GetSize(), TopicUID: l.topic.UID, Ledger: s.ledger}, err
}

// storeFault names the store in an error, and makes it worth a retry unless the object is damaged or gone.
func storeFault(object *wire.SpanRecord_Object, err error) error {
	return fault.Wrap(cmp.Or(fault.KindOf(err), fault.Unavailable), fmt.Errorf("store %s: %w", object.GetStore(), err))
}

// search returns the position of the first entry that the broker took at or after a time, or the log's end.
func (l *Log) search(ctx context.Context, unixNano int64) (Position, error) {
	l.mu.Lock()
	s := l.last()
	i := sort.Search(len(l.spans), func(i int) bool { return l.spans[i].lastTime >= unixNano })
	found := i < len(l.spans)
	if found {
		s = l.spans[i]
	}
	l.mu.Unlock()
	if !found {
		return s.end(), nil
	}
	if s.offBookies {
		segment, err := l.segmentOf(ctx, s)
		if err != nil {
			return Position{}, err
		}
		id, err := l.env.Cold.Search(ctx, segment, unixNano)
		if err != nil {
			return Position{}, storeFault(s.segment, err)
		}
		return Position{s.ledger, id}, nil
	}
	var failure error
	id := sort.Search(int(s.entries), func(id int) bool {
		var entries []entry.Entry
		if failure == nil {
			entries, _, failure = l.newReader(Position{s.ledger, int64(id)}).read(ctx, 1)
		}
		return failure != nil || entries[0].Time() >= unixNano
	})
	return Position{s.ledger, int64(id)}, failure
}
