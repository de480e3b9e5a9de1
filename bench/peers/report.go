package main

import (
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

type report struct {
	Machine     string            `json:"machine"`
	Versions    map[string]string `json:"versions"`
	Rounds      int               `json:"rounds"`
	MessageSize int               `json:"message_size"`
	Seconds     float64           `json:"seconds"`
	NATSWindow  int               `json:"nats_window"`
	Rows        []row             `json:"results"`
	Samples     []sample          `json:"samples"`
}

// row sums up the rounds of one system on one workload. Its ratios are to the baseline
// in the same round, so a machine that changes speed between rounds does not skew them.
type row struct {
	Workload          string `json:"workload"`
	System            string `json:"system"`
	MessagesPerSecond spread `json:"messages_per_second"`
	MBPerSecond       spread `json:"mb_per_second"`
	P50               spread `json:"p50_ms"`
	P99               spread `json:"p99_ms"`
	ThroughputRatio   spread `json:"throughput_ratio"`
	P50Ratio          spread `json:"p50_ratio"`
}

type spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func spreadOf(samples []sample, value func(sample) float64) spread {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = value(s)
	}
	slices.Sort(values)
	n := len(values)
	return spread{Median: (values[(n-1)/2] + values[n/2]) / 2, Min: values[0], Max: values[n-1]}
}

func (s spread) text(decimals int) string {
	return fmt.Sprintf("%.*f (%.*f-%.*f)", decimals, s.Median, decimals, s.Min, decimals, s.Max)
}

// newReport takes samples in the order of their rounds.
func newReport(o options, versions map[string]string, samples []sample) report {
	r := report{
		Machine:  fmt.Sprintf("%s/%s, %d CPUs", runtime.GOOS, runtime.GOARCH, runtime.NumCPU()),
		Versions: versions, Rounds: o.rounds, MessageSize: o.size, Seconds: o.duration.Seconds(), NATSWindow: o.natsWindow, Samples: samples,
	}
	for _, w := range workloads {
		bySystem := map[string][]sample{}
		for _, s := range samples {
			if s.Workload == w.name {
				bySystem[s.System] = append(bySystem[s.System], s)
			}
		}
		base := bySystem[baseline]
		for _, name := range slices.Sorted(maps.Keys(bySystem)) {
			own := bySystem[name]
			r.Rows = append(r.Rows, row{
				Workload:          w.name,
				System:            name,
				MessagesPerSecond: spreadOf(own, func(s sample) float64 { return s.MessagesPerSecond }),
				MBPerSecond:       spreadOf(own, func(s sample) float64 { return s.MBPerSecond }),
				P50:               spreadOf(own, func(s sample) float64 { return s.Latency.P50 }),
				P99:               spreadOf(own, func(s sample) float64 { return s.Latency.P99 }),
				ThroughputRatio:   spreadOf(own, func(s sample) float64 { return s.MessagesPerSecond / base[s.Round-1].MessagesPerSecond }),
				P50Ratio:          spreadOf(own, func(s sample) float64 { return s.Latency.P50 / base[s.Round-1].Latency.P50 }),
			})
		}
	}
	return r
}

func (r report) writeTable(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "%s; %s; nats-server %s; nats.go %s\n", r.Machine, r.Versions["varve"], r.Versions["nats-server"], r.Versions["nats.go"])
	fmt.Fprintf(&text, "%d-byte random messages, 3 copies, synced. Median (min-max) of %d rounds of %g s; ratios are to %s.\n\n", r.MessageSize, r.Rounds, r.Seconds, baseline)
	text.WriteString("WORKLOAD\tSYSTEM\tMESSAGES/S\tMB/S\tP50 MS\tP99 MS\tTHROUGHPUT RATIO\tP50 RATIO\n")
	for _, row := range r.Rows {
		fmt.Fprintf(&text, "%s\t%s\t%s\t%.1f\t%s\t%.3f\t%s\t%s\n", row.Workload, row.System, row.MessagesPerSecond.text(0), row.MBPerSecond.Median,
			row.P50.text(3), row.P99.Median, row.ThroughputRatio.text(2), row.P50Ratio.text(2))
	}
	fmt.Fprintf(&text, "\nWhen saturating, %s has each message acknowledged, while %s and Varve send batches.\n", baseline, fastBatch)
	fmt.Fprintf(&text, "Latency is then mostly the wait in the client's window: %d messages for NATS, the producer's buffer for Varve.\n", r.NATSWindow)
	fmt.Fprintf(&text, "One at a time, the two NATS rows do the same, so their difference is this machine's noise.\n")
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, text.String()); err != nil {
		return err
	}
	return table.Flush()
}
