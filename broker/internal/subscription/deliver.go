package subscription

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varve/varve/broker/internal/dispatch"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/stored"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// sendBytes is the least that a consumer's socket is charged: a full outbox, and its encoded copy.
const sendBytes = 2 << 20

// feed reads for a lane. It has no goroutine: of the lane's consumers that wait for
// messages, one at a time reads for all. So one whose socket is stuck holds up nobody.
type feed struct {
	lane   *dispatch.Lane
	source Source
	turn   chan struct{} // full while somebody reads
}

// Mail is what a consumer gets at one time.
type Mail struct {
	// Status is nil unless it has changed.
	Status     *varvev1.ConsumeResponse_Status
	Deliveries []dispatch.Delivery
	// Round is the last that Redeliver was given before these deliveries were made.
	Round uint64
	// Finished comes with a Status. It says that the topic is terminated, and all of it acknowledged.
	Finished bool
}

// Next is NextMail in the terms of our own API. Batches are whole, as they are stored.
func (c *Consumer) Next(use func(*varvev1.ConsumeResponse) error) error {
	return c.NextMail(func(mail Mail) error {
		deliveries, err := describe(mail.Deliveries)
		if err != nil {
			return err
		}
		return use(&varvev1.ConsumeResponse{Status: mail.Status, Deliveries: deliveries})
	})
}

// NextMail waits for deliveries or a change of status, and hands them to use. Its first call gives a status at once.
func (c *Consumer) NextMail(use func(Mail) error) error {
	share := c.sub.set.env.Read
	for {
		var mail Mail
		var roomy bool
		var cost int64
		err := c.locked(func(d *dispatch.Dispatcher) {
			c.seat.Sent()
			mail.Status = c.news(d)
			if mail.Round, mail.Finished = c.round, c.told.finished; c.seat.HasMail() {
				cost = max(sendBytes, 2*int64(c.seat.MailSize()))
				roomy = share.TryAcquire(cost)
				mail.Deliveries = c.seat.Collect(roomy)
			}
		})
		if roomy {
			defer share.Release(cost)
		}
		if err == nil && (mail.Status != nil || len(mail.Deliveries) > 0) {
			return use(mail)
		}
		if err == nil {
			err = c.await()
		}
		if err != nil {
			return c.explain(err)
		}
	}
}

func describe(deliveries []dispatch.Delivery) ([]*varvev1.Delivery, error) {
	described := make([]*varvev1.Delivery, len(deliveries))
	for i, d := range deliveries {
		b, err := batchOf(d.Data)
		if err != nil {
			return nil, err
		}
		described[i] = &varvev1.Delivery{
			Ledger: d.Data.Ledger(), Entry: d.Data.ID(), TimeUnixNano: d.Data.Time(), Batch: b, Redeliveries: d.Redeliveries, LastTry: d.Trial,
		}
		if len(d.Indexes) < d.Data.Messages() {
			described[i].Indexes = d.Indexes
		}
	}
	return described, nil
}

// batchOf returns an entry's batch, which shares its memory.
func batchOf(e entry.Entry) (*varvev1.Batch, error) {
	b, err := stored.Batch(e)
	if err != nil {
		return nil, fault.Damaged(e.Position(), err)
	}
	return b, nil
}

// await returns once the consumer may have something to collect.
func (c *Consumer) await() error {
	select {
	case <-c.seat.Ready:
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	case c.feed.turn <- struct{}{}:
		defer func() { <-c.feed.turn }()
	}
	for {
		growth, err := c.read()
		if err != nil {
			return err
		}
		select {
		case <-c.seat.Ready:
			return nil
		case <-c.ctx.Done():
			return c.ctx.Err()
		case <-c.feed.lane.Changed:
		case <-growth:
		}
	}
}

// atOnce is a channel that needs no wait.
var atOnce = func() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// read reads once for the lane, if it wants anything that is there. It returns a channel that says when else to try again, or nil.
func (c *Consumer) read() (<-chan struct{}, error) {
	var want dispatch.Want
	var wanted bool
	err := c.locked(func(d *dispatch.Dispatcher) {
		c.sub.clamp()
		want, wanted = d.Want(c.feed.lane)
	})
	if err != nil || !wanted {
		return nil, err
	}
	if growth, err := c.sub.set.log.Growth(want.Offset); growth != nil || err != nil {
		return growth, err
	}
	held, err := c.feed.source.Read(c.ctx, want, func(entries []entry.Entry) (int, error) { return c.offer(want.Offset, entries) })
	return cmp.Or(held, atOnce), err
}

