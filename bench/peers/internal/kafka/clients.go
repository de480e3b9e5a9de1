package kafka

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/nap"
)

const (
	batchBytes  = 1_000_000 // about the most that a broker takes by default
	bufferBytes = 32 << 20
	fetchBytes  = 10 << 20 // of one partition
)

var linger = map[system.Pace]time.Duration{system.Saturating: 10 * time.Millisecond, system.Steady: time.Millisecond, system.Single: 0}

// publisher is an idempotent producer, which franz-go's are by default.
type publisher struct {
	*kgo.Client
	spare sync.Pool
}

// parcel is a record that is used again, with its buffer and its closure.
type parcel struct {
	record  kgo.Record
	done    func(client.MessageID, error)
	promise func(*kgo.Record, error)
}

func (t topic) Publisher(_ context.Context, pace system.Pace) (system.Publisher, error) {
	c, err := kgo.NewClient(t.seeds, kgo.DefaultProduceTopic(t.name), kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(batchBytes), kgo.ProducerLinger(linger[pace]),
		kgo.RecordPartitioner(kgo.UniformBytesPartitioner(batchBytes, true, false, nil)),
		kgo.MaxBufferedBytes(bufferBytes), kgo.MaxBufferedRecords(bufferBytes/256),
	)
	return &publisher{Client: c}, err
}

func (p *publisher) SendAsync(ctx context.Context, m client.Message, done func(client.MessageID, error)) error {
	next, ok := p.spare.Get().(*parcel)
	if !ok {
		next = p.newParcel()
	}
	next.record, next.done = kgo.Record{Value: append(next.record.Value[:0], m.Value...)}, done
	p.Produce(ctx, &next.record, next.promise)
	return nil
}

func (p *publisher) newParcel() *parcel {
	fresh := new(parcel)
	fresh.promise = func(_ *kgo.Record, err error) {
		fresh.done(client.MessageID{}, err)
		p.spare.Put(fresh)
	}
	return fresh
}

func (*publisher) Window() int { return 0 }

// subscriber is the only member of a group, and commits its offsets every five seconds, which is the default.
type subscriber struct {
	*kgo.Client
	topic string
}

func (t topic) Subscriber(ctx context.Context, subscription string, _ system.Pace) (system.Subscriber, error) {
	assigned := make(chan struct{}, 1)
	c, err := kgo.NewClient(t.seeds, kgo.ConsumerGroup(t.name+"-"+subscription), kgo.ConsumeTopics(t.name), kgo.FetchMaxPartitionBytes(fetchBytes),
		kgo.OnPartitionsAssigned(func(_ context.Context, c *kgo.Client, _ map[string][]int32) {
			c.PauseFetchTopics(t.name)
			nap.Wake(assigned)
		}),
	)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, launch.Grace, errors.New("the consumer was given no partitions"))
	defer cancel()
	select {
	case <-assigned:
		return subscriber{c, t.name}, nil
	case <-ctx.Done():
		c.Close()
		return nil, context.Cause(ctx)
	}
}

func (s subscriber) Receive(ctx context.Context, deliver func(partition int, payload []byte)) error {
	s.ResumeFetchTopics(s.topic)
	for {
		fetches := s.PollFetches(ctx)
		if err := cmp.Or(ctx.Err(), fetches.Err()); err != nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) { deliver(int(r.Partition), r.Value) })
	}
}
