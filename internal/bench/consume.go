package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/names"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	consumeBatch  = 100
	consumeKeys   = 10_000
	consumeTarget = 0.7
	maxBacklog    = 100_000_000 // a checklist takes four bytes a message
	maxConsumers  = 256
	maxRounds     = 1000
)

// ConsumeConfig says what [Consume] reads.
type ConsumeConfig struct {
	// Namespace, as "tenant/namespace", is where the backlog's topic is made. Default: public/default.
	Namespace string
	// Count is the number of messages in the backlog. Default: 500,000, or for CacheTier 100,000.
	Count int64
	// Size is that of each payload, at least 8 bytes. Default: 1 KiB.
	Size int
	// Consumers is how many share a subscription in the runs with several. Default: 4.
	Consumers int
	// Rounds is how often each way of reading is measured. Default: 3.
	Rounds int
	// Tier defaults to BookieTier, for which the broker's cache is emptied before each
	// reading, as it is for StoreTier.
	Tier Tier
	// Progress, if it is set, gets a line for each step.
	Progress io.Writer
}

// Validate returns an error if a setting is out of range.
func (cfg ConsumeConfig) Validate() error {
	if !slices.Contains([]Tier{"", BookieTier, CacheTier, StoreTier}, cfg.Tier) {
		return fmt.Errorf("unknown tier %q: give --tier bookie, cache or store", cfg.Tier)
	}
	if _, err := names.ParseNamespace(cfg.Namespace); cfg.Namespace != "" && err != nil {
		return err
	}
	return cmp.Or(
		within("--size", cfg.Size, load.MinSize, batch.MaxUncompressed/consumeBatch),
		within("--count", cfg.Count, 1, maxBacklog),
		within("--consumers", cfg.Consumers, 1, maxConsumers),
		within("--rounds", cfg.Rounds, 1, maxRounds),
	)
}

// within checks a setting for which 0 stands for the default.
func within[N int | int64 | time.Duration](flag string, n, least, most N) error {
	if n != 0 && (n < least || n > most) {
		return fmt.Errorf("%s %v is out of range: give one from %v to %v", flag, n, least, most)
	}
	return nil
}

// way is one way to read a backlog: a subscription, or with no consumers a plain reader.
type way struct {
	kind      client.SubscriptionType
	consumers int
}

func (w way) name() string {
	if w.consumers == 0 {
		return "reader"
	}
	return w.kind.String()
}

// stride is the order that the way promises, for a [checklist].
func (w way) stride() int64 {
	switch w.kind {
	case client.Shared:
		return 0
	case client.KeyShared:
		return consumeKeys
	}
	return 1
}

// pass is one reading of the whole backlog.
type pass struct {
	elapsed time.Duration
	reads   TierReads
	shares  []int64 // messages, by consumer
}

// consumeRun is one run of [Consume].
type consumeRun struct {
	ConsumeConfig
	backlog backlog
	admin   *client.Admin
	clients []*client.Client // one a consumer, as separate workers would have
}

// Consume writes a backlog to a topic of its own, and compares the rate at which each
// subscription type reads and acknowledges it with that of a plain reader. It verifies
// every message, and deletes the topic.
func Consume(ctx context.Context, cluster client.Config, cfg ConsumeConfig) (report ConsumeReport, err error) {
	if err := cfg.Validate(); err != nil {
		return report, err
	}
	if len(cluster.Servers) == 0 {
		return report, errors.New("no server is given: name the brokers in client.Config.Servers")
	}
	if cfg.Tier == CacheTier {
		cfg.Count = cmp.Or(cfg.Count, 100_000) // fits under the default memory budget
	}
	cfg.Count, cfg.Size, cfg.Tier = cmp.Or(cfg.Count, 500_000), cmp.Or(cfg.Size, defaultSize), cmp.Or(cfg.Tier, BookieTier)
	cfg.Consumers, cfg.Rounds = cmp.Or(cfg.Consumers, 4), cmp.Or(cfg.Rounds, 3)
	r := consumeRun{ConsumeConfig: cfg}
	for range cfg.Consumers {
		c, err := client.New(cluster)
		if err != nil {
			return report, err
		}
		defer c.Close()
		r.admin, r.clients = c.Admin(), append(r.clients, c)
	}
	topic := topicUse{name: path.Join(cfg.Namespace, "bench-consume-"+strings.ToLower(rand.Text()[:10]))}
	err = topic.run(ctx, r.admin, func(stats *varvev1.GetTopicStatsResponse) (err error) {
		r.backlog = backlog{
			topic: stats.GetTopic().GetName(), messages: cfg.Count, keys: consumeKeys, size: cfg.Size,
			batchLength: consumeBatch, patience: cmp.Or(cluster.Timeout, 30*time.Second),
		}
		if err := r.prepare(ctx, cluster); err != nil {
			return err
		}
		report, err = r.measure(ctx)
		return err
	})
	return report, err
}

// prepare writes the backlog, under a policy that leaves it whole and where it is.
func (r *consumeRun) prepare(ctx context.Context, cluster client.Config) error {
	topic, unlimited := r.backlog.topic, new(int64(-1))
	policy := &varvev1.Policy{RetentionMillis: unlimited, RetentionBytes: unlimited, TtlMillis: unlimited, BacklogQuotaBytes: unlimited}
	if r.Tier == StoreTier {
		policy.KeepLocalMillis = new(int64(0))
	} else {
		policy.KeepLocalMillis, policy.OffloadAfterAgeMillis, policy.OffloadAfterBytes = unlimited, unlimited, unlimited
	}
	if _, err := r.admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: scopeOf(topic), Set: policy}); err != nil {
		return err
	}
	progress(r.Progress, "writing %d messages to %s", r.Count, topic)
	if err := r.backlog.write(ctx, cluster); err != nil || r.Tier != StoreTier {
		return err
	}
	return offloadAll(ctx, r.admin, topic)
}

