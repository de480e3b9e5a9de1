package bench

import (
	"io"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/internal/bench/launch"
)

// TopicsReport is the outcome of [Topics].
type TopicsReport struct {
	Quorum   string         `json:"quorum"`
	PerTopic int            `json:"partitions_per_topic"`
	Serving  ServingResult  `json:"serving"`
	Takeover TakeoverResult `json:"failover"`
	Met      bool           `json:"met"`
}

// ServingResult describes one broker with many partitions.
type ServingResult struct {
	Partitions int `json:"partitions"`
	// Seconds is the time to create them, and to write, consume and durably acknowledge a message in each.
	Seconds float64 `json:"seconds"`
	// Peak is the most resident memory that the broker had, and Settled what it had after IdleSeconds.
	Peak        int64   `json:"peak_bytes"`
	Settled     int64   `json:"settled_bytes"`
	IdleSeconds float64 `json:"idle_seconds"`
	// IdleCores is the broker's CPU time per second in the second half of that time.
	IdleCores float64 `json:"idle_cores"`
	// Target is the most that Peak may be.
	Target int64 `json:"target_bytes"`
	Met    bool  `json:"met"`
}

// TakeoverResult describes the kill -9 of a broker with many partitions.
type TakeoverResult struct {
	// Partitions is how many the killed broker owned, each with an open ledger, and HeirPartitions how many the other did.
	Partitions     int `json:"partitions"`
	HeirPartitions int `json:"heir_partitions"`
	// Seconds runs from the kill until all of both have acknowledged a new write, and
	// ConsumedSeconds until that is also consumed and durably acknowledged.
	Seconds         float64 `json:"seconds"`
	ConsumedSeconds float64 `json:"consumed_seconds"`
	// Target is what Seconds must stay under.
	Target float64 `json:"target_seconds"`
	Met    bool    `json:"met"`
}

// WriteTable writes the report for people.
func (r TopicsReport) WriteTable(w io.Writer) error {
	var t table
	s, f := r.Serving, r.Takeover
	t.row("cluster", "etcd, %d bookies and the brokers, each a process (quorum %s)", launch.Bookies, r.Quorum)
	t.row("topics", "of up to %d partitions, each with a producer and an exclusive consumer attached", r.PerTopic)
	t.row("one broker", "%s partitions created, written, consumed and acknowledged in %.1f s", humanize.Comma(int64(s.Partitions)), s.Seconds)
	t.row("memory", "peak %d MiB, and %d MiB after %g idle s (target: peak within %d MiB): %s", s.Peak>>20, s.Settled>>20, s.IdleSeconds, s.Target>>20, verdict(s.Met))
	t.row("idle CPU", "%.1f%% of a core", 100*s.IdleCores)
	t.row("killed", "a broker with %s partitions and their open ledgers; the other had %s", humanize.Comma(int64(f.Partitions)), humanize.Comma(int64(f.HeirPartitions)))
	t.row("failover", "each acknowledged a new write within %.2f s (target: under %g s): %s", f.Seconds, f.Target, verdict(f.Met))
	t.row("consumed", "all of those, with durable acks, within %.2f s", f.ConsumedSeconds)
	return t.writeTo(w)
}
