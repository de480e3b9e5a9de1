package rpc

import (
	"bytes"
	"fmt"
	"slices"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/pool"
)

// Message is a message with generated encoders.
type Message interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVTUnsafe([]byte) error
}

// Borrowed receives a message into a pooled buffer: pass a *Borrowed to a stream's
// RecvMsg or a connection's Invoke. The message's bytes and strings point into
// that buffer, and must not be used after Release.
type Borrowed struct {
	Message Message
	buf     mem.Buffer
}

// Release returns the buffer to the pool. It is safe if nothing was received.
func (b *Borrowed) Release() {
	if b.buf != nil {
		b.buf.Free()
		b.buf = nil
	}
}

// Frame is a message as it came off the wire, for passing on: give a *Frame to a stream's RecvMsg, and then to SendMsg.
type Frame struct{ data mem.BufferSlice }

// Release gives the frame's memory up. It is safe if nothing was received.
func (f *Frame) Release() {
	f.data.Free()
	f.data = nil
}

// codec speaks ordinary protobuf, with one copy each way. Sending copies the message
// before it returns, so the sender may then reuse its buffers.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	switch m := v.(type) {
	case *Frame:
		m.data.Ref()
		return slices.Clone(m.data), nil
	case Message:
		return encode(m, pool.Buffers)
	case watched:
		return encode(m.message, m.pool)
	case proto.Message:
		b, err := proto.Marshal(m)
		return mem.BufferSlice{mem.SliceBuffer(b)}, err
	}
	return nil, fmt.Errorf("cannot encode a %T", v)
}

func encode(m Message, from mem.BufferPool) (mem.BufferSlice, error) {
	size := m.SizeVT()
	if mem.IsBelowBufferPoolingThreshold(size) {
		b := make([]byte, size)
		_, err := m.MarshalToSizedBufferVT(b)
		return mem.BufferSlice{mem.SliceBuffer(b)}, err
	}
	b := from.Get(size)
	if _, err := m.MarshalToSizedBufferVT(*b); err != nil {
		from.Put(b)
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(b, from)}, nil
}

// Unmarshal lets an ordinary message point into one new buffer, which lives as long
// as any of its bytes or strings do. Clone a small part that is to be kept for long.
func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch m := v.(type) {
	case *Frame:
		data.Ref()
		m.data = slices.Clone(data)
		return nil
	case *screened:
		if m.refusal == nil {
			m.refusal = decodeRequest(data, m.into)
		}
		return nil
	case *Borrowed:
		m.buf = data.MaterializeToBuffer(pool.Buffers)
		return m.Message.UnmarshalVTUnsafe(m.buf.ReadOnlyData())
	case Message:
		return m.UnmarshalVTUnsafe(join(data))
	case proto.Message:
		return proto.Unmarshal(join(data), m)
	}
	return fmt.Errorf("cannot decode into a %T", v)
}

// join is Materialize without first clearing the memory that it is about to fill.
func join(data mem.BufferSlice) []byte {
	parts := make([][]byte, len(data))
	for i, b := range data {
		parts[i] = b.ReadOnlyData()
	}
	return bytes.Join(parts, nil)
}
