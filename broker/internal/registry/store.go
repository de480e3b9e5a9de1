package registry

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

type storeRecord = etcd.Versioned[*wire.StoreRecord]

// storeSet is all stores at one moment.
type storeSet struct {
	stores []namedStore // by name
	// turn holds while no store is added or removed, since each such change writes the cluster's record again.
	turn etcd.Txn
}

type namedStore struct {
	*wire.StoreRecord
	name   string
	stored etcd.Record
}

func (s namedStore) writable() bool { return !s.GetReadOnly() && !s.GetRemoving() }

func (r *Registry) readStores(ctx context.Context) (storeSet, error) {
	return r.readStoresUnder(ctx, etcd.Txn{})
}

// readStoresUnder returns a set whose turn has a guard's conditions too.
func (r *Registry) readStoresUnder(ctx context.Context, guard etcd.Txn) (storeSet, error) {
	cluster := &wire.ClusterRecord{}
	turn, err := r.meta.Get(ctx, wire.ClusterKey, cluster)
	if err != nil {
		return storeSet{}, err
	}
	set := storeSet{turn: guard.If(turn.Key, turn.Revision).Put(turn.Key, cluster)}
	for stored, err := range r.meta.Scan(ctx, wire.StorePrefix, "") {
		rec := &wire.StoreRecord{}
		if err == nil {
			err = stored.Decode(rec)
		}
		if err != nil {
			return storeSet{}, err
		}
		set.stores = append(set.stores, namedStore{StoreRecord: rec, name: stored.Key[len(wire.StorePrefix):], stored: stored})
	}
	return set, nil
}

// split returns the store of a name, which has no StoreRecord if it is missing, and the others.
func (set storeSet) split(name string) (named namedStore, others []namedStore) {
	for _, s := range set.stores {
		if s.name == name {
			named = s
		} else {
			others = append(others, s)
		}
	}
	return named, others
}

// AddStore tries a store from every broker and records it. The first one becomes the default. Given again with
// its own name and URL, a store that is read-only or half removed becomes writable, and any other stays as it is.
func (r *Registry) AddStore(ctx context.Context, name, url string) (*varvev1.Store, error) {
	return r.addStore(ctx, name, &wire.StoreRecord{Url: url})
}

func (r *Registry) addStore(ctx context.Context, name string, rec *wire.StoreRecord) (*varvev1.Store, error) {
	if err := names.Check("store name", name); err != nil {
		return nil, fault.Wrap(fault.Invalid, err)
	}
	for {
		set, err := r.readStores(ctx)
		if err != nil {
			return nil, err
		}
		have, others := set.split(name)
		if have.StoreRecord != nil && have.GetUrl() != rec.GetUrl() {
			return nil, fault.New(fault.Exists, "store %s exists already, at %s: choose another name", name, have.GetUrl())
		}
		if have.StoreRecord != nil && have.writable() {
			return r.describe(ctx, name, have.StoreRecord)
		}
		others = slices.DeleteFunc(others, func(s namedStore) bool { return s.GetReadOnly() })
		if err := r.admit(ctx, rec.GetUrl(), others); err != nil {
			return nil, err
		}
		rec.IsDefault = !slices.ContainsFunc(others, namedStore.GetIsDefault)
		rec.Movable = rec.GetMovable() || have.GetMovable()
		at, err := r.meta.Commit(ctx, set.turn.If(wire.StorePrefix+name, have.stored.Revision).Put(wire.StorePrefix+name, rec))
		if err == nil {
			return &varvev1.Store{Name: name, Url: rec.GetUrl(), IsDefault: rec.GetIsDefault()}, r.stores.Await(ctx, at)
		}
		if !errors.Is(err, etcd.ErrConflict) {
			return nil, err
		}
	}
}

