// Package owner decides which broker serves each partition, and keeps this broker's partitions loaded.
//
// Ownership only directs traffic. Safety rests on fencing, and on each change that an
// owner makes in etcd comparing the revision of its ownership record.
//
// No broker leads. All follow the same records, and work out from them who takes a
// partition that has no owner. One that has an owner moves only when that owner hands it over.
package owner

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/gammazero/deque"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

const (
	// handoverTime bounds the handing over of partitions when the broker stops, and closingTime the closing of those left, and then the end of their jobs.
	handoverTime = 20 * time.Second
	closingTime  = 5 * time.Second
	// closesAtOnce is how many partitions a broker that stops works on at a time.
	closesAtOnce = 32
)

var (
	// ErrNotOwner is wrapped by the error for a partition that another broker owns. Nothing was done to it.
	ErrNotOwner = errors.New("look its owner up again")

	errStopping  = fault.New(fault.Unavailable, "the broker is stopping")
	errLeaseLost = errors.New("the broker lost its lease in etcd")
)

// Table holds the partitions that this broker owns, or is about to, and knows who owns the others.
//
// Nothing waits for etcd, a bookie or a log's turn with mu held. A log's own lock may be taken under it.
type Table struct {
	env       *partition.Env
	address   string
	pulsarURL string
	peering   mesh.Peering
	presence  *etcd.Presence
	followers []*etcd.Follower
	evictions evictions
	reads     topicReads
	loads     *semaphore.Weighted
	resurvey  chan struct{}

	ctx           context.Context
	stop          context.CancelFunc
	running       sync.WaitGroup
	stopBalancing func()

	mu sync.Mutex
	view
	topics     map[string]registry.Topic // by uid
	partitions int                       // of all topics
	slots      map[slotKey]*slot
	queue      deque.Deque[*slot] // to be loaded though nobody asks
	background int                // loads under way that came from the queue
	serials    int
	traffic    int64 // of all slots
	losses     int   // of the lease
	// shakenUntil is a lease's length after this broker last had trouble with its lease.
	shakenUntil time.Time
	leaving     bool
}

// Self is how a broker is known to others.
type Self struct {
	// Address is that of its gRPC listener, which it has bound.
	Address string
	// PulsarURL is where Pulsar's clients reach it, or empty.
	PulsarURL string
	Peering   mesh.Peering
}

// Start announces the broker, and begins to take its share of the partitions.
func Start(ctx context.Context, env *partition.Env, self Self) (*Table, error) {
	t := &Table{
		env: env, address: self.Address, pulsarURL: self.PulsarURL, peering: self.Peering,
		evictions: evictions{barred: map[string]bar{}}, reads: topicReads{next: map[names.Topic]*topicRead{}},
		loads: semaphore.NewWeighted(loadsAtOnce), resurvey: make(chan struct{}, 1),
		view: newView(), topics: map[string]registry.Topic{}, slots: map[slotKey]*slot{},
	}
	if err := t.evictPredecessor(ctx); err != nil {
		return nil, err
	}
	var err error
	if t.presence, err = env.Meta.Announce(ctx, wire.BrokerLeasePrefix+rand.Text(), t.record(0, false), env.Lease, t.leaseLost); err != nil {
		return nil, err
	}
	env.LeaseHeld = t.presence.Held
	t.ctx, t.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err := t.follow(ctx); err != nil {
		t.halt()
		return nil, errors.Join(err, t.presence.Close(context.WithoutCancel(ctx)))
	}
	t.running.Go(t.tend)
	t.running.Go(t.adopt)
	t.stopBalancing = t.startBalancing()
	return t, nil
}

func (t *Table) record(traffic int64, leaving bool) *wire.BrokerRecord {
	return &wire.BrokerRecord{Address: t.address, PulsarUrl: t.pulsarURL, Traffic: traffic, Leaving: leaving}
}

// Address returns this broker's gRPC address.
func (t *Table) Address() string { return t.address }

// Lease returns this broker's current lease.
func (t *Table) Lease() etcd.LeaseID { return t.presence.Lease() }

// Len returns how many partitions this broker serves, or is loading.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.slots)
}

// Close hands the partitions over one by one. Those that find no successor are closed, and given up all at once.
func (t *Table) Close() error {
	t.stopBalancing()
	t.leave()
	t.halt()

	ctx, cancel := context.WithTimeout(context.Background(), closingTime)
	defer cancel()
	var closing errgroup.Group
	closing.SetLimit(closesAtOnce)
	for _, log := range t.Logs() {
		closing.Go(func() error {
			log.Close(ctx, errStopping)
			return nil
		})
	}
	_ = closing.Wait()
	ending, stop := context.WithTimeout(context.Background(), closingTime)
	defer stop()
	t.env.Jobs.Wait(ending)
	return t.presence.Close(context.Background())
}

// halt ends all of the table's own work.
func (t *Table) halt() {
	for _, f := range t.followers {
		f.Close()
	}
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	t.running.Wait()
}

func (t *Table) leaseLost() {
	t.env.Logger.Warn("the lease in etcd ran out, so all partitions are given up")
	t.mu.Lock()
	t.losses++
	t.shakenUntil = time.Now().Add(t.env.Lease)
	t.mu.Unlock()
	for _, log := range t.Logs() {
		log.Abandon(errLeaseLost)
	}
}

// shaken reports whether this broker has lately had trouble with its lease. The cause may be etcd's, and then
// the other brokers have lost their leases too, and are about to claim their partitions again. It needs mu.
func (t *Table) shaken() bool { return time.Now().Before(t.shakenUntil) || !t.presence.Held() }

// Logs returns the partitions that this broker serves.
func (t *Table) Logs() []*partition.Log {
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

// await returns when c is closed or ctx ends. It needs mu, and lets go of it meanwhile.
func (t *Table) await(ctx context.Context, c <-chan struct{}) error {
	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case <-c:
		return nil
	case <-t.ctx.Done():
		return errStopping
	case <-ctx.Done():
		return ctx.Err()
	}
}
