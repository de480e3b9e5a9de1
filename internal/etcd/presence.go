package etcd

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/nap"
)

const (
	renewalsPerLease = 4
	// triesPerRenewal is how much more often a renewal is asked for while one is overdue.
	triesPerRenewal = 4
	// awayAfter is how long a renewal can be overdue before etcd counts as away.
	awayAfter = 2 * time.Second
)

// LeaseID names a lease.
type LeaseID int64

// Presence keeps a record in the store for as long as the process lives and can reach
// etcd. If the lease runs out, it takes a new one and writes the record again.
type Presence struct {
	store  *Store
	key    string
	ttl    time.Duration
	onLost func()
	stop   context.CancelFunc
	done   chan struct{}

	writing sync.Mutex // held across each write, so that the last value set is the one stored
	value   proto.Message
	// granted is a lease, asked for at grantedAt, under which the record is not yet known to be; or 0.
	granted   LeaseID
	grantedAt time.Time

	mu      sync.Mutex
	lease   LeaseID
	renewed time.Time // when the last request that etcd granted was sent
}

// Announce writes a record under a new lease, over any that is there. If etcd later
// reports the lease gone, onLost (which may be nil) runs before a new one is taken.
// Being unable to reach etcd is no such report.
func (s *Store) Announce(ctx context.Context, key string, value proto.Message, ttl time.Duration, onLost func()) (*Presence, error) {
	p := &Presence{store: s, key: key, ttl: ttl, onLost: onLost, value: value, done: make(chan struct{})}
	err := p.register(ctx)
	for errors.Is(err, ErrConflict) { // one stalled member can keep the write waiting for longer than the lease lasts
		err = p.register(ctx)
	}
	if err != nil {
		return nil, err
	}
	ctx, p.stop = context.WithCancel(context.WithoutCancel(ctx))
	go p.keepAlive(ctx)
	return p, nil
}

// Lease returns the current lease, under which other records may be put too.
func (p *Presence) Lease() LeaseID {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lease
}

// Held reports whether the lease was renewed so recently that it cannot have run out. It may have been revoked.
func (p *Presence) Held() bool { return p.sinceRenewal() < p.ttl }

func (p *Presence) sinceRenewal() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.renewed)
}

func (p *Presence) hold(lease LeaseID, asked time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if lease != p.lease || asked.After(p.renewed) {
		p.lease, p.renewed = lease, asked
	}
}

// Update replaces the record's value. The message must not change afterwards.
func (p *Presence) Update(ctx context.Context, value proto.Message) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	p.value = value
	_, err := p.store.Commit(ctx, Txn{}.PutLeased(p.key, value, p.Lease()))
	return err
}

// Close ends the lease, and so removes every record under it. If it fails, the lease runs out by itself.
func (p *Presence) Close(ctx context.Context) error {
	p.stop()
	<-p.done
	return p.store.Revoke(ctx, p.Lease())
}

// register writes the record under a new lease. It goes on with the lease of an attempt that failed, for as long
// as that lives: the attempt's write may yet arrive, and would then tie the record to a lease that nobody renews.
func (p *Presence) register(ctx context.Context) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	if p.granted == 0 {
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		asked := time.Now()
		grant, err := p.store.etcd.Grant(attempt, int64(math.Ceil(p.ttl.Seconds())))
		if err != nil {
			return p.store.unavailable(ctx, err)
		}
		p.granted, p.grantedAt = LeaseID(grant.ID), asked
	}
	_, err := p.store.Commit(ctx, Txn{}.PutLeased(p.key, p.value, p.granted))
	if err == nil {
		p.hold(p.granted, p.grantedAt)
	}
	if err == nil || errors.Is(err, ErrConflict) {
		p.granted = 0
	}
	return err
}

func (p *Presence) keepAlive(ctx context.Context) {
	defer close(p.done)
	for p.renewUntilLost(ctx); ctx.Err() == nil; p.renewUntilLost(ctx) {
		if p.onLost != nil {
			p.onLost()
		}
		for p.register(ctx) != nil {
			if nap.For(ctx, retryPause) != nil {
				return
			}
		}
	}
}

// renewUntilLost returns when etcd says that the lease is gone, or ctx ends. Renewals
// do not wait for each other, so one that a stalled member swallows does not cost the lease.
func (p *Presence) renewUntilLost(ctx context.Context) {
	var renewals sync.WaitGroup
	defer renewals.Wait()
	ctx, lost := context.WithCancel(ctx)
	defer lost()
	interval := p.ttl / renewalsPerLease
	for lease := p.Lease(); nap.For(ctx, max(interval-p.sinceRenewal(), interval/triesPerRenewal)) == nil; {
		overdue := p.sinceRenewal() - interval
		if overdue < 0 {
			continue
		}
		if overdue > awayAfter {
			p.store.away.Store(true)
		}
		renewals.Go(func() {
			attempt, cancel := context.WithTimeout(ctx, p.ttl)
			defer cancel()
			asked := time.Now()
			if _, err := p.store.etcd.KeepAliveOnce(attempt, clientv3.LeaseID(lease)); err == nil {
				p.hold(lease, asked)
				p.store.heard(true)
			} else if errors.Is(err, rpctypes.ErrLeaseNotFound) {
				lost()
			}
		})
	}
}

// Elect reports whether a key is under the given lease, and puts it there if it is nobody's.
func (s *Store) Elect(ctx context.Context, key string, value proto.Message, lease LeaseID) (bool, error) {
	stored, err := s.Get(ctx, key, value.ProtoReflect().New().Interface())
	if errors.Is(err, ErrNotFound) {
		if _, err = s.Commit(ctx, Txn{}.If(key, Absent).PutLeased(key, value, lease)); errors.Is(err, ErrConflict) {
			return false, nil
		}
		return err == nil, err
	}
	return err == nil && stored.Lease == lease, err
}

// Revoke ends a lease, anyone's, and removes the records under it. A lease that has ended already is no error.
func (s *Store) Revoke(ctx context.Context, lease LeaseID) error {
	attempt, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := s.etcd.Revoke(attempt, clientv3.LeaseID(lease)); err != nil && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return s.unavailable(ctx, err)
	}
	return nil
}
