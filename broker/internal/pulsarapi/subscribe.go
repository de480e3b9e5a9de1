package pulsarapi

import (
	"context"
	"math"
	"math/bits"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/broker/internal/dispatch"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/subscription"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/pulsar"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

var typeOf = map[pulsar.Subscribe_Type]dispatch.Type{
	pulsar.Subscribe_TYPE_EXCLUSIVE: dispatch.Exclusive, pulsar.Subscribe_TYPE_FAILOVER: dispatch.Failover,
	pulsar.Subscribe_TYPE_SHARED: dispatch.Shared, pulsar.Subscribe_TYPE_KEY_SHARED: dispatch.KeyShared,
}

func (c *conn) applicantOf(req *pulsar.Subscribe) (subscription.Applicant, error) {
	kind, known := typeOf[req.GetType()]
	a := subscription.Applicant{
		Type: kind, Name: req.GetName(), Address: c.socket.RemoteAddr().String(), Whole: true, Priority: int(req.GetPriority()), Round: req.GetEpoch(),
	}
	keys := req.GetKeys()
	// A reader of some keys is the one consumer of a key-shared subscription.
	if len(keys.GetRanges()) > 0 && !req.GetDurable() {
		a.Type = dispatch.KeyShared
	}
	switch {
	case !known:
		return a, fault.New(fault.Invalid, "subscription type %d is unknown", req.GetType())
	case req.GetReplicated() && !req.GetDurable():
		return a, fault.New(fault.Invalid, "a subscription that is not durable cannot be replicated: make it durable, or turn replicateSubscriptionState off")
	case a.Type != dispatch.KeyShared:
		return a, a.Check()
	case keys.GetSticky() && len(keys.GetRanges()) == 0:
		return a, codedError{fault.New(fault.Invalid, "a sticky consumer has no key ranges: give it one"), pulsar.Code_CODE_RANGE_TAKEN}
	}
	a.AnyOrder = keys.GetOutOfOrder()
	for _, r := range keys.GetRanges() {
		if r.GetFirst() < 0 || r.GetFirst() > r.GetLast() || r.GetLast() > math.MaxUint16 {
			err := fault.New(fault.Invalid, "key range %d to %d is not within 0 to 65535", r.GetFirst(), r.GetLast())
			return a, codedError{err, pulsar.Code_CODE_RANGE_TAKEN}
		}
		a.Ranges = append(a.Ranges, dispatch.KeyRange{First: uint16(r.GetFirst()), Last: uint16(r.GetLast())})
	}
	return a, a.Check()
}

func (c *conn) subscribe(ctx context.Context, h *handle, req *pulsar.Subscribe) {
	c.dropConsumer(h) // the client has given up on an earlier request
	k, err := c.attachConsumer(ctx, req)
	if c.answer(req.GetRequest(), err); err == nil {
		c.setPlace(h, k.place(k.subscription))
		c.startConsumer(h, k)
	}
}

func (c *conn) attachConsumer(ctx context.Context, req *pulsar.Subscribe) (*consumer, error) {
	if c.countHandles() > maxHandles {
		return nil, errTooManyHandles
	}
	name, err := parseName(req.GetTopic())
	if err != nil {
		return nil, err
	}
	k := &consumer{subscription: req.GetSubscription(), durable: req.GetDurable(), name: name, hasRounds: req.Epoch != nil}
	if k.need, err = c.check(ctx, &varvev1.ReadRequest{Topic: name.Topic.String()}); err != nil {
		return nil, err
	}
	if k.applicant, err = c.applicantOf(req); err != nil {
		return nil, err
	}
	if k.target, err = c.resolve(ctx, name, req.GetCreateTopic()); err != nil {
		return nil, err
	}
	if k.log, err = c.logOf(ctx, k.target); err != nil {
		return nil, err
	}
	if err := c.registerReading(ctx, k.topic, req.GetSchema()); err != nil {
		return nil, err
	}
	for retried := false; ; retried = true {
		sub, err := c.subscriptionOf(ctx, k.log, k.target, req)
		if err != nil {
			return nil, err
		}
		k.core, err = sub.Attach(k.applicant)
		if fault.KindOf(err) != fault.Refused || retried {
			return k, coded(err, fault.Refused, pulsar.Code_CODE_CONSUMER_BUSY)
		}
		c.oustDead(ctx, c, k.place(k.subscription))
	}
}

func (c *conn) subscriptionOf(ctx context.Context, log *partition.Log, t target, req *pulsar.Subscribe) (*subscription.Subscription, error) {
	name, from := req.GetSubscription(), edge(varvev1.Position_EDGE_LATEST)
	if req.GetFromEarliest() {
		from = edge(varvev1.Position_EDGE_EARLIEST)
	}
	if !req.GetDurable() {
		if seconds := req.GetRollBackSeconds(); seconds > 0 {
			from = &varvev1.Position{At: &varvev1.Position_Age{Age: &durationpb.Duration{Seconds: int64(min(seconds, math.MaxInt32))}}}
		} else if id := req.GetStart(); id != nil {
			from = t.positionOf(&pulsar.Id{Ledger: id.Ledger, Entry: id.Entry})
		}
		return log.Subscriptions(t.topic).Transient(ctx, name, from)
	}
	topic, err := c.ensureSubscription(ctx, t.topic, req, from)
	if err != nil {
		return nil, err
	}
	sub, err := log.Subscribe(ctx, topic, name, from)
	return sub, coded(err, fault.NotFound, pulsar.Code_CODE_NOT_READY) // it was deleted just now
}

// ensureSubscription makes a subscription replicated if the consumer asks for that. One that does not ask leaves it as it is.
func (c *conn) ensureSubscription(ctx context.Context, topic registry.Topic, req *pulsar.Subscribe, from *varvev1.Position) (registry.Topic, error) {
	var settings *varvev1.SubscriptionSettings
	if req.GetReplicated() {
		settings = &varvev1.SubscriptionSettings{Replicated: new(true)}
	}
	name := req.GetSubscription()
	topic, _, err := c.env.Registry.CreateSubscription(ctx, topic, name, from, settings)
	if err != nil || !req.GetReplicated() || topic.Subscriptions[name].GetReplicated() {
		return topic, err
	}
	err = c.logged(ctx, &varvev1.UpdateSubscriptionRequest{Topic: topic.Name.String(), Subscription: name, Settings: settings}, func() error {
		topic, err = c.env.Registry.UpdateSubscription(ctx, topic, name, settings)
		return err
	})
	return topic, coded(err, fault.NotFound, pulsar.Code_CODE_NOT_READY) // it was deleted just now
}

func edge(e varvev1.Position_Edge) *varvev1.Position {
	return &varvev1.Position{At: &varvev1.Position_Edge_{Edge: e}}
}

// positionOf returns the position of an entry's first message, or of the first that the id has as unacknowledged.
// Clients drop for themselves what comes before an id's index.
func (t target) positionOf(id *pulsar.Id) *varvev1.Position {
	switch {
	case id.GetLedger() < 0:
		return edge(varvev1.Position_EDGE_EARLIEST)
	case id.GetLedger() == math.MaxInt64:
		return edge(varvev1.Position_EDGE_LATEST)
	}
	index := 0
	for _, word := range id.GetUnacked() {
		if index += bits.TrailingZeros64(word); word != 0 {
			break
		}
	}
	return &varvev1.Position{At: &varvev1.Position_Id{Id: &varvev1.MessageId{
		Partition: int32(t.partition), Ledger: id.GetLedger(), Entry: id.GetEntry(), Index: int32(index),
	}}}
}

var errNoConsumer = codedError{fault.New(fault.Unavailable, "the consumer is not attached: wait until it has reconnected"), pulsar.Code_CODE_NOT_READY}

// seek tells the consumer to attach again before the answer is sent. Clients count on that order.
func (c *conn) seek(ctx context.Context, h *handle, req *pulsar.Seek) error {
	k := h.consumer
	if k == nil {
		return errNoConsumer
	}
	var to *varvev1.Position
	switch {
	case req.GetTo() != nil:
		to = k.positionOf(req.GetTo())
	case req.ToMillis != nil:
		to = &varvev1.Position{At: &varvev1.Position_Time{Time: timestamppb.New(time.UnixMilli(min(max(int64(req.GetToMillis()), 0), batch.LastMillis)))}}
	default:
		return fault.New(fault.Invalid, "the seek names no position: give a message id or a time")
	}
	move := func() error { return k.core.Subscription().Seek(ctx, to) }
	var err error
	if k.durable {
		err = c.logged(ctx, &varvev1.SeekSubscriptionRequest{Topic: k.topic.Name.String(), Subscription: k.subscription, To: to, Partition: new(int32(k.partition))}, move)
	} else {
		err = move()
	}
	if err == nil {
		c.dismissConsumer(h)
	}
	return err
}

func (c *conn) unsubscribe(ctx context.Context, h *handle, req *pulsar.Unsubscribe) error {
	k := h.consumer
	if k == nil {
		return errNoConsumer
	}
	report, err := k.core.Report()
	switch {
	case err != nil:
		return err
	case report.Peers > 0 && !req.GetForce():
		return codedError{fault.New(fault.Refused, "subscription %s has other consumers: close them first, or force it", k.subscription), pulsar.Code_CODE_CONSUMER_BUSY}
	case !k.durable:
		c.dropConsumer(h)
		return nil
	}
	return c.logged(ctx, &varvev1.DeleteSubscriptionRequest{Topic: k.topic.Name.String(), Subscription: k.subscription}, func() error {
		topic, err := c.env.Registry.Unsubscribe(ctx, k.topic, k.subscription, k.partition)
		if err == nil {
			c.dropConsumer(h)
			k.log.Observe(topic)
		}
		return err
	})
}
