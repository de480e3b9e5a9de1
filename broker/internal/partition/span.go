package partition

import (
	"context"
	"sort"
	"time"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/wire"
)

// span is one ledger's place in the partition. Only the open one may be empty. A folded
// span stands for a run of ledgers: it ends as the last does, and its segment is their manifest.
type span struct {
	ledger int64
	before totals // of the partition
	// extent covers the acknowledged entries, and so grows while the ledger is open.
	extent
	firstTime int64     // when it was opened for its first entry, or 0
	closedAt  time.Time // zero while it is open
	fold      *wire.SpanRecord_Fold
	origins   *wire.Origins // as of its end, once it is closed; nil in a manifest

	upload      *wire.SpanRecord_Object
	damaged     bool
	segment     *wire.SpanRecord_Object
	offloadedAt time.Time
	offBookies  bool

	revision etcd.Revision
	bookies  *ledger.Reader
}

type totals struct{ messages, bytes int64 }

// extent is how far a ledger reaches.
type extent struct {
	entries  int64
	after    totals // of the partition
	lastTime int64  // of the partition
}

// extentThrough returns the extent of a ledger whose last entry is e.
func extentThrough(e entry.Entry) extent {
	return extent{
		entries: e.ID() + 1, lastTime: e.Time(),
		after: totals{messages: e.MessagesBefore() + int64(e.Messages()), bytes: e.BytesBefore() + int64(len(e))},
	}
}

func (s span) ledgers() int64  { return max(s.fold.GetLedgers(), 1) }
func (s span) closed() bool    { return !s.closedAt.IsZero() }
func (s span) messages() int64 { return s.after.messages - s.before.messages }
func (s span) bytes() int64    { return s.after.bytes - s.before.bytes }

// end returns the position just past the span's last entry.
func (s span) end() Position { return Position{Ledger: s.ledger, Entry: s.entries} }

func (s span) encode() *wire.SpanRecord {
	rec := &wire.SpanRecord{
		MessagesBefore: s.before.messages, BytesBefore: s.before.bytes,
		Entries: s.entries, Messages: s.messages(), Bytes: s.bytes(), LastTime: s.lastTime,
		Upload: s.upload, Damaged: s.damaged, Segment: s.segment, OffBookies: s.offBookies, FirstTime: s.firstTime, Fold: s.fold, Origins: s.origins,
	}
	if s.closed() {
		rec.ClosedAt = s.closedAt.UnixNano()
	}
	if s.segment != nil {
		rec.OffloadedAt = s.offloadedAt.UnixNano()
	}
	return rec
}

func (l *Log) decodeSpan(stored etcd.Record) (span, error) {
	id, err := wire.LastNumber(stored.Key)
	if err != nil {
		return span{}, err
	}
	var rec wire.SpanRecord
	if err := stored.Decode(&rec); err != nil {
		return span{}, err
	}
	s := spanOf(id, &rec)
	if s.revision = stored.Revision; !s.offBookies {
		s.bookies = l.env.Ledgers.NewReader(id)
	}
	return s, nil
}

func spanOf(id int64, rec *wire.SpanRecord) span {
	s := span{
		ledger: id, before: totals{rec.GetMessagesBefore(), rec.GetBytesBefore()},
		extent: extent{
			entries: rec.GetEntries(), lastTime: rec.GetLastTime(),
			after: totals{rec.GetMessagesBefore() + rec.GetMessages(), rec.GetBytesBefore() + rec.GetBytes()},
		},
		upload: rec.GetUpload(), damaged: rec.GetDamaged(),
		segment: rec.GetSegment(), offloadedAt: time.Unix(0, rec.GetOffloadedAt()), offBookies: rec.GetOffBookies(),
		firstTime: rec.GetFirstTime(), fold: rec.GetFold(), origins: rec.GetOrigins(),
	}
	if rec.GetClosedAt() != 0 {
		s.closedAt = time.Unix(0, rec.GetClosedAt())
	}
	return s
}

func (l *Log) spanKey(ledger int64) string { return wire.SpanKey(l.topic.UID, l.partition, ledger) }

// putSpan adds the writing of a span, over the revision that it has, to a transaction.
func (l *Log) putSpan(txn etcd.Txn, s span) etcd.Txn {
	return txn.If(l.spanKey(s.ledger), s.revision).Put(l.spanKey(s.ledger), s.encode())
}

// saveSpan stores a change to the span that is being uploaded, together with txn, and then makes it in memory.
func (l *Log) saveSpan(ctx context.Context, txn etcd.Txn, s *span) error {
	revision, err := l.env.Meta.Commit(ctx, l.putSpan(txn, *s))
	if err != nil {
		return err
	}
	s.revision = revision
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spans[l.spanIndex(Position{Ledger: s.ledger, Entry: 0})] = *s
	if l.countTiers(); s.segment != nil {
		l.offloading.committedAt = revision
	}
	l.changed.Announce()
	return nil
}

func (l *Log) countTiers() {
	l.tidying.settled = false
	for l.offloaded < len(l.spans) && l.spans[l.offloaded].segment != nil {
		l.offloaded++
	}
	for l.dropped < l.offloaded && l.spans[l.dropped].offBookies {
		l.dropped++
	}
}

// spanIndex returns the place of the first span that ends after p, or len(spans). It needs mu.
func (l *Log) spanIndex(p Position) int {
	return sort.Search(len(l.spans), func(i int) bool { return l.spans[i].end().Compare(p) > 0 })
}

// before returns the span before the i-th, which may be a deleted one, or the zero span. It needs mu.
func (l *Log) before(i int) span {
	if i == 0 {
		return l.trim.base
	}
	return l.spans[i-1]
}

// last returns the last span that there is or was. It needs mu.
func (l *Log) last() span { return l.before(len(l.spans)) }

// bytesFrom returns the size of the spans from the i-th on. It needs mu.
func (l *Log) bytesFrom(i int) int64 {
	if i >= len(l.spans) {
		return 0
	}
	return l.last().after.bytes - l.spans[i].before.bytes
}
