package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

// ForeignStore is a store in another cluster's catalog, and what it is to be in this cluster.
type ForeignStore struct {
	Catalog *history.Catalog
	Name    string
	// Without Writable, a store that is new here is read-only, and one that is here already stays as it is.
	Writable, Default bool
	// URL, if set, is another spelling of the catalog's.
	URL string
}

// LocalStore is what a ForeignStore is in this cluster.
type LocalStore struct {
	Name     string
	ReadOnly bool
}

// RegisterStore finds the store of the same URL in this cluster, or adds it under a name that is free.
// It fails with etcd.ErrConflict if the guard does not hold.
func (r *Registry) RegisterStore(ctx context.Context, f ForeignStore, guard etcd.Txn) (LocalStore, error) {
	if _, err := f.Catalog.Store(ctx, f.Name); err != nil {
		return LocalStore{}, err
	}
	if err := names.Check("store name", f.Name); err != nil {
		return LocalStore{}, fault.Wrap(fault.DataLoss, err)
	}
	for {
		set, err := r.readStoresUnder(ctx, guard)
		if err != nil {
			return LocalStore{}, err
		}
		s := f.among(set)
		if s.GetRemoving() {
			return LocalStore{}, fault.New(fault.Refused, "store %s, at %s, is being removed from this cluster: let that finish, and try again", s.name, s.GetUrl())
		}
		if s.stored.Revision != etcd.Absent && (!f.Writable || !s.GetReadOnly()) && (!f.Default || s.GetIsDefault()) {
			return LocalStore{Name: s.name, ReadOnly: s.GetReadOnly()}, nil
		}
		s.ReadOnly, s.IsDefault = s.GetReadOnly() && !f.Writable, s.GetIsDefault() || f.Default
		txn := s.put(set.turn)
		for _, other := range set.stores {
			if f.Default && other.name != s.name && other.GetIsDefault() {
				other.IsDefault = false
				txn = other.put(txn)
			}
		}
		if _, err := r.meta.Commit(ctx, txn); !errors.Is(err, etcd.ErrConflict) {
			return LocalStore{Name: s.name, ReadOnly: s.GetReadOnly()}, err
		}
		if _, err := r.meta.Commit(ctx, guard); err != nil {
			return LocalStore{}, err
		}
	}
}

// among returns the store of the same URL, or else a new one that is read-only.
func (f ForeignStore) among(set storeSet) namedStore {
	url := cmp.Or(f.URL, f.Catalog.Stores[f.Name].GetUrl())
	found := namedStore{name: f.freeName(set), StoreRecord: &wire.StoreRecord{Url: url, ReadOnly: true}}
	for _, s := range set.stores {
		// A writable store may stand beside a read-only one, and is preferred.
		if history.SameURL(s.GetUrl(), url) && found.GetReadOnly() {
			found = s
		}
	}
	return found
}

// freeName is the store's own, or else that with the start of its cluster's id.
func (f ForeignStore) freeName(set storeSet) string {
	const room = 32
	name, stem := f.Name, fmt.Sprintf("%.*s-%.8s", names.MaxPart-room, f.Name, f.Catalog.Header.GetCluster())
	for n := 1; slices.ContainsFunc(set.stores, func(s namedStore) bool { return s.name == name }); n++ {
		if name = stem; n > 1 {
			name = fmt.Sprintf("%s-%d", stem, n)
		}
	}
	return name
}

// put adds the writing of the store's record, on condition that it is as it was read.
func (s namedStore) put(txn etcd.Txn) etcd.Txn {
	return txn.If(wire.StorePrefix+s.name, s.stored.Revision).Put(wire.StorePrefix+s.name, s.StoreRecord)
}
