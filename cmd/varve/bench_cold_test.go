//go:build linux && integration

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/bench"
)

// coldFigures runs one work, which checks every message itself, and returns its figures by name.
func coldFigures(t *testing.T, work, sizes string) map[string]float64 {
	t.Helper()
	report := reportOf[bench.ColdReport](t, "replay --cold "+work+" "+sizes)
	require.Len(t, report.Results, 1)
	require.Equal(t, work, report.Results[0].Work)
	var text strings.Builder
	require.NoError(t, report.WriteTable(&text))
	require.Regexp(t, `\n`+work+`: .*\n  .* at (least|most) [\d.]+: (met|MISSED)\n`, text.String())
	require.Equal(t, report.Met, !strings.Contains(text.String(), "MISSED"))
	figures := map[string]float64{}
	for _, f := range report.Results[0].Figures {
		figures[f.Name] = f.Value
	}
	return figures
}

func TestIntegrationBenchColdReader(t *testing.T) {
	t.Parallel()
	figures := coldFigures(t, "reader", "--history 8MiB")
	require.InDelta(t, 1.05, figures["fetched"], 0.05)
	require.GreaterOrEqual(t, figures["first_byte"], 50.0)
	require.InEpsilon(t, figures["rate"]/figures["connection_rate"], figures["speed"], 0.001)
}

func TestIntegrationBenchColdShared(t *testing.T) {
	t.Parallel()
	figures := coldFigures(t, "shared", "--history 8MiB")
	require.InDelta(t, 1.25, figures["fetched"], 0.25)
	require.InDelta(t, 10, figures["redelivered"], 3)
}

func TestIntegrationBenchColdSeek(t *testing.T) {
	t.Parallel()
	figures := coldFigures(t, "seek", "--segments 10 --rounds 1")
	// A client that is slow to take its first message sees more, so there is no upper bound here.
	for _, kind := range []string{"reader_by_id", "reader_by_time", "subscription_by_id", "subscription_by_time"} {
		require.GreaterOrEqual(t, figures[kind], 2.0, "%s needs an index and a block", kind)
	}
}

func TestIntegrationBenchColdCrowd(t *testing.T) {
	t.Parallel()
	figures := coldFigures(t, "crowd", "--history 8MiB --readers 6")
	require.Greater(t, figures["peak"], 1.0)
	require.Greater(t, figures["fetched"], 4.0)
}

func TestIntegrationBenchColdLedgers(t *testing.T) {
	t.Parallel()
	figures := coldFigures(t, "ledgers", "--ledgers 2100 --rounds 1")
	require.Positive(t, min(figures["roll"], figures["hand_over"], figures["take_over"], figures["etcd"]))
	require.Less(t, figures["etcd_keys"], 1000.0)
}