// EnsureStore adds a store unless it is there, under whichever name. A movable one is a folder that may
// have moved since it was added: its URL is then corrected, and it yields to a store that
// was given in its place. Any other change of URL would strand history, and is refused.
func (r *Registry) EnsureStore(ctx context.Context, name, url string, movable bool) error {
	want := &wire.StoreRecord{Url: url, Movable: movable}
	have, exists := r.stores.View().Records[name]
	switch {
	case !exists:
		if _, err := r.addStore(ctx, name, want); !errors.Is(err, errSamePlace) {
			return err
		}
		return nil
	case have.Value.GetUrl() == url, movable && !have.Value.GetMovable():
		return nil
	case !movable:
		return fault.New(fault.Exists, "store %s is at %s, and may hold history: start without --store, then use "+
			"`varve store add NAME URL` and `varve offload policy set --default --store NAME`", name, have.Value.GetUrl())
	}
	want.IsDefault = have.Value.GetIsDefault()
	at, err := r.meta.Commit(ctx, etcd.Txn{}.If(wire.StorePrefix+name, have.Revision).Put(wire.StorePrefix+name, want))
	if err != nil {
		return err
	}
	return r.stores.Await(ctx, at)
}

// Stores lists the stores by name.
func (r *Registry) Stores(ctx context.Context) ([]*varvev1.Store, error) {
	set, err := r.readStores(ctx)
	if err != nil {
		return nil, err
	}
	stores := make([]*varvev1.Store, len(set.stores))
	for i, s := range set.stores {
		if stores[i], err = r.describe(ctx, s.name, s.StoreRecord); err != nil {
			return nil, err
		}
	}
	return stores, nil
}

// WritableStores returns the names of the stores that take new objects.
func (r *Registry) WritableStores(ctx context.Context) (writable []string, _ error) {
	set, err := r.readStores(ctx)
	for _, s := range set.stores {
		if s.writable() {
			writable = append(writable, s.name)
		}
	}
	return writable, err
}

func (r *Registry) describe(ctx context.Context, name string, rec *wire.StoreRecord) (*varvev1.Store, error) {
	var catalog wire.CatalogRecord
	if _, err := r.meta.Get(ctx, wire.CatalogPrefix+name, &catalog); errors.Is(err, etcd.ErrDamaged) {
		catalog.WrittenAt, catalog.Error = 0, err.Error()
	} else if err != nil && !errors.Is(err, etcd.ErrNotFound) {
		return nil, err
	}
	s := &varvev1.Store{Name: name, Url: rec.GetUrl(), IsDefault: rec.GetIsDefault(), ReadOnly: rec.GetReadOnly(), CatalogError: catalog.GetError()}
	if at := catalog.GetWrittenAt(); at != 0 {
		s.CatalogTime = timestamppb.New(time.Unix(0, at))
	}
	if rec.GetRemoving() {
		s.CatalogError = errRemoving(name, rec).Error()
	}
	return s, nil
}

// EachStore runs work for every store until ctx ends, and returns when all of it has. The context of
// a store's work ends when its record changes or goes, and work is then called again with the new one.
func (r *Registry) EachStore(ctx context.Context, work func(ctx context.Context, name string, rec *wire.StoreRecord)) {
	type worker struct {
		rec  *wire.StoreRecord
		stop context.CancelFunc
	}
	var running sync.WaitGroup
	defer running.Wait()
	for workers := map[string]worker{}; ctx.Err() == nil; {
		view := r.stores.View()
		for name, w := range workers {
			if !proto.Equal(w.rec, view.Records[name].Value) {
				w.stop()
				delete(workers, name)
			}
		}
		for name, store := range view.Records {
			if _, started := workers[name]; !started && store.Value != nil {
				ctx, stop := context.WithCancel(ctx) //nolint:gosec // it ends with its parent at the latest
				workers[name] = worker{rec: store.Value, stop: stop}
				running.Go(func() { work(ctx, name, store.Value) })
			}
		}
		select {
		case <-view.Outdated():
		case <-ctx.Done():
		}
	}
}

