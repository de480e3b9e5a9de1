package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/bench/sdk"
	"github.com/varve/varve/internal/nap"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// flushRest outlasts a bookie's write cache. A small backlog leaves little to flush, and rests for less.
	flushRest        = 2500 * time.Millisecond
	flushRestPerByte = 20 * time.Nanosecond
)

// scaleRun is one case on its cluster.
type scaleRun struct {
	ScaleCase
	pids      []int // the broker, etcd and the bookies
	client    *client.Client
	workers   []*client.Client
	producer  *client.Producer
	consumers []*client.Consumer // of workers, once they have attached
}

func (cfg ScaleConfig) turn(ctx context.Context, c ScaleCase) (t ScaleTurn, err error) {
	err = launch.Run(ctx, cfg.Dir, func(ctx context.Context, g *launch.Group) error {
		brokers, err := g.StartClusterWith(ctx, cfg.Program, 1, withMemory(cfg.Memory))
		if err != nil {
			return err
		}
		clients := make([]*client.Client, 1+c.Consumers)
		for i := range clients {
			if clients[i], err = client.New(client.Config{Servers: brokers.Addrs(), Timeout: fleetPatience}); err != nil {
				return err
			}
			defer clients[i].Close()
		}
		r := scaleRun{ScaleCase: c, pids: brokers[0].PIDs(), client: clients[0], workers: clients[1:]}
		t, err = r.measure(ctx, cfg.Data)
		return err
	})
	return t, err
}

// measure does not count the writing of the backlog, which is also the warm-up: a larger one would spread
// the cost of starting over more messages, and hide what has grown.
func (r *scaleRun) measure(ctx context.Context, live int64) (t ScaleTurn, err error) {
	backlog, err := r.fill(ctx)
	if err != nil {
		return t, fmt.Errorf("writing the backlog: %w", err)
	}
	if err := nap.For(ctx, min(time.Duration(live)*flushRestPerByte, flushRest)); err != nil {
		return t, err
	}
	t.CatchUp, err = r.charge(ctx, func() (load.Outcome, error) {
		if err := r.attach(ctx); err != nil { // on the clock, since consumers fetch at once
			return load.Outcome{}, err
		}
		return backlog.Read(ctx, r.consuming())
	})
	if err != nil {
		return t, fmt.Errorf("catching up: %w", err)
	}
	t.Live, err = r.charge(ctx, func() (load.Outcome, error) {
		return load.Tail(ctx, keyedPlan(live), []load.Publisher{r.producer}, r.consuming())
	})
	if err != nil {
		return t, fmt.Errorf("publishing live: %w", err)
	}
	if err := r.checkEnd(ctx, t.CatchUp.Messages+t.Live.Messages); err != nil {
		return t, err
	}
	t.Peak, err = r.peaks()
	return t, err
}

// keyedPlan keeps all partitions busy at once. Messages without a key would go to one at a time.
func keyedPlan(bytes int64) load.Plan {
	return load.Plan{Size: defaultSize, Count: bytes / defaultSize, Keys: consumeKeys}
}

// fill leaves the backlog on the bookies alone, so that a small one is read from the same tier as a large one.
func (r *scaleRun) fill(ctx context.Context) (backlog load.Backlog, err error) {
	admin := r.client.Admin()
	if _, err := admin.CreateTopic(ctx, &varvev1.CreateTopicRequest{Topic: defaultTopic, Partitions: int32(r.Partitions)}); err != nil {
		return backlog, err
	}
	if _, err := admin.CreateSubscription(ctx, &varvev1.CreateSubscriptionRequest{Topic: defaultTopic, Subscription: subscriptionName}); err != nil {
		return backlog, err
	}
	if r.producer, err = r.client.NewProducer(ctx, defaultTopic, client.ProducerConfig{}); err != nil {
		return backlog, err
	}
	if backlog, _, err = load.Fill(ctx, keyedPlan(r.Data), []load.Publisher{r.producer}); err != nil {
		return backlog, err
	}
	if _, err := admin.UnloadTopic(ctx, &varvev1.UnloadTopicRequest{Topic: defaultTopic}); err != nil {
		return backlog, err
	}
	_, err = r.stats(ctx) // loads the partitions again
	return backlog, err
}

