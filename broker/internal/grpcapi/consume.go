package grpcapi

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/subscription"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

type consumeService struct {
	varvev1.UnimplementedConsumeServiceServer
	logs   *logService
	cutter cutter
}

func (s *consumeService) attach(ctx context.Context, open *varvev1.ConsumeRequest_Open) (*subscription.Consumer, error) {
	if open == nil {
		return nil, fault.New(fault.Invalid, "the stream names no subscription: make its first request an open")
	}
	applicant := subscription.Applicant{
		Type: open.GetType(), Name: open.GetConsumer(), ID: open.GetConsumerId(), Address: clientAddress(ctx), Resume: open.GetResume(),
		ReportsQueue: open.GetReportsQueue(),
	}
	if err := errors.Join(applicant.Check(), registry.CheckSubscriptionName(open.GetSubscription())); err != nil {
		return nil, err
	}
	router, first := s.logs.router, len(open.GetResume()) == 0
	topic, err := router.table.PinnedTopic(ctx, open.GetTopic(), open.GetTopicUid(), first)
	if err != nil {
		return nil, err
	}
	log, err := router.table.Log(ctx, topic, int(open.GetPartition()))
	if err == nil && first {
		topic, _, err = s.logs.env.Registry.CreateSubscription(ctx, topic, open.GetSubscription(), open.GetFrom(), nil)
	}
	if err != nil {
		return nil, err
	}
	// To our own clients a subscription exists in all partitions or in none, so it keeps its place.
	sub, err := log.Subscribe(ctx, topic, open.GetSubscription(), nil)
	if err != nil {
		return nil, err
	}
	return sub.Attach(applicant)
}

func (s *consumeService) Consume(stream varvev1.ConsumeService_ConsumeServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	open := first.GetOpen()
	consumer, err := s.attach(stream.Context(), open)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(stream.Context())
	c := &consumeCall{
		ctx: ctx, cancel: cancel, stream: stream, consumer: consumer, partition: open.GetPartition(), batches: open.GetBatches(), service: s,
	}
	defer c.finish()
	defer context.AfterFunc(stream.Context(), func() { c.leave(true) })()
	// Only the end of this call can interrupt a receive, so the receiver is not waited for here.
	s.logs.strays.Go(c.receive)
	for err == nil {
		err = consumer.Next(c.deliver)
	}
	if errors.Is(err, subscription.ErrLeft) {
		<-ctx.Done()
		return context.Cause(ctx)
	}
	c.leave(c.broken())
	return err
}

// consumeCall is one Consume stream. Deliveries are sent by the call's goroutine, and confirmations by another, so that a slow read does not delay them.
type consumeCall struct {
	ctx       context.Context // its cause is how the receiver has ended the call
	cancel    context.CancelCauseFunc
	stream    varvev1.ConsumeService_ConsumeServer
	consumer  *subscription.Consumer
	partition int32
	batches   bool
	service   *consumeService

	sending  sync.Mutex
	finished bool // guarded by sending
	sendErr  error

	mu         sync.Mutex
	sequence   int64 // the last to ask for a confirmation, and its ticket
	ticket     subscription.Ticket
	confirming bool
}

func (c *consumeCall) send(resp *varvev1.ConsumeResponse) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.finished {
		return context.Canceled
	}
	if c.sendErr == nil {
		c.sendErr = c.stream.Send(resp)
	}
	return c.sendErr
}

// broken reports whether the client has gone without leaving.
func (c *consumeCall) broken() bool {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.sendErr != nil || c.stream.Context().Err() != nil
}

// leave detaches the consumer. One that has lost its right has not crashed, so its messages come no nearer the dead-letter topic.
func (c *consumeCall) leave(crashed bool) {
	c.consumer.Leave(crashed && dismissal(c.stream.Context()) == nil)
}

func (c *consumeCall) finish() {
	c.cancel(nil)
	c.sending.Lock()
	defer c.sending.Unlock()
	c.finished = true
}

