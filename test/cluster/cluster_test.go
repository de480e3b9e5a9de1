// Package cluster checks on separate processes of the varve binary that partitions move between
// brokers, and that clients follow them with nothing lost, stored twice or reordered.
package cluster

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

const (
	topic, partitions = "t", 6
	// longLease outlasts a test's patience, so what moves under it was not moved by a lease that ran out.
	longLease = "10m"
)

type cluster struct {
	*rig.Cluster
	t     *testing.T
	lease string
}

// newCluster returns a cluster whose topic is spread evenly.
func newCluster(t *testing.T, brokers int, lease string) *cluster {
	t.Parallel()
	c := &cluster{Cluster: rig.NewCluster(t, 1, 3, brokers, "--lease", lease), t: t, lease: lease}
	c.CLI().OK("topic", "create", topic, "--partitions", "6")
	c.awaitSpread(c.Brokers...)
	return c
}

func (c *cluster) addBroker() *rig.Server {
	broker := rig.NewServer(c.t, []string{"broker"}, "--meta", c.Metas[0].MetaAddr, "--lease", c.lease)
	broker.Start()
	c.Brokers = append(c.Brokers, broker)
	return broker
}

func (c *cluster) dial(broker *rig.Server) (varvev1.LogServiceClient, varvev1.AdminServiceClient) {
	conn, err := rpc.Dial(broker.Addr)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { require.NoError(c.t, conn.Close()) })
	return varvev1.NewLogServiceClient(conn), varvev1.NewAdminServiceClient(conn)
}

// owners returns who serves each partition.
func (c *cluster) owners(through *rig.Server) (owners []string) {
	c.t.Helper()
	conn, err := client.New(client.Config{Servers: []string{through.Addr}})
	require.NoError(c.t, err)
	defer conn.Close()
	stats, err := conn.Admin().GetTopicStats(c.t.Context(), &varvev1.GetTopicStatsRequest{Topic: topic})
	require.NoError(c.t, err)
	for _, p := range stats.GetPartitions() {
		owners = append(owners, p.GetOwner())
	}
	return owners
}

// awaitSpread waits until some brokers have equal shares of the partitions, and no other has any.
func (c *cluster) awaitSpread(brokers ...*rig.Server) {
	c.t.Helper()
	want := map[string]int{}
	for _, b := range brokers {
		want[b.Addr] = partitions / len(brokers)
	}
	rig.Await(c.t, "an even spread", func() bool {
		got := map[string]int{}
		for _, owner := range c.owners(brokers[0]) {
			got[owner]++
		}
		return maps.Equal(want, got)
	})
}

func TestPlannedMoves(t *testing.T) {
	c := newCluster(t, 2, longLease)
	load := startLoad(t, c.Brokers[0].Addr, c.Brokers[1].Addr)

	before := c.owners(c.Brokers[0])
	c.CLI().OK("topic", "unload", topic)
	for p, owner := range c.owners(c.Brokers[0]) {
		require.NotEqual(t, before[p], owner, "partition %d", p)
	}
	load.advance()

	c.addBroker()
	c.awaitSpread(c.Brokers...)
	load.advance()

	c.Brokers[0].Stop()
	require.NotContains(t, c.owners(c.Brokers[1]), c.Brokers[0].Addr)
	load.advance()
	c.Brokers[1].Stop() // the client was never told of the broker that is left
	c.awaitSpread(c.Brokers[2])
	load.finish()
	for _, b := range c.Brokers {
		require.NotContains(t, b.Stderr(), "left a ledger for the next owner")
	}
}

func TestKilledBroker(t *testing.T) {
	c := newCluster(t, 3, longLease)
	load := startLoad(t, c.Brokers[0].Addr)
	c.Brokers[0].Kill()
	load.advance()
	c.awaitSpread(c.Brokers[1:]...)

	c.Brokers[0].Start()
	c.Brokers[1].Crash()
	load.advance()
	c.Brokers[0].Kill() // that it was evicted a moment ago does not shield it
	load.finish()
}

