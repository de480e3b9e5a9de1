package restore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (r *run) restorePartition(ctx context.Context, t *wire.CatalogTopic, p *wire.ArchivedPartition) (*varvev1.RestoredPartition, error) {
	gaps, err := r.survey(ctx, t, p)
	if err != nil {
		return nil, err
	}
	if err := r.writePartition(ctx, t.GetRecord(), p); err != nil {
		return nil, err
	}
	end := history.End(p)
	report := &varvev1.RestoredPartition{Partition: p.GetPartition(), Messages: end.GetMessages() - p.GetTrim().GetMessages(), Gaps: gaps}
	if len(p.GetSpans()) > 0 {
		report.Last = &varvev1.MessageId{Partition: p.GetPartition(), Ledger: end.GetLedger(), Entry: end.GetEntries() - 1}
		report.LastTime = timestamppb.New(time.Unix(0, end.GetLastTime()))
	}
	return report, nil
}

// survey adds to a partition what was offloaded after the catalog, and returns its gaps.
func (r *run) survey(ctx context.Context, t *wire.CatalogTopic, p *wire.ArchivedPartition) (texts []string, err error) {
	survey := r.catalog.Survey(t, p)
	var tail history.Tail
	if t.GetRecord().GetAttachment() == nil {
		if tail, err = survey.Tail(ctx); err != nil {
			return nil, err
		}
	}
	origins := p.GetTrim().GetOrigins()
	for _, a := range slices.Concat(p.GetSpans(), tail.Spans) {
		origins = cmp.Or(a.GetSpan().GetOrigins(), origins)
	}
	if !r.takeOver {
		if p.Spans, err = r.unfoldGrowing(ctx, p.GetSpans()); err != nil {
			return nil, err
		}
	}
	if p.Spans = append(p.Spans, tail.Spans...); len(p.GetSpans()) > 0 {
		p.Spans[len(p.GetSpans())-1].Span.Origins = origins // which one from a manifest lacks
	}
	gaps, err := survey.Gaps(ctx, p.GetSpans())
	for _, gap := range gaps {
		texts = append(texts, gap.String())
	}
	if tail.Beyond != nil {
		texts = append(texts, "what came after the last message is left out: "+tail.Beyond.Error())
	}
	return texts, err
}

// unfoldGrowing puts its ledgers in place of each manifest that a living source may yet replace by a longer one.
func (r *run) unfoldGrowing(ctx context.Context, spans []*wire.ArchivedSpan) (kept []*wire.ArchivedSpan, _ error) {
	for i, a := range spans {
		fold := a.GetSpan().GetFold()
		if fold == nil || fold.GetLedgers() >= archive.ManifestLedgers || i+1 < len(spans) && spans[i+1].GetSpan().GetFold() != nil ||
			!r.catalog.Written(a.GetSpan().GetSegment().GetStore()) {
			kept = append(kept, a)
			continue
		}
		members, err := r.catalog.Unfold(ctx, a)
		if errors.Is(err, objstore.ErrNotFound) && !r.lastTry {
			if newest, _ := r.finder.Sequence(ctx, r.catalog.Header.GetCluster()); newest > r.catalog.Header.GetSequence() {
				return nil, history.ErrReplaced
			}
		}
		if errors.Is(err, objstore.ErrNotFound) || errors.Is(err, formats.ErrDamaged) {
			members, err = spans[i:i+1], nil // it is reported as a gap
		}
		if err != nil {
			return nil, err
		}
		kept = append(kept, members...)
	}
	return kept, nil
}

func (r *run) writePartition(ctx context.Context, topic *wire.TopicRecord, p *wire.ArchivedPartition) error {
	b, uid, n := r.newBatch(), topic.GetUid(), int(p.GetPartition())
	for _, a := range p.GetSpans() {
		local, err := r.store(ctx, a.GetSpan().GetSegment().GetStore())
		if err != nil {
			return err
		}
		b.stores[local.Name] = true
		if err := b.put(ctx, wire.SpanKey(uid, n, a.GetLedger()), Localize(a, local.Name)); err != nil {
			return err
		}
	}
	if p.GetTrim() != nil {
		if err := b.put(ctx, wire.PartitionKey(wire.TrimPrefix, uid, n), p.GetTrim()); err != nil {
			return err
		}
	}
	ids := map[uint64]bool{}
	for _, sub := range topic.GetSubscriptions() {
		ids[sub.GetId()] = true
	}
	cursors := slices.DeleteFunc(p.GetCheckpoint().GetCursors(), func(c *wire.CursorChange) bool { return !ids[c.GetSubscription()] })
	// Until an owner writes its own, the checkpoint keeps the cursors in this cluster's catalog.
	if len(cursors) > 0 {
		if err := b.put(ctx, wire.PartitionKey(wire.CheckpointPrefix, uid, n), &wire.CheckpointRecord{Cursors: cursors}); err != nil {
			return err
		}
	}
	// There are no deduplication marks to rebuild, so the owner need read nothing to load the partition.
	if end := history.End(p); end != nil || len(cursors) > 0 {
		state := &wire.StateRecord{Format: wire.CursorFormat, CoversLedger: end.GetLedger(), CoversEntry: end.GetEntries(), Cursors: cursors, Origins: end.GetOrigins()}
		if err := b.put(ctx, wire.PartitionKey(wire.StatePrefix, uid, n), state); err != nil {
			return err
		}
	}
	return b.flush(ctx)
}

// Localize changes another cluster's span, which has a segment, into one that is only in the given store of this cluster.
func Localize(a *wire.ArchivedSpan, store string) *wire.SpanRecord {
	s := a.GetSpan()
	s.Segment.Store, s.OffBookies, s.Upload, s.Damaged = store, true, nil, false
	return s
}
