package pulsarapi

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/varve/varve/broker/internal/dispatch"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/subscription"
	"github.com/varve/varve/internal/access"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/pulsar"
	"github.com/varve/varve/internal/stored"
)

// A client that is dismissed attaches again at once, and the Go client can lose its consumer over that.
// So one whose reads fail stays for shortestStay, during which they are tried again.
const (
	shortestStay = 5 * time.Second
	readRetry    = 250 * time.Millisecond
)

// consumer joins a client's consumer to a subscription. Its handle takes the commands, and a goroutine of its own delivers.
type consumer struct {
	target
	name         pulsar.Name
	log          *partition.Log
	subscription string
	durable      bool
	hasRounds    bool // the client drops what was sent before its last request to start over
	applicant    subscription.Applicant
	need         *access.Need

	core    *subscription.Consumer
	release func()
	done    chan struct{} // closed after the last delivery
}

func (c *conn) startConsumer(h *handle, k *consumer) {
	key := h.key
	h.consumer, k.done = k, make(chan struct{})
	k.release = c.hold(k.need, func(error) { go k.leave() })
	c.work.Go(func() {
		defer close(k.done)
		defer context.AfterFunc(c.ctx, k.leave)()
		err := k.serve(c, key.id)
		// The protocol has no way to tell the client, which attaches again.
		if kind := fault.KindOf(err); kind == fault.DataLoss || kind == fault.Internal && !errors.Is(err, subscription.ErrLeft) {
			c.env.Logger.Warn("cannot read for a Pulsar consumer", "topic", k.name.String(), "subscription", k.subscription, "cause", err)
		}
		c.post(key, func(h *handle) {
			if h.consumer == k {
				c.dismissConsumer(h)
			}
		})
	})
}

// serve delivers until the consumer is detached, or is to be dismissed, and returns why.
func (k *consumer) serve(c *conn, id uint64) error {
	var active *bool
	var undelivered error // nothing may pass what it has left out
	use := func(mail subscription.Mail) error {
		if s := mail.Status; s != nil && k.applicant.Type == dispatch.Failover && (active == nil || *active == s.GetStandby()) {
			active = new(!s.GetStandby())
			c.send(&pulsar.Command_ActiveChange{ActiveChange: &pulsar.ActiveChange{Id: &id, Active: active}})
		}
		if mail.Finished && mail.Status != nil && c.client.isJava {
			c.send(&pulsar.Command_EndOfTopic{EndOfTopic: &pulsar.Handle{Id: &id}})
		}
		undelivered = k.deliver(c, id, mail)
		return undelivered
	}
	for attached := time.Now(); ; {
		err := undelivered
		if err == nil {
			err = k.core.NextMail(use)
		}
		if err != nil && (time.Since(attached) >= shortestStay || nap.For(k.core.Context(), readRetry) != nil) {
			return err
		}
	}
}

// leave never counts as a crash: to Pulsar's clients, only their own requests raise a message's count of redeliveries.
func (k *consumer) leave() { k.core.Leave(false) }

func (k *consumer) deliver(c *conn, id uint64, mail subscription.Mail) (err error) {
	if len(mail.Deliveries) == 0 {
		return nil
	}
	command := &pulsar.Delivery{Id: &id}
	if k.hasRounds {
		command.Epoch = &mail.Round
	}
	c.write(func() {
		for _, d := range mail.Deliveries {
			envelope, payload, damage := stored.Sent(d.Data)
			if damage != nil {
				err = fault.Damaged(d.Data.Position(), damage)
				return
			}
			command.Message, command.Unacked, command.Redeliveries = k.idOf(d.Data.Position()), maskOf(d), nil
			if len(d.Redeliveries) > 0 {
				command.Redeliveries = new(slices.Max(d.Redeliveries))
			}
			c.out.putMessage(&pulsar.Command_Delivery{Delivery: command}, envelope, payload)
		}
	})
	return err
}

func (k *consumer) idOf(p entry.Position) *pulsar.Id {
	return &pulsar.Id{Ledger: &p.Ledger, Entry: &p.Entry, Partition: new(int32(k.name.Partition))}
}

// maskOf returns nil for a whole entry.
func maskOf(d dispatch.Delivery) []uint64 {
	if len(d.Indexes) == d.Data.Messages() {
		return nil
	}
	mask := make([]uint64, d.Indexes[len(d.Indexes)-1]/64+1)
	for _, i := range d.Indexes {
		mask[i/64] |= 1 << (i % 64)
	}
	return mask
}

func positionIn(id *pulsar.Id) entry.Position {
	return entry.Position{Ledger: id.GetLedger(), Entry: id.GetEntry()}
}

// grant and redeliver fail only once the consumer is detached, of which the client is about to hear.
func (k *consumer) grant(req *pulsar.Flow) {
	if k != nil {
		_ = k.core.Grant(req.GetPermits())
	}
}