// measure starts each round with another way, so that none always has the same place.
func (r *consumeRun) measure(ctx context.Context) (ConsumeReport, error) {
	ways := slices.Compact([]way{
		{}, {client.Exclusive, 1}, {client.Failover, 1},
		{client.Shared, 1}, {client.Shared, r.Consumers}, {client.KeyShared, 1}, {client.KeyShared, r.Consumers},
	})
	// The first reading also pays for connections, and fills the bookies' caches.
	if _, err := r.pass(ctx, way{}, ""); err != nil {
		return ConsumeReport{}, fmt.Errorf("warm-up: %w", err)
	}
	passes := make([][]pass, len(ways))
	for round := range r.Rounds {
		for step := range ways {
			i := (round + step) % len(ways)
			w := ways[i]
			what := fmt.Sprintf("round %d, %s (%d)", round+1, w.name(), max(w.consumers, 1))
			p, err := r.pass(ctx, w, fmt.Sprintf("bench-%d-%d", round, i))
			if err != nil {
				return ConsumeReport{}, fmt.Errorf("%s: %w", what, err)
			}
			progress(r.Progress, "%s: %.0f messages/s", what, float64(r.Count)/p.elapsed.Seconds())
			passes[i] = append(passes[i], p)
		}
	}
	quorum, err := quorumOf(ctx, r.admin, r.backlog.topic)
	return newConsumeReport(r.ConsumeConfig, quorum, ways, passes), err
}

func (r *consumeRun) pass(ctx context.Context, w way, subscription string) (p pass, err error) {
	topic := r.backlog.topic
	if r.Tier != CacheTier { // writing and consuming both leave entries in the cache
		if _, err := r.admin.UnloadTopic(ctx, &varvev1.UnloadTopicRequest{Topic: topic}); err != nil {
			return p, err
		}
	}
	if w.consumers > 0 {
		if _, err := r.admin.CreateSubscription(ctx, &varvev1.CreateSubscriptionRequest{Topic: topic, Subscription: subscription}); err != nil {
			return p, err
		}
	}
	before, err := r.admin.GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: topic})
	if err != nil {
		return p, err
	}
	list := newChecklist(0, r.Count, w.stride())
	if w.consumers == 0 {
		p, err = r.read(ctx, list)
	} else {
		p, err = r.consume(ctx, list, w, subscription)
	}
	if err != nil {
		return p, err
	}
	after, err := r.admin.GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: topic})
	if err != nil {
		return p, err
	}
	_, readBefore := totals(before)
	_, readAfter := totals(after)
	if p.reads = readAfter.since(readBefore); w.consumers == 0 {
		return p, nil
	}
	if err := checkDrained(after, subscription, r.Count); err != nil {
		return p, err
	}
	_, err = r.admin.DeleteSubscription(ctx, &varvev1.DeleteSubscriptionRequest{Topic: topic, Subscription: subscription})
	return p, err
}

func (r *consumeRun) read(ctx context.Context, list *checklist) (pass, error) {
	start := time.Now()
	reader, err := r.clients[0].NewReader(ctx, r.backlog.topic, client.ReaderConfig{})
	if err != nil {
		return pass{}, err
	}
	defer reader.Close()
	for m, err := range reader.Messages(ctx) {
		if err == nil {
			_, err = list.tick(m.ID, m.Value)
		}
		if err != nil {
			return pass{}, err
		}
	}
	if left := list.left.Load(); left > 0 {
		return pass{}, fmt.Errorf("%d messages are missing", left)
	}
	return pass{elapsed: time.Since(start), shares: []int64{r.Count}}, nil
}

// consume is timed from before the consumers attach until all have left, which makes their acknowledgements durable.
func (r *consumeRun) consume(ctx context.Context, list *checklist, w way, subscription string) (pass, error) {
	guarded, cancel := guard(ctx, r.backlog.patience, &list.left, "messages are missing")
	defer cancel()
	group, ctx := errgroup.WithContext(guarded)
	reading, finish := context.WithCancel(ctx)
	defer finish()
	shares, start := make([]int64, w.consumers), time.Now()
	for i := range shares {
		group.Go(func() error {
			cfg := client.ConsumerConfig{Subscription: subscription, Type: w.kind, Name: fmt.Sprintf("bench-%d", i)}
			c, err := r.clients[i].NewConsumer(ctx, r.backlog.topic, cfg)
			if err != nil {
				return err
			}
			if shares[i], err = drain(reading, c, list); err != nil {
				return err // the consumer ends with its client
			}
			finish()
			if n := c.Buffered(); n > 0 {
				return fmt.Errorf("messages are repeated: %d more came after the last", n)
			}
			return c.Close(ctx)
		})
	}
	err := group.Wait()
	return pass{elapsed: time.Since(start), shares: shares}, blame(guarded, err)
}

// drain acknowledges messages one by one, and counts them, until it has completed the
// list or ctx ends. That is no error if another consumer has completed it.
func drain(ctx context.Context, c *client.Consumer, list *checklist) (n int64, err error) {
	for complete := false; !complete; n++ {
		d, err := c.Next(ctx)
		if err != nil && ctx.Err() != nil && list.left.Load() == 0 {
			break
		}
		if err == nil {
			complete, err = list.tick(d.ID, d.Value)
		}
		if err == nil {
			err = c.Ack(d)
		}
		if err != nil {
			return n, err
		}
	}
	return n, nil
}
