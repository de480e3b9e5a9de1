package bench_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench"
	"github.com/varve/varve/internal/bench/load"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

func TestRunWithEachTypeOfSubscription(t *testing.T) {
	cluster := varvetest.Start(t, varvetest.Config{})
	for kind, subscriptions := range map[client.SubscriptionType]int{client.Exclusive: 3, client.Failover: 1, client.Shared: 1, client.KeyShared: 1} {
		t.Run(kind.String(), func(t *testing.T) {
			// Each producer comes round to every key again.
			sent := bench.ProduceConfig{Count: 50_000, Size: 16, Partitions: 4, Producers: 2, Warmup: 10 * time.Millisecond}
			r, err := bench.Run(t.Context(), client.Config{Servers: cluster.Addrs()}, bench.RunConfig{ProduceConfig: sent, Type: kind, Consumers: 3})
			require.NoError(t, err)
			require.Equal(t, []int{4, 2, 3, subscriptions}, []int{r.Partitions, r.Producers, r.Consumers, r.Subscriptions})
			require.Equal(t, []int64{50_000, 50_000, 0}, []int64{r.Publish.Messages, r.Consume.Messages, r.Foreign})
			require.Positive(t, r.Consume.Latency.P50)
			require.NotEmpty(t, r.Series)
			require.Empty(t, topicNames(t, cluster.Client()))
		})
	}
}

func partitionStats(t *testing.T, c *client.Client, topic string) *varvev1.PartitionStats {
	t.Helper()
	stats, err := c.Admin().GetTopicStats(t.Context(), &varvev1.GetTopicStatsRequest{Topic: topic})
	require.NoError(t, err)
	return stats.GetPartitions()[0]
}

// onWrite is called for each line of a run's progress.
type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

// startRun returns once a run, which must have no warm-up, has stored a message in the cluster's only topic.
func startRun(ctx context.Context, t *testing.T, cluster *varvetest.Cluster, cfg bench.ProduceConfig) (topic string, wait func() (bench.RunReport, error)) {
	t.Helper()
	var report bench.RunReport
	measuring, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		report, err = bench.Run(ctx, client.Config{Servers: cluster.Addrs()}, bench.RunConfig{ProduceConfig: cfg, Progress: onWrite(func() { close(measuring) })})
		ended <- err
	}()
	select {
	case <-measuring:
	case err := <-ended:
		t.Fatalf("the run did not start: %v", err)
	}
	c := cluster.Client()
	topic = topicNames(t, c)[0]
	for len(ended) == 0 && partitionStats(t, c, topic).GetMessages() == 0 {
		time.Sleep(time.Millisecond)
	}
	return topic, func() (bench.RunReport, error) {
		err := <-ended
		return report, err
	}
}

var endless = bench.ProduceConfig{Rate: 200, Duration: time.Minute}

func TestRunFailsWhenMessagesComeTwice(t *testing.T) {
	cluster := varvetest.Start(t, varvetest.Config{})
	c := cluster.Client()
	topic, wait := startRun(t.Context(), t, cluster, endless)
	stats := partitionStats(t, c, topic)
	for ; stats.GetSubscriptions()[0].GetBacklog() >= stats.GetMessages()/2; stats = partitionStats(t, c, topic) {
		time.Sleep(time.Millisecond)
	}
	_, err := c.Admin().SeekSubscription(t.Context(), &varvev1.SeekSubscriptionRequest{
		Topic: topic, Subscription: stats.GetSubscriptions()[0].GetName(), To: client.Earliest().Proto(),
	})
	require.NoError(t, err)
	_, err = wait()
	require.ErrorIs(t, err, load.ErrRepeated)
	require.Empty(t, topicNames(t, c))
}

func TestAnInterruptedRunCleansUp(t *testing.T) {
	cluster := varvetest.Start(t, varvetest.Config{})
	c := cluster.Client()
	interrupt := func(cfg bench.ProduceConfig) {
		ctx, cancel := context.WithCancel(t.Context())
		_, wait := startRun(ctx, t, cluster, cfg)
		cancel()
		_, err := wait()
		require.EqualError(t, err, context.Canceled.Error())
	}
	interrupt(endless)
	require.Empty(t, topicNames(t, c))

	kept := endless
	kept.Topic, kept.Keep = "kept", true
	interrupt(kept)
	require.Empty(t, partitionStats(t, c, "kept").GetSubscriptions())
}

func TestRunPassesOverOthersMessagesInANamedTopic(t *testing.T) {
	cluster := varvetest.Start(t, varvetest.Config{})
	ctx, c := t.Context(), cluster.Client()
	p, err := c.NewProducer(ctx, "orders", client.ProducerConfig{})
	require.NoError(t, err)
	order := func() error {
		_, err := p.Send(ctx, client.Message{Value: []byte("two coffees and a bun")})
		return err
	}
	require.NoError(t, order())

	// Progress is written when the subscription exists, and before the run's first message.
	during := onWrite(func() { require.NoError(t, order()) })
	r, err := bench.Run(ctx, client.Config{Servers: cluster.Addrs()}, bench.RunConfig{ProduceConfig: bench.ProduceConfig{Topic: "orders", Count: 100}, Progress: during})
	require.NoError(t, err)
	require.EqualValues(t, 1, r.Foreign, "the earlier one is before the subscription's start")
	stats := partitionStats(t, c, "orders")
	require.EqualValues(t, 102, stats.GetMessages())
	require.Empty(t, stats.GetSubscriptions())
}

func TestRunReportsShowWhatWentWrong(t *testing.T) {
	r := bench.RunReport{Topic: "<b>", Rate: 1000, Outcome: bench.Outcome{
		Consume: bench.Result{MessagesPerSecond: 600}, HeldBack: true, Foreign: 7, TimedOneIn: 16,
		Series: []load.Interval{{Seconds: 1, Publish: &load.Brief{P50: 1, P99: 2, Max: 3}}, {Seconds: 2}},
	}}
	var table, page strings.Builder
	require.NoError(t, r.WriteTable(&table))
	require.NoError(t, r.WriteHTML(&page))
	for _, text := range []string{table.String(), page.String()} {
		require.Regexp(t, `(?s)1 message in 16.*only 60% of the rate.*held back.*7 messages of other`, text)
	}
	require.Contains(t, page.String(), "&lt;b&gt;")
	require.NotRegexp(t, "<b>|NaN", page.String())

	r.Unsent = 1234
	require.NoError(t, r.WriteTable(&table))
	require.Contains(t, table.String(), "1,234 messages: the cluster cannot hold this rate")
}
