package catalog_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/varve/varve/broker/internal/catalog"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/s3test"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// fixture is an etcd with a topic of two partitions, and a folder store named "dir".
type fixture struct {
	*testing.T
	catalog.Config
	dir string
	uid string
}

func newFixture(t *testing.T) *fixture {
	member, err := embedded.Start(t.Context(), embedded.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(member.Close)
	f := &fixture{T: t, dir: t.TempDir(), uid: "u1", Config: catalog.Config{
		ClusterID: "c", Meta: member.Connect(), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}
	t.Cleanup(func() { require.NoError(t, f.Meta.Close()) })
	f.put(wire.ClusterKey, &wire.ClusterRecord{Id: "c", Name: "east"})
	f.Registry, err = registry.Open(t.Context(), f.Meta, "c", quorum.Quorum{E: 1, W: 1, A: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, f.Registry.Close()) })
	_, err = f.Registry.AddStore(t.Context(), "dir", "file://"+f.dir)
	require.NoError(t, err)
	f.put(wire.TopicPrefix+"public/default/t", &wire.TopicRecord{Uid: f.uid, Partitions: 2})
	return f
}

func (f *fixture) keep() (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	var keeping sync.WaitGroup
	keeping.Go(func() { catalog.Keep(ctx, f.Config) })
	stop = func() {
		cancel()
		keeping.Wait()
	}
	f.Cleanup(stop)
	return stop
}

func (f *fixture) commit(txn etcd.Txn) etcd.Revision {
	at, err := f.Meta.Commit(f.Context(), txn)
	require.NoError(f, err)
	return at
}

func (f *fixture) put(key string, m proto.Message) etcd.Revision {
	return f.commit(etcd.Txn{}.Put(key, m))
}

func (f *fixture) await(done func() bool) {
	f.Helper()
	require.Eventually(f, done, time.Minute, 5*time.Millisecond)
}

func (f *fixture) awaitCatalog(store string, at etcd.Revision) {
	f.Helper()
	f.await(func() bool { return f.Registry.Catalogued(store) >= at })
}

func (f *fixture) record(store string) *wire.CatalogRecord {
	rec := &wire.CatalogRecord{}
	_, _ = f.Meta.Get(f.Context(), wire.CatalogPrefix+store, rec)
	return rec
}

func (f *fixture) awaitError(text string) {
	f.Helper()
	f.await(func() bool { return strings.Contains(f.record("dir").GetError(), text) })
}

func (f *fixture) files() []string {
	files, _ := filepath.Glob(filepath.Join(f.dir, "c", "catalog", "*.cat"))
	return files
}

// latest reads the folder's catalog that the record names.
func (f *fixture) latest() (*wire.CatalogHeader, []*wire.CatalogItem) {
	files, _ := filepath.Glob(filepath.Join(f.dir, archive.CatalogName("c", f.record("dir").GetSequence(), "*")))
	require.Len(f, files, 1)
	file, err := os.Open(files[0])
	require.NoError(f, err)
	defer file.Close()
	r, err := archive.NewCatalogReader(file)
	require.NoError(f, err)
	var items []*wire.CatalogItem
	for item, err := range r.Items() {
		require.NoError(f, err)
		items = append(items, item)
	}
	return r.Header, items
}

// committed is the span of a partition's n-th ledger, of one message.
func committed(n int64) *wire.SpanRecord {
	return &wire.SpanRecord{MessagesBefore: n - 1, Messages: 1, Entries: 1, ClosedAt: 1, Segment: &wire.SpanRecord_Object{Store: "dir", Name: "c/s", Size: 1}}
}

func junk() proto.Message {
	m := &emptypb.Empty{}
	m.ProtoReflect().SetUnknown([]byte{0xff})
	return m
}

func TestCatalogShowsWhatIsInStores(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const spans = 1100
	for first := int64(2); first < 2+spans; first += 100 {
		var txn etcd.Txn
		for n := first; n < first+100; n++ {
			txn = txn.Put(wire.SpanKey(f.uid, 1, n), committed(n))
		}
		f.commit(txn)
	}
	at := f.commit(etcd.Txn{}.Put(wire.SpanKey(f.uid, 1, 2+spans), &wire.SpanRecord{}).
		Put(wire.PartitionKey(wire.TrimPrefix, f.uid, 1), &wire.TrimRecord{Ledger: 1, Messages: 1}).
		Put(wire.PartitionKey(wire.CheckpointPrefix, f.uid, 1), &wire.CheckpointRecord{Cursors: []*wire.CursorChange{{Floor: 7}}}).
		Put(wire.PolicyPrefix+"topic/"+f.uid, &varvev1.Policy{TtlMillis: new(int64(5))}).Put(wire.PolicyPrefix+"cluster", &varvev1.Policy{}).
		Put(wire.TopicPrefix+"public/default/a", &wire.TopicRecord{Uid: "u2", Partitions: 1}).Put(wire.SpanKey("u2", 0, 5000), committed(1)).
		Put(wire.DeletionPrefix+"u0", &wire.DeletionRecord{Uid: "u0"}).Put(wire.SpanKey("u0", 0, 1), committed(1)).
		Put(wire.GarbageKey(f.uid, 1, 1), &wire.GarbageRecord{Objects: []*wire.SpanRecord_Object{{Name: "c/old"}}}).
		Put(wire.LedgerCounterKey, &wire.LedgerCounter{Last: 5000}))
	f.keep()
	f.awaitCatalog("dir", at)

	header, items := f.latest()
	require.Equal(t, "east", header.GetClusterName())
	require.EqualValues(t, 5000, header.GetLedgerCounter())
	require.EqualValues(t, 2, header.GetTopics())
	require.Len(t, items, 10)
	require.Equal(t, "file://"+f.dir, items[0].GetStore().GetRecord().GetUrl())
	require.Equal(t, "public", items[1].GetTenant().GetName())
	require.Equal(t, "public/default", items[2].GetNamespace().GetName())
	require.NotNil(t, items[3].GetPolicy())
	require.NotEmpty(t, items[4].GetTopic().GetPolicy())
	p := items[5].GetPartition()
	require.EqualValues(t, 1, p.GetPartition())
	require.EqualValues(t, 1, p.GetTrim().GetLedger())
	require.EqualValues(t, 7, p.GetCheckpoint().GetCursors()[0].GetFloor())
	require.Len(t, p.GetSpans(), spans)
	require.Equal(t, "public/default/a", items[6].GetTopic().GetName())
	require.EqualValues(t, 5000, items[7].GetPartition().GetSpans()[0].GetLedger())
	require.Equal(t, "c/s", items[8].GetGarbage().GetRecord().GetObjects()[0].GetName())
	require.Equal(t, "c/old", items[9].GetGarbage().GetRecord().GetObjects()[0].GetName())
}

func TestOnlyChangesThatMatterAreFollowedByACatalog(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.keep()
	f.awaitCatalog("dir", 1)
	for key, value := range map[string]proto.Message{
		wire.SpanKey(f.uid, 0, 1):                          committed(1),
		wire.PartitionKey(wire.TrimPrefix, f.uid, 1):       &wire.TrimRecord{},
		wire.PartitionKey(wire.CheckpointPrefix, f.uid, 0): &wire.CheckpointRecord{},
		wire.GarbageKey(f.uid, 1, 1):                       &wire.GarbageRecord{},
		wire.TopicPrefix + "public/default/new":            &wire.TopicRecord{Uid: "u2", Partitions: 1},
		wire.PolicyPrefix + "cluster":                      &varvev1.Policy{},
		wire.StorePrefix + "theirs":                        &wire.StoreRecord{Url: "file://" + f.dir, ReadOnly: true},
		wire.LedgerCounterKey:                              &wire.LedgerCounter{Last: 1 << 32},
	} {
		f.awaitCatalog("dir", f.put(key, value))
	}
	f.await(func() bool { return len(f.files()) == 2 })
	files := f.files()
	f.commit(etcd.Txn{}.Put(wire.LedgerCounterKey, &wire.LedgerCounter{Last: 1<<32 + 1}).Put(wire.SpanKey(f.uid, 0, 2), &wire.SpanRecord{ClosedAt: 1}).
		Put(wire.LedgerKey(2), &wire.LedgerRecord{}).Delete(wire.GarbageKey(f.uid, 1, 1)))
	require.Never(t, func() bool { return f.files()[1] != files[1] }, 1500*time.Millisecond, 50*time.Millisecond)
	require.Zero(t, f.Registry.Catalogued("theirs"))
}

func TestDamageIsNeverPassedOver(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.put(wire.SpanKey(f.uid, 0, 1), committed(1))
	f.put(wire.SpanKey(f.uid, 0, 2), committed(2))
	f.keep()
	f.awaitCatalog("dir", 1)
	for _, c := range []struct {
		key, named   string
		damage, good proto.Message
	}{
		{wire.SpanKey(f.uid, 0, 2), "0002 is damaged", junk(), committed(2)},
		{wire.SpanKey(f.uid, 0, 1), "records before", &wire.SpanRecord{}, committed(1)},
		{wire.PartitionKey(wire.TrimPrefix, f.uid, 0), "trims/", junk(), &wire.TrimRecord{}},
		{wire.TopicPrefix + "public/default/t", "default/t is damaged", &wire.TopicRecord{}, &wire.TopicRecord{Uid: f.uid, Partitions: 2}},
	} {
		at := f.commit(etcd.Txn{}.Put(c.key, c.damage).Put(wire.TenantPrefix+"public", &wire.TenantRecord{}))
		f.awaitError(c.named)
		require.Less(t, f.Registry.Catalogued("dir"), at)
		_, items := f.latest()
		require.Len(t, items[4].GetPartition().GetSpans(), 2)
		f.awaitCatalog("dir", f.put(c.key, c.good))
		require.Empty(t, f.record("dir").GetError())
	}

	f.awaitCatalog("dir", f.put(wire.PolicyPrefix+"topic/"+f.uid, junk()))
	f.awaitError("policies/topic/")
	_, items := f.latest()
	var standIn varvev1.Policy
	require.NoError(t, proto.Unmarshal(items[3].GetTopic().GetPolicy(), &standIn))
	require.EqualValues(t, -1, standIn.GetRetentionMillis())

	require.False(t, items[1].GetTenant().GetDamaged())
	f.awaitCatalog("dir", f.put(wire.TenantPrefix+"public", junk()))
	_, items = f.latest()
	require.True(t, items[1].GetTenant().GetDamaged())
}

func TestRolledBackEtcdLeavesTheStoreAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	stop := f.keep()
	f.awaitCatalog("dir", 1)
	old := f.record("dir")
	f.awaitCatalog("dir", f.put(wire.SpanKey(f.uid, 0, 1), committed(1)))
	stop()
	files := f.files()
	// The revision stays high, as after a restore that bumps it.
	at := f.commit(etcd.Txn{}.Put(wire.CatalogPrefix+"dir", old).Delete(wire.SpanKey(f.uid, 0, 1)))

	for range 2 {
		stop = f.keep()
		f.awaitError("--take-over")
		f.await(func() bool {
			_, err := f.Registry.StoreGuard(etcd.Txn{}, "dir")
			return err != nil && strings.Contains(err.Error(), "rolled back")
		})
		require.True(t, f.Registry.RolledBack("dir"))
		stop()
		require.Equal(t, files, f.files())
		marked := f.record("dir")
		marked.Error = ""
		f.put(wire.CatalogPrefix+"dir", marked)
	}

	require.NoError(t, os.RemoveAll(filepath.Join(f.dir, "c", "catalog")))
	f.keep()
	f.awaitCatalog("dir", at)
	require.False(t, f.Registry.RolledBack("dir"))
}

