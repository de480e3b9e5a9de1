package ledger

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
)

func TestRecoveryKeepsWhatABusyWriterAcknowledged(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	successor := f.newClient(time.Hour)
	for _, q := range []quorum.Quorum{q332, q322} {
		w := f.create(q)
		w.write(10)
		w.send(2000)
		l, err := successor.Recover(t.Context(), w.ID(), etcd.Txn{})
		require.NoError(t, err)
		w.send(1)
		require.ErrorIs(t, w.outcome(), ErrFenced)
		acknowledged, _ := w.Confirmed()
		require.GreaterOrEqual(t, l.Last, acknowledged)
		f.requireEntries(l.ID, int(l.Last)+1)
	}
}

func TestRestartedBookiesDoNotReadmitARecoveredLedger(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	w := f.create(q332)
	w.write(3)
	l, err := f.client.Recover(t.Context(), w.ID(), etcd.Txn{})
	require.NoError(t, err)
	for _, b := range l.Bookies() {
		f.stop(b)
		f.restart(b)
	}
	w.send(1)
	require.ErrorIs(t, w.outcome(), ErrFenced)
	f.requireEntries(l.ID, 3)
}

func TestRecoveryWaitsForDefiniteAnswers(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	w := f.create(q332)
	w.write(3)
	members := f.get(w.ID()).Bookies()
	f.stop(members[0])
	w.write(1) // on the other two alone
	f.stop(members[1])
	f.stop(members[2])
	f.restart(members[0])

	_, err := f.client.Recover(t.Context(), w.ID(), etcd.Txn{})
	require.ErrorIs(t, err, ErrUnavailable)
	require.ErrorContains(t, err, "fewer than 2 bookies of a write set could be fenced")
	require.ErrorContains(t, err, members[1])

	f.restart(members[1])
	_, err = f.client.Recover(t.Context(), w.ID(), etcd.Txn{})
	require.NoError(t, err)
	f.stop(members[1])
	f.requireEntries(w.ID(), 4) // the last one was rewritten to the bookie that had missed it
}

func TestRecoveryOfAnEmptyLedger(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	l, err := f.client.Recover(t.Context(), f.create(q332).ID(), etcd.Txn{})
	require.NoError(t, err)
	require.True(t, l.Closed())
	require.EqualValues(t, -1, l.Last)
}

func TestReadAsksAnotherBookieWhenOneIsSlow(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	w := f.create(q332)
	w.send(3 * spreadEntries)
	l := w.close()
	// The ledger is long enough for each bookie to be the first choice for a part of it.
	for _, frozen := range l.Bookies() {
		f.client = f.newClient(time.Hour)
		f.bookies[frozen].proxy.Freeze()
		f.requireEntries(l.ID, 3*spreadEntries)
		require.True(t, f.client.links[frozen].shunnedAt.Within(time.Hour), "it was asked")
		f.bookies[frozen].proxy.Thaw()
	}
}
