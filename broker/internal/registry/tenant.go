package registry

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// AnyCluster stands for all, among a tenant's clusters.
	AnyCluster = "*"
	// maxListed bounds each list of a tenant. A transaction has a condition for each of its stores, and etcd takes 128.
	maxListed         = 100
	defaultNamespaces = 100
)

// publicTenant returns the record that the default namespace's tenant starts with.
func publicTenant() *wire.TenantRecord {
	return &wire.TenantRecord{Clusters: []string{AnyCluster}, MaxNamespaces: new(int64(unlimited))}
}

// Initial reports whether the record of a tenant or a namespace is as every new cluster has it.
func Initial(stored etcd.Record) bool {
	ns, rec := names.DefaultNamespace, &wire.TenantRecord{}
	return stored.Key == namespaceKey(ns) || stored.Key == tenantKey(ns.Tenant) && stored.Decode(rec) == nil && proto.Equal(rec, publicTenant())
}

func tenantKey(name string) string { return wire.TenantPrefix + name }

func checkTenantName(name string) error {
	if err := names.Check("tenant name", name); err != nil {
		return fault.Wrap(fault.Invalid, err)
	}
	return nil
}

// CheckTenant returns an error if a tenant cannot have these settings in any cluster.
func CheckTenant(rec *wire.TenantRecord) error {
	for _, list := range []struct {
		of    string
		items []string
		check func(string) error
	}{
		{"admins", rec.GetAdmins(), names.CheckRole},
		{"clusters", rec.GetClusters(), checkCluster},
		{"stores", rec.GetStores(), func(name string) error { return names.Check("store name", name) }},
	} {
		if len(list.items) > maxListed {
			return fault.New(fault.Invalid, "a tenant cannot have %d %s: give at most %d", len(list.items), list.of, maxListed)
		}
		for _, item := range list.items {
			if err := list.check(item); err != nil {
				return fault.Wrap(fault.Invalid, err)
			}
		}
	}
	if n := maxNamespaces(rec); n < unlimited {
		return fault.New(fault.Invalid, "max-namespaces cannot be %d: give 0 or more, or unlimited", n)
	}
	return nil
}

func checkCluster(name string) error {
	if name == AnyCluster {
		return nil
	}
	return names.Check("cluster name", name)
}

func maxNamespaces(rec *wire.TenantRecord) int64 {
	if rec == nil || rec.MaxNamespaces == nil {
		return defaultNamespaces
	}
	return rec.GetMaxNamespaces()
}

func describeTenant(name string, rec *wire.TenantRecord) *varvev1.Tenant {
	return &varvev1.Tenant{Name: name, Settings: &varvev1.TenantSettings{
		Admins: &varvev1.Names{Names: rec.GetAdmins()}, Clusters: &varvev1.Names{Names: rec.GetClusters()},
		Stores: &varvev1.Names{Names: rec.GetStores()}, MaxNamespaces: new(maxNamespaces(rec)),
	}}
}

// readTenant fails with fault.DataLoss, but returns the key's revision, for a record that is damaged.
func (r *Registry) readTenant(ctx context.Context, name string) (*wire.TenantRecord, etcd.Record, error) {
	if err := checkTenantName(name); err != nil {
		return nil, etcd.Record{}, err
	}
	rec := &wire.TenantRecord{}
	stored, err := r.meta.Get(ctx, tenantKey(name), rec)
	switch {
	case errors.Is(err, etcd.ErrNotFound):
		err = fault.New(fault.NotFound, "tenant %s does not exist: see `varve tenant list`, or make it with `varve tenant create`", name)
	case errors.Is(err, etcd.ErrDamaged):
		err = fault.New(fault.DataLoss, "cannot read tenant %s: %w; give all its settings anew with "+
			"`varve tenant update %[1]s --admin ROLE --clusters A,B --stores A,B --max-namespaces N`", name, err)
	}
	return rec, stored, err
}

// CreateTenant creates a tenant, which has no namespace at first.
func (r *Registry) CreateTenant(ctx context.Context, name string, settings *varvev1.TenantSettings) (*varvev1.Tenant, error) {
	for {
		switch _, stored, err := r.readTenant(ctx, name); {
		case stored.Revision != etcd.Absent:
			return nil, fault.New(fault.Exists, "tenant %s exists already: change it with `varve tenant update`, or choose another name", name)
		case fault.KindOf(err) != fault.NotFound:
			return nil, err
		}
		if t, err := r.writeTenant(ctx, name, &wire.TenantRecord{}, etcd.Absent, settings); !errors.Is(err, etcd.ErrConflict) {
			return t, err
		}
	}
}

// UpdateTenant changes the settings that are present. Given all of them, it also replaces a damaged record.
func (r *Registry) UpdateTenant(ctx context.Context, name string, s *varvev1.TenantSettings) (*varvev1.Tenant, error) {
	whole := s.GetAdmins() != nil && s.GetClusters() != nil && s.GetStores() != nil && s.MaxNamespaces != nil
	for {
		rec, stored, err := r.readTenant(ctx, name)
		if whole && fault.KindOf(err) == fault.DataLoss {
			rec = &wire.TenantRecord{}
		} else if err != nil {
			return nil, err
		}
		if t, err := r.writeTenant(ctx, name, rec, stored.Revision, s); !errors.Is(err, etcd.ErrConflict) {
			return t, err
		}
	}
}

