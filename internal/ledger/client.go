// Package ledger writes, recovers, reads and repairs ledgers on a quorum of bookies. It
// joins the state machines of package quorum to etcd, to sockets and to the clock.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

// concurrentRecoveries bounds the memory of recovery, which may wait for no other work.
const concurrentRecoveries = 32

var (
	// ErrFenced says that someone else has taken the ledger, or its partition, over.
	ErrFenced = errors.New("the partition has a new owner")
	// ErrUnavailable is wrapped by errors that say too few bookies answered.
	ErrUnavailable = errors.New("too few bookies are available")
	// ErrGone says that a ledger has left the bookies, or never existed.
	ErrGone = errors.New("it is not on the bookies")
)

// Client is a process's access to ledgers. It keeps a link to each running bookie.
type Client struct {
	meta       *etcd.Store
	peering    mesh.Peering
	log        *slog.Logger
	leases     *etcd.Mirror[*wire.BookieLease]
	drains     *etcd.Mirror[*wire.DrainRecord]
	recoveries *semaphore.Weighted
	counter    counter
	// etcdAway is set from when a writer finds etcd silent until it answers again.
	etcdAway atomic.Bool

	roster      roster
	repairDelay time.Duration
	dispensable func(context.Context, Ledger) *Waiver
	findings    findings
	repairPace  *rate.Limiter
	repaired    atomic.Int64

	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	links map[string]*link
}

// Config describes a client. All fields are required.
type Config struct {
	Meta    *etcd.Store
	Peering mesh.Peering
	// RepairDelay is how long a bookie may be away before it counts as lost.
	RepairDelay time.Duration
	// Dispensable returns nil unless a closed ledger is on record as safe elsewhere.
	Dispensable func(context.Context, Ledger) *Waiver
	Logger      *slog.Logger
}

// NewClient returns a client that knows the bookies now registered.
func NewClient(ctx context.Context, cfg Config) (*Client, error) {
	meta := cfg.Meta
	c := &Client{
		meta: meta, peering: cfg.Peering, log: cfg.Logger, links: map[string]*link{}, repairDelay: cfg.RepairDelay, dispensable: cfg.Dispensable,
		repairPace: rate.NewLimiter(repairRate, 2*transferBytes), findings: findings{turn: semaphore.NewWeighted(1), seed: maphash.MakeSeed(), known: map[int64]knownFinding{}},
		roster:     roster{started: time.Now(), bookies: map[string]troubles{}},
		recoveries: semaphore.NewWeighted(concurrentRecoveries), counter: counter{turn: semaphore.NewWeighted(1)},
	}
	var err error
	if c.leases, err = etcd.NewMirror[*wire.BookieLease](ctx, meta, wire.BookieLeasePrefix); err != nil {
		return nil, err
	}
	if c.drains, err = etcd.NewMirror[*wire.DrainRecord](ctx, meta, wire.DrainPrefix); err != nil {
		c.leases.Close()
		return nil, err
	}
	c.ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	c.running.Go(c.keepRoster)
	return c, nil
}

// Close fails what is in flight and ends all links.
func (c *Client) Close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.running.Wait()
	c.leases.Close()
	c.drains.Close()
}

// etcdAnswers reports, within a second, whether etcd answers. If it does not, etcdAway is set until it does.
func (c *Client) etcdAnswers() bool {
	if c.meta.Answers(c.ctx) {
		return true
	}
	if c.etcdAway.CompareAndSwap(false, true) {
		go func() {
			defer c.etcdAway.Store(false)
			for nap.For(c.ctx, mendEvery) == nil && !c.meta.Answers(c.ctx) {
			}
		}()
	}
	return false
}

// link returns the link to a bookie, at the address where it last registered. A link
// that works is kept when its bookie's lease runs out, since that may be etcd's fault.
func (c *Client) link(bookie string) (*link, error) {
	at := endpointOf(c.lease(bookie))
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.links[bookie]
	switch {
	case l != nil && (at.addr == "" || at == l.endpoint):
		return l, nil
	case at.addr == "":
		return nil, fmt.Errorf("bookie %s is not running", bookie)
	case c.ctx.Err() != nil:
		return nil, errors.New("the broker is stopping")
	case l != nil:
		l.stop()
	}
	l, err := newLink(c.ctx, bookie, at, c.peering, c.log)
	if err != nil {
		return nil, err
	}
	c.links[bookie] = l
	c.running.Go(func() {
		l.run(func() bool { return endpointOf(c.lease(bookie)) == at })
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.links[bookie] == l {
			delete(c.links, bookie)
		}
	})
	return l, nil
}

// takesAdds returns why a bookie is not expected to take adds, or nil if it is.
func (c *Client) takesAdds(bookie string) error {
	l, err := c.link(bookie)
	if err != nil {
		return err
	}
	if c.lease(bookie).GetReadOnly() {
		return l.blame(errors.New("it is read-only for lack of disk space"))
	}
	return l.fault()
}

// answers reports whether a bookie's link is up, whether or not it has room.
func (c *Client) answers(bookie string) bool {
	l, err := c.link(bookie)
	return err == nil && l.fault() == nil
}
