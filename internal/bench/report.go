// Package bench measures a Varve cluster through the Go SDK. It is what `varve bench` runs.
//
// Payloads are random, so they do not compress, and each can be verified on its own:
// [Replay] checks what any run of [Produce] wrote.
package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/internal/bench/load"
)

// Result holds a run's totals, its rates in messages and in millions of payload bytes a
// second, and its latency percentiles and longest gap in milliseconds.
type Result = load.Result

// ProduceReport is the outcome of [Produce]. Latency runs from a message's send, or at
// a fixed rate from when it was due, to its acknowledgement. The longest gap is the
// longest that a producer with messages in flight went without an acknowledgement.
type ProduceReport struct {
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	Producers  int    `json:"producers"`
	Size       int    `json:"message_size"`
	// Quorum is the topic's, as E/W/A.
	Quorum string `json:"quorum"`
	Result
	// Warmup counts the messages that were sent before the measured ones.
	Warmup int64 `json:"warmup_messages"`
	// Unsent counts the messages that a fixed rate called for and that never got their
	// turn. If there are any, the cluster cannot hold that rate.
	Unsent int64 `json:"unsent"`
}

// ReplayReport is the outcome of [Replay]. Latency is the time from one batch to the next.
type ReplayReport struct {
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	// Filled counts the messages that were written first.
	Filled int64 `json:"filled"`
	Result
	Reads TierReads `json:"reads"`
}

// TierReads counts the entries of the topic that each tier served during a run, to any reader.
type TierReads struct {
	Cache  int64 `json:"cache"`
	Bookie int64 `json:"bookie"`
	Store  int64 `json:"store"`
}

// Spread sums up one figure over the rounds of a run.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func spreadOf(values []float64) Spread {
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	return Spread{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1]}
}

const (
	topicFormat  = "%s (partitions %d, quorum %s)"
	unsentFormat = "%s messages: the cluster cannot hold this rate"
)

// WriteTable writes the report for people.
func (r ProduceReport) WriteTable(w io.Writer) error {
	var t table
	t.row("topic", topicFormat, r.Topic, r.Partitions, r.Quorum)
	t.row("load", "%s a message (producers %d)", humanize.IBytes(uint64(r.Size)), r.Producers)
	t.result(r.Result, "latency")
	if r.Unsent > 0 {
		t.row("unsent", unsentFormat, humanize.Comma(r.Unsent))
	}
	return t.writeTo(w)
}

// WriteTable writes the report for people.
func (r ReplayReport) WriteTable(w io.Writer) error {
	var t table
	t.row("topic", "%s (partitions %d)", r.Topic, r.Partitions)
	t.row("filled", "%s messages first; every message read was verified", humanize.Comma(r.Filled))
	t.result(r.Result, "batch wait")
	t.row("entries read", "cache %d, bookie %d, store %d", r.Reads.Cache, r.Reads.Bookie, r.Reads.Store)
	return t.writeTo(w)
}

type table struct{ text strings.Builder }

func (t *table) row(name, format string, args ...any) {
	fmt.Fprintf(&t.text, "%-14s%s\n", name, fmt.Sprintf(format, args...))
}

func (t *table) result(r Result, latency string) {
	l := r.Latency
	t.row("messages", "%s (%s) in %.2f s", humanize.Comma(r.Messages), humanize.Bytes(uint64(r.Bytes)), r.Seconds)
	t.row("throughput", "%s messages/s, %.1f MB/s", humanize.Comma(int64(r.MessagesPerSecond)), r.MBPerSecond)
	t.row(latency, "p50 %.3f, p90 %.3f, p99 %.3f, p99.9 %.3f, max %.3f ms", l.P50, l.P90, l.P99, l.P999, l.Max)
	t.row("longest gap", "%.3f ms", r.LongestGap)
}

// grid adds rows in columns, after an empty line.
func (t *table) grid(rows [][]string) {
	columns := tabwriter.NewWriter(&t.text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns)
	for _, row := range rows {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // into memory
}

func (t *table) writeTo(w io.Writer) error {
	_, err := io.WriteString(w, t.text.String())
	return err
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func progress(w io.Writer, format string, args ...any) {
	if w != nil {
		fmt.Fprintf(w, format+"\n", args...)
	}
}
