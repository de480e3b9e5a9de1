package offload

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/chunked"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/stored"
	"github.com/varve/varve/internal/wire"
)

// historyReadBytes is how much of a segment a History takes from the cold reader at a time.
const historyReadBytes = 1 << 20

// MessageID is a message's id, the same as in its cluster. It converts to and from the SDK's.
type MessageID struct {
	Partition     int
	Ledger, Entry int64
	Index         int
}

func (id MessageID) compare(other MessageID) int {
	return cmp.Or(cmp.Compare(id.Ledger, other.Ledger), cmp.Compare(id.Entry, other.Entry), cmp.Compare(id.Index, other.Index))
}

// Message is a message in a History. It is the caller's to keep.
type Message struct {
	ID MessageID
	// Time is when the broker took it. EventTime is zero if the producer gave none.
	Time, EventTime time.Time
	Key             string
	Value           []byte
	Properties      map[string]string
	// Origin is the cluster that it was replicated from. It is empty for one that was published in the history's own.
	Origin string
}

// Range selects messages by id and by broker time. Each bound is inclusive, and is open if it is
// unset. No message need have an id that is given, but it must be of the partition that is read.
type Range struct {
	From, Until         *MessageID
	FromTime, UntilTime time.Time
}

// Read yields a partition's messages in order, from the first that retention has kept to the last that is in
// a store, even if that is newer than the catalog. An error ends it. Where history
// is missing or damaged, the error wraps [ErrNotFound] or [ErrDamaged] and says which. While one of the cluster's
// stores cannot be reached, a read to the partition's end finishes with [ErrIncomplete].
//
// A message that a Pulsar producer sent in chunks comes whole, with the id and the time of its last chunk.
// If some of its chunks were never stored, or retention has deleted them, it is logged and passed over.
func (h *History) Read(ctx context.Context, topic string, partition int, r Range) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		s := &historyScan{
			h: h, stream: h.cold.NewStream(), name: topic, partition: partition, yield: yield,
			until: MessageID{Ledger: math.MaxInt64}, fromTime: nanos(r.FromTime, math.MinInt64), untilTime: nanos(r.UntilTime, math.MaxInt64),
		}
		err := errors.Join(s.bound(&s.next, r.From), s.bound(&s.until, r.Until))
		if err == nil {
			err = h.withCatalog(ctx, func(c *history.Catalog) error { return s.run(ctx, c) })
		}
		if err != nil && !errors.Is(err, errScanDone) {
			yield(Message{}, err)
		}
	}
}

// nanos saturates, where UnixNano would wrap.
func nanos(t time.Time, unset int64) int64 {
	if t.IsZero() {
		return unset
	}
	return int64(t.Sub(time.Unix(0, 0)))
}

// errScanDone says that the range has ended, or that its reader has left.
var errScanDone = errors.New("done")

// historyScan is one Read. It can go on in a newer catalog.
type historyScan struct {
	h         *History
	stream    *objstore.Stream
	name      string
	partition int
	yield     func(Message, error) bool
	// yieldPiece takes the place of yield in a scan for a message's missing chunks.
	yieldPiece func(chunked.Piece) bool
	assembler  chunked.Assembler

	next, until         MessageID
	fromTime, untilTime int64
	// offset counts the partition's messages up to the last one yielded. It is 0 before the first.
	offset int64

	uid     string
	catalog *history.Catalog
	end     *wire.TrimRecord // of the spans that have been passed
}

func (s *historyScan) bound(bound, id *MessageID) error {
	if id == nil {
		return nil
	}
	if id.Partition != s.partition || id.Ledger < 0 || id.Entry < 0 || id.Index < 0 {
		return fmt.Errorf("%d:%d:%d:%d is no id in partition %d", id.Partition, id.Ledger, id.Entry, id.Index, s.partition)
	}
	*bound = *id
	return nil
}

func (s *historyScan) run(ctx context.Context, c *history.Catalog) error {
	t, err := s.h.lookUp(ctx, c, s.name)
	if err != nil {
		return err
	}
	if n := int(t.GetRecord().GetPartitions()); s.partition < 0 || s.partition >= n {
		return fmt.Errorf("topic %s has no partition %d: choose one from 0 to %d", t.GetName(), s.partition, n-1)
	}
	if s.uid = cmp.Or(s.uid, t.GetRecord().GetUid()); s.uid != t.GetRecord().GetUid() {
		return fmt.Errorf("topic %s was deleted while it was read", t.GetName())
	}
	p := cmp.Or(t.Partitions[s.partition], &wire.ArchivedPartition{Partition: int32(s.partition)})
	s.catalog, s.end = c, p.GetTrim()
	if lost := s.end.GetMessages() - s.offset; s.offset > 0 && lost > 0 {
		return fmt.Errorf("%w: retention has deleted the next %d messages, up to ledger %d, while they were read", ErrNotFound, lost, s.end.GetLedger())
	}
	if err := s.readSpans(ctx, p.GetSpans()); err != nil {
		return err
	}
	if s.done() {
		return errScanDone
	}
	tail, err := c.Survey(t.CatalogTopic, p).Tail(ctx)
	if err == nil {
		err = s.readSpans(ctx, tail.Spans)
	}
	if err != nil || s.done() {
		return err
	}
	if tail.Beyond == nil && len(c.Unreached) > 0 {
		return fmt.Errorf("%w: %w", ErrIncomplete, c.Unreached[slices.Min(slices.Collect(maps.Keys(c.Unreached)))])
	}
	return tail.Beyond
}

