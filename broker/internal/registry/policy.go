package registry

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// unlimited is how a Policy says that there is no limit.
const unlimited = -1

func defaultPolicy(q quorum.Quorum) *varvev1.Policy {
	return &varvev1.Policy{
		Quorum:                &varvev1.Quorum{Ensemble: int32(q.E), Write: int32(q.W), Ack: int32(q.A)},
		RollEntries:           new(int64(50_000)),
		RollBytes:             new(int64(256 << 20)),
		RollAgeMillis:         new((10 * time.Minute).Milliseconds()),
		AutoCreate:            new(true),
		Deduplication:         new(false),
		KeepLocalMillis:       new((4 * time.Hour).Milliseconds()),
		OffloadBytesPerSecond: new(int64(unlimited)),
		RetentionMillis:       new(int64(unlimited)),
		RetentionBytes:        new(int64(unlimited)),
		TtlMillis:             new(int64(unlimited)),
		BacklogQuotaBytes:     new(int64(unlimited)),
		BacklogAction:         varvev1.BacklogAction_BACKLOG_ACTION_HOLD.Enum(),

		MaxTopics: new(int64(unlimited)), PublishBytesPerSecond: new(int64(unlimited)), ColdReadBytesPerSecond: new(int64(unlimited)),
	}
}

// Scope is what a policy applies to. The zero Scope is the cluster.
type Scope struct {
	namespace names.Namespace
	topic     Topic
}

func (t Topic) scope() Scope { return Scope{namespace: t.Name.Namespace, topic: t} }

// keys returns the keys, less their prefix, of the policies that apply to the scope, widest first.
func (s Scope) keys() []string {
	keys := []string{wire.PolicyKey(wire.ClusterPolicy, "")}
	if s.namespace != (names.Namespace{}) {
		keys = append(keys, wire.PolicyKey(wire.NamespacePolicy, s.namespace.String()))
	}
	if s.topic.UID != "" {
		keys = append(keys, wire.PolicyKey(wire.TopicPolicy, s.topic.UID))
	}
	for i, key := range keys {
		keys[i] = key[len(wire.PolicyPrefix):]
	}
	return keys
}

// key returns the key of the scope's own policy.
func (s Scope) key() string {
	keys := s.keys()
	return wire.PolicyPrefix + keys[len(keys)-1]
}

// Scope returns the scope that a request names, which must exist.
func (r *Registry) Scope(ctx context.Context, s *varvev1.Scope) (Scope, error) {
	switch s.GetScope().(type) {
	case *varvev1.Scope_Namespace:
		ns, err := r.existingNamespace(ctx, s.GetNamespace())
		return Scope{namespace: ns}, err
	case *varvev1.Scope_Topic:
		name, err := ParseTopic(s.GetTopic())
		if err != nil {
			return Scope{}, err
		}
		t, err := r.Topic(ctx, name)
		return t.scope(), err
	}
	return Scope{}, nil
}

// Policy returns the policy that applies to a scope, and its layers.
func (r *Registry) Policy(ctx context.Context, s Scope) (*varvev1.GetPolicyResponse, error) {
	if err := r.sync(ctx, s); err != nil {
		return nil, err
	}
	return r.layersIn(r.policies.View(), s)
}

// Sync returns once a topic's Settings reflect every change so far, through whichever broker it was made.
func (r *Registry) Sync(ctx context.Context, t Topic) error { return r.sync(ctx, t.scope()) }

func (r *Registry) sync(ctx context.Context, s Scope) error {
	for _, key := range s.keys() {
		if err := catchUp(ctx, r.meta, r.policies, wire.PolicyPrefix+key); err != nil {
			return err
		}
	}
	if tenant := s.namespace.Tenant; tenant != "" {
		if err := catchUp(ctx, r.meta, r.tenants, tenantKey(tenant)); err != nil {
			return err
		}
	}
	return r.syncStores(ctx)
}

// layersIn fails if one of the layers is damaged: a wider scope's policy is no stand-in.
func (r *Registry) layersIn(view *etcd.View[*varvev1.Policy], s Scope) (*varvev1.GetPolicyResponse, error) {
	effective := proto.CloneOf(r.defaults)
	if name := r.defaultStore(); name != "" {
		effective.OffloadStore = &name
	}
	var (
		layers [3]*varvev1.Policy
		tenant *varvev1.Policy
	)
	for i, key := range s.keys() {
		stored := view.Records[key]
		if err := checkStored(wire.PolicyPrefix+key, stored.Value, stored.Err); err != nil {
			return nil, err
		}
		if layers[i] = stored.Value; layers[i] != nil {
			overlay(effective, layers[i])
		}
		if i == 0 {
			tenant = r.tenantLayer(s.namespace.Tenant, effective.GetOffloadStore())
			proto.Merge(effective, tenant)
		}
	}
	return &varvev1.GetPolicyResponse{Effective: effective, Cluster: layers[0], Tenant: tenant, Namespace: layers[1], Topic: layers[2]}, nil
}

// checkStored fails for a policy that cannot be taken at its word. Damage can pass for settings unknown to this broker.
func checkStored(key string, p *varvev1.Policy, err error) error {
	if err == nil {
		err = checkValues(p)
	}
	if err != nil {
		return fault.New(fault.DataLoss, "cannot read the policy in etcd key /varve/%s (%w): nothing is deleted under it until that record is put right", key, err)
	}
	return nil
}

