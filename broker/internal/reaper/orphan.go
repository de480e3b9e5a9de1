package reaper

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

// judgeBatch files the orphans among the names listed so far.
//
// That nothing refers to an object is not enough: etcd may have lost a record, or come from a catalog
// older than the object. There must also be a reason why its messages are not needed from there.
func (w *sweep) judgeBatch(ctx context.Context) error {
	batch := w.batch
	if w.batch = nil; len(batch) == 0 {
		return nil
	}
	now, err := w.env.Meta.Now(ctx)
	if err != nil {
		return err
	}
	topics, complete, err := topicsOf(ctx, now, batch)
	if err != nil {
		return err
	}
	slices.SortFunc(batch, func(a, b suspect) int {
		return cmp.Or(cmp.Compare(a.TopicUID, b.TopicUID), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Ledger, b.Ledger))
	})
	for len(batch) > 0 {
		first, n := batch[0], 1
		for n < len(batch) && batch[n].TopicUID == first.TopicUID && batch[n].Partition == first.Partition {
			n++
		}
		t := trial{sweep: w, etcd: now, topic: topics[first.TopicUID], suspects: batch[:n], uid: first.TopicUID, partition: first.Partition}
		if batch = batch[n:]; t.topic == nil && !complete {
			continue
		}
		if err := t.run(ctx); errors.Is(err, etcd.ErrDamaged) {
			w.env.Logger.Warn("cannot tell which of a partition's objects are orphans", "store", w.name, "cause", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// topicsOf returns the suspects' topics by uid, and whether one that is not among them is sure to be gone.
func topicsOf(ctx context.Context, now etcd.Snapshot, suspects []suspect) (_ map[string]*wire.TopicRecord, complete bool, _ error) {
	topics := map[string]*wire.TopicRecord{}
	for _, s := range suspects {
		topics[s.TopicUID] = nil
	}
	complete = true
	for stored, err := range now.Scan(ctx, wire.TopicPrefix) {
		if err != nil {
			return nil, false, err
		}
		if rec, err := registry.DecodeTopicRecord(stored); err != nil {
			complete = complete && !registry.IsTopicKey(stored.Key)
		} else if _, wanted := topics[rec.GetUid()]; wanted {
			topics[rec.GetUid()] = rec
		}
	}
	return topics, complete, nil
}

// trial judges the suspects of one partition. It goes by names alone, whatever store a record has them in: no name is used twice.
type trial struct {
	*sweep
	etcd      etcd.Snapshot
	topic     *wire.TopicRecord // nil if it is gone
	uid       string
	partition int
	suspects  []suspect // by ledger

	// referred has each suspect's name, and says whether a record has it too.
	referred map[string]bool
	// covers has, for each suspect, the first span that is not before its ledger.
	covers []*wire.ArchivedSpan
	// The manifest that was read last.
	manifest *wire.ArchivedSpan
	members  map[int64]*object
}

func (t *trial) run(ctx context.Context) error {
	t.referred = make(map[string]bool, len(t.suspects))
	for _, s := range t.suspects {
		t.referred[s.name] = false
	}
	spans, err := t.readSpans(ctx)
	if err != nil {
		return err
	}
	if err := t.abortLeftovers(ctx); err != nil {
		return err
	}
	busy, err := t.readGarbage(ctx)
	if err != nil {
		return err
	}
	if busy || t.topic == nil && spans > 0 { // a deletion is under way
		t.open = true
		return nil
	}
	var trim wire.TrimRecord
	if _, err := t.etcd.Get(ctx, wire.PartitionKey(wire.TrimPrefix, t.uid, t.partition), &trim); err != nil && !errors.Is(err, etcd.ErrNotFound) {
		return err
	}
	var orphans []*object
	for i, s := range t.suspects {
		switch {
		case t.referred[s.name]:
		case t.topic == nil && s.Cluster != t.env.ClusterID: // an adopted cluster's, perhaps younger than its last catalog
		case t.topic == nil, s.Ledger <= trim.GetLedger(), t.superseded(ctx, s, t.covers[i]):
			t.referred[s.name] = true
			orphans = append(orphans, &object{Store: t.name, Name: s.name, Size: s.size})
		}
	}
	return t.file(ctx, wire.PartitionKey(wire.GarbagePrefix, t.uid, t.partition), orphans)
}

func (t *trial) refer(objects ...*object) {
	for _, o := range objects {
		if _, suspected := t.referred[o.GetName()]; suspected {
			t.referred[o.GetName()] = true
		}
	}
}

// readSpans returns how many spans the partition has.
func (t *trial) readSpans(ctx context.Context) (n int, _ error) {
	t.covers = make([]*wire.ArchivedSpan, len(t.suspects))
	next := 0
	for stored, err := range t.etcd.Scan(ctx, wire.PartitionKey(wire.SpanPrefix, t.uid, t.partition)+"/") {
		if err != nil {
			return 0, err
		}
		a := &wire.ArchivedSpan{Span: &wire.SpanRecord{}}
		if a.Ledger, err = wire.LastNumber(stored.Key); err != nil {
			return 0, errors.Join(etcd.ErrDamaged, err)
		}
		if err := stored.Decode(a.GetSpan()); err != nil {
			return 0, err
		}
		t.refer(a.GetSpan().GetSegment(), a.GetSpan().GetUpload())
		for n++; next < len(t.suspects) && t.suspects[next].Ledger <= a.GetLedger(); next++ {
			t.covers[next] = a
		}
	}
	return n, nil
}

// readGarbage reports whether a manifest is being deleted, with segments that only it names.
func (t *trial) readGarbage(ctx context.Context) (busy bool, _ error) {
	for stored, err := range t.etcd.Scan(ctx, wire.PartitionKey(wire.GarbagePrefix, t.uid, t.partition)) {
		var rec wire.GarbageRecord
		if err == nil {
			err = stored.Decode(&rec)
		}
		if err != nil {
			return false, err
		}
		t.refer(rec.GetObjects()...)
		busy = busy || slices.ContainsFunc(rec.GetManifests(), func(o *object) bool { return o.GetStore() == t.name })
	}
	return busy, nil
}

// abortLeftovers aborts the uploads whose names are those of committed objects, as a migration leaves that was cut off and went on.
func (t *trial) abortLeftovers(ctx context.Context) error {
	for i, s := range t.suspects {
		if s.abort != nil && t.committed(ctx, s, t.covers[i]).GetName() == s.name {
			if err := s.abort(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// superseded reports whether another object does a suspect's job, and is there.
func (t *trial) superseded(ctx context.Context, s suspect, cover *wire.ArchivedSpan) bool {
	other := t.committed(ctx, s, cover)
	if other == nil || other.GetName() == s.name {
		return false
	}
	if m := t.topic.GetMigration(); s.Attempt == m.GetAttempt() && other.GetStore() == m.GetFrom() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	store, err := t.env.Registry.Store(ctx, other.GetStore())
	if err != nil {
		return false
	}
	size, err := store.Size(ctx, other.GetName())
	return err == nil && size == other.GetSize()
}

// committed returns the object that holds a suspect's ledger or, for a manifest, that stands for it. It is nil if none is known.
func (t *trial) committed(ctx context.Context, s suspect, cover *wire.ArchivedSpan) *object {
	segment := cover.GetSpan().GetSegment()
	switch {
	case cover.GetSpan().GetFold() == nil && cover.GetLedger() != s.Ledger:
		return nil
	case cover.GetSpan().GetFold() == nil, s.Manifest:
		return segment
	case t.manifest != cover:
		t.manifest, t.members = cover, t.readMembers(ctx, segment)
	}
	return t.members[s.Ledger]
}

func (t *trial) readMembers(ctx context.Context, manifest *object) map[int64]*object {
	var m *wire.Manifest
	store, err := t.env.Registry.Store(ctx, manifest.GetStore())
	if err == nil {
		m, err = readManifest(ctx, store, manifest)
	}
	if err != nil && ctx.Err() == nil {
		t.env.Logger.Warn("cannot tell which of a manifest's ledgers have orphans", "manifest", manifest.GetName(), "cause", err)
	}
	members := map[int64]*object{}
	for _, a := range m.GetSpans() {
		if segment := a.GetSpan().GetSegment(); segment != nil {
			segment.Store, members[a.GetLedger()] = manifest.GetStore(), segment
		}
	}
	return members
}
