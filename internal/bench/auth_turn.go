package bench

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/caller"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// authCallers is enough calls at once to keep a broker busy while its bookie syncs.
const authCallers = 32

// turn is one cluster's doing one work once.
type turn struct {
	messages     int64
	elapsed, cpu time.Duration
}

// take does a work. Consuming takes what publishing has left, and calls consume their own messages once the clock has stopped.
func (r *rival) take(ctx context.Context, work authWork, messages int64) (turn, error) {
	switch work {
	case streamedPublish:
		return r.timed(messages, func() error { return r.publish(ctx, messages) })
	case streamedConsume:
		list := newChecklist(r.stream, messages, 1)
		return r.timed(messages, func() error { return r.consume(ctx, list) })
	}
	calls, shown := messages/messagesPerCall, r.shown.worker
	if work == callsWithRSA {
		shown = r.shown.workerRSA
	}
	t, err := r.timed(calls, func() error { return r.call(caller.Show(ctx, shown), calls) })
	if err != nil {
		return t, err
	}
	return t, r.consume(ctx, newChecklist(r.stream, calls, 0))
}

func (r *rival) timed(messages int64, work func() error) (turn, error) {
	before, err := launch.CPUTime(r.broker.PIDs()...)
	if err != nil {
		return turn{}, err
	}
	start := time.Now()
	if err := work(); err != nil {
		return turn{}, err
	}
	elapsed := time.Since(start)
	after, err := launch.CPUTime(r.broker.PIDs()...)
	return turn{messages, elapsed, after - before}, err
}

func (r *rival) publish(ctx context.Context, messages int64) error {
	r.stream++
	m := client.Message{Value: make([]byte, defaultSize)}
	for n := range uint64(messages) {
		load.Label{Stream: r.stream, Sequence: n}.Fill(m.Value)
		if err := r.producer.SendAsync(ctx, m, nil); err != nil {
			return err
		}
	}
	return r.producer.Flush(ctx)
}

// call publishes each message with a call of its own.
func (r *rival) call(ctx context.Context, calls int64) error {
	r.stream++
	var left atomic.Int64
	left.Store(calls)
	guarded, cancel := guard(ctx, authPatience, &left, "calls are still to be made")
	defer cancel()
	group, ctx := errgroup.WithContext(guarded)
	log := varvev1.NewLogServiceClient(r.conn)
	for range authCallers {
		group.Go(func() error {
			for n := left.Add(-1); n >= 0; n = left.Add(-1) {
				m := &varvev1.Message{Value: make([]byte, defaultSize)}
				load.Label{Stream: r.stream, Sequence: uint64(n)}.Fill(m.GetValue())
				if _, err := log.Publish(ctx, &varvev1.PublishRequest{Topic: authTopic, Messages: []*varvev1.Message{m}}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return blame(guarded, group.Wait())
}

// consume attaches anew each time, since a consumer that stayed would take messages while they are published.
func (r *rival) consume(ctx context.Context, list *checklist) error {
	ctx, cancel := guard(ctx, authPatience, &list.left, "messages are missing")
	defer cancel()
	c, err := r.client.NewConsumer(ctx, authTopic, client.ConsumerConfig{Subscription: defaultTopic, Type: client.Exclusive})
	if err != nil {
		return err
	}
	if _, err := drain(ctx, c, list); err != nil {
		return blame(ctx, err) // the consumer ends with its client
	}
	if n := c.Buffered(); n > 0 {
		return fmt.Errorf("messages are repeated: %d more came after the last", n)
	}
	return c.Close(ctx)
}
