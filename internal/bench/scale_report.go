package bench

import (
	"fmt"
	"io"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/internal/bench/launch"
)

const (
	costTarget = 1.5
	peakTarget = 1.25
)

// ScaleReport is the outcome of [Scale].
type ScaleReport struct {
	Quorum string `json:"quorum"`
	Size   int    `json:"message_size"`
	Keys   int    `json:"keys"`
	Memory int64  `json:"memory"`
	// Live is the payload that is published after the backlog has been consumed.
	Live int64 `json:"live_bytes"`
	// Results begin with the base.
	Results []ScaleResult `json:"results"`
	// CostTarget is the most for the median of a cost's ratio, and PeakTarget for a peak's ratio to Memory.
	CostTarget float64 `json:"target_cost_ratio"`
	PeakTarget float64 `json:"target_peak_ratio"`
	Met        bool    `json:"met"`
}

// ScaleResult sums up the turns of one case.
type ScaleResult struct {
	ScaleCase
	Turns   []ScaleTurn `json:"turns"`
	CatchUp ScaleCost   `json:"catch_up"`
	Live    ScaleCost   `json:"live"`
	// Peak is the highest of all turns, and PeakRatio that of any role to the budget.
	Peak      ScalePeak `json:"peak_bytes"`
	PeakRatio float64   `json:"peak_ratio"`
	PeakMet   bool      `json:"peak_met"`
}

// ScaleCost is the CPU time of all servers for one message.
type ScaleCost struct {
	Micros Spread `json:"cpu_us_per_message"`
	// Ratio is to the base's turn in the same round.
	Ratio Spread `json:"ratio"`
	Met   bool   `json:"met"`
}

// ScaleTurn is one case on a new cluster.
type ScaleTurn struct {
	// CatchUp is the consuming of the backlog. Live is publishing and consuming together.
	CatchUp ScaleWork `json:"catch_up"`
	Live    ScaleWork `json:"live"`
	// Peak is over the life of the processes.
	Peak ScalePeak `json:"peak_bytes"`
}

// ScaleWork is a measured part of a turn.
type ScaleWork struct {
	Messages int64     `json:"messages"`
	Seconds  float64   `json:"seconds"`
	CPU      ScaleCPU  `json:"cpu_seconds"`
	Reads    TierReads `json:"reads"`
}

// ScaleCPU is user and system time.
type ScaleCPU struct {
	Broker  float64 `json:"broker"`
	Etcd    float64 `json:"etcd"`
	Bookies float64 `json:"bookies"`
}

// ScalePeak is the highest resident size of one process in each role.
type ScalePeak struct {
	Broker int64 `json:"broker"`
	Etcd   int64 `json:"etcd"`
	Bookie int64 `json:"bookie"`
}

// cost is in microseconds a message.
func (w ScaleWork) cost() float64 {
	return (w.CPU.Broker + w.CPU.Etcd + w.CPU.Bookies) * 1e6 / float64(w.Messages)
}

func (p ScalePeak) highest() int64 { return max(p.Broker, p.Etcd, p.Bookie) }

func (c ScaleCase) label() string {
	if c.Name == "base" {
		return c.Name
	}
	return fmt.Sprintf("%dx %s", scaleFactor, c.Name)
}

func catchUpOf(t ScaleTurn) ScaleWork { return t.CatchUp }
func liveOf(t ScaleTurn) ScaleWork    { return t.Live }

