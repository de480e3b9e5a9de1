package subscription

import (
	"context"
	"slices"
	"time"

	"github.com/varve/varve/broker/internal/dispatch"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/entry"
)

// EntryAck acknowledges an entry, for a consumer that goes by entries as Pulsar's do.
type EntryAck struct {
	entry.Position
	// Except, unless it is empty, has a bit set for each message that is not meant.
	Except []uint64
}

func (a EntryAck) indexes(ref dispatch.Ref) []uint32 {
	if len(a.Except) == 0 {
		return allIndexes[:ref.Count]
	}
	return slices.DeleteFunc(slices.Clone(allIndexes[:ref.Count]), func(i uint32) bool {
		return int(i/64) < len(a.Except) && a.Except[i/64]>>(i%64)&1 == 1
	})
}

// AckEntries acknowledges those of the entries that exist, and with cumulative all before them.
func (c *Consumer) AckEntries(acks []EntryAck, cumulative, urgent bool) (Ticket, error) {
	if t := c.seat.Type; cumulative && t != dispatch.Exclusive && t != dispatch.Failover && !c.sub.transient {
		return 0, errCumulative(t)
	}
	for _, ack := range acks {
		if err := c.ackEntry(ack, cumulative); err != nil {
			return c.sub.save(false), c.explain(err)
		}
	}
	err := c.locked(func(*dispatch.Dispatcher) {
		c.sub.settle(time.Now())
		c.sub.set.progress.Announce()
	})
	return c.sub.save(urgent), err
}

func errCumulative(t dispatch.Type) error {
	return fault.New(fault.Invalid, "a %s consumer cannot acknowledge cumulatively, since others hold earlier messages: acknowledge each one", dispatch.TypeNames[t])
}

func (c *Consumer) ackEntry(ack EntryAck, cumulative bool) error {
	beforeLedger := cumulative && ack.Entry == -1 // which clients get by counting back from a ledger's first entry
	if beforeLedger {
		ack.Entry = 0
	}
	ref, err := c.find(ack.Position)
	if err != nil || ref.Count == 0 {
		return err
	}
	indexes := ack.indexes(ref)
	if beforeLedger {
		indexes = nil
	}
	if c.seat.Type == dispatch.KeyShared {
		if indexes, err = c.ownKeys(ref, indexes); err != nil {
			return err
		}
	}
	return c.locked(func(d *dispatch.Dispatcher) {
		if cumulative {
			d.AckRange(0, ref.First)
		}
		if len(indexes) > 0 {
			d.Ack(ref, indexes)
		}
	})
}

// ownKeys keeps a consumer from acknowledging, with an entry of several keys, those that went to others.
// Where it holds none of it, as after a reconnect, there is no telling which it had, and they come again.
func (c *Consumer) ownKeys(ref dispatch.Ref, indexes []uint32) (own []uint32, err error) {
	var holds bool
	if err := c.locked(func(d *dispatch.Dispatcher) { own, holds = d.Own(c.seat, ref, indexes) }); err != nil || holds {
		return own, err
	}
	e, err := c.sub.set.log.EntryAt(c.ctx, ref.Position)
	if e == nil {
		return nil, err
	}
	described, err := c.dispatchable(e)
	if err != nil || described.Hashes.Mixed() {
		return nil, err
	}
	return indexes, nil
}

// Grant allows the consumer more messages.
func (c *Consumer) Grant(n uint32) error {
	return c.locked(func(d *dispatch.Dispatcher) { d.Grant(c.seat, n) })
}

// Redeliver is that of the dispatcher. Mail from then on is of the given round, unless that is an earlier one.
func (c *Consumer) Redeliver(entries []entry.Position, round uint64) error {
	return c.locked(func(d *dispatch.Dispatcher) {
		c.round = max(c.round, round)
		d.Redeliver(c.seat, entries)
		c.sub.settle(time.Now())
	})
}

// Subscription returns the subscription that the consumer is or was attached to.
func (c *Consumer) Subscription() *Subscription { return c.sub }

// Report is a consumer's figures.
type Report struct {
	Credit, Unacked, Backlog int64
	HoldsTooMany             bool
	Since                    time.Time
	// Peers counts the subscription's other consumers.
	Peers int
}

// Report returns the consumer's figures.
func (c *Consumer) Report() (r Report, err error) {
	err = c.locked(func(d *dispatch.Dispatcher) {
		r = Report{
			Credit: c.seat.Credit(), Unacked: d.Unacked(c.seat), Backlog: c.sub.backlog(),
			HoldsTooMany: d.Hindrance(c.seat) == dispatch.HoldsTooMany, Since: c.seat.Since, Peers: len(d.Consumers()) - 1,
		}
	})
	return r, err
}

// Ends returns the partition's last entry, or nil, and the position through which the subscription has acknowledged
// all entries. That need not be an entry's, and is only meaningful with a last entry.
func (sub *Subscription) Ends(ctx context.Context) (last entry.Entry, acked entry.Position, err error) {
	s := sub.set
	if _, err := s.log.Growth(1 << 62); err != nil { // this may no longer be the owner
		return nil, acked, err
	}
	s.mu.Lock()
	start, end := s.log.Bounds()
	floor := max(sub.cursor.Acked().Floor(), start)
	s.mu.Unlock()
	if start == end {
		return nil, acked, nil
	}
	if last, err = s.log.EntryWith(ctx, end-1); last == nil {
		return nil, acked, err
	}
	if floor >= end {
		return last, last.Position(), nil
	}
	first, err := s.log.EntryWith(ctx, floor)
	if first == nil {
		return last, last.Position(), err
	}
	return last, entry.Position{Ledger: first.Ledger(), Entry: first.ID() - 1}, nil
}
