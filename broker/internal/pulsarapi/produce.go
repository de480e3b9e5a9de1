package pulsarapi

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/gammazero/deque"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/pace"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/internal/access"
	"github.com/varve/varve/internal/pulsar"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

var accessOf = map[pulsar.Produce_Access]partition.Access{
	pulsar.Produce_ACCESS_SHARED: partition.Shared, pulsar.Produce_ACCESS_EXCLUSIVE: partition.Exclusive,
	pulsar.Produce_ACCESS_WAIT_FOR_EXCLUSIVE: partition.Patient, pulsar.Produce_ACCESS_EXCLUSIVE_WITH_FENCING: partition.Fencing,
}

var errEarly = fault.New(fault.Unavailable, "the producer has sent a message before it was ready: attach again")

// producer joins a client's producer to a log. Its handle appends, and a goroutine of its own sends the receipts.
type producer struct {
	core *partition.Producer
	// ctx ends with the producer's right, and with the receipts.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	release func()
	done    chan struct{} // closed after the last receipt

	mu      sync.Mutex
	entered bool
	// unanswered is the sends that were handed to the log, oldest first. Its Append keeps them few.
	unanswered deque.Deque[sequences]
	failure    error // of the newest of them
}

// sequences is what an answer echoes of a send. The command itself can hold a MiB of unknown fields, which
// nothing counts once its frame is released.
type sequences struct {
	first   uint64
	highest *uint64
}

func (c *conn) produce(ctx context.Context, h *handle, req *pulsar.Produce) {
	c.dropProducer(h, io.EOF) // the client has given up on an earlier request
	if c.hasGap(h) {
		c.hangUp(errGap)
		return
	}
	if err := c.attachProducer(ctx, h, req); err != nil {
		c.fail(req.GetRequest(), err)
	}
}

func (c *conn) attachProducer(ctx context.Context, h *handle, req *pulsar.Produce) error {
	mode, known := accessOf[req.GetAccess()]
	name, err := parseName(req.GetTopic())
	switch {
	case err != nil:
		return err
	case !known:
		return fault.New(fault.Invalid, "access mode %d is unknown", req.GetAccess())
	case c.countHandles() > maxHandles:
		return errTooManyHandles
	}
	need, err := c.check(ctx, &varvev1.PublishRequest{Topic: name.Topic.String()})
	if err != nil {
		return err
	}
	t, err := c.resolve(ctx, name, true)
	if err != nil {
		return err
	}
	log, err := c.logOf(ctx, t)
	if err != nil {
		return err
	}
	if t, err = c.subscribeFirst(ctx, t, req.GetInitialSubscription()); err != nil {
		return err
	}
	log.Observe(t.topic) // for its epoch
	answer := &pulsar.Producing{Request: new(req.GetRequest()), Name: new(req.GetName())}
	if answer.SchemaVersion, err = c.register(ctx, t.topic, req.GetSchema()); err != nil {
		return err
	}
	if req.GetName() == "" {
		answer.Name = new("varve-" + strings.ToLower(rand.Text()))
	}
	claim := partition.Claim{Name: answer.GetName(), Access: mode}
	if req.TopicEpoch != nil {
		claim.Epoch = new(int64(req.GetTopicEpoch()))
	}
	core, waits, err := log.Enrol(ctx, claim)
	if errors.Is(err, partition.ErrBusy) || errors.Is(err, partition.ErrFenced) && mode == partition.Exclusive {
		c.oustDead(ctx, c, t.place(""))
		core, waits, err = log.Enrol(ctx, claim)
	}
	if err != nil {
		return coded(err, fault.Exhausted, pulsar.Code_CODE_QUOTA_REFUSES)
	}
	if waits {
		c.send(&pulsar.Command_Producing{Producing: &pulsar.Producing{Request: answer.Request, Name: answer.Name, SchemaVersion: answer.SchemaVersion, Ready: new(false)}})
	}
	c.setPlace(h, t.place(""))
	c.startProducer(h, core, need, answer)
	return nil
}

// subscribeFirst makes the subscription that keeps a dead-letter topic's messages until somebody consumes them.
func (c *conn) subscribeFirst(ctx context.Context, t target, name string) (target, error) {
	if name == "" || t.topic.Subscriptions[name] != nil {
		return t, nil
	}
	err := c.logged(ctx, &varvev1.CreateSubscriptionRequest{Topic: t.topic.Name.String(), Subscription: name}, func() (err error) {
		t.topic, _, err = c.env.Registry.CreateSubscription(ctx, t.topic, name, nil, nil)
		return err
	})
	return t, err
}

