package history

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// End returns where a partition ends, in the form of a trim point that covers all of it.
func End(p *wire.ArchivedPartition) *wire.TrimRecord {
	if n := len(p.GetSpans()); n > 0 {
		return EndOf(p.GetSpans()[n-1])
	}
	return p.GetTrim()
}

// EndOf returns where a span ends.
func EndOf(a *wire.ArchivedSpan) *wire.TrimRecord {
	s := a.GetSpan()
	return &wire.TrimRecord{
		Ledger: a.GetLedger(), Entries: s.GetEntries(), LastTime: s.GetLastTime(), Origins: s.GetOrigins(),
		Messages: s.GetMessagesBefore() + s.GetMessages(), Bytes: s.GetBytesBefore() + s.GetBytes(),
	}
}

// CheckFollows returns an error unless a span begins at an end.
func CheckFollows(end *wire.TrimRecord, a *wire.ArchivedSpan) error {
	if s := a.GetSpan(); a.GetLedger() <= end.GetLedger() || s.GetMessagesBefore() != end.GetMessages() || s.GetBytesBefore() != end.GetBytes() {
		return fmt.Errorf("%w: ledger %d does not follow from ledger %d", formats.ErrDamaged, a.GetLedger(), end.GetLedger())
	}
	return nil
}

// Unfold returns the ledgers that a folded span stands for.
func (c *Catalog) Unfold(ctx context.Context, folded *wire.ArchivedSpan) ([]*wire.ArchivedSpan, error) {
	manifest := folded.GetSpan().GetSegment()
	if manifest.GetSize() < 1 || manifest.GetSize() > archive.MaxManifest {
		return nil, fmt.Errorf("manifest %s: %w: it cannot have %d bytes", manifest.GetName(), formats.ErrDamaged, manifest.GetSize())
	}
	store, err := c.Store(ctx, manifest.GetStore())
	if err != nil {
		return nil, err
	}
	object, err := objstore.ReadRange(ctx, store, manifest.GetName(), 0, manifest.GetSize())
	if err != nil {
		return nil, err
	}
	return archive.Unfold(folded, object)
}

// Survey compares a partition in a catalog with what the stores hold. It is not for concurrent use.
type Survey struct {
	catalog   *Catalog
	topic     *wire.CatalogTopic
	partition *wire.ArchivedPartition

	listed map[place]bool
	sizes  map[uint64]int64 // of the objects in the folders listed, by the hash of their place
}

// place is a folder or an object in one of the catalog's stores.
type place struct{ store, name string }

func (p place) hash() uint64 { return hash(p.store + "/" + p.name) }

// Survey begins one. It does not change the partition.
func (c *Catalog) Survey(topic *wire.CatalogTopic, p *wire.ArchivedPartition) *Survey {
	return &Survey{catalog: c, topic: topic, partition: p, listed: map[place]bool{}, sizes: map[uint64]int64{}}
}

func (s *Survey) list(ctx context.Context, folder place, each func(objstore.Object)) error {
	store, err := s.catalog.Store(ctx, folder.store)
	if err != nil {
		return err
	}
	for o, err := range store.List(ctx, folder.name) {
		if err != nil {
			return err
		}
		s.sizes[place{folder.store, o.Name}.hash()] = o.Size
		each(o)
	}
	s.listed[folder] = true
	return nil
}

// Tail is what was offloaded after a catalog was written.
type Tail struct {
	// Spans go on from the catalog's. Where a footer shows that ledgers before it are missing, one span
	// stands for them. It names an object that does not exist, so that a reader fails there.
	Spans []*wire.ArchivedSpan
	// Beyond says that there are segments after the spans, and why they cannot be used.
	Beyond error
}

const missingAttempt = "missing"

var segmentName = regexp.MustCompile(`/(\d{19})-[A-Za-z0-9_-]+\.seg$`)

// newer is a ledger after the catalog's, with the objects that claim to hold it.
type newer struct {
	ledger   int64
	attempts []*wire.SpanRecord_Object
	// From the first attempt that can be read. Failing that, damage says what is wrong with one that is still there.
	span     *wire.SpanRecord
	previous int64
	damage   error
}

