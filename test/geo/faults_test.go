//go:build integration

package geo

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/test/internal/rig"
)

func (m *mesh) testCutLinks(t *testing.T) {
	b := m.books[orders]
	b.write(t, m.west, 1)
	m.awaitSettled(t, orders)
	held := m.south.stats(t, orders).Messages

	// Confirmations are lost first, so the remotes have more than their senders know of.
	m.eachLink((*nettest.Proxy).Mute)
	stop := b.steady(t, m.east, m.west)
	m.awaitUnconfirmed(t, m.east, m.west)
	rig.Await(t, "south to store what it cannot confirm", func() bool { return m.south.stats(t, orders).Messages > held })
	m.eachLink((*nettest.Proxy).Sever)
	for _, from := range []*site{m.east, m.west} {
		for _, to := range m.others(from) {
			rig.Await(t, from.name+" to report its link to "+to.name, func() bool {
				remote := from.stats(t, orders).Remotes[to.name]
				return remote.Error != "" && remote.Backlog > 0 && remote.LagMillis > 0 && from.lastFailure("Unavailable", to) > 0
			})
			for _, name := range []string{"backlog_messages", "lag_seconds", "failing_partitions", "sent_messages_total", "sent_bytes_total"} {
				require.Positive(t, from.metric(t, name, to), "%s from %s to %s", name, from.name, to.name)
			}
		}
	}
	m.eachLink((*nettest.Proxy).Heal)
	m.awaitFullFlow(t, b)

	// Now it is entries that are lost on their way.
	m.eachLink((*nettest.Proxy).Freeze)
	m.awaitUnconfirmed(t, m.east, m.west)
	m.eachLink((*nettest.Proxy).Cut)
	m.eachLink((*nettest.Proxy).Thaw)
	m.awaitFullFlow(t, b)
	stop()
}

// awaitUnconfirmed waits, under a steady load, until some sites have more than a batch of each partition on the way to each remote.
func (m *mesh) awaitUnconfirmed(t *testing.T, sites ...*site) {
	t.Helper()
	for _, from := range sites {
		for _, to := range m.others(from) {
			rig.Await(t, "entries on their way from "+from.name+" to "+to.name, func() bool {
				return from.metric(t, "backlog_messages", to) > partitions*perBatch && from.metric(t, "unconfirmed_bytes", to) > 0
			})
		}
	}
}

// Each victim is a sender and a receiver, and dies with entries stored whose senders do not know that.
func (m *mesh) testKilledBrokers(t *testing.T) {
	b := m.books[orders]
	stop := b.steady(t, m.east, m.west)
	killMidStream := func(s *site, broker int) {
		m.eachLink((*nettest.Proxy).Mute)
		m.awaitUnconfirmed(t, m.east, m.west)
		s.kill(broker)
		m.eachLink((*nettest.Proxy).Cut)
	}

	owner := slices.Index(m.east.addrs(), m.east.stats(t, orders).Partitions[0].Owner)
	killMidStream(m.east, owner)
	m.awaitFullFlow(t, b) // through the broker that is left
	m.east.brokers[owner].Start()

	killMidStream(m.west, 0)
	b.awaitFlow(t, m.south, m.east)
	m.west.brokers[0].Start()
	m.awaitFullFlow(t, b)
	stop()
}

func (m *mesh) testQuota(t *testing.T) {
	b := m.books[orders]
	m.south.ok(t, "subscription", "create", orders, "idle", "--from", "earliest")
	stop := b.steady(t, m.east, m.west)
	for _, action := range []string{"refuse", "hold"} {
		m.south.ok(t, "policy", "set", orders, "--backlog-quota", "1KiB", "--backlog-action", action)
		m.awaitRejection(t, "quota")
		m.south.ok(t, "policy", "unset", orders, "--backlog-quota")
		m.awaitFullFlow(t, b)
	}
	stop()
	m.south.ok(t, "subscription", "delete", orders, "idle", "--yes")
}

func (m *mesh) testPermission(t *testing.T) {
	b, began := m.books[orders], time.Now()
	stop := b.steady(t, m.east, m.west)
	for _, role := range []string{m.east.name, m.west.name} {
		m.south.ok(t, "revoke", namespace, role, "replicate")
	}
	m.awaitRejection(t, "replicate")
	rig.Await(t, "the error's code", func() bool { return m.west.lastFailure("PermissionDenied", m.south) >= float64(began.Unix()) })
	for _, role := range []string{m.east.name, m.west.name} {
		m.south.ok(t, "grant", namespace, role, "replicate")
	}
	m.awaitFullFlow(t, b)
	stop()
}

