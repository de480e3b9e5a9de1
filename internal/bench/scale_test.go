package bench

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestScaleVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		change func(round int, turn *ScaleTurn)
		met    bool
	}{
		"a little dearer":         {func(_ int, t *ScaleTurn) { t.Live.CPU.Bookies *= 1.9 }, true},
		"dear in one round":       {func(n int, t *ScaleTurn) { t.Live.CPU.Broker *= []float64{9, 1, 1}[n] }, true},
		"dear when live":          {func(_ int, t *ScaleTurn) { t.Live.CPU.Bookies *= 2.1 }, false},
		"dear when catching up":   {func(_ int, t *ScaleTurn) { t.CatchUp.Messages /= 2 }, false},
		"at the limit of memory":  {func(_ int, t *ScaleTurn) { t.Peak.Broker = 125 }, true},
		"over it in just a round": {func(n int, t *ScaleTurn) { t.Peak.Bookie = []int64{90, 126, 90}[n] }, false},
	} {
		turns := make([][]ScaleTurn, 4)
		for round := range 3 {
			pace := float64(round + 1) // it drifts, which pairing must cancel
			work := ScaleWork{Messages: 1000, CPU: ScaleCPU{Broker: pace, Bookies: pace}}
			for i := range turns {
				turns[i] = append(turns[i], ScaleTurn{CatchUp: work, Live: work, Peak: ScalePeak{90, 30, 90}})
			}
			c.change(round, &turns[2][round])
		}
		report := newScaleReport(ScaleConfig{Memory: 100}, turns)
		require.Equal(t, c.met, report.Met, name)
		for _, x := range slices.Delete(report.Results, 2, 3) {
			require.True(t, x.CatchUp.Met && x.Live.Met && x.PeakMet, name)
		}
	}
}
