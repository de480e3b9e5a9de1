package registry

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	replicateToField = "replicate_to"
	maxReplicateTo   = 16
)

// Replication is what a topic's policy says about one remote.
type Replication struct {
	// Start is the same for as long as replication stays on, whichever scope's policy has it on.
	Start *varvev1.ReplicationStart
	// Barred says that the tenant may no longer use the remote. Nothing is sent meanwhile, and nothing is let go.
	Barred error
}

func (r *Registry) replicationOf(p *varvev1.Policy, tenant string, rec *wire.TenantRecord) (to map[string]Replication) {
	for _, remote := range p.GetReplicateTo().GetNames() {
		if remote == r.Cluster().GetName() {
			continue
		}
		if to == nil {
			to = map[string]Replication{}
		}
		to[remote] = Replication{Start: p.GetReplicationStarts()[remote], Barred: checkMayReplicate(tenant, rec, remote)}
	}
	return to
}

func checkMayReplicate(tenant string, rec *wire.TenantRecord, remote string) error {
	if slices.Contains(rec.GetClusters(), remote) || slices.Contains(rec.GetClusters(), AnyCluster) {
		return nil
	}
	return fault.New(fault.Refused, "tenant %s may not use cluster %s: a superuser can allow that with `varve tenant update %[1]s --clusters`", tenant, remote)
}

// overlay lays a narrower scope's policy over a wider one's.
func overlay(p, narrower *varvev1.Policy) {
	wider := maps.Clone(p.GetReplicationStarts())
	if narrower.GetReplicateTo() != nil {
		p.ReplicateTo, p.ReplicationStarts = nil, nil
	}
	proto.Merge(p, narrower)
	for remote, start := range narrower.GetReplicationStarts() {
		switch {
		case narrower.GetReplicateTo() != nil, proto.Equal(start.GetInPlaceOf(), wider[remote].GetTime()):
		case wider[remote] != nil:
			p.ReplicationStarts[remote] = wider[remote]
		default:
			delete(p.ReplicationStarts, remote)
		}
	}
}

func checkReplicationScope(s Scope, set *varvev1.Policy, unset []string) error {
	to := set.GetReplicateTo()
	switch {
	case len(set.GetReplicationStarts()) > 0 || slices.Contains(unset, "replication_starts"):
		return fault.New(fault.Invalid, "replication_starts are the broker's to set: change replicate_to")
	case to != nil && s.namespace == (names.Namespace{}):
		return fault.New(fault.Invalid, "replicate-to cannot be a default, since each tenant has its own clusters: give a namespace or a topic as the scope")
	case len(to.GetNames()) > 0 && s.topic.Attachment != nil:
		return fault.New(fault.Refused, "topic %s is attached to cluster %s, and has no messages of its own: replicate it from there", s.topic.Name, s.topic.Attachment.GetCluster())
	case len(to.GetNames()) > maxReplicateTo:
		return fault.New(fault.Invalid, "replicate-to cannot name %d clusters: give at most %d", len(to.GetNames()), maxReplicateTo)
	}
	for _, remote := range to.GetNames() {
		if err := names.Check("cluster name", remote); err != nil {
			return fault.Wrap(fault.Invalid, err)
		}
	}
	return nil
}

// changeReplication gives a scope's new policy its list of remotes, which may be nil, and the start of each.
// It adds the conditions under which the list may be set.
func (r *Registry) changeReplication(ctx context.Context, txn etcd.Txn, s Scope, before, policy *varvev1.Policy, to *varvev1.Names) (_ etcd.Txn, err error) {
	if policy.ReplicateTo, policy.ReplicationStarts = nil, map[string]*varvev1.ReplicationStart{}; to != nil {
		policy.ReplicateTo = &varvev1.Names{Names: distinct(to.GetNames())}
		if txn, err = r.guardRemotes(ctx, txn, s.namespace.Tenant, policy.GetReplicateTo().GetNames()); err != nil {
			return txn, err
		}
	}
	wider := &varvev1.Policy{}
	if s.topic.UID != "" {
		key := Scope{namespace: s.namespace}.key()
		stored, err := r.meta.Get(ctx, key, wider)
		if err != nil && !errors.Is(err, etcd.ErrNotFound) {
			return txn, err
		}
		txn = txn.If(key, stored.Revision)
	}
	var counter wire.LedgerCounter
	if _, err := r.meta.Get(ctx, wire.LedgerCounterKey, &counter); err != nil && !errors.Is(err, etcd.ErrNotFound) {
		return txn, err
	}
	now, was := &varvev1.ReplicationStart{Time: timestamppb.Now(), AfterLedger: counter.GetLast()}, proto.CloneOf(wider)
	overlay(was, before)
	for _, remote := range cmp.Or(policy.GetReplicateTo(), wider.GetReplicateTo()).GetNames() {
		start := proto.CloneOf(cmp.Or(was.GetReplicationStarts()[remote], now))
		if start.InPlaceOf = nil; to == nil {
			start.InPlaceOf = wider.GetReplicationStarts()[remote].GetTime()
		}
		if !proto.Equal(start.GetTime(), start.GetInPlaceOf()) {
			policy.ReplicationStarts[remote] = start
		}
	}
	return txn, nil
}

func (r *Registry) guardRemotes(ctx context.Context, txn etcd.Txn, tenant string, remotes []string) (etcd.Txn, error) {
	rec, stored, err := r.readTenant(ctx, tenant)
	if err != nil {
		return txn, err
	}
	txn = txn.If(stored.Key, stored.Revision)
	for _, remote := range remotes {
		if remote == r.Cluster().GetName() {
			continue
		}
		if err := checkMayReplicate(tenant, rec, remote); err != nil {
			return txn, err
		}
		stored, err := r.meta.Get(ctx, wire.RemotePrefix+remote, &wire.RemoteRecord{})
		if errors.Is(err, etcd.ErrNotFound) {
			return txn, fault.Wrap(fault.Refused, ErrNoRemote(remote))
		} else if err != nil {
			return txn, err
		}
		txn = txn.If(stored.Key, stored.Revision)
	}
	return txn, nil
}

// MatchTopic returns the topic that takes another cluster's messages, which it creates or grows as need be.
func (r *Registry) MatchTopic(ctx context.Context, name names.Topic, partitions int, partitioned bool) (Topic, error) {
	t, err := r.Current(ctx, name)
	if fault.KindOf(err) == fault.NotFound {
		if t, err = r.createTopic(ctx, name, partitions, partitioned); fault.KindOf(err) == fault.Exists {
			t, err = r.Topic(ctx, name)
		}
	}
	if err != nil || t.Partitions >= partitions || t.Attachment != nil {
		return t, err
	}
	if err := checkPartitions(partitions); err != nil {
		return t, err
	}
	return r.updateTopic(ctx, t, func(rec *wire.TopicRecord) error {
		rec.Partitions = max(rec.GetPartitions(), int32(partitions))
		return nil
	})
}
