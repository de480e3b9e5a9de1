// Package owner decides which broker serves each partition, and keeps this broker's partitions loaded.
//
// Ownership only directs traffic. Safety rests on fencing, and on each change that an
// owner makes in etcd comparing the revision of its ownership record.
package owner

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/metastore"
)

// parallelism is how many partitions are loaded in the background, or closed, at a time.
const parallelism = 16

var (
	errStopping  = fault.New(fault.Unavailable, "the broker is stopping")
	errLeaseLost = errors.New("the broker lost its lease in etcd")
)

// Table holds the partitions that this broker owns, or is about to.
type Table struct {
	env      *partition.Env
	address  string
	presence *metastore.Presence
	brokers  *metastore.Mirror[*wire.BrokerLease]
	probes   probes
	losses   atomic.Int64 // of the lease

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	slots  map[slotKey]*slot
	topics map[names.Topic]registry.Topic // those with a slot, so that serving them needs no etcd
}

// Start announces the broker at an address that it has bound, and begins to take over partitions that have no owner.
func Start(ctx context.Context, env *partition.Env, address string) (*Table, error) {
	t := &Table{
		env: env, address: address, probes: probes{pause: env.Lease, next: map[string]time.Time{}},
		slots: map[slotKey]*slot{}, topics: map[names.Topic]registry.Topic{},
	}
	var err error
	if t.brokers, err = metastore.NewMirror[*wire.BrokerLease](ctx, env.Meta, wire.BrokerLeasePrefix); err != nil {
		return nil, err
	}
	t.ctx, t.stop = context.WithCancel(context.WithoutCancel(ctx))
	t.presence, err = env.Meta.Announce(ctx, wire.BrokerLeasePrefix+rand.Text(), &wire.BrokerLease{Address: address}, env.Lease, t.leaseLost)
	if err != nil {
		t.stop()
		t.brokers.Close()
		return nil, err
	}
	env.LeaseHeld = t.presence.Held
	t.evictDeadBrokers(ctx)
	t.running.Go(t.tend)
	t.running.Go(t.adopt)
	return t, nil
}

// Address returns this broker's gRPC address.
func (t *Table) Address() string { return t.address }

// Lease returns this broker's current lease.
func (t *Table) Lease() metastore.LeaseID { return t.presence.Lease() }

// Brokers returns the addresses of the running brokers, sorted.
func (t *Table) Brokers(ctx context.Context) ([]string, error) {
	var addresses []string
	for stored, err := range t.env.Meta.Scan(ctx, wire.BrokerLeasePrefix, "") {
		var rec wire.BrokerLease
		if err == nil {
			err = stored.Decode(&rec)
		}
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, rec.GetAddress())
	}
	slices.Sort(addresses)
	return slices.Compact(addresses), nil
}

// Close closes each partition's open ledger for as long as ctx lasts, and then gives all partitions up at once.
func (t *Table) Close(ctx context.Context) error {
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	t.running.Wait()
	var closing errgroup.Group
	closing.SetLimit(parallelism)
	for _, log := range t.logs() {
		closing.Go(func() error {
			log.Close(ctx, errStopping)
			return nil
		})
	}
	_ = closing.Wait()
	jobsDone := make(chan struct{})
	go func() {
		defer close(jobsDone)
		t.env.Jobs.Wait()
	}()
	select {
	case <-jobsDone:
	case <-ctx.Done():
	}
	t.brokers.Close()
	return t.presence.Close(context.WithoutCancel(ctx))
}

func (t *Table) leaseLost() {
	t.env.Logger.Warn("the lease in etcd ran out, so all partitions are given up")
	t.losses.Add(1)
	for _, log := range t.logs() {
		log.Abandon(errLeaseLost)
	}
}

func (t *Table) logs() []*partition.Log {
	t.mu.Lock()
	defer t.mu.Unlock()
	var logs []*partition.Log
	for _, s := range t.slots {
		if s.log != nil {
			logs = append(logs, s.log)
		}
	}
	return logs
}

// Topic returns the topic that a request names. With create, a missing one is created if the policy allows that.
func (t *Table) Topic(ctx context.Context, requested string, create bool) (registry.Topic, error) {
	name, err := registry.ParseTopic(requested)
	if err != nil {
		return registry.Topic{}, err
	}
	t.mu.Lock()
	topic, known := t.topics[name]
	t.mu.Unlock()
	switch {
	case known:
		return topic, nil
	case create:
		return t.env.Registry.AutoCreate(ctx, name)
	}
	return t.env.Registry.Topic(ctx, name)
}
