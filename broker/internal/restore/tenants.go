package restore

// For a tenant or a namespace that both clusters have, the source's settings and grants take the place of those
// here, which were not made for its history. What only this cluster has stays as it is.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

// localNamespace is what one of the source's namespaces is here.
type localNamespace struct {
	created etcd.Revision
	found   bool // it was here before this call
}

func errDeletedMeanwhile(kind, name string) error {
	return fault.New(fault.Refused, "%s %s was deleted from this cluster, and the restore needs it: run the restore again", kind, name)
}

func (r *run) restoreTenant(ctx context.Context, t *wire.CatalogTenant) error {
	name, rec := t.GetName(), &wire.TenantRecord{}
	proto.Merge(rec, t.GetRecord())
	if err := errors.Join(names.Check("tenant name", name), registry.CheckTenant(rec)); err != nil {
		return errBadRecord(fmt.Errorf("tenant %.300q: %w", name, err))
	}
	if err := errors.Join(r.fitClusters(name, rec), r.fitStores(ctx, name, rec)); err != nil {
		return err
	}
	if t.GetDamaged() {
		// No settings bar all that unknown ones may have barred, so the record is one that cannot be decoded here either.
		rec.ProtoReflect().SetUnknown([]byte{0xff})
	}
	var (
		own               wire.TenantRecord
		replaces, initial bool
	)
	at, err := updateAt(ctx, r.env.Meta, r.guard, func() (etcd.Txn, error) {
		stored, err := r.env.Meta.Get(ctx, wire.TenantPrefix+name, &own)
		if err != nil && !errors.Is(err, etcd.ErrNotFound) && !errors.Is(err, etcd.ErrDamaged) {
			return r.guard, err
		}
		replaces, initial = stored.Revision != etcd.Absent && !proto.Equal(&own, rec), registry.Initial(stored)
		return r.guardStores(ctx, r.guard.If(stored.Key, stored.Revision).Put(stored.Key, rec), slices.Values(rec.GetStores()))
	})
	if r.tenants[name] = at; err == nil && t.GetDamaged() {
		return r.warn(fmt.Sprintf("the record of tenant %s was damaged in the source, so here too it has no admins, gets no new namespace or topic, "+
			"and offloads only where a policy of a namespace or topic names a store: give all its settings anew with "+
			"`varve tenant update %[1]s --admin ROLE --clusters A,B --stores A,B --max-namespaces N`", name))
	}
	if err != nil || !replaces {
		return err
	}
	if initial && !r.resumed {
		if n, _, err := r.env.Meta.Count(ctx, wire.NamespacePrefix+name+"/"); err != nil || n == 1 { // as in any new cluster
			return err
		}
	}
	return r.warn(fmt.Sprintf("the settings that tenant %s had here give way to the source's: all its namespaces now have the admins %q, in place of %q",
		name, rec.GetAdmins(), own.GetAdmins()))
}

// fitClusters lets a tenant use this cluster if it could use the source.
func (r *run) fitClusters(tenant string, rec *wire.TenantRecord) error {
	self, source := r.env.Registry.Cluster(), r.catalog.Header.GetClusterName()
	i := slices.Index(rec.GetClusters(), source)
	if i < 0 || slices.Contains(rec.GetClusters(), self.GetName()) || slices.Contains(rec.GetClusters(), registry.AnyCluster) {
		return nil
	}
	rec.Clusters[i] = self.GetName()
	return r.warn(fmt.Sprintf("tenant %s may use cluster %s, in place of %s", tenant, self.GetName(), source))
}

// fitStores gives a tenant's stores the names that they have here, and leaves out those that take no ledgers.
func (r *run) fitStores(ctx context.Context, tenant string, rec *wire.TenantRecord) error {
	var kept, dropped []string
	for _, name := range rec.GetStores() {
		switch local, err := r.writableStore(ctx, name); {
		case err != nil:
			return err
		case local == "":
			dropped = append(dropped, name)
		case !slices.Contains(kept, local):
			kept = append(kept, local)
		}
	}
	if rec.Stores = kept; len(dropped) == 0 {
		return nil
	}
	text := fmt.Sprintf("tenant %s loses the stores that this cluster cannot write to (%s)", tenant, strings.Join(dropped, ", "))
	if len(kept) == 0 {
		text += ", so its new ledgers go to this cluster's store: change that with `varve tenant update " + tenant + " --stores`"
	}
	return r.warn(text)
}

