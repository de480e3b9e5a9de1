//go:build integration

package cluster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

func ownerRecords(t *testing.T, c *rig.Cluster) func() (*etcd.Store, []etcd.Record) {
	meta, err := etcd.Dial([]string{c.Metas[0].MetaAddr})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, meta.Close()) })
	return func() (_ *etcd.Store, records []etcd.Record) {
		for record, err := range meta.Scan(t.Context(), wire.OwnerPrefix, "") {
			require.NoError(t, err)
			records = append(records, record)
		}
		return meta, records
	}
}

// After an unload no partition is where it would fall without a history, which a restarted broker lacks.
func TestIntegrationBrokerThatIsBackAtOnceLeavesNoPartitionWithoutAnOwner(t *testing.T) {
	t.Parallel()
	const partitions = 500
	c := rig.NewCluster(t, 1, 1, 2, "--lease", "3s")
	c.CLI().OK("topic", "create", topic, "--partitions", "500")
	owners := ownerRecords(t, c)
	allOwned := func() bool {
		_, records := owners()
		return len(records) == partitions
	}
	rig.Await(t, "owners", allOwned)
	c.CLI().OK("topic", "unload", topic, "--timeout", "0") // one call for all 500, and the rig bounds it
	c.Brokers[0].Crash()
	rig.Await(t, "owners again", allOwned)
}

func TestIntegrationWriteInFlightAtATakeOverIsNotMadeAgainUnasked(t *testing.T) {
	t.Parallel()
	c := &cluster{Cluster: rig.NewCluster(t, 1, 3, 2, "--lease", "60s"), t: t}
	c.CLI().OK("topic", "create", topic)
	old, heir := c.Brokers[0], c.Brokers[1]
	if c.owners(old)[0] != old.Addr {
		old, heir = heir, old
	}
	log, _ := c.dial(old)
	publish := func(value string) error {
		_, err := log.Publish(t.Context(), &varvev1.PublishRequest{Topic: topic, Messages: []*varvev1.Message{{Value: []byte(value)}}})
		return err
	}
	const inFlight = `varve_memory_used_bytes{share="publish"}`
	require.NoError(t, publish("first"))
	rig.Await(t, "every bookie's answer", func() bool { return old.Metrics()[inFlight] == 0 })
	c.Bookies[0].Pause()
	c.Bookies[1].Pause()
	done := make(chan error, 1)
	go func() { done <- publish("once") }()
	rig.Await(t, "the write", func() bool { return old.Metrics()[inFlight] > 0 || len(done) > 0 })

	owners := ownerRecords(t, c.Cluster)
	meta, records := owners()
	require.NoError(t, meta.Revoke(t.Context(), records[0].Lease))
	rig.Await(t, "another claim", func() bool {
		_, now := owners()
		return len(now) > 0
	})
	c.Bookies[0].Resume()
	c.Bookies[1].Resume()
	<-done
	require.LessOrEqual(t, strings.Count(heir.CLI().OK("read", topic), "once"), 1)
}
