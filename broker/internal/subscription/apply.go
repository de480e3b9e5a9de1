package subscription

import (
	"slices"
	"time"

	"github.com/varve/varve/broker/internal/dispatch"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/entry"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// allIndexes has a prefix for every whole entry.
var allIndexes = func() []uint32 {
	all := make([]uint32, batch.MaxMessages)
	for i := range all {
		all[i] = uint32(i)
	}
	return all
}()

// Apply carries out a request, and returns the ticket of its acknowledgements. What comes before a faulty part stands.
func (c *Consumer) Apply(req *varvev1.ConsumeRequest) (Ticket, error) {
	err := c.each(req.GetAcks(), (*dispatch.Dispatcher).Ack)
	if err == nil && req.GetAckThrough() != nil {
		err = c.ackThrough(req.GetAckThrough())
	}
	for i := 0; err == nil && i < len(req.GetHeld()); i++ {
		err = c.claim(req.GetHeld()[i])
	}
	if err == nil {
		err = c.each(req.GetNacks(), func(d *dispatch.Dispatcher, ref dispatch.Ref, indexes []uint32) {
			d.Nack(c.seat, ref, indexes, time.Now())
		})
	}
	acked := len(req.GetAcks()) > 0 || req.GetAckThrough() != nil
	detached := c.locked(func(d *dispatch.Dispatcher) {
		now := time.Now()
		if err == nil && req.GetCredit() > 0 {
			d.Grant(c.seat, req.GetCredit())
		}
		if req.GetTaken() > 0 || req.GetMoving() {
			d.Take(c.seat, req.GetTaken(), now)
		}
		if c.sub.settle(now); acked {
			c.sub.set.progress.Announce()
		}
	})
	var ticket Ticket
	if acked || req.GetSequence() != 0 {
		ticket = c.sub.save(req.GetUrgent())
	}
	if detached != nil {
		return 0, detached
	}
	return ticket, err
}

func positionOf(s *varvev1.Selection) entry.Position {
	return entry.Position{Ledger: s.GetLedger(), Entry: s.GetEntry()}
}

// each acts on the selections whose entries exist.
func (c *Consumer) each(selections []*varvev1.Selection, act func(*dispatch.Dispatcher, dispatch.Ref, []uint32)) error {
	for _, s := range selections {
		ref, err := c.find(positionOf(s))
		if err != nil {
			return err
		}
		indexes, err := indexesOf(s, ref)
		if err == nil && len(indexes) > 0 {
			err = c.locked(func(d *dispatch.Dispatcher) { act(d, ref, indexes) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// find returns an entry's Ref, which has no messages if there is no such entry. It reads the entry unless a consumer holds part of it.
func (c *Consumer) find(p entry.Position) (ref dispatch.Ref, err error) {
	var known bool
	if err := c.locked(func(d *dispatch.Dispatcher) { ref, known = d.Find(p) }); err != nil || known {
		return ref, err
	}
	e, err := c.sub.set.log.EntryAt(c.ctx, p)
	if e != nil {
		ref = dispatch.RefOf(e)
	}
	return ref, err
}

// indexesOf returns a selection's indexes in rising order.
func indexesOf(s *varvev1.Selection, ref dispatch.Ref) ([]uint32, error) {
	indexes := s.GetIndexes()
	if len(indexes) == 0 || ref.Count == 0 {
		return allIndexes[:ref.Count], nil
	}
	slices.Sort(indexes)
	if last := indexes[len(indexes)-1]; int64(last) >= int64(ref.Count) {
		return nil, errNoIndex(ref, int64(last))
	}
	return slices.Compact(indexes), nil
}

func errNoIndex(ref dispatch.Ref, index int64) error {
	return fault.New(fault.Invalid, "entry %d of ledger %d has %d messages, and none with index %d: name messages as they were delivered",
		ref.Entry, ref.Ledger, ref.Count, index)
}

func (c *Consumer) ackThrough(id *varvev1.MessageId) error {
	if t := c.seat.Type; t != dispatch.Exclusive && t != dispatch.Failover {
		return errCumulative(t)
	}
	if p := c.sub.set.partition; int(id.GetPartition()) != p {
		return fault.New(fault.Invalid, "message %s is not of partition %d: acknowledge it on the stream that brought it", formatID(id), p)
	}
	ref, err := c.find(entry.Position{Ledger: id.GetLedger(), Entry: id.GetEntry()})
	if err != nil || ref.Count == 0 {
		return err
	}
	if index := int64(id.GetIndex()); index < 0 || index >= int64(ref.Count) {
		return errNoIndex(ref, index)
	}
	return c.locked(func(d *dispatch.Dispatcher) { d.AckRange(0, ref.First+int64(id.GetIndex())+1) })
}

func (c *Consumer) claim(s *varvev1.Selection) error {
	e, err := c.sub.set.log.EntryAt(c.ctx, positionOf(s))
	if e == nil {
		return err
	}
	described, err := c.dispatchable(e)
	if err != nil {
		return err
	}
	indexes, err := indexesOf(s, described.Ref)
	if err != nil {
		return err
	}
	return c.locked(func(d *dispatch.Dispatcher) { d.Claim(c.seat, &described, indexes, time.Now()) })
}
