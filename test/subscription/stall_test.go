//go:build integration

package subscription

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

// The topic outgrows the broker's whole budget, and the stalled consumer has credit for all of it.
const (
	brokerMemory                     = 128 << 20
	stallKeys, stallRounds, stallPad = 64, 40, 64 << 10
	stallMessages                    = stallKeys * stallRounds
)

func TestIntegrationAConsumerThatStopsReading(t *testing.T) {
	server := rig.Standalone(t, "--memory", "128MiB")
	for kind, wire := range map[client.SubscriptionType]varvev1.SubscriptionType{
		client.Shared: varvev1.SubscriptionType_SUBSCRIPTION_TYPE_SHARED, client.KeyShared: varvev1.SubscriptionType_SUBSCRIPTION_TYPE_KEY_SHARED,
	} {
		t.Run(kind.String(), func(t *testing.T) {
			top := newTopic(t, server.Addr, kind.String())
			healthy := top.tally(top.attach(kind, "healthy"))
			hangUp := top.stall(wire)
			top.flood(server)

			var stalled int
			rig.Await(t, "the healthy consumer to get its share", func() bool {
				stalled = top.progress().Held["stalled"]
				messages, keys := healthy.counts()
				if kind == client.KeyShared {
					return keys > 0 && messages == keys*stallRounds
				}
				return messages+stalled == stallMessages
			})
			require.Positive(t, stalled)
			require.Less(t, stalled*stallPad, brokerMemory/4, "too much was sent to a consumer that does not read")
			require.Contains(t, top.do("topic why"), "stalled")
			requireWithinBudget(t, server)

			hangUp()
			top.awaitBacklog(0)
			messages, keys := healthy.counts()
			require.Equal(t, []int{stallMessages, stallKeys}, []int{messages, keys})
		})
	}
}

// stall attaches a consumer that gives all the credit there is, and whose socket is then no longer read.
func (t *topic) stall(kind varvev1.SubscriptionType) (hangUp func()) {
	proxy := nettest.NewProxy(t, t.cli.Server)
	conn, err := rpc.Dial(proxy.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	stream, err := varvev1.NewConsumeServiceClient(conn).Consume(t.Context())
	require.NoError(t, err)
	open := &varvev1.ConsumeRequest_Open{Topic: t.name, Subscription: sub, Type: kind, Consumer: "stalled", Batches: true}
	require.NoError(t, stream.Send(&varvev1.ConsumeRequest{Open: open}))
	_, err = stream.Recv()
	require.NoError(t, err)
	require.NoError(t, stream.Send(&varvev1.ConsumeRequest{Credit: math.MaxInt32}))
	rig.Await(t, "the credit to arrive", func() bool {
		return slices.ContainsFunc(t.partitions()[0].GetSubscriptions()[0].GetConsumers(), func(c *varvev1.ConsumerStats) bool {
			return c.GetName() == "stalled" && c.GetCredit() > 0
		})
	})
	proxy.Freeze()
	return proxy.Sever
}

func (t *topic) flood(server *rig.Server) {
	padding, p := make([]byte, stallPad), t.producer()
	_, _ = rand.NewChaCha8([32]byte{}).Read(padding)
	for round := range stallRounds {
		t.sendRound(p, round, stallKeys, padding)
		requireWithinBudget(t.T, server)
	}
}

func requireWithinBudget(t *testing.T, server *rig.Server) {
	t.Helper()
	samples, used := server.Metrics(), 0.0
	for name, value := range samples {
		if strings.HasPrefix(name, "varve_memory_used_bytes{") {
			used += value
		}
	}
	require.Positive(t, used)
	// The rest of the budget is the runtime's, and the bookie's.
	require.LessOrEqual(t, used, float64(brokerMemory)*5/8*2/3)
	heap := samples["go_memstats_heap_inuse_bytes"]
	require.Positive(t, heap)
	require.Less(t, heap, float64(brokerMemory), "the heap also holds what no share counts")
}

// tally counts what a consumer takes and acknowledges in the background.
type tally struct {
	mu     sync.Mutex
	byKey  map[string]int
	inAll  int
	halted sync.WaitGroup
}

func (t *topic) tally(c *client.Consumer) *tally {
	n := &tally{byKey: map[string]int{}}
	t.Cleanup(n.halted.Wait)
	n.halted.Go(func() {
		for d, err := range c.Messages(t.Context()) {
			if err != nil {
				assert.ErrorIs(t, err, context.Canceled)
				return
			}
			n.mu.Lock()
			n.byKey[d.Key]++
			n.inAll++
			n.mu.Unlock()
			assert.NoError(t, c.Ack(d))
		}
	})
	return n
}

func (n *tally) counts() (messages, keys int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.inAll, len(n.byKey)
}
