package storage

import (
	"slices"
	"testing"
	"time"

	"github.com/varve/varve/test/internal/rig"
)

// aftermath is how long the load goes on after a fault: past the end of the bookie's lease.
const aftermath = 6 * time.Second

// BenchmarkPause reports the longest gap between acknowledgements when a bookie of a 3/2/2
// ledger fails under a steady load. Each round has a new cluster with default settings.
//
//	go test ./test/storage -run '^$' -bench Pause -benchtime 5x
func BenchmarkPause(b *testing.B) {
	for _, fault := range faults {
		for _, size := range []struct {
			name    string
			bookies int
		}{{"spare", 4}, {"no-spare", 3}} {
			b.Run(fault.name+"/"+size.name, func(b *testing.B) {
				var pauses []float64
				for b.Loop() {
					pauses = append(pauses, longestPause(b, size.bookies, fault.strike).Seconds()*1000)
				}
				slices.Sort(pauses)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(pauses[len(pauses)/2], "median-pause-ms")
				b.ReportMetric(pauses[len(pauses)-1], "max-pause-ms")
			})
		}
	}
}

func longestPause(b *testing.B, bookies int, strike func(*rig.Process)) (longest time.Duration) {
	c := newCluster(b, 0)
	for range bookies {
		c.join(c.newServer("bookie"))
	}
	topic := c.newTopic("t", "--quorum", "3/2/2")
	topic.size = 1 << 10
	load := topic.flow()
	victim := c.bookie(topic.lastLedger().Bookies[0])
	strike(victim.Process)
	time.Sleep(aftermath)
	load.advance()
	load.stop()
	topic.verify()

	for i := 1; i < len(topic.receipts); i++ {
		longest = max(longest, topic.receipts[i].at.Sub(topic.receipts[i-1].at))
	}
	for _, bookie := range c.bookies { // the next round should have the machine to itself
		bookie.Kill()
	}
	c.brokers[0].Kill()
	c.meta.Kill()
	return longest
}
