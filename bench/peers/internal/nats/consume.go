package nats

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/launch"
)

const (
	// prefetch is in messages, for all streams together.
	prefetch = 16384
	ackEvery = 1000
)

// subscriber has a durable pull consumer on each stream.
type subscriber struct {
	connections
	consumers []jetstream.Consumer // by partition
}

func (l streams) Subscriber(ctx context.Context, subscription string, _ system.Pace) (system.Subscriber, error) {
	all, err := l.connectAll()
	if err != nil {
		return nil, err
	}
	s := &subscriber{connections: all}
	for _, name := range l.names {
		if _, err = l.settled(ctx, name); err == nil {
			err = launch.Eventually(ctx, func(ctx context.Context) error { return s.attach(ctx, l.admin, name, subscription) })
		}
		if err != nil {
			all.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *subscriber) attach(ctx context.Context, admin jetstream.JetStream, stream, subscription string) error {
	created, err := admin.CreateOrUpdateConsumer(ctx, stream, jetstream.ConsumerConfig{
		Durable: subscription, AckPolicy: jetstream.AckAllPolicy, AckWait: time.Hour, MaxAckPending: -1,
	})
	if err != nil {
		return err
	}
	placed := created.CachedInfo().Cluster
	if placed == nil || s.connections[placed.Leader] == nil {
		return fmt.Errorf("the consumer of stream %s has no leader", stream)
	}
	consumer, err := s.connections[placed.Leader].Consumer(ctx, stream, subscription)
	if err == nil {
		s.consumers = append(s.consumers, consumer)
	}
	return err
}

func (s *subscriber) Receive(ctx context.Context, deliver func(partition int, payload []byte)) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	for partition, consumer := range s.consumers {
		count := 0
		consuming, err := consumer.Consume(func(m jetstream.Msg) {
			deliver(partition, m.Data())
			if count++; count%ackEvery == 0 {
				if err := m.Ack(); err != nil {
					fail(err)
				}
			}
		}, jetstream.PullMaxMessages(prefetch/len(s.consumers)))
		if err != nil {
			return err
		}
		defer consuming.Stop()
	}
	<-ctx.Done()
	return context.Cause(ctx)
}
