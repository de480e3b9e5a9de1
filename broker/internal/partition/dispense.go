package partition

import (
	"context"
	"time"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// lookTimeout keeps a store that hangs from holding up an audit for long.
const lookTimeout = 3 * time.Second

// Dispensable returns a waiver if a ledger may leave the bookies without its owner's doing:
// its segment is committed, in the catalog and not being replaced, and the snapshot of the marks covers it.
func (env *Env) Dispensable(ctx context.Context, l ledger.Ledger) *ledger.Waiver {
	var span wire.SpanRecord
	var state wire.StateRecord
	key := wire.SpanKey(l.Owner.TopicUID, l.Owner.Partition, l.ID)
	stored, err := env.Meta.Get(ctx, key, &span)
	if err != nil || span.GetSegment() == nil || span.GetDamaged() || span.GetUpload() != nil ||
		stored.Revision > env.Registry.Catalogued(span.GetSegment().GetStore()) {
		return nil
	}
	_, err = env.Meta.Get(ctx, wire.PartitionKey(wire.StatePrefix, l.Owner.TopicUID, l.Owner.Partition), &state)
	if err != nil || coveredBy(&state).Compare(Position{Ledger: l.ID, Entry: span.GetEntries()}) < 0 {
		return nil
	}
	return &ledger.Waiver{
		Guard:   etcd.Txn{}.If(key, stored.Revision),
		Store:   span.GetSegment().GetStore(),
		Confirm: func(ctx context.Context) error { return env.lookAt(ctx, l, span.GetSegment()) },
	}
}

func (env *Env) lookAt(ctx context.Context, l ledger.Ledger, o *wire.SpanRecord_Object) error {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	store, err := env.Registry.Store(ctx, o.GetStore())
	if err == nil {
		_, err = objstore.Summarize(ctx, objstore.Segment{Store: store, Object: o.GetName(), Size: o.GetSize(), TopicUID: l.Owner.TopicUID, Ledger: l.ID})
	}
	return err
}
