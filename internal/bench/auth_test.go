package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEstimateTakesTheRanksOfTheSignTest(t *testing.T) {
	for n, lowest := range map[int]float64{6: 1, 8: 1, 9: 2, 20: 6, 100: 40, 2000: 956} {
		values := make([]float64, n)
		for i, v := range rand.Perm(n) {
			values[i] = float64(v + 1)
		}
		require.Equal(t, Estimate{Median: float64(n+1) / 2, Low: lowest, High: float64(n+1) - lowest}, estimate(values), n)
	}
}

func TestAnySixRoundsHaveEachOrderOnce(t *testing.T) {
	for first := range 6 {
		orders := map[string]bool{}
		for n := range minAuthRounds {
			order := turnOrder(3, first+n)
			require.ElementsMatch(t, []int{0, 1, 2}, order)
			orders[fmt.Sprint(order)] = true
		}
		require.Len(t, orders, 6)
	}
}

func TestAuthVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		control, tokens, scatter float64 // times, where the cluster with nothing takes 1
		want                     string
	}{
		"cheap":                    {1, 1.02, 0.005, "met"},
		"dear":                     {1, 1.05, 0.005, "MISSED"},
		"too close to tell":        {1, 1.025, 0.01, unresolved},
		"the control is as slow":   {1.05, 1.05, 0.005, unresolved},
		"the first cluster is off": {0.95, 1, 0.005, unresolved},
	} {
		rounds := make([]authRound, minAuthRounds)
		for n := range rounds {
			second := float64(n+1) * float64(time.Second) // the machine's pace drifts, which pairing must cancel
			for work := range authWorks {
				for _, took := range []float64{1, c.control, c.tokens + c.scatter*float64(n%3-1)} {
					rounds[n][work] = append(rounds[n][work], turn{messages: 1000, elapsed: time.Duration(took * second), cpu: time.Duration(took * 1024e3)})
				}
			}
		}
		report := AuthReport{Comparisons: []AuthComparison{newAuthComparison(comparisons[0], rounds)}}
		report.judge()
		tokens := report.Comparisons[0].Results[2]
		require.Equal(t, c.want, tokens.Verdict, name)
		require.InDelta(t, 1/c.tokens, tokens.Ratio.Median, 1e-6, name)
		require.InDelta(t, c.tokens, tokens.CPUPerByte, 1e-5, name)
		require.Equal(t, c.want == "met", report.Met, name)
		require.Equal(t, c.want != unresolved, report.Resolved, name)
	}
}
