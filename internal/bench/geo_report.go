package bench

import (
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/bench/wan"
)

// GeoReport is the outcome of [Geo]. Rates are in millions of payload bytes a second.
type GeoReport struct {
	Size       int     `json:"message_size"`
	Memory     int64   `json:"memory"`
	Partitions int     `json:"partitions"`
	Messages   int64   `json:"messages_per_turn"`
	Rounds     int     `json:"rounds"`
	RoundTrip  float64 `json:"round_trip_ms"`
	// LinkRoundTrip and LinkRate are what one plain TCP connection got from such a link.
	LinkRoundTrip float64 `json:"link_round_trip_ms"`
	LinkRate      float64 `json:"link_mb_per_second"`

	Lag        GeoLag          `json:"lag"`
	Throughput []GeoThroughput `json:"throughput"`
	// Publishing begins with the rate of a topic that is not replicated.
	Publishing []GeoPublishing `json:"publishing"`
	// Met says that the lag and each throughput have met their targets.
	Met bool `json:"met"`
}

// GeoLag has the times from a message's acknowledgement in the source to its receipt by a reader in the remote.
type GeoLag struct {
	Messages int64 `json:"messages"`
	// Rate is the messages a second that were published with the delay.
	Rate    float64      `json:"messages_per_second"`
	NoDelay load.Latency `json:"no_delay_ms"`
	Delayed load.Latency `json:"delayed_ms"`
	// Excess is how far the median is over the one-way delay, and Target the most that it may be.
	Excess float64 `json:"excess_ms"`
	Target float64 `json:"target_ms"`
	Met    bool    `json:"met"`
}

// GeoThroughput compares the rates of replication with and without the delay.
type GeoThroughput struct {
	// Work is "live" or "catching up".
	Work    string `json:"work"`
	NoDelay Spread `json:"no_delay_mb_per_second"`
	Delayed Spread `json:"delayed_mb_per_second"`
	// Ratio is taken within a round, and Target is the least for its median.
	Ratio  Spread  `json:"ratio"`
	Target float64 `json:"target_ratio"`
	Met    bool    `json:"met"`
}

// GeoPublishing is the rate of publishing in the source while nothing is replicated.
type GeoPublishing struct {
	// Remote is "none", "dead" or "frozen".
	Remote string `json:"remote"`
	Rate   Spread `json:"mb_per_second"`
	// Ratio is to the rate with none, in the same round.
	Ratio Spread `json:"ratio"`
}

func newGeoReport(cfg GeoConfig, link wan.Quality, lags [2]Result, rounds []geoRound) GeoReport {
	r := GeoReport{
		Size: defaultSize, Memory: cfg.Memory, Partitions: cfg.Partitions, Messages: cfg.Count, Rounds: len(rounds),
		RoundTrip: millis(cfg.RoundTrip), LinkRoundTrip: millis(link.RoundTrip), LinkRate: link.Rate / 1e6,
		Lag: GeoLag{
			Messages: lags[1].Messages, Rate: lags[1].MessagesPerSecond, NoDelay: lags[0].Latency, Delayed: lags[1].Latency,
			Excess: lags[1].Latency.P50 - millis(cfg.RoundTrip/2), Target: millis(geoLagTarget),
		},
	}
	r.Lag.Met = r.Lag.Excess <= r.Lag.Target
	r.Met = r.Lag.Met

	compare := func(times func(geoRound) (base, other time.Duration)) (base, other, ratio Spread) {
		var bases, others, ratios []float64
		megabytes := float64(cfg.Count*defaultSize) / 1e6
		for _, round := range rounds {
			b, o := times(round)
			bases, others, ratios = append(bases, megabytes/b.Seconds()), append(others, megabytes/o.Seconds()), append(ratios, float64(b)/float64(o))
		}
		return spreadOf(bases), spreadOf(others), spreadOf(ratios)
	}
	throughput := func(work string, times func(geoRound) [2]time.Duration) {
		t := GeoThroughput{Work: work, Target: geoThroughputTarget}
		t.NoDelay, t.Delayed, t.Ratio = compare(func(x geoRound) (_, _ time.Duration) { return times(x)[0], times(x)[1] })
		t.Met = t.Ratio.Median >= t.Target
		r.Throughput, r.Met = append(r.Throughput, t), r.Met && t.Met
	}
	throughput("live", func(x geoRound) [2]time.Duration { return x.live })
	throughput("catching up", func(x geoRound) [2]time.Duration { return x.catchUp })

	publishing := func(remote string, took func(geoRound) time.Duration) {
		_, rate, ratio := compare(func(x geoRound) (_, _ time.Duration) { return x.alone, took(x) })
		r.Publishing = append(r.Publishing, GeoPublishing{Remote: remote, Rate: rate, Ratio: ratio})
	}
	publishing("none", func(x geoRound) time.Duration { return x.alone })
	publishing("dead", func(x geoRound) time.Duration { return x.dead })
	publishing("frozen", func(x geoRound) time.Duration { return (x.frozen[0] + x.frozen[1]) / 2 })
	return r
}

// WriteTable writes the report for people.
func (r GeoReport) WriteTable(w io.Writer) error {
	var t table
	t.row("clusters", "two standalones with one bookie and --memory %s; partitions %d", humanize.IBytes(uint64(r.Memory)), r.Partitions)
	t.row("link", "round trip %g ms; plain TCP gets %.1f ms and %.0f MB/s", r.RoundTrip, r.LinkRoundTrip, r.LinkRate)
	t.row("lag", "%s messages at %.0f a second, from acknowledgement to a reader in the remote", humanize.Comma(r.Lag.Messages), r.Lag.Rate)
	t.row("throughput", "%s messages of %s a turn; the median (lowest-highest) of %d rounds", humanize.Comma(r.Messages), humanize.IBytes(uint64(r.Size)), r.Rounds)
	t.row("checked", "every message")

	lag := func(name string, l load.Latency, target string) []string {
		ms := func(v float64) string { return fmt.Sprintf("%.1f", v) }
		return []string{name, ms(l.P50), ms(l.P90), ms(l.P99), ms(l.Max), target}
	}
	t.grid([][]string{
		{"lag, ms", "p50", "p90", "p99", "max", "target"},
		lag("no delay", r.Lag.NoDelay, "-"),
		lag("delayed", r.Lag.Delayed, fmt.Sprintf("p50 within %g of %g: %s", r.Lag.Target, r.RoundTrip/2, verdict(r.Lag.Met))),
	})

	rate := func(s Spread) string { return fmt.Sprintf("%.0f (%.0f-%.0f)", s.Median, s.Min, s.Max) }
	ratio := func(s Spread) string { return fmt.Sprintf("%.2f (%.2f-%.2f)", s.Median, s.Min, s.Max) }
	rows := [][]string{{"replication", "no delay, MB/s", "delayed, MB/s", "ratio", "target"}}
	for _, x := range r.Throughput {
		rows = append(rows, []string{x.Work, rate(x.NoDelay), rate(x.Delayed), ratio(x.Ratio), fmt.Sprintf("at least %g: %s", x.Target, verdict(x.Met))})
	}
	t.grid(rows)
	rows = [][]string{{"remote", "publishing, MB/s", "ratio"}}
	for _, x := range r.Publishing {
		rows = append(rows, []string{x.Remote, rate(x.Rate), ratio(x.Ratio)})
	}
	t.grid(rows)
	return t.writeTo(w)
}