// receive applies requests until the client leaves or one fails.
func (c *consumeCall) receive() {
	for {
		req, err := c.stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			c.leave(false)
			c.cancel(c.farewell())
			return
		case err != nil:
			c.leave(true)
			c.cancel(err)
			return
		case req.GetOpen() != nil:
			err = fault.New(fault.Invalid, "only the first request may be an open: use another stream")
		default:
			err = c.apply(req)
		}
		if err != nil {
			c.leave(false)
			c.cancel(err)
			return
		}
	}
}

// farewell confirms all that was acknowledged, and returns io.EOF if it could.
func (c *consumeCall) farewell() error {
	c.mu.Lock()
	sequence := c.sequence
	c.mu.Unlock()
	err := c.consumer.Flush(c.ctx)
	if err == nil && sequence != 0 {
		err = c.send(&varvev1.ConsumeResponse{Durable: sequence})
	}
	if err == nil {
		return io.EOF
	}
	return err
}

func (c *consumeCall) apply(req *varvev1.ConsumeRequest) error {
	ticket, err := c.consumer.Apply(req)
	if err != nil || req.GetSequence() == 0 {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sequence, c.ticket = req.GetSequence(), ticket; !c.confirming {
		c.confirming = true
		c.service.logs.strays.Go(func() { c.confirm(req.GetSequence(), ticket) })
	}
	return nil
}

// confirm tells the client what has become durable, until that is all.
func (c *consumeCall) confirm(sequence int64, ticket subscription.Ticket) {
	for more := true; more; {
		err := c.consumer.AwaitSaved(c.ctx, ticket)
		if err == nil {
			err = c.send(&varvev1.ConsumeResponse{Durable: sequence})
		}
		if err != nil {
			c.leave(c.broken())
			c.cancel(err)
			return
		}
		c.mu.Lock()
		more = c.ticket != ticket
		sequence, ticket, c.confirming = c.sequence, c.ticket, more
		c.mu.Unlock()
	}
}

func (c *consumeCall) deliver(resp *varvev1.ConsumeResponse) error {
	if !c.batches {
		return c.deliverPlain(resp)
	}
	return c.service.cutter.cut(c.consumer.TopicUID(), resp.GetDeliveries(), func() error { return c.send(resp) })
}

func (c *consumeCall) deliverPlain(resp *varvev1.ConsumeResponse) (err error) {
	if resp.GetStatus() != nil {
		err = c.send(&varvev1.ConsumeResponse{Status: resp.GetStatus()})
	}
	for i := 0; err == nil && i < len(resp.GetDeliveries()); i++ {
		d := resp.GetDeliveries()[i]
		whole := &varvev1.StoredBatch{
			Ledger: d.GetLedger(), Entry: d.GetEntry(), TimeUnixNano: d.GetTimeUnixNano(), Batch: d.GetBatch(), EndIndex: d.GetBatch().GetMessageCount(),
		}
		if indexes := d.GetIndexes(); len(indexes) > 0 {
			whole.FirstIndex, whole.EndIndex = indexes[0], indexes[len(indexes)-1]+1
		}
		err = c.service.logs.unpack(c.ctx, c.partition, []*varvev1.StoredBatch{whole}, func(messages []*varvev1.StoredMessage) error {
			if delivered := delivered(d, messages); len(delivered) > 0 {
				return c.send(&varvev1.ConsumeResponse{Messages: delivered})
			}
			return nil
		})
	}
	return err
}

// delivered picks a delivery's messages from some of its entry's.
func delivered(d *varvev1.Delivery, messages []*varvev1.StoredMessage) (picked []*varvev1.DeliveredMessage) {
	for _, m := range messages {
		place, found := int(m.GetId().GetIndex()), true
		if len(d.GetIndexes()) > 0 {
			place, found = slices.BinarySearch(d.GetIndexes(), uint32(place))
		}
		if !found {
			continue
		}
		picked = append(picked, &varvev1.DeliveredMessage{Stored: m, LastTry: d.GetLastTry()})
		if counts := d.GetRedeliveries(); len(counts) > 0 {
			picked[len(picked)-1].Redeliveries = counts[place]
		}
	}
	return picked
}
