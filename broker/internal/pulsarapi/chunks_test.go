package pulsarapi_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	wire "github.com/varve/varve/internal/pulsar"
	"github.com/varve/varve/offload"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

const chunkLimit = 64 << 10

var sdkTypes = []client.SubscriptionType{client.Exclusive, client.Failover, client.Shared, client.KeyShared}

// sendChunked has the real client send a message that takes several chunks, compressed or not.
func (f *fixture) sendChunked(compression pulsar.CompressionType, properties map[string]string) client.Message {
	f.Helper()
	random := make([]byte, 3*chunkLimit)
	_, _ = rand.NewChaCha8([32]byte{byte(compression)}).Read(random)
	m := client.Message{Key: fmt.Sprint("key", compression), Value: hex.AppendEncode(nil, random), Properties: properties, EventTime: time.UnixMilli(1234).UTC()}
	p := f.producer(pulsar.ProducerOptions{DisableBatching: true, EnableChunking: true, CompressionType: compression})
	defer p.Close()
	_, err := p.Send(f.within(), &pulsar.ProducerMessage{Key: m.Key, Payload: bytes.Clone(m.Value), Properties: properties, EventTime: m.EventTime})
	require.NoError(f, err)
	return m
}

// storeChunks stores entries such as "a1x": of message a, which has three chunks, the second, whose value is x. "-x" is a whole message.
func (f *fixture) storeChunks(text string) {
	f.Helper()
	r := f.greet("")
	require.NotNil(f, r.produce(&wire.Produce{}).GetProducing())
	for word := range strings.FieldsSeq(text) {
		envelope := &wire.Envelope{}
		if word[0] != '-' {
			envelope = &wire.Envelope{
				Key: new(word[:1]), ChunkedId: new(word[:1]), ChunkIndex: new(int32(word[1] - '0')), ChunkCount: new(int32(3)), ChunkedSize: new(int32(3)),
				UncompressedSize: new(uint32(3)),
			}
		}
		r.put(sending(0, envelope, []byte(word[len(word)-1:])))
		require.NotNil(f, r.next().GetReceipt())
	}
}

func (f *fixture) sdkConsumer(cfg client.ConsumerConfig) *client.Consumer {
	f.Helper()
	cfg.Subscription = "s"
	c, err := f.Client().NewConsumer(f.within(), f.topic, cfg)
	require.NoError(f, err)
	f.Cleanup(func() { _ = c.Close(context.WithoutCancel(f.Context())) })
	return c
}

func (f *fixture) expectNext(c *client.Consumer, value string) client.Delivery {
	f.Helper()
	d, err := c.Next(f.within())
	require.NoError(f, err)
	require.Equal(f, value, string(d.Value))
	return d
}

func (f *fixture) requireFlushedBacklog(c *client.Consumer, want int64) {
	f.Helper()
	require.NoError(f, c.Flush(f.within()))
	require.Equal(f, want, f.stats()[0].GetSubscriptions()[0].GetBacklog())
}

func (f *fixture) createWithSettings(s *varvev1.SubscriptionSettings) {
	f.Helper()
	_, err := f.Client().Admin().CreateSubscription(f.within(), &varvev1.CreateSubscriptionRequest{Topic: f.topic, Subscription: "s", Settings: s})
	require.NoError(f, err)
}

func TestReadersJoinChunks(t *testing.T) {
	f := newFixture(t, varvetest.Config{MaxMessageSize: chunkLimit})
	var want []client.Message
	for _, compression := range []pulsar.CompressionType{pulsar.NoCompression, pulsar.LZ4, pulsar.ZLib, pulsar.ZSTD} {
		want = append(want, f.sendChunked(compression, map[string]string{"p": "q"}))
	}
	f.storeChunks("d0d a0o a1o b0p a0x")
	f.unload() // so that a message spans two ledgers
	f.storeChunks("-m b1q a1y a1y a2z b2r b2r")
	want = append(want, client.Message{Value: []byte("m")}, client.Message{Key: "a", Value: []byte("xyz")}, client.Message{Key: "b", Value: []byte("pqr")})
	got, ids := f.readWithSDK()
	require.Equal(t, want, got)

	for _, err := range f.Client().Admin().RunOffload(f.within(), &varvev1.RunOffloadRequest{Topic: f.topic, Wait: true}) {
		require.NoError(t, err)
	}
	stores, err := f.Client().Admin().ListStores(f.within(), &varvev1.ListStoresRequest{})
	require.NoError(t, err)
	history, err := offload.OpenHistory(f.within(), stores.GetStores()[0].GetUrl(), offload.HistoryConfig{})
	require.NoError(t, err)
	defer history.Close()

	for i, id := range ids {
		r, err := f.Client().NewReader(f.within(), f.topic, client.ReaderConfig{From: client.AtID(id)})
		require.NoError(t, err)
		var live, cold []client.Message
		for m, err := range r.Messages(f.within()) {
			require.NoError(t, err)
			live = append(live, m.Message)
		}
		require.NoError(t, r.Close())
		require.Equal(t, want[i:], live)
		for m, err := range history.Read(f.within(), f.topic, 0, offload.Range{From: new(offload.MessageID(id))}) {
			require.NoError(t, err)
			require.Equal(t, ids[i+len(cold)], client.MessageID(m.ID))
			cold = append(cold, client.Message{Key: m.Key, Value: m.Value, Properties: m.Properties, EventTime: m.EventTime})
		}
		require.Equal(t, want[i:], cold)
	}
}

