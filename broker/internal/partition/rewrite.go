package partition

import (
	"context"
	"errors"
	"slices"

	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// Offloaded spans are changed by several kinds of work, most of which wait for a store. None holds
// the others up: each reads and writes its objects on its own, and then takes the pin to commit, if
// the spans that it began with still stand. What it wrote otherwise is left as an intent, or to the sweep.

// errOvertaken says that work was given up because its spans, or a record that it rested on, changed meanwhile.
var errOvertaken = errors.New("it was overtaken by another change")

func (l *Log) segmentInfo(ledger, previous int64, attempt string) objstore.SegmentInfo {
	return objstore.SegmentInfo{
		Cluster: l.env.ClusterID, Topic: l.topic.Name.String(), TopicUID: l.topic.UID, Partition: l.partition,
		Ledger: ledger, PreviousLedger: previous, Attempt: attempt,
	}
}

// discard adds the filing of objects that nothing refers to any more. Each filing has a key of its own, so none replaces another.
func (l *Log) discard(txn etcd.Txn, ledger int64, garbage *wire.GarbageRecord) etcd.Txn {
	garbage.Objects = slices.DeleteFunc(garbage.Objects, func(o *wire.SpanRecord_Object) bool { return o == nil })
	if len(garbage.GetObjects())+len(garbage.GetManifests()) == 0 {
		return txn
	}
	return txn.Put(wire.GarbageKey(l.topic.UID, l.partition, ledger)+"-"+archive.NewAttempt(), garbage)
}

// rewrite replaces consecutive offloaded spans, if they still have the same objects, by one that ends as the
// last does. Change gets them as they are now, and returns that span and what to commit along with it.
func (l *Log) rewrite(ctx context.Context, spans []span, change func(now []span) (span, etcd.Txn, error)) error {
	if !l.etcdAnswers(ctx) { // asked again, since the step has been busy with a store for however long since it began
		return errNoEtcd
	}
	if err := l.pin.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.pin.Release(1)
	l.mu.Lock()
	i := l.spanIndex(Position{Ledger: spans[0].ledger})
	now, doubt := slices.Clone(l.spans[i:min(i+len(spans), len(l.spans))]), l.trim.through != 0
	l.mu.Unlock()
	if doubt || !slices.EqualFunc(spans, now, func(a, b span) bool { return a.segment.GetName() == b.segment.GetName() && a.ledgers() == b.ledgers() }) {
		return errOvertaken
	}
	next, txn, err := change(now)
	if err != nil {
		return err
	}
	if next.revision, next.origins = now[len(now)-1].revision, now[len(now)-1].origins; len(now) > 1 {
		txn = txn.DeleteRange(l.spanKey(now[0].ledger), l.spanKey(next.ledger))
	}
	revision, err := l.env.Meta.Commit(l.ctx, l.putSpan(txn, next))
	switch {
	case errors.Is(err, etcd.ErrConflict):
		return l.afterConflict(ctx, next)
	case err != nil: // if it got through, objects that this log knows will be deleted
		return l.end(err)
	}
	next.revision = revision
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spans = slices.Replace(l.spans, i, i+len(now), next)
	l.dropped, l.offloaded = min(l.dropped, i), min(l.offloaded, i)
	l.countTiers()
	l.changed.Announce()
	return nil
}

// afterConflict ends the log if the partition or a span is no longer as it knows them. Otherwise the
// conflict was over a policy, a store or the topic: it then catches up with those, and returns errOvertaken.
func (l *Log) afterConflict(ctx context.Context, s span) error {
	_, err := l.env.Meta.Commit(ctx, l.guard.If(l.spanKey(s.ledger), s.revision))
	if errors.Is(err, etcd.ErrConflict) {
		return l.end(err)
	}
	if err == nil {
		err = l.syncTopic(ctx)
	}
	if err == nil {
		err = l.env.Registry.Sync(ctx, l.topic)
	}
	if err == nil {
		err = errOvertaken
	}
	return err
}

// intend records, on an offloaded span, that an object is about to be written. Any earlier intent becomes garbage.
func (l *Log) intend(ctx context.Context, s span, object *wire.SpanRecord_Object) error {
	return l.rewrite(ctx, []span{s}, func(now []span) (span, etcd.Txn, error) {
		next := now[0]
		txn, err := l.env.Registry.StoreGuard(l.guard, object.GetStore())
		txn = l.discard(txn, s.ledger, &wire.GarbageRecord{Objects: []*wire.SpanRecord_Object{next.upload}})
		next.upload = object
		return next, txn, err
	})
}

// fulfil commits an object that was intended on the last of some spans, as the segment or manifest of the span
// that replaces them. Garbage lists what else goes, besides the spans' other intents.
func (l *Log) fulfil(ctx context.Context, txn etcd.Txn, spans []span, next span, garbage *wire.GarbageRecord) error {
	return l.rewrite(ctx, spans, func(now []span) (span, etcd.Txn, error) {
		last := &now[len(now)-1]
		if last.upload.GetName() != next.segment.GetName() {
			return span{}, txn, errOvertaken
		}
		last.upload, next.upload, next.damaged = nil, nil, false
		next.offBookies, next.bookies = last.offBookies, last.bookies
		for _, s := range now {
			garbage.Objects = append(garbage.Objects, s.upload)
		}
		return next, l.discard(txn, next.ledger, garbage), nil
	})
}