func (r *run) restoreNamespace(ctx context.Context, name string) error {
	ns, err := names.ParseNamespace(name)
	if err != nil {
		return errBadRecord(err)
	}
	if r.tenants[ns.Tenant] == etcd.Absent {
		return errBadRecord(fmt.Errorf("namespace %s has no tenant", ns))
	}
	var found etcd.Revision
	at, err := updateAt(ctx, r.env.Meta, r.guard, func() (etcd.Txn, error) {
		tenant, err := r.env.Meta.Get(ctx, wire.TenantPrefix+ns.Tenant, &wire.TenantRecord{})
		if errors.Is(err, etcd.ErrNotFound) || tenant.Created > r.tenants[ns.Tenant] {
			err = errDeletedMeanwhile("tenant", ns.Tenant)
		}
		if err != nil && !errors.Is(err, etcd.ErrDamaged) {
			return r.guard, err
		}
		stored, err := r.env.Meta.Get(ctx, wire.NamespacePrefix+name, &wire.NamespaceRecord{})
		if found = stored.Created; found != etcd.Absent {
			return r.guard, errUnchanged
		} else if !errors.Is(err, etcd.ErrNotFound) {
			return r.guard, err
		}
		return r.guard.IfCreated(tenant.Key, tenant.Created).If(stored.Key, etcd.Absent).Put(stored.Key, &wire.NamespaceRecord{}), nil
	})
	r.namespaces[ns] = localNamespace{created: max(at, found), found: found != etcd.Absent}
	return err
}

func (r *run) hasNamespace(ns names.Namespace) bool {
	return r.namespaces[ns].created != etcd.Absent
}

// guardNamespace adds the condition that one of the source's namespaces is still the one that was restored.
// Another of its name would have neither the source's policy, which keeps the history, nor its grants.
func (r *run) guardNamespace(ctx context.Context, txn etcd.Txn, ns names.Namespace) (etcd.Txn, error) {
	stored, err := r.env.Meta.Get(ctx, wire.NamespacePrefix+ns.String(), &wire.NamespaceRecord{})
	switch {
	case err != nil && !errors.Is(err, etcd.ErrNotFound) && !errors.Is(err, etcd.ErrDamaged):
		return txn, err
	case stored.Created != r.namespaces[ns].created:
		return txn, errDeletedMeanwhile("namespace", ns.String())
	}
	return txn.IfCreated(stored.Key, stored.Created), nil
}

// noteGrants keeps a scope's grants for restoreGrants.
func (r *run) noteGrants(g *wire.CatalogGrants) error {
	scope, ok := registry.ParseGrantScope(g.GetScope())
	if !ok {
		return errBadRecord(fmt.Errorf("%.300q has grants, and is neither a namespace nor a topic", g.GetScope()))
	}
	if err := registry.CheckGrants(scope, g.GetRecord()); err != nil {
		return errBadRecord(err)
	}
	if !r.hasNamespace(scope.Namespace) {
		return r.warn(fmt.Sprintf("the grants on %s are left out, since the catalog lacks their namespace", scope))
	}
	if len(g.GetRecord().GetRoles()) > 0 {
		r.grants[scope] = g.GetRecord()
	}
	return nil
}

// restoreGrants leaves the source's namespaces with the source's grants, and no others.
func (r *run) restoreGrants(ctx context.Context) error {
	b, changed := r.newBatch(), map[string]bool{}
	for stored, err := range r.env.Meta.Scan(ctx, wire.GrantPrefix, "") {
		if err != nil {
			return err
		}
		scope, ok := registry.ParseGrantScope(stored.Key[len(wire.GrantPrefix):])
		if !ok || !r.namespaces[scope.Namespace].found {
			continue
		}
		if own := (&wire.GrantsRecord{}); stored.Decode(own) == nil && proto.Equal(own, r.grants[scope]) {
			delete(r.grants, scope)
			continue
		}
		if changed[scope.Namespace.String()] = true; r.grants[scope] == nil {
			if _, err := r.env.Meta.Commit(ctx, r.guard.Delete(stored.Key)); err != nil {
				return err
			}
		}
	}
	for scope, rec := range r.grants {
		if r.resumed && r.namespaces[scope.Namespace].found { // it may have been revoked since the earlier call
			changed[scope.Namespace.String()] = true
		}
		if err := b.putIn(ctx, scope.Namespace, wire.GrantPrefix+scope.String(), rec); err != nil {
			return err
		}
	}
	if err := b.flush(ctx); err != nil {
		return err
	}
	for _, ns := range slices.Sorted(maps.Keys(changed)) {
		if err := r.warn(fmt.Sprintf("the grants that namespace %s had here give way to the source's: see `varve grants %[1]s`", ns)); err != nil {
			return err
		}
	}
	return nil
}
