//go:build linux && integration

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/bench"
)

func TestIntegrationBenchNeighbor(t *testing.T) {
	t.Parallel()
	report := reportOf[bench.NeighborReport](t, "neighbor --history 2MiB --rate 200 --duration 200ms --rounds 1")
	require.Positive(t, min(report.Top.Publish.Min, report.Top.Offload.Min, report.Top.Replay.Min, report.Ratio.Min))
	round := report.Rounds[0]
	require.EqualValues(t, 40, round.Quiet.Messages+round.Quiet.Unsent)
	require.EqualValues(t, 40, round.Noisy.Messages+round.Noisy.Unsent)
	require.EqualValues(t, 40, round.Apart.Messages+round.Apart.Unsent)
	require.Positive(t, min(round.Noise.Reads.Store, round.NoiseApart.Reads.Store))
	require.Zero(t, round.Noise.Reads.Cache+round.Noise.Reads.Bookie)

	// So small a history stays in the broker's cache of blocks, and that must not pass for reading from the store.
	require.False(t, report.Met)
	var text strings.Builder
	require.NoError(t, report.WriteTable(&text))
	require.Regexp(t, `(?s)\noffload +\d.*\np99 [^\n]*at most 2: MISSED +\d.*round 1: the store sent [^\n]*give a larger --history`, text.String())
}

func TestIntegrationBenchScale(t *testing.T) {
	t.Parallel()
	report := reportOf[bench.ScaleReport](t, "scale --data 128KiB --partitions 1 --consumers 1 --rounds 1")
	var cases []bench.ScaleCase
	for _, x := range report.Results {
		cases = append(cases, x.ScaleCase)
		turn := x.Turns[0]
		require.Equal(t, x.Data>>10, turn.CatchUp.Messages, x.Name)
		require.EqualValues(t, 128, turn.Live.Messages, x.Name)
		require.Positive(t, turn.CatchUp.Reads.Bookie, x.Name)
		require.Positive(t, min(turn.Live.CPU.Broker, turn.Live.CPU.Bookies, x.CatchUp.Ratio.Min), x.Name)
		require.Greater(t, min(x.Peak.Broker, x.Peak.Bookie, x.Peak.Etcd), int64(1<<20), x.Name)
	}
	require.Equal(t, []bench.ScaleCase{
		{Name: "base", Data: 128 << 10, Partitions: 1, Consumers: 1},
		{Name: "data", Data: 1280 << 10, Partitions: 1, Consumers: 1},
		{Name: "partitions", Data: 128 << 10, Partitions: 10, Consumers: 1},
		{Name: "consumers", Data: 128 << 10, Partitions: 1, Consumers: 10},
	}, cases)

	var text strings.Builder
	require.NoError(t, report.WriteTable(&text))
	require.Regexp(t, `(?s)--memory 256 MiB.*\n10x data [^\n]*at most 1.5: (met|MISSED)\n.*\n10x consumers [^\n]*at most 1.25: (met|MISSED)\n`, text.String())
}
