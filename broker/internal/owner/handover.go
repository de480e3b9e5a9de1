package owner

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/owner/balance"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

const (
	// stepTime bounds each step of a hand-over: asking etcd, closing the log, and the successor's claim.
	stepTime = 3 * time.Second
	// sluggishFor is how long a broker that let stepTime pass is handed nothing more.
	sluggishFor = 10 * time.Second
)

var errHandedOver = errors.New("it is being handed to another broker")

// Unload hands a partition to another broker, and returns once that one has claimed
// it or has been given time to. If there is no other, it loads the partition anew.
func (t *Table) Unload(ctx context.Context, topic registry.Topic, p int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, err := t.reach(ctx, topic, p)
	if err == nil && s.claimed == etcd.Absent { // only an owner can hand it over
		t.load(s, nil, nil)
		err = t.settle(ctx, s)
	}
	if err != nil {
		return err
	}
	if to := t.successor(s); to != nil {
		return t.handOver(ctx, s, to)
	}
	if !t.presence.Held() {
		return fault.New(fault.Unavailable, "partition %d of %s stays loaded, since its broker cannot reach etcd", p, topic.Name)
	}
	t.load(s, nil, nil)
	if err := t.settle(ctx, s); err != nil {
		return err
	}
	return s.err
}

// loadOf needs mu.
func (t *Table) loadOf(m *member) balance.Broker {
	load := balance.Broker{ID: int64(m.lease), Partitions: t.counts[m.lease], Traffic: m.traffic}
	for s, traffic := range m.promised {
		if load.Traffic += traffic; t.holders[s.key].lease != m.lease {
			load.Partitions++
		}
	}
	return load
}

// willing returns the other brokers that can be handed partitions. It needs mu.
func (t *Table) willing() []*member {
	return slices.DeleteFunc(slices.Clone(t.takers), func(m *member) bool {
		return m.address == t.address || time.Since(m.sluggishAt) < sluggishFor
	})
}

// successor returns the broker that is best handed a slot, or nil if there is none. It needs mu.
func (t *Table) successor(s *slot) *member {
	others := t.willing()
	if len(others) == 0 {
		return nil
	}
	loads := make([]balance.Broker, len(others))
	for i, m := range others {
		loads[i] = t.loadOf(m)
	}
	return others[balance.Successor(loads, int64(s.meter.rate))]
}

// handOver closes the log of a slot that is not busy, gives its record to another broker, and waits for that
// one's claim, so that partitions are closed no faster than they are loaded. It needs mu, and lets go of it meanwhile.
func (t *Table) handOver(ctx context.Context, s *slot, to *member) error {
	log, traffic := s.log, int64(s.meter.rate)
	to.promised[s] = traffic
	defer delete(to.promised, s)

	var given etcd.Revision
	err := errStopping
	t.occupy(s, func() func() {
		at, failure := t.give(s, log, to, traffic)
		return func() {
			if given, err = at, failure; err == nil || errors.Is(err, ErrNotOwner) {
				t.drop(s, s.belongsTo(to.address))
			} else {
				s.again = true // if its log was closed, the record tells who owns it now
			}
		}
	})
	if s.busy != nil {
		if err := t.await(ctx, s.busy); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, stepTime)
	defer cancel()
	for h, held := t.holders[s.key]; held && h.revision <= given; h, held = t.holders[s.key] {
		if t.await(waiting, t.changed.Next()) != nil {
			if ctx.Err() == nil {
				to.sluggishAt = time.Now()
			}
			break
		}
	}
	return ctx.Err()
}

// give returns the revision of the record that names the successor. It asks etcd first, so a log stays open while etcd is away.
func (t *Table) give(s *slot, log *partition.Log, to *member, traffic int64) (etcd.Revision, error) {
	key, lease := s.key.record(), t.Lease()
	asking, cancel := context.WithTimeout(t.ctx, stepTime)
	defer cancel()
	stored, err := t.env.Meta.Get(asking, key, &wire.OwnerRecord{})
	if errors.Is(err, etcd.ErrNotFound) || err == nil && stored.Lease != lease {
		return 0, changingHands(s.topic, s.key.partition)
	}
	if err != nil {
		return 0, err
	}
	if log != nil {
		t.closeLog(log, errHandedOver)
	}
	record := &wire.OwnerRecord{Address: to.address, FromLease: int64(lease), Traffic: traffic}
	at, err := t.env.Meta.Commit(t.ctx, etcd.Txn{}.If(key, stored.Revision).PutLeased(key, record, to.lease))
	if errors.Is(err, etcd.ErrConflict) {
		err = fault.New(fault.Unavailable, "partition %d of %s could not be handed to the broker at %s: try again", s.key.partition, s.topic.Name, to.address)
	}
	return at, err
}

func (t *Table) closeLog(log *partition.Log, why error) {
	ctx, cancel := context.WithTimeout(t.ctx, stepTime)
	defer cancel()
	log.Close(ctx, why)
}

// leave tells the other brokers that this one takes no more partitions, and hands them those that it
// has. Each is served here until its turn comes. It gives up when nobody is left to take them, or etcd is away.
func (t *Table) leave() {
	ctx, cancel := context.WithTimeout(t.ctx, handoverTime)
	defer cancel()
	t.mu.Lock()
	t.leaving = true
	t.mu.Unlock()
	telling, told := context.WithTimeout(ctx, stepTime)
	defer told()
	if t.presence.Update(telling, t.record(0, true)) != nil {
		return
	}
	// Another round is needed for what was handed to this broker meanwhile.
	for slots := t.toHandOver(); len(slots) > 0 && ctx.Err() == nil; slots = t.toHandOver() {
		var moves errgroup.Group
		moves.SetLimit(closesAtOnce)
		for _, s := range slots {
			moves.Go(func() error {
				if errors.Is(t.pass(ctx, s), etcd.ErrUnavailable) {
					cancel()
				}
				return nil
			})
		}
		_ = moves.Wait()
	}
}

// toHandOver returns all slots if anyone would take them, those first that are not being served.
func (t *Table) toHandOver() (slots []*slot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.willing()) == 0 {
		return nil
	}
	var served []*slot
	for _, s := range t.slots {
		if s.serving() {
			served = append(served, s)
		} else {
			slots = append(slots, s)
		}
	}
	return append(slots, served...)
}

func (t *Table) pass(ctx context.Context, s *slot) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.settle(ctx, s); err != nil || ctx.Err() != nil {
		return nil //nolint:nilerr // it has gone already, or is left to the end of the lease
	}
	if to := t.successor(s); to != nil {
		return t.handOver(ctx, s, to)
	}
	return nil
}
