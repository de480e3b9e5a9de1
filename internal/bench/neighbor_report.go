package bench

import (
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/internal/bench/launch"
)

const (
	neighborTarget = 2
	// leastHeld is the part of its rate that the measured tenant must reach. Below it, latency is the length of a growing queue.
	leastHeld = 0.95
	// leastFetched is the part of the replayed bytes that the store must have sent. The broker counts its cache of the store's blocks as the store.
	leastFetched = 0.95
)

// NeighborReport is the outcome of [Neighbor].
type NeighborReport struct {
	Quorum  string  `json:"quorum"`
	Size    int     `json:"message_size"`
	Memory  int64   `json:"memory"`
	History int64   `json:"history_bytes"`
	Distant bool    `json:"distant_store"`
	Seconds float64 `json:"turn_seconds"`
	// Rate is the messages a second that the measured tenant was to publish.
	Rate   float64         `json:"messages_per_second"`
	Top    NeighborTops    `json:"top_mb_per_second"`
	Rounds []NeighborRound `json:"rounds"`

	Quiet Spread `json:"quiet_p99_ms"`
	Noisy Spread `json:"noisy_p99_ms"`
	Apart Spread `json:"apart_p99_ms"`
	// Ratio is taken within a round, and Target is the most for its median.
	Ratio  Spread  `json:"ratio"`
	Target float64 `json:"target_ratio"`
	// Faults says, for people, how the load fell short of its plan. With any, the target is missed whatever the ratio.
	Faults []string `json:"faults"`
	// ApartFaults says the same of the control, and has no bearing on the target.
	ApartFaults []string `json:"apart_faults"`
	Met         bool     `json:"met"`
}

// topRates are in millions of bytes a second: of payload, and for Offload of what the store receives.
type topRates struct{ Publish, Offload, Replay float64 }

// NeighborTops sums up the rates of the three works, each alone and at full speed.
type NeighborTops struct {
	Publish Spread `json:"publish"`
	Offload Spread `json:"offload"`
	Replay  Spread `json:"replay"`
}

// NeighborRound has the measured tenant's turns, and what the other did meanwhile.
type NeighborRound struct {
	Quiet NeighborTurn  `json:"quiet"`
	Noisy NeighborTurn  `json:"noisy"`
	Noise NeighborNoise `json:"noise"`
	// Apart is the control: the same noise, with the measured tenant on a cluster of its own on the same machine.
	Apart      NeighborTurn  `json:"apart"`
	NoiseApart NeighborNoise `json:"noise_apart"`
}

// NeighborTurn is the measured tenant's work in one turn.
type NeighborTurn struct {
	Result
	// Unsent is as in a ProduceReport.
	Unsent int64 `json:"unsent"`
}

// NeighborNoise is the noisy tenant's work in one turn.
type NeighborNoise struct {
	// Offload and Replay are the rates that were reached while latency was measured.
	Offload float64 `json:"offload_mb_per_second"`
	Replay  float64 `json:"replay_mb_per_second"`
	// The rest includes the warm-up. Replayed is the payload that was read, and Fetched what the store sent.
	Replayed int64     `json:"replayed_bytes"`
	Fetched  int64     `json:"fetched_bytes"`
	Reads    TierReads `json:"reads"`
}

// spreadBy sums up one figure of some rounds.
func spreadBy[R any](rounds []R, figure func(R) float64) Spread {
	values := make([]float64, len(rounds))
	for i, round := range rounds {
		values[i] = figure(round)
	}
	return spreadOf(values)
}

// spreadCell shows a spread with so many decimals.
func spreadCell(s Spread, decimals int) string {
	return fmt.Sprintf("%.*f (%.*f-%.*f)", decimals, s.Median, decimals, s.Min, decimals, s.Max)
}

func topsOf(probes []topRates) NeighborTops {
	return NeighborTops{
		Publish: spreadBy(probes, func(p topRates) float64 { return p.Publish }),
		Offload: spreadBy(probes, func(p topRates) float64 { return p.Offload }),
		Replay:  spreadBy(probes, func(p topRates) float64 { return p.Replay }),
	}
}

func newNeighborReport(cfg NeighborConfig, top NeighborTops, rate float64, rounds []NeighborRound) NeighborReport {
	r := NeighborReport{
		Quorum: launch.Quorum, Size: defaultSize, Memory: cfg.Memory, History: cfg.History, Distant: cfg.Distant, Seconds: cfg.Duration.Seconds(),
		Rate: rate, Top: top, Rounds: rounds, Target: neighborTarget, Faults: []string{}, ApartFaults: []string{},
		Quiet: spreadBy(rounds, func(x NeighborRound) float64 { return x.Quiet.Latency.P99 }),
		Noisy: spreadBy(rounds, func(x NeighborRound) float64 { return x.Noisy.Latency.P99 }),
		Apart: spreadBy(rounds, func(x NeighborRound) float64 { return x.Apart.Latency.P99 }),
		Ratio: spreadBy(rounds, func(x NeighborRound) float64 { return x.Noisy.Latency.P99 / x.Quiet.Latency.P99 }),
	}
	for i, x := range rounds {
		for _, fault := range x.Noise.faults(top, rate, min(x.Quiet.MessagesPerSecond, x.Noisy.MessagesPerSecond)) {
			r.Faults = append(r.Faults, fmt.Sprintf("round %d: %s", i+1, fault))
		}
		for _, fault := range x.NoiseApart.faults(top, rate, x.Apart.MessagesPerSecond) {
			r.ApartFaults = append(r.ApartFaults, fmt.Sprintf("round %d: %s", i+1, fault))
		}
	}
	r.Met = r.Ratio.Median <= r.Target && len(r.Faults) == 0
	return r
}

