package bench

import (
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
)

// Outcome holds a [Result] for publishing and one for consuming, whose latency is end to end,
// along with a time series and curves of latency by percentile.
type Outcome = load.Outcome

// RunReport is the outcome of [Run]. Latencies count from a message's send, or at a fixed
// rate from when it was due.
type RunReport struct {
	Started    time.Time `json:"started"`
	Topic      string    `json:"topic"`
	Partitions int       `json:"partitions"`
	// Quorum is the topic's, as E/W/A.
	Quorum    string `json:"quorum"`
	Producers int    `json:"producers"`
	Size      int    `json:"message_size"`
	// Rate and InFlight are as they were asked for: 0 is no limit.
	Rate          float64 `json:"rate"`
	InFlight      int     `json:"in_flight"`
	WarmupSeconds float64 `json:"warmup_seconds"`
	Type          string  `json:"type"`
	Subscriptions int     `json:"subscriptions"`
	Consumers     int     `json:"consumers"`
	Outcome
}

// fact is a line of a report.
type fact struct{ Name, Text string }

func factf(name, format string, args ...any) fact { return fact{name, fmt.Sprintf(format, args...)} }

// WriteTable writes the report for people.
func (r RunReport) WriteTable(w io.Writer) error {
	var t table
	for _, f := range r.facts() {
		t.row(f.Name, "%s", f.Text)
	}
	t.grid(r.figures())
	return t.writeTo(w)
}

func (r RunReport) facts() []fact {
	return append([]fact{
		factf("topic", topicFormat, r.Topic, r.Partitions, r.Quorum),
		factf("load", "%s a message, %s (producers %d)", humanize.IBytes(uint64(r.Size)), r.pace(), r.Producers),
		factf("consumers", "%d, %s (subscriptions %d)", r.Consumers, r.Type, r.Subscriptions),
		factf("messages", "%s (%s) in %.2f s, after a warm-up of %g s",
			humanize.Comma(r.Consume.Messages), humanize.Bytes(uint64(r.Consume.Bytes)), r.Consume.Seconds, r.WarmupSeconds),
		{"verified", "every message came once" + r.order()},
		{"latency", r.timing()},
	}, r.warnings()...)
}

func (r RunReport) pace() string {
	pace := "at full speed"
	if r.Rate > 0 {
		pace = humanize.Commaf(r.Rate) + " a second"
	}
	if r.InFlight > 0 {
		pace += fmt.Sprintf(", at most %d in flight each", r.InFlight)
	}
	return pace
}

func (r RunReport) order() string {
	switch r.Type {
	case client.Shared.String():
		return " and intact"
	case client.KeyShared.String():
		return ", intact and in its key's order"
	}
	return ", intact and in its partition's order"
}

func (r RunReport) timing() string {
	timing := "in ms, of each message"
	if r.TimedOneIn > 1 {
		timing = fmt.Sprintf("in ms, of 1 message in %d", r.TimedOneIn)
	}
	switch {
	case r.Rate > 0:
		return timing + ", from when it was due"
	case r.InFlight > 0:
		return timing + ", from the send"
	}
	return timing + ", from the send; mostly queueing, unless you give a --rate"
}

func (r RunReport) warnings() (warnings []fact) {
	if r.Unsent > 0 {
		warnings = append(warnings, factf("unsent", unsentFormat, humanize.Comma(r.Unsent)))
	} else if rate := r.Consume.MessagesPerSecond; rate < heldRate*r.Rate {
		warnings = append(warnings, factf("behind", "only %.0f%% of the rate was reached", 100*rate/r.Rate))
	}
	if r.HeldBack {
		warnings = append(warnings, fact{"held back", "producers had to wait for consumers that were far behind"})
	}
	if r.Foreign > 0 {
		warnings = append(warnings, factf("passed over", "%s messages of other producers", humanize.Comma(r.Foreign)))
	}
	return warnings
}

// heldRate is the share of a fixed rate below which a report warns.
const heldRate = 0.95

// figures returns a table, headings first.
func (r RunReport) figures() [][]string {
	row := func(name string, r Result) []string {
		cells := []string{name, humanize.Comma(int64(r.MessagesPerSecond + 0.5)), fmt.Sprintf("%.1f", r.MBPerSecond)}
		for _, ms := range []float64{r.Latency.P50, r.Latency.P90, r.Latency.P99, r.Latency.P999, r.Latency.Max, r.LongestGap} {
			cells = append(cells, fmt.Sprintf("%.3f", ms))
		}
		return cells
	}
	return [][]string{
		{"", "messages/s", "MB/s", "p50", "p90", "p99", "p99.9", "max", "longest gap"},
		row("publish", r.Publish),
		row("end to end", r.Consume),
	}
}