func TestStalledWriterHoldsNothingUpAndUndoesNothing(t *testing.T) {
	t.Parallel()
	var stall, garble atomic.Bool
	stalled, wake := make(chan string, 1), make(chan struct{})
	s3 := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPut && stall.CompareAndSwap(true, false) {
				stalled <- r.URL.Path
				select {
				case <-wake:
				case <-t.Context().Done():
				}
			}
			if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, ".cat") && garble.Load() {
				w = garbler{w}
			}
			next.ServeHTTP(w, r)
		})
	})
	s3.Export()
	f := newFixture(t)
	_, err := f.Registry.AddStore(t.Context(), "s3", s3.URL)
	require.NoError(t, err)
	stall.Store(true)
	f.keep()
	<-stalled
	at := f.put(wire.SpanKey(f.uid, 0, 1), committed(1))
	f.awaitCatalog("dir", at)
	require.Zero(t, f.Registry.Catalogued("s3"))

	stopRival := f.keep()
	f.awaitCatalog("s3", at)
	stopRival()
	rival := f.record("s3")
	close(wake)
	f.await(func() bool {
		now := f.record("s3").GetRevision()
		require.GreaterOrEqual(t, now, rival.GetRevision())
		return now > rival.GetRevision()
	})

	garble.Store(true)
	at = f.put(wire.SpanKey(f.uid, 0, 2), committed(2))
	f.await(func() bool { return strings.Contains(f.record("s3").GetError(), "other bytes") })
	require.Less(t, f.Registry.Catalogued("s3"), at)
	garble.Store(false)
	f.awaitCatalog("s3", at)
}

// garbler zeroes the body of an answer.
type garbler struct{ http.ResponseWriter }

func (g garbler) Write(p []byte) (int, error) {
	return io.WriteString(g.ResponseWriter, strings.Repeat("\x00", len(p)))
}
