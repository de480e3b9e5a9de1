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
func NewMeter() *Meter {
	return &Meter{histogram: hdrhistogram.New(1, int64(longest/resolution), 3)}
}

// Record adds a wait. Time in which nothing was awaited is no gap.
func (m *Meter) Record(from, to time.Duration) {
	_ = m.histogram.RecordValue(int64(min(max(to-from, 0), longest) / resolution)) // within its range
	m.gap = max(m.gap, to-max(from, m.last))
	m.last = max(m.last, to)
}

func (m *Meter) merge(other *Meter) {
	m.histogram.Merge(other.histogram)
	m.gap = max(m.gap, other.gap)
}

// Result sums up a run.
func (m *Meter) Result(messages, bytes int64, elapsed time.Duration) Result {
	millis := func(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
	at := func(percentile float64) float64 {
		return millis(time.Duration(m.histogram.ValueAtPercentile(percentile)) * resolution)
	}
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
