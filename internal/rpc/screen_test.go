package rpc

import (
	"bytes"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// nest returns a length-delimited field.
func nest(number protowire.Number, body ...byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), body)
}

func decode(b []byte, m proto.Message) error {
	return decodeRequest(mem.BufferSlice{mem.SliceBuffer(b)}, m)
}

func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestEachQuotaIsExactAndCostsOnlyACopy(t *testing.T) {
	times := bytes.Repeat
	properties := func(n int) (b []byte) {
		for i := range n {
			b = append(b, nest(3, nest(1, []byte(strconv.Itoa(i))...)...)...)
		}
		return b
	}
	for name, c := range map[string]struct {
		request proto.Message
		limit   int
		with    func(n int) []byte
	}{
		"published messages": {&varvev1.PublishRequest{}, 65536, func(n int) []byte { return times(nest(2), n) }},
		"produced messages":  {&varvev1.ProduceRequest{}, 65536, func(n int) []byte { return nest(3, times(nest(1), n)...) }},
		"merged messages": {&varvev1.ProduceRequest{}, 65536, func(n int) []byte {
			return append(nest(3, times(nest(1), n-9)...), nest(3, times(nest(1), 9)...)...)
		}},
		"properties of one": {&varvev1.PublishRequest{}, 512, func(n int) []byte { return nest(2, properties(n)...) }},
		"properties of all": {&varvev1.PublishRequest{}, 262144, func(n int) []byte {
			return append(times(nest(2, properties(512)...), n/512), nest(2, properties(n%512)...)...)
		}},
		"selections":       {&varvev1.ConsumeRequest{}, 65536, func(n int) []byte { return slices.Concat(times(nest(2), n-2), nest(4), nest(5)) }},
		"packed indexes":   {&varvev1.ConsumeRequest{}, 1 << 20, func(n int) []byte { return nest(2, nest(3, times([]byte{0x81, 1}, n)...)...) }},
		"unpacked indexes": {&varvev1.ConsumeRequest{}, 1 << 20, func(n int) []byte { return nest(2, times([]byte{3 << 3, 1}, n)...) }},
		"strings":          {&varvev1.UpdatePolicyRequest{}, 4096, func(n int) []byte { return times(nest(3), n) }},
		"a field again":    {&varvev1.ProduceRequest{}, 64, func(n int) []byte { return times(nest(1), n) }},
		"unknown fields":   {&varvev1.LookupRequest{}, 64, func(n int) []byte { return times(nest(99), n) }},
		"admin bytes":      {&varvev1.CreateTopicRequest{}, 256 << 10, func(n int) []byte { return nest(1, make([]byte, n-4)...) }},
		"ack bytes":        {&varvev1.ConsumeRequest{}, 4 << 20, func(n int) []byte { return nest(99, make([]byte, n-6)...) }},
		"a foreign type":   {&structpb.ListValue{}, 4096, func(n int) []byte { return times(nest(1), n) }},
	} {
		require.NoError(t, decode(c.with(c.limit), proto.Clone(c.request)), name)
		over := c.with(c.limit + 1)
		var err error
		spent := allocatedBy(func() { err = decode(over, c.request) })
		require.Equal(t, codes.InvalidArgument, status.Code(err), name)
		require.ErrorContains(t, err, "limit of "+strconv.Itoa(c.limit), name)
		require.Less(t, spent, len(over)+64<<10, name)
		require.Zero(t, proto.Size(c.request), name)
	}
}
