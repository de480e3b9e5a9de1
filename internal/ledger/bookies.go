package ledger

import (
	"context"
	"errors"
	"slices"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

// ErrNoBookie says that no bookie has the id.
var ErrNoBookie = errors.New("no such bookie")

// Bookie is a bookie that has joined the cluster.
type Bookie struct {
	ID     string
	Record *wire.BookieRecord
	// Lease is nil while it is not running.
	Lease    *wire.BookieLease
	Draining bool
}

// Bookies lists the bookies by id.
func (c *Client) Bookies(ctx context.Context) ([]Bookie, error) {
	var bookies []Bookie
	for stored, err := range c.meta.Scan(ctx, wire.BookiePrefix, "") {
		if err != nil {
			return nil, err
		}
		b := Bookie{ID: stored.Key[len(wire.BookiePrefix):], Record: &wire.BookieRecord{}}
		if err := stored.Decode(b.Record); err != nil {
			return nil, err
		}
		b.Lease, b.Draining = c.lease(b.ID), c.draining(b.ID)
		bookies = append(bookies, b)
	}
	return bookies, nil
}

// SetDraining starts or calls off the moving of a bookie's data to the others.
func (c *Client) SetDraining(ctx context.Context, bookie string, draining bool) error {
	if _, err := c.meta.Get(ctx, wire.BookiePrefix+bookie, &wire.BookieRecord{}); errors.Is(err, etcd.ErrNotFound) {
		return ErrNoBookie
	} else if err != nil {
		return err
	}
	txn := etcd.Txn{}.Delete(wire.DrainPrefix + bookie)
	if draining {
		txn = etcd.Txn{}.Put(wire.DrainPrefix+bookie, &wire.DrainRecord{})
	}
	if _, err := c.meta.Commit(ctx, txn); err != nil {
		return err
	}
	for view := c.drains.View(); c.draining(bookie) != draining; view = c.drains.View() {
		select {
		case <-view.Outdated():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Stuck is a ledger that cannot be moved off a bookie.
type Stuck struct {
	Ledger   Ledger
	Obstacle string
}

// Remaining counts the ledgers that name a bookie, and returns those of them, up to a limit, that cannot be moved.
func (c *Client) Remaining(ctx context.Context, bookie string, limit int) (ledgers, stuck int, examples []Stuck, err error) {
	err = c.Audit(ctx, func(l Ledger, f Finding) {
		if !slices.Contains(l.Bookies(), bookie) && !slices.Contains(l.incoming, bookie) {
			return
		}
		if ledgers++; f.Obstacle != "" && !f.Repairable {
			if stuck++; stuck <= limit {
				examples = append(examples, Stuck{Ledger: l, Obstacle: f.Obstacle})
			}
		}
	})
	return ledgers, stuck, examples, err
}

// Forget takes a bookie that holds nothing off the list, unless it is running. It reports whether it did.
func (c *Client) Forget(ctx context.Context, bookie string) (bool, error) {
	_, err := c.meta.Commit(ctx, etcd.Txn{}.If(wire.BookieLeasePrefix+bookie, etcd.Absent).
		Delete(wire.BookiePrefix+bookie).Delete(wire.DrainPrefix+bookie))
	if errors.Is(err, etcd.ErrConflict) {
		return false, nil
	}
	return err == nil, err
}

// CountBookies returns how many of the running bookies take writes, and how many are full.
func (c *Client) CountBookies() (writable, readOnly int) {
	for _, lease := range c.leases.View().Records {
		if lease.Value.GetReadOnly() {
			readOnly++
		} else {
			writable++
		}
	}
	return writable, readOnly
}
