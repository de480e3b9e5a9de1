package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/bench/wan"
)

func TestGeoVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		lag           float64
		live, catchUp time.Duration // in tenths of the time with no delay
		met           [3]bool
	}{
		"at the limits":       {70, 20, 20, [3]bool{true, true, true}},
		"late":                {70.1, 10, 10, [3]bool{false, true, true}},
		"slow while live":     {55, 21, 10, [3]bool{true, false, true}},
		"slow at catching up": {55, 10, 21, [3]bool{true, true, false}},
	} {
		var rounds []geoRound
		for _, tenth := range []time.Duration{time.Second, 100 * time.Millisecond, 10 * time.Millisecond} {
			base := 10 * tenth
			rounds = append(rounds, geoRound{
				live: [2]time.Duration{base, c.live * tenth}, catchUp: [2]time.Duration{base, c.catchUp * tenth},
				alone: base, dead: 2 * base, frozen: [2]time.Duration{3 * base, 5 * base},
			})
		}
		r := newGeoReport(GeoConfig{}.withDefaults(), wan.Quality{}, [2]Result{1: {Latency: load.Latency{P50: c.lag}}}, rounds)
		require.Equal(t, c.met, [3]bool{r.Lag.Met, r.Throughput[0].Met, r.Throughput[1].Met}, name)
		require.Equal(t, c.met == [3]bool{true, true, true}, r.Met, name)
		require.InDelta(t, 512, r.Throughput[0].NoDelay.Median, 1e-9, name)
		require.Equal(t, []float64{1, 0.5, 0.25}, []float64{r.Publishing[0].Ratio.Median, r.Publishing[1].Ratio.Median, r.Publishing[2].Ratio.Median}, name)
	}
}