// DecodePolicy returns a stored policy. With the error for a damaged one it returns a policy under which nothing is deleted.
func DecodePolicy(stored etcd.Record) (*varvev1.Policy, error) {
	p := &varvev1.Policy{}
	if err := checkStored(stored.Key, p, stored.Decode(p)); err != nil {
		none := new(int64(unlimited))
		return &varvev1.Policy{RetentionMillis: none, RetentionBytes: none, TtlMillis: none, BacklogQuotaBytes: none}, err
	}
	return p, nil
}

// UpdatePolicy sets the fields that are present in set, and clears those named in unset.
func (r *Registry) UpdatePolicy(ctx context.Context, s Scope, set *varvev1.Policy, unset []string) error {
	if err := checkValues(set); err != nil {
		return err
	}
	if err := checkLimitScope(s, set, unset); err != nil {
		return err
	}
	if err := checkReplicationScope(s, set, unset); err != nil {
		return err
	}
	key, guard := s.key(), etcd.Txn{}
	if s.topic.UID != "" {
		guard = s.topic.Exists(guard) // or the policy would outlive its topic
	}
	for {
		policy := &varvev1.Policy{}
		stored, err := r.meta.Get(ctx, key, policy)
		if errors.Is(err, etcd.ErrDamaged) {
			return checkStored(key, nil, err)
		} else if err != nil && !errors.Is(err, etcd.ErrNotFound) {
			return err
		}
		before := proto.CloneOf(policy)
		for _, name := range unset {
			field := policy.ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(name))
			if field == nil {
				return fault.New(fault.Invalid, "a policy has no setting %.40q: name a field of varve.v1.Policy", name)
			}
			policy.ProtoReflect().Clear(field)
		}
		if set != nil {
			proto.Merge(policy, set)
		}
		txn := guard
		if set.GetReplicateTo() != nil || slices.Contains(unset, replicateToField) {
			if txn, err = r.changeReplication(ctx, txn, s, before, policy, set.GetReplicateTo()); err != nil {
				return err
			}
		}
		if s.topic.UID == "" && s.namespace != (names.Namespace{}) {
			if txn, err = r.guardNamespace(ctx, txn, s.namespace); err != nil {
				return err
			}
		}
		if set != nil && set.OffloadStore != nil {
			if txn, err = r.currentStoreGuard(ctx, txn, set.GetOffloadStore()); err != nil {
				return err
			}
		}
		at, err := r.meta.Commit(ctx, txn.If(key, stored.Revision).Put(key, policy))
		if err == nil {
			return r.policies.Await(ctx, at)
		}
		if !errors.Is(err, etcd.ErrConflict) {
			return err
		}
		if s.topic.UID != "" {
			if _, err := r.Topic(ctx, s.topic.Name); r.Gone(s.topic) {
				return s.topic.ErrDeleted()
			} else if err != nil {
				return err
			}
		}
	}
}

func checkValues(p *varvev1.Policy) error {
	if p == nil {
		return nil
	}
	if len(p.ProtoReflect().GetUnknown()) > 0 {
		return fault.New(fault.Invalid, "the policy has a setting that this broker does not know: upgrade the broker")
	}
	if p.Quorum != nil {
		if err := quorumOf(p).Check(); err != nil {
			return fault.Wrap(fault.Invalid, err)
		}
	}
	for _, limit := range []struct {
		name  string
		value *int64
		least int64
	}{
		{"roll-entries", p.RollEntries, 1},
		{"roll-size", p.RollBytes, 1},
		{"roll-age", p.RollAgeMillis, 1},
		{"after-age", p.OffloadAfterAgeMillis, 0},
		{"after-size", p.OffloadAfterBytes, 0},
		{"keep-local", p.KeepLocalMillis, 0},
		{"rate", p.OffloadBytesPerSecond, 1},
		{"retention-time", p.RetentionMillis, 0},
		{"retention-size", p.RetentionBytes, 0},
		{"ttl", p.TtlMillis, 1},
		{"backlog-quota", p.BacklogQuotaBytes, 1},
		{"max-topics", p.MaxTopics, 1},
		{"publish-rate", p.PublishBytesPerSecond, 1},
		{"cold-read-rate", p.ColdReadBytesPerSecond, 1},
	} {
		if v := limit.value; v != nil && *v < limit.least && *v != unlimited {
			return fault.New(fault.Invalid, "%s cannot be %d: give %d or more, or unlimited", limit.name, *v, limit.least)
		}
	}
	if a := p.BacklogAction; a != nil && (*a < varvev1.BacklogAction_BACKLOG_ACTION_HOLD || *a > varvev1.BacklogAction_BACKLOG_ACTION_EVICT) {
		return fault.New(fault.Invalid, "backlog-action cannot be %d: choose hold, refuse or evict", *a)
	}
	return nil
}

func quorumOf(p *varvev1.Policy) quorum.Quorum {
	q := p.GetQuorum()
	return quorum.Quorum{E: int(q.GetEnsemble()), W: int(q.GetWrite()), A: int(q.GetAck())}
}
