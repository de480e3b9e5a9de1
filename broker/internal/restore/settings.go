package restore

import (
	"context"
	"fmt"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

func errBadRecord(err error) error {
	return fault.New(fault.DataLoss, "the catalog holds a record that cannot be restored: %w", err)
}

// restoreSettings writes all that comes before the topics.
func (r *run) restoreSettings(ctx context.Context) error {
	if err := r.restoreStores(ctx); err != nil {
		return err
	}
	r.tenants, r.namespaces, r.grants = map[string]etcd.Revision{}, map[names.Namespace]localNamespace{}, map[registry.GrantScope]*wire.GrantsRecord{}
	b := r.newBatch()
	for item, err := range r.catalog.Items(ctx) {
		if item.GetTopic() != nil {
			break
		}
		if err == nil {
			err = r.restoreSetting(ctx, b, item)
		}
		if err != nil {
			return err
		}
	}
	return perform(ctx, b.flush, r.restoreGrants)
}

func (r *run) restoreSetting(ctx context.Context, b *batch, item *wire.CatalogItem) error {
	p := item.GetPolicy()
	switch {
	case item.GetRemote() != nil:
		return r.restoreRemote(ctx, item.GetRemote())
	case item.GetTenant() != nil:
		return r.restoreTenant(ctx, item.GetTenant())
	case item.GetNamespace() != nil:
		return r.restoreNamespace(ctx, item.GetNamespace().GetName())
	case item.GetGrants() != nil:
		return r.noteGrants(item.GetGrants())
	case p == nil:
		return nil
	case p.GetNamespace() == "":
		return r.restoreClusterPolicy(ctx, p.GetPolicy())
	}
	ns, err := names.ParseNamespace(p.GetNamespace())
	if err != nil {
		return errBadRecord(err)
	}
	if !r.hasNamespace(ns) {
		return r.warn(fmt.Sprintf("the policy of namespace %s is left out, since the catalog lacks that namespace", ns))
	}
	policy, err := r.policy(ctx, "namespace "+ns.String(), p.GetPolicy())
	if err != nil {
		return err
	}
	return b.putIn(ctx, ns, wire.PolicyKey(wire.NamespacePolicy, ns.String()), policy)
}
