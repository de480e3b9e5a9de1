package restore

import (
	"context"
	"path"
	"slices"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

func (r *run) finish(ctx context.Context) error {
	if r.takeOver && !r.record.GetAdopted() {
		if err := r.adopt(ctx); err != nil {
			return err
		}
	}
	if r.takeOver {
		if err := r.inheritGarbage(ctx); err != nil {
			return err
		}
	}
	r.record.Finished = true
	if _, err := r.env.Meta.Commit(ctx, r.guard.Put(wire.RestoreKey, r.record)); err != nil {
		return err
	}
	// The restore stands either way. But whoever relies on it should know if this cluster could not be restored in turn.
	if err := perform(ctx, r.awaitCatalog, r.awaitOtherStores); err != nil {
		return r.warn(err.Error())
	}
	return nil
}

// adopt makes the source's objects this cluster's to delete.
func (r *run) adopt(ctx context.Context) error {
	err := r.checkAbandoned(ctx)
	if err != nil {
		return err
	}
	source := r.catalog.Header
	r.record.Adopted = true
	r.written, err = updateAt(ctx, r.env.Meta, r.guard, func() (etcd.Txn, error) {
		var cluster wire.ClusterRecord
		stored, err := r.env.Meta.Get(ctx, wire.ClusterKey, &cluster)
		adopted := slices.Concat(cluster.GetAdopted(), source.GetAdopted(), []string{source.GetCluster()})
		cluster.Adopted, cluster.TakingOver = slices.Compact(slices.Sorted(slices.Values(adopted))), ""
		return r.guard.If(stored.Key, stored.Revision).Put(stored.Key, &cluster).Put(wire.RestoreKey, r.record), err
	})
	if err != nil {
		return err
	}
	r.guard = etcd.Txn{}.If(wire.RestoreKey, r.written)
	return nil
}

// errMovedOn refuses a take-over whose topics are from an outdated catalog: what they refer to may be the source's garbage by now.
func errMovedOn(source string) error {
	return fault.New(fault.Refused, "cluster %s has another catalog than when this restore began, so it may still be running, and is not taken over: "+
		"stop it for good, and restore into a cluster without topics", source)
}

// inheritGarbage comes after the adoption, since garbage that is another cluster's is struck off and not deleted.
func (r *run) inheritGarbage(ctx context.Context) error {
	b := r.newBatch()
	for item, err := range r.catalog.Items(ctx) {
		if err != nil {
			return err
		}
		rec := item.GetGarbage().GetRecord()
		if rec == nil {
			continue
		}
		if rec.Objects, rec.Manifests = r.inherited(rec.GetObjects()), r.inherited(rec.GetManifests()); len(rec.GetObjects())+len(rec.GetManifests()) == 0 {
			continue
		}
		// The topic's new owner may have garbage of its own under the old key.
		folder, last := path.Split(item.GetGarbage().GetKey())
		if err := b.put(ctx, wire.GarbagePrefix+folder+r.catalog.Header.GetCluster()+"/"+last, rec); err != nil {
			return err
		}
	}
	return b.flush(ctx)
}

// inherited returns the objects that are in stores which this cluster may delete from, under its names for those.
func (r *run) inherited(objects []*wire.SpanRecord_Object) (kept []*wire.SpanRecord_Object) {
	for _, o := range objects {
		if local, ok := r.stores[o.GetStore()]; ok && !local.ReadOnly {
			o.Store, kept = local.Name, append(kept, o)
		}
	}
	return kept
}
