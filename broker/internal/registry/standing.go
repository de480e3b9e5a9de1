package registry

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/varve/varve/auth"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

// Standing returns what is on record about a role and a resource, as this broker last saw it. It allocates
// nothing, since every call asks. A damaged record gives no right.
func (r *Registry) Standing(role string, res auth.Resource) auth.Standing {
	s := auth.Standing{Admin: slices.Contains(r.tenants.View().Records[res.Tenant].Value.GetAdmins(), role)}
	if res.Namespace == "" {
		return s
	}
	var room [3 * (names.MaxPart + 1)]byte
	grants := r.grants.View().Records
	key := append(append(append(room[:0], res.Tenant...), '/'), res.Namespace...)
	wide := grants[string(key)].Value.GetRoles()[role]
	s.Produce, s.Consume, s.Replicate = wide.GetProduce(), wide.GetConsume(), wide.GetReplicate()
	if res.Topic != "" {
		narrow := grants[string(append(append(key, '/'), res.Topic...))].Value.GetRoles()[role]
		s.Produce, s.Consume, s.Replicate = s.Produce || narrow.GetProduce(), s.Consume || narrow.GetConsume(), s.Replicate || narrow.GetReplicate()
	}
	return s
}

// SyncStanding returns once Standing reflects every change so far, through whichever broker it was made.
func (r *Registry) SyncStanding(ctx context.Context, res auth.Resource) error {
	if res.Tenant == "" {
		return nil
	}
	if err := catchUp(ctx, r.meta, r.tenants, tenantKey(res.Tenant)); err != nil || res.Namespace == "" {
		return err
	}
	key := wire.GrantPrefix + res.Tenant + "/" + res.Namespace
	if err := catchUp(ctx, r.meta, r.grants, key); err != nil || res.Topic == "" {
		return err
	}
	return catchUp(ctx, r.meta, r.grants, key+"/"+res.Topic)
}

// catchUp returns once a mirror shows a key as etcd has it now.
func catchUp[M proto.Message](ctx context.Context, meta *etcd.Store, mirror *etcd.Mirror[M], key string) error {
	stored, err := meta.Get(ctx, key, &emptypb.Empty{})
	if err != nil && !errors.Is(err, etcd.ErrNotFound) && !errors.Is(err, etcd.ErrDamaged) {
		return err
	}
	return mirror.AwaitRecord(ctx, stored)
}

// TenantMayChoose reports whether a tenant's admins may name a store: one on the tenant's list or, while that is empty, the cluster's own.
func (r *Registry) TenantMayChoose(ctx context.Context, tenant, store string) (bool, error) {
	if err := catchUp(ctx, r.meta, r.tenants, tenantKey(tenant)); err != nil {
		return false, err
	}
	rec := r.tenants.View().Records[tenant].Value
	if rec == nil || len(rec.GetStores()) > 0 {
		return slices.Contains(rec.GetStores(), store), nil
	}
	cluster, err := r.Policy(ctx, Scope{})
	return err == nil && store == cluster.GetEffective().GetOffloadStore(), err
}
