package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/bench/internal/load"
)

func TestRatiosArePairedByRound(t *testing.T) {
	var samples []sample
	for i, rates := range [][2]float64{{300, 100}, {200, 50}, {1000, 200}, {60, 10}} {
		for j, name := range []string{"varve", baseline} {
			result := load.Result{MessagesPerSecond: rates[j], Latency: load.Latency{P50: float64(j + 1)}}
			samples = append(samples, sample{i + 1, name, "saturating", result})
		}
	}
	r := newReport(options{rounds: 4}, nil, samples)
	require.Len(t, r.Rows, 2)
	require.Equal(t, spread{1, 1, 1}, r.Rows[0].ThroughputRatio)
	require.Equal(t, spread{250, 60, 1000}, r.Rows[1].MessagesPerSecond)
	require.Equal(t, spread{4.5, 3, 6}, r.Rows[1].ThroughputRatio)
	require.Equal(t, spread{0.5, 0.5, 0.5}, r.Rows[1].P50Ratio)

	var table strings.Builder
	require.NoError(t, r.writeTable(&table))
	require.Regexp(t, `saturating +varve +250 \(60-1000\) .* 4\.50 \(3\.00-6\.00\)`, table.String())
}
