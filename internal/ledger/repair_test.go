package ledger

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

func TestRestartedBookieGetsOnlyWhatItMissed(t *testing.T) {
	f := newFixture(t, 4, time.Hour)
	spare := ""
	for spare = range f.bookies {
	}
	f.stop(spare)
	w := f.create(q332)
	w.write(100)
	away := f.get(w.ID()).Bookies()[0]
	f.stop(away)
	w.write(7)
	require.True(t, f.finding(w.ID()).Short)
	f.restart(away)
	f.await("the wish for a roll", w.WantsRepair)
	l := w.close()
	f.restart(spare)

	require.Equal(t, Finding{Short: true, Repairable: true}, f.finding(l.ID))
	require.NoError(t, f.client.Repair(t.Context(), l.ID))
	require.Equal(t, Finding{}, f.finding(l.ID))
	require.EqualValues(t, 7*(entry.HeaderSize+len(payload(l.ID, 100))), f.client.RepairedBytes())
	require.Equal(t, l.Fragments, f.get(l.ID).Fragments)
}

func TestBookieIsNotReplacedWithinTheDelay(t *testing.T) {
	f := newFixture(t, 4, time.Hour)
	w := f.create(q332)
	w.write(5)
	l := w.close()
	require.Equal(t, Finding{}, f.finding(l.ID))
	f.stop(l.Bookies()[0])
	require.Equal(t, Finding{Short: true}, f.finding(l.ID))
	f.restart(l.Bookies()[0])
	require.Equal(t, Finding{}, f.finding(l.ID))
}

// An auditor rests ten times as long as it has worked, so a few seconds without etcd would put repairs off for a minute.
func TestAnAuditsWaitsAreNoWork(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	w := f.create(q332)
	w.write(1)
	w.close()
	worked, err := f.client.timedAudit(t.Context(), func(Ledger, Finding) { time.Sleep(50 * time.Millisecond) })
	require.NoError(t, err)
	require.Equal(t, time.Millisecond, worked)
}

func TestAuditorReplacesALostBookie(t *testing.T) {
	f := newFixture(t, 4, time.Millisecond)
	var ledgers []Ledger
	for range 8 {
		w := f.create(q322)
		w.send(30)
		ledgers = append(ledgers, w.close())
	}
	for _, c := range []*Client{f.client, f.newClient(time.Millisecond)} {
		presence, err := f.meta.Announce(t.Context(), "broker", &wire.BrokerRecord{}, time.Minute, nil)
		require.NoError(t, err)
		repairs, err := c.StartRepairs(t.Context(), presence.Lease)
		require.NoError(t, err)
		t.Cleanup(func() {
			repairs.Stop()
			require.NoError(t, presence.Close(context.WithoutCancel(t.Context())))
		})
	}

	// After the second loss there is no spare, and the ensembles narrow. The third leaves one copy.
	for round := range 3 {
		lost := f.get(ledgers[0].ID).Bookies()[0]
		f.stop(lost)
		for _, l := range ledgers {
			if round < 2 {
				f.await("the repair", func() bool { return f.finding(l.ID) == Finding{} })
				require.NotContains(t, f.get(l.ID).Bookies(), lost)
			}
			f.requireEntries(l.ID, 30)
		}
	}
	f.await("the obstacle", func() bool { return f.finding(ledgers[0].ID).Obstacle != "" })
}

func TestADamagedRecordStopsNoOtherRepair(t *testing.T) {
	f := newFixture(t, 4, time.Millisecond)
	damaged, w := f.create(q322).close(), f.create(q322)
	w.send(30)
	later := w.close()
	_, err := f.meta.Commit(t.Context(), etcd.Txn{}.Put(wire.LedgerKey(damaged.ID), &wire.LedgerRecord{}))
	require.NoError(t, err)
	require.Error(t, f.client.Audit(t.Context(), func(Ledger, Finding) {}))

	presence, err := f.meta.Announce(t.Context(), "broker", &wire.BrokerRecord{}, time.Minute, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, presence.Close(t.Context())) }()
	repairs, err := f.client.StartRepairs(t.Context(), presence.Lease)
	require.NoError(t, err)
	defer repairs.Stop()
	lost := later.Bookies()[0]
	f.stop(lost)
	f.await("the repair", func() bool { return !slices.Contains(f.get(later.ID).Bookies(), lost) })
	f.requireEntries(later.ID, 30)
}

