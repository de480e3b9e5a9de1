package bench

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/load"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// fleetPatience is long, so that a slow cluster gives a figure and not an error.
	fleetPatience = 2 * launch.Grace
	// partitionsAtOnce is about how many are set up or looked at together.
	partitionsAtOnce = 256
)

// fleet is many topics, each with a producer and a consumer that stay attached.
type fleet struct {
	client   *client.Client
	perTopic int
	topics   []*member
}

// member is a topic of a fleet. It is for one goroutine at a time.
type member struct {
	name     string
	keys     []string // one for each partition
	producer *client.Producer
	consumer *client.Consumer
	rounds   uint64 // each has written one message to every partition
}

// with calls use with an empty fleet on a new cluster.
func (cfg TopicsConfig) with(ctx context.Context, brokers int, use func(context.Context, launch.Cluster, *fleet) error) error {
	return launch.Run(ctx, cfg.Dir, func(ctx context.Context, g *launch.Group) error {
		cluster, err := g.StartCluster(ctx, cfg.Program, brokers)
		if err != nil {
			return err
		}
		c, err := client.New(client.Config{Servers: cluster.Addrs(), Timeout: fleetPatience})
		if err != nil {
			return err
		}
		defer c.Close()
		return use(ctx, cluster, &fleet{client: c, perTopic: cfg.PerTopic})
	})
}

// each calls do for some topics, at most limit at once.
func each(ctx context.Context, topics []*member, limit int, do func(*member, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for _, m := range topics {
		group.Go(func() error {
			if err := do(m, ctx); err != nil {
				return fmt.Errorf("topic %s: %w", m.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (f *fleet) topicsAtOnce() int { return max(partitionsAtOnce/f.perTopic, 1) }

// grow adds partitions, and passes a message through each.
func (f *fleet) grow(ctx context.Context, partitions int) error {
	before := len(f.topics)
	for ; partitions > 0; partitions -= f.perTopic {
		f.topics = append(f.topics, &member{name: fmt.Sprintf("bench-%d", len(f.topics)), keys: keysFor(min(partitions, f.perTopic))})
	}
	return each(ctx, f.topics[before:], f.topicsAtOnce(), func(m *member, ctx context.Context) (err error) {
		if _, err := f.client.Admin().CreateTopic(ctx, &varvev1.CreateTopicRequest{Topic: m.name, Partitions: int32(len(m.keys))}); err != nil {
			return err
		}
		if m.consumer, err = f.client.NewConsumer(ctx, m.name, client.ConsumerConfig{Subscription: subscriptionName}); err != nil {
			return err
		}
		if m.producer, err = f.client.NewProducer(ctx, m.name, client.ProducerConfig{}); err != nil {
			return err
		}
		return m.round(ctx)
	})
}

func keysFor(partitions int) []string {
	keys := make([]string, partitions)
	for i, left := 0, partitions; left > 0; i++ {
		key := strconv.Itoa(i)
		if p := batch.Partition(key, partitions); keys[p] == "" {
			keys[p] = key
			left--
		}
	}
	return keys
}

func (m *member) round(ctx context.Context) error {
	if err := m.write(ctx); err != nil {
		return err
	}
	return m.consume(ctx)
}

// write returns once every partition has acknowledged a new message.
func (m *member) write(ctx context.Context) error {
	m.rounds++
	payload := make([]byte, defaultSize)
	for p, key := range m.keys {
		load.Label{Stream: m.rounds, Sequence: uint64(p)}.Fill(payload)
		if err := m.producer.SendAsync(ctx, client.Message{Key: key, Value: payload}, nil); err != nil {
			return err
		}
	}
	return m.producer.Flush(ctx)
}

// consume takes what the last write sent and nothing else, and acknowledges it durably.
func (m *member) consume(ctx context.Context) error {
	list := newChecklist(m.rounds, int64(len(m.keys)), 0)
	guarded, cancel := guard(ctx, fleetPatience, &list.left, "messages are missing")
	defer cancel()
	if _, err := drain(guarded, m.consumer, list); err != nil {
		return blame(guarded, err)
	}
	return m.consumer.Flush(ctx)
}

// place names a partition of a fleet.
type place struct {
	topic     string
	partition int32
}

// survey checks that each partition holds what was written to it, with no backlog, and returns their owners.
func (f *fleet) survey(ctx context.Context) (map[place]string, error) {
	var mu sync.Mutex
	owners := map[place]string{}
	return owners, each(ctx, f.topics, f.topicsAtOnce(), func(m *member, ctx context.Context) error {
		stats, err := f.client.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: m.name})
		if err != nil {
			return err
		}
		if n := m.consumer.Buffered(); n > 0 {
			return fmt.Errorf("messages are repeated: %d more came after the last", n)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, p := range stats.GetPartitions() {
			owners[place{m.name, p.GetPartition()}] = p.GetOwner()
		}
		return checkDrained(stats, subscriptionName, int64(m.rounds))
	})
}

// openLedgers returns the partitions that have one.
func (f *fleet) openLedgers(ctx context.Context) (map[place]bool, error) {
	open := map[place]bool{}
	for _, m := range f.topics {
		for resp, err := range f.client.Admin().ListLedgers(ctx, &varvev1.ListLedgersRequest{Topic: m.name}) {
			if err != nil {
				return nil, err
			}
			for _, l := range resp.GetLedgers() {
				if l.GetState() == varvev1.Ledger_STATE_OPEN {
					open[place{m.name, l.GetPartition()}] = true
				}
			}
		}
	}
	return open, nil
}
