package quorum

// The simulator runs the real Writer and Recovery among modelled bookies, a modelled etcd
// and a bad network, in one goroutine. A schedule is a storm of faults and then a calm.
// Safety is checked throughout, and progress in the calm.
//
//	go test ./internal/ledger/quorum -run TestSchedules -v -sim.for 10m   # a long run
//	go test ./internal/ledger/quorum -run TestSchedules -v -sim.seed 42   # one schedule, with its trace

import (
	"flag"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	schedules = 10_000
	// rarest is one in how many schedules must reach each milestone.
	rarest = 500
)

var (
	simFor  = flag.Duration("sim.for", 0, "after the usual schedules, run random ones for this long")
	simSeed = flag.Uint64("sim.seed", 0, "run only the schedule with this seed, and log its trace")
)

// flaw is a mistake made on purpose, in a model or a driver, to show that the checks would find it.
type flaw string

const (
	flawless                flaw = ""
	readsDoNotFence         flaw = "recovery reads do not fence"
	acknowledgesDuringSwap  flaw = "acknowledgement during a swap"
	unknownIsAbsent         flaw = "unknown counts as absent"
	timeoutIsAbsent         flaw = "a failed read counts as absent"
	admitsCollectedLedger   flaw = "an add is admitted to a collected ledger"
	admitsOnStaleRead       flaw = "admission outlives the collection of its record"
	replayAdmits            flaw = "replay admits"
	countsReplacedBookie    flaw = "a replaced bookie's acknowledgement counts"
	readsBeforeLastFragment flaw = "recovery starts before the last fragment"
)

// traceOf runs a schedule again, since keeping every trace would take most of the time.
func traceOf(seed uint64, flaw flaw) string {
	var trace strings.Builder
	simulate(seed, flaw, &trace)
	return trace.String()
}

func mustHold(t *testing.T, seed uint64) *world {
	t.Helper()
	w := simulate(seed, flawless, nil)
	if v := w.violation; v != nil {
		t.Fatalf("%s: %s\n%s\nReplay it with -run TestSchedules -sim.seed %d", v.breach, v.detail, traceOf(seed, flawless), seed)
	}
	return w
}

func TestSchedules(t *testing.T) {
	t.Parallel()
	if *simSeed != 0 {
		mustHold(t, *simSeed)
		t.Log("\n" + traceOf(*simSeed, flawless))
		return
	}
	var counts [milestones]int
	ran := 0
	run := func(seed uint64) {
		ran++
		for m, reached := range mustHold(t, seed).reached {
			if reached {
				counts[m]++
			}
		}
	}
	for seed := range uint64(schedules) {
		run(seed + 1)
	}
	for start := time.Now(); time.Since(start) < *simFor; {
		run(max(rand.Uint64(), 1))
	}
	t.Logf("%8d schedules", ran)
	for m, n := range counts {
		t.Logf("%8d %s", n, milestoneNames[m])
		assert.GreaterOrEqual(t, n, ran/rarest, "too few schedules in which %s", milestoneNames[m])
	}
}

func TestSchedulesCatchFlaws(t *testing.T) {
	t.Parallel()
	for flaw, want := range map[flaw]breach{
		readsDoNotFence:         lostEntry,
		acknowledgesDuringSwap:  lostEntry,
		unknownIsAbsent:         lostEntry,
		timeoutIsAbsent:         lostEntry,
		admitsCollectedLedger:   lostEntry,
		admitsOnStaleRead:       lostEntry,
		replayAdmits:            lostEntry,
		countsReplacedBookie:    tooFewCopies,
		readsBeforeLastFragment: lostEntry,
	} {
		t.Run(string(flaw), func(t *testing.T) {
			for seed := uint64(1); seed <= schedules; seed++ {
				if v := simulate(seed, flaw, nil).violation; v != nil && v.breach == want {
					t.Logf("seed %d: %s: %s", seed, v.breach, v.detail)
					require.Contains(t, traceOf(seed, flaw), v.detail)
					return
				}
			}
			t.Fatalf("none of %d schedules showed that %s", schedules, want)
		})
	}
}

func TestSeedDecidesSchedule(t *testing.T) {
	for seed := range uint64(100) {
		trace := traceOf(seed, flawless)
		require.Equal(t, trace, traceOf(seed, flawless), "seed %d", seed)
		require.NotEqual(t, trace, traceOf(seed+uint64(len(quorums)), flawless), "seed %d", seed)
	}
}
