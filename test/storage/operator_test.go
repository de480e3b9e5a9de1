//go:build integration

package storage

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

type drain struct {
	ID, Outcome string
	Ledgers     int
	LedgersLeft int `json:"ledgers_left"`
	Stuck       []struct {
		Topic, Reason string
		Ledger        int64
	}
}

func TestIntegrationDrainWhileProducing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	topic, idle, leaving := c.newTopic("t", "--roll-entries", "200"), c.newTopic("idle"), c.bookies[0]
	idle.write(10)
	load := topic.flow()
	rig.Await(t, "some ledgers", func() bool { return len(topic.ledgers()) > 2 })
	c.addBookie()

	result := c.cli.Run("bookie", "drain", leaving.BookieAddr)
	require.Zero(t, result.Code, result.Stderr)
	require.Contains(t, result.Stdout, "can be switched off")
	require.Regexp(t, `^(Draining bookie `+leaving.id+`: \d+ ledgers? left\n)+$`, result.Stderr, "no bar belongs in a file")
	load.advance()
	require.Regexp(t, leaving.id+` +\S+ +drained +- +0 `, c.cli.OK("cluster", "status"))

	leaving.Kill()
	load.advance()
	load.stop()
	require.Zero(t, c.status().UnderReplicated)
	c.requireCopies(3, topic, idle)
}

func TestIntegrationADrainWithNowhereToGoNamesTheLedgers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	topic, leaving := c.newTopic("t", "--roll-entries", "10"), c.bookies[0]
	topic.write(25)
	requireFailure(t, c.cli.Run("bookie", "drain", "nobody"), 1, "nobody", "bookie list")

	asText := c.cli.Start("bookie", "drain", leaving.id[:8])
	result := c.cli.Run("bookie", "drain", leaving.id, "-o", "json")
	requireFailure(t, result, 1, "3 of the ledgers", "add a bookie")
	requireFailure(t, asText.Wait(), 1, "3 of the ledgers")
	stuck := rig.Decode[drain](t, result.Stdout)[0]
	require.Equal(t, "stuck", stuck.Outcome)
	require.Len(t, stuck.Stuck, 3)
	for i, l := range topic.ledgers() {
		require.Equal(t, l.Ledger, stuck.Stuck[i].Ledger)
		require.Equal(t, "public/default/t", stuck.Stuck[i].Topic)
		require.Regexp(t, fmt.Sprintf(`public/default/t +0 +%d +it needs 3 copies`, l.Ledger), asText.Stdout())
	}
	require.Equal(t, listedBookie{ID: leaving.id, Address: leaving.BookieAddr, State: "draining", Ledgers: 3}, c.listed(leaving))
	require.Contains(t, rig.Object[[]listedBookie](c.cli, "bookie", "list"), c.listed(leaving))
	topic.write(10)
	require.Contains(t, topic.lastLedger().Bookies, leaving.id, "a drain should never cost a copy")

	require.Equal(t, "cancelled", rig.Object[drain](c.cli, "bookie", "drain", leaving.id, "--cancel").Outcome)
	require.Equal(t, "writable", c.listed(leaving).State)

	requireFailure(t, c.cli.Run("bookie", "drain", leaving.id), 1, "goes on")
	spare := c.addBookie()
	c.awaitState(leaving, "drained")
	c.readFromAlone(spare, topic)
}

func TestIntegrationDrainingADeadBookieSkipsTheDelay(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, "--repair-delay", "1h")
	topic, dead := c.newTopic("t", "--roll-entries", "10"), c.bookies[0]
	topic.write(25)
	spare := c.addBookie()
	dead.Kill()
	c.awaitState(dead, "down")

	done := rig.Object[drain](c.cli, "bookie", "drain", dead.id)
	require.Equal(t, "removed", done.Outcome)
	require.Equal(t, []int{3, 0}, []int{done.Ledgers, done.LedgersLeft})
	require.Zero(t, c.listed(dead))
	c.readFromAlone(spare, topic)
}

func TestIntegrationAcceptingALoss(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	gone := slices.Clone(c.bookies)
	topic := c.newTopic("t", "--quorum", "2/2/2")
	topic.write(5)
	require.Equal(t, "Nothing of public/default/t was lost.\n", c.cli.OK("topic", "recover", "t", "--accept-loss"))
	topic.verify()

	// Of three ledgers, only the second has a copy on the bookie that survives.
	survivor := c.addBookie()
	topic.setPolicy("--quorum", "3/3/2")
	topic.write(5)
	topic.roll()
	survivor.Stop()
	c.awaitState(survivor, "down")
	topic.setPolicy("--quorum", "2/2/2")
	topic.write(5)
	ledgers := topic.ledgers()
	require.Len(t, ledgers, 3)
	require.Equal(t, "open", ledgers[2].State)
	c.brokers[0].Kill()
	for _, b := range gone {
		b.Kill()
	}
	survivor.Start()
	c.brokers[0].Start()
	c.addBookie()
	for _, b := range gone {
		c.awaitState(b, "down")
	}

	topic.requireRefusal(2*time.Second, gone[0].id, gone[1].id, "topic recover --accept-loss")
	requireFailure(t, c.cli.Run("topic", "recover", "t"), 2, "for good", "--accept-loss")
	report := c.cli.OK("topic", "recover", "t", "--accept-loss")
	require.Regexp(t, fmt.Sprintf(`^PARTITION +LEDGER +LOST\n0 +%d +entries 0 to 4\n0 +%d +any entries from 0 on`, ledgers[0].Ledger, ledgers[2].Ledger), report)
	topic.receipts = slices.DeleteFunc(topic.receipts, func(r receipt) bool { return r.id.Ledger != ledgers[1].Ledger })
	topic.write(5)
	topic.verify()
	require.JSONEq(t, `{"topic": "public/default/t", "losses": []}`, c.cli.OK("topic", "recover", "t", "--accept-loss", "-o", "json"))

	for _, b := range gone { // their return must not change what was decided
		b.Start()
	}
	c.readWithout(nil, topic)
}

// New messages take the offsets of those that were lost from the end, which a cursor may have acknowledged.
func TestIntegrationACursorThatOutlivesLostMessagesSkipsNoNewOne(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	gone := c.bookies[0]
	topic := c.newTopic("t", "--quorum", "1/1/1")
	topic.write(5)
	c.addBookie()
	topic.setPolicy("--quorum", "2/2/2")
	c.cli.OK("consume", "t", "--subscription", "s", "--count", "5")
	c.brokers[0].Kill()
	gone.Kill()
	c.brokers[0].Start()
	c.addBookie()
	c.awaitState(gone, "down")
	require.NotContains(t, c.cli.OK("topic", "recover", "t", "--accept-loss"), "start over")

	topic.write(7)
	c.brokers[0].Kill()
	c.brokers[0].Start()
	require.Equal(t, c.cli.OK("read", "t"), c.cli.OK("consume", "t", "--subscription", "s", "--count", "7", "--idle-exit", "10s"))
}