// offer deals out entries that were read for an offset.
func (c *Consumer) offer(offset int64, entries []entry.Entry) (served int, err error) {
	offered := make([]dispatch.Entry, 0, len(entries))
	for _, e := range entries {
		described, err := c.dispatchable(e)
		if err != nil {
			return 0, err
		}
		offered = append(offered, described)
	}
	err = c.locked(func(d *dispatch.Dispatcher) {
		now := time.Now()
		for _, e := range offered {
			c.sub.pass(offset, e.First) // offsets that no entry has: deleted meanwhile, or an accepted loss
			offset = max(offset, e.End())
		}
		served = d.Offer(c.feed.lane, offered, now)
		c.sub.settle(now)
	})
	return served, err
}

func (c *Consumer) dispatchable(e entry.Entry) (dispatch.Entry, error) {
	meta, err := stored.Meta(e)
	if err != nil {
		return dispatch.Entry{}, fault.Damaged(e.Position(), err)
	}
	described := dispatch.Entry{Ref: dispatch.RefOf(e), Hashes: meta.GetKeyHashes(), ChunkOf: meta.GetChunkOf(), Data: e}
	if at := meta.GetDeliverAt(); at != 0 {
		described.DeliverAt = time.UnixMilli(at)
	}
	if e.Messages() > batch.MaxHashed && c.seat.Type == dispatch.KeyShared && len(described.Hashes) == 0 {
		b, err := batchOf(e)
		if err != nil {
			return dispatch.Entry{}, err
		}
		if described.Hashes, err = batch.HashKeys(c.ctx, b); err != nil {
			return dispatch.Entry{}, cmp.Or(c.ctx.Err(), fault.Damaged(e.Position(), err))
		}
	}
	// A Pulsar producer's batch travels under its first key, since its consumers may be unable to acknowledge a part.
	if c.seat.Whole && c.seat.Type == dispatch.KeyShared && (meta.GetEnvelopeSize() > 0 || len(described.Hashes) == 0) {
		described.Hashes = batch.Uniform(cmp.Or(described.Hashes.At(0), dispatch.Spread(described.First)))
	}
	return described, nil
}

// messageAt returns the id and the key of the message at an offset, or nil if it cannot be read.
func (s *Set) messageAt(ctx context.Context, offset int64) (id *varvev1.MessageId, key string) {
	e, _ := s.log.EntryWith(ctx, offset)
	if e == nil {
		return nil, ""
	}
	index := offset - e.MessagesBefore()
	if index < 0 || index >= int64(e.Messages()) {
		return nil, ""
	}
	_ = s.unpack(ctx, e, []uint32{uint32(index)}, s.env.Read, func(_ int, m batch.Message) error {
		id, key = s.idOf(e.Position(), uint32(index)), m.Key
		return nil
	})
	return id, key
}

func (s *Set) idOf(p entry.Position, index uint32) *varvev1.MessageId {
	return &varvev1.MessageId{Partition: int32(s.partition), Ledger: p.Ledger, Entry: p.Entry, Index: int32(index)}
}

func formatID(id *varvev1.MessageId) string {
	return fmt.Sprintf("%d:%d:%d:%d", id.GetPartition(), id.GetLedger(), id.GetEntry(), id.GetIndex())
}

// unpack hands use the messages of an entry that have the given rising indexes, each with its place among them.
func (s *Set) unpack(ctx context.Context, e entry.Entry, indexes []uint32, share *budget.Share, use func(place int, m batch.Message) error) error {
	b, err := batchOf(e)
	if err != nil || len(indexes) == 0 {
		return err
	}
	place := 0
	err = batch.Unpack(ctx, b, indexes[0], indexes[len(indexes)-1]+1, share, func(index uint32, m batch.Message) error {
		if index != indexes[place] {
			return nil
		}
		place++
		return use(place-1, m)
	})
	if errors.Is(err, batch.ErrMalformed) {
		return fault.Damaged(e.Position(), err)
	}
	return err
}