func (r *scaleRun) stats(ctx context.Context) (*varvev1.GetTopicStatsResponse, error) {
	return r.client.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: defaultTopic})
}

// attach leaves the consumers to end with their clients.
func (r *scaleRun) attach(ctx context.Context) error {
	var group errgroup.Group
	r.consumers = make([]*client.Consumer, len(r.workers))
	for i, worker := range r.workers {
		group.Go(func() (err error) {
			cfg := client.ConsumerConfig{Subscription: subscriptionName, Type: client.Shared, Name: fmt.Sprintf("bench-%d", i)}
			r.consumers[i], err = worker.NewConsumer(ctx, defaultTopic, cfg)
			return err
		})
	}
	return group.Wait()
}

func (r *scaleRun) consuming() load.Options {
	s := load.Subscription{Order: sdk.Order(client.Shared)}
	for _, c := range r.consumers {
		s.Subscribers = append(s.Subscribers, sdk.Subscriber{Consumer: c})
	}
	return load.Options{Subscriptions: []load.Subscription{s}, Patience: fleetPatience}
}

// charge counts the servers' CPU time until a work is done and its acknowledgements are durable.
func (r *scaleRun) charge(ctx context.Context, work func() (load.Outcome, error)) (ScaleWork, error) {
	entriesBefore, err := r.entriesRead(ctx)
	if err != nil {
		return ScaleWork{}, err
	}
	before, err := r.cpu()
	if err != nil {
		return ScaleWork{}, err
	}
	start := time.Now()
	outcome, err := work()
	if err != nil {
		return ScaleWork{}, err
	}
	for _, c := range r.consumers {
		if err := c.Flush(ctx); err != nil {
			return ScaleWork{}, err
		}
	}
	took := time.Since(start)
	after, err := r.cpu()
	if err != nil {
		return ScaleWork{}, err
	}
	entries, err := r.entriesRead(ctx)
	return ScaleWork{
		Messages: outcome.Consume.Messages, Seconds: took.Seconds(), Reads: entries.since(entriesBefore),
		CPU: ScaleCPU{Broker: after.Broker - before.Broker, Etcd: after.Etcd - before.Etcd, Bookies: after.Bookies - before.Bookies},
	}, err
}

func (r *scaleRun) entriesRead(ctx context.Context) (TierReads, error) {
	stats, err := r.stats(ctx)
	_, reads := totals(stats)
	return reads, err
}

func (r *scaleRun) cpu() (used ScaleCPU, _ error) {
	for into, pids := range map[*float64][]int{&used.Broker: r.pids[:1], &used.Etcd: r.pids[1:2], &used.Bookies: r.pids[2:]} {
		spent, err := launch.CPUTime(pids...)
		if err != nil {
			return used, err
		}
		*into = spent.Seconds()
	}
	return used, nil
}

func (r *scaleRun) peaks() (ScalePeak, error) {
	peaks := make([]int64, len(r.pids))
	for i, pid := range r.pids {
		u, err := usageOf(pid)
		if err != nil {
			return ScalePeak{}, err
		}
		peaks[i] = u.peak
	}
	return ScalePeak{Broker: peaks[0], Etcd: peaks[1], Bookie: slices.Max(peaks[2:])}, nil
}

// checkEnd returns an error unless the topic holds just what was consumed, and all of that is acknowledged.
func (r *scaleRun) checkEnd(ctx context.Context, consumed int64) error {
	stats, err := r.stats(ctx)
	if err != nil {
		return err
	}
	var unacknowledged int64
	for _, p := range stats.GetPartitions() {
		for _, s := range p.GetSubscriptions() {
			unacknowledged += s.GetBacklog()
		}
	}
	if held, _ := totals(stats); held != consumed || unacknowledged != 0 {
		return fmt.Errorf("%d messages were consumed and acknowledged, but the topic holds %d, with a backlog of %d", consumed, held, unacknowledged)
	}
	return nil
}
