package restore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

const catalogPatience = 30 * time.Second

// awaitCatalog returns once this cluster's catalog shows what has been written: after a take-over in the store
// that was named, where the next restore will look, and otherwise in any. With no store to write to there is none.
func (r *run) awaitCatalog(ctx context.Context) error {
	stores, err := r.env.Registry.WritableStores(ctx)
	if err != nil {
		return err
	}
	stores = slices.DeleteFunc(stores, func(name string) bool { return r.takeOver && name != r.stores[r.catalog.Home].Name })
	return r.awaitAny(ctx, stores)
}

// awaitOtherStores returns once a take-over shows in the source's other stores too, for whoever comes by one of those.
func (r *run) awaitOtherStores(ctx context.Context) error {
	for name, local := range r.stores {
		if r.takeOver && !local.ReadOnly && r.catalog.Written(name) {
			if err := r.awaitAny(ctx, []string{local.Name}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *run) awaitAny(ctx context.Context, stores []string) error {
	patience, cancel := context.WithTimeout(ctx, catalogPatience)
	defer cancel()
	for len(stores) > 0 {
		changed := r.env.Registry.CatalogChanged()
		if slices.ContainsFunc(stores, func(name string) bool { return r.env.Registry.Catalogued(name) >= r.written }) {
			break
		}
		select {
		case <-changed:
		case <-patience.Done():
			var rec wire.CatalogRecord
			if _, err := r.env.Meta.Get(ctx, wire.CatalogPrefix+stores[0], &rec); err != nil && !errors.Is(err, etcd.ErrNotFound) {
				return err
			}
			return fault.New(fault.Refused, "this cluster's own catalog has not reached store %s (%s): see `varve store check %[1]s`",
				stores[0], cmp.Or(rec.GetError(), "no answer in "+catalogPatience.String()))
		}
	}
	return nil
}
