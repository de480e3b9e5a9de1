//go:build linux && integration

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/bench"
)

func TestIntegrationBenchGeo(t *testing.T) {
	t.Parallel()
	report := reportOf[bench.GeoReport](t, "geo --round-trip 20ms --partitions 2 --rate 200 --duration 100ms --count 500 --rounds 1")
	require.GreaterOrEqual(t, report.LinkRoundTrip, 20.0)
	require.EqualValues(t, 20, report.Lag.Messages)
	require.Positive(t, report.Lag.Delayed.Max)
	require.Len(t, report.Throughput, 2)
	for _, x := range report.Throughput {
		require.Positive(t, min(x.NoDelay.Min, x.Delayed.Min), x.Work)
	}
	require.Len(t, report.Publishing, 3)

	var text strings.Builder
	require.NoError(t, report.WriteTable(&text))
	require.Regexp(t, `(?s)1.0 GiB; partitions 2.*p50 within 20 of 10: (met|MISSED)\n.*\ncatching up [^\n]*at least 0.5: (met|MISSED)\n.*\ndead +\d`, text.String())
}
