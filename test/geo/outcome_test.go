//go:build integration

package geo

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/test/internal/rig"
)

func (m *mesh) testFirstMessages(t *testing.T) {
	m.create(t, m.east, orders, 100)
	for _, s := range m.sites {
		require.Len(t, s.stats(t, orders).Partitions, partitions, s.name)
	}

	const notes = namespace + "/notes"
	m.south.feed(t, "stays\n", "produce", notes, "--local")
	m.south.feed(t, "travels\n", "produce", notes)
	m.south.awaitDrained(t, notes, m.east, m.west)
	type line struct{ Value, Origin string }
	for s, want := range map[*site][]line{m.south: {{"stays", ""}, {"travels", ""}}, m.east: {{"travels", "south"}}, m.west: {{"travels", "south"}}} {
		require.Equal(t, want, rig.Decode[line](t, s.ok(t, "read", notes, "-o", "json")), s.name)
	}
}

func (m *mesh) testSilence(t *testing.T) {
	const (
		// span is longer than the pause between two attempts, and than that between two reports of a subscription's progress.
		span = 2500 * time.Millisecond
		// ping is the size of an HTTP/2 ping and its answer, each in a TLS record.
		ping = 2 * (17 + 22)
	)
	carried := func() map[string]int {
		all := map[string]int{}
		m.eachLink(func(p *nettest.Proxy) {
			for conn, bytes := range p.Carried() {
				all[fmt.Sprint(p.Addr(), conn)] = bytes
			}
		})
		return all
	}
	before, since := carried(), time.Now()
	require.GreaterOrEqual(t, len(before), 6)
	rig.Await(t, "a span in which no connection is made, and none carries more than a ping", func() bool {
		at, now := time.Now(), carried()
		for conn, bytes := range now {
			if earlier, known := before[conn]; !known || bytes-earlier > ping {
				before, since = now, time.Now()
				return false
			}
		}
		return at.Sub(since) > span
	})
}

func (m *mesh) testContents(t *testing.T) {
	for _, b := range m.books {
		for _, s := range m.sites {
			b.requireHeld(t, s)
		}
	}
}

func (m *mesh) testSecrecy(t *testing.T) {
	shown := map[string]string{}
	for _, s := range m.sites {
		shown["the logs of "+s.name] = s.oldLogs
		for _, b := range s.brokers {
			shown["the logs of "+s.name] += b.Stdout() + b.Stderr()
		}
	}
	for _, s := range []*site{m.east, m.west} {
		require.Contains(t, shown["the logs of "+s.name], "cannot replicate")
		for _, line := range []string{"remote list", "cluster status", "tenant list", "policy get " + namespace, "topic stats " + orders, "topic why " + orders} {
			shown[line+" in "+s.name] = s.ok(t, strings.Fields(line)...) + s.ok(t, strings.Fields(line+" -o json")...)
		}
		shown["the metrics of "+s.name] = fmt.Sprint(s.brokers[0].Metrics())
		south := s.links[m.south][0].Addr()
		require.Contains(t, shown["remote list in "+s.name], south)
		s.ok(t, "offload", "run", billing, "--wait")
		rig.Await(t, "a catalog with the remotes of "+s.name, func() bool {
			shown["the store of "+s.name] = rig.ContentOf(t, s.store)
			return strings.Contains(shown["the store of "+s.name], south)
		})
	}
	for place, text := range shown {
		for name, secret := range m.secrets {
			if strings.Contains(text, secret) {
				t.Errorf("%s is in %s", name, place)
			}
		}
	}
}
