package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/bench/peers/internal/machine"
	"github.com/varve/varve/internal/bench/load"
)

// reportOf takes each system's figure by round. A zero stands for a round that failed.
func reportOf(t *testing.T, name string, disk float64, figures map[string][]float64) report {
	t.Helper()
	chosen, err := choose("-workloads", workloads, name)
	require.NoError(t, err)
	o := options{rounds: 3, workloads: chosen, systems: []contender{
		{name: varveName}, {name: natsName}, {name: kafkaName}, {name: pulsarName}, {name: "loose", unsynced: true},
	}}
	measured := results{Disks: []machine.Disk{{Append: disk}, {Overwrite: disk}, {Append: disk}}}
	for system, values := range figures {
		for i, v := range values {
			if result := (load.Result{MBPerSecond: v, Latency: load.Latency{P50: v}}); v > 0 {
				measured.Samples = append(measured.Samples, sample{Round: i + 1, System: system, Workload: name, Publish: result, Consume: result})
			}
		}
	}
	return newReport(o, measured)
}

func TestRatiosArePairedByRound(t *testing.T) {
	r := reportOf(t, "sustained-1", 9000, map[string][]float64{varveName: {300, 200, 1000}, natsName: {100, 40, 250}, "loose": {0, 400, 500}})
	require.Contains(t, r.markdown(), "| varve | 300 (200–1,000) |  |  |")
	require.Contains(t, r.markdown(), "| nats | 100 (40.0–250) | 4.00 (3.00–5.00) | ≥ 4: met |")
	require.Contains(t, r.markdown(), "| loose (no sync), 2 of 3 rounds | 450 (400–500) | 1.25 (0.500–2.00) |  |")
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		name, workload                   string
		disk, varve, nats, kafka, pulsar float64
		want                             verdict
	}{
		{"every ratio reached", "sustained-16", 900, 100, 25, 80, 50, met},
		{"one ratio short", "sustained-16", 900, 100, 25, 81, 50, missed},
		{"the disk's limit reached instead", "sustained-16", 375, 100, 99, 99, 99, met},
		{"the disk's limit nearly reached", "sustained-16", 376, 100, 99, 99, 99, missed},
		{"a peer absent", "sustained-16", 900, 100, 25, 80, 0, undecided},
		{"a peer absent and another ahead", "sustained-16", 900, 100, 26, 80, 0, missed},
		{"varve absent", "sustained-16", 900, 0, 25, 80, 50, undecided},
		{"half the best latency", "single", 900, 1, 2, 3, 4, met},
		{"more than half", "single", 900, 1, 4, 3, 1.9, missed},
		{"the disk excuses no slow catch-up", "catch-up", 1, 100, 50, 101, 50, missed},
	} {
		r := reportOf(t, c.workload, c.disk, map[string][]float64{
			varveName: {c.varve}, natsName: {c.nats}, kafkaName: {c.kafka}, pulsarName: {c.pulsar}, "loose": {1.5},
		})
		require.Equal(t, c.want, r.Rows[0].Verdict, c.name)
	}
}