// Tail lists the partition's folders and chains the footers of the segments after the catalog's.
// Such a segment may never have been committed, but it is whole, and a closed ledger never changes.
func (s *Survey) Tail(ctx context.Context) (Tail, error) {
	ledgers, err := s.listNewer(ctx)
	if err != nil {
		return Tail{}, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, n := range ledgers {
		group.Go(func() error { return s.readFooter(ctx, n) })
	}
	if err := group.Wait(); err != nil {
		return Tail{}, err
	}
	return chain(End(s.partition), ledgers), nil
}

func (s *Survey) listNewer(ctx context.Context) ([]*newer, error) {
	c, end, found := s.catalog, End(s.partition).GetLedger(), map[int64]*newer{}
	for _, store := range slices.Sorted(maps.Keys(c.written)) {
		folder := folderOf(objstore.SegmentInfo{
			Cluster: c.Header.GetCluster(), Topic: s.topic.GetName(), TopicUID: s.topic.GetRecord().GetUid(), Partition: int(s.partition.GetPartition()),
		}.ObjectName())
		err := s.list(ctx, place{store, folder}, func(o objstore.Object) {
			m := segmentName.FindStringSubmatch(o.Name)
			if m == nil || c.doomed[hash(o.Name)] {
				return
			}
			if ledger, err := strconv.ParseInt(m[1], 10, 64); err == nil && ledger > end {
				if found[ledger] == nil {
					found[ledger] = &newer{ledger: ledger}
				}
				found[ledger].attempts = append(found[ledger].attempts, &wire.SpanRecord_Object{Store: store, Name: o.Name, Size: o.Size})
			}
		})
		if err != nil {
			return nil, err
		}
	}
	ledgers := make([]*newer, 0, len(found))
	for _, ledger := range slices.Sorted(maps.Keys(found)) {
		ledgers = append(ledgers, found[ledger])
	}
	return ledgers, nil
}

func (s *Survey) readFooter(ctx context.Context, n *newer) error {
	for _, o := range n.attempts {
		store, err := s.catalog.Store(ctx, o.GetStore())
		if err != nil {
			return err
		}
		span, previous, err := spanOf(ctx, objstore.Segment{Store: store, Object: o.GetName(), Size: o.GetSize(), TopicUID: s.topic.GetRecord().GetUid(), Ledger: n.ledger})
		switch {
		case err == nil:
			n.span, n.previous, span.Segment = span, previous, o
			return nil
		case errors.Is(err, formats.ErrDamaged):
			n.damage = err
		case !errors.Is(err, objstore.ErrNotFound): // which is an attempt that its cluster has given up
			return err
		}
	}
	return nil
}

// spanOf returns what a segment's footer says, and the ledger before it.
func spanOf(ctx context.Context, seg objstore.Segment) (span *wire.SpanRecord, previous int64, err error) {
	if seg.Size == 0 {
		return nil, 0, fmt.Errorf("segment %s: %w: it is empty", seg.Object, formats.ErrDamaged)
	}
	f, err := objstore.Summarize(ctx, seg)
	if err != nil {
		return nil, 0, err
	}
	var origins *wire.Origins
	if f.Origins != "" {
		if origins = (&wire.Origins{}); origins.UnmarshalVT([]byte(f.Origins)) != nil {
			return nil, 0, fmt.Errorf("segment %s: %w: its origins are garbled", seg.Object, formats.ErrDamaged)
		}
	}
	return &wire.SpanRecord{
		MessagesBefore: f.MessagesBefore, BytesBefore: f.BytesBefore,
		Entries: f.Entries, Messages: f.Messages, Bytes: f.Bytes, FirstTime: f.FirstTime, LastTime: f.LastTime, Origins: origins,
	}, f.PreviousLedger, nil
}

func chain(end *wire.TrimRecord, ledgers []*newer) (tail Tail) {
	add := func(ledger int64, s *wire.SpanRecord) error {
		a := &wire.ArchivedSpan{Ledger: ledger, Span: s}
		if err := CheckFollows(end, a); err != nil {
			return fmt.Errorf("segment %s: %w", s.GetSegment().GetName(), err)
		}
		s.ClosedAt, s.OffloadedAt, s.OffBookies = max(s.GetLastTime(), 1), s.GetLastTime(), true
		tail.Spans, end = append(tail.Spans, a), EndOf(a)
		return nil
	}
	for _, n := range ledgers {
		if n.span == nil {
			if tail.Beyond == nil {
				tail.Beyond = n.damage
			}
			continue
		}
		if tail.Beyond = nil; n.previous > end.GetLedger() && n.span.GetMessagesBefore() > end.GetMessages() {
			tail.Beyond = add(n.previous, missing(end, n))
		}
		if tail.Beyond == nil {
			tail.Beyond = add(n.ledger, n.span)
		}
		if tail.Beyond != nil {
			break
		}
	}
	return tail
}

// missing returns the span between an end and the ledger that was found next. It gets
// an entry for each message, and the next one's first time, which are upper bounds.
func missing(end *wire.TrimRecord, next *newer) *wire.SpanRecord {
	found := next.span.GetSegment()
	messages, size := next.span.GetMessagesBefore()-end.GetMessages(), next.span.GetBytesBefore()-end.GetBytes()
	return &wire.SpanRecord{
		MessagesBefore: end.GetMessages(), BytesBefore: end.GetBytes(), Entries: messages, Messages: messages, Bytes: size,
		LastTime: next.span.GetFirstTime(),
		Segment: &wire.SpanRecord_Object{
			Store: found.GetStore(), Name: fmt.Sprintf("%s%019d-%s.seg", folderOf(found.GetName()), next.previous, missingAttempt), Size: max(size, 1),
		},
	}
}
