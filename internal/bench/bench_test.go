package bench_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

func TestReplayVerifiesWhatProduceWrote(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), varvetest.Start(t, varvetest.Config{Bookies: 3}).Client()
	for _, cfg := range []bench.ProduceConfig{
		{Count: 3000, Keep: true, Partitions: 3, Producers: 4, Compression: client.LZ4},
		{Count: 20, Size: 8, InFlight: 1},
		{Duration: 125 * time.Millisecond, Rate: 1, Size: 300 << 10},
	} {
		report, err := bench.Produce(ctx, c, cfg)
		require.NoError(t, err)
		require.Equal(t, max(cfg.Count, 1), report.Messages)
		require.Equal(t, 3, report.Partitions)
		require.Equal(t, "3/3/2", report.Quorum)
		require.Positive(t, report.Latency.P50)
	}
	report, err := bench.Replay(ctx, c, bench.ReplayConfig{})
	require.NoError(t, err)
	require.Zero(t, report.Filled)
	require.EqualValues(t, 3021, report.Messages)
	require.EqualValues(t, 3000<<10+20*8+300<<10, report.Bytes)
	require.Positive(t, report.Reads.Cache)

	report, err = bench.Replay(ctx, c, bench.ReplayConfig{Count: 3100})
	require.NoError(t, err)
	require.EqualValues(t, 79, report.Filled)
	require.EqualValues(t, 3100, report.Messages)

	_, err = bench.Produce(ctx, c, bench.ProduceConfig{Count: 1, Partitions: 2})
	require.ErrorContains(t, err, "is 3, not 2")
	_, err = bench.Produce(ctx, c, bench.ProduceConfig{Count: 1, Size: 6 << 20})
	require.ErrorIs(t, err, client.ErrMessageTooLarge)
}

func TestReplayFromEachTier(t *testing.T) {
	t.Parallel()
	cluster := varvetest.Start(t, varvetest.Config{})
	ctx, c := t.Context(), cluster.Client()
	_, err := c.Admin().AddStore(ctx, &varvev1.AddStoreRequest{Name: "cold", Url: "file://" + t.TempDir()})
	require.NoError(t, err)
	replay := func(tier bench.Tier) bench.TierReads {
		report, err := bench.Replay(ctx, c, bench.ReplayConfig{Count: 2000, Keep: true, Tier: tier})
		require.NoError(t, err)
		require.EqualValues(t, 2000, report.Messages)
		cluster.StopBroker(0) // empties the cache
		cluster.StartBroker(0)
		return report.Reads
	}
	require.Positive(t, replay(bench.AnyTier).Cache)
	reads := replay(bench.BookieTier)
	require.Positive(t, reads.Bookie)
	require.Zero(t, reads.Store)
	reads = replay(bench.StoreTier)
	require.Positive(t, reads.Store)
	require.Zero(t, reads.Bookie)

	policy, err := c.Admin().GetPolicy(ctx, &varvev1.GetPolicyRequest{Scope: &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: "bench"}}})
	require.NoError(t, err)
	require.Positive(t, policy.GetEffective().GetKeepLocalMillis(), "the policy was not put back")
	_, err = bench.Replay(ctx, c, bench.ReplayConfig{Tier: bench.BookieTier})
	require.ErrorContains(t, err, "has left the bookies")
}

func TestReplayLeavesOthersTopicsAlone(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), varvetest.Start(t, varvetest.Config{}).Client()
	p, err := c.NewProducer(ctx, "orders", client.ProducerConfig{})
	require.NoError(t, err)
	_, err = p.Send(ctx, client.Message{Value: []byte("two coffees and a bun")})
	require.NoError(t, err)

	_, err = bench.Replay(ctx, c, bench.ReplayConfig{Topic: "orders", Count: 100, Tier: bench.StoreTier})
	require.ErrorContains(t, err, "not written by `varve bench`")
	stats, err := c.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: "orders"})
	require.NoError(t, err)
	require.EqualValues(t, 1, stats.GetPartitions()[0].GetMessages())
	require.Zero(t, stats.GetPartitions()[0].GetOffloadedBytes())
}

