package reaper

import (
	"context"
	"errors"
	"strings"

	"github.com/varve/varve/broker/internal/catalog"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/wire"
)

// recordsPerTxn keeps a transaction, at three writes for each record, within etcd's default of 128.
const recordsPerTxn = 40

func (r *Reaper) removeAll(ctx context.Context) error {
	for stored, err := range r.env.Meta.Scan(ctx, wire.DeletionPrefix, "") {
		if err == nil {
			err = r.remove(ctx, stored)
		}
		if err != nil && !errors.Is(err, etcd.ErrConflict) {
			return err
		}
	}
	return nil
}

// remove takes a deleted topic off the bookies and out of etcd, and needs no store for that. The topic's
// records cannot change any more, and each one goes in one transaction with the ledgers that it names.
func (r *Reaper) remove(ctx context.Context, record etcd.Record) error {
	uid := strings.TrimPrefix(record.Key, wire.DeletionPrefix)
	// With a damaged record the spans cannot be taken at their word, and the orphan sweep finds the objects.
	var deletion wire.DeletionRecord
	damaged := record.Decode(&deletion) != nil
	guard := etcd.Txn{}.If(record.Key, record.Revision) // a restore can bring the uid back
	err := r.inBatches(ctx, guard, wire.SpanPrefix+uid+"/", func(txn etcd.Txn, stored etcd.Record) etcd.Txn {
		return r.removeSpan(txn, stored, damaged || deletion.GetAttached())
	})
	if err != nil {
		return err
	}
	err = r.inBatches(ctx, guard, wire.StatePrefix+uid+"/", func(txn etcd.Txn, stored etcd.Record) etcd.Txn {
		var state wire.StateRecord
		if stored.Decode(&state) != nil {
			damaged = true
			return txn
		}
		for _, id := range []int64{state.GetLedger(), state.GetUnfinished()} {
			if id != 0 {
				txn = ledger.Delete(txn, id)
			}
		}
		return txn.Delete(stored.Key)
	})
	if err == nil && damaged {
		err = r.removeStrays(ctx, guard, uid)
	}
	if err != nil {
		return err
	}
	_, err = r.env.Meta.Commit(ctx, guard.
		DeletePrefix(wire.StatePrefix+uid+"/").DeletePrefix(wire.TrimPrefix+uid+"/").DeletePrefix(wire.CheckpointPrefix+uid+"/").Delete(record.Key))
	return err
}

// removeSpan never deletes the ledger of a span that is off the bookies: its id may be another cluster's, and here a stranger's.
func (r *Reaper) removeSpan(txn etcd.Txn, stored etcd.Record, attached bool) etcd.Txn {
	txn = txn.Delete(stored.Key)
	if attached {
		return txn
	}
	var span wire.SpanRecord
	if err := stored.Decode(&span); err != nil {
		r.env.Logger.Warn("a deleted ledger's objects, if it has any, are left to the orphan sweep", "cause", err)
		span.Reset()
	}
	if id, err := wire.LastNumber(stored.Key); err == nil && !span.GetOffBookies() {
		txn = ledger.Delete(txn, id)
	}
	if key, remains := catalog.Remains(stored.Key, &span); !empty(remains) {
		txn = txn.Put(key, remains)
	}
	return txn
}

// removeStrays finds a topic's ledgers among all, for when the record that names them is damaged.
func (r *Reaper) removeStrays(ctx context.Context, guard etcd.Txn, uid string) error {
	return r.inBatches(ctx, guard, wire.LedgerPrefix, func(txn etcd.Txn, stored etcd.Record) etcd.Txn {
		var rec wire.LedgerRecord
		if stored.Decode(&rec) == nil && rec.GetTopicUid() == uid {
			txn = txn.Delete(stored.Key)
		}
		return txn
	})
}

// inBatches commits the writes that add makes for each record under a prefix.
func (r *Reaper) inBatches(ctx context.Context, guard etcd.Txn, prefix string, add func(etcd.Txn, etcd.Record) etcd.Txn) error {
	txn, records := guard, 0
	for stored, err := range r.env.Meta.Scan(ctx, prefix, "") {
		if err != nil {
			return err
		}
		txn = add(txn, stored)
		if records++; records%recordsPerTxn == 0 {
			if _, err := r.env.Meta.Commit(ctx, txn); err != nil {
				return err
			}
			txn = guard
		}
	}
	if records%recordsPerTxn == 0 {
		return nil
	}
	_, err := r.env.Meta.Commit(ctx, txn)
	return err
}
