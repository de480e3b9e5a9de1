//go:build integration

package lifecycle

import (
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/nettest"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

func TestIntegrationEtcdAway(t *testing.T) { checkEtcdAway(t, 4*lease) }

func checkEtcdAway(t *testing.T, away time.Duration) {
	t.Parallel()
	t.Run("killed", func(t *testing.T) {
		checkOutage(t, away, func(s *rig.Server) { s.Kill() }, (*rig.Server).Start)
	})
	t.Run("frozen", func(t *testing.T) {
		checkOutage(t, away, func(s *rig.Server) { s.Pause() }, func(s *rig.Server) { s.Resume() })
	})
}

func checkOutage(t *testing.T, away time.Duration, stop, resume func(etcd *rig.Server)) {
	c := newCluster(t)
	way := nettest.NewProxy(t, c.meta.MetaAddr)
	for range 3 {
		c.addBookie(way.Addr(), lease)
	}
	c.addBroker(way.Addr(), lease)
	c.addBroker(way.Addr(), lease)
	c.create("orders", 2)
	idle := c.publish("idle", 10, 10)
	tr := c.startTraffic("orders")
	tr.flowUntil(tr.began.Add(2 * lease)) // so that the brokers have shared the partitions out

	// The ledgers come due for rolling in the outage.
	c.setPolicy(topicScope("orders"), &varvev1.Policy{RollAgeMillis: new((time.Since(tr.began) + 2*lease).Milliseconds())})
	stop(c.meta)
	end := time.Now().Add(away)
	tr.flowUntil(end.Add(-lease))
	c.checkChangesFail()
	tr.flowUntil(end)
	late := c.follower("orders")
	_, err := late.Next(c.ctx)
	require.NoError(t, err, "a client that connects in the outage")
	require.NoError(t, late.Close())

	// Nobody hears of this change before its history is gone.
	way.Freeze()
	resume(c.meta)
	missed, err := proto.Marshal(&varvev1.Policy{RollEntries: new(int64(12345))})
	require.NoError(t, err)
	_, err = c.etcd.Put(c.ctx, "/varve/policies/cluster", string(missed))
	require.NoError(t, err)
	c.compact()
	way.Thaw()

	tr.awaitProgress()
	c.awaitHealed(12345)
	c.roll("orders")
	tr.awaitProgress()
	tr.finish("orders")
	require.Equal(t, idle, c.read("idle"))
}

// checkChangesFail makes calls that need etcd.
func (c *cluster) checkChangesFail() {
	hasty := c.connect(4*time.Second, c.brokers...)
	var calls sync.WaitGroup
	check := func(call func() error) {
		calls.Go(func() {
			err := call()
			assert.ErrorIs(c, err, client.ErrUnavailable)
			assert.ErrorContains(c, err, "etcd")
		})
	}
	check(func() error {
		_, err := hasty.Admin().CreateTopic(c.ctx, &varvev1.CreateTopicRequest{Topic: "refused"})
		return err
	})
	check(func() error {
		_, err := hasty.Admin().DeleteTopic(c.ctx, &varvev1.DeleteTopicRequest{Topic: "idle"})
		return err
	})
	check(func() error {
		_, err := hasty.Admin().GrowTopic(c.ctx, &varvev1.GrowTopicRequest{Topic: "orders", Partitions: 3})
		return err
	})
	check(func() error {
		_, err := hasty.NewProducer(c.ctx, "refused", client.ProducerConfig{})
		return err
	})
	calls.Wait()
}

// awaitHealed waits until every process is in etcd again, and every broker sees that, knows the cluster's policy and takes new topics.
func (c *cluster) awaitHealed(rollEntries int64) {
	c.Helper()
	for _, s := range slices.Concat(c.bookies, c.brokers) {
		require.False(c, s.Exited(), "%v", s.Command.Args)
	}
	for _, broker := range c.brokers {
		c.use(broker)
		rig.Await(c, "all members to be back", func() bool {
			state := c.status()
			return len(state.GetBrokers()) == len(c.brokers) && state.GetUnderReplicated() == 0 &&
				!slices.ContainsFunc(state.GetBookies(), func(b *varvev1.Bookie) bool { return b.GetState() != varvev1.Bookie_STATE_WRITABLE })
		})
		policy, err := c.admin.GetPolicy(c.ctx, &varvev1.GetPolicyRequest{})
		require.NoError(c, err)
		require.Equal(c, rollEntries, policy.GetEffective().GetRollEntries())
		topic := "through-" + broker.Addr
		require.Equal(c, c.publish(topic, 10, 10), c.read(topic))
	}
}

func TestIntegrationMembersCutOffFromEtcdCatchUp(t *testing.T) {
	c := newCluster(t)
	way := nettest.NewProxy(t, c.meta.MetaAddr)
	cutBookie := c.addBookie(way.Addr(), lease)
	c.addBookie(c.meta.MetaAddr, lease)
	c.addBookie(c.meta.MetaAddr, lease)
	c.addBroker(way.Addr(), lease)
	old := c.create("doomed", 1)
	c.publish("doomed", bulk/bulkSize, bulkSize)
	c.create("orders", 2)
	c.publish("idle", 1, 10)
	c.awaitOnBookie(cutBookie, bulk, math.MaxInt64)
	other := c.addBroker(c.meta.MetaAddr, lease)
	c.client = c.connect(patience, c.brokers...)
	tr := c.startTraffic("orders")
	tr.awaitProgress()

	way.Freeze()
	c.use(other)
	rig.Await(t, "the leases to run out", func() bool { return len(c.records("live/", "")) == 3 })
	tr.awaitProgress()
	c.delete("doomed")
	fresh := c.publish("doomed", 10, 10)
	c.setPolicy(nil, &varvev1.Policy{RollEntries: new(int64(12345))})
	c.awaitForgotten(old)
	c.compact()
	way.Thaw()

	c.awaitHealed(12345)
	c.awaitOnBookie(cutBookie, 0, bulk/2)
	other.Stop()
	c.use(c.brokers[0])
	require.Equal(t, fresh, c.read("doomed"))
	tr.awaitProgress()
	tr.finish("orders")
	require.Empty(t, c.records("", old))
}