func TestDrainKeepsWCopiesAndNamesWhatIsStuck(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	w := f.create(q332)
	w.write(5)
	l := w.close()
	drained := l.Bookies()[0]
	require.ErrorIs(t, f.client.SetDraining(t.Context(), "nobody", true), ErrNoBookie)
	require.NoError(t, f.client.SetDraining(t.Context(), drained, true))
	open := f.create(q332)
	require.Contains(t, f.get(open.ID()).Bookies(), drained, "there is no other third bookie")
	require.NotContains(t, f.create(q322).close().Bookies(), drained)

	left, stuck, examples, err := f.client.Remaining(t.Context(), drained, 1)
	require.NoError(t, err)
	require.Equal(t, []int{2, 2, 1}, []int{left, stuck, len(examples)})
	require.Contains(t, examples[0].Obstacle, "it needs 3 copies")

	f.start(t.TempDir())
	f.await("the wish for a roll", open.WantsRepair)
	for _, id := range []int64{l.ID, open.close().ID} {
		require.NoError(t, f.client.Repair(t.Context(), id))
	}
	left, _, _, err = f.client.Remaining(t.Context(), drained, 1)
	require.NoError(t, err)
	require.Zero(t, left)
	require.Equal(t, Finding{}, f.finding(l.ID))
}

func TestADrainIsStuckOnlyOnTheWaiversOfAStoreThatIsAway(t *testing.T) {
	const each = auditConfirms + 4
	f := newFixture(t, 3, time.Hour)
	var drained string
	stores := map[int64]string{}
	for _, store := range []string{"away", "well"} {
		for range each {
			w := f.create(q332)
			w.write(1)
			drained, stores[w.ID()] = w.close().Bookies()[0], store
		}
	}
	var looks atomic.Int64
	f.client.dispensable = func(_ context.Context, l Ledger) *Waiver {
		return &Waiver{Store: stores[l.ID], Confirm: func(context.Context) error {
			if looks.Add(1); stores[l.ID] == "away" {
				return errors.New("the store is away")
			}
			return nil
		}}
	}
	require.NoError(t, f.client.SetDraining(t.Context(), drained, true))
	left, stuck, _, err := f.client.Remaining(t.Context(), drained, 1)
	require.NoError(t, err)
	require.Equal(t, []int{2 * each, each, 2 * auditConfirms}, []int{left, stuck, int(looks.Load())})
}

func TestAcceptedLossLeavesAReadableLedger(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	w := f.create(q322)
	w.write(6)
	w.write(3)
	ensemble := f.get(w.ID()).Fragments[0].Ensemble
	f.stop(ensemble[0])
	f.stop(ensemble[1])
	f.start(t.TempDir())
	_, err := f.client.Recover(t.Context(), w.ID(), etcd.Txn{})
	require.ErrorContains(t, err, "--accept-loss")

	// The survivor knows that entries up to 5 at least were acknowledged; 0, 3 and 6 were only on the other two.
	l, doubt, err := f.client.RecoverAcceptingLoss(t.Context(), w.ID(), etcd.Txn{})
	require.NoError(t, err)
	require.Contains(t, doubt, ensemble[0])
	require.GreaterOrEqual(t, l.Last, int64(5))
	lost, err := f.client.FillLosses(t.Context(), l.ID, func(id int64, previous entry.Entry) entry.Entry {
		require.True(t, id == 0 && previous == nil || previous.ID() == id-1)
		return entry.New(entry.Header{Ledger: l.ID, ID: id, LAC: -1}, nil, nil)
	})
	require.NoError(t, err)
	require.Equal(t, []Range{{0, 0}, {3, 3}}, lost[:2])
	for id, e := range f.readAll(l.ID, l.Last) {
		if id%3 == 0 {
			require.Zero(t, e.Messages())
		} else {
			require.Equal(t, payload(l.ID, int64(id)), e.Payload())
		}
	}
	require.Equal(t, Finding{}, f.finding(l.ID))
}

func TestDrainNeverHandsEntriesToABookieThatDidNotGetThem(t *testing.T) {
	f := newFixture(t, 2, time.Hour)
	w := f.create(quorum.Quorum{E: 1, W: 1, A: 1})
	w.write(10)
	first := f.get(w.ID()).Bookies()[0]
	f.stop(first)
	w.write(10)
	l := w.close()
	second := l.Fragments.Last().Ensemble[0]

	require.NoError(t, f.client.SetDraining(t.Context(), first, true))
	require.Contains(t, f.finding(l.ID).Obstacle, "no bookie that runs has a good copy of entry 0")

	f.restart(first)
	f.bookies[second].proxy.Freeze()
	require.NoError(t, f.client.Repair(t.Context(), l.ID))
	require.Equal(t, l.Fragments, f.get(l.ID).Fragments)
	// The last check stands by itself, whatever a plan asks for.
	p := f.client.newPlan(t.Context(), l)
	p.target[0].Ensemble = quorum.Ensemble{second}
	require.ErrorContains(t, f.client.carryOut(t.Context(), p, nil), "did not get entry 0")

	f.bookies[second].proxy.Thaw()
	require.NoError(t, f.client.Repair(t.Context(), l.ID))
	f.stop(first)
	f.requireEntries(l.ID, 20)
}

