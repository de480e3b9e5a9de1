package restore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// disarm takes the settings that delete messages out of the policies of a cluster without topics.
// They were not made for the source's history, which has to be kept for as long as its own policies say.
func (r *run) disarm(ctx context.Context) error {
	for stored, err := range r.env.Meta.Scan(ctx, wire.PolicyPrefix, "") {
		var p varvev1.Policy
		if err == nil {
			err = stored.Decode(&p)
		}
		if err != nil {
			return err
		}
		kind, name := wire.ParsePolicyKey(stored.Key)
		evicts := p.GetBacklogAction() == varvev1.BacklogAction_BACKLOG_ACTION_EVICT
		if p.RetentionMillis == nil && p.RetentionBytes == nil && p.TtlMillis == nil && !evicts || kind == wire.TopicPolicy {
			continue
		}
		if p.RetentionMillis, p.RetentionBytes, p.TtlMillis = nil, nil, nil; evicts {
			p.BacklogAction = nil
		}
		err = update(ctx, r.env.Meta, r.guard, func() (etcd.Txn, error) {
			now, err := r.env.Meta.Get(ctx, stored.Key, &varvev1.Policy{})
			if errors.Is(err, etcd.ErrNotFound) { // with its namespace
				err = errUnchanged
			}
			return r.guard.If(now.Key, now.Revision).Put(now.Key, &p), err
		})
		if err != nil {
			return err
		}
		scope := strings.TrimSpace(string(kind) + " " + name)
		if err := r.warn("the retention, TTL and eviction that were set here (" + scope + ") give way to the source's"); err != nil {
			return err
		}
	}
	return nil
}

// restoreClusterPolicy lays the source's over this cluster's, but for a quorum, which was chosen for these bookies.
func (r *run) restoreClusterPolicy(ctx context.Context, encoded []byte) error {
	key := wire.PolicyKey(wire.ClusterPolicy, "")
	theirs, err := r.policy(ctx, "the cluster", encoded)
	if err != nil {
		return err
	}
	return update(ctx, r.env.Meta, r.guard, func() (etcd.Txn, error) {
		var policy varvev1.Policy
		stored, err := r.env.Meta.Get(ctx, key, &policy)
		if err != nil && !errors.Is(err, etcd.ErrNotFound) {
			return r.guard, err
		}
		if policy.GetQuorum() != nil {
			theirs.Quorum = nil
		}
		proto.Merge(&policy, theirs)
		return r.guard.If(key, stored.Revision).Put(key, &policy), nil
	})
}

// policy returns one of the source's as it can work here.
func (r *run) policy(ctx context.Context, scope string, encoded []byte) (*varvev1.Policy, error) {
	var p varvev1.Policy
	if err := proto.Unmarshal(encoded, &p); err != nil {
		return nil, errBadRecord(fmt.Errorf("the policy of %s: %w", scope, err))
	}
	store, err := r.writableStore(ctx, p.GetOffloadStore())
	if err != nil {
		return nil, err
	}
	if p.OffloadStore = nil; store != "" {
		p.OffloadStore = &store
	}
	if err := r.fitReplication(scope, &p); err != nil {
		return nil, err
	}
	return &p, r.fitQuorum(ctx, scope, &p)
}

// fitQuorum drops a quorum that this cluster has too few bookies for, if it has enough for its own.
// Otherwise more are presumably to come, and durability is not given up for nothing.
func (r *run) fitQuorum(ctx context.Context, scope string, p *varvev1.Policy) error {
	q := p.GetQuorum()
	if q == nil {
		return nil
	}
	var bookies int32
	for _, err := range r.env.Meta.Scan(ctx, wire.BookiePrefix, "") {
		if err != nil {
			return err
		}
		if bookies++; bookies >= q.GetEnsemble() {
			return nil
		}
	}
	own, err := r.env.Registry.Policy(ctx, registry.Scope{})
	if err != nil || own.GetEffective().GetQuorum().GetEnsemble() > bookies {
		return err
	}
	p.Quorum = nil
	return r.warn(fmt.Sprintf("the quorum %d/%d/%d of %s is left out, since it needs more bookies than this cluster's %d", q.GetEnsemble(), q.GetWrite(), q.GetAck(), scope, bookies))
}
