package registry

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// withStores founds the cluster, and returns the folders of new stores.
func (p *peer) withStores(names ...string) (dirs []string) {
	p.put(wire.ClusterKey, &wire.ClusterRecord{Id: "c"})
	for i, name := range names {
		dirs = append(dirs, p.t.TempDir())
		_, err := p.AddStore(p.t.Context(), name, "file://"+dirs[i])
		require.NoError(p.t, err)
	}
	return dirs
}

func (p *peer) put(key string, m proto.Message) {
	require.NoError(p.t, p.commit(etcd.Txn{}.Put(key, m)))
}

func TestStoreInUseIsNotRemoved(t *testing.T) {
	p := newPeer(t, startEtcd(t))
	p.withStores("a", "b")
	topic, inB := p.create("t"), &wire.SpanRecord_Object{Store: "b"}
	span := wire.SpanKey(topic.UID, 0, 1)
	for _, user := range []struct {
		key    string
		record proto.Message
		named  string
	}{
		{span, &wire.SpanRecord{Segment: inB}, "default/t has history"},
		{span, &wire.SpanRecord{Upload: inB}, "default/t has an unfinished upload"},
		{wire.SpanKey("deleted", 0, 1), &wire.SpanRecord{Segment: inB}, "yet to be deleted"},
		{wire.GarbageKey("u", 0, 1), &wire.GarbageRecord{Manifests: []*wire.SpanRecord_Object{inB}}, "yet to be deleted"},
		{topic.scope().key(), &varvev1.Policy{OffloadStore: new("b")}, "policy of topic public/default/t"},
		{Scope{}.key(), &varvev1.Policy{OffloadStore: new("b")}, "--default"},
		{topicKey(named("f")), &wire.TopicRecord{Uid: "f", Partitions: 1, Attachment: &wire.Attachment{Store: "b"}}, "default/f is attached"},
		{topicKey(named("f")), &wire.TopicRecord{}, "cannot tell"},
	} {
		p.put(user.key, user.record)
		p.put(wire.CatalogPrefix+"b", &wire.CatalogRecord{Error: "so deletions are not waited for"})
		err := p.RemoveStore(t.Context(), "b")
		require.ErrorContains(t, err, user.named)
		require.Equal(t, fault.Refused, fault.KindOf(err))
		require.ErrorContains(t, p.CheckRemovable(t.Context(), "b"), user.named)
		require.NoError(t, p.commit(etcd.Txn{}.Delete(user.key)))
	}

	p.put(wire.LedgerCounterKey, &wire.LedgerCounter{Last: 1})
	p.put(span, &wire.SpanRecord{Segment: &wire.SpanRecord_Object{Store: "a"}})
	_, err := p.StartMigration(t.Context(), topic, "a", "b")
	require.NoError(t, err)
	require.ErrorContains(t, p.RemoveStore(t.Context(), "b"), "being migrated")
	garbage := wire.GarbageKey("u", 0, 1)
	require.NoError(t, p.commit(etcd.Txn{}.Delete(span).Delete(wire.CatalogPrefix+"b").Put(garbage, &wire.GarbageRecord{Objects: []*wire.SpanRecord_Object{inB}})))
	p.await(func() bool { return len(p.catalogs.View().Records) == 0 })
	require.NoError(t, p.CheckRemovable(t.Context(), "b"))
	deleted := wire.SpanKey("0", 0, 1) // of a topic that is gone, and met before the policy
	p.put(deleted, &wire.SpanRecord{Segment: inB})
	p.put(Scope{}.key(), &varvev1.Policy{OffloadStore: new("b")})
	require.ErrorContains(t, p.CheckRemovable(t.Context(), "b"), "--default")
	require.NoError(t, p.commit(etcd.Txn{}.Delete(deleted).Delete(Scope{}.key())))
	time.AfterFunc(100*time.Millisecond, func() { _ = p.commit(etcd.Txn{}.Delete(garbage)) })
	require.NoError(t, p.RemoveStore(t.Context(), "b"))
	require.Equal(t, fault.NotFound, fault.KindOf(p.RemoveStore(t.Context(), "b")))
}

func TestRemovalAndUploadNeverBothSucceed(t *testing.T) {
	p := newPeer(t, startEtcd(t))
	dir, span := p.withStores("a")[0], wire.SpanKey(p.create("t").UID, 0, 1)
	for i := range 30 {
		_, err := p.AddStore(t.Context(), "a", "file://"+dir)
		require.NoError(t, err)
		require.NoError(t, p.syncStores(t.Context()))
		guard, err := p.StoreGuard(etcd.Txn{}, "a")
		require.NoError(t, err)
		var (
			racing  sync.WaitGroup
			removal error
		)
		racing.Go(func() { removal = p.RemoveStore(t.Context(), "a") })
		time.Sleep(time.Duration(i) * 200 * time.Microsecond)
		intent := p.commit(guard.Put(span, &wire.SpanRecord{Upload: &wire.SpanRecord_Object{Store: "a"}}))
		racing.Wait()
		require.NotEqual(t, intent == nil, removal == nil, "intent: %v; removal: %v", intent, removal)
		if removal != nil {
			_, err = p.currentStoreGuard(t.Context(), etcd.Txn{}, "a")
			require.NoError(t, err, "a refused removal left its mark")
		}
		require.NoError(t, p.commit(etcd.Txn{}.Delete(span)))
	}
}

