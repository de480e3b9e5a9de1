package bench

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNeighborVerdictNeedsTheRatioAndTheLoad(t *testing.T) {
	judge := func(change func(*NeighborRound)) NeighborReport {
		x := NeighborRound{Noise: NeighborNoise{Offload: 100, Replay: 50, Replayed: 1000, Fetched: 1000, Reads: TierReads{Store: 10}}}
		x.Quiet.MessagesPerSecond, x.Noisy.MessagesPerSecond = 1000, 1000
		x.Quiet.Latency.P99, x.Noisy.Latency.P99 = 3, 6
		change(&x)
		return newNeighborReport(NeighborConfig{}, topsOf([]topRates{{Publish: 4, Offload: 400, Replay: 200}}), 1000, []NeighborRound{x})
	}
	require.True(t, judge(func(*NeighborRound) {}).Met)
	slow := judge(func(x *NeighborRound) { x.Noisy.Latency.P99 = 6.1 })
	require.False(t, slow.Met)
	require.Empty(t, slow.Faults)
	require.NotEmpty(t, slow.ApartFaults, "the control has done nothing")
	require.Empty(t, judge(func(x *NeighborRound) { x.Apart, x.NoiseApart = x.Noisy, x.Noise }).ApartFaults)

	for fault, change := range map[string]func(*NeighborRound){
		"publishing reached 900": func(x *NeighborRound) { x.Quiet.MessagesPerSecond = 900 },
		"offloading reached 90":  func(x *NeighborRound) { x.Noise.Offload = 90 },
		"the replay reached 45":  func(x *NeighborRound) { x.Noise.Replay = 45 },
		"1 from bookies":         func(x *NeighborRound) { x.Noise.Reads.Bookie = 1 },
		"the rest was cached":    func(x *NeighborRound) { x.Noise.Fetched = 500 },
	} {
		report := judge(change)
		require.False(t, report.Met, fault)
		require.Len(t, report.Faults, 1, fault)
		require.Contains(t, report.Faults[0], fault)
	}
}
