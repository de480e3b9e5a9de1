package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

const (
	// readBytes is the usual size of one read.
	readBytes = 1 << 20
	// leanReadBytes is its size while the memory for reads is spent. Readers slow down
	// then and do not wait, since that memory may be held by clients that have stalled.
	leanReadBytes = 16 << 10
)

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
	// most, if set, limits the entries of one read. What bookies return is then kept for the next, and for other such readers.
	most int64
	cold *objstore.Stream
	// toll is nil for the broker's own reads, which no rate holds up.
	toll *toll

	servedAt time.Time // when bookies last served it
	ahead    Position  // what it last had them asked for in advance
}

func (l *Log) newReader(from Position) *reader { return &reader{log: l, next: from} }

// read returns the next acknowledged entries, all of one ledger and from the nearest
// tier that has them, and moves past them. It returns none at the log's end, and passes
// over what retention has deleted.
func (r *reader) read(ctx context.Context, maxBytes int) ([]entry.Entry, Tier, error) {
	for {
		s, following, ok, err := r.log.locate(ctx, r.next)
		if !ok {
			return nil, Cache, err
		}
		first := int64(0)
		if s.ledger == r.next.Ledger {
			first = max(r.next.Entry, 0)
		}
		entries, tier, err := r.fetch(ctx, s, following, first, maxBytes)
		if err == nil {
			if r.most > 0 {
				entries = entries[:min(int64(len(entries)), r.most)]
			}
			r.next = Position{Ledger: s.ledger, Entry: first + int64(len(entries))}
			return entries, tier, nil
		}
		if errors.Is(err, errHeld) {
			return nil, tier, err
		}
		err = r.log.blameChange(ctx, s, err)
		if deleted := errors.Is(err, errExpired) && s.after.messages <= r.log.startOffset.Load(); !deleted && !errors.Is(err, errMoved) {
			return nil, tier, err
		}
	}
}

// readAllowance returns the size of a read, and holds memory for it until release is called.
func (l *Log) readAllowance() (size int, release func()) {
	const cost = 2 * readBytes // the entries, and their copy in the socket's queue
	if !l.env.Read.TryAcquire(cost) {
		return leanReadBytes, func() {}
	}
	return readBytes, func() { l.env.Read.Release(cost) }
}

// countRead notes entries that were served to a client.
func (l *Log) countRead(tier Tier, entries []entry.Entry) {
	l.reads[tier].Add(int64(len(entries)))
	l.env.Totals.Reads[tier].Add(int64(len(entries)))
	for _, e := range entries {
		l.traffic.Add(int64(len(e)))
	}
}

// locate returns the first ledger with an acknowledged entry at or after p, and the one after that if it is at hand.
func (l *Log) locate(ctx context.Context, p Position) (s, following span, ok bool, err error) {
	s, following, ok, err = l.first(ctx, func(s span) bool { return s.end().Compare(p) > 0 })
	return s, following, ok && s.entries > 0, err
}

func (r *reader) fetch(ctx context.Context, s, following span, first int64, maxBytes int) ([]entry.Entry, Tier, error) {
	l, last := r.log, s.entries-1
	if r.most > 0 {
		last = min(last, first+r.most-1)
	}
	if entries := l.lane.Read(s.ledger, first, last, maxBytes); len(entries) > 0 {
		return entries, Cache, nil
	}
	began := time.Now()
	if r.shares(s, first) {
		if entries := l.lane.Reread(s.ledger, first, last, maxBytes); len(entries) > 0 {
			r.readAhead(s, entries, maxBytes, began)
			return entries, Bookies, nil
		}
	}
	var bookieErr error
	if !s.offBookies {
		var entries []entry.Entry
		if entries, bookieErr = r.fetchLocal(ctx, s, first, maxBytes); bookieErr == nil {
			r.readAhead(s, entries, maxBytes, began)
			return entries, Bookies, nil
		}
		// The ledger may have left the bookies during the read.
		id := s.ledger
		if s, _, _, _ = l.locate(ctx, Position{Ledger: id, Entry: first}); s.ledger != id || s.segment == nil || ctx.Err() != nil {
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
	ahead, err := r.mayFetch(ctx, s)
	if err != nil {
		return nil, err
	}
	segment, err := l.segmentOf(ctx, s)
	if err != nil {
		return nil, err
	}
	var next *objstore.Segment
	if following.offBookies {
		if n, err := l.segmentOf(ctx, following); err == nil {
			next = &n
		}
	}
	if r.cold == nil {
		r.cold = l.env.Cold.NewStream()
	}
	framed, taken, err := r.cold.ReadWithin(ctx, segment, next, first, maxBytes, ahead)
	r.settle(taken)
	if err != nil {
		return nil, l.storeFault(s.segment, err)
	}
	entries := make([]entry.Entry, len(framed))
	for i, b := range framed {
		entries[i] = b
	}
	return entries, nil
}

func (l *Log) segmentOf(ctx context.Context, s span) (objstore.Segment, error) {
	store, err := l.env.Registry.Store(ctx, s.segment.GetStore())
	uid := cmp.Or(l.topic.Attachment.GetUid(), l.topic.UID)
	return objstore.Segment{Store: store, Object: s.segment.GetName(), Size: s.segment.GetSize(), TopicUID: uid, Ledger: s.ledger}, err
}

// storeFault names the store in an error, and makes it worth a retry unless the object is damaged or gone.
// For an attached topic, one that is gone may have been moved by a source that has yet to be heard from.
func (l *Log) storeFault(object *wire.SpanRecord_Object, err error) error {
	kind := cmp.Or(fault.KindOf(err), fault.Unavailable)
	if l.topic.Attachment != nil && errors.Is(err, objstore.ErrNotFound) {
		kind = fault.Unavailable
	}
	return fault.Wrap(kind, fmt.Errorf("store %s: %w", object.GetStore(), err))
}
