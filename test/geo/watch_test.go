//go:build integration

package geo

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

// stats is what `topic stats` prints.
type stats struct {
	Messages      int
	Partitions    []partitionStats
	Subscriptions map[string]struct{ Backlog int }
	Remotes       map[string]remoteStats
}

type partitionStats struct {
	Owner   string
	Remotes map[string]remoteStats
}

type remoteStats struct {
	Backlog   int
	LagMillis int `json:"lag_millis"`
	Error     string
	Trimmed   int
}

func (s *site) stats(t *testing.T, topic string) stats {
	t.Helper()
	return rig.Decode[stats](t, s.ok(t, "topic", "stats", topic, "-o", "json"))[0]
}

func sample(name string, remote *site) string {
	return fmt.Sprintf("varve_replication_%s{remote=%q}", name, remote.name)
}

// metric sums up a site's samples of a replication metric for a remote, which must exist. It connects no client, and loads no partition.
func (s *site) metric(t *testing.T, name string, remote *site) (sum float64) {
	t.Helper()
	found := false
	for _, b := range s.brokers {
		value, ok := b.Metrics()[sample(name, remote)]
		sum, found = sum+value, found || ok
	}
	require.True(t, found, "%s has no %s", s.name, sample(name, remote))
	return sum
}

// lastFailure returns when replication to a remote last failed, if that was with a gRPC code.
func (s *site) lastFailure(code string, remote *site) (seconds float64) {
	for _, b := range s.brokers {
		seconds = max(seconds, b.Metrics()[fmt.Sprintf("varve_replication_last_error_timestamp_seconds{code=%q,remote=%q}", code, remote.name)])
	}
	return seconds
}

// awaitDrained waits until a topic has nothing more for some remotes, and no error.
func (s *site) awaitDrained(t *testing.T, topic string, remotes ...*site) {
	t.Helper()
	for _, to := range remotes {
		rig.Await(t, fmt.Sprintf("%s to have sent all of %s to %s", s.name, topic, to.name), func() bool {
			remote, listed := s.stats(t, topic).Remotes[to.name]
			return listed && remote == remoteStats{}
		})
	}
}

// awaitSettled waits until no site has anything of a topic to send.
func (m *mesh) awaitSettled(t *testing.T, topic string) {
	t.Helper()
	for _, s := range m.sites {
		s.awaitDrained(t, topic, m.others(s)...)
	}
}
