package load

import (
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Result is what a run measured.
type Result struct {
	Messages int64 `json:"messages"`
	// Bytes counts payloads alone, once.
	Bytes             int64   `json:"bytes"`
	Seconds           float64 `json:"seconds"`
	MessagesPerSecond float64 `json:"messages_per_second"`
	// MBPerSecond is in millions of bytes.
	MBPerSecond float64 `json:"mb_per_second"`
	Latency     Latency `json:"latency_ms"`
	// LongestGap is the longest time, in milliseconds, for which a client waited and got nothing.
	LongestGap float64 `json:"longest_gap_ms"`
}

// Latency holds percentiles in milliseconds, good to three digits.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99_9"`
	Max  float64 `json:"max"`
}

const (
	resolution = 100 * time.Nanosecond
	longest    = 24 * time.Hour
)

// Meter adds up waits. Times are offsets from any one moment. It is not safe for concurrent use.
type Meter struct {
	histogram *hdrhistogram.Histogram
	last      time.Duration // when a wait last ended
	gap       time.Duration
}

// NewMeter returns an empty meter.
func NewMeter() *Meter { return &Meter{histogram: newHistogram(3)} }

func newHistogram(digits int) *hdrhistogram.Histogram {
	return hdrhistogram.New(1, int64(longest/resolution), digits)
}

func recordIn(h *hdrhistogram.Histogram, wait time.Duration) {
	_ = h.RecordValue(int64(min(max(wait, 0), longest) / resolution)) // within its range
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func millisAt(h *hdrhistogram.Histogram, percentile float64) float64 {
	return millis(time.Duration(h.ValueAtPercentile(percentile)) * resolution)
}

// Record adds a wait. Time in which nothing was awaited is no gap.
func (m *Meter) Record(from, to time.Duration) { m.record(&m.last, from, to) }

// record is Record for one of several clients, each of which has its own gaps.
func (m *Meter) record(last *time.Duration, from, to time.Duration) {
	recordIn(m.histogram, to-from)
	m.gap = max(m.gap, to-max(from, *last))
	*last = max(*last, to)
}

// Result sums up a run.
func (m *Meter) Result(messages, bytes int64, elapsed time.Duration) Result {
	at := func(percentile float64) float64 { return millisAt(m.histogram, percentile) }
	seconds := max(elapsed, 1).Seconds()
	return Result{
		Messages:          messages,
		Bytes:             bytes,
		Seconds:           seconds,
		MessagesPerSecond: float64(messages) / seconds,
		MBPerSecond:       float64(bytes) / 1e6 / seconds,
		Latency:           Latency{P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: at(100)},
		LongestGap:        millis(m.gap),
	}
}
