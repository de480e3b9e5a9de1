package storage

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/test/internal/rig"
)

var faults = []struct {
	name   string
	strike func(*rig.Process)
}{{"killed", (*rig.Process).Kill}, {"frozen", (*rig.Process).Pause}}

func TestASpareTakesAFailedBookiesSeat(t *testing.T) {
	t.Parallel()
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 4)
			topic := c.newTopic("t", "--quorum", "3/2/2") // so that every seat is needed
			load := topic.flow()
			before := topic.lastLedger()
			require.Len(t, before.Bookies, 3)

			fault.strike(c.bookie(before.Bookies[0]).Process)
			load.advance()
			load.stop()
			after := topic.ledgers()[0]
			require.Equal(t, "open", after.State)
			require.ElementsMatch(t, idsOf(c.bookies...), after.Bookies, "the ledger should have a second fragment")
			c.readWithout(nil, topic)
		})
	}
}

func TestABookieAndTheBrokerFailTogether(t *testing.T) {
	t.Parallel()
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 4)
			topic := c.newTopic("t", "--quorum", "3/2/2")
			load := topic.flow()
			victim := c.bookie(topic.lastLedger().Bookies[0])

			fault.strike(victim.Process)
			c.brokers[0].Crash()
			load.advance()
			c.awaitState(victim, "down")
			c.brokers[0].Crash()
			load.advance()
			load.stop()
			require.NotContains(t, topic.lastLedger().Bookies, victim.id)
			topic.verify()
		})
	}
}

func TestThreeBookiesWithOneDown(t *testing.T) {
	t.Parallel()
	for _, quorum := range []struct {
		name, flag string
		w          int
	}{{"3-3-2", "3/3/2", 3}, {"3-2-2", "3/2/2", 2}} {
		t.Run(quorum.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3)
			topic, broker, away := c.newTopic("t", "--quorum", quorum.flag, "--roll-entries", "20"), c.brokers[0], c.bookies[0]
			topic.write(100)
			topic.roll()
			certainlyHas := metric(t, broker, publishedBytes)
			topic.write(1)
			mayHave := metric(t, broker, publishedBytes)

			away.Kill()
			ledgers := len(topic.ledgers())
			topic.write(50)
			require.GreaterOrEqual(t, len(topic.ledgers()), ledgers+2)
			require.Positive(t, rig.Object[clusterStatus](c.cli, "cluster", "status").UnderReplicated)
			published := metric(t, broker, publishedBytes)

			away.Start()
			c.awaitFullReplication()
			require.LessOrEqual(t, c.repaired(), published-certainlyHas, "only what it missed should be copied")
			if quorum.w == 3 {
				rig.Await(t, "what it missed to be counted", func() bool { return c.repaired() >= published-mayHave })
			}
			c.requireCopies(quorum.w, topic)
		})
	}
}

func TestWithTooFewBookiesProducersFailAndThenResume(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	topic := c.newTopic("t")
	patient := topic.flow()
	c.bookies[0].Kill()
	c.bookies[1].Kill()
	topic.requireRefusal(5*time.Second, "too few bookies", c.bookies[0].id, c.bookies[1].id, "Start")

	c.bookies[0].Start()
	patient.advance()
	patient.stop()
	topic.write(5)
	c.bookies[1].Start()
	c.awaitFullReplication()
	c.requireCopies(3, topic)
}

func TestAFrozenBrokerAcknowledgesNothingAfterATakeOver(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, shortLease...)
	topic, old := c.newTopic("t"), c.brokers[0]
	load := topic.flow() // it goes on sending to the frozen broker
	successor := c.addBroker()
	old.Pause()

	topic.start(successor.Addr, 20, topic.oneByOne).wait()
	taken := rig.Object[[]ledger](successor.CLI(), "topic", "ledgers", "t")[0]
	require.Equal(t, "closed", taken.State)

	old.Resume()
	load.advance()
	load.stop()
	require.Equal(t, taken, topic.ledgers()[0])
	topic.verify()
}

// addBookieBehindProxy binds a bookie to another loopback address than the one it advertises, where the proxy is.
func (c *cluster) addBookieBehindProxy() (*bookie, *nettest.Proxy) {
	server := c.newServer("bookie", shortLease...)
	host, port, err := net.SplitHostPort(server.BookieAddr)
	require.NoError(c.t, err)
	hidden := net.JoinHostPort("127.0.0.2", port)
	if l, err := net.Listen("tcp", hidden); err == nil {
		require.NoError(c.t, l.Close())
	} else { // macOS has only the one IPv4 loopback address
		hidden = net.JoinHostPort("::1", port)
	}
	setFlags(server, "--bookie-listen", hidden, "--advertise", host)
	proxy := nettest.NewProxyAt(c.t, server.BookieAddr, hidden)
	return c.join(server), proxy
}
