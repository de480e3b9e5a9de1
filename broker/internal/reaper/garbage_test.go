package reaper_test

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/broker/internal/reaper"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// segment uploads an object to "dir" under the name of a segment of partition 0.
func (f *fixture) segment(cluster, uid string, ledger int64, attempt string) *object {
	return f.upload("dir", segmentName(cluster, uid, ledger, attempt))
}

func segmentName(cluster, uid string, ledger int64, attempt string) string {
	return objstore.SegmentInfo{Cluster: cluster, Topic: "public/default/t", TopicUID: uid, Ledger: ledger, Attempt: attempt}.ObjectName()
}

// manifest uploads one whose segments are those of the ledgers up to last.
func (f *fixture) manifest(uid string, last int64, attempt string, segments ...*object) *object {
	m := &wire.Manifest{TopicUid: uid}
	for i, s := range segments {
		span := &wire.SpanRecord{Segment: &object{Name: s.GetName(), Size: s.GetSize()}}
		m.Spans = append(m.Spans, &wire.ArchivedSpan{Ledger: last - int64(len(segments)-1-i), Span: span})
	}
	encoded, name := archive.EncodeManifest(m), archive.ManifestName(segmentName("c", uid, last, attempt))
	store, err := f.Registry.Store(f.Context(), "dir")
	require.NoError(f, err)
	require.NoError(f, store.Put(f.Context(), name, func(w io.Writer) error {
		_, err := w.Write(encoded)
		return err
	}))
	return &object{Store: "dir", Name: name, Size: int64(len(encoded))}
}

func (f *fixture) awaitGone(objects ...*object) {
	f.Helper()
	f.await("the objects to go", func() bool {
		return !slices.ContainsFunc(objects, f.stored) && len(f.keys(wire.GarbagePrefix, wire.DeletionPrefix)) == 0
	})
}

func (f *fixture) requireStored(objects ...*object) {
	f.Helper()
	for _, o := range objects {
		require.True(f, f.stored(o), o.GetName())
	}
}

func TestGarbageWaitsForTheCatalog(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	obstacle := filepath.Join(f.dir, "c", "catalog")
	doomed := f.upload("dir", "c/doomed")
	require.NoError(t, os.WriteFile(obstacle, nil, 0o600))
	f.put(wire.GarbageKey("u", 0, 1), &wire.GarbageRecord{Objects: []*object{doomed}})
	f.startReaper()
	f.await("the catalog to fail", func() bool { return len(f.keys(wire.CatalogPrefix)) > 0 })
	require.Never(t, func() bool { return !f.stored(doomed) }, 1500*time.Millisecond, 50*time.Millisecond)
	require.NoError(t, os.Remove(obstacle))
	f.awaitGone(doomed)
}

func TestOnlyWhatIsOursIsDeleted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.put(wire.ClusterKey, &wire.ClusterRecord{Id: "c", Adopted: []string{"parent"}})
	theirs := "file://" + t.TempDir()
	f.addStore("theirs", theirs)
	inReadOnly := f.upload("theirs", "c/1")
	f.put(wire.StorePrefix+"theirs", &wire.StoreRecord{Url: theirs, ReadOnly: true})
	own, adopted, foreign := f.upload("dir", "c/1"), f.upload("dir", "parent/1"), f.upload("dir", "cc/1")
	spared := f.upload("dir", "c/2")
	manifest, alone := f.manifest("u", 3, "a", own, adopted, foreign), f.manifest("u", 4, "a", spared)
	damaged, gone := f.upload("dir", "c/damaged.man"), &object{Store: "dir", Name: "c/gone.man", Size: 50}
	f.put(wire.GarbageKey("u", 0, 1), &wire.GarbageRecord{Objects: []*object{inReadOnly, alone}, Manifests: []*object{gone, damaged, manifest}})
	f.startReaper()
	f.awaitGone(own, adopted, manifest, alone, damaged)
	f.requireStored(inReadOnly, foreign, spared)
}

func TestDeletionSparesWhatTheSpansOnlyBorrow(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.put(wire.TopicPrefix+"public/default/restored", &wire.TopicRecord{Uid: "r", Partitions: 1})
	f.put(wire.TopicPrefix+"public/default/attached", &wire.TopicRecord{Uid: "a", Partitions: 1, Attachment: &wire.Attachment{Cluster: "c"}})
	member, borrowed, earlier := f.upload("dir", "c/member"), f.upload("dir", "c/borrowed"), f.upload("dir", "c/earlier")
	manifest := f.manifest("r", 1, "a", member)
	f.put(wire.SpanKey("r", 0, 1), &wire.SpanRecord{ClosedAt: 1, OffBookies: true, Segment: manifest, Fold: &wire.SpanRecord_Fold{Ledgers: 1}})
	f.put(wire.GarbageKey("r", 0, 1), &wire.GarbageRecord{Objects: []*object{earlier}})
	f.put(wire.PartitionKey(wire.CheckpointPrefix, "r", 0), &wire.CheckpointRecord{})
	f.put(wire.SpanKey("a", 0, 2), &wire.SpanRecord{ClosedAt: 1, OffBookies: true, Segment: borrowed})
	strangers := []string{wire.LedgerKey(1), wire.LedgerKey(2)}
	for _, key := range strangers {
		f.put(key, &wire.LedgerRecord{State: wire.LedgerRecord_STATE_CLOSED, TopicUid: "stranger"})
	}
	for topic, err := range f.Registry.Topics(t.Context(), "", "") {
		require.NoError(t, err)
		require.NoError(t, reaper.Delete(t.Context(), f.Env, topic.Name, ""))
	}
	f.startReaper()
	f.awaitGone(member, manifest, earlier)
	f.requireStored(borrowed)
	require.Equal(t, strangers, f.keys(wire.LedgerPrefix, wire.SpanPrefix, wire.CheckpointPrefix))
}

