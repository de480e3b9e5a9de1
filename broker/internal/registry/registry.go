// Package registry keeps what operators define: tenants, namespaces, grants, topics, policies, stores and remotes.
package registry

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Registry keeps tenants, grants, topics, policies and stores in memory, and follows their changes in etcd.
type Registry struct {
	// EveryBroker has every broker call TryStore. It is set before the broker serves; until then this one stands for all.
	EveryBroker func(context.Context, *wire.TryStoreRequest) ([]Verdict, error)

	meta      *etcd.Store
	clusterID string
	defaults  *varvev1.Policy
	policies  *etcd.Mirror[*varvev1.Policy]
	stores    *etcd.Mirror[*wire.StoreRecord]
	catalogs  *etcd.Mirror[*wire.CatalogRecord]
	tenants   *etcd.Mirror[*wire.TenantRecord]
	grants    *etcd.Mirror[*wire.GrantsRecord]
	remotes   *etcd.Mirror[*wire.RemoteRecord]
	cluster   *etcd.Mirror[*wire.ClusterRecord]
	topics    *knownTopics
	stops     []func() // of the mirrors and followers

	mu     sync.Mutex
	opened map[string]objstore.Store // by URL
	closed bool
}

// Open returns the registry of a cluster, and creates the default tenant and namespace if they are missing.
func Open(ctx context.Context, meta *etcd.Store, clusterID string, defaultQuorum quorum.Quorum) (*Registry, error) {
	ns := names.DefaultNamespace
	for _, txn := range []etcd.Txn{
		etcd.Txn{}.If(tenantKey(ns.Tenant), etcd.Absent).Put(tenantKey(ns.Tenant), publicTenant()),
		etcd.Txn{}.If(namespaceKey(ns), etcd.Absent).Put(namespaceKey(ns), &wire.NamespaceRecord{}),
	} {
		if _, err := meta.Commit(ctx, txn); err != nil && !errors.Is(err, etcd.ErrConflict) {
			return nil, err
		}
	}
	r := &Registry{
		meta: meta, clusterID: clusterID, defaults: defaultPolicy(defaultQuorum), topics: newKnownTopics(), opened: map[string]objstore.Store{},
	}
	r.EveryBroker = func(ctx context.Context, req *wire.TryStoreRequest) ([]Verdict, error) {
		return []Verdict{{Err: r.TryStore(ctx, req)}}, nil
	}
	if err := r.follow(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Registry) follow(ctx context.Context) (err error) {
	if r.policies, err = mirror[*varvev1.Policy](ctx, r, wire.PolicyPrefix); err != nil {
		return err
	}
	if r.stores, err = mirror[*wire.StoreRecord](ctx, r, wire.StorePrefix); err != nil {
		return err
	}
	if r.catalogs, err = mirror[*wire.CatalogRecord](ctx, r, wire.CatalogPrefix); err != nil {
		return err
	}
	if r.tenants, err = mirror[*wire.TenantRecord](ctx, r, wire.TenantPrefix); err != nil {
		return err
	}
	if r.grants, err = mirror[*wire.GrantsRecord](ctx, r, wire.GrantPrefix); err != nil {
		return err
	}
	if r.remotes, err = mirror[*wire.RemoteRecord](ctx, r, wire.RemotePrefix); err != nil {
		return err
	}
	if r.cluster, err = mirror[*wire.ClusterRecord](ctx, r, wire.ClusterKey); err != nil {
		return err
	}
	topics, err := r.meta.Follow(ctx, wire.TopicPrefix, r.topics.apply)
	if err == nil {
		r.stops = append(r.stops, topics.Close)
	}
	return err
}

// mirror starts a mirror that ends with the registry.
func mirror[M proto.Message](ctx context.Context, r *Registry, prefix string) (*etcd.Mirror[M], error) {
	m, err := etcd.NewMirror[M](ctx, r.meta, prefix)
	if err == nil {
		r.stops = append(r.stops, m.Close)
	}
	return m, err
}

// Close stops the mirrors and closes the stores.
func (r *Registry) Close() error {
	for _, stop := range r.stops {
		stop()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	var errs []error
	for _, s := range r.opened {
		errs = append(errs, s.Close())
	}
	return errors.Join(errs...)
}