func TestConsumersJoinChunks(t *testing.T) {
	cluster := newFixture(t, varvetest.Config{MaxMessageSize: chunkLimit})
	for _, kind := range sdkTypes {
		cluster.run(kind.String()+" with a queue of 1", func(f *fixture) {
			f.createWithSettings(&varvev1.SubscriptionSettings{RetryDelayMillis: new(int64(1))})
			c := f.sdkConsumer(client.ConsumerConfig{Type: kind, QueueSize: 1})
			want := f.sendChunked(pulsar.ZSTD, nil)
			require.NoError(f, c.Nack(f.expectNext(c, string(want.Value))))
			d := f.expectNext(c, string(want.Value))
			require.Equal(f, want, d.Message)
			require.Equal(f, 1, d.Redeliveries)
			require.NoError(f, c.Ack(d))
			f.requireFlushedBacklog(c, 0)

			f.storeChunks("a0o a1o b0p a0x b1q a1y a1y a2z a2z b2r")
			require.NoError(f, c.Ack(f.expectNext(c, "xyz")))
			require.NoError(f, c.Ack(f.expectNext(c, "pqr")))
			f.requireFlushedBacklog(c, 0)
		})
		cluster.run(kind.String()+" across a move", func(f *fixture) {
			c := f.sdkConsumer(client.ConsumerConfig{Type: kind})
			f.storeChunks("a0x b0p a1y a2z")
			held := f.expectNext(c, "xyz")
			f.unload()
			f.storeChunks("b1q b2r")
			require.NoError(f, c.Ack(f.expectNext(c, "pqr")))
			f.requireFlushedBacklog(c, 3)
			require.NoError(f, c.Ack(held))
			f.requireFlushedBacklog(c, 0)
		})
		cluster.run(kind.String()+" is taken over", func(f *fixture) {
			c := f.sdkConsumer(client.ConsumerConfig{Type: kind})
			f.storeChunks("a0x a1y -m")
			require.NoError(f, c.Ack(f.expectNext(c, "m")))
			require.NoError(f, c.Close(f.within()))
			c = f.sdkConsumer(client.ConsumerConfig{Type: kind})
			f.storeChunks("a2z")
			require.NoError(f, c.Ack(f.expectNext(c, "xyz")))
			f.requireFlushedBacklog(c, 0)
		})
	}
	cluster.run("cumulative", func(f *fixture) {
		c := f.sdkConsumer(client.ConsumerConfig{})
		f.storeChunks("-k a0x -l b0p a1y -m a2z -n")
		f.expectNext(c, "k")
		f.expectNext(c, "l")
		m := f.expectNext(c, "m")
		f.expectNext(c, "xyz")
		n := f.expectNext(c, "n")
		require.NoError(f, c.AckThrough(m))
		f.requireFlushedBacklog(c, 5)
		require.NoError(f, c.AckThrough(n))
		f.requireFlushedBacklog(c, 1)
		f.storeChunks("b1q b2r")
		require.NoError(f, c.AckThrough(f.expectNext(c, "pqr")))
		f.requireFlushedBacklog(c, 0)
	})
	cluster.run("seek", func(f *fixture) {
		c := f.sdkConsumer(client.ConsumerConfig{})
		f.storeChunks("a0x -m a1y a2z")
		f.expectNext(c, "m")
		d := f.expectNext(c, "xyz")
		_, err := f.Client().Admin().SeekSubscription(f.within(), &varvev1.SeekSubscriptionRequest{Topic: f.topic, Subscription: "s", To: client.AtID(d.ID).Proto()})
		require.NoError(f, err)
		require.Equal(f, d.ID, f.expectNext(c, "xyz").ID)
	})
	cluster.run("a failed producer", func(f *fixture) {
		f.storeChunks("a0x b0p a1y -m b1q b2r")
		c := f.sdkConsumer(client.ConsumerConfig{ChunkTimeout: 500 * time.Millisecond})
		require.NoError(f, c.Ack(f.expectNext(c, "m")))
		f.awaitBacklog(3) // b is overdue too, but only because the application is slow
		require.NoError(f, c.Ack(f.expectNext(c, "pqr")))
		f.requireFlushedBacklog(c, 0)
		f.storeChunks("a2z")
		f.expectNext(c, "xyz")
	})
	cluster.run("shared between workers", func(f *fixture) {
		f.create(2)
		const messages = 12
		got := make(chan client.Delivery, 2*messages)
		for range 2 {
			c := f.sdkConsumer(client.ConsumerConfig{Type: client.Shared, QueueSize: 2})
			for range 2 {
				go func() {
					for d, err := range c.Messages(f.Context()) {
						if err == nil && c.Ack(d) == nil {
							got <- d
						}
					}
				}()
			}
		}
		want := map[string][]byte{}
		for i := range messages {
			m := f.sendChunked(pulsar.CompressionType(i%4), nil)
			want[m.Key] = m.Value
		}
		f.awaitBacklog(0)
		f.await("each message once", func() bool { return len(got) == messages })
		for range messages {
			d := <-got
			require.True(f, bytes.Equal(want[d.Key], d.Value))
		}
	})
	cluster.run("chunks follow their last to the dead letters", func(f *fixture) {
		f.createWithSettings(&varvev1.SubscriptionSettings{MaxDeliveries: new(int32(1))})
		f.storeChunks("a0x a1y a2z")
		r := f.greet("")
		r.attach(&wire.Subscribe{Type: wire.Subscribe_TYPE_SHARED.Enum()}, 3)
		r.entries(2)
		r.tell(&wire.Command_Redeliver{Redeliver: &wire.Redeliver{Messages: []*wire.Id{r.next().GetDelivery().GetMessage()}}})
		f.awaitBacklog(2)
		require.NoError(f, r.Close())
		f.await("its leaving", func() bool { return len(f.stats()[0].GetSubscriptions()[0].GetConsumers()) == 0 })
		c := f.sdkConsumer(client.ConsumerConfig{Type: client.Shared, ChunkTimeout: 100 * time.Millisecond})
		go func() { _, _ = c.Next(f.Context()) }()
		f.awaitBacklog(0)
		f.topic += "-s-DLQ"
		letters, _ := f.readWithSDK()
		require.Equal(f, "xyz", string(joinLetters(f, letters, nil)))
	})
	cluster.run("too large", func(f *fixture) {
		r := f.greet("")
		require.NotNil(f, r.produce(&wire.Produce{}).GetProducing())
		r.put(sending(0, &wire.Envelope{ChunkedId: new("a"), ChunkIndex: new(int32(1)), ChunkCount: new(int32(2)), ChunkedSize: new(int32(1 << 30))}, nil))
		c := f.sdkConsumer(client.ConsumerConfig{})
		_, err := c.Next(f.within())
		require.ErrorIs(f, err, client.ErrMessageTooLarge)
		require.ErrorContains(f, err, "64 MiB")
		f.requireFlushedBacklog(c, 1)
	})
	for _, count := range []int{1, 512} {
		cluster.run(fmt.Sprint("dead letters with ", count, " properties"), func(f *fixture) {
			f.createWithSettings(&varvev1.SubscriptionSettings{MaxDeliveries: new(int32(1))})
			properties := map[string]string{}
			for i := range count {
				properties[fmt.Sprint(i)] = "v"
			}
			want, c := f.sendChunked(pulsar.NoCompression, properties), f.sdkConsumer(client.ConsumerConfig{Type: client.Shared})
			require.NoError(f, c.Nack(f.expectNext(c, string(want.Value))))
			f.awaitBacklog(0)
			f.topic += "-s-DLQ"
			letters, _ := f.readWithSDK()
			require.Equal(f, want.Value, joinLetters(f, letters, properties))
		})
	}
}

// joinLetters follows the manual.
func joinLetters(f *fixture, letters []client.Message, properties map[string]string) []byte {
	number := func(m client.Message, name string) int {
		n, err := strconv.Atoi(m.Properties["varve.chunk."+name])
		require.NoError(f, err, name)
		return n
	}
	chunks := make([][]byte, number(letters[0], "count"))
	for _, m := range letters {
		i := number(m, "index")
		if chunks[i] = append(chunks[i], m.Value...); number(m, "part")+1 < number(m, "parts") {
			continue
		}
		own := m.Properties
		if _, moved := own["varve.chunk.properties_size"]; moved {
			size := number(m, "properties_size")
			own = movedProperties(f, chunks[i][:size])
			chunks[i] = chunks[i][size:]
		}
		require.Subset(f, own, properties)
	}
	value := bytes.Join(chunks, nil)
	require.Len(f, value, number(letters[0], "total_size"))
	return value
}