func TestSweepTakesOnlyOrphans(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.put(wire.ClusterKey, &wire.ClusterRecord{Id: "c", Adopted: []string{"parent"}})
	f.addStore("old", "file://"+t.TempDir())
	f.put(wire.TopicPrefix+"public/default/t", &wire.TopicRecord{
		Uid: "u", Partitions: 1, Migration: &wire.Migration{From: "old", To: "dir", Through: 99, Attempt: "moving"},
	})
	f.put(wire.PartitionKey(wire.TrimPrefix, "u", 0), &wire.TrimRecord{Ledger: 1})
	var kept, orphans []*object
	keep := func(o *object) *object {
		kept = append(kept, o)
		return o
	}
	span := func(ledger int64, s *wire.SpanRecord) { f.put(wire.SpanKey("u", 0, ledger), s) }
	folded := &wire.SpanRecord_Fold{Ledgers: 2}

	span(3, &wire.SpanRecord{Fold: folded, Segment: keep(f.manifest("u", 3, "a", keep(f.segment("parent", "u", 2, "a")), keep(f.segment("c", "u", 3, "a"))))})
	span(4, &wire.SpanRecord{Segment: keep(f.segment("c", "u", 4, "a")), Upload: keep(f.manifest("u", 4, "intent"))})
	span(5, &wire.SpanRecord{Segment: f.upload("old", segmentName("c", "u", 5, "a"))})
	span(6, &wire.SpanRecord{Segment: &object{Store: "dir", Name: segmentName("c", "u", 6, "missing"), Size: 1}})
	span(8, &wire.SpanRecord{Fold: folded, Segment: keep(f.upload("dir", archive.ManifestName(segmentName("c", "u", 8, "damaged"))))})
	span(9, &wire.SpanRecord{Upload: keep(f.segment("c", "u", 9, "intent"))})
	orphans = append(orphans,
		f.segment("c", "u", 1, "trimmed"), f.segment("parent", "u", 1, "trimmed"), f.segment("c", "u", 2, "twin"), f.manifest("u", 2, "twin"),
		f.segment("parent", "u", 4, "twin"), f.segment("c", "u", 4, "moving"), f.segment("c", "u", 5, "earlier"), f.segment("c", "deleted", 1, "a"))
	kept = append(kept,
		f.segment("c", "u", 5, "moving"), f.segment("c", "u", 6, "lastcopy"), f.segment("c", "u", 7, "member"), f.segment("c", "u", 9, "unknown"),
		f.segment("c", "u", 10, "beyond"), f.segment("parent", "unknown", 1, "a"), f.segment("stranger", "u", 1, "a"),
		f.upload("dir", segmentName("c", "u", 1, "a")+".bak"), f.upload("dir", "c/checks/AAAAAAAAAAAAAAAAAAAAAAAAAA"))
	f.startReaper()
	f.awaitGone(orphans...)
	f.requireStored(kept...)
}

func TestDamagedTopicIsNotTakenForDeleted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.put(wire.TopicPrefix+"public/default/damaged", &wire.TopicRecord{})
	f.put(wire.TopicPrefix+"public/default/t", &wire.TopicRecord{Uid: "z", Partitions: 1})
	f.put(wire.PartitionKey(wire.TrimPrefix, "z", 0), &wire.TrimRecord{Ledger: 1})
	f.segment("c", "a", 1, "a")
	f.segment("c", "z", 1, "a")
	require.NoError(t, os.WriteFile(filepath.Join(f.dir, "c", "catalog"), nil, 0o600)) // so that what is filed stays on file
	f.startReaper()
	f.await("the sweep", func() bool { return len(f.keys(wire.GarbagePrefix+"z/")) > 0 })
	require.Empty(t, f.keys(wire.GarbagePrefix+"a/"))
}

func TestALedgerWhoseSegmentIsBeingReplacedIsNotDispensable(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	topic := f.fill("t", 1, 1)
	span := &wire.SpanRecord{ClosedAt: 1, Entries: 1, Segment: f.segment("c", topic.UID, 1, "a")}
	f.put(wire.PartitionKey(wire.StatePrefix, topic.UID, 0), &wire.StateRecord{CoversLedger: 1, CoversEntry: 1})
	f.startReaper()
	dispensable := func() bool {
		at, err := f.Meta.Commit(t.Context(), etcd.Txn{}.Put(wire.SpanKey(topic.UID, 0, 1), span))
		require.NoError(t, err)
		f.await("the catalog", func() bool { return f.Registry.Catalogued("dir") >= at })
		return f.Dispensable(t.Context(), ledger.Ledger{ID: 1, Owner: ledger.Owner{TopicUID: topic.UID}}) != nil
	}
	require.True(t, dispensable())
	span.Upload = f.segment("c", topic.UID, 1, "b")
	require.False(t, dispensable())
}
