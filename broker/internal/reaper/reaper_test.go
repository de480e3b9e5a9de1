package reaper_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/reaper"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/s3test"
	"github.com/varve/varve/internal/wire"
)

type object = wire.SpanRecord_Object

// fixture is an etcd without bookies, and a folder store named "dir".
type fixture struct {
	*testing.T
	*partition.Env
	dir string
}

func newFixture(t *testing.T) *fixture {
	member, err := embedded.Start(t.Context(), embedded.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(member.Close)
	f := &fixture{T: t, dir: t.TempDir(), Env: &partition.Env{
		ClusterID: "c", Meta: member.Connect(), Lease: 400 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}
	t.Cleanup(func() { require.NoError(t, f.Meta.Close()) })
	f.put(wire.ClusterKey, &wire.ClusterRecord{Id: "c"})
	f.Registry, err = registry.Open(t.Context(), f.Meta, "c", quorum.Quorum{E: 1, W: 1, A: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, f.Registry.Close()) })
	f.Ledgers, err = ledger.NewClient(t.Context(), ledger.Config{Meta: f.Meta, Logger: f.Logger})
	require.NoError(t, err)
	t.Cleanup(f.Ledgers.Close)
	f.addStore("dir", "file://"+f.dir)
	return f
}

func (f *fixture) addStore(name, url string) {
	_, err := f.Registry.AddStore(f.Context(), name, url)
	require.NoError(f, err)
}

func (f *fixture) startReaper() {
	p, err := f.Meta.Announce(f.Context(), wire.BrokerLeasePrefix+"me", &wire.BrokerRecord{}, time.Minute, nil)
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, p.Close(context.Background())) })
	f.Cleanup(reaper.Start(f.Env, p.Lease).Stop)
}

func (f *fixture) put(key string, m proto.Message) {
	_, err := f.Meta.Commit(f.Context(), etcd.Txn{}.Put(key, m))
	require.NoError(f, err)
}

func (f *fixture) upload(store, name string) *object {
	s, err := f.Registry.Store(f.Context(), store)
	require.NoError(f, err)
	require.NoError(f, s.Put(f.Context(), name, func(w io.Writer) error {
		_, err := w.Write([]byte("x"))
		return err
	}))
	return &object{Store: store, Name: name, Size: 1}
}

func (f *fixture) stored(o *object) bool {
	s, err := f.Registry.Store(f.Context(), o.GetStore())
	if err == nil {
		_, err = s.Size(f.Context(), o.GetName())
	}
	return err == nil
}

func (f *fixture) keys(prefixes ...string) (keys []string) {
	for _, prefix := range prefixes {
		for stored, err := range f.Meta.Scan(f.Context(), prefix, "") {
			require.NoError(f, err)
			keys = append(keys, stored.Key)
		}
	}
	return keys
}

func (f *fixture) await(what string, done func() bool) {
	f.Helper()
	for giveUp := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(f, time.Now().Before(giveUp), "gave up waiting for %s", what)
	}
}

// fill gives a topic the records of n offloaded ledgers, of an open one on a bookie that is gone, and of two cursor ledgers.
func (f *fixture) fill(name string, first, n int64) registry.Topic {
	parsed, err := registry.ParseTopic(name)
	require.NoError(f, err)
	topic, err := f.Registry.CreateTopic(f.Context(), parsed, 2)
	require.NoError(f, err)
	open := &wire.LedgerRecord{
		State: wire.LedgerRecord_STATE_OPEN, EnsembleSize: 1, WriteQuorum: 1, AckQuorum: 1,
		Fragments: []*wire.Fragment{{Ensemble: []string{"gone"}}}, TopicUid: topic.UID,
	}
	for id := first; id < first+n; id++ {
		segment := f.upload("dir", "c/"+name+"/"+strconv.FormatInt(id, 10))
		f.put(wire.SpanKey(topic.UID, 0, id), &wire.SpanRecord{ClosedAt: 1, Segment: segment, OffBookies: true})
	}
	id := first + n
	f.put(wire.SpanKey(topic.UID, 0, id), &wire.SpanRecord{})
	f.put(wire.PartitionKey(wire.StatePrefix, topic.UID, 0), &wire.StateRecord{Ledger: id + 1, Unfinished: id + 2})
	f.put(wire.PartitionKey(wire.TrimPrefix, topic.UID, 0), &wire.TrimRecord{})
	for i := range int64(3) {
		f.put(wire.LedgerKey(id+i), open)
	}
	return topic
}

var topicPrefixes = []string{
	wire.LedgerPrefix, wire.SpanPrefix, wire.StatePrefix, wire.TrimPrefix, wire.GarbagePrefix, wire.FencingPrefix, wire.DeletionPrefix,
}