func (r *Registry) writeTenant(ctx context.Context, name string, rec *wire.TenantRecord, over etcd.Revision, s *varvev1.TenantSettings) (*varvev1.Tenant, error) {
	for list, given := range map[*[]string]*varvev1.Names{&rec.Admins: s.GetAdmins(), &rec.Clusters: s.GetClusters(), &rec.Stores: s.GetStores()} {
		if given != nil {
			*list = given.GetNames()
		}
	}
	if s != nil && s.MaxNamespaces != nil {
		rec.MaxNamespaces = s.MaxNamespaces
	}
	err := CheckTenant(rec)
	if err != nil {
		return nil, err
	}
	rec.Admins, rec.Clusters, rec.Stores = distinct(rec.GetAdmins()), distinct(rec.GetClusters()), distinct(rec.GetStores())
	txn := etcd.Txn{}.If(tenantKey(name), over)
	for _, store := range s.GetStores().GetNames() {
		if txn, err = r.currentStoreGuard(ctx, txn, store); err != nil {
			return nil, err
		}
	}
	at, err := r.meta.Commit(ctx, txn.Put(tenantKey(name), rec))
	if err != nil {
		return nil, err
	}
	return describeTenant(strings.Clone(name), rec), r.tenants.Await(ctx, at)
}

// distinct returns copies of the names in their order, each once.
func distinct(list []string) (once []string) {
	for _, name := range list {
		if !slices.Contains(once, name) {
			once = append(once, strings.Clone(name))
		}
	}
	return once
}

// Tenants yields, in order, the tenants whose names come after the given one. One whose record is damaged has only its name.
func (r *Registry) Tenants(ctx context.Context, after string) iter.Seq2[*varvev1.Tenant, error] {
	return func(yield func(*varvev1.Tenant, error) bool) {
		for stored, err := range r.meta.Scan(ctx, wire.TenantPrefix, tenantKey(after)) {
			if err != nil {
				yield(nil, err)
				return
			}
			t, rec := &varvev1.Tenant{Name: stored.Key[len(wire.TenantPrefix):]}, &wire.TenantRecord{}
			if stored.Decode(rec) == nil {
				t = describeTenant(t.GetName(), rec)
			}
			if checkTenantName(t.GetName()) == nil && !yield(t, nil) {
				return
			}
		}
	}
}

// DeleteTenant deletes a tenant that has no namespaces.
func (r *Registry) DeleteTenant(ctx context.Context, name string) error {
	if name == names.DefaultNamespace.Tenant {
		return fault.New(fault.Refused, "tenant %s holds the topics with bare names, and cannot be deleted: to close it, take its admins and grants away", name)
	}
	for {
		_, stored, err := r.readTenant(ctx, name)
		if err != nil && fault.KindOf(err) != fault.DataLoss {
			return err
		}
		txn, member, err := r.guardEmpty(ctx, wire.NamespacePrefix+name+"/")
		if err != nil {
			return err
		} else if member != "" {
			return fault.New(fault.Refused, "tenant %s still has namespace %[1]s/%s: see `varve namespace list %[1]s`, and delete its namespaces first", name, member)
		}
		_, err = r.meta.Commit(ctx, txn.If(stored.Key, stored.Revision).Delete(stored.Key))
		if err == nil {
			return catchUp(ctx, r.meta, r.tenants, stored.Key)
		}
		if !errors.Is(err, etcd.ErrConflict) {
			return err
		}
	}
}

// guardEmpty returns the condition that there is no record under a prefix, and what follows the prefix in the first key if there is one.
func (r *Registry) guardEmpty(ctx context.Context, prefix string) (_ etcd.Txn, member string, _ error) {
	for stored, err := range r.meta.Scan(ctx, prefix, "") {
		return etcd.Txn{}, strings.TrimPrefix(stored.Key, prefix), err
	}
	return etcd.Txn{}.IfAllCreatedBefore(prefix, etcd.Absent+1), "", nil
}

// guardWelcome returns a tenant that may use this cluster, and the condition that it stays as it is.
func (r *Registry) guardWelcome(ctx context.Context, txn etcd.Txn, tenant string) (*wire.TenantRecord, etcd.Txn, error) {
	rec, stored, err := r.readTenant(ctx, tenant)
	if err != nil {
		return nil, txn, err
	}
	if listed := rec.GetClusters(); len(listed) > 0 && !slices.Contains(listed, AnyCluster) {
		if cluster := r.Cluster(); !slices.Contains(listed, cluster.GetName()) {
			return nil, txn, fault.New(fault.Refused, "tenant %s may not use cluster %s, so it gets no new namespace or topic here: "+
				"a superuser can add the cluster with `varve tenant update %[1]s --clusters`", tenant, cluster.GetName())
		}
	}
	return rec, txn.If(stored.Key, stored.Revision), nil
}

// tenantLayer returns what a tenant's list of stores lays over the cluster's policy, or nil. A damaged
// list may have barred the cluster's store, so ledgers then go only where a narrower policy sends them.
func (r *Registry) tenantLayer(tenant, clusterStore string) *varvev1.Policy {
	switch rec := r.tenants.View().Records[tenant]; {
	case rec.Err != nil:
		return &varvev1.Policy{OffloadStore: new("")}
	case len(rec.Value.GetStores()) > 0 && !slices.Contains(rec.Value.GetStores(), clusterStore):
		return &varvev1.Policy{OffloadStore: new(rec.Value.GetStores()[0])}
	}
	return nil
}
