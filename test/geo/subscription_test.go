//go:build integration

package geo

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/test/internal/rig"
)

func (m *mesh) testMovingConsumer(t *testing.T) {
	const subscription, batches = "invoices", 5
	const phase = batches * partitions * perBatch // the messages of one write
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	b := m.create(t, m.west, billing, 0)
	m.west.ok(t, "subscription", "create", billing, subscription, "--replicated", "--from", "earliest")
	attach := func(s *site) (*client.Client, *client.Consumer) {
		c := s.connect(t)
		consumer, err := c.NewConsumer(ctx, billing, client.ConsumerConfig{Subscription: subscription})
		require.NoError(t, err)
		return c, consumer
	}
	conn, consumer := attach(m.west)
	take := func(n int, ack func(value string) bool) {
		for range n {
			d, err := consumer.Next(ctx)
			require.NoError(t, err)
			if ack(string(d.Value)) {
				require.NoError(t, consumer.Ack(d))
			}
		}
		require.NoError(t, consumer.Flush(ctx))
	}

	// Each of the two clusters holds its own messages before the other's. The consumer acknowledges
	// all that west has while east's are still cut off, and east hears of that.
	m.east.link(m.west, (*nettest.Proxy).Sever)
	b.write(t, m.east, batches)
	b.write(t, m.west, batches)
	done, pending := map[string]bool{}, map[string]bool{}
	take(partitions*perBatch+phase, func(value string) bool { done[value] = true; return true })
	m.east.link(m.west, (*nettest.Proxy).Heal)
	m.east.awaitDrained(t, billing, m.west)

	// Of the rest it leaves the middle message of each batch, with acknowledged ones on both sides.
	b.write(t, m.west, batches)
	take(2*phase, func(value string) bool {
		if _, number := parse(t, value); number%perBatch == 1 {
			pending[value] = true
		}
		return !pending[value]
	})
	m.west.awaitDrained(t, billing, m.east)
	rig.Await(t, "the progress to reach east", func() bool {
		s, exists := m.east.stats(t, billing).Subscriptions[subscription]
		return exists && s.Backlog <= 2*phase
	})

	m.west.kill(0)
	_ = conn.Close() // its cluster is gone
	_, consumer = attach(m.east)
	require.Len(t, pending, 2*phase/perBatch)
	b.write(t, m.east, 1) // which ends each partition
	for ends := partitions; ends > 0; {
		take(1, func(value string) bool {
			require.False(t, done[value], "%q is repeated, though it is before the oldest unacknowledged message", value)
			delete(pending, value)
			if origin, number := parse(t, value); origin == m.east.name && number == b.messages(m.east, 0)-1 {
				ends--
			}
			return true
		})
	}
	require.Empty(t, pending, "these were skipped")

	m.west.brokers[0].Start()
	for _, s := range m.others(m.east) {
		rig.Await(t, "east's progress to reach "+s.name, func() bool {
			progress, exists := s.stats(t, billing).Subscriptions[subscription]
			return exists && progress.Backlog == 0
		})
	}
}
