package owner

import (
	"context"
	"errors"
	"maps"
	"net"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/wire"
)

// longestBar bounds the pause between two evictions from one address.
const longestBar = 10 * time.Minute

// evictions keeps a broker that runs, but whose port refuses this one, from being evicted over and over.
type evictions struct {
	mu     sync.Mutex
	barred map[string]bar // the addresses that have taken no connection since an eviction
}

type bar struct {
	since  time.Time
	length time.Duration
}

func (e *evictions) allowed(address string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	b := e.barred[address]
	return time.Since(b.since) >= b.length
}

func (e *evictions) evicted(address string, lease time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.barred, func(_ string, b bar) bool { return time.Since(b.since) > 2*longestBar })
	e.barred[address] = bar{since: time.Now(), length: min(4*max(e.barred[address].length, lease), longestBar)}
}

func (e *evictions) reached(address string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.barred, address)
}

// watchOver keeps a connection to another broker for as long as that one's lease lasts, and ends the lease when
// its port refuses a new one. So the partitions of a process that has died move at once, whether or not a client asks.
// Only the dialer evicts, so a broker that takes the connection and then fails the handshake counts as alive.
func (t *Table) watchOver(m *member) {
	report := mesh.LogRefusals(t.env.Logger.With("address", m.address), "cannot connect to another broker")
	conn, err := t.peering.DialReporting(m.address, report, grpc.WithIdleTimeout(0), grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			t.evictions.reached(address)
		} else if errors.Is(err, syscall.ECONNREFUSED) && t.evictions.allowed(address) && t.env.Meta.Revoke(t.ctx, m.lease) == nil {
			t.evictions.evicted(address, t.env.Lease)
			t.env.Logger.Info("taking over from a broker that has stopped", "address", address)
		}
		return conn, err
	}))
	if err != nil {
		return // its lease runs out in any case
	}
	defer conn.Close() //nolint:errcheck // fails only when closed twice
	for state := connectivity.Idle; ; state = conn.GetState() {
		conn.Connect()
		if !conn.WaitForStateChange(m.ctx, state) {
			return
		}
	}
}

// evictPredecessor ends the lease of an earlier process at the address that this one has now bound.
func (t *Table) evictPredecessor(ctx context.Context) error {
	for stored, err := range t.env.Meta.Scan(ctx, wire.BrokerLeasePrefix, "") {
		var rec wire.BrokerRecord
		if err == nil && stored.Decode(&rec) == nil && rec.GetAddress() == t.address {
			err = t.env.Meta.Revoke(ctx, stored.Lease)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