// faults compares a turn, in which the measured tenant has held some rate, with its plan.
func (n NeighborNoise) faults(top NeighborTops, rate, held float64) (faults []string) {
	unless := func(ok bool, format string, args ...any) {
		if !ok {
			faults = append(faults, fmt.Sprintf(format, args...))
		}
	}
	offload, replay := loadShare*top.Offload.Median, loadShare*top.Replay.Median
	unless(held >= leastHeld*rate, "publishing reached %.0f messages/s, short of %.0f", held, rate)
	unless(n.Offload >= offload, "offloading reached %.1f MB/s, short of %.1f", n.Offload, offload)
	unless(n.Replay >= replay, "the replay reached %.1f MB/s, short of %.1f", n.Replay, replay)
	unless(n.Reads.Store > 0 && n.Reads.Cache+n.Reads.Bookie == 0,
		"the replay got %d entries from the store, %d from bookies and %d from the tail cache", n.Reads.Store, n.Reads.Bookie, n.Reads.Cache)
	unless(float64(n.Fetched) >= leastFetched*float64(n.Replayed),
		"the store sent %s for a replay of %s, and the rest was cached: give a larger --history", humanize.Bytes(uint64(n.Fetched)), humanize.Bytes(uint64(n.Replayed)))
	return faults
}

// WriteTable writes the report for people.
func (r NeighborReport) WriteTable(w io.Writer) error {
	var t table
	store := "at full speed"
	if r.Distant {
		store = fmt.Sprintf("with %g ms to the first byte and %g MB/s a connection", millis(storeLatency), storeRate/1e6)
	}
	t.row("cluster", "etcd, %d bookies and one broker, each a process with --memory %s (quorum %s)", launch.Bookies, humanize.IBytes(uint64(r.Memory)), r.Quorum)
	t.row("store", "S3 on loopback, %s", store)
	t.row("measured", "one tenant publishes %s messages of %s a second; latency counts from when each is due", humanize.Comma(int64(r.Rate)), humanize.IBytes(uint64(r.Size)))
	t.row("noise", "another offloads, and replays %s from the store, each at a quarter of its top rate or more", humanize.IBytes(uint64(r.History)))
	t.row("apart", "a control: the same noise, and the measured tenant on a second cluster on this machine")
	t.row("turns", "of %g s; the median (lowest-highest) of %d rounds", r.Seconds, len(r.Rounds))
	t.row("checked", "every message")

	work := func(name string, top Spread, reached func(NeighborRound) float64) []string {
		s := spreadBy(r.Rounds, reached)
		return []string{name, spreadCell(top, 0), spreadCell(s, 1), fmt.Sprintf("%.1f%%", 100*s.Median/top.Median)}
	}
	t.grid([][]string{
		{"work", "top rate, MB/s", "in the noisy turns, MB/s", "of the top"},
		work("publish", r.Top.Publish, func(x NeighborRound) float64 { return x.Noisy.MBPerSecond }),
		work("offload", r.Top.Offload, func(x NeighborRound) float64 { return x.Noise.Offload }),
		work("replay", r.Top.Replay, func(x NeighborRound) float64 { return x.Noise.Replay }),
	})

	latency := func(name, target string, of func(Result) float64) []string {
		return []string{
			name,
			spreadCell(spreadBy(r.Rounds, func(x NeighborRound) float64 { return of(x.Quiet.Result) }), 2),
			spreadCell(spreadBy(r.Rounds, func(x NeighborRound) float64 { return of(x.Noisy.Result) }), 2),
			spreadCell(spreadBy(r.Rounds, func(x NeighborRound) float64 { return of(x.Noisy.Result) / of(x.Quiet.Result) }), 2),
			target,
			spreadCell(spreadBy(r.Rounds, func(x NeighborRound) float64 { return of(x.Apart.Result) }), 2),
			spreadCell(spreadBy(r.Rounds, func(x NeighborRound) float64 { return of(x.Apart.Result) / of(x.Quiet.Result) }), 2),
		}
	}
	t.grid([][]string{
		{"latency", "quiet, ms", "noisy, ms", "ratio", "target", "apart, ms", "its ratio"},
		latency("p50", "-", func(x Result) float64 { return x.Latency.P50 }),
		latency("p99", fmt.Sprintf("at most %g: %s", r.Target, verdict(r.Met)), func(x Result) float64 { return x.Latency.P99 }),
		latency("p99.9", "-", func(x Result) float64 { return x.Latency.P999 }),
	})
	list := func(title string, faults []string) {
		if len(faults) > 0 {
			t.grid(slices.Concat([][]string{{title}}, slices.Collect(slices.Chunk(faults, 1))))
		}
	}
	list("The target is missed, since the load fell short:", r.Faults)
	list("The control's load fell short:", r.ApartFaults)
	return t.writeTo(w)
}
