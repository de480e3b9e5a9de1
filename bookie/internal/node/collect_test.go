package node

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/bookie/internal/store"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

func (r *rig) garbage() []int64 {
	require.NoError(r, r.store.Checkpoint())
	garbage, _, err := r.survey()
	require.NoError(r, err)
	return garbage
}

func (r *rig) collectNow() { require.NoError(r, r.collect(r.garbage())) }

func (r *rig) held() []int64 {
	held, err := r.store.Ledgers()
	require.NoError(r, err)
	return held
}

func (r *rig) entryLogs() []string {
	paths, err := filepath.Glob(filepath.Join(r.config.Dir, store.EntriesDir, "*"))
	require.NoError(r, err)
	return paths
}

func (r *rig) entryLogBytes() (size int64) {
	for _, path := range r.entryLogs() {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

func TestWhatIsCollected(t *testing.T) {
	t.Parallel()
	r := newRig(t).start(still)
	for ledger := int64(1); ledger <= 9; ledger++ {
		require.NoError(t, r.copyIn(false, makeEntry(ledger, 0, 10)))
	}
	r.setLedger(2, open, "other")
	r.setLedger(3, recovery, "other")
	r.setLedger(4, closed, "other")
	r.setLedger(5, closed, "other", r.id)
	r.put(wire.LedgerKey(6), &wire.LedgerRecord{State: closed, Incoming: []string{r.id}})
	r.put(wire.LedgerKey(8), &wire.LedgerRecord{State: closed, Fragments: []*wire.Fragment{{Ensemble: []string{r.id}}, {Ensemble: []string{"other"}}}})
	r.collectNow()
	for range 2 {
		require.Equal(t, []int64{2, 3, 5, 6, 8}, r.held())
		require.Empty(t, r.readAll(4))
		require.Len(t, r.readAll(5), 1)
		r.restart(still)
	}
}

func TestCollectionIsConfirmedAfterTheSurvey(t *testing.T) {
	t.Parallel()
	r := newRig(t).start(still)
	require.NoError(t, r.copyIn(false, makeEntry(1, 0, 10)))
	r.setLedger(1, closed, "other")
	garbage := r.garbage()
	require.Equal(t, []int64{1}, garbage)
	r.setLedger(1, closed, r.id)
	require.NoError(t, r.collect(garbage))
	require.Equal(t, []int64{1}, r.held())
}

func TestRepairCancelsACollectionUnderWay(t *testing.T) {
	t.Parallel()
	r, etcd := newSlowRig(t)
	for _, c := range []struct {
		name   string
		arrive func()
		kept   bool
	}{
		{"inventory", func() { r.inventory(1, 0, 0) }, true},
		{"copy", func() { require.NoError(t, r.copyIn(false, makeEntry(1, 1, 10))) }, true},
		{"a read, which does not", func() { r.read(1, 0, 0) }, false},
	} {
		require.NoError(t, r.copyIn(false, makeEntry(1, 0, 10)))
		r.setLedger(1, closed, "other")
		garbage, slow, done := r.garbage(), etcd.delay(1), make(chan error)
		go func() { done <- r.collect(garbage) }()
		<-slow.answered
		r.put(wire.LedgerKey(1), &wire.LedgerRecord{State: closed, Incoming: []string{r.id}})
		c.arrive()
		close(slow.goOn)
		require.NoError(t, <-done)
		require.Equal(t, c.kept, len(r.read(1, 0, 0).GetEntries()) == 1, c.name)
	}
}

func TestSpaceComesBack(t *testing.T) {
	t.Parallel()
	r := newRig(t).start(brisk)
	r.setLedger(1, open, r.id)
	r.setLedger(2, open, r.id)
	kept := makeEntries(1, 40, 25<<10)
	for id, e := range kept {
		r.add(synced, e)
		r.add(synced, makeEntry(2, int64(id), 100<<10))
	}
	require.NoError(t, r.store.Checkpoint())
	require.Greater(t, r.entryLogBytes(), int64(5_000_000))

	r.deleteKey(wire.LedgerKey(2))
	r.until("the log is compacted", func() bool { return r.entryLogBytes() < 1_100_000 })
	require.Equal(t, kept, r.readAll(1))
	r.restart(brisk)
	require.Equal(t, kept, r.readAll(1))

	r.deleteKey(wire.LedgerKey(1))
	r.until("no log is left", func() bool { return len(r.entryLogs()) == 0 })
}

func TestAWrongEtcdStopsTheBookieBeforeItCollects(t *testing.T) {
	t.Parallel()
	gone := etcd.Txn{}.Delete(wire.LedgerKey(7))
	for want, txn := range map[string]etcd.Txn{
		"etcd was rolled back":       gone.Put(wire.LedgerCounterKey, &wire.LedgerCounter{Last: 6}),
		"belongs to another cluster": gone.Put(wire.ClusterKey, &wire.ClusterRecord{Id: "theirs"}),
		"has no record of cluster":   gone.Delete(wire.ClusterKey),
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t).start(brisk)
			r.setLedger(7, open, r.id)
			r.add(synced, makeEntry(7, 0, 10))
			require.NoError(t, r.store.Checkpoint())
			_, err := r.meta.Commit(r.ctx, txn)
			require.NoError(t, err)
			<-r.Done()
			require.ErrorContains(t, r.Err(), want)
			require.ErrorContains(t, r.tryStart(brisk), want)

			r.put(wire.ClusterKey, &wire.ClusterRecord{Id: "ours", Secret: secret})
			r.put(wire.LedgerCounterKey, &wire.LedgerCounter{Last: 7})
			require.Len(t, r.start(still).readAll(7), 1)
		})
	}
}
