package restore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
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
	// url, if set, is another spelling of its URL.
	url string
}

// LocalStore is what a ForeignStore is in this cluster.
type LocalStore struct {
	Name     string
	ReadOnly bool
}

// Register finds the store of the same URL in this cluster, or adds it under a name that is free.
// It fails with etcd.ErrConflict if the guard does not hold.
func (f ForeignStore) Register(ctx context.Context, meta *etcd.Store, guard etcd.Txn) (LocalStore, error) {
	if _, err := f.Catalog.Store(ctx, f.Name); err != nil {
		return LocalStore{}, err
	}
	if err := names.Check("store name", f.Name); err != nil {
		return LocalStore{}, fault.Wrap(fault.DataLoss, err)
	}
	var local LocalStore
	err := update(ctx, meta, guard, func() (txn etcd.Txn, err error) {
		// As with any addition, the cluster's record is touched, so that two cannot add one URL or two defaults.
		var cluster wire.ClusterRecord
		turn, err := meta.Get(ctx, wire.ClusterKey, &cluster)
		if err != nil {
			return txn, err
		}
		have, err := readStores(ctx, meta)
		if err == nil {
			local, txn, err = f.plan(have, guard.If(turn.Key, turn.Revision).Put(turn.Key, &cluster))
		}
		return txn, err
	})
	return local, err
}

type storeRecords map[string]etcd.Versioned[*wire.StoreRecord]

func readStores(ctx context.Context, meta *etcd.Store) (storeRecords, error) {
	have := storeRecords{}
	for stored, err := range meta.Scan(ctx, wire.StorePrefix, "") {
		rec := &wire.StoreRecord{}
		if err == nil {
			err = stored.Decode(rec)
		}
		if err != nil {
			return nil, err
		}
		have[stored.Key[len(wire.StorePrefix):]] = etcd.Versioned[*wire.StoreRecord]{Value: rec, Revision: stored.Revision}
	}
	return have, nil
}

func (f ForeignStore) plan(have storeRecords, txn etcd.Txn) (LocalStore, etcd.Txn, error) {
	url := cmp.Or(f.url, f.Catalog.Stores[f.Name].GetUrl())
	name, rec := f.freeName(have), &wire.StoreRecord{Url: url, ReadOnly: true}
	for _, other := range slices.Sorted(maps.Keys(have)) {
		// A writable store may stand beside a read-only one, and is preferred.
		if history.SameURL(have[other].Value.GetUrl(), url) && rec.GetReadOnly() {
			name, rec = other, have[other].Value
		}
	}
	if rec.GetRemoving() {
		return LocalStore{}, txn, fault.New(fault.Refused, "store %s, at %s, is being removed from this cluster: let that finish, and try again", name, url)
	}
	changed := have[name].Value == nil || f.Writable && rec.GetReadOnly() || f.Default && !rec.GetIsDefault()
	rec.ReadOnly, rec.IsDefault = rec.GetReadOnly() && !f.Writable, rec.GetIsDefault() || f.Default
	local := LocalStore{Name: name, ReadOnly: rec.GetReadOnly()}
	if !changed {
		return local, txn, errUnchanged
	}
	for other, s := range have {
		if f.Default && other != name && s.Value.GetIsDefault() {
			s.Value.IsDefault = false
			txn = txn.If(wire.StorePrefix+other, s.Revision).Put(wire.StorePrefix+other, s.Value)
		}
	}
	return local, txn.If(wire.StorePrefix+name, have[name].Revision).Put(wire.StorePrefix+name, rec), nil
}

// freeName is the store's own, or else that with the start of its cluster's id.
func (f ForeignStore) freeName(have storeRecords) string {
	const room = 32
	name, stem := f.Name, fmt.Sprintf("%.*s-%.8s", names.MaxPart-room, f.Name, f.Catalog.Header.GetCluster())
	for n := 1; have[name].Value != nil; n++ {
		if name = stem; n > 1 {
			name = fmt.Sprintf("%s-%d", stem, n)
		}
	}
	return name
}

// store returns what one of the source's stores is here.
func (r *run) store(ctx context.Context, name string) (_ LocalStore, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if local, ok := r.stores[name]; ok {
		return local, nil
	}
	// What the source could only read belongs to a cluster that it had not taken over.
	f := ForeignStore{Catalog: r.catalog, Name: name, Writable: r.takeOver && !r.catalog.Stores[name].GetReadOnly()}
	if f.Default = f.Writable && name == r.defaultStore(); f.Writable && r.catalog.Written(name) {
		// Two writable stores in one place would each take the other's catalogs for their own.
		if f.url, err = r.env.Registry.Spelling(ctx, r.catalog.Stores[name].GetUrl()); err != nil {
			return LocalStore{}, err
		}
	}
	local, err := f.Register(ctx, r.env.Meta, r.guard)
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
