// Package varve runs Varve for the comparison: etcd, three bookies and a broker, each a
// process with default settings, driven by the Go SDK with its defaults at every pace.
package varve

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/sdk"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	module    = "github.com/varve/varve"
	closeTime = 5 * time.Second
)

// System is Varve.
type System struct {
	// Program is the varve binary. If it is empty, Install builds one.
	Program string
}

// Install implements [system.System].
func (s *System) Install(ctx context.Context, dir string) ([]system.Version, error) {
	if s.Program == "" {
		root, err := system.Output(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module)
		if err != nil {
			return nil, fmt.Errorf("%w; run this in bench/peers, or give -varve a binary", err)
		}
		s.Program = filepath.Join(dir, "varve")
		if _, err := system.Output(ctx, "go", "build", "-C", root, "-o", s.Program, "./cmd/varve"); err != nil {
			return nil, err
		}
	}
	version, err := system.Output(ctx, s.Program, "version")
	return []system.Version{{Part: "varve", Version: strings.TrimPrefix(version, "varve ")}}, err
}

// Start implements [system.System].
func (s *System) Start(ctx context.Context, g *launch.Group) (system.Cluster, error) {
	brokers, err := g.StartCluster(ctx, s.Program, 1)
	if err != nil {
		return nil, err
	}
	c := &cluster{broker: brokers[0]}
	return c, c.connect()
}

type cluster struct {
	broker *launch.Server
	client *client.Client
}

func (c *cluster) connect() (err error) {
	c.client, err = client.New(client.Config{Servers: []string{c.broker.Addr}})
	return err
}

func (c *cluster) CreateLog(ctx context.Context, name string, partitions int) (system.Log, error) {
	_, err := c.client.Admin().CreateTopic(ctx, &varvev1.CreateTopicRequest{Topic: name, Partitions: int32(partitions)})
	return topic{c, name}, err
}

func (c *cluster) PIDs() []int { return c.broker.PIDs() }

func (c *cluster) Restart(ctx context.Context) error {
	c.Close()
	if err := c.broker.Restart(ctx); err != nil {
		return err
	}
	return c.connect()
}

func (c *cluster) Close() { _ = c.client.Close() }

type topic struct {
	*cluster
	name string
}

func (t topic) Publisher(ctx context.Context, _ system.Pace) (system.Publisher, error) {
	p, err := t.client.NewProducer(ctx, t.name, client.ProducerConfig{})
	return publisher{p}, err
}

func (t topic) Subscriber(ctx context.Context, subscription string, _ system.Pace) (system.Subscriber, error) {
	_, err := t.client.Admin().CreateSubscription(ctx, &varvev1.CreateSubscriptionRequest{Topic: t.name, Subscription: subscription})
	return &subscriber{topic: t, subscription: subscription}, err
}

func (t topic) Stored(ctx context.Context) (messages int64, err error) {
	status, err := t.client.Admin().GetClusterStatus(ctx, &varvev1.GetClusterStatusRequest{})
	if err != nil {
		return 0, err
	}
	// A writer goes on without a bookie that falls behind, and then does less work than the peers.
	if n := status.GetUnderReplicated(); n > 0 {
		return 0, fmt.Errorf("%d ledgers have fewer than %d copies, so the run does not count", n, system.Replicas)
	}
	stats, err := t.client.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: t.name})
	for _, p := range stats.GetPartitions() {
		messages += p.GetMessages()
	}
	return messages, err
}

type publisher struct{ *client.Producer }

func (publisher) Window() int { return 0 }

func (p publisher) Close() { closeSoon(p.Producer.Close) }

// subscriber attaches only in Receive, since a consumer fetches ahead as soon as it exists.
type subscriber struct {
	topic        topic
	subscription string
	consumer     *client.Consumer
}

func (s *subscriber) Receive(ctx context.Context, deliver func(partition int, payload []byte)) (err error) {
	if s.consumer, err = s.topic.client.NewConsumer(ctx, s.topic.name, client.ConsumerConfig{Subscription: s.subscription}); err != nil {
		return err
	}
	return sdk.Subscriber{Consumer: s.consumer}.Receive(ctx, deliver)
}

func (s *subscriber) Close() {
	if s.consumer != nil {
		closeSoon(s.consumer.Close)
	}
}

// closeSoon drops the error, since all that counts was verified before.
func closeSoon(end func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTime)
	defer cancel()
	_ = end(ctx)
}
