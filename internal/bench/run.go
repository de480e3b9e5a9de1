package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/bench/sdk"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// RunConfig says what [Run] sends, and who consumes it.
type RunConfig struct {
	// ProduceConfig's Topic defaults to a new one with a random name. In one that is
	// named, other producers' messages are counted and passed over.
	ProduceConfig
	// Type is that of the subscription. For [client.KeyShared], each producer cycles through 10,000 keys.
	Type client.SubscriptionType
	// Consumers is how many share the subscription. Exclusive consumers cannot share, so each
	// has a subscription of its own and gets every message. Default: 1.
	Consumers int
	// Progress, if it is set, gets a line for each step.
	Progress io.Writer
}

// Validate returns an error if a setting is out of range.
func (cfg RunConfig) Validate() error {
	_, badType := client.ParseSubscriptionType(cfg.Type.String())
	return cmp.Or(cfg.ProduceConfig.Validate(), badType, within("--consumers", cfg.Consumers, 1, maxConsumers))
}

func (cfg RunConfig) plan() load.Plan {
	plan := load.Plan{
		Size: cmp.Or(cfg.Size, defaultSize), Count: cfg.Count, Duration: cfg.Duration,
		Rate: cfg.Rate, InFlight: cfg.InFlight, Warmup: cfg.Warmup,
	}
	if plan.Count == 0 && plan.Duration == 0 {
		plan.Duration = defaultDuration
	}
	if cfg.Type == client.KeyShared {
		plan.Keys = consumeKeys
	}
	return plan
}

// Run publishes to a topic while consumers keep up, and measures throughput, publish latency
// and end-to-end latency. It fails if a message is lost, repeated, damaged or out of the order
// that the subscription promises. It deletes its subscriptions, however it ends.
func Run(ctx context.Context, cluster client.Config, cfg RunConfig) (report RunReport, err error) {
	if err := cfg.Validate(); err != nil {
		return report, err
	}
	c, err := client.New(cluster)
	if err != nil {
		return report, err
	}
	defer c.Close()
	cfg.Consumers = cmp.Or(cfg.Consumers, 1)
	name := "bench-run-" + strings.ToLower(rand.Text()[:10])
	topic := topicUse{cmp.Or(cfg.Topic, name), cfg.Partitions, cfg.Keep}
	err = topic.run(ctx, c.Admin(), func(stats *varvev1.GetTopicStatsResponse) (err error) {
		a := audience{cluster: cluster, admin: c.Admin(), topic: stats.GetTopic().GetName(), name: name, kind: cfg.Type}
		defer func() { err = errors.Join(err, a.dismiss(ctx)) }()
		if err := a.gather(ctx, cfg.Consumers); err != nil {
			return err
		}
		options := load.Options{Subscriptions: a.subscriptions, Patience: cluster.Timeout, OthersPublish: cfg.Topic != ""}
		options.Begin = func() error { progress(cfg.Progress, "measuring on %s", a.topic); return nil }
		if cfg.Warmup > 0 {
			progress(cfg.Progress, "warming up for %v", cfg.Warmup)
		}
		if report, err = publish(ctx, c, cfg, stats, options); err != nil {
			return err
		}
		report.Type, report.Consumers, report.Subscriptions = cfg.Type.String(), cfg.Consumers, len(a.subscriptions)
		return a.finish(ctx, options.OthersPublish)
	})
	return report, err
}

// audience is the subscriptions and consumers of a run.
type audience struct {
	cluster     client.Config
	admin       *client.Admin
	topic, name string
	kind        client.SubscriptionType

	subscriptions []load.Subscription
	clients       []*client.Client // one a consumer, as separate workers would have
	consumers     []*client.Consumer
}

func (a *audience) subscriptionName(i int) string { return fmt.Sprintf("%s-%d", a.name, i+1) }

// gather attaches all consumers before anything is sent, so that no partition or key changes hands.
func (a *audience) gather(ctx context.Context, consumers int) error {
	for i := range consumers {
		if i == 0 || a.kind == client.Exclusive {
			if err := a.subscribe(ctx); err != nil {
				return err
			}
		}
		c, err := client.New(a.cluster)
		if err != nil {
			return err
		}
		a.clients = append(a.clients, c)
		last := len(a.subscriptions) - 1
		cfg := client.ConsumerConfig{Subscription: a.subscriptionName(last), Type: a.kind, Name: fmt.Sprintf("bench-%d", i+1)}
		consumer, err := c.NewConsumer(ctx, a.topic, cfg)
		if err != nil {
			return err
		}
		a.consumers = append(a.consumers, consumer)
		a.subscriptions[last].Subscribers = append(a.subscriptions[last].Subscribers, sdk.Subscriber{Consumer: consumer})
	}
	return nil
}

// subscribe outlasts an interrupt, which would leave it unknown whether there is a subscription to delete.
func (a *audience) subscribe(ctx context.Context) error {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	request := &varvev1.CreateSubscriptionRequest{Topic: a.topic, Subscription: a.subscriptionName(len(a.subscriptions)), From: client.Latest().Proto()}
	if _, err := a.admin.CreateSubscription(ctx, request); err != nil {
		return err
	}
	a.subscriptions = append(a.subscriptions, load.Subscription{Order: sdk.Order(a.kind)})
	return nil
}

// finish checks that nothing came after the last message, and that the acknowledgements become durable.
func (a *audience) finish(ctx context.Context, othersPublish bool) error {
	for _, c := range a.consumers {
		if err := c.Flush(ctx); err != nil {
			return err
		}
		if n := c.Buffered(); n > 0 && !othersPublish {
			return fmt.Errorf("%w: %d more came after the last", load.ErrRepeated, n)
		}
	}
	return nil
}

// dismiss deletes the subscriptions, each of which would make a topic that stays keep all its messages.
func (a *audience) dismiss(ctx context.Context) error {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	for _, c := range a.consumers {
		_ = c.Close(ctx) // its acknowledgements go with the subscription
	}
	for _, c := range a.clients {
		_ = c.Close()
	}
	for i := range a.subscriptions {
		name := a.subscriptionName(i)
		_, err := a.admin.DeleteSubscription(ctx, &varvev1.DeleteSubscriptionRequest{Topic: a.topic, Subscription: name})
		if err != nil && !errors.Is(err, client.ErrNotFound) {
			return fmt.Errorf("cannot delete subscriptions %s-* of topic %s; if the topic stays, do so with `varve subscription delete`: %w", a.name, a.topic, err)
		}
	}
	return nil
}