func TestLossIsAcceptedOnlyOfStoppedBookiesAndForGood(t *testing.T) {
	f := newFixture(t, 2, time.Hour)
	w := f.create(quorum.Quorum{E: 2, W: 2, A: 2})
	w.write(5)
	l := w.close()
	old := l.Bookies()
	fill := func(id int64, _ entry.Entry) entry.Entry {
		return entry.New(entry.Header{Ledger: l.ID, ID: id, LAC: -1}, nil, nil)
	}
	fresh := f.start(t.TempDir())
	f.stop(old[0])
	f.bookies[old[1]].proxy.Freeze()
	_, err := f.client.FillLosses(t.Context(), l.ID, fill)
	require.ErrorContains(t, err, "still runs")

	f.bookies[old[1]].proxy.Thaw()
	f.stop(old[1])
	lost, err := f.client.FillLosses(t.Context(), l.ID, fill)
	require.NoError(t, err)
	require.Equal(t, []Range{{0, 4}}, lost)
	f.restart(old[0])
	require.NoError(t, f.client.Repair(t.Context(), l.ID))
	require.Equal(t, []string{fresh}, f.get(l.ID).Bookies())
}

func TestRepairWaitsForItsRateLimit(t *testing.T) {
	f := newFixture(t, 4, time.Hour)
	w := f.create(q332)
	w.send(3 * transferBytes / len(payload(1, 1)))
	l := w.close()
	require.NoError(t, f.client.SetDraining(t.Context(), l.Bookies()[0], true))

	// With an allowance for one transfer, and the next years away, a repair gives up rather than miss its deadline.
	f.client.repairPace = rate.NewLimiter(0.001, transferBytes)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	require.ErrorContains(t, f.client.Repair(ctx, l.ID), "would exceed context deadline")
	require.LessOrEqual(t, f.client.RepairedBytes(), int64(2*transferBytes))
	require.Equal(t, l.Fragments, f.get(l.ID).Fragments)
}

func TestBookieThatStaysFullIsReplacedOnlyWhereItMissedEntries(t *testing.T) {
	f := newFixture(t, 3, time.Millisecond)
	whole, short := f.create(q332), f.create(q332)
	whole.write(5)
	short.write(5)
	full := whole.close().Bookies()[0]
	f.stop(full)
	short.write(1)
	f.diskLimit = 4 << 20
	f.restart(full)
	ballast := &wire.CopyRequest{Bookie: full}
	for id := int64(0); f.client.takesAdds(full) == nil && id < 1000; id++ {
		ballast.Entries = [][]byte{entry.New(entry.Header{Ledger: whole.ID(), ID: 100 + id, LAC: -1}, nil, make([]byte, 32<<10))}
		_ = f.client.copyTo(t.Context(), ballast, time.Minute) // the last ones are refused
	}
	f.await("the bookie to be full", func() bool { return f.client.lease(full).GetReadOnly() && f.client.ailing(full) })
	f.start(t.TempDir())

	f.await("the wish for a roll", short.WantsRepair)
	l := short.close()
	require.Equal(t, Finding{Short: true, Repairable: true}, f.finding(l.ID))
	require.NoError(t, f.client.Repair(t.Context(), l.ID))
	require.Equal(t, Finding{}, f.finding(l.ID))
	require.NotContains(t, f.get(l.ID).Bookies(), full)
	require.Equal(t, Finding{}, f.finding(whole.ID()))
}

func TestAnAuditForgetsTroubleThatCameAndWent(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	w := f.create(q332)
	w.send(3)
	l := w.close()
	f.client = f.newClient(time.Hour)
	bookie := l.Bookies()[0]
	key, lease := wire.BookieLeasePrefix+bookie, f.client.lease(bookie)
	change := func(txn etcd.Txn, running bool) {
		_, err := f.client.meta.Commit(t.Context(), txn)
		require.NoError(t, err)
		f.await("the change of lease", func() bool { return f.client.lease(bookie) != nil == running })
	}

	f.bookies[bookie].proxy.Freeze()
	during := make(chan Finding, 1)
	go func() { _ = f.client.Audit(t.Context(), func(_ Ledger, found Finding) { during <- found }) }()
	f.await("the inventory", func() bool {
		f.client.mu.Lock()
		defer f.client.mu.Unlock()
		return len(f.client.links) == 3
	})
	change(etcd.Txn{}.Delete(key), false)
	require.True(t, (<-during).Short)
	f.bookies[bookie].proxy.Thaw()
	change(etcd.Txn{}.Put(key, lease), true)
	require.Zero(t, f.finding(l.ID))
}
