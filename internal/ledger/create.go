package ledger

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

// Spec describes a ledger to create.
type Spec struct {
	Owner  Owner
	Quorum quorum.Quorum
	// Guard holds the conditions under which the caller owns the partition. Each of the writer's changes to etcd is made under them.
	Guard etcd.Txn
	// Also, if set, adds the caller's own records of the new ledger to the transaction that creates it.
	Also func(txn etcd.Txn, id int64) etcd.Txn
	// OnProgress is called, with no lock held, after the writer's Confirmed has changed. Calls may overlap.
	OnProgress func()
	// Bookkeeping says that its entries hold no messages. Bookies take those when they are full, since deleting data needs them.
	Bookkeeping bool
}

// counter hands out ledger ids. Creations take turns at etcd's counter, since those at one moment would all want
// the same id. The one whose turn it is also sets an id aside for each that waits, and those then go on side by side.
//
// An id is set aside only after its creation has begun. So it is above that of every ledger that existed by then, on any broker.
type counter struct {
	tickets atomic.Int64 // one for each creation begun
	waiting atomic.Int64
	turn    *semaphore.Weighted

	// The rest is guarded by turn. Last and revision are the counter as this process last saw it.
	last     int64
	revision etcd.Revision
	// The spare ids that end with last are set aside for the tickets up to reservedFor.
	spare, reservedFor int64
}

// Create makes a new ledger and returns its writer. After an error that does not wrap
// ErrUnavailable, the ledger may exist all the same.
func (c *Client) Create(ctx context.Context, spec Spec) (*Writer, error) {
	ensemble, err := c.newEnsemble(spec.Quorum, c.pickerFor(spec))
	if err != nil {
		return nil, err
	}
	l := Ledger{
		Owner: spec.Owner, State: wire.LedgerRecord_STATE_OPEN, Quorum: spec.Quorum,
		Fragments: quorum.Fragments{{Ensemble: ensemble}}, writer: rand.Uint64(),
	}
	n := &c.counter
	ticket := n.tickets.Add(1)
	n.waiting.Add(1)
	err = n.turn.Acquire(ctx, 1)
	if n.waiting.Add(-1); err != nil {
		return nil, err
	}
	if n.spare == 0 || ticket > n.reservedFor {
		defer n.turn.Release(1)
		return c.createAndReserve(ctx, l, spec)
	}
	n.spare--
	l.ID = n.last - n.spare
	n.turn.Release(1)
	w, err := c.create(ctx, spec.Guard, l, spec)
	return w, fencedIfConflict(err)
}

// createAndReserve raises the counter in the transaction that creates the ledger. It needs the counter's turn.
func (c *Client) createAndReserve(ctx context.Context, l Ledger, spec Spec) (*Writer, error) {
	n := &c.counter
	for n.spare = 0; ; {
		spare, reservedFor := n.waiting.Load(), n.tickets.Load()
		l.ID = n.last + 1
		last := l.ID + spare
		w, err := c.create(ctx, spec.Guard.If(wire.LedgerCounterKey, n.revision).Put(wire.LedgerCounterKey, &wire.LedgerCounter{Last: last}), l, spec)
		if err == nil {
			n.last, n.revision = last, w.created
			n.spare, n.reservedFor = spare, reservedFor
		}
		if !errors.Is(err, etcd.ErrConflict) {
			return w, err
		}
		var counter wire.LedgerCounter
		stored, err := c.meta.Get(ctx, wire.LedgerCounterKey, &counter)
		if err != nil && !errors.Is(err, etcd.ErrNotFound) {
			return nil, err
		}
		if stored.Revision == n.revision { // so it was the guard that failed
			return nil, ErrFenced
		}
		n.last, n.revision = counter.GetLast(), stored.Revision
	}
}

// create writes a new ledger's records together with txn. ErrConflict says that they were not written.
func (c *Client) create(ctx context.Context, txn etcd.Txn, l Ledger, spec Spec) (*Writer, error) {
	if spec.Also != nil {
		txn = spec.Also(txn, l.ID)
	}
	created, err := c.save(ctx, txn, l)
	if err == nil {
		return newWriter(c, created, spec), nil
	}
	if !errors.Is(err, etcd.ErrConflict) {
		return nil, err
	}
	found, readErr := c.Get(ctx, l.ID)
	switch {
	case readErr != nil && !errors.Is(readErr, ErrGone):
		return nil, readErr
	case readErr != nil || found.writer != l.writer:
		return nil, err
	case found.State != wire.LedgerRecord_STATE_OPEN:
		return nil, ErrFenced
	}
	return newWriter(c, found, spec), nil // the reply was lost, and the counter has moved on since
}
