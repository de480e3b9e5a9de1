package registry

import (
	"fmt"

	"github.com/varve/varve/internal/etcd"
)

// Catalogued returns the revision up to which a store's catalog reflects etcd, as this broker last saw it.
func (r *Registry) Catalogued(store string) etcd.Revision {
	return etcd.Revision(r.catalogs.View().Records[store].Value.GetRevision())
}

// RolledBack reports whether a store is known to hold a catalog of a later state than etcd does.
func (r *Registry) RolledBack(store string) bool {
	return r.catalogs.View().Records[store].Value.GetRolledBack()
}

// CatalogChanged returns a channel that is closed when Catalogued may have risen.
func (r *Registry) CatalogChanged() <-chan struct{} { return r.catalogs.View().Outdated() }

// CatalogFailure returns an error if the last attempt at a store's catalog has failed. It is
// for any tenant to see, and so leaves out the cause, which can name what is another's.
func (r *Registry) CatalogFailure(store string) error {
	if r.catalogs.View().Records[store].Value.GetError() == "" {
		return nil
	}
	return fmt.Errorf("the catalog of store %s cannot be written: `varve store list` shows a superuser why", store)
}

// FailingCatalogs returns in how many stores the last attempt at a catalog has failed.
func (r *Registry) FailingCatalogs() (n int) {
	for _, catalog := range r.catalogs.View().Records {
		if catalog.Value.GetError() != "" {
			n++
		}
	}
	return n
}

// Writes reports whether the cluster has a store of a name, and keeps a catalog in it.
func (r *Registry) Writes(store string) bool {
	rec := r.stores.View().Records[store].Value
	return rec != nil && !rec.GetReadOnly()
}
