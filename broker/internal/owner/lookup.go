package owner

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/metastore"
)

const (
	probeTimeout = 200 * time.Millisecond
	// probeEvery is how long a broker that did not refuse a probe is taken to be there.
	probeEvery = 200 * time.Millisecond
)

// Owners returns the address of each partition's owner. A partition that has none is
// answered with this broker, which takes it over when it is first asked for it.
func (t *Table) Owners(ctx context.Context, topic registry.Topic) ([]string, error) {
	owners := slices.Repeat([]string{t.address}, topic.Partitions)
	if t.ctx.Err() != nil {
		return nil, errStopping
	}
	if t.servesAll(topic) {
		return owners, nil
	}
	dead := map[metastore.LeaseID]bool{}
	for stored, err := range t.env.Meta.Scan(ctx, wire.OwnerPrefix+topic.UID+"/", "") {
		var owner wire.BrokerLease
		var p int64
		if err == nil {
			p, err = wire.LastNumber(stored.Key)
		}
		if err == nil {
			err = errors.Join(stored.Decode(&owner), topic.CheckPartition(int(p)))
		}
		if err != nil {
			return nil, err
		}
		if _, probed := dead[stored.Lease]; !probed {
			dead[stored.Lease] = t.evictIfDead(ctx, owner.GetAddress(), stored.Lease)
		}
		if !dead[stored.Lease] {
			owners[p] = owner.GetAddress()
		}
	}
	return owners, nil
}

func (t *Table) servesAll(topic registry.Topic) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for p := range topic.Partitions {
		if s := t.slots[slotKey{topic.UID, p}]; s == nil || s.log == nil || s.log.Current() != nil {
			return false
		}
	}
	return true
}

// probes paces the probing of other brokers.
type probes struct {
	// pause follows an eviction, so that a broker which runs, but which this one cannot reach, is not evicted over and over.
	pause time.Duration

	mu   sync.Mutex
	next map[string]time.Time // by address
}

// turn reports whether an address may be probed now, and if so bars that for a while.
func (p *probes) turn(address string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(p.next, func(_ string, next time.Time) bool { return now.After(next) })
	if _, barred := p.next[address]; barred {
		return false
	}
	p.next[address] = now.Add(probeEvery)
	return true
}

func (p *probes) evicted(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.next[address] = time.Now().Add(p.pause)
}

// evictIfDead ends another broker's lease without waiting for it to run out, if that broker's
// port refuses connections or is now this broker's own. It reports whether the lease is gone.
func (t *Table) evictIfDead(ctx context.Context, address string, lease metastore.LeaseID) bool {
	if lease == t.Lease() {
		return false
	}
	if address != t.address {
		if !t.probes.turn(address) {
			return false
		}
		conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", address)
		if err == nil {
			_ = conn.Close() // nothing was sent
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return false
		}
		t.probes.evicted(address)
	}
	t.env.Logger.Info("taking over from a broker that has stopped", "address", address)
	return t.env.Meta.Revoke(ctx, lease) == nil
}

func (t *Table) evictDeadBrokers(ctx context.Context) {
	for stored, err := range t.env.Meta.Scan(ctx, wire.BrokerLeasePrefix, "") {
		var broker wire.BrokerLease
		if err != nil || stored.Decode(&broker) != nil {
			return // their leases run out in any case
		}
		t.evictIfDead(ctx, broker.GetAddress(), stored.Lease)
	}
}
