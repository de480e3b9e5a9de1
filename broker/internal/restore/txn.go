package restore

import (
	"context"
	"errors"
	"iter"
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
)

// A transaction stays within etcd's defaults of 128 operations and 1.5 MiB.
const (
	batchWrites = 100
	batchBytes  = 256 << 10
)

// errUnchanged tells update that there is nothing to write.
var errUnchanged = errors.New("unchanged")

// update commits what build returns, which includes the guard, and builds it again after a conflict that is not the guard's.
func update(ctx context.Context, meta *etcd.Store, guard etcd.Txn, build func() (etcd.Txn, error)) error {
	_, err := updateAt(ctx, meta, guard, build)
	return err
}

func updateAt(ctx context.Context, meta *etcd.Store, guard etcd.Txn, build func() (etcd.Txn, error)) (etcd.Revision, error) {
	for {
		txn, err := build()
		if errors.Is(err, errUnchanged) {
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		if at, err := meta.Commit(ctx, txn); !errors.Is(err, etcd.ErrConflict) {
			return at, err
		}
		if _, err := meta.Commit(ctx, guard); err != nil {
			return 0, err
		}
	}
}

// batch gathers writes into guarded transactions.
type batch struct {
	r             *run
	txn           etcd.Txn
	writes, bytes int
	// stores are those that the writes refer to. A removal finds their users only if those are written under their revisions.
	stores map[string]bool
	// namespaces are those that the writes are in, and which they must not outlive.
	namespaces map[names.Namespace]bool
}

func (r *run) newBatch() *batch {
	return &batch{r: r, txn: r.guard, stores: map[string]bool{}, namespaces: map[names.Namespace]bool{}}
}

func (b *batch) put(ctx context.Context, key string, m proto.Message) error {
	size := len(key) + proto.Size(m)
	if b.writes == batchWrites || b.bytes+size > batchBytes {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	b.txn, b.writes, b.bytes = b.txn.Put(key, m), b.writes+1, b.bytes+size
	return nil
}

// putIn is put for a record that belongs to a namespace.
func (b *batch) putIn(ctx context.Context, ns names.Namespace, key string, m proto.Message) error {
	err := b.put(ctx, key, m)
	b.namespaces[ns] = true
	return err
}

func (b *batch) flush(ctx context.Context) error {
	if b.writes == 0 {
		return nil
	}
	err := update(ctx, b.r.env.Meta, b.r.guard, func() (txn etcd.Txn, err error) {
		txn = b.txn
		for ns := range b.namespaces {
			if txn, err = b.r.guardNamespace(ctx, txn, ns); err != nil {
				return txn, err
			}
		}
		return b.r.guardStores(ctx, txn, maps.Keys(b.stores))
	})
	b.txn, b.writes, b.bytes = b.r.guard, 0, 0
	clear(b.namespaces)
	return err
}

// guardStores adds the conditions that stores, by their names here, are not being removed.
func (r *run) guardStores(ctx context.Context, txn etcd.Txn, stores iter.Seq[string]) (_ etcd.Txn, err error) {
	for name := range stores {
		if txn, err = r.env.Registry.GuardReadable(ctx, txn, name); errors.Is(err, etcd.ErrConflict) {
			err = fault.New(fault.Refused, "store %s is being removed from this cluster, and the restore needs it: run the restore again", name)
		}
		if err != nil {
			return txn, err
		}
	}
	return txn, nil
}
