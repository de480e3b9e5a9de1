package ledger

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/internal/wire"
)

func TestEachEntryGoesToItsWriteSetAlone(t *testing.T) {
	f := newFixture(t, 5, time.Hour)
	for _, q := range []quorum.Quorum{{E: 1, W: 1, A: 1}, q332, q322, {E: 5, W: 3, A: 2}} {
		w := f.create(q)
		w.send(100)
		l := w.close()
		f.requireEntries(l.ID, 100)
		p, ensemble := f.client.newPlan(t.Context(), l), l.Fragments.Last().Ensemble
		require.Len(t, l.Bookies(), q.E)
		for id := range int64(100) {
			for seat, b := range ensemble {
				require.Equal(t, (seat-int(id)%q.E+q.E)%q.E < q.W, p.holds(b, id), "%v: entry %d at seat %d", q, id, seat)
			}
		}
	}
}

func TestSpareTakesOverMidLedger(t *testing.T) {
	f := newFixture(t, 4, time.Hour)
	w := f.create(q322)
	w.write(10)
	dead := f.get(w.ID()).Fragments[0].Ensemble[1]
	f.stop(dead)
	w.write(10)
	l := w.close()
	require.Len(t, l.Fragments, 2)
	require.EqualValues(t, 10, l.Fragments[1].First)
	require.Len(t, l.Fragments[1].Ensemble, 3)
	require.NotContains(t, l.Fragments[1].Ensemble, dead)
	f.requireEntries(l.ID, 20)
}

func TestFrozenBookieIsLeftBehindWithoutASpare(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	narrowed, kept := f.create(q322), f.create(q332)
	narrowed.write(5)
	kept.write(5)
	frozen := f.get(kept.ID()).Bookies()[0]
	f.bookies[frozen].proxy.Freeze()
	kept.send(50)
	narrowed.write(50)
	require.NoError(t, kept.outcome(), "what was queued for the frozen bookie is released")

	require.Len(t, narrowed.close().Fragments.Last().Ensemble, 2)
	require.Len(t, kept.close().Fragments, 1)
	f.requireEntries(narrowed.ID(), 55)
	f.requireEntries(kept.ID(), 55)
	fresh := f.create(q332)
	fresh.write(1)
	require.Contains(t, fresh.close().Fragments[0].Ensemble, quorum.Vacant)
}

func TestWriterFailsWithoutAQuorum(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	w := f.create(q332)
	w.write(3)
	members := f.get(w.ID()).Bookies()
	f.stop(members[0])
	f.stop(members[1])
	w.send(1)
	err := w.outcome()
	require.ErrorIs(t, err, ErrUnavailable)
	require.ErrorContains(t, err, members[0])
	lac, _ := w.Confirmed()
	require.EqualValues(t, 2, lac)

	_, err = f.client.Create(t.Context(), Spec{Quorum: q332})
	require.ErrorIs(t, err, ErrUnavailable)
	require.ErrorContains(t, err, "quorum 3/3/2 needs 2 and has 1")
}

func TestRivalCreatorsGetDistinctIDs(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	ids := make([]int64, 20)
	var creating sync.WaitGroup
	clients := []*Client{f.client, f.newClient(time.Hour)}
	for i := range ids {
		creating.Go(func() {
			if w, err := clients[i%2].Create(t.Context(), Spec{Quorum: q332}); assert.NoError(t, err) {
				ids[i] = w.ID()
			}
		})
	}
	creating.Wait()
	slices.Sort(ids)
	for i, id := range ids {
		require.EqualValues(t, i+1, id)
	}
}

func TestIDsGrowAcrossCreatorsAndStayWithinTheCounter(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	clients := []*Client{f.client, f.newClient(time.Hour)}
	var partitions sync.WaitGroup
	for p := range 16 {
		partitions.Go(func() {
			var previous int64
			for i := range 10 {
				c := clients[(p+i)%2]
				_, err := c.Create(t.Context(), Spec{Quorum: q332, Guard: etcd.Txn{}.If("owner", 12345)})
				assert.ErrorIs(t, err, ErrFenced)
				w, err := c.Create(t.Context(), Spec{Quorum: q332})
				if !assert.NoError(t, err) {
					return
				}
				var counter wire.LedgerCounter
				_, err = f.meta.Get(t.Context(), wire.LedgerCounterKey, &counter)
				assert.NoError(t, err)
				assert.Greater(t, w.ID(), previous)
				assert.LessOrEqual(t, w.ID(), counter.GetLast())
				previous = w.ID()
			}
		})
	}
	partitions.Wait()
}

func TestWriterWithAQuorumKeepsItsEnsembleWhileEtcdIsAway(t *testing.T) {
	f := newFixture(t, 4, time.Hour)
	way := nettest.NewProxy(t, f.etcdAddr)
	meta, err := etcd.Dial([]string{way.Addr()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, meta.Close()) })
	f.client = f.newClientOf(meta, time.Hour)
	w := f.create(q332)
	w.write(5)
	dead := f.get(w.ID()).Bookies()[0]

	way.Freeze()
	defer way.Thaw()
	require.NoError(t, f.bookies[dead].Close())
	w.write(5)
	w.write(5)

	way.Thaw()
	f.await("the spare to be seated", func() bool {
		w.write(1)
		return !slices.Contains(f.get(w.ID()).Fragments.Last().Ensemble, dead)
	})
	require.GreaterOrEqual(t, w.close().Fragments.Last().First, int64(15))
	f.requireEntries(w.ID(), int(w.next))
}

func TestFormerOwnerChangesNothing(t *testing.T) {
	f := newFixture(t, 3, time.Hour)
	stale := etcd.Txn{}.If("owner", 12345)
	_, err := f.client.Create(t.Context(), Spec{Quorum: q332, Guard: stale})
	require.ErrorIs(t, err, ErrFenced)

	w := f.create(q332)
	require.EqualValues(t, 1, w.ID())
	_, err = f.client.Recover(t.Context(), w.ID(), stale)
	require.ErrorIs(t, err, ErrFenced)
	w.write(1)
	_, err = w.Close(t.Context(), stale)
	require.ErrorIs(t, err, ErrFenced)
}
