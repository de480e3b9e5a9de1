package restore

import (
	"context"
	"errors"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

// counterLeap is more ledger ids than the source can have issued since its catalog.
const counterLeap = 1 << 32

func (r *run) raiseCounter(ctx context.Context) (err error) {
	r.written, err = updateAt(ctx, r.env.Meta, r.guard, func() (etcd.Txn, error) {
		var counter wire.LedgerCounter
		stored, err := r.env.Meta.Get(ctx, wire.LedgerCounterKey, &counter)
		if err != nil && !errors.Is(err, etcd.ErrNotFound) {
			return r.guard, err
		}
		counter.Last = max(counter.GetLast(), r.catalog.Header.GetLedgerCounter()+counterLeap)
		// Writing the cluster's record calls for a catalog even if an earlier call has raised the counter.
		var cluster wire.ClusterRecord
		turn, err := r.env.Meta.Get(ctx, wire.ClusterKey, &cluster)
		if cluster.TakingOver = ""; r.takeOver {
			cluster.TakingOver = r.catalog.Header.GetCluster()
		}
		return r.guard.If(wire.LedgerCounterKey, stored.Revision).Put(wire.LedgerCounterKey, &counter).If(turn.Key, turn.Revision).Put(turn.Key, &cluster), err
	})
	if err != nil {
		return err
	}
	return r.awaitCatalog(ctx)
}