func (k *consumer) redeliver(req *pulsar.Redeliver) {
	if k == nil {
		return
	}
	var entries []entry.Position
	for _, id := range req.GetMessages() {
		entries = append(entries, positionIn(id))
	}
	_ = k.core.Redeliver(entries, req.GetEpoch())
}

// ack answers, if the client asks for that, once the acknowledgements are durable. Later commands do not wait for it.
func (c *conn) ack(k *consumer, f *frame) {
	req := f.GetAck()
	ticket, err := k.ack(req)
	if req.Request == nil {
		return
	}
	f.kept = true
	c.request(f, func(ctx context.Context) {
		if err == nil {
			err = k.core.AwaitSaved(ctx, ticket)
		}
		result := &pulsar.AckResult{Id: new(req.GetId()), Request: req.Request}
		result.Code, result.Text = explain(err)
		c.send(&pulsar.Command_AckResult{AckResult: result})
	})
}

func (k *consumer) ack(req *pulsar.Ack) (subscription.Ticket, error) {
	switch {
	case k == nil:
		return 0, errNoConsumer
	case req.TransactionLow != nil && req.GetTransactionLow() != noRequest || req.TransactionHigh != nil && req.GetTransactionHigh() != noRequest:
		return 0, fault.Wrap(fault.Invalid, pulsar.ErrTransactions)
	}
	acks := make([]subscription.EntryAck, len(req.GetMessages()))
	for i, id := range req.GetMessages() {
		acks[i] = subscription.EntryAck{Position: positionIn(id), Except: id.GetUnacked()}
	}
	ticket, err := k.core.AckEntries(acks, req.GetCumulative(), req.Request != nil)
	if err != nil && fault.KindOf(err) != fault.Invalid {
		k.leave() // so that what could not be acknowledged comes again
	}
	return ticket, err
}

func (c *conn) lastID(ctx context.Context, k *consumer, req *pulsar.Handle) {
	if k == nil {
		c.fail(req.GetRequest(), errNoConsumer)
		return
	}
	last, acked, err := k.core.Subscription().Ends(ctx)
	answer := &pulsar.LastId{Request: new(req.GetRequest()), Last: k.idOf(partition.NoPosition), AckedThrough: k.idOf(partition.NoPosition)}
	if last != nil {
		answer.Last, answer.AckedThrough = k.idOf(last.Position()), k.idOf(acked)
		answer.Last.Index, err = lastIndexOf(last)
	}
	if err != nil {
		c.fail(req.GetRequest(), err)
		return
	}
	c.send(&pulsar.Command_LastId{LastId: answer})
}

// lastIndexOf returns nil for an unbatched entry.
func lastIndexOf(e entry.Entry) (*int32, error) {
	var envelope pulsar.Envelope
	encoded, _, err := stored.Sent(e)
	if err == nil {
		err = envelope.UnmarshalVTUnsafe(encoded)
	}
	if envelope.BatchSize == nil {
		return nil, err
	}
	return new(envelope.GetBatchSize() - 1), err
}

func (c *conn) stats(k *consumer, req *pulsar.StatsQuery) {
	answer := &pulsar.Stats{}
	var err error = errNoConsumer
	if k != nil {
		var r subscription.Report
		r, err = k.core.Report()
		answer = &pulsar.Stats{
			Name: &k.applicant.Name, Address: &k.applicant.Address, Type: new(pulsar.TypeNames[k.applicant.Type]), Since: new(r.Since.Format(time.RFC3339)),
			Permits: new(uint64(max(r.Credit, 0))), Unacked: new(uint64(r.Unacked)), Backlog: new(uint64(r.Backlog)), HoldsTooMany: &r.HoldsTooMany,
		}
	}
	answer.Request = new(req.GetRequest())
	answer.Code, answer.Text = explain(err)
	c.send(&pulsar.Command_Stats{Stats: answer})
}

// dropConsumer ends a handle's consumer, if it has one.
func (c *conn) dropConsumer(h *handle) {
	k := h.consumer
	if k == nil {
		return
	}
	k.leave()
	<-k.done
	k.release()
	h.consumer = nil
	c.setPlace(h, place{})
}

// dismissConsumer is dropConsumer that tells the client to look the topic up, and attach again.
func (c *conn) dismissConsumer(h *handle) {
	c.dropConsumer(h)
	c.send(&pulsar.Command_CloseConsumer{CloseConsumer: &pulsar.Handle{Id: &h.key.id, Request: new(uint64(noRequest))}})
}

// closeConsumer answers once the consumer's acknowledgements are durable.
func (c *conn) closeConsumer(ctx context.Context, h *handle, req *pulsar.Handle) {
	var err error
	if k := h.consumer; k != nil {
		c.dropConsumer(h)
		if err = k.core.Flush(ctx); k.log.Err() != nil {
			err = nil // its partition has moved or gone, which to Pulsar's clients is no failure to close
		}
	}
	c.answer(req.GetRequest(), err)
}