func TestIdlePartitionsAreTakenOverAddedAndForgotten(t *testing.T) {
	c := newCluster(t, 2, longLease)
	log, _ := c.dial(c.Brokers[0])
	for p := range int32(partitions) {
		_, err := log.Publish(t.Context(), &varvev1.PublishRequest{Topic: topic, Partition: &p, Messages: []*varvev1.Message{{}}})
		require.NoError(t, err)
	}
	store := t.TempDir()
	c.CLI().OK("store", "add", "cold", "file://"+store)

	// A take-over closes the open ledger, which is then offloaded. So the store shows it, and no broker need be asked.
	c.Brokers[1].Kill()
	rig.Await(t, "the killed broker's ledgers in the store", func() bool {
		segments, err := filepath.Glob(filepath.Join(store, "*/segments/public/default", topic, "*/*/*.seg"))
		require.NoError(t, err)
		return len(segments) >= partitions/2
	})

	owns := func(n float64) func() bool {
		return func() bool { return c.Brokers[0].Metrics()["varve_owned_partitions"] == n }
	}
	c.CLI().OK("topic", "grow", topic, "--partitions", "9")
	rig.Await(t, "the new partitions to be loaded", owns(9))
	c.CLI().OK("topic", "delete", topic, "--yes")
	rig.Await(t, "the deleted ones to be forgotten", owns(0))
}

func TestFrozenBroker(t *testing.T) {
	c := newCluster(t, 3, "4s")
	frozen, other := c.Brokers[0], c.Brokers[1]
	load := startLoad(t, frozen.Addr, other.Addr)
	log, admin := c.dial(other)
	p := int32(slices.Index(c.owners(other), frozen.Addr))
	forwarded, err := log.Read(t.Context(), &varvev1.ReadRequest{Topic: topic, Partition: p, Follow: true})
	require.NoError(t, err)
	_, err = forwarded.Recv()
	require.NoError(t, err)

	frozen.Pause()
	if _, err := admin.RollTopic(t.Context(), &varvev1.RollTopicRequest{Topic: topic, Partition: &p}); err != nil { // a busy machine may send it late
		require.ErrorContains(t, err, "owner")
		require.Equal(t, codes.Unavailable, status.Code(err))
	}
	for err == nil {
		_, err = forwarded.Recv()
	}
	require.Equal(t, codes.Unavailable, status.Code(err))
	require.ErrorContains(t, err, "owner has stopped answering")
	load.advance()
	require.NotContains(t, c.owners(other), frozen.Addr)

	frozen.Resume()
	c.awaitSpread(c.Brokers...)
	load.finish()
}

func TestNothingMovesWhenEtcdWakesAndEndsAllLeases(t *testing.T) {
	c := newCluster(t, 3, "4s")
	c.CLI().OK("topic", "unload", topic) // so that they are not where a take-over would put them
	c.awaitSpread(c.Brokers...)
	load := startLoad(t, c.Brokers[0].Addr)
	before := c.owners(c.Brokers[0])

	c.Metas[0].Pause()
	for began := time.Now(); time.Since(began) < 6*time.Second; {
		load.advance()
	}
	c.Metas[0].Resume()
	rig.Await(t, "a lease to be lost", func() bool {
		return slices.ContainsFunc(c.Brokers, func(b *rig.Server) bool { return strings.Contains(b.Stderr(), "lease in etcd ran out") })
	})
	load.finish()
	require.Equal(t, before, c.owners(c.Brokers[0]))
}

func TestClientThatReachesOneBrokerOnly(t *testing.T) {
	c := newCluster(t, 3, longLease)
	load := startLoad(t, newGate(t, c.Brokers[0].Addr))
	c.CLI().OK("topic", "unload", topic)
	load.advance()
	c.Brokers[1].Kill()
	load.advance()
	c.Brokers[2].Stop()
	load.finish()
}