func topicNames(t *testing.T, c *client.Client) (names []string) {
	t.Helper()
	list, err := c.Admin().ListTopics(t.Context(), &varvev1.ListTopicsRequest{})
	require.NoError(t, err)
	for _, topic := range list.GetTopics() {
		names = append(names, topic.GetName())
	}
	return names
}

func TestWorkloadsDeleteOnlyTheTopicsThatTheyCreate(t *testing.T) {
	t.Parallel()
	cluster := varvetest.Start(t, varvetest.Config{})
	c := cluster.Client()
	_, err := c.Admin().CreateTopic(t.Context(), &varvev1.CreateTopicRequest{Topic: "mine"})
	require.NoError(t, err)
	mine := []string{"public/default/mine"}

	for _, topic := range []string{"mine", "new"} {
		_, err = bench.Produce(t.Context(), c, bench.ProduceConfig{Topic: topic, Count: 10})
		require.NoError(t, err)
		_, err = bench.Produce(t.Context(), c, bench.ProduceConfig{Topic: topic, Count: 1, Size: 6 << 20})
		require.ErrorIs(t, err, client.ErrMessageTooLarge)
		_, err = bench.Replay(t.Context(), c, bench.ReplayConfig{Topic: topic, Count: 20, Tier: bench.StoreTier})
		require.NoError(t, err)
		require.Equal(t, mine, topicNames(t, c))
	}

	for name, run := range map[string]func(context.Context) error{
		"produce": func(ctx context.Context) error {
			_, err := bench.Produce(ctx, c, bench.ProduceConfig{Rate: 100, Duration: time.Minute})
			return err
		},
		"replay": func(ctx context.Context) error {
			_, err := bench.Replay(ctx, c, bench.ReplayConfig{Count: 50_000_000, Size: 8, Tier: bench.BookieTier})
			return err
		},
		"consume": func(ctx context.Context) error {
			_, err := bench.Consume(ctx, client.Config{Servers: cluster.Addrs()}, bench.ConsumeConfig{Count: 1000, Rounds: 1000})
			return err
		},
	} {
		t.Run("interrupted "+name, func(t *testing.T) {
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			ended := make(chan error, 1)
			go func() { ended <- run(ctx) }()
			for len(ended) == 0 && len(topicNames(t, c)) == 1 {
				time.Sleep(time.Millisecond)
			}
			interrupt()
			require.ErrorIs(t, <-ended, context.Canceled)
			require.Equal(t, mine, topicNames(t, c))
		})
	}
}

func TestConsumeReadsOneBacklogEveryWay(t *testing.T) {
	t.Parallel()
	cluster := varvetest.Start(t, varvetest.Config{})
	ctx, c, conn := t.Context(), cluster.Client(), client.Config{Servers: cluster.Addrs()}
	// The backlog must outlast a cluster's policy that would delete it.
	hostile := &varvev1.Policy{RetentionMillis: new(int64(0)), TtlMillis: new(int64(1)), BacklogQuotaBytes: new(int64(1000))}
	_, err := c.Admin().UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: &varvev1.Scope{}, Set: hostile})
	require.NoError(t, err)

	for tier, want := range map[bench.Tier]bench.TierReads{
		bench.CacheTier: {Cache: 121}, bench.BookieTier: {Bookie: 121}, bench.StoreTier: {Store: 121},
	} {
		report, err := bench.Consume(ctx, conn, bench.ConsumeConfig{Count: 12_050, Size: 16, Consumers: 3, Rounds: 1, Tier: tier})
		require.NoError(t, err, tier)
		var ways []string
		for _, r := range report.Results {
			ways = append(ways, fmt.Sprint(r.Type, " ", r.Consumers))
			require.Positive(t, r.Ratio.Median)
		}
		require.Equal(t, []string{"reader 1", "exclusive 1", "failover 1", "shared 1", "shared 3", "key-shared 1", "key-shared 3"}, ways)
		require.Equal(t, want, report.Results[0].Reads, "a batch of 100 is an entry")
		require.True(t, report.SameTier, "%+v", report)
	}
	_, err = bench.Consume(ctx, conn, bench.ConsumeConfig{Count: 100, Size: 100 << 10})
	require.ErrorContains(t, err, "--size")
	require.Empty(t, topicNames(t, c))
}
