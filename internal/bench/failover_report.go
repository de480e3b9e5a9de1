package bench

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/internal/bench/launch"
)

// FailoverReport is the outcome of [Failover].
type FailoverReport struct {
	Brokers int     `json:"brokers"`
	Quorum  string  `json:"quorum"`
	Lease   float64 `json:"lease_ms"`
	Rate    int     `json:"rate"`
	Size    int     `json:"message_size"`
	Rounds  int     `json:"rounds"`
	// Messages counts those sent, each of which was consumed, and read again at the end.
	Messages int64            `json:"messages"`
	Results  []FailoverResult `json:"results"`
	Met      bool             `json:"met"`
}

// FailoverResult holds, for one event, the spread of each round's longest gap in milliseconds.
type FailoverResult struct {
	// Event is "undisturbed", "unload", "SIGTERM", "SIGKILL" or "SIGSTOP".
	Event string `json:"event"`
	// Acknowledgements are the producer's. Deliveries and DurableAcks are the consumer's.
	Acknowledgements Spread `json:"acknowledgement_gap_ms"`
	Deliveries       Spread `json:"delivery_gap_ms"`
	DurableAcks      Spread `json:"durable_ack_gap_ms"`
	// Target is what every gap of every round must stay under. "undisturbed" has none.
	Target float64 `json:"target_ms,omitempty"`
	Met    bool    `json:"met"`
}

// newFailoverReport takes gaps by event, then by round.
func newFailoverReport(cfg FailoverConfig, messages int64, events []event, measured [][]gaps) FailoverReport {
	report := FailoverReport{
		Brokers: cfg.Brokers, Quorum: launch.Quorum, Lease: millis(cfg.Lease), Rate: cfg.Rate, Size: defaultSize,
		Rounds: cfg.Rounds, Messages: messages, Met: true,
	}
	for i, e := range events {
		var acknowledged, delivered, durable []float64
		for _, g := range measured[i] {
			acknowledged, delivered, durable = append(acknowledged, g.acknowledged), append(delivered, g.delivered), append(durable, g.durable)
		}
		r := FailoverResult{Event: e.name, Acknowledgements: spreadOf(acknowledged), Deliveries: spreadOf(delivered), DurableAcks: spreadOf(durable), Target: millis(e.target)}
		r.Met = e.target == 0 || max(r.Acknowledgements.Max, r.Deliveries.Max, r.DurableAcks.Max) < r.Target
		report.Results, report.Met = append(report.Results, r), report.Met && r.Met
	}
	return report
}

// WriteTable writes the report for people.
func (r FailoverReport) WriteTable(w io.Writer) error {
	var t table
	t.row("cluster", "etcd, %d bookies and %d brokers, each a process (quorum %s, lease %g s)", launch.Bookies, r.Brokers, r.Quorum, r.Lease/1000)
	t.row("load", "%s messages/s of %s to one partition, with an exclusive consumer", humanize.Comma(int64(r.Rate)), humanize.IBytes(uint64(r.Size)))
	t.row("messages", "%s, each stored and consumed once and in order", humanize.Comma(r.Messages))
	t.row("rounds", "%d; below, the median and the worst of their longest gaps in ms", r.Rounds)
	gap := func(s Spread) string { return fmt.Sprintf("%.0f, %.0f", s.Median, s.Max) }
	rows := [][]string{{"event", "acknowledgements", "deliveries", "durable acks", "target"}}
	for _, x := range r.Results {
		target := "-"
		if x.Target > 0 {
			target = fmt.Sprintf("worst under %.0f: %s", x.Target, verdict(x.Met))
		}
		rows = append(rows, []string{x.Event, gap(x.Acknowledgements), gap(x.Deliveries), gap(x.DurableAcks), target})
	}
	t.grid(rows)
	return t.writeTo(w)
}
