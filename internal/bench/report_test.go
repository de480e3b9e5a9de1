package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
)

func TestPulseKeepsTheLongestGapOfEachRound(t *testing.T) {
	at := time.UnixMilli
	p := pulse{last: at(0)}
	for i, ms := range []int64{1, 2, 40, 45} {
		p.beat(at(ms), int64(i))
	}
	require.EqualValues(t, 38, p.takeGap(at(46)))
	p.beat(at(48), 4)
	require.EqualValues(t, 3, p.takeGap(at(49)))
	require.EqualValues(t, 52, p.takeGap(at(100)), "a gap that still lasts")
}

func TestFailoverIsJudgedByTheWorstGapOfAnyClient(t *testing.T) {
	report := newFailoverReport(FailoverConfig{}, 0, events(2*time.Second), [][]gaps{
		{{9000, 9000, 9000}},
		{{10, 10, 10}, {30, 10, 499}},
		{{10, 10, 10}, {10, 10, 500}, {10, 10, 10}},
		{{10, 1500, 10}},
		{{3499, 3499, 3499}},
	})
	var met []bool
	for _, r := range report.Results {
		met = append(met, r.Met)
	}
	require.Equal(t, []bool{true, true, false, false, true}, met)
	require.Equal(t, Spread{Median: 20, Min: 10, Max: 30}, report.Results[1].Acknowledgements)
	require.False(t, report.Met)
}

func TestConsumeIsJudgedWithinRoundsAndTiers(t *testing.T) {
	rounds := func(reads TierReads, seconds ...time.Duration) (passes []pass) {
		for _, s := range seconds {
			passes = append(passes, pass{elapsed: s * time.Second, reads: reads, shares: []int64{7500, 2500}})
		}
		return passes
	}
	bookie := TierReads{Bookie: 100}
	judge := func(passes []pass) ConsumeReport {
		return newConsumeReport(ConsumeConfig{Count: 10_000, Tier: BookieTier}, "", []way{{}, {client.Shared, 2}}, [][]pass{rounds(bookie, 1, 3, 8), passes})
	}
	report := judge(rounds(bookie, 2, 4, 8))
	require.Equal(t, Spread{Median: 0.75, Min: 0.5, Max: 1}, report.Results[1].Ratio)
	require.Equal(t, 0.25, report.Results[1].LeastShare)
	require.True(t, report.Met)
	require.False(t, judge(rounds(bookie, 2, 5, 8)).Met)
	require.False(t, judge(rounds(TierReads{Cache: 100}, 1, 3, 8)).Met)
	require.False(t, judge(rounds(TierReads{Bookie: 99, Store: 1}, 1, 3, 8)).Met)
}
