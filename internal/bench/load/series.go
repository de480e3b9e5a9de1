package load

import (
	"math"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	shortestInterval = 100 * time.Millisecond
	plannedIntervals = 100
	// The interval doubles after every so many, so a series grows with the logarithm of a run's length.
	intervalsOfALength = 600
)

// Interval is one step of a run's time series. A latency belongs to the interval in which it ended.
type Interval struct {
	// Seconds is the time from the clock's start to the interval's end.
	Seconds float64 `json:"seconds"`
	// PublishRate and ConsumeRate are in messages a second; the latter is the mean of the subscriptions.
	PublishRate float64 `json:"publish_rate"`
	ConsumeRate float64 `json:"consume_rate"`
	// Publish and EndToEnd are nil if no timed message was acknowledged, or delivered.
	Publish  *Brief `json:"publish_ms,omitempty"`
	EndToEnd *Brief `json:"end_to_end_ms,omitempty"`
	// Backlog counts the acknowledged messages that the slowest subscription lacked at the interval's end.
	Backlog int64 `json:"backlog"`
}

// Brief holds an interval's latency in milliseconds, good to two digits.
type Brief struct {
	P50 float64 `json:"p50"`
	P99 float64 `json:"p99"`
	Max float64 `json:"max"`
}

// Quantile is a point of a curve of latency by percentile.
type Quantile struct {
	Percentile float64 `json:"percentile"`
	Millis     float64 `json:"ms"`
}

// gauge adds up one kind of latency, for a phase and for its current interval. It is safe for concurrent use.
type gauge struct {
	mu     sync.Mutex
	total  *Meter
	recent *hdrhistogram.Histogram
}

func newGauge() *gauge { return &gauge{total: NewMeter(), recent: newHistogram(2)} }

// record adds a wait of the client whose wait before ended at last.
func (g *gauge) record(last *time.Duration, from, to time.Duration) {
	g.mu.Lock()
	g.total.record(last, from, to)
	recordIn(g.recent, to-from)
	g.mu.Unlock()
}

// turn ends an interval.
func (g *gauge) turn() *Brief {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.recent.TotalCount() == 0 {
		return nil
	}
	defer g.recent.Reset()
	return &Brief{P50: millisAt(g.recent, 50), P99: millisAt(g.recent, 99), Max: millisAt(g.recent, 100)}
}

// sum returns a phase's result, and a curve with ten points for each nine, as far as there are samples.
func (g *gauge) sum(messages int64, size int, elapsed time.Duration) (Result, []Quantile) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var curve []Quantile
	for step := 1.0; math.Pow(10, step/10) <= float64(g.total.histogram.TotalCount()); step++ {
		percentile := 100 - 100/math.Pow(10, step/10)
		curve = append(curve, Quantile{percentile, millisAt(g.total.histogram, percentile)})
	}
	return g.total.Result(messages, messages*int64(size), elapsed), curve
}

// reading is a run's counters at one moment.
type reading struct {
	at                       time.Duration
	acked, consumed, backlog int64
}

func (r *run) acknowledged() (n int64) {
	if len(r.drivers) == 0 {
		return r.messages()
	}
	for _, d := range r.drivers {
		n += int64(d.acked.Load())
	}
	return n
}

func (r *run) read(p *phase) reading {
	now := reading{at: time.Since(p.start), acked: r.acknowledged()}
	for _, c := range r.checkers {
		count := c.progress().count
		now.consumed += count
		now.backlog = max(now.backlog, now.acked-count)
	}
	return now
}

// watch takes a phase's time series until stop is called.
func (r *run) watch(p *phase) (stop func() []Interval) {
	var series []Interval
	before := r.read(p)
	before.at = 0
	step := func() {
		now := r.read(p)
		seconds := max(now.at-before.at, 1).Seconds()
		series = append(series, Interval{
			Seconds:     now.at.Seconds(),
			PublishRate: float64(now.acked-before.acked) / seconds,
			ConsumeRate: float64(now.consumed-before.consumed) / seconds / float64(max(len(r.checkers), 1)),
			Publish:     p.publish.turn(),
			EndToEnd:    p.endToEnd.turn(),
			Backlog:     now.backlog,
		})
		before = now
	}
	stopping := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for every := p.interval(); ; {
			select {
			case <-time.After(every):
			case <-stopping:
				return
			}
			if step(); len(series)%intervalsOfALength == 0 {
				every *= 2
			}
		}
	})
	return func() []Interval {
		close(stopping)
		watching.Wait()
		step()
		return series
	}
}

// interval returns the first step of a plan's time series: a second, or less in a short
// run. At a low rate it is long enough for ten messages.
func (p Plan) interval() time.Duration {
	var seconds float64
	switch {
	case p.Rate > 0:
		seconds = max(min(float64(p.total())/p.Rate/plannedIntervals, 1), 10/p.Rate)
	case p.Count == 0: // a count may be reached long before the Duration
		seconds = min(p.Duration.Seconds()/plannedIntervals, 1)
	}
	return max(shortestInterval, time.Duration(min(seconds, longest.Seconds())*float64(time.Second)))
}
