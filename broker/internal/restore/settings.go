package restore

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// counterLeap is more ledger ids than the source can have issued since its catalog.
	counterLeap     = 1 << 32
	catalogPatience = 30 * time.Second

	// A transaction stays within etcd's defaults of 128 operations and 1.5 MiB.
	batchWrites = 100
	batchBytes  = 256 << 10
)

// batch gathers writes into guarded transactions.
type batch struct {
	r             *run
	txn           etcd.Txn
	writes, bytes int
	// stores are those that the writes refer to. A removal finds their users only if those are written under their revisions.
	stores map[string]bool
	// namespaces are those that the writes are in, and which they must not outlive.
	namespaces map[names.Namespace]bool
}

func (r *run) newBatch() *batch {
	return &batch{r: r, txn: r.guard, stores: map[string]bool{}, namespaces: map[names.Namespace]bool{}}
}

func (b *batch) put(ctx context.Context, key string, m proto.Message) error {
	size := len(key) + proto.Size(m)
	if b.writes == batchWrites || b.bytes+size > batchBytes {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	b.txn, b.writes, b.bytes = b.txn.Put(key, m), b.writes+1, b.bytes+size
	return nil
}

// putIn is put for a record that belongs to a namespace.
func (b *batch) putIn(ctx context.Context, ns names.Namespace, key string, m proto.Message) error {
	err := b.put(ctx, key, m)
	b.namespaces[ns] = true
	return err
}

func (b *batch) flush(ctx context.Context) error {
	if b.writes == 0 {
		return nil
	}
	err := update(ctx, b.r.env.Meta, b.r.guard, func() (txn etcd.Txn, err error) {
		txn = b.txn
		for ns := range b.namespaces {
			if txn, err = b.r.guardNamespace(ctx, txn, ns); err != nil {
				return txn, err
			}
		}
		return b.r.guardStores(ctx, txn, maps.Keys(b.stores))
	})
	b.txn, b.writes, b.bytes = b.r.guard, 0, 0
	clear(b.namespaces)
	return err
}

// guardStores adds the conditions that stores, by their names here, are not being removed.
func (r *run) guardStores(ctx context.Context, txn etcd.Txn, stores iter.Seq[string]) (etcd.Txn, error) {
	for name := range stores {
		var store wire.StoreRecord
		stored, err := r.env.Meta.Get(ctx, wire.StorePrefix+name, &store)
		if errors.Is(err, etcd.ErrNotFound) || store.GetRemoving() {
			err = fault.New(fault.Refused, "store %s is being removed from this cluster, and the restore needs it: run the restore again", name)
		}
		if err != nil {
			return txn, err
		}
		txn = txn.If(stored.Key, stored.Revision)
	}
	return txn, nil
}

func errBadRecord(err error) error {
	return fault.New(fault.DataLoss, "the catalog holds a record that cannot be restored: %w", err)
}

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

func (r *run) raiseCounter(ctx context.Context) (err error) {
	r.written, err = updateAt(ctx, r.env.Meta, r.guard, func() (etcd.Txn, error) {
		var counter wire.LedgerCounter
		stored, err := r.env.Meta.Get(ctx, wire.LedgerCounterKey, &counter)
		if err != nil && !errors.Is(err, etcd.ErrNotFound) {
			return r.guard, err
		}
		counter.Last = max(counter.GetLast(), r.catalog.Header.GetLedgerCounter()+counterLeap)
		// Writing the cluster's record calls for a catalog even if an earlier call has raised the counter.
		var cluster wire.ClusterRecord
		turn, err := r.env.Meta.Get(ctx, wire.ClusterKey, &cluster)
		if cluster.TakingOver = ""; r.takeOver {
			cluster.TakingOver = r.catalog.Header.GetCluster()
		}
		return r.guard.If(wire.LedgerCounterKey, stored.Revision).Put(wire.LedgerCounterKey, &counter).If(turn.Key, turn.Revision).Put(turn.Key, &cluster), err
	})
	if err != nil {
		return err
	}
	return r.awaitCatalog(ctx)
}
