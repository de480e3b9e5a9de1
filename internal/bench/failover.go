package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/nap"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	subscriptionName = "bench"
	plannedTarget    = 500 * time.Millisecond
	crashTarget      = 1500 * time.Millisecond
	// calm is the least time of steady traffic before an event, and aftermath the time
	// after it from which a message must get through, so that a late stall is seen too.
	calm, aftermath = 250 * time.Millisecond, 250 * time.Millisecond
)

// OwnCluster says where a workload that starts its own cluster does so. The processes
// listen on loopback, and they and their data are gone when the workload returns.
type OwnCluster struct {
	// Program is the path of the varve binary.
	Program string
	// Dir is a folder on the disk to measure. Default: that for temporary files.
	Dir string
	// Progress, if it is set, gets a line for each step.
	Progress io.Writer
}

// FailoverConfig says what [Failover] runs.
type FailoverConfig struct {
	OwnCluster
	// Brokers is at least 2, the default.
	Brokers int
	// Lease is the brokers'. Default: 4 seconds.
	Lease time.Duration
	// Rate is in messages a second. Default: 1,000.
	Rate int
	// Rounds is how often each event is measured. Default: 5.
	Rounds int
}

// Validate returns an error if a setting is out of range.
func (cfg FailoverConfig) Validate() error {
	return cmp.Or(
		within("--brokers", cfg.Brokers, 2, 16),
		within("--lease", cfg.Lease, time.Second, time.Minute),
		within("--rate", cfg.Rate, 10, 100_000),
		within("--rounds", cfg.Rounds, 1, maxRounds),
	)
}

// event is something that happens to a partition's owner.
type event struct {
	name        string
	target      time.Duration // 0 for the event that is none
	cause, undo func(context.Context, *launch.Server) error
}

func events(lease time.Duration) []event {
	nothing := func(context.Context, *launch.Server) error { return nil }
	wait := func(ctx context.Context, _ *launch.Server) error { return nap.For(ctx, time.Second-aftermath) }
	unload := func(ctx context.Context, s *launch.Server) error {
		return s.Ask(func(admin *client.Admin) error {
			_, err := admin.UnloadTopic(ctx, &varvev1.UnloadTopicRequest{Topic: defaultTopic})
			return err
		})
	}
	end := func(sig syscall.Signal) func(context.Context, *launch.Server) error {
		return func(ctx context.Context, s *launch.Server) error { return s.End(ctx, sig) }
	}
	send := func(sig syscall.Signal) func(context.Context, *launch.Server) error {
		return func(_ context.Context, s *launch.Server) error { return s.Signal(sig) }
	}
	restart := func(ctx context.Context, s *launch.Server) error { return s.Start(ctx) }
	return []event{
		{"undisturbed", 0, wait, nothing},
		{"unload", plannedTarget, unload, nothing},
		{"SIGTERM", plannedTarget, end(syscall.SIGTERM), restart},
		{"SIGKILL", crashTarget, end(syscall.SIGKILL), restart},
		{"SIGSTOP", lease + crashTarget, send(syscall.SIGSTOP), send(syscall.SIGCONT)},
	}
}

// failoverRun is one run of [Failover].
type failoverRun struct {
	FailoverConfig
	events  []event
	brokers launch.Cluster
	traffic *traffic
	gaps    [][]gaps // by event, then by round
}

// Failover starts a cluster, and measures the longest gaps that a steady producer and a
// consumer see when their partition is unloaded, and when its owner is stopped, killed
// or frozen. A message that is lost, repeated or out of order is an error.
func Failover(ctx context.Context, cfg FailoverConfig) (FailoverReport, error) {
	if err := cfg.Validate(); err != nil {
		return FailoverReport{}, err
	}
	cfg.Brokers, cfg.Lease, cfg.Rate, cfg.Rounds = cmp.Or(cfg.Brokers, 2), cmp.Or(cfg.Lease, 4*time.Second), cmp.Or(cfg.Rate, 1000), cmp.Or(cfg.Rounds, 5)
	r := failoverRun{FailoverConfig: cfg, events: events(cfg.Lease)}
	err := launch.Run(ctx, cfg.Dir, func(ctx context.Context, g *launch.Group) (err error) {
		if r.brokers, err = g.StartCluster(ctx, cfg.Program, cfg.Brokers, "--lease", cfg.Lease.String()); err != nil {
			return err
		}
		c, err := client.New(client.Config{Servers: r.brokers.Addrs(), Timeout: r.patience()})
		if err != nil {
			return err
		}
		defer c.Close()
		if err := r.measure(ctx, c); err != nil {
			return err
		}
		return r.verifyStored(ctx, c)
	})
	if err != nil {
		return FailoverReport{}, err
	}
	return newFailoverReport(cfg, r.traffic.sent.Load(), r.events, r.gaps), nil
}

