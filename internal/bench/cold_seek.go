package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/bucket"
	"github.com/varve/varve/internal/bench/past"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// seekLedger is several blocks, since a smaller segment would come whole with its index.
const seekLedger = 1 << 20

func seekHistory(cfg ColdConfig) []*past.Topic {
	const perLedger = seekLedger / past.MessageSize
	return []*past.Topic{{Name: defaultTopic, Messages: int64(cfg.Segments) * perLedger, PerLedger: perLedger}}
}

// seeker calls found with the first message at a position, as soon as it has that.
type seeker func(ctx context.Context, c *client.Client, topic string, to client.Position, found func(client.StoredMessage)) error

func (r *coldRun) seek(ctx context.Context) error {
	t := r.topics[0]
	r.result.Load = fmt.Sprintf("the worst of %d seeks of each kind among %s segments, each on a new broker", r.Rounds, humanize.Comma(int64(r.Segments)))
	var times []float64
	for _, kind := range []struct {
		name   string
		seek   seeker
		byTime bool
	}{
		{"reader_by_id", seekReader, false}, {"reader_by_time", seekReader, true},
		{"subscription_by_id", seekSubscription, false}, {"subscription_by_time", seekSubscription, true},
	} {
		var worst int64
		for range r.Rounds {
			fetched, took, err := r.seekOnce(ctx, t, kind.seek, kind.byTime)
			if err != nil {
				return fmt.Errorf("%s: %w", kind.name, err)
			}
			worst, times = max(worst, fetched.GETs), append(times, millis(took))
		}
		r.result.add(atMost(kind.name, float64(worst), "GETs", 4))
	}
	spans, err := r.spans(ctx, t)
	r.result.add(plain("median_time", spreadOf(times).Median, "ms"), plain("etcd_spans", float64(spans), "records"))
	return err
}

// seekOnce counts from the broker's start, so nothing that loading the topic fetches is left out.
func (r *coldRun) seekOnce(ctx context.Context, t *past.Topic, seek seeker, byTime bool) (fetched bucket.Traffic, took time.Duration, err error) {
	before, err := r.chill(ctx)
	if err != nil {
		return fetched, 0, err
	}
	n := rand.N(t.Messages)
	id, at, firstThen := t.Locate(n)
	to := client.AtID(id)
	if byTime {
		to, n = client.AtTime(at), firstThen
	}
	var first client.StoredMessage
	err = r.withClient(func(c *client.Client) error {
		if _, err := c.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: t.Name}); err != nil {
			return err
		}
		start := time.Now()
		return seek(ctx, c, t.Name, to, func(m client.StoredMessage) { first, fetched, took = m, r.store.Traffic(before), time.Since(start) })
	})
	if err != nil {
		return fetched, 0, err
	}
	return fetched, took, t.Check(first, n)
}

func seekReader(ctx context.Context, c *client.Client, topic string, to client.Position, found func(client.StoredMessage)) error {
	reader, err := c.NewReader(ctx, topic, client.ReaderConfig{From: to})
	if err != nil {
		return err
	}
	defer reader.Close()
	m, err := reader.Next(ctx)
	found(m)
	return err
}

// seekSubscription moves a subscription that has a consumer, from the topic's end.
func seekSubscription(ctx context.Context, c *client.Client, topic string, to client.Position, found func(client.StoredMessage)) error {
	ctx, cancel := context.WithTimeout(ctx, coldPatience)
	defer cancel()
	consumer, err := c.NewConsumer(ctx, topic, client.ConsumerConfig{Subscription: subscriptionName, From: client.Latest()})
	if err != nil {
		return err
	}
	if _, err := c.Admin().SeekSubscription(ctx, &varvev1.SeekSubscriptionRequest{Topic: topic, Subscription: subscriptionName, To: to.Proto()}); err != nil {
		return err
	}
	d, err := consumer.Next(ctx)
	if err != nil {
		return err
	}
	found(d.StoredMessage)
	if err := consumer.Close(ctx); err != nil {
		return err
	}
	_, err = c.Admin().DeleteSubscription(ctx, &varvev1.DeleteSubscriptionRequest{Topic: topic, Subscription: subscriptionName})
	return err
}
