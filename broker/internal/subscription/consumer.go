package subscription

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/varve/varve/broker/internal/dispatch"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// ErrLeft is what a consumer's methods return once it has left.
var ErrLeft = errors.New("the consumer has left")

// Applicant describes a consumer that wants to attach.
type Applicant struct {
	Type    varvev1.SubscriptionType
	Name    string
	ID      string
	Address string
	// Resume is from the last status of its earlier stream, if it had one.
	Resume       []byte
	ReportsQueue bool

	// These are as in dispatch.Applicant.
	Whole, AnyOrder bool
	Priority        int
	Ranges          []dispatch.KeyRange
	// Round is that of its Mail until it calls Redeliver.
	Round uint64
}

// Check returns an error if no subscription would take the applicant.
func (a Applicant) Check() error {
	_, err := a.resume()
	return err
}

func (a Applicant) resume() (*wire.Resume, error) {
	var resume wire.Resume
	switch badName := names.CheckLabel("consumer name", a.Name); {
	case a.Type != 0 && dispatch.TypeNames[a.Type] == "":
		return nil, fault.New(fault.Invalid, "there is no subscription type %d: choose exclusive, failover, shared or key-shared", a.Type)
	case max(len(a.Name), len(a.ID)) > names.MaxPart:
		return nil, fault.New(fault.Invalid, "a consumer's name or id is too long: use at most %d bytes", names.MaxPart)
	case a.Name != "" && badName != nil:
		return nil, fault.Wrap(fault.Invalid, badName)
	case resume.UnmarshalVT(a.Resume) != nil:
		return nil, fault.New(fault.Invalid, "the resume token is garbled: send the last one received, or none")
	}
	return &resume, nil
}

// Consumer is attached to a subscription. One goroutine may call Next while another calls Apply.
type Consumer struct {
	sub         *Subscription
	seat        *dispatch.Consumer
	feed        *feed
	id, address string
	topicUID    string

	// ctx ends when it is detached, which is done with the set's mu held.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// Guarded by the set's mu.
	told  standing
	round uint64
}

// standing is the part of a consumer's status that can change.
type standing struct {
	consumers int
	standby   bool
	finished  bool
}

// Attach adds a consumer, which must Leave in the end.
func (sub *Subscription) Attach(a Applicant) (*Consumer, error) {
	resume, err := a.resume()
	if err != nil {
		return nil, err
	}
	s, now := sub.set, time.Now()
	joining := dispatch.Applicant{
		Type: cmp.Or(a.Type, dispatch.Exclusive), Name: strings.Clone(cmp.Or(a.Name, a.Address)), Since: now.Round(0), ReportsQueue: a.ReportsQueue,
		Whole: a.Whole, AnyOrder: a.AnyOrder, Priority: max(a.Priority, 0), Ranges: a.Ranges,
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub.err != nil {
		return nil, sub.err
	}
	if len(a.Resume) > 0 {
		if resume.GetSubscription() != sub.record.GetId() {
			return nil, errDeleted(sub.name, s.topic)
		}
		joining.Since, joining.Peers = time.Unix(0, resume.GetJoined()), int(resume.GetConsumers())
	}
	for _, old := range sub.consumers {
		if a.ID != "" && old.id == a.ID {
			sub.dispatcher.Expect(now)
			old.detach(fault.New(fault.Unavailable, "consumer %s has attached again, through another stream", old.seat.Name), false)
		}
	}
	seat, err := sub.dispatcher.Join(joining, now)
	if err != nil {
		return nil, fault.New(fault.Refused, "cannot consume subscription %s of %s: %w", sub.name, s.topic.Name, err)
	}
	c := &Consumer{sub: sub, seat: seat, feed: sub.feed, id: strings.Clone(a.ID), address: strings.Clone(a.Address), topicUID: s.topic.UID, round: a.Round}
	if c.feed == nil || c.feed.lane != seat.Lane {
		c.feed = &feed{lane: seat.Lane, source: s.log.NewSource(), turn: make(chan struct{}, 1)}
	}
	c.ctx, c.cancel = context.WithCancelCause(s.ctx)
	if sub.consumers == nil {
		sub.consumers = map[*dispatch.Consumer]*Consumer{}
	}
	sub.consumers[seat], sub.feed = c, c.feed
	sub.settle(now)
	return c, nil
}

// TopicUID returns the uid of the consumer's topic.
func (c *Consumer) TopicUID() string { return c.topicUID }

// Context returns one that ends when the consumer is detached. A failure of NextMail need not mean that.
func (c *Consumer) Context() context.Context { return c.ctx }

// Leave detaches the consumer, if it is still attached. After a crash, what it held counts as delivered.
func (c *Consumer) Leave(crashed bool) {
	c.sub.set.mu.Lock()
	defer c.sub.set.mu.Unlock()
	c.detach(ErrLeft, crashed)
}

func (c *Consumer) detach(why error, crashed bool) {
	if c.ctx.Err() != nil {
		return
	}
	sub, now := c.sub, time.Now()
	c.cancel(why)
	if delete(sub.consumers, c.seat); len(sub.consumers) == 0 {
		sub.feed = nil
	}
	sub.dispatcher.Leave(c.seat, crashed, now)
	sub.settle(now)
	if sub.transient && len(sub.consumers) == 0 {
		sub.set.dropTransient(sub)
	}
}

// locked runs a function with the set's lock held, unless the consumer is detached.
func (c *Consumer) locked(do func(d *dispatch.Dispatcher)) error {
	c.sub.set.mu.Lock()
	defer c.sub.set.mu.Unlock()
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	do(c.sub.dispatcher)
	return nil
}

// explain replaces the error of something that the consumer's end has interrupted.
func (c *Consumer) explain(err error) error {
	if err != nil && c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	return err
}

// news returns the consumer's status if it has changed. It needs the set's mu.
func (c *Consumer) news(d *dispatch.Dispatcher) *varvev1.ConsumeResponse_Status {
	now := standing{consumers: len(d.Consumers()), standby: d.Standby(c.seat), finished: c.sub.finished()}
	if now == c.told {
		return nil
	}
	c.told = now
	resume, _ := (&wire.Resume{ // encoding it cannot fail
		Subscription: c.sub.record.GetId(), Joined: c.seat.Since.UnixNano(), Consumers: int32(now.consumers),
	}).MarshalVT()
	return &varvev1.ConsumeResponse_Status{Epoch: c.sub.cursor.Epoch(), Resume: resume, Standby: now.standby}
}

// AwaitSaved returns once the acknowledgements behind a ticket are durable. It also works after Leave.
func (c *Consumer) AwaitSaved(ctx context.Context, t Ticket) error {
	return c.sub.set.log.AwaitSaved(ctx, t)
}

// Flush returns once all acknowledgements so far are durable. It also works after Leave.
func (c *Consumer) Flush(ctx context.Context) error {
	return c.AwaitSaved(ctx, c.sub.save(true))
}