// Store returns the store of a name. The registry closes it.
func (r *Registry) Store(ctx context.Context, name string) (objstore.Store, error) {
	store := r.stores.View().Records[name]
	if store.Value == nil { // it may have been added a moment ago, through another broker
		var err error
		if store, err = r.readStore(ctx, name); err != nil {
			return nil, err
		}
	}
	return r.open(ctx, store.Value.GetUrl())
}

func (r *Registry) open(ctx context.Context, url string) (objstore.Store, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, fault.New(fault.Unavailable, "the broker is stopping")
	}
	if s := r.opened[url]; s != nil {
		return s, nil
	}
	s, err := objstore.OpenStore(ctx, url)
	if err == nil {
		r.opened[url] = s
	}
	return s, err
}

func (r *Registry) defaultStore() string {
	for name, rec := range r.stores.View().Records {
		if rec.Value.GetIsDefault() && !rec.Value.GetReadOnly() {
			return name
		}
	}
	return ""
}

// syncStores returns once the mirror shows the stores that etcd has, and no longer those that it has not.
func (r *Registry) syncStores(ctx context.Context) error {
	present := map[string]bool{}
	for stored, err := range r.meta.Scan(ctx, wire.StorePrefix, "") {
		if present[stored.Key] = true; err == nil {
			err = r.stores.AwaitRecord(ctx, stored)
		}
		if err != nil {
			return err
		}
	}
	for name := range r.stores.View().Records {
		if present[wire.StorePrefix+name] {
			continue
		}
		stored, err := r.meta.Get(ctx, wire.StorePrefix+name, &wire.StoreRecord{})
		if !errors.Is(err, etcd.ErrUnavailable) {
			err = r.stores.AwaitRecord(ctx, stored)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// StoreGuard adds the condition that a store still takes new objects, so that none is begun or committed
// behind the back of its removal. It goes by this broker's view: after a conflict, call Sync and try again.
func (r *Registry) StoreGuard(txn etcd.Txn, name string) (etcd.Txn, error) {
	if catalog := r.catalogs.View().Records[name].Value; catalog.GetRolledBack() {
		return txn, fault.New(fault.Refused, "store %s takes no objects: %s", name, catalog.GetError())
	}
	return guardStore(txn, name, r.stores.View().Records[name])
}

// currentStoreGuard is StoreGuard by what etcd says now.
func (r *Registry) currentStoreGuard(ctx context.Context, txn etcd.Txn, name string) (etcd.Txn, error) {
	store, err := r.readStore(ctx, name)
	if err != nil {
		return txn, err
	}
	return guardStore(txn, name, store)
}

func guardStore(txn etcd.Txn, name string, store storeRecord) (etcd.Txn, error) {
	switch {
	case store.Err != nil:
		return txn, fault.Wrap(fault.DataLoss, store.Err)
	case store.Value == nil:
		return txn, errNoStore(fault.Refused, name)
	case store.Value.GetRemoving():
		return txn, errRemoving(name, store.Value)
	case store.Value.GetReadOnly():
		return txn, fault.New(fault.Refused, "store %s is another cluster's, and is only read: choose another, or add one with `varve store add`", name)
	}
	return txn.If(wire.StorePrefix+name, store.Revision), nil
}

// readStore reads a store's record from etcd.
func (r *Registry) readStore(ctx context.Context, name string) (storeRecord, error) {
	rec := &wire.StoreRecord{}
	stored, err := r.meta.Get(ctx, wire.StorePrefix+name, rec)
	if errors.Is(err, etcd.ErrNotFound) {
		err = errNoStore(fault.Refused, name)
	}
	return storeRecord{Value: rec, Revision: stored.Revision}, err
}

func errNoStore(kind fault.Kind, name string) error {
	return fault.New(kind, "store %.80q does not exist: see `varve store list`, or add it with `varve store add`", name)
}

func errRemoving(name string, rec *wire.StoreRecord) error {
	return fault.New(fault.Refused, "store %s is being removed: finish that with `varve store remove %[1]s`, or keep it with `varve store add %[1]s '%s'`", name, rec.GetUrl())
}
