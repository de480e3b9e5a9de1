package partition

import (
	"context"
	"errors"
	"time"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// Dispensable reports whether a ledger may leave the bookies without its owner's doing: its segment
// is in the store and in its catalog, and the snapshot of the marks covers it. Guard fails once the span has changed.
func (env *Env) Dispensable(ctx context.Context, l ledger.Ledger) (guard etcd.Txn, ok bool) {
	var span wire.SpanRecord
	var state wire.StateRecord
	key := wire.SpanKey(l.Owner.TopicUID, l.Owner.Partition, l.ID)
	stored, err := env.Meta.Get(ctx, key, &span)
	if err != nil || span.GetSegment() == nil || span.GetDamaged() || stored.Revision > env.Registry.Catalogued(span.GetSegment().GetStore()) {
		return guard, false
	}
	if _, err := env.Meta.Get(ctx, wire.PartitionKey(wire.StatePrefix, l.Owner.TopicUID, l.Owner.Partition), &state); err != nil {
		return guard, false
	}
	covered := coveredBy(&state).Compare(Position{Ledger: l.ID, Entry: span.GetEntries()}) >= 0
	return guard.If(key, stored.Revision), covered && env.stillStored(ctx, l, span.GetSegment())
}

// A store that hangs holds an audit up for lookTimeout, and then no store is asked for lookPause.
const lookTimeout, lookPause = 5 * time.Second, time.Minute

func (env *Env) stillStored(ctx context.Context, l ledger.Ledger, o *wire.SpanRecord_Object) bool {
	if env.storeHung.Within(lookPause) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	store, err := env.Registry.Store(ctx, o.GetStore())
	if err == nil {
		_, err = objstore.Summarize(ctx, objstore.Segment{Store: store, Object: o.GetName(), Size: o.GetSize(), TopicUID: l.Owner.TopicUID, Ledger: l.ID})
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		env.storeHung.Set()
	}
	return err == nil
}
