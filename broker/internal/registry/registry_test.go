package registry

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// peer is one broker's registry, with a way to etcd that can be cut, and watches that can be held back.
type peer struct {
	*Registry
	t       *testing.T
	etcd    *clientv3.Client
	way     *nettest.Proxy
	watches sync.RWMutex
	// beforeWrite runs once, just before the next transaction is sent.
	beforeWrite atomic.Pointer[func()]
}

type heldStream struct {
	grpc.ClientStream
	gate *sync.RWMutex
}

func (s heldStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	s.gate.RLock()
	defer s.gate.RUnlock()
	return err
}

func startEtcd(t *testing.T) string {
	t.Parallel()
	return startLoneEtcd(t)
}

func startLoneEtcd(t *testing.T) string {
	member, err := embedded.Start(t.Context(), embedded.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
	require.NoError(t, err)
	t.Cleanup(member.Close)
	return member.Addr()
}

func newPeer(t *testing.T, addr string) *peer {
	p := &peer{t: t, way: nettest.NewProxy(t, addr)}
	hold := func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, cc, method, opts...)
		return heldStream{stream, &p.watches}, err
	}
	interpose := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if method == "/etcdserverpb.KV/Txn" {
			if rival := p.beforeWrite.Swap(nil); rival != nil {
				(*rival)()
			}
		}
		return invoke(ctx, method, req, reply, cc, opts...)
	}
	var err error
	p.etcd, err = clientv3.New(clientv3.Config{
		Endpoints: []string{p.way.Addr()}, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithChainStreamInterceptor(hold), grpc.WithChainUnaryInterceptor(interpose)},
	})
	require.NoError(t, err)
	meta := etcd.New(p.etcd)
	t.Cleanup(func() { require.NoError(t, meta.Close()) })
	p.Registry, err = Open(t.Context(), meta, "c", quorum.Quorum{E: 3, W: 3, A: 2})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func (p *peer) holdWatches() (release func()) {
	p.watches.Lock()
	release = sync.OnceFunc(p.watches.Unlock)
	p.t.Cleanup(release)
	return release
}

func named(name string) names.Topic {
	parsed, _ := names.ParseTopic(name)
	return parsed
}

func (p *peer) create(name string) Topic {
	topic, err := p.CreateTopic(p.t.Context(), named(name), 1)
	require.NoError(p.t, err)
	return topic
}

// remove deletes a topic and frees its name, as the reaper would.
func (p *peer) remove(topic Topic) {
	require.NoError(p.t, p.DeleteTopic(p.t.Context(), topic))
	require.NoError(p.t, p.commit(etcd.Txn{}.Delete(fencingKey(topic.Name))))
}

func (p *peer) commit(txn etcd.Txn) error {
	_, err := p.meta.Commit(p.t.Context(), txn)
	return err
}

func (p *peer) overwrite(key, value string) {
	_, err := p.etcd.Put(p.t.Context(), "/varve/"+key, value)
	require.NoError(p.t, err)
}

func (p *peer) retain(s Scope, millis int64) {
	require.NoError(p.t, p.UpdatePolicy(p.t.Context(), s, &varvev1.Policy{RetentionMillis: &millis}, nil))
}

func (p *peer) await(done func() bool) {
	p.t.Helper()
	require.Eventually(p.t, done, time.Minute, 5*time.Millisecond)
}

func (p *peer) awaitKnown(topic Topic) {
	p.await(func() bool { return !p.Gone(topic) })
}

func TestMemoryIsNeverBehindARead(t *testing.T) {
	addr := startEtcd(t)
	a, b := newPeer(t, addr), newPeer(t, addr)
	old := a.create("t")
	b.awaitKnown(old)
	feed := b.FollowTopics()
	<-feed.Ready()
	require.Equal(t, []Topic{old}, feed.Take())

	release := b.holdWatches()
	grown, err := a.GrowTopic(t.Context(), old, 3)
	require.NoError(t, err)
	require.NoError(t, a.commit(old.Exists(etcd.Txn{})))
	require.ErrorIs(t, a.commit(old.Guard(etcd.Txn{})), etcd.ErrConflict)
	a.remove(grown)
	require.True(t, a.Gone(old))
	require.False(t, b.Gone(old))
	_, err = b.Current(t.Context(), old.Name)
	require.Equal(t, fault.NotFound, fault.KindOf(err))
	require.True(t, b.Gone(old))
	require.Empty(t, b.KnownTopics())

	successor := a.create("t")
	require.ErrorIs(t, a.commit(old.Exists(etcd.Txn{})), etcd.ErrConflict)
	current, err := b.Current(t.Context(), old.Name)
	require.NoError(t, err)
	require.Equal(t, successor, current)
	require.ElementsMatch(t, []Topic{old, successor}, feed.Take())

	last := a.create("last")
	release()
	b.awaitKnown(last)
	require.Equal(t, []Topic{last}, feed.Take(), "the watch brought back what had been overtaken")
	require.ElementsMatch(t, []Topic{successor, last}, b.KnownTopics())
	b.topics.saw(grown) // a read whose answer was long on its way
	require.True(t, b.Gone(old))
	require.Empty(t, b.topics.ahead)
}

func TestCurrentFallsBackOnMemoryWithoutEtcd(t *testing.T) {
	p := newPeer(t, startEtcd(t))
	topic := p.create("t")
	p.way.Freeze()
	defer p.way.Thaw()
	current, err := p.AutoCreate(t.Context(), topic.Name)
	require.NoError(t, err)
	require.Equal(t, topic, current)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = p.Current(ctx, named("unknown"))
	require.Equal(t, fault.Unavailable, fault.KindOf(err))
}

