package node

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varve/varve/bookie/internal/store"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

// ledgers decides which ledgers take ordinary adds. None of it is stored: a ledger is
// admitted only if etcd shows it open after its record here was made, and whoever fences
// a ledger has changed its state in etcd first. So a fence that a restart forgets is still
// in force, and so is one whose record was removed once etcd showed the ledger not open.
type ledgers struct {
	node    *Node
	mu      sync.Mutex
	records map[int64]*record
}

// record is what the bookie knows of a ledger. A record that was admitted is fenced when it is removed.
type record struct {
	fenced  atomic.Bool
	since   time.Time
	decided chan struct{}
	refusal error // once decided; nil if admitted
}

func (r *record) isDecided() bool {
	select {
	case <-r.decided:
		return true
	default:
		return false
	}
}

// lookUp returns a ledger's record, and begins its admission if it had none.
func (l *ledgers) lookUp(ledger int64) *record {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.records[ledger]
	if r == nil {
		r = &record{since: time.Now(), decided: make(chan struct{})}
		l.records[ledger] = r
		l.node.background.Go(func() { l.admit(ledger, r) })
	}
	return r
}

func (l *ledgers) admit(ledger int64, r *record) {
	var meta wire.LedgerRecord
	_, err := l.node.cfg.Meta.Get(l.node.ctx, wire.LedgerKey(ledger), &meta)

	l.mu.Lock()
	defer l.mu.Unlock()
	defer close(r.decided)
	switch {
	case r.fenced.Load():
		r.refusal = store.ErrFenced
	case errors.Is(err, etcd.ErrNotFound):
		r.refusal = fmt.Errorf("%w: it does not exist", store.ErrFenced)
	case err != nil:
		r.refusal = fmt.Errorf("cannot tell whether the ledger is open: %w", err)
	case meta.GetState() != wire.LedgerRecord_STATE_OPEN:
		r.refusal = fmt.Errorf("%w: it is not open", store.ErrFenced)
		r.fenced.Store(true)
	case !inEnsemble(&meta, l.node.id):
		r.refusal = fmt.Errorf("bookie %s is in no ensemble of the ledger", l.node.id)
	}
	if r.refusal != nil && !r.fenced.Load() {
		delete(l.records, ledger) // the next add asks again
	}
}

func inEnsemble(meta *wire.LedgerRecord, bookie string) bool {
	return slices.ContainsFunc(meta.GetFragments(), func(f *wire.Fragment) bool { return slices.Contains(f.GetEnsemble(), bookie) })
}

func (l *ledgers) fence(ledger int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.records[ledger]
	if r == nil {
		r = &record{decided: make(chan struct{}), refusal: store.ErrFenced}
		close(r.decided)
		l.records[ledger] = r
	}
	r.fenced.Store(true)
}

// settled returns the ledgers whose admission is not in progress.
func (l *ledgers) settled() (ids []int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, r := range l.records {
		if r.isDecided() {
			ids = append(ids, id)
		}
	}
	return ids
}

// remove forgets a ledger that will never be open again.
func (l *ledgers) remove(ledger int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r := l.records[ledger]; r != nil {
		r.fenced.Store(true)
		delete(l.records, ledger)
	}
}