// done reports whether the range ends within the spans that have been passed.
func (s *historyScan) done() bool {
	return s.end.GetLedger() >= s.until.Ledger || s.end.GetLastTime() > s.untilTime
}

func (s *historyScan) readSpans(ctx context.Context, spans []*wire.ArchivedSpan) error {
	for i, a := range spans {
		if s.done() {
			return errScanDone
		}
		if err := s.readSpan(ctx, a, spans[i+1:]); err != nil {
			return err
		}
		s.end = history.EndOf(a)
	}
	return nil
}

func (s *historyScan) readSpan(ctx context.Context, a *wire.ArchivedSpan, later []*wire.ArchivedSpan) error {
	span := a.GetSpan()
	if a.GetLedger() < s.next.Ledger || span.GetLastTime() < s.fromTime {
		return nil
	}
	if err := history.CheckFollows(s.end, a); err != nil {
		return err
	}
	switch {
	case history.IsMissing(span.GetSegment()):
		return fmt.Errorf("%w: no readable segment holds the %d messages after ledger %d and up to ledger %d", ErrNotFound, span.GetMessages(), s.end.GetLedger(), a.GetLedger())
	case span.GetFold() != nil:
		spans, err := s.catalog.Unfold(ctx, a)
		if err != nil {
			return err
		}
		return s.readSpans(ctx, spans)
	case a.GetLedger() > s.until.Ledger, span.GetFirstTime() > s.untilTime:
		return errScanDone
	}
	seg, err := s.segment(ctx, a)
	if err != nil {
		return err
	}
	var following *objstore.Segment
	if len(later) > 0 && later[0].GetSpan().GetFold() == nil {
		if next, err := s.segment(ctx, later[0]); err == nil { // or it fails when its turn comes
			following = &next
		}
	}
	return s.readSegment(ctx, seg, following, span.GetEntries())
}

func (s *historyScan) segment(ctx context.Context, a *wire.ArchivedSpan) (objstore.Segment, error) {
	o := a.GetSpan().GetSegment()
	store, err := s.catalog.Store(ctx, o.GetStore())
	if err != nil {
		return objstore.Segment{}, err
	}
	return objstore.Segment{Store: store, Object: o.GetName(), Size: o.GetSize(), TopicUID: s.uid, Ledger: a.GetLedger()}, nil
}

func (s *historyScan) readSegment(ctx context.Context, seg objstore.Segment, following *objstore.Segment, entries int64) (err error) {
	var id int64
	if s.fromTime > s.end.GetLastTime() {
		if id, err = s.h.cold.Search(ctx, seg, s.fromTime); err != nil {
			return err
		}
	}
	if seg.Ledger == s.next.Ledger {
		id = max(id, s.next.Entry)
	}
	for id < entries {
		if (MessageID{Ledger: seg.Ledger, Entry: id}).compare(s.until) > 0 {
			return errScanDone
		}
		read, err := s.stream.Read(ctx, seg, following, id, historyReadBytes)
		if err != nil {
			return err
		}
		for _, e := range read {
			if err := s.unpack(ctx, e); errors.Is(err, errScanDone) || err != nil && errors.As(err, new(joinError)) {
				return err
			} else if err != nil {
				return fmt.Errorf("segment %s: %w: entry %d: %w", seg.Object, ErrDamaged, id, err)
			}
			id++
		}
	}
	return nil
}

// unpack yields the messages of an entry that are in the range.
func (s *historyScan) unpack(ctx context.Context, e entry.Entry) error {
	if e.Time() > s.untilTime {
		return errScanDone
	}
	b, err := stored.Batch(e)
	if err != nil {
		return err
	}
	var payload []byte
	switch {
	case chunked.Is(b):
		p := chunked.Piece{Position: chunked.Position{Ledger: e.Ledger(), Entry: e.ID()}, Partition: s.partition, Time: time.Unix(0, e.Time()), Batch: b}
		if payload, err = s.absorb(ctx, e, p); payload == nil {
			return err
		}
	case s.yieldPiece != nil:
		return nil
	default:
		payload, err = batch.Decompress(b)
	}
	if err != nil {
		return err
	}
	origin := strings.Clone(b.GetOrigin())
	for i := range e.Messages() {
		var m batch.Message
		if m, payload, err = batch.Next(payload); err != nil {
			return err
		}
		id := MessageID{Partition: s.partition, Ledger: e.Ledger(), Entry: e.ID(), Index: i}
		if id.compare(s.next) < 0 {
			continue
		}
		if id.compare(s.until) > 0 || !s.yield(Message{
			ID: id, Time: time.Unix(0, e.Time()), EventTime: m.EventTime, Key: m.Key, Value: bytes.Clone(m.Value), Properties: m.Properties, Origin: origin,
		}, nil) {
			return errScanDone
		}
		s.pass(e, id)
	}
	return nil
}

// pass moves the scan beyond a message of an entry.
func (s *historyScan) pass(e entry.Entry, id MessageID) {
	s.next, s.offset = id, e.MessagesBefore()+int64(id.Index)+1
	s.next.Index++
}
