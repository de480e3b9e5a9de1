package pulsarapi_test

import (
	"bytes"
	"compress/zlib"
	"maps"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/batch"
	wire "github.com/varve/varve/internal/pulsar"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

// storeCompressed stores one batch, of which only the compressed size is held to the limit.
func (f *fixture) storeCompressed(messages ...batch.Message) {
	f.Helper()
	var payload []byte
	for _, m := range messages {
		payload = batch.Append(payload, &m)
	}
	var compressed bytes.Buffer
	w := zlib.NewWriter(&compressed)
	_, err := w.Write(payload)
	require.NoError(f, err)
	require.NoError(f, w.Close())
	r := f.greet("")
	require.NotNil(f, r.produce(&wire.Produce{}).GetProducing())
	r.put(sending(0, &wire.Envelope{
		BatchSize: new(int32(len(messages))), Codec: wire.CodecOf(varvev1.Compression_COMPRESSION_ZLIB).Enum(), UncompressedSize: new(uint32(len(payload))),
	}, compressed.Bytes()))
	require.NotNil(f, r.next().GetReceipt())
}

// joinParts returns the message that was cut into letters, with the properties that it has gained.
func joinParts(f *fixture, letters []client.Message) batch.Message {
	m := batch.Message{Key: letters[0].Key, Properties: letters[0].Properties}
	for i, letter := range letters {
		require.Subset(f, letter.Properties, map[string]string{
			"varve.chunk.id": letter.Properties["varve.id"], "varve.chunk.index": "0", "varve.chunk.count": "1",
			"varve.chunk.part": strconv.Itoa(i), "varve.chunk.parts": strconv.Itoa(len(letters)),
		})
		m.Value = append(m.Value, letter.Value...)
	}
	if size, err := strconv.Atoi(m.Properties["varve.chunk.properties_size"]); err == nil {
		maps.Copy(m.Properties, movedProperties(f, m.Value[:size]))
		m.Value = m.Value[size:]
	}
	if size, err := strconv.Atoi(m.Properties["varve.chunk.key_size"]); err == nil {
		m.Key, m.Value = string(m.Value[:size]), m.Value[size:]
	}
	require.Equal(f, strconv.Itoa(len(m.Value)), m.Properties["varve.chunk.total_size"])
	return m
}

func movedProperties(f *fixture, encoded []byte) map[string]string {
	var m varvev1.Message
	require.NoError(f, proto.Unmarshal(encoded, &m))
	return m.GetProperties()
}

func TestDeadLetterOverTheSizeLimitIsCutIntoParts(t *testing.T) {
	cluster := newFixture(t, varvetest.Config{MaxMessageSize: chunkLimit})
	large := strings.Repeat("0123456789", 4*chunkLimit)
	for name, want := range map[string]batch.Message{
		"value":    {Key: "k", Value: []byte(large), Properties: map[string]string{"p": "q"}},
		"property": {Key: "k", Value: []byte("v"), Properties: map[string]string{"p": large}},
		"key":      {Key: large, Value: []byte("v"), Properties: map[string]string{"p": "q"}},
	} {
		cluster.run(name, func(f *fixture) {
			f.createWithSettings(&varvev1.SubscriptionSettings{MaxDeliveries: new(int32(1))})
			f.storeCompressed(batch.Message{Value: []byte("before")}, want, batch.Message{Value: []byte("after")})
			c := f.sdkConsumer(client.ConsumerConfig{Type: client.Shared})
			for _, value := range []string{"before", string(want.Value), "after"} {
				require.NoError(f, c.Nack(f.expectNext(c, value)))
			}
			f.awaitBacklog(0)

			f.topic += "-s-DLQ"
			letters, _ := f.readWithSDK()
			require.Equal(f, "before", string(letters[0].Value))
			require.Equal(f, "after", string(letters[len(letters)-1].Value))
			got := joinParts(f, letters[1:len(letters)-1])
			require.True(f, got.Key == want.Key && bytes.Equal(got.Value, want.Value) && got.Properties["p"] == want.Properties["p"])
		})
	}
}
