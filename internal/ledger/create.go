package ledger

import (
	"context"
	"errors"
	"math/rand/v2"

	"golang.org/x/sync/semaphore"

	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/metastore"
)

// Spec describes a ledger to create.
type Spec struct {
	Owner  Owner
	Quorum quorum.Quorum
	// Guard holds the conditions under which the caller owns the partition. Each of the writer's changes to etcd is made under them.
	Guard metastore.Txn
	// Also, if set, adds the caller's own records of the new ledger to the transaction that creates it.
	Also func(txn metastore.Txn, id int64) metastore.Txn
	// OnProgress is called, with no lock held, after the writer's Confirmed has changed. Calls may overlap.
	OnProgress func()
}

// counter is the ledger counter as this process last saw it. Creations take turns,
// since those at one moment would all want the same id.
type counter struct {
	turn     *semaphore.Weighted
	last     int64
	revision metastore.Revision
}

// Create makes a new ledger and returns its writer. After an error that does not wrap
// ErrUnavailable, the ledger may exist all the same.
func (c *Client) Create(ctx context.Context, spec Spec) (*Writer, error) {
	ensemble, err := c.newEnsemble(spec.Quorum)
	if err != nil {
		return nil, err
	}
	if err := c.counter.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.counter.turn.Release(1)
	l := Ledger{
		Owner: spec.Owner, State: wire.LedgerRecord_STATE_OPEN, Quorum: spec.Quorum,
		Fragments: quorum.Fragments{{Ensemble: ensemble}}, writer: rand.Uint64(),
	}
	for {
		l.ID = c.counter.last + 1
		txn := spec.Guard.If(wire.LedgerCounterKey, c.counter.revision).Put(wire.LedgerCounterKey, &wire.LedgerCounter{Last: l.ID})
		if spec.Also != nil {
			txn = spec.Also(txn, l.ID)
		}
		created, err := c.save(ctx, txn, l)
		if err == nil {
			c.counter.last, c.counter.revision = l.ID, created.Revision
			return newWriter(c, created, spec), nil
		}
		if !errors.Is(err, metastore.ErrConflict) {
			return nil, err
		}
		if w, err := c.afterConflict(ctx, l, spec); w != nil || err != nil {
			return w, err
		}
	}
}

// afterConflict finds out why a creation met a conflict. It returns neither a writer
// nor an error if another broker took the id, and the next one should be tried.
func (c *Client) afterConflict(ctx context.Context, l Ledger, spec Spec) (*Writer, error) {
	found, err := c.Get(ctx, l.ID)
	switch {
	case err != nil && !errors.Is(err, ErrGone):
		return nil, err
	case err == nil && found.writer == l.writer: // the reply was lost, and the counter has moved on since
		if found.State != wire.LedgerRecord_STATE_OPEN {
			return nil, ErrFenced
		}
		return newWriter(c, found, spec), nil
	}
	var counter wire.LedgerCounter
	stored, err := c.meta.Get(ctx, wire.LedgerCounterKey, &counter)
	if err != nil && !errors.Is(err, metastore.ErrNotFound) {
		return nil, err
	}
	if stored.Revision == c.counter.revision { // so it was the guard that failed
		return nil, ErrFenced
	}
	c.counter.last, c.counter.revision = counter.GetLast(), stored.Revision
	return nil, nil
}
