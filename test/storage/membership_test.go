package storage

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

func TestPlacementFollowsRacksAndFreeSpace(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 0)
	cramped := c.addBookie("--rack", "a", "--disk-limit", "4MiB")
	for _, rack := range []string{"a", "b", "b"} {
		c.addBookie("--rack", rack)
	}
	racks := map[string]string{}
	for _, b := range rig.Object[[]listedBookie](c.cli, "bookie", "list") {
		racks[b.ID] = b.Rack
	}
	topic := c.newTopic("t", "--quorum", "2/2/2", "--roll-entries", "1")
	topic.write(40)
	topic.roll()
	old := topic.ledgers()
	require.Len(t, old, 40)
	for _, l := range old {
		require.Len(t, l.Bookies, 2)
		require.ElementsMatch(t, []string{"a", "b"}, []string{racks[l.Bookies[0]], racks[l.Bookies[1]]})
	}
	require.Less(t, c.listed(cramped).Ledgers, 5, "an even share would be 20")

	newcomer := c.addBookie("--rack", "c")
	topic.setPolicy("--quorum", "3/3/2")
	topic.write(1)
	require.Contains(t, topic.lastLedger().Bookies, newcomer.id)
	c.requireNoCopying()
	require.Equal(t, old, rig.Object[[]ledger](c.cli, "topic", "ledgers", "t")[:len(old)])
	require.Equal(t, 1, c.listed(newcomer).Ledgers)
	topic.verify()
}

func TestALostBookieIsRepairedAfterTheDelay(t *testing.T) {
	t.Parallel()
	const delay = 4 * time.Second
	flags := []string{"--repair-delay", delay.String()}
	c := newCluster(t, 3, flags...)
	c.addBroker(flags...)
	closed, idle, offloaded := c.newTopic("closed", "--roll-entries", "2"), c.newTopic("idle"), c.newTopic("offloaded")
	// Balancing would close the idle topic's ledger.
	rig.Await(t, "both brokers to have a topic", func() bool { return closed.owner() != idle.owner() || idle.owner() != offloaded.owner() })
	closed.size = 64 << 10
	closed.write(100)
	idle.write(10)
	offloaded.write(10)

	// All that the offloaded topic leaves on the bookies is its cursor ledger, without which it cannot be loaded.
	c.cli.OK("offload", "policy", "set", "--default", "--after-age", "unlimited")
	c.cli.OK("store", "add", "archive", "file://"+t.TempDir())
	c.cli.OK("offload", "policy", "set", "offloaded", "--keep-local", "0s")
	c.cli.OK("offload", "run", "offloaded", "--wait")
	lost, spare := c.bookies[0], c.addBookie()
	require.Equal(t, len(closed.ledgers())+len(idle.ledgers())+1, c.listed(lost).Ledgers)
	require.Equal(t, "open", idle.lastLedger().State)

	killed := time.Now()
	lost.Kill()
	rig.Await(t, "the repair to start", func() bool { return c.repaired() > 0 })
	require.Greater(t, time.Since(killed), delay)
	rig.Await(t, "the repair to end", func() bool { return c.listed(lost).Ledgers == 0 })
	require.Zero(t, c.status().UnderReplicated)
	for _, broker := range c.brokers {
		require.Positive(t, metric(t, broker, repairedBytes), "each broker should do a part")
	}
	for _, l := range slices.Concat(closed.ledgers(), idle.ledgers()) {
		require.Empty(t, l.Store)
	}
	c.readFromAlone(spare, closed, idle, offloaded)
}

func TestAnOffloadedLedgerThatCannotBeRepairedLeavesTheBookies(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, "--repair-delay", "1s")
	topic := c.newTopic("t")
	topic.write(10)
	c.cli.OK("store", "add", "archive", "file://"+t.TempDir())
	c.cli.OK("offload", "run", "t", "--wait")
	require.Len(t, topic.lastLedger().Bookies, 3)

	c.bookies[0].Stop()
	rig.Await(t, "the copies to be dropped", func() bool { return len(topic.lastLedger().Bookies) == 0 })
	c.readWithout(nil, topic)
}

func TestALedgerWhoseSegmentIsGoneStaysOnTheBookies(t *testing.T) {
	t.Parallel()
	c, store := newCluster(t, 3), t.TempDir()
	c.cli.OK("store", "add", "archive", "file://"+store)
	lost, kept := c.newTopic("lost"), c.newTopic("kept")
	for _, topic := range []*topic{lost, kept} {
		topic.write(10)
		c.cli.OK("offload", "run", topic.name, "--wait")
	}
	segments, err := filepath.Glob(filepath.Join(store, "*/segments/public/default/lost/*/0/*.seg"))
	require.NoError(t, err)
	require.Len(t, segments, 1)
	require.NoError(t, os.Remove(segments[0]))

	requireFailure(t, c.cli.Run("bookie", "drain", c.bookies[0].id), 1, "add a bookie")
	rig.Await(t, "the other's copies to be dropped", func() bool { return len(kept.lastLedger().Bookies) == 0 })
	requireFailure(t, c.cli.Run("bookie", "drain", c.bookies[0].id), 1, "add a bookie")
	require.Len(t, lost.lastLedger().Bookies, 3)
	c.readWithout(nil, lost, kept)
}
