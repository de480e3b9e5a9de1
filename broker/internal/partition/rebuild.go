package partition

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// rebuildManifest writes a folded span's manifest anew, by following its segments' footers back from the last.
func (l *Log) rebuildManifest(ctx context.Context, s span, previous int64) error {
	objects, err := l.listSegments(ctx, s, previous)
	if err != nil {
		return err
	}
	var members []span
	for ledger, after := s.ledger, s.after; ledger > previous; {
		m := span{ledger: ledger, segment: objects[ledger], offBookies: true, closedAt: s.closedAt, offloadedAt: s.offloadedAt}
		if m.segment == nil {
			return fmt.Errorf("the store has no segment of ledger %d", ledger)
		}
		segment, err := l.segmentOf(ctx, m)
		if err != nil {
			return err
		}
		got, err := objstore.Summarize(ctx, segment)
		if err != nil {
			return err
		}
		m.before, m.firstTime = totals{got.MessagesBefore, got.BytesBefore}, got.FirstTime
		m.extent = extent{entries: got.Entries, after: after, lastTime: got.LastTime}
		members, ledger, after = append(members, m), got.PreviousLedger, m.before
	}
	if slices.Reverse(members); int64(len(members)) != s.ledgers() || members[0].before != s.before {
		return fmt.Errorf("the segments before ledger %d do not add up to the %d ledgers that it listed", s.ledger, s.ledgers())
	}
	folded, err := l.writeManifest(ctx, s, members)
	if err != nil {
		return err
	}
	return l.fulfil(ctx, l.guard, []span{s}, folded, &wire.GarbageRecord{Objects: []*wire.SpanRecord_Object{s.segment}})
}

// listSegments finds in its store a segment for each ledger of a folded span, among those of this cluster and the ones it has adopted.
func (l *Log) listSegments(ctx context.Context, s span, previous int64) (map[int64]*wire.SpanRecord_Object, error) {
	garbage, err := l.filedGarbage(ctx, s.segment.GetStore())
	if err != nil {
		return nil, err
	}
	var cluster wire.ClusterRecord
	if _, err := l.env.Meta.Get(ctx, wire.ClusterKey, &cluster); err != nil {
		return nil, err
	}
	store, err := l.env.Registry.Store(ctx, s.segment.GetStore())
	if err != nil {
		return nil, err
	}
	found := map[int64]*wire.SpanRecord_Object{}
	info := l.segmentInfo(s.ledger, previous, "")
	for _, info.Cluster = range append(cluster.GetAdopted(), l.env.ClusterID) {
		for object, err := range store.List(ctx, path.Dir(info.ObjectName())+"/") {
			if err != nil {
				return nil, err
			}
			name, ok := ParseObjectName(object.Name)
			if ledger := name.Ledger; ok && !name.Manifest && previous < ledger && ledger <= s.ledger && !garbage[object.Name] {
				if other := found[ledger]; other != nil { // the sweep may be about to take either
					return nil, fmt.Errorf("ledger %d has two segments, %s and %s: move the older one out of the store", ledger, other.GetName(), object.Name)
				}
				found[ledger] = &wire.SpanRecord_Object{Store: s.segment.GetStore(), Name: object.Name, Size: object.Size}
			}
		}
	}
	return found, nil
}

// filedGarbage returns the names of the partition's objects in a store that are waiting to be deleted.
func (l *Log) filedGarbage(ctx context.Context, store string) (map[string]bool, error) {
	names := map[string]bool{}
	for stored, err := range l.env.Meta.Scan(ctx, wire.PartitionKey(wire.GarbagePrefix, l.topic.UID, l.partition)+"/", "") {
		var rec wire.GarbageRecord
		if err == nil {
			err = stored.Decode(&rec)
		}
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(rec.GetManifests(), func(o *wire.SpanRecord_Object) bool { return o.GetStore() == store }) {
			return nil, errors.New("other ledgers of the partition are being deleted from the store: try again")
		}
		for _, o := range rec.GetObjects() {
			names[o.GetName()] = names[o.GetName()] || o.GetStore() == store
		}
	}
	return names, nil
}
