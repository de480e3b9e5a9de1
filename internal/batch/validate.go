package batch

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// The fields of a message's meta. The last two are set only by Pulsar's clients.
const (
	propertyField, keyField, valueSizeField, eventTimeField = 1, 2, 3, 5
	base64Field, orderingKeyField                           = 6, 7
)

// Validate returns an error unless every reader will be able to unpack b as it was meant, and each
// of its messages is at most maxMessage bytes. It returns the hashes of their keys.
func Validate(ctx context.Context, b *varvev1.Batch, maxMessage int) (Hashes, error) {
	return walk(ctx, b, func(o outline) error {
		switch {
		case o.metaSize-Slack > maxMessage:
			return errTooLarge(o.metaSize, maxMessage)
		case o.contentSize > maxMessage:
			return errTooLarge(o.contentSize, maxMessage)
		case !utf8.Valid(o.key):
			return errors.New("the key is not UTF-8: encode it, for example as base64")
		case o.binaryProperty:
			return errors.New("a property is not UTF-8: encode it, for example as base64")
		case o.eventTime > LastMillis:
			return errors.New("the event time is outside the years 1970 to 9999: carry it in a property")
		}
		return nil
	})
}

// walk allocates nothing for a message: a small batch can expand to 30 million properties.
func walk(ctx context.Context, b *varvev1.Batch, check func(outline) error) (hashes Hashes, err error) {
	count := int(b.GetMessageCount())
	if count < 1 || count > MaxMessages {
		return nil, fmt.Errorf("%w: it claims %d messages, and must hold 1 to %d", ErrMalformed, count, MaxMessages)
	}
	release, err := takeBench(ctx, b)
	if err != nil {
		return nil, err
	}
	defer release()
	payload, err := Decompress(b)
	if err != nil {
		return nil, err
	}
	for i := range count {
		var o outline
		if payload, err = o.read(payload); err == nil {
			err = check(o)
		}
		if err != nil {
			return nil, fmt.Errorf("message %d of %d: %w", i+1, count, err)
		}
		hashes = hashes.add(i, RouteHash(o.key, o.isBase64, o.orderingKey))
	}
	if len(payload) > 0 {
		return nil, fmt.Errorf("%w: %d bytes follow its %d messages", ErrMalformed, len(payload), count)
	}
	return hashes, nil
}

// outline is what a message's meta says, without its properties. It takes no meta that Next or Select would not.
type outline struct {
	metaSize, contentSize int
	key, orderingKey      []byte
	isBase64              bool
	eventTime             uint64
	binaryProperty        bool
}

var errMeta = fmt.Errorf("%w: its meta is garbled, or its value's length is missing or runs past the end", ErrMalformed)

// read reads the message at the start of a payload, and returns what follows it.
func (o *outline) read(payload []byte) (rest []byte, _ error) {
	if len(payload) < 4 || int64(binary.BigEndian.Uint32(payload)) > int64(len(payload)-4) {
		return nil, errMeta
	}
	o.metaSize = int(binary.BigEndian.Uint32(payload))
	meta, rest := payload[4:4+o.metaSize], payload[4+o.metaSize:]
	valueSize, properties := -1, 0
	for len(meta) > 0 {
		var f field
		ok := true
		switch meta = f.read(meta); f.number {
		case 0:
			ok = false
		case propertyField:
			if properties++; properties > MaxProperties {
				return nil, fmt.Errorf("%w: it has more than %d properties", ErrMalformed, MaxProperties)
			}
			ok = f.kind == protowire.BytesType && o.readProperty(f.bytes)
		case keyField:
			o.key, ok = f.bytes, f.kind == protowire.BytesType
		case valueSizeField:
			valueSize, ok = int(int32(f.varint)), f.kind == protowire.VarintType
		case eventTimeField:
			o.eventTime, ok = f.varint, f.kind == protowire.VarintType
		case base64Field:
			o.isBase64 = f.varint != 0
		case orderingKeyField:
			o.orderingKey = f.bytes
		}
		if !ok {
			return nil, errMeta
		}
	}
	if valueSize < 0 || valueSize > len(rest) {
		return nil, errMeta
	}
	o.contentSize += len(o.key) + valueSize
	return rest[valueSize:], nil
}

func (o *outline) readProperty(property []byte) bool {
	const lastField = 2 // its key, and its value
	for len(property) > 0 {
		var f field
		if property = f.read(property); f.number > lastField {
			continue
		}
		if f.number == 0 || f.kind != protowire.BytesType {
			return false
		}
		o.contentSize += len(f.bytes)
		o.binaryProperty = o.binaryProperty || !utf8.Valid(f.bytes)
	}
	return true
}

// field is one field of a protobuf message. Its number is 0 if it is garbled.
type field struct {
	number protowire.Number
	kind   protowire.Type
	bytes  []byte
	varint uint64
}

func (f *field) read(b []byte) (rest []byte) {
	number, kind, n := protowire.ConsumeTag(b)
	if n < 0 {
		return nil
	}
	switch b = b[n:]; kind {
	case protowire.BytesType:
		f.bytes, n = protowire.ConsumeBytes(b)
	case protowire.VarintType:
		f.varint, n = protowire.ConsumeVarint(b)
	case protowire.Fixed32Type, protowire.Fixed64Type:
		n = protowire.ConsumeFieldValue(number, kind, b)
	default:
		n = -1
	}
	if n < 0 {
		return nil
	}
	f.number, f.kind = number, kind
	return b[n:]
}
