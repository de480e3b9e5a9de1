package census

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/varve/varve/internal/batch"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// nest returns a length-delimited field.
func nest(number protowire.Number, body ...byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), body)
}

func TestNestingIsBounded(t *testing.T) {
	var list []byte
	for range maxDepth {
		list = nest(1, nest(6, list...)...)
	}
	require.ErrorIs(t, Request(list, &structpb.ListValue{}), ErrGarbled)
}

func TestACensusAllocatesNothing(t *testing.T) {
	for _, m := range []proto.Message{
		&varvev1.ProduceRequest{Sequence: 1, Request: &varvev1.ProduceRequest_Batch{Batch: &varvev1.Batch{MessageCount: 1, Payload: make([]byte, 1<<16)}}},
		&varvev1.ConsumeRequest{Acks: []*varvev1.Selection{{Ledger: 1, Indexes: []uint32{1, 300}}}},
	} {
		b, err := proto.Marshal(m)
		require.NoError(t, err)
		require.Zero(t, testing.AllocsPerRun(100, func() { err = Request(b, m) }))
		require.NoError(t, err)
	}
}

// decoded counts a message as a census would have.
func decoded(m protoreflect.Message, c *census) {
	m.Range(func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case fd.IsMap():
			c.pairs += v.Map().Len()
		case fd.IsList() && wireType(fd.Kind()) != protowire.BytesType:
			c.numbers += v.List().Len()
		case fd.IsList():
			c.items += v.List().Len()
			for i := 0; fd.Message() != nil && i < v.List().Len(); i++ {
				decoded(v.List().Get(i).Message(), c)
			}
		case fd.Message() != nil:
			decoded(v.Message(), c)
		}
		return true
	})
}

// The decoder never finds more than the census did, and the census takes whatever a client can encode.
func FuzzCensus(f *testing.F) {
	messages := []*varvev1.Message{{Key: "k", Properties: map[string]string{"a": "b", "c": ""}}, {}}
	requests := []proto.Message{
		&varvev1.PublishRequest{Topic: "t", Messages: messages},
		&varvev1.ProduceRequest{Request: &varvev1.ProduceRequest_Messages_{Messages: &varvev1.ProduceRequest_Messages{Messages: messages}}},
		&varvev1.ConsumeRequest{Acks: []*varvev1.Selection{{Indexes: []uint32{1, 300}}}, Held: []*varvev1.Selection{{}}},
		&varvev1.UpdatePolicyRequest{Unset: []string{"a", "b"}},
	}
	for i, m := range requests {
		b, err := proto.Marshal(m)
		require.NoError(f, err)
		f.Add(uint8(i), b)
	}
	f.Fuzz(func(t *testing.T, kind uint8, b []byte) {
		m := requests[int(kind)%len(requests)].ProtoReflect().New()
		count := func(b []byte) (census, error) {
			c := census{quota: quotaOf(m.Interface())}
			err := c.take(b, shapeOf(m.Descriptor()), 0)
			return c, err
		}
		if counted, err := count(b); err == nil && m.Interface().(interface{ UnmarshalVTUnsafe([]byte) error }).UnmarshalVTUnsafe(b) == nil {
			var found census
			decoded(m, &found)
			require.LessOrEqual(t, found.items, counted.items)
			require.LessOrEqual(t, found.numbers, counted.numbers)
			require.LessOrEqual(t, found.pairs, counted.pairs)
		}
		if len(b) < batch.MaxProperties && (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(b, m.Interface()) == nil {
			clean, err := proto.Marshal(m.Interface())
			require.NoError(t, err)
			_, err = count(clean)
			require.NoError(t, err)
		}
	})
}
