package node

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/wire"
)

func TestOneAdmissionDoesNotHoldUpOtherLedgers(t *testing.T) {
	t.Parallel()
	r, etcd := newSlowRig(t)
	r.setLedger(1, open, r.id)
	r.setLedger(2, open, r.id)
	slow := etcd.delay(1)
	r.send(makeEntries(1, 3, 10)...)
	<-slow.answered
	r.add(synced, makeEntries(2, 3, 10)...)

	close(slow.goOn)
	for id, result := range r.receive(3) {
		require.Equal(t, []int64{1, int64(id), int64(synced)}, []int64{result.GetLedger(), result.GetEntry(), int64(result.GetStatus())})
	}
}

func TestEntriesThatWaitForAdmissionAreBounded(t *testing.T) {
	t.Parallel()
	r, etcd := newSlowRig(t)
	r.setLedger(1, open, r.id)
	r.setLedger(2, open, r.id)
	slow := etcd.delay(1)
	slow.retries.Store(true) // the read is asked again after a second, just as the bookie gives up
	r.add(refused, makeEntries(1, 2, 600<<10)...)
	r.add(synced, makeEntries(2, 2, 600<<10)...)
	close(slow.goOn)
	r.until("it is admitted", func() bool { return slices.Contains(r.ledgers.settled(), 1) })
	r.add(synced, makeEntries(1, 2, 600<<10)...)
	r.until("nothing waits", func() bool { return r.waiting.Used() == 0 })
}

func TestAStaleAdmissionDoesNotOutliveAFence(t *testing.T) {
	t.Parallel()
	for name, collect := range map[string]bool{"fenced": false, "collected": true} {
		t.Run(name, func(t *testing.T) {
			r, etcd := newSlowRig(t)
			r.setLedger(1, open, r.id)
			slow := etcd.delay(1)
			r.send(makeEntry(1, 1, 10))
			<-slow.answered

			r.setLedger(1, recovery, r.id)
			if collect {
				require.NoError(t, r.copyIn(true, makeEntry(1, 0, 10)))
				r.deleteKey(wire.LedgerKey(1))
				r.collectNow()
			} else {
				r.fence(1)
			}
			close(slow.goOn)
			require.Equal(t, fenced, r.receive(1)[0].GetStatus())
			r.add(fenced, makeEntry(1, 1, 10))
			require.Empty(t, r.readAll(1))
		})
	}
}

func TestRecordsOfFinishedLedgersAreRemoved(t *testing.T) {
	t.Parallel()
	r := newRig(t).start(still)
	for ledger := int64(1); ledger <= 4; ledger++ {
		r.setLedger(ledger, open, r.id)
		r.add(synced, makeEntry(ledger, 0, 10))
	}
	r.fence(2)
	r.setLedger(3, closed, r.id)
	r.deleteKey(wire.LedgerKey(4))
	r.fence(5)
	r.add(fenced, makeEntry(6, 0, 10))

	r.collectNow()
	require.ElementsMatch(t, []int64{1, 2}, r.ledgers.settled())
	r.add(synced, makeEntry(1, 1, 10))
	for ledger := int64(2); ledger <= 6; ledger++ {
		r.add(fenced, makeEntry(ledger, 1, 10))
	}
}
