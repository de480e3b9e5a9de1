package bench_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/bench"
	"github.com/varve/varve/client"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

func TestReplayVerifiesWhatProduceWrote(t *testing.T) {
	ctx, c := t.Context(), varvetest.Start(t, varvetest.Config{Bookies: 3}).Client()
	for _, cfg := range []bench.ProduceConfig{
		{Count: 3000, Partitions: 3, Producers: 4, Compression: client.LZ4},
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
	cluster := varvetest.Start(t, varvetest.Config{})
	ctx, c := t.Context(), cluster.Client()
	_, err := c.Admin().AddStore(ctx, &varvev1.AddStoreRequest{Name: "cold", Url: "file://" + t.TempDir()})
	require.NoError(t, err)
	replay := func(tier bench.Tier) bench.TierReads {
		report, err := bench.Replay(ctx, c, bench.ReplayConfig{Count: 2000, Tier: tier})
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
