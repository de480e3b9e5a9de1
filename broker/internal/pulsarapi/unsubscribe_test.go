package pulsarapi_test

import (
	"sync"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

func TestVarveConsumerUndoesUnsubscribing(t *testing.T) {
	cluster := newFixture(t, varvetest.Config{})
	// takeOver leaves "b" to the subscription in partition 0, which a Pulsar consumer has given up and one of Varve's has used since.
	takeOver := func(f *fixture) (zero, one fixture) {
		f.create(2)
		zero, one = *f, *f
		zero.topic, one.topic = f.topic+"-partition-0", f.topic+"-partition-1"
		require.NoError(f, zero.subscribe(pulsar.ConsumerOptions{}).Unsubscribe())
		zero.send(zero.producer(pulsar.ProducerOptions{}), "a", "b")
		c := f.sdkConsumer(client.ConsumerConfig{})
		require.NoError(f, c.Ack(f.expectNext(c, "a")))
		require.NoError(f, c.Close(f.within()))
		return zero, one
	}
	cluster.run("the backlog stays", func(f *fixture) {
		zero, _ := takeOver(f)
		c, err := f.client.Subscribe(pulsar.ConsumerOptions{Topic: zero.topic, SubscriptionName: "s", SubscriptionInitialPosition: pulsar.SubscriptionPositionLatest})
		require.NoError(f, err)
		require.EqualValues(f, 1, f.stats()[0].GetSubscriptions()[0].GetBacklog())
		require.Equal(f, []string{"b"}, valuesOf(f.receive(c, 1)))
	})
	cluster.run("consumers come together", func(f *fixture) {
		const consumers = 16
		f.create(2)
		zero := *f
		zero.topic += "-partition-0"
		require.NoError(f, zero.subscribe(pulsar.ConsumerOptions{}).Unsubscribe())
		p := zero.producer(pulsar.ProducerOptions{DisableBatching: true})
		var joining sync.WaitGroup
		for range consumers {
			joining.Go(func() {
				_, err := f.client.Subscribe(pulsar.ConsumerOptions{Topic: zero.topic, SubscriptionName: "s", Type: pulsar.Shared})
				if assert.NoError(f, err) {
					_, err = p.Send(f.Context(), &pulsar.ProducerMessage{Payload: []byte("after its subscription")})
					assert.NoError(f, err)
				}
			})
		}
		joining.Wait()
		require.EqualValues(f, consumers, f.stats()[0].GetSubscriptions()[0].GetBacklog())
	})
	cluster.run("the subscription stays", func(f *fixture) {
		_, one := takeOver(f)
		require.NoError(f, one.subscribe(pulsar.ConsumerOptions{}).Unsubscribe())
		left, err := f.Client().Admin().ListSubscriptions(f.within(), &varvev1.ListSubscriptionsRequest{Topic: f.topic})
		require.NoError(f, err)
		require.Len(f, left.GetSubscriptions(), 1)
	})
}
