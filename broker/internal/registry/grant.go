package registry

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Every broker holds all grants in memory, and a tenant's admins make them.
const (
	maxRoles = 1000 // of one scope
	// These bound the grants on the single topics of a namespace, all together.
	maxGrantedTopics = 1000
	maxGrantedBytes  = 256 << 10
)

type permissions = wire.GrantsRecord_Permissions

// GrantScope is a namespace, or with Topic one of its topics, which need not exist.
type GrantScope struct {
	Namespace names.Namespace
	Topic     string
}

func (s GrantScope) String() string {
	if s.Topic == "" {
		return s.Namespace.String()
	}
	return s.Namespace.String() + "/" + s.Topic
}

func (s GrantScope) key() string { return wire.GrantPrefix + s.String() }

// GrantScopeOf returns the scope that a request names.
func GrantScopeOf(s *varvev1.Scope) (GrantScope, error) {
	switch s.GetScope().(type) {
	case *varvev1.Scope_Namespace:
		ns, err := ParseNamespace(s.GetNamespace())
		return GrantScope{Namespace: ns}, err
	case *varvev1.Scope_Topic:
		t, err := ParseTopic(s.GetTopic())
		return GrantScope{Namespace: t.Namespace, Topic: t.Name}, err
	}
	return GrantScope{}, fault.New(fault.Invalid, "grants are on a namespace or a topic, and not on the cluster: name one")
}

// ParseGrantScope takes only what GrantScope.String returns.
func ParseGrantScope(s string) (GrantScope, bool) {
	if ns, err := names.ParseNamespace(s); err == nil {
		return GrantScope{Namespace: ns}, true
	}
	t, ok := topicName(wire.TopicPrefix + s)
	return GrantScope{Namespace: t.Namespace, Topic: t.Name}, ok
}

// CheckGrants returns an error if one scope cannot have these grants.
func CheckGrants(s GrantScope, rec *wire.GrantsRecord) error {
	if len(rec.GetRoles()) > maxRoles {
		return fault.New(fault.Refused, "%s can have grants for no more than %d roles: revoke some, or let clients share a role", s, maxRoles)
	}
	for role := range rec.GetRoles() {
		if err := names.CheckRole(role); err != nil {
			return fault.Wrap(fault.Invalid, err)
		}
	}
	return nil
}

// Grant adds to what a role may do.
func (r *Registry) Grant(ctx context.Context, s GrantScope, role string, list []varvev1.Permission) error {
	return r.setPermissions(ctx, s, role, list, true)
}

// Revoke takes permissions away, and returns those that the role has on a topic through its namespace.
func (r *Registry) Revoke(ctx context.Context, s GrantScope, role string, list []varvev1.Permission) ([]varvev1.Permission, error) {
	if err := r.setPermissions(ctx, s, role, list, false); err != nil || s.Topic == "" {
		return nil, err
	}
	wide, _, err := r.readGrants(ctx, GrantScope{Namespace: s.Namespace})
	return listPermissions(wide.GetRoles()[role]), err
}

func (r *Registry) setPermissions(ctx context.Context, s GrantScope, role string, list []varvev1.Permission, to bool) error {
	if err := names.CheckRole(role); err != nil {
		return fault.Wrap(fault.Invalid, err)
	}
	if len(list) == 0 || slices.ContainsFunc(list, func(p varvev1.Permission) bool { return flagOf(&permissions{}, p) == nil }) {
		return fault.New(fault.Invalid, "a permission is missing or unknown: give one or more of produce, consume and replicate")
	}
	for {
		txn, err := r.guardNamespace(ctx, etcd.Txn{}, s.Namespace)
		if err != nil {
			return err
		}
		rec, stored, err := r.readGrants(ctx, s)
		if err != nil {
			return err
		}
		has := cmp.Or(rec.GetRoles()[role], &permissions{})
		for _, p := range list {
			*flagOf(has, p) = to
		}
		if rec.Roles[role] = has; len(listPermissions(has)) == 0 {
			delete(rec.Roles, role)
		} else if to {
			if txn, err = r.guardGrantRoom(ctx, txn, s, rec); err != nil {
				return err
			}
		}
		if txn = txn.If(stored.Key, stored.Revision); len(rec.GetRoles()) == 0 {
			txn = txn.Delete(stored.Key)
		} else {
			txn = txn.Put(stored.Key, rec)
		}
		if _, err = r.meta.Commit(ctx, txn); err == nil {
			return catchUp(ctx, r.meta, r.grants, stored.Key)
		} else if !errors.Is(err, etcd.ErrConflict) {
			return err
		}
	}
}

