package restore

import (
	"context"
	"maps"
	"slices"

	"github.com/varve/varve/broker/internal/registry"
)

// store returns what one of the source's stores is here.
func (r *run) store(ctx context.Context, name string) (_ registry.LocalStore, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if local, ok := r.stores[name]; ok {
		return local, nil
	}
	// What the source could only read belongs to a cluster that it had not taken over.
	f := registry.ForeignStore{Catalog: r.catalog, Name: name, Writable: r.takeOver && !r.catalog.Stores[name].GetReadOnly()}
	if f.Default = f.Writable && name == r.defaultStore(); f.Writable && r.catalog.Written(name) {
		// Two writable stores in one place would each take the other's catalogs for their own.
		if f.URL, err = r.env.Registry.Spelling(ctx, r.catalog.Stores[name].GetUrl()); err != nil {
			return registry.LocalStore{}, err
		}
	}
	local, err := r.env.Registry.RegisterStore(ctx, f, r.guard)
	if err == nil {
		r.stores[name] = local
	}
	return local, err
}

// writableStore returns this cluster's name for one of the source's stores, or "" if it cannot write to it.
func (r *run) writableStore(ctx context.Context, name string) (string, error) {
	if r.catalog.Stores[name] == nil {
		return "", nil
	}
	local, err := r.store(ctx, name)
	if err != nil || local.ReadOnly {
		return "", err
	}
	return local.Name, nil
}

// defaultStore returns the source's name for the store that is the default after a take-over: its own
// default, unless that is lost. A new standalone's folder would be lost with the next disk.
func (r *run) defaultStore() string {
	for name, rec := range r.catalog.Stores {
		if rec.GetIsDefault() && r.catalog.Written(name) {
			return name
		}
	}
	return r.catalog.Home
}

func (r *run) restoreStores(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(r.catalog.Stores)) {
		// A folder that went with its standalone's disk is added only if something refers to it.
		if r.catalog.Stores[name].GetMovable() && !r.catalog.Written(name) {
			continue
		}
		if _, err := r.store(ctx, name); err != nil {
			return err
		}
	}
	return nil
}
