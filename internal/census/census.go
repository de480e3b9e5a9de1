// Package census counts what an encoded protobuf message holds before it is decoded, and refuses one that holds too much.
package census

import (
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// quota is what a request may hold, all its parts together. Two bytes on the wire can decode
// to a hundred, so its size alone bounds little.
type quota struct {
	bytes   int
	items   int // messages, strings and byte strings in lists
	numbers int // in lists
	pairs   int // in maps
}

var (
	smallQuota   = quota{bytes: 256 << 10, items: 4096, numbers: 4096, pairs: 4096}
	publishQuota = quota{bytes: entry.MaxFrame, items: batch.MaxMessages, pairs: 1 << 18}
	ackQuota     = quota{bytes: 4 << 20, items: 1 << 16, numbers: 1 << 20}
	// foreignQuota has room for the largest acknowledgement or envelope that Pulsar's clients send.
	foreignQuota = quota{items: 1 << 14, numbers: 1 << 16}
)

// CheckSize returns an error if a client's request of that type may not be so large.
func CheckSize(size int, request proto.Message) error {
	if limit := quotaOf(request).bytes; size > limit {
		return fmt.Errorf("a request of %d bytes is over the limit of %d for its kind: send less at a time", size, limit)
	}
	return nil
}

// Request returns an error if the bytes are no well-formed request of that type, or would decode to too much.
func Request(b []byte, request proto.Message) error { return quotaOf(request).check(b, request) }

// Foreign is Request for a message of another protocol, whose size the caller has bounded.
func Foreign(b []byte, m proto.Message) error { return foreignQuota.check(b, m) }

func (q *quota) check(b []byte, m proto.Message) error {
	c := census{quota: q}
	return c.take(b, shapeOf(m.ProtoReflect().Descriptor()), 0)
}

// quotaOf gives the small quota to every request that is not named, so that none is ever without.
func quotaOf(request protoreflect.ProtoMessage) *quota {
	switch request.(type) {
	case *varvev1.ProduceRequest, *varvev1.PublishRequest, *wire.ReplicateRequest:
		return &publishQuota
	case *varvev1.ConsumeRequest:
		return &ackQuota
	}
	return &smallQuota
}

const (
	// maxSingles bounds a message's fields that are in no list or map. One may come again and again, and unknown ones are kept.
	maxSingles = 64
	maxDepth   = 16
)

// shape is what a census needs of a message's descriptor, by field number.
type shape map[protowire.Number]*field

type field struct {
	name        protoreflect.Name
	wire        protowire.Type // of one value
	list, isMap bool
	inner       shape // nil unless it holds messages
}

var shapes sync.Map // protoreflect.MessageDescriptor to shape

func shapeOf(d protoreflect.MessageDescriptor) shape {
	known, ok := shapes.Load(d)
	if !ok {
		known, _ = shapes.LoadOrStore(d, newShape(d, map[protoreflect.FullName]shape{}))
	}
	return known.(shape)
}

func newShape(d protoreflect.MessageDescriptor, begun map[protoreflect.FullName]shape) shape {
	if s, ok := begun[d.FullName()]; ok {
		return s
	}
	s := shape{}
	begun[d.FullName()] = s
	for i := range d.Fields().Len() {
		fd := d.Fields().Get(i)
		f := &field{name: fd.Name(), wire: wireType(fd.Kind()), list: fd.IsList(), isMap: fd.IsMap()}
		if fd.Message() != nil {
			f.inner = newShape(fd.Message(), begun)
		}
		s[fd.Number()] = f
	}
	return s
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	default:
		return protowire.VarintType
	}
}

// census counts what a request's bytes would decode to, and allocates nothing. The generated decoders
// are lenient, so it refuses whatever is not well formed: they might find in it what was not counted.
type census struct {
	quota                 *quota
	items, numbers, pairs int
}

// ErrGarbled is the error for bytes that are no message of the type.
var ErrGarbled = errors.New("the request is not well-formed protobuf of the method's type: generate the client from this version's .proto files")

func (c *census) take(b []byte, s shape, depth int) error {
	if depth > maxDepth {
		return ErrGarbled
	}
	singles, pairs := 0, 0
	for len(b) > 0 {
		number, wire, n := protowire.ConsumeTag(b)
		if n < 0 || wire == protowire.StartGroupType {
			return ErrGarbled
		}
		b = b[n:]
		var body []byte
		if wire == protowire.BytesType {
			body, n = protowire.ConsumeBytes(b)
		} else {
			n = protowire.ConsumeFieldValue(number, wire, b)
		}
		if n < 0 {
			return ErrGarbled
		}
		b = b[n:]

		f := s[number]
		var err error
		switch {
		case f != nil && f.list:
			err = c.countList(f, wire, body)
		case f != nil && wire != f.wire:
			err = ErrGarbled
		case f != nil && f.isMap:
			pairs++
			err = c.countPair(f, pairs)
		default:
			if singles++; singles > maxSingles {
				err = fmt.Errorf("a part of the request has more than the limit of %d fields outside its lists: send each field once", maxSingles)
			}
		}
		if err == nil && f != nil && f.inner != nil {
			err = c.take(body, f.inner, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *census) countList(f *field, wire protowire.Type, body []byte) error {
	switch {
	case wire == protowire.BytesType && f.wire == protowire.BytesType:
		if c.items++; c.items > c.quota.items {
			return errTooMany(f, c.quota.items)
		}
		return nil
	case wire == f.wire:
		c.numbers++
	case wire != protowire.BytesType:
		return ErrGarbled
	case f.wire == protowire.Fixed32Type && len(body)%4 == 0:
		c.numbers += len(body) / 4
	case f.wire == protowire.Fixed64Type && len(body)%8 == 0:
		c.numbers += len(body) / 8
	case f.wire == protowire.VarintType && (len(body) == 0 || body[len(body)-1] < 0x80):
		for _, b := range body {
			c.numbers += int(^b >> 7) // a varint ends with the first byte whose top bit is clear
		}
	default:
		return ErrGarbled
	}
	if c.numbers > c.quota.numbers {
		return errTooMany(f, c.quota.numbers)
	}
	return nil
}

func (c *census) countPair(f *field, inMessage int) error {
	if inMessage > batch.MaxProperties {
		return fmt.Errorf("a message has more %s than the limit of %d: move some into the value", f.name, batch.MaxProperties)
	}
	if c.pairs++; c.pairs > c.quota.pairs {
		return errTooMany(f, c.quota.pairs)
	}
	return nil
}

func errTooMany(f *field, limit int) error {
	return fmt.Errorf("there are more %s than the limit of %d in a request: send several requests", f.name, limit)
}
