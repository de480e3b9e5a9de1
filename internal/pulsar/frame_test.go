package pulsar_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/census"
	"github.com/varve/varve/internal/pulsar"
)

func FuzzFrame(f *testing.F) {
	f.Add(pulsar.AppendFrame(nil, &pulsar.Command_Ack{Ack: &pulsar.Ack{Messages: []*pulsar.Id{{Ledger: new(int64(-1)), Unacked: []uint64{1 << 63}}}}})[4:])
	f.Add(slices.Concat(pulsar.AppendHead(nil, &pulsar.Command_Send{Send: &pulsar.Send{}}, []byte("envelope"), []byte("payload"))[4:], []byte("envelopepayload")))
	f.Fuzz(func(t *testing.T, frame []byte) {
		command, rest, err := pulsar.ParseFrame(frame)
		if err != nil {
			require.ErrorIs(t, err, pulsar.ErrMalformed)
			return
		}
		if body, known := command.GetBody().(pulsar.Body); known {
			again, _, err := pulsar.ParseFrame(pulsar.AppendFrame(nil, body)[4:])
			require.NoError(t, err)
			require.IsType(t, body, again.GetBody())
		}
		if sent, envelopeSize, err := pulsar.ParseSent(rest); err == nil {
			require.LessOrEqual(t, envelopeSize, len(sent))
		}
	})
}

// What a broker takes from a producer, it can hand to any reader.
func FuzzEnvelope(f *testing.F) {
	payload := batch.Append(nil, &batch.Message{Key: "k", Value: []byte("v")})
	for _, e := range []*pulsar.Envelope{
		{Key: new("k"), Properties: []*pulsar.Property{{Key: new("a")}}}, {BatchSize: new(int32(1))}, {BatchSize: new(int32(3)), EncryptionKeys: [][]byte{{}}},
		{ChunkCount: new(int32(2)), Codec: pulsar.Codec_CODEC_LZ4.Enum()}, {Codec: pulsar.Codec_CODEC_SNAPPY.Enum(), UncompressedSize: new(uint32(5))},
	} {
		e.Producer, e.Sequence, e.PublishMillis = new("p"), new(uint64(1)), new(uint64(1))
		encoded, _ := e.MarshalVT()
		f.Add(encoded, payload)
	}
	f.Fuzz(func(t *testing.T, encoded, payload []byte) {
		var e pulsar.Envelope
		if census.Foreign(encoded, &e) != nil || e.UnmarshalVT(encoded) != nil || e.Check() != nil || e.GetUncompressedSize() > 1<<20 {
			return
		}
		b := e.Batch(payload)
		if _, err := batch.HashKeys(t.Context(), b); err != nil {
			require.True(t, e.Packed(), "the broker would not have looked at this payload: %v", err)
			return
		}
		rest, err := batch.Decompress(b)
		for i := 0; err == nil && i < e.Messages(); i++ {
			_, rest, err = batch.Next(rest)
		}
		require.NoError(t, err)
		require.Empty(t, rest)
	})
}

func TestNames(t *testing.T) {
	for given, want := range map[string]string{
		"t": "persistent://public/default/t", "persistent://a/b/c-partition-12": "persistent://a/b/c-partition-12",
	} {
		name, err := pulsar.ParseName(given)
		require.NoError(t, err)
		require.Equal(t, want, name.String())
	}
	for given, partition := range map[string]int{"t-partition-0": 0, "t-partition-01": pulsar.Whole, "t-partition--1": pulsar.Whole, "t-partition-0-s-DLQ": pulsar.Whole} {
		name, err := pulsar.ParseName(given)
		require.NoError(t, err)
		require.Equal(t, partition, name.Partition, given)
	}
}
