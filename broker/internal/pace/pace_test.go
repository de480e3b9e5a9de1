package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// broker is a pacer with a lease, and a way to etcd that can be frozen.
type broker struct {
	*Pacer
	rates    *Namespace
	way      *nettest.Proxy
	presence *etcd.Presence
}

func startBroker(t *testing.T, addr, name string) *broker {
	b, ctx := &broker{way: nettest.NewProxy(t, addr)}, t.Context()
	meta, err := etcd.Dial([]string{b.way.Addr()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, meta.Close()) })
	reg, err := registry.Open(ctx, meta, "c", quorum.Quorum{E: 1, W: 1, A: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, reg.Close()) })
	b.presence, err = meta.Announce(ctx, wire.BrokerLeasePrefix+name, &wire.BrokerRecord{}, time.Minute, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = b.presence.Close(ctx) })
	b.Pacer, err = Open(ctx, meta, reg, name, unlimited)
	require.NoError(t, err)
	t.Cleanup(b.Close)
	b.Tell(b.presence.Lease)
	b.rates = b.Namespace(ctx, names.DefaultNamespace)
	return b
}

func TestBrokersShareALimitThroughEtcd(t *testing.T) {
	t.Parallel()
	member, err := embedded.Start(t.Context(), embedded.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
	require.NoError(t, err)
	t.Cleanup(member.Close)
	ctx, a, b := t.Context(), startBroker(t, member.Addr(), "a"), startBroker(t, member.Addr(), "b")
	await := func(what string, done func() bool) {
		t.Helper()
		require.Eventually(t, done, time.Minute, 5*time.Millisecond, what)
	}
	staysUnwritten := func() {
		t.Helper()
		_, before, err := a.meta.Count(ctx, wire.DemandPrefix)
		require.NoError(t, err)
		time.Sleep(tellEvery * 3 / 2)
		_, after, err := a.meta.Count(ctx, wire.DemandPrefix)
		require.NoError(t, err)
		require.Equal(t, before, after)
	}
	require.Nil(t, a.rates.Publish())
	limits := &varvev1.Policy{PublishBytesPerSecond: new(int64(1000)), ColdReadBytesPerSecond: new(int64(600))}
	require.NoError(t, a.registry.UpdatePolicy(ctx, registry.Scope{}, limits, nil))
	require.EqualValues(t, 1000, a.rates.Publish().Portion())
	await("the limit to reach the other", func() bool { return b.rates.Publish() != nil })
	staysUnwritten()

	const debt = 1 << 30
	require.Nil(t, a.rates.Publish().Take(ctx, debt))
	await("half for the other", func() bool { return b.rates.Publish().Portion() == 500 })
	require.EqualValues(t, 1000, a.rates.Publish().Portion(), "an idle broker takes nothing away")
	require.EqualValues(t, 600, b.rates.ColdRead().Portion())

	b.way.Freeze()
	a.rates.Publish().Correct(-debt)
	await("the record to go", func() bool { return len(a.demands.View().Records) == 0 })
	staysUnwritten()
	require.EqualValues(t, 500, b.rates.Publish().Portion(), "cut off, it keeps its share")
	b.way.Thaw()
	await("all for the other", func() bool { return b.rates.Publish().Portion() == 1000 })

	require.Nil(t, a.rates.ColdRead().Take(ctx, debt))
	await("half of the cold reads", func() bool { return b.rates.ColdRead().Portion() == 300 })
	require.NoError(t, a.presence.Close(ctx))
	await("the demand to go with the lease", func() bool { return b.rates.ColdRead().Portion() == 600 })
}
