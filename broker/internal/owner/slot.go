package owner

import (
	"context"
	"errors"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/metastore"
)

// reloadPause is how long the error of a failed load stands in for another try.
const reloadPause = 250 * time.Millisecond

// errNotOwner is wrapped by the error for a partition that another broker owns.
var errNotOwner = errors.New("look its owner up again")

type slotKey struct {
	uid       string
	partition int
}

// slot is one partition in the table. All but topic and partition are guarded by the table's mu.
type slot struct {
	topic     registry.Topic
	partition int

	log      *partition.Log // may have ended
	loading  chan struct{}  // closed when the load under way ends; nil if none is
	err      error          // of the last load
	failedAt time.Time
}

func (s *slot) serving() bool { return s.log != nil && s.log.Err() == nil }

// Log returns a partition's log. It takes the partition over if nobody owns it, and loads it if need be.
func (t *Table) Log(ctx context.Context, topic registry.Topic, p int) (*partition.Log, error) {
	if err := topic.CheckPartition(p); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.slot(topic, p)
	if !s.serving() && s.loading == nil && time.Since(s.failedAt) >= reloadPause {
		t.load(s, nil)
	}
	if err := t.awaitLoad(ctx, s); err != nil {
		return nil, err
	}
	return s.log, s.err
}

// slot returns a partition's slot, which it adds if there is none. It needs mu.
func (t *Table) slot(topic registry.Topic, p int) *slot {
	key := slotKey{topic.UID, p}
	if t.slots[key] == nil {
		t.slots[key], t.topics[topic.Name] = &slot{topic: topic, partition: p}, topic
	}
	return t.slots[key]
}

// awaitLoad returns once no load is under way. It needs mu, and lets go of it meanwhile.
func (t *Table) awaitLoad(ctx context.Context, s *slot) error {
	for s.loading != nil && ctx.Err() == nil {
		loading := s.loading
		t.mu.Unlock()
		select {
		case <-loading:
		case <-ctx.Done():
		}
		t.mu.Lock()
	}
	if t.ctx.Err() != nil {
		return errStopping
	}
	return ctx.Err()
}

// load starts to claim and load a partition, in place of any log that it has. The load
// goes on if its caller leaves. Prepare, if set, runs between claim and load. It needs mu.
func (t *Table) load(s *slot, prepare func(guard metastore.Txn) error) {
	if t.ctx.Err() != nil {
		return
	}
	old, done := s.log, make(chan struct{})
	s.log, s.loading = nil, done
	t.running.Go(func() {
		if old != nil {
			old.Close(t.ctx, errors.New("it is being loaded again"))
		}
		var log *partition.Log
		losses := t.losses.Load()
		guard, err := t.claim(t.ctx, s.topic, s.partition)
		if err == nil && prepare != nil {
			err = prepare(guard)
		}
		if err == nil {
			log, err = partition.Load(t.ctx, t.env, s.topic, s.partition, guard)
		}

		t.mu.Lock()
		defer t.mu.Unlock()
		defer close(done)
		if err != nil && t.ctx.Err() == nil && !errors.Is(err, errNotOwner) && (s.err == nil || s.err.Error() != err.Error()) {
			t.env.Logger.Warn("cannot load a partition, and will keep trying", "cause", err)
		}
		if s.log, s.loading, s.err = log, nil, err; err != nil {
			s.failedAt = time.Now()
		} else if losses != t.losses.Load() {
			log.Abandon(errLeaseLost)
		}
		if errors.Is(err, errNotOwner) {
			delete(t.slots, slotKey{s.topic.UID, s.partition})
		}
	})
}

// claim writes the ownership record and returns the condition that it is unchanged. It
// writes even if the record is this broker's already: the new revision voids whatever
// an earlier log of the partition may still have on its way to etcd.
func (t *Table) claim(ctx context.Context, topic registry.Topic, p int) (metastore.Txn, error) {
	key := wire.PartitionKey(wire.OwnerPrefix, topic.UID, p)
	var owner wire.BrokerLease
	stored, err := t.env.Meta.Get(ctx, key, &owner)
	if err != nil && !errors.Is(err, metastore.ErrNotFound) {
		return metastore.Txn{}, err
	}
	if err == nil && stored.Lease != t.Lease() {
		if !t.evictIfDead(ctx, owner.GetAddress(), stored.Lease) {
			return metastore.Txn{}, fault.New(fault.Unavailable, "partition %d of %s belongs to the broker at %s: %w", p, topic.Name, owner.GetAddress(), errNotOwner)
		}
		stored.Revision = metastore.Absent
	}
	at, err := t.env.Meta.Commit(ctx, metastore.Txn{}.If(key, stored.Revision).PutLeased(key, &wire.BrokerLease{Address: t.address}, t.Lease()))
	if errors.Is(err, metastore.ErrConflict) {
		err = fault.New(fault.Unavailable, "partition %d of %s is changing hands: %w", p, topic.Name, errNotOwner)
	}
	return metastore.Txn{}.If(key, at), err
}
