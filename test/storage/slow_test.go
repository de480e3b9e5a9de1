//go:build integration

package storage

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/test/internal/rig"
)

func TestIntegrationASlowBookieAtFullLoad(t *testing.T) {
	t.Parallel()
	const memory, delay = 128 << 20, 5 * time.Second
	limits := budget.ForBroker(budget.Usable(memory))
	shares := map[string]int64{"publish": limits.Publish, "tail_cache": limits.TailCache, "read": limits.Read, "background": limits.Background}
	c := newCluster(t, 2, "--memory", "128MiB")
	_, proxy := c.addBookieBehindProxy()
	topic := c.newTopic("t", "--roll-size", "32MiB")
	short := c.newTopic("short", "--roll-entries", "1")
	short.write(200) // so many ledgers that a time-out for each would outlast a client's patience
	topic.size = 16 << 10
	topic.write(10)
	require.Len(t, topic.lastLedger().Bookies, 3)

	proxy.Delay(delay)
	began, peaks := time.Now(), map[string]float64{}
	flood := topic.start(c.cli.Server, memory/topic.size, atFullSpeed)
	rig.Await(t, "as much as the whole budget to be published", func() bool {
		samples := c.brokers[0].Metrics()
		for share := range shares {
			name := `varve_memory_used_bytes{share="` + share + `"}`
			require.Contains(t, samples, name)
			peaks[share] = max(peaks[share], samples[name])
		}
		require.Less(t, metric(t, c.brokers[0], "go_memstats_heap_inuse_bytes"), int64(memory), "the heap also holds what no share counts")
		return flood.over()
	})
	require.Positive(t, peaks["publish"], "the samples should have caught entries in flight")
	for share, limit := range shares {
		require.LessOrEqual(t, peaks[share], float64(limit), share)
	}
	rig.Await(t, "the late entries to arrive amid new ones", func() bool {
		topic.write(1)
		return time.Since(began) > delay+time.Second
	})
	require.Positive(t, c.status().UnderReplicated)

	proxy.Delay(0)
	c.awaitFullReplication()
	c.requireCopies(3, topic, short)
}