// newScaleReport takes the turns by case, and then by round.
func newScaleReport(cfg ScaleConfig, turns [][]ScaleTurn) ScaleReport {
	r := ScaleReport{
		Quorum: launch.Quorum, Size: defaultSize, Keys: consumeKeys, Memory: cfg.Memory, Live: cfg.Data,
		CostTarget: costTarget, PeakTarget: peakTarget, Met: true,
	}
	for i, c := range cfg.cases() {
		x := ScaleResult{ScaleCase: c, Turns: turns[i], CatchUp: costOf(turns[i], turns[0], catchUpOf), Live: costOf(turns[i], turns[0], liveOf)}
		for _, t := range x.Turns {
			x.Peak = ScalePeak{max(x.Peak.Broker, t.Peak.Broker), max(x.Peak.Etcd, t.Peak.Etcd), max(x.Peak.Bookie, t.Peak.Bookie)}
		}
		x.PeakRatio = float64(x.Peak.highest()) / float64(cfg.Memory)
		x.PeakMet = x.PeakRatio <= peakTarget
		r.Met = r.Met && x.CatchUp.Met && x.Live.Met && x.PeakMet
		r.Results = append(r.Results, x)
	}
	return r
}

func costOf(turns, base []ScaleTurn, work func(ScaleTurn) ScaleWork) ScaleCost {
	ratios := make([]float64, len(turns))
	for round, t := range turns {
		ratios[round] = work(t).cost() / work(base[round]).cost()
	}
	ratio := spreadOf(ratios)
	return ScaleCost{Micros: spreadBy(turns, func(t ScaleTurn) float64 { return work(t).cost() }), Ratio: ratio, Met: ratio.Median <= costTarget}
}

// WriteTable writes the report for people.
func (r ScaleReport) WriteTable(w io.Writer) error {
	var t table
	base := r.Results[0]
	t.row("cluster", "etcd, %d bookies and one broker, each a process with --memory %s (quorum %s); new for each turn", launch.Bookies, humanize.IBytes(uint64(r.Memory)), r.Quorum)
	t.row("load", "one producer at full speed, %s a message, %s keys; one shared subscription", humanize.IBytes(uint64(r.Size)), humanize.Comma(int64(r.Keys)))
	t.row("base", "a backlog of %s, partitions %d, consumers %d; each other case changes one of the three", humanize.IBytes(uint64(base.Data)), base.Partitions, base.Consumers)
	t.row("catch-up", "the consumers take the backlog from the bookies")
	t.row("live", "then %s more are published while they consume", humanize.IBytes(uint64(r.Live)))
	t.row("figures", "CPU is that of all servers, as the median (lowest-highest) of %d rounds; a peak is the highest of all", len(base.Turns))
	t.row("checked", "every message")
	t.grid(r.costRows("catch-up", catchUpOf, func(x ScaleResult) ScaleCost { return x.CatchUp }))
	t.grid(r.costRows("live", liveOf, func(x ScaleResult) ScaleCost { return x.Live }))

	mebibytes := func(n int64) string { return strconv.FormatInt(n>>20, 10) }
	rows := [][]string{{"peak memory", "broker, MiB", "bookie, MiB", "etcd, MiB", "of --memory", "target"}}
	for _, x := range r.Results {
		rows = append(rows, []string{
			x.label(), mebibytes(x.Peak.Broker), mebibytes(x.Peak.Bookie), mebibytes(x.Peak.Etcd),
			fmt.Sprintf("%.2f", x.PeakRatio), fmt.Sprintf("at most %g: %s", r.PeakTarget, verdict(x.PeakMet)),
		})
	}
	t.grid(rows)
	return t.writeTo(w)
}

func (r ScaleReport) costRows(name string, work func(ScaleTurn) ScaleWork, cost func(ScaleResult) ScaleCost) [][]string {
	rows := [][]string{{name, "messages/s", "CPU a message, µs", "ratio", "target"}}
	for i, x := range r.Results {
		c, ratio, target := cost(x), "1", "-"
		if i > 0 {
			ratio, target = spreadCell(c.Ratio, 2), fmt.Sprintf("at most %g: %s", r.CostTarget, verdict(c.Met))
		}
		rate := spreadBy(x.Turns, func(t ScaleTurn) float64 { return float64(work(t).Messages) / work(t).Seconds })
		rows = append(rows, []string{x.label(), humanize.Comma(int64(rate.Median)), spreadCell(c.Micros, 2), ratio, target})
	}
	return rows
}