func (c *conn) startProducer(h *handle, core *partition.Producer, need *access.Need, answer *pulsar.Producing) {
	p, key := &producer{core: core, done: make(chan struct{})}, h.key
	p.ctx, p.cancel = context.WithCancelCause(c.ctx)
	p.release, h.producer = c.hold(need, p.cancel), p
	c.work.Go(func() {
		defer close(p.done)
		stop := context.AfterFunc(p.ctx, func() { core.Finish(context.Cause(p.ctx)) })
		defer stop()
		err := p.enter(c, answer)
		entered := err == nil
		for err == nil {
			err = p.sendReceipts(c, key.id)
		}
		core.Finish(err)
		p.cancel(err)
		c.post(key, func(h *handle) {
			if h.producer != p {
				return
			}
			if c.dropProducer(h, err); entered {
				c.send(p.farewell(key.id, c.client)...)
			} else {
				c.fail(answer.GetRequest(), err)
			}
		})
	})
}

func (p *producer) enter(c *conn, answer *pulsar.Producing) error {
	standing, err := p.core.Enter(c.ctx)
	if err != nil {
		return err
	}
	if answer.LastSequence, answer.Ready = &standing.LastSequence, new(true); standing.Epoch != nil {
		answer.TopicEpoch = new(uint64(*standing.Epoch))
	}
	p.mu.Lock()
	p.entered = true
	p.mu.Unlock()
	c.send(&pulsar.Command_Producing{Producing: answer})
	return nil
}

// append passes over what is sent to a producer that has ended, and reports false. The client sends it again once it has attached anew.
func (p *producer) append(f *frame, beforeWait func()) bool {
	if p == nil {
		return false
	}
	p.mu.Lock()
	if !p.entered && p.failure == nil {
		p.failure = errEarly
		p.cancel(errEarly)
	}
	takes := p.failure == nil
	if takes {
		p.unanswered.PushBack(sequences{f.GetSend().GetSequence(), f.GetSend().HighestSequence})
	}
	p.mu.Unlock()
	if !takes {
		return false
	}
	sent, envelopeSize, err := pulsar.ParseSent(f.rest)
	if errors.Is(err, pulsar.ErrMalformed) {
		err = fault.Wrap(fault.Invalid, err)
	}
	if err == nil {
		err = p.core.AppendSent(pace.OneCall(p.ctx, backlogBytes+int64(len(sent))), sent, envelopeSize, beforeWait)
	}
	if err != nil {
		p.mu.Lock()
		p.failure = err
		p.mu.Unlock()
		p.core.Finish(err)
	}
	return true
}

func (p *producer) sendReceipts(c *conn, id uint64) error {
	receipts, _, err := p.core.Receipts(c.ctx)
	if len(receipts) == 0 {
		return err
	}
	bodies := make([]pulsar.Body, len(receipts))
	p.mu.Lock()
	for i, r := range receipts {
		send := p.unanswered.PopFront()
		bodies[i] = &pulsar.Command_Receipt{Receipt: &pulsar.Receipt{
			Id: &id, Sequence: &send.first, HighestSequence: send.highest, Message: &pulsar.Id{Ledger: &r.Ledger, Entry: &r.Entry},
		}}
	}
	p.mu.Unlock()
	c.send(bodies...)
	return nil
}

// farewell tells the client to attach again, and of a send that is at fault. It learns any other reason by attaching.
func (p *producer) farewell(id uint64, to client) []pulsar.Body {
	closing := &pulsar.Command_CloseProducer{CloseProducer: &pulsar.Handle{Id: &id, Request: new(uint64(noRequest))}}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unanswered.Len() != 1 || p.failure == nil || fault.KindOf(p.failure) != fault.Invalid && !errors.Is(p.failure, pulsar.ErrChecksum) {
		return []pulsar.Body{closing}
	}
	code, text := explain(p.failure)
	send := p.unanswered.Front()
	sequence := send.first
	if to.isCPP {
		// On any other code it drops the connection, and sends the same again without end.
		code = pulsar.Code_CODE_CHECKSUM.Enum()
	} else if send.highest != nil {
		sequence = max(sequence, *send.highest) // Java knows a batch by its last message, and C++ by its first
	}
	refusal := &pulsar.Command_SendFailure{SendFailure: &pulsar.SendFailure{Id: &id, Sequence: &sequence, Code: code, Text: text}}
	if to.isGo { // after a refusal it hears nothing more for that producer
		return []pulsar.Body{closing, refusal}
	}
	return []pulsar.Body{refusal, closing}
}

// dropProducer ends a handle's producer, if it has one, once it has had the receipts for what it has in flight.
func (c *conn) dropProducer(h *handle, why error) {
	p := h.producer
	if p == nil {
		return
	}
	p.core.Finish(why)
	<-p.done
	p.release()
	if h.producer = nil; p.unanswered.Len() > 0 {
		c.noteGap(h)
	}
	c.setPlace(h, place{})
}

func (c *conn) closeProducer(h *handle, req *pulsar.Handle) {
	c.dropProducer(h, io.EOF)
	c.forgetGap(h)
	c.answer(req.GetRequest(), nil)
}