func (r *failoverRun) patience() time.Duration { return r.Lease + launch.Grace }

// measure runs the rounds under traffic, and then lets all of that arrive.
func (r *failoverRun) measure(ctx context.Context, c *client.Client) (err error) {
	t := &traffic{verifier: newVerifier(), unsynced: make(chan struct{}, 1)}
	if t.producer, err = c.NewProducer(ctx, defaultTopic, client.ProducerConfig{}); err != nil {
		return err
	}
	if t.consumer, err = c.NewConsumer(ctx, defaultTopic, client.ConsumerConfig{Subscription: subscriptionName}); err != nil {
		return err
	}
	r.traffic = t
	finished := errors.New("the rounds are finished")
	group, running := errgroup.WithContext(ctx)
	producing, stop := context.WithCancel(running)
	defer stop()
	stopped := make(chan struct{})
	group.Go(func() error {
		defer close(stopped)
		if err := t.produce(producing, r.Rate, time.Duration(r.Rounds*len(r.events))*r.patience()); producing.Err() == nil {
			return err
		}
		return nil
	})
	group.Go(func() error { return t.consume(running) })
	group.Go(func() error { return t.confirm(running) })
	group.Go(func() error {
		if err := r.rounds(running); err != nil {
			return err
		}
		stop()
		<-stopped
		return cmp.Or(t.await(running, t.sent.Load(), r.patience()), finished)
	})
	if err := group.Wait(); !errors.Is(err, finished) {
		return err
	}
	return t.consumer.Close(ctx)
}

func (r *failoverRun) rounds(ctx context.Context) error {
	r.gaps = make([][]gaps, len(r.events))
	for round := range r.Rounds {
		for i, e := range r.events {
			what := fmt.Sprintf("round %d, %s", round+1, e.name)
			g, err := r.undergo(ctx, e)
			if err != nil {
				return fmt.Errorf("%s: %w", what, err)
			}
			progress(r.Progress, "%s: acknowledgements %.0f ms, deliveries %.0f ms, durable acks %.0f ms", what, g.acknowledged, g.delivered, g.durable)
			r.gaps[i] = append(r.gaps[i], g)
		}
	}
	return nil
}

// undergo asks the cluster nothing while gaps are measured, since a question could itself start a take-over.
func (r *failoverRun) undergo(ctx context.Context, e event) (gaps, error) {
	// The random part keeps rounds from all meeting a lease at the same age.
	if err := r.flow(ctx, calm+rand.N(r.Lease/3)); err != nil {
		return gaps{}, err
	}
	owner, err := r.owner(ctx, 0)
	if err != nil {
		return gaps{}, err
	}
	r.traffic.takeGaps()
	if err := e.cause(ctx, r.brokers[owner]); err != nil {
		return gaps{}, err
	}
	if err := r.flow(ctx, aftermath); err != nil {
		return gaps{}, err
	}
	measured := r.traffic.takeGaps()
	heir, err := r.owner(ctx, (owner+1)%len(r.brokers))
	if err != nil {
		return gaps{}, err
	}
	if heir == owner && e.target > 0 {
		return gaps{}, fmt.Errorf("the partition is still with broker %s, so the round does not count", r.brokers[owner].Addr)
	}
	if err := e.undo(ctx, r.brokers[owner]); err != nil {
		return gaps{}, err
	}
	return measured, r.brokers.AwaitWhole(ctx)
}

// flow waits for a time, and then until a message sent after that has gone all the way.
func (r *failoverRun) flow(ctx context.Context, d time.Duration) error {
	if err := nap.For(ctx, d); err != nil {
		return err
	}
	return r.traffic.await(ctx, r.traffic.sent.Load()+1, r.patience())
}

// owner asks one broker for the number of the partition's owner.
func (r *failoverRun) owner(ctx context.Context, asked int) (owner int, err error) {
	err = r.brokers[asked].Ask(func(admin *client.Admin) error {
		stats, err := admin.GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: defaultTopic})
		if err != nil {
			return err
		}
		addr := stats.GetPartitions()[0].GetOwner()
		if owner = slices.Index(r.brokers.Addrs(), addr); owner < 0 {
			return fmt.Errorf("the partition's owner, %q, is none of the brokers", addr)
		}
		return nil
	})
	return owner, err
}

// verifyStored reads the topic again: a take-over could lose what the consumer had already got.
func (r *failoverRun) verifyStored(ctx context.Context, c *client.Client) error {
	sent := r.traffic.sent.Load()
	read, _, err := measureReplay(ctx, c, defaultTopic)
	if err != nil {
		return err
	}
	if read.Messages != sent {
		return fmt.Errorf("%d messages were acknowledged, and %d can be read", sent, read.Messages)
	}
	stats, err := c.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: defaultTopic})
	if err != nil {
		return err
	}
	return checkDrained(stats, subscriptionName, sent)
}