// awaitRejection waits, under a steady load, until each partition of east and west says why south does not take its
// messages. South must then get no more, while the two go on between themselves.
func (m *mesh) awaitRejection(t *testing.T, why string) {
	t.Helper()
	for _, from := range []*site{m.east, m.west} {
		rig.Await(t, from.name+" to report south's "+why, func() bool {
			return !slices.ContainsFunc(from.stats(t, orders).Partitions, func(p partitionStats) bool {
				remote := p.Remotes[m.south.name]
				return !strings.Contains(remote.Error, why) || remote.Backlog == 0
			})
		})
	}
	held := m.south.stats(t, orders).Messages
	m.books[orders].awaitFlow(t, m.west, m.east)
	m.books[orders].awaitFlow(t, m.east, m.west)
	require.Equal(t, held, m.south.stats(t, orders).Messages)
}

func (m *mesh) testAbsentRemote(t *testing.T) {
	const messageSize = 64 << 10
	const batches = window/(partitions*perBatch*messageSize) + 1 // of each partition, to fill the window
	b, south := m.create(t, m.west, bulk, messageSize), m.south.brokers[0]
	for _, s := range m.others(m.south) {
		s.ok(t, "offload", "policy", "set", bulk, "--after-age", "unlimited") // so much would make the stores slow to search
	}
	// The partitions earn the right to have more than the whole window on their way, by sending a backlog over a long link.
	m.west.link(m.south, (*nettest.Proxy).Freeze)
	b.write(t, m.west, 2*batches)
	m.west.link(m.south, func(p *nettest.Proxy) {
		p.Delay(100 * time.Millisecond)
		p.Thaw()
	})
	m.west.awaitDrained(t, bulk, m.east, m.south)
	m.west.link(m.south, func(p *nettest.Proxy) { p.Delay(0) })

	south.Pause()
	var peak float64
	for range 3 {
		b.write(t, m.west, batches)
		m.west.awaitDrained(t, bulk, m.east)
		peak = max(peak, m.west.metric(t, "unconfirmed_bytes", m.south))
	}
	require.LessOrEqual(t, peak, float64(window))
	require.Greater(t, peak, float64(window/2), "the load did not come near the limit")
	require.Equal(t, 3*batches*partitions*perBatch, m.west.stats(t, bulk).Remotes[m.south.name].Backlog)

	m.south.kill(0)
	b.write(t, m.west, batches)
	m.west.awaitDrained(t, bulk, m.east)
	rig.Await(t, "the memory for a dead remote to be freed", func() bool { return m.west.metric(t, "unconfirmed_bytes", m.south) == 0 })
	south.Start()
	m.west.awaitDrained(t, bulk, m.south)
}

func (m *mesh) testOffloadedBacklog(t *testing.T) {
	const batches = 50
	const backlog = batches * partitions * perBatch
	b, west := m.books[orders], m.west.brokers[0]
	m.awaitSettled(t, orders)
	m.west.ok(t, "offload", "policy", "set", orders, "--keep-local", "0s")
	for _, to := range m.others(m.west) {
		m.west.link(to, (*nettest.Proxy).Sever)
	}
	b.write(t, m.west, batches)
	m.west.ok(t, "offload", "run", orders, "--wait")
	type ledger struct {
		Messages int
		Bookies  []string
	}
	onlyInStore := 0
	for _, l := range rig.Decode[[]ledger](t, m.west.ok(t, "topic", "ledgers", orders, "-o", "json"))[0] {
		if len(l.Bookies) == 0 {
			onlyInStore += l.Messages
		}
	}
	require.Equal(t, m.west.stats(t, orders).Messages, onlyInStore)

	// The restart empties the cache. From here on only metrics are asked for.
	m.west.kill(0)
	west.Start()
	for _, to := range m.others(m.west) {
		rig.Await(t, "west to find its backlog unasked", func() bool {
			return west.Metrics()[sample("backlog_messages", to)] >= backlog && m.west.metric(t, "lag_seconds", to) > 0
		})
	}
	m.eachLink((*nettest.Proxy).Heal)
	for _, from := range []*site{m.east, m.west} {
		for _, to := range m.others(from) {
			for _, name := range []string{"backlog_messages", "lag_seconds", "failing_partitions", "unconfirmed_bytes", "trimmed_messages_total"} {
				rig.Await(t, name+" from "+from.name+" to "+to.name+" to be zero", func() bool { return from.metric(t, name, to) == 0 })
			}
		}
	}
	for _, to := range m.others(m.west) {
		sent := m.west.metric(t, "sent_messages_total", to)
		require.Positive(t, sent, to.name)
		require.LessOrEqual(t, sent, float64(backlog), "what %s had was sent again", to.name)
	}
}
