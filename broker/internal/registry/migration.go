package registry

import (
	"context"
	"errors"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

// StartMigration asks a topic's owners to move the ledgers so far from one store to another. It takes
// the place of any earlier migration. One between the same stores goes on, and only reaches further.
func (r *Registry) StartMigration(ctx context.Context, t Topic, from, to string) (Topic, error) {
	if t.Attachment != nil {
		return Topic{}, fault.New(fault.Refused, "topic %s is attached, and its history is cluster %s's: migrate it there", t.Name, t.Attachment.GetCluster())
	}
	if from == to {
		return Topic{}, fault.New(fault.Invalid, "history cannot move from store %.80q to itself: name two stores", from)
	}
	return r.changeTopic(ctx, t, func(rec *wire.TopicRecord) (etcd.Txn, error) {
		var txn etcd.Txn
		if _, err := r.readStore(ctx, from); err != nil {
			return txn, err
		}
		txn, err := r.currentStoreGuard(ctx, txn, to)
		if err != nil {
			return txn, err
		}
		var counter wire.LedgerCounter
		if _, err := r.meta.Get(ctx, wire.LedgerCounterKey, &counter); err != nil && !errors.Is(err, etcd.ErrNotFound) {
			return txn, err
		}
		if rec.GetMigration().GetFrom() != from || rec.GetMigration().GetTo() != to {
			rec.Migration = &wire.Migration{From: from, To: to, Attempt: archive.NewAttempt()}
		}
		rec.Migration.Through = counter.GetLast()
		return txn, nil
	})
}
