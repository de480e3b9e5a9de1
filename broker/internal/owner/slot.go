package owner

import (
	"context"
	"errors"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

const (
	// reloadPause is how long the error of a failed load stands in for another try.
	reloadPause = 250 * time.Millisecond
	// courtesy is how long a broker that is asked for a partition without an owner leaves it to the one that should take it.
	courtesy = 500 * time.Millisecond
	// loadsAtOnce bounds the memory of loading.
	loadsAtOnce = 64
)

type slotKey struct {
	uid       string
	partition int
}

// slot is one partition in the table. It is guarded by the table's mu, but for key and serial.
type slot struct {
	key    slotKey
	serial int
	topic  registry.Topic // changes only while it is not busy

	log      *partition.Log // may have ended
	claimed  etcd.Revision  // of the record under which log was loaded
	busy     chan struct{}  // closed when the load or hand-over under way ends; nil if none is
	err      error          // of the last load, or why the slot has left the table
	failedAt time.Time
	queued   bool
	again    bool // it was wanted while it was busy

	meter meter
	// from is the lease of the broker that handed it over.
	from      etcd.LeaseID
	arrivedAt time.Time
}

func (s *slot) serving() bool { return s.log != nil && s.log.Err() == nil }

func (s *slot) belongsTo(address string) error { return notOwner(s.topic, s.key.partition, address) }

func notOwner(topic registry.Topic, p int, address string) error {
	return fault.New(fault.Unavailable, "partition %d of %s belongs to the broker at %s: %w", p, topic.Name, address, ErrNotOwner)
}

func changingHands(topic registry.Topic, p int) error {
	return fault.New(fault.Unavailable, "partition %d of %s is changing hands: %w", p, topic.Name, ErrNotOwner)
}

// Log returns a partition's log. It takes the partition over if nobody owns it, and loads it if need be.
func (t *Table) Log(ctx context.Context, topic registry.Topic, p int) (*partition.Log, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, err := t.reach(ctx, topic, p)
	if err != nil {
		return nil, err
	}
	if !s.serving() && time.Since(s.failedAt) >= reloadPause {
		t.load(s, nil, nil)
		err = t.settle(ctx, s)
	}
	if err != nil {
		return nil, err
	}
	return s.log, s.err
}

// reach returns the slot, not busy, of a partition that this broker owns or may take. It needs mu, and may let go of it meanwhile.
func (t *Table) reach(ctx context.Context, topic registry.Topic, p int) (*slot, error) {
	if err := topic.CheckPartition(p); err != nil {
		return nil, err
	}
	key := slotKey{topic.UID, p}
	if t.slots[key] == nil {
		if err := t.mayTake(ctx, topic, key); err != nil {
			return nil, err
		}
	}
	s := t.slot(topic, key)
	return s, t.settle(ctx, s)
}

// mayTake refuses a partition that is another broker's. One that nobody claims
// is taken after a moment, so that no client is sent to and fro for long.
func (t *Table) mayTake(ctx context.Context, topic registry.Topic, key slotKey) error {
	waiting, cancel := context.WithTimeout(ctx, courtesy)
	defer cancel()
	for {
		owner := t.ownerOf(key)
		if _, held := t.holders[key]; owner != t.address && (held || t.leaving) {
			return notOwner(topic, key.partition, owner)
		}
		if owner == t.address || t.await(waiting, t.changed.Next()) != nil {
			return ctx.Err()
		}
	}
}

// slot returns a partition's slot, which it adds if there is none. It needs mu.
func (t *Table) slot(topic registry.Topic, key slotKey) *slot {
	if t.slots[key] == nil {
		t.serials++
		t.slots[key] = &slot{key: key, serial: t.serials, topic: topic}
	}
	return t.slots[key]
}

// settle returns once a slot is not busy, with an error if it has left the table. It needs mu, and lets go of it meanwhile.
func (t *Table) settle(ctx context.Context, s *slot) error {
	for s.busy != nil {
		if err := t.await(ctx, s.busy); err != nil {
			return err
		}
	}
	if t.ctx.Err() != nil {
		return errStopping
	}
	if t.slots[s.key] != s {
		return s.err
	}
	return nil
}

// drop ends a slot that is not busy. It needs mu.
func (t *Table) drop(s *slot, why error) {
	switch {
	case s.log == nil:
	case errors.Is(why, ErrNotOwner): // which would tell a write in flight that nothing was stored
		s.log.Abandon(errors.New("another broker has taken it over"))
	default:
		s.log.Abandon(why)
	}
	s.log, s.err = nil, why
	delete(t.slots, s.key)
}

// occupy makes a slot busy with work that goes on if its caller leaves. The work runs without mu,
// and returns its conclusion, which runs with it. Occupy needs mu, and does nothing once the table has stopped.
func (t *Table) occupy(s *slot, work func() (conclude func())) {
	if t.ctx.Err() != nil {
		return
	}
	done := make(chan struct{})
	s.busy, s.again = done, false
	t.running.Go(func() {
		conclude := work()
		t.mu.Lock()
		defer t.mu.Unlock()
		defer close(done)
		s.busy = nil
		conclude()
		if t.env.Registry.Gone(s.topic) {
			t.drop(s, s.topic.ErrDeleted())
		} else if s.again {
			t.want(s.key)
		}
	})
}

// load starts to claim and load a partition, in place of any log that it has. Prepare runs
// between claim and load, and then, with mu, at the end; both may be nil. It needs mu.
func (t *Table) load(s *slot, prepare func(guard etcd.Txn) error, then func()) {
	if now, ok := t.env.Registry.Known(s.topic.Name); ok && now.UID == s.key.uid {
		s.topic = now
	}
	old, losses := s.log, t.losses
	s.log = nil
	t.occupy(s, func() func() {
		if old != nil {
			t.closeLog(old, errors.New("it is being loaded again"))
		}
		log, c, err := t.open(s, prepare)
		return func() {
			t.loaded(s, log, c, err)
			if log != nil && losses != t.losses {
				log.Abandon(errLeaseLost)
			}
			if then != nil {
				then()
			}
		}
	})
}

func (t *Table) open(s *slot, prepare func(guard etcd.Txn) error) (*partition.Log, claim, error) {
	if t.loads.Acquire(t.ctx, 1) != nil {
		return nil, claim{}, errStopping
	}
	defer t.loads.Release(1)
	c, err := t.claim(t.ctx, s)
	guard := etcd.Txn{}.If(s.key.record(), c.revision)
	if err == nil && prepare != nil {
		err = prepare(guard)
	}
	if err != nil {
		return nil, c, err
	}
	log, err := partition.Load(t.ctx, t.env, s.topic, s.key.partition, guard)
	return log, c, err
}

// loaded takes in the outcome of a load. It needs mu.
func (t *Table) loaded(s *slot, log *partition.Log, c claim, err error) {
	if errors.Is(err, ErrNotOwner) {
		t.drop(s, err)
		return
	}
	if err != nil {
		s.failedAt = time.Now()
		if t.ctx.Err() == nil && !t.env.Registry.Gone(s.topic) && (s.err == nil || s.err.Error() != err.Error()) {
			t.env.Logger.Warn("cannot load a partition, and will keep trying", "cause", err)
		}
	}
	s.log, s.claimed, s.err = log, c.revision, err
	s.meter = meter{rate: s.meter.rate, at: time.Now()}
	if from := c.found.GetFromLease(); from != 0 {
		s.from, s.arrivedAt, s.meter.rate = etcd.LeaseID(from), time.Now(), float64(c.found.GetTraffic())
	}
}

// claim is the revision of an ownership record that this broker wrote, and what it found there.
type claim struct {
	revision etcd.Revision
	found    *wire.OwnerRecord
}

// claim writes the ownership record even if that is this broker's already: the new revision
// voids whatever an earlier log of the partition may still have on its way to etcd.
func (t *Table) claim(ctx context.Context, s *slot) (claim, error) {
	key, lease, found := s.key.record(), t.Lease(), &wire.OwnerRecord{}
	stored, err := t.env.Meta.Get(ctx, key, found)
	if err == nil && stored.Lease != lease {
		return claim{}, s.belongsTo(found.GetAddress())
	}
	if err != nil && !errors.Is(err, etcd.ErrNotFound) && !errors.Is(err, etcd.ErrDamaged) {
		return claim{}, err
	}
	txn := s.topic.Exists(etcd.Txn{}).If(key, stored.Revision).PutLeased(key, &wire.OwnerRecord{Address: t.address}, lease)
	at, err := t.env.Meta.Commit(ctx, txn)
	if errors.Is(err, etcd.ErrConflict) {
		_, _ = t.env.Registry.Current(ctx, s.topic.Name) // so that a deletion is known by the end of the load
		err = changingHands(s.topic, s.key.partition)
	}
	return claim{revision: at, found: found}, err
}