// readGrants takes a damaged record for what it gives, which is nothing, so that the next change replaces it.
func (r *Registry) readGrants(ctx context.Context, s GrantScope) (*wire.GrantsRecord, etcd.Record, error) {
	rec := &wire.GrantsRecord{}
	stored, err := r.meta.Get(ctx, s.key(), rec)
	if err != nil || rec.Roles == nil {
		rec = &wire.GrantsRecord{Roles: map[string]*permissions{}}
	}
	if errors.Is(err, etcd.ErrNotFound) || errors.Is(err, etcd.ErrDamaged) {
		err = nil
	}
	return rec, stored, err
}

// guardGrantRoom adds the conditions under which a scope's new record keeps its namespace's grants within their bounds.
func (r *Registry) guardGrantRoom(ctx context.Context, txn etcd.Txn, s GrantScope, rec *wire.GrantsRecord) (etcd.Txn, error) {
	if err := CheckGrants(s, rec); err != nil || s.Topic == "" {
		return txn, err
	}
	prefix, newest := GrantScope{Namespace: s.Namespace}.key()+"/", etcd.Absent
	topics, bytes := 1, len(s.Topic)+rec.SizeVT()
	for stored, err := range r.meta.Scan(ctx, prefix, "") {
		if err != nil {
			return txn, err
		}
		var other wire.GrantsRecord
		if newest = max(newest, stored.Revision); stored.Key != s.key() && stored.Decode(&other) == nil {
			topics, bytes = topics+1, bytes+len(stored.Key)-len(prefix)+other.SizeVT()
		}
	}
	if topics > maxGrantedTopics || bytes > maxGrantedBytes {
		return txn, fault.New(fault.Refused, "the grants on single topics of namespace %s cannot cover more than %d topics or take more than %d KiB: "+
			"revoke some, or grant on the whole namespace", s.Namespace, maxGrantedTopics, maxGrantedBytes>>10)
	}
	return txn.IfAllWrittenBefore(prefix, newest+1), nil
}

// Grants yields, by scope and then by role, the grants on a namespace and its topics, or those that apply to one topic.
func (r *Registry) Grants(ctx context.Context, s GrantScope) iter.Seq2[*varvev1.Grant, error] {
	return func(yield func(*varvev1.Grant, error) bool) {
		records, err := r.grantRecords(ctx, s)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, name := range slices.Sorted(maps.Keys(records)) {
			scope := &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: name}}
			if name == s.Namespace.String() {
				scope.Scope = &varvev1.Scope_Namespace{Namespace: name}
			}
			roles := records[name].GetRoles()
			for _, role := range slices.Sorted(maps.Keys(roles)) {
				if !yield(&varvev1.Grant{Scope: scope, Role: role, Permissions: listPermissions(roles[role])}, nil) {
					return
				}
			}
		}
	}
}

// grantRecords returns the records behind Grants, by scope.
func (r *Registry) grantRecords(ctx context.Context, s GrantScope) (map[string]*wire.GrantsRecord, error) {
	_, err := r.guardNamespace(ctx, etcd.Txn{}, s.Namespace)
	if err != nil {
		return nil, err
	}
	records, wide := map[string]*wire.GrantsRecord{}, GrantScope{Namespace: s.Namespace}
	if records[wide.String()], _, err = r.readGrants(ctx, wide); err != nil {
		return nil, err
	}
	if s != wide {
		records[s.String()], _, err = r.readGrants(ctx, s)
		return records, err
	}
	for stored, err := range r.meta.Scan(ctx, wide.key()+"/", "") {
		if err != nil {
			return nil, err
		}
		if rec := (&wire.GrantsRecord{}); stored.Decode(rec) == nil {
			records[strings.TrimPrefix(stored.Key, wire.GrantPrefix)] = rec
		}
	}
	return records, nil
}

// flagOf returns nil for a permission that is unknown.
func flagOf(in *permissions, p varvev1.Permission) *bool {
	switch p {
	case varvev1.Permission_PERMISSION_PRODUCE:
		return &in.Produce
	case varvev1.Permission_PERMISSION_CONSUME:
		return &in.Consume
	case varvev1.Permission_PERMISSION_REPLICATE:
		return &in.Replicate
	default:
		return nil
	}
}

func listPermissions(p *permissions) (list []varvev1.Permission) {
	if p.GetProduce() {
		list = append(list, varvev1.Permission_PERMISSION_PRODUCE)
	}
	if p.GetConsume() {
		list = append(list, varvev1.Permission_PERMISSION_CONSUME)
	}
	if p.GetReplicate() {
		list = append(list, varvev1.Permission_PERMISSION_REPLICATE)
	}
	return list
}