func TestRemovalTakesTheCatalogsAndLeavesADefault(t *testing.T) {
	addr := startEtcd(t)
	a, b := newPeer(t, addr), newPeer(t, addr)
	a.put(wire.StorePrefix+"read", &wire.StoreRecord{Url: "file://" + t.TempDir(), ReadOnly: true})
	dir, topic := a.withStores("first", "second", "last")[0], a.create("t")
	ours, theirs := filepath.Join(dir, archive.CatalogName("c", 1, "a")), filepath.Join(dir, archive.CatalogName("d", 1, "a"))
	for _, file := range []string{ours, theirs} {
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, nil, 0o600))
	}
	require.Equal(t, "first", a.Settings(topic).Store)
	require.NoError(t, a.RemoveStore(t.Context(), "first"))
	require.Equal(t, "second", a.Settings(topic).Store)
	require.NoFileExists(t, ours)
	require.FileExists(t, theirs)

	require.NoError(t, a.RemoveStore(t.Context(), "last"))
	require.NoError(t, b.Sync(t.Context(), topic))
	release := b.holdWatches()
	require.NoError(t, a.RemoveStore(t.Context(), "second"))
	time.AfterFunc(100*time.Millisecond, release)
	require.NoError(t, b.Sync(t.Context(), topic))
	require.Empty(t, b.Settings(topic).Store)
}

func TestAPlaceHasOneWritableStore(t *testing.T) {
	p := newPeer(t, startEtcd(t))
	dir, link := p.withStores("a")[0], filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(dir, link))
	for _, url := range []string{"file://" + dir, "file://" + link} {
		_, err := p.AddStore(t.Context(), "b", url)
		require.ErrorContains(t, err, "leads to store a")
		require.NoError(t, p.EnsureStore(t.Context(), "b", url, false))
	}

	for name, rec := range map[string]*wire.StoreRecord{"read": {ReadOnly: true}, "half": {Removing: true}} {
		rec.Url = "file://" + t.TempDir()
		p.put(wire.StorePrefix+name, rec)
		policy := &varvev1.Policy{OffloadStore: &name}
		require.Equal(t, fault.Refused, fault.KindOf(p.UpdatePolicy(t.Context(), Scope{}, policy, nil)))
		store, err := p.AddStore(t.Context(), name, rec.GetUrl())
		require.NoError(t, err)
		require.False(t, store.GetIsDefault())
		require.NoError(t, p.UpdatePolicy(t.Context(), Scope{}, policy, nil))
	}
}

func TestFolderThatBrokersDoNotShareIsFoundOut(t *testing.T) {
	p := newPeer(t, startEtcd(t))
	p.withStores("a")
	elsewhere := "file://" + t.TempDir()
	own, err := objstore.OpenStore(t.Context(), elsewhere)
	require.NoError(t, err)
	require.NoError(t, objstore.PrepareStore(t.Context(), own))
	p.EveryBroker = func(ctx context.Context, req *wire.TryStoreRequest) ([]Verdict, error) {
		there := &wire.TryStoreRequest{Url: elsewhere, Witness: req.GetWitness(), ReadOnly: req.GetReadOnly()}
		return []Verdict{{Broker: "here", Err: p.TryStore(ctx, req)}, {Broker: "there", Err: p.TryStore(ctx, there)}}, nil
	}
	verdicts, err := p.CheckStore(t.Context(), "a")
	require.NoError(t, err)
	require.NoError(t, verdicts[0].Err)
	require.ErrorContains(t, verdicts[1].Err, "mount")
	_, err = p.AddStore(t.Context(), "b", "file://"+t.TempDir())
	require.ErrorContains(t, err, "on broker there: it does not see")
}

func TestRepeatedMigrationKeepsItsAttempt(t *testing.T) {
	p := newPeer(t, startEtcd(t))
	p.withStores("a", "b")
	p.put(wire.StorePrefix+"read", &wire.StoreRecord{Url: "file://" + t.TempDir(), ReadOnly: true})
	topic := p.create("t")
	start := func(through int64, from, to string) *wire.Migration {
		p.put(wire.LedgerCounterKey, &wire.LedgerCounter{Last: through})
		now, err := p.StartMigration(t.Context(), topic, from, to)
		require.NoError(t, err)
		require.Equal(t, through, now.Migration.GetThrough())
		return now.Migration
	}
	first := start(5, "a", "b")
	require.Regexp(t, "^[a-z]{10}$", first.GetAttempt())
	require.Equal(t, first.GetAttempt(), start(9, "a", "b").GetAttempt())
	require.NotEqual(t, first.GetAttempt(), start(9, "read", "b").GetAttempt())
	for _, bad := range [][2]string{{"a", "a"}, {"a", "read"}, {"a", "none"}, {"none", "a"}} {
		_, err := p.StartMigration(t.Context(), topic, bad[0], bad[1])
		require.Error(t, err, bad)
	}
}
