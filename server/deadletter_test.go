package server_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/server"
)

func metricsOf(t *testing.T, s *server.Server) string {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+s.HTTPAddr()+"/metrics", nil)
	require.NoError(t, err)
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(text)
}

func TestADeadLetterThatWaitsForTheRateHoldsNoReadMemory(t *testing.T) {
	t.Parallel()
	with(t, standalone(t, t.TempDir()), func(s *server.Server, c *client.Client) {
		ctx, admin := t.Context(), c.Admin()
		await := func(what string, done func() bool) {
			require.Eventually(t, done, time.Minute, 10*time.Millisecond, what)
		}
		_, err := admin.CreateSubscription(ctx, &varvev1.CreateSubscriptionRequest{
			Topic: "t", Subscription: "s", Settings: &varvev1.SubscriptionSettings{MaxDeliveries: new(int32(1)), DeadLetterTopic: new("dead")},
		})
		require.NoError(t, err)
		p, err := c.NewProducer(ctx, "t", client.ProducerConfig{Compression: client.Zstd})
		require.NoError(t, err)
		_, err = p.Send(ctx, client.Message{Value: make([]byte, 4<<20)})
		require.NoError(t, err)
		scope := &varvev1.Scope{Scope: &varvev1.Scope_Namespace{Namespace: "public/default"}}
		_, err = admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: scope, Set: &varvev1.Policy{PublishBytesPerSecond: new(int64(1))}})
		require.NoError(t, err)
		send(t, c, "this spends the rate")
		consumer, err := c.NewConsumer(ctx, "t", client.ConsumerConfig{Subscription: "s", Type: client.Shared})
		require.NoError(t, err)
		d, err := consumer.Next(ctx)
		require.NoError(t, err)
		require.NoError(t, consumer.Nack(d))

		await("the copy to wait", func() bool {
			why, _ := admin.ExplainTopic(ctx, &varvev1.ExplainTopicRequest{Topic: "dead"})
			return strings.Contains(why.String(), "--publish-rate")
		})
		await("the memory for reads to be free", func() bool {
			return strings.Contains(metricsOf(t, s), `varve_memory_used_bytes{share="read"} 0`+"\n")
		})

		_, err = admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: scope, Unset: []string{"publish_bytes_per_second"}})
		require.NoError(t, err)
		dead, err := c.NewReader(ctx, "dead", client.ReaderConfig{Follow: true})
		require.NoError(t, err)
		defer dead.Close()
		letter, err := dead.Next(ctx)
		require.NoError(t, err)
		require.Len(t, letter.Value, 4<<20)
	})
}
