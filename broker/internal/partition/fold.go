package partition

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

// foldAt is how many ledgers must have left the bookies before they are folded. They join the manifest before them if it has room.
const foldAt = 32

// tidying is what a log remembers between the steps of its history job. It needs the log's mu.
type tidying struct {
	settled   bool // there is nothing to fold or move until the spans or the topic change
	repairs   int  // under way
	migrated  *migrated
	unmovable map[int64]error // by ledger, those that the migration has passed over
}

// nextHistory returns the next piece of work on what is in stores, if any is due. After each
// failure another kind comes first, so that one which keeps failing stops no other. It needs mu.
func (l *Log) nextHistory() step {
	if l.topic.Attachment != nil {
		return l.nextFollow()
	}
	kinds := []func() step{l.nextRecheck, l.nextTrimFold, l.nextLeftover, l.nextFold, l.nextMigration}
	if l.tidying.settled {
		kinds = kinds[:2] // these come with time
	}
	for i := range kinds {
		if work := kinds[(i+l.history.failures)%len(kinds)](); work != nil {
			return work
		}
	}
	l.tidying.settled, l.tidying.migrated = true, nil
	return nil
}

func (l *Log) nextTrimFold() step {
	if l.foldExpired(l.policy(), l.needed) {
		return l.trimFold
	}
	return nil
}

// nextLeftover returns the filing of an intent that a failed attempt has left on an offloaded span. It needs mu.
func (l *Log) nextLeftover() step {
	i := slices.IndexFunc(l.spans[:l.offloaded], func(s span) bool { return s.upload != nil })
	if i < 0 || l.tidying.repairs > 0 {
		return nil
	}
	s := l.spans[i]
	return func(ctx context.Context) error {
		return l.rewrite(ctx, []span{s}, func(now []span) (span, etcd.Txn, error) {
			next := now[0]
			next.upload = nil
			return next, l.discard(l.guard, s.ledger, &wire.GarbageRecord{Objects: []*wire.SpanRecord_Object{now[0].upload}}), nil
		})
	}
}

// nextFold returns the folding of the first run of ledgers that is long enough, or can get no longer. It needs mu.
func (l *Log) nextFold() step {
	for i, end := 0, 0; i < l.dropped; i = end {
		store := l.spans[i].segment.GetStore()
		joins := func(s span) bool { return s.segment.GetStore() == store && !l.awaitsMigration(s) }
		for end = i; end < l.dropped && end-i < archive.ManifestLedgers && l.spans[end].fold == nil && joins(l.spans[end]); {
			end++
		}
		mayGrow := end == l.dropped || l.awaitsMigration(l.spans[end])
		if _, unwritable := l.env.Registry.StoreGuard(l.guard, store); end-i < 2 || unwritable != nil || end-i < foldAt && mayGrow {
			end = max(end, i+1)
			continue
		}
		if before := l.before(i); before.fold != nil && joins(before) && before.ledgers()+int64(end-i) <= archive.ManifestLedgers {
			i--
		}
		run := slices.Clone(l.spans[i:end])
		return func(ctx context.Context) error {
			if err := l.foldRun(ctx, run); err != nil {
				return fmt.Errorf("writing a manifest to store %s: %w", store, err)
			}
			return nil
		}
	}
	return nil
}

// foldRun replaces spans of one store, of which the first may be folded, by one folded span.
func (l *Log) foldRun(ctx context.Context, run []span) error {
	members, err := l.members(ctx, run[0])
	if isDamage(err) { // that manifest is left for verifying to report and repair
		return l.foldRun(ctx, run[1:])
	}
	if err != nil {
		return err
	}
	// Each failed try leaves garbage, which cannot go either while the store takes no writes.
	if err := l.env.Registry.CatalogFailure(run[0].segment.GetStore()); err != nil && !l.catalogued(run[len(run)-1]) {
		return err
	}
	garbage := &wire.GarbageRecord{}
	if run[0].fold != nil {
		garbage.Objects = append(garbage.Objects, run[0].segment)
	}
	folded, err := l.writeManifest(ctx, run[len(run)-1], slices.Concat(members, run[1:]))
	if err != nil {
		return err
	}
	return l.fulfil(ctx, l.guard, run, folded, garbage)
}

// foldedOf returns the span that stands for some ledgers, all but its manifest.
func foldedOf(members []span) span {
	first, s := members[0], members[len(members)-1]
	s.before, s.firstTime, s.offBookies = first.before, first.firstTime, true
	s.fold = &wire.SpanRecord_Fold{Ledgers: int64(len(members)), FirstMessages: first.messages(), FirstBytes: first.bytes(), FirstLastTime: first.lastTime}
	return s
}

// writeManifest records an intent on a span, writes a manifest of members to their store, reads it back, and returns their folded span.
func (l *Log) writeManifest(ctx context.Context, on span, members []span) (span, error) {
	folded, storeName := foldedOf(members), members[0].segment.GetStore()
	manifest := &wire.Manifest{TopicUid: l.topic.UID, Partition: int32(l.partition)}
	for _, m := range members {
		m.segment, m.upload, m.origins = &wire.SpanRecord_Object{Name: m.segment.GetName(), Size: m.segment.GetSize()}, nil, nil
		manifest.Spans = append(manifest.Spans, &wire.ArchivedSpan{Ledger: m.ledger, Span: m.encode()})
	}
	object, name := archive.EncodeManifest(manifest), archive.ManifestName(l.segmentInfo(folded.ledger, 0, archive.NewAttempt()).ObjectName())
	store, err := l.env.Registry.Store(ctx, storeName)
	if err == nil {
		err = l.intend(ctx, on, &wire.SpanRecord_Object{Store: storeName, Name: name})
	}
	if err == nil {
		err = store.Put(ctx, name, func(w io.Writer) error {
			_, err := w.Write(object)
			return err
		})
	}
	if err != nil {
		return span{}, err
	}
	folded.segment = &wire.SpanRecord_Object{Store: storeName, Name: name, Size: int64(len(object))}
	_, err = l.readManifest(ctx, folded)
	return folded, err
}