func TestGrowthIsChecked(t *testing.T) {
	p := newPeer(t, startEtcd(t))
	topic, err := p.GrowTopic(t.Context(), p.create("t"), 3)
	require.NoError(t, err)
	same, err := p.GrowTopic(t.Context(), topic, 3)
	require.NoError(t, err)
	require.Equal(t, topic, same)
	for _, n := range []int{-1, 0, 2, MaxPartitions + 1} {
		_, err = p.GrowTopic(t.Context(), topic, n)
		require.Equal(t, fault.Invalid, fault.KindOf(err), n)
	}
	p.remove(topic)
	p.create("t")
	_, err = p.GrowTopic(t.Context(), topic, 4)
	require.Equal(t, fault.NotFound, fault.KindOf(err))
}

func TestNameStaysTakenUntilTheTopicIsFenced(t *testing.T) {
	p := newPeer(t, startEtcd(t))
	topic := p.create("t")
	owner := wire.PartitionKey(wire.OwnerPrefix, topic.UID, 0)
	claimed, err := p.meta.Commit(t.Context(), etcd.Txn{}.Put(owner, &wire.OwnerRecord{}))
	require.NoError(t, err)
	require.NoError(t, p.DeleteTopic(t.Context(), topic))
	require.ErrorIs(t, p.commit(etcd.Txn{}.If(owner, claimed)), etcd.ErrConflict)

	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err = p.CreateTopic(ctx, topic.Name, 1)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	p.remove(topic)
	successor := p.create("t")
	require.NoError(t, p.DeleteTopic(t.Context(), topic))
	require.NoError(t, p.commit(successor.Guard(etcd.Txn{})), "a repeated deletion took the successor")
}

func TestPolicyEndsWithItsTopic(t *testing.T) {
	addr := startEtcd(t)
	a, b := newPeer(t, addr), newPeer(t, addr)
	topic := a.create("t")
	a.retain(topic.scope(), 5)
	require.NoError(t, b.Sync(t.Context(), topic))
	require.Equal(t, 5*time.Millisecond, b.Settings(topic).RetentionTime)

	release := b.holdWatches()
	a.remove(topic)
	time.AfterFunc(100*time.Millisecond, release)
	policy, err := b.Policy(t.Context(), topic.scope())
	require.NoError(t, err)
	require.Nil(t, policy.GetTopic())

	err = b.UpdatePolicy(t.Context(), topic.scope(), &varvev1.Policy{TtlMillis: new(int64(1))}, nil)
	require.Equal(t, fault.NotFound, fault.KindOf(err))
}

func TestStaleSettingsDeleteNothing(t *testing.T) {
	addr := startEtcd(t)
	a, b := newPeer(t, addr), newPeer(t, addr)
	topic := a.create("t")
	a.retain(Scope{namespace: names.DefaultNamespace}, 1000)
	require.NoError(t, b.Sync(t.Context(), topic))
	require.NoError(t, b.commit(b.Settings(topic).Guard(etcd.Txn{})))

	b.holdWatches()
	a.retain(topic.scope(), unlimited)
	stale := b.Settings(topic)
	require.Equal(t, time.Second, stale.RetentionTime)
	require.ErrorIs(t, b.commit(stale.Guard(etcd.Txn{})), etcd.ErrConflict)
}

func TestDamagedPolicyHasNoStandIn(t *testing.T) {
	addr := startEtcd(t)
	running := newPeer(t, addr)
	limits := &varvev1.Policy{RetentionMillis: new(int64(1000)), RetentionBytes: new(int64(1)), TtlMillis: new(int64(1)), BacklogQuotaBytes: new(int64(1))}
	require.NoError(t, running.UpdatePolicy(t.Context(), Scope{namespace: names.DefaultNamespace}, limits, nil))
	sibling := running.create("sibling")
	for name, damage := range map[string]string{"undecodable": "\xff", "unknown-field": "\xf8\x7f\x01"} {
		topic := running.create(name)
		running.overwrite(topic.scope().key(), damage)
		for _, p := range []*peer{running, newPeer(t, addr)} {
			_, err := p.Policy(t.Context(), topic.scope())
			require.ErrorContains(t, err, topic.UID)
			s := p.Settings(topic)
			require.Error(t, s.Err)
			for _, limit := range []int64{int64(s.RetentionTime), s.RetentionBytes, int64(s.TTL), s.BacklogQuota, int64(s.KeepLocal)} {
				require.EqualValues(t, int64(math.MaxInt64), limit)
			}
			require.Equal(t, time.Second, p.Settings(sibling).RetentionTime)
		}
	}
}

func TestDamagedTopicLeavesTheOthersAlone(t *testing.T) {
	addr := startEtcd(t)
	running := newPeer(t, addr)
	bad := running.create("bad")
	running.await(func() bool {
		running.topics.mu.RLock()
		defer running.topics.mu.RUnlock()
		return running.topics.at >= bad.Revision
	})
	running.overwrite(topicKey(bad.Name), "\xff")
	running.overwrite(wire.TopicPrefix+"no/name", "")
	restarted := newPeer(t, addr)
	good := restarted.create("good")
	running.awaitKnown(good)
	require.False(t, running.Gone(bad))

	_, err := restarted.AutoCreate(t.Context(), bad.Name)
	require.Equal(t, fault.DataLoss, fault.KindOf(err))
	var listed []Topic
	for topic, err := range restarted.Topics(t.Context(), "", "") {
		require.NoError(t, err)
		listed = append(listed, topic)
	}
	require.Equal(t, []Topic{{Name: bad.Name}, good}, listed)
}