func TestAnyBrokerFinishesADeletion(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.fill("kept", 1, 1)
	kept := f.keys(topicPrefixes...)
	large, damaged := f.fill("large", 100, 90), f.fill("damaged", 200, 0)
	junk := wrapperspb.Bytes([]byte{0xff})
	junk.ProtoReflect().SetUnknown([]byte{0xff})
	f.put(wire.SpanKey(damaged.UID, 0, 200), junk)
	f.put(wire.PartitionKey(wire.StatePrefix, damaged.UID, 0), junk)
	f.put(wire.GarbageKey(damaged.UID, 0, 199), junk)
	require.NoError(t, f.Registry.DeleteTopic(t.Context(), large))
	require.NoError(t, reaper.Delete(t.Context(), f.Env, damaged.Name, ""))
	require.Equal(t, []string{wire.FencingPrefix + large.Name.String()}, f.keys(wire.FencingPrefix))

	f.startReaper()
	f.await("the records to go", func() bool { return slices.Equal(kept, f.keys(topicPrefixes...)) })
	left, err := filepath.Glob(filepath.Join(f.dir, "c", "*"))
	require.NoError(t, err)
	require.Equal(t, []string{filepath.Join(f.dir, "c", "catalog"), filepath.Join(f.dir, "c", "kept")}, left)
}

func TestRepeatedCallJoinsADeletionUnderWay(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	topic := f.fill("t", 1, 0)
	require.NoError(t, f.Registry.DeleteTopic(t.Context(), topic))
	require.Equal(t, fault.NotFound, fault.KindOf(reaper.Delete(t.Context(), f.Env, topic.Name, "another")))
	require.NoError(t, reaper.Delete(t.Context(), f.Env, topic.Name, topic.UID))
	require.Empty(t, f.keys(wire.FencingPrefix))
	require.Equal(t, fault.NotFound, fault.KindOf(reaper.Delete(t.Context(), f.Env, topic.Name, "")))
}

func TestUploadThatLandsLateIsDeletedToo(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Lease = time.Second
	topic := f.fill("t", 1, 0)
	foreign := f.upload("dir", "ancestor/t/1")
	f.put(wire.SpanKey(topic.UID, 1, 8), &wire.SpanRecord{ClosedAt: 1, Segment: foreign})
	segment := f.upload("dir", "c/t/segment") // is deleted after the others
	f.put(wire.SpanKey(topic.UID, 1, 9), &wire.SpanRecord{
		ClosedAt: 1, Upload: &object{Store: "dir", Name: "c/t/late"}, Segment: segment,
	})
	f.startReaper()
	require.NoError(t, reaper.Delete(t.Context(), f.Env, topic.Name, ""))
	f.await("the first deletion", func() bool { return !f.stored(segment) })
	late := f.upload("dir", "c/t/late")
	f.await("the records to go", func() bool { return len(f.keys(topicPrefixes...)) == 0 })
	require.False(t, f.stored(late))
	require.True(t, f.stored(foreign))
}

func TestBadStoresAndObjectsHoldUpNothingElse(t *testing.T) {
	t.Parallel()
	var healed atomic.Bool
	released := make(chan struct{})
	s3 := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "/hangs") {
				select {
				case <-released:
				case <-r.Context().Done():
				}
			}
			if r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "/refused") && !healed.Load() {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	s3.Export()
	f := newFixture(t)
	f.addStore("hanging", s3.URL)
	f.addStore("picky", strings.Replace(s3.URL, "/store?", "/picky?", 1))
	hangs, beside := f.upload("hanging", "c/hangs"), f.upload("dir", "c/beside")
	f.put(wire.GarbageKey("a", 0, 1), &wire.GarbageRecord{Objects: []*object{hangs, beside}})
	for id := range int64(20) {
		f.put(wire.GarbageKey("b", 0, id), &wire.GarbageRecord{Objects: []*object{f.upload("picky", "c/refused"+strconv.FormatInt(id, 10))}})
	}
	behind := f.upload("picky", "c/behind")
	f.put(wire.GarbageKey("c", 0, 1), &wire.GarbageRecord{Objects: []*object{behind}})
	topic := f.fill("t", 1, 1)
	f.startReaper()
	require.NoError(t, reaper.Delete(t.Context(), f.Env, topic.Name, topic.UID))
	f.await("all else to go", func() bool { return len(f.keys(topicPrefixes...)) == 21 && !f.stored(beside) && !f.stored(behind) })
	require.True(t, f.stored(hangs))

	healed.Store(true)
	close(released)
	f.await("the rest to go", func() bool { return len(f.keys(topicPrefixes...)) == 0 })
	require.False(t, f.stored(hangs))
	left, err := filepath.Glob(filepath.Join(f.dir, "c", "*"))
	require.NoError(t, err)
	require.Equal(t, []string{filepath.Join(f.dir, "c", "catalog")}, left)
}
