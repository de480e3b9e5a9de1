// Package batch packs messages into an entry's payload and unpacks them. The layout
// is that of a Pulsar batch, so that Pulsar's clients and ours read each other's
// messages as stored. For each message:
//
//	u32, big-endian   length of the meta
//	meta              wire.MessageMeta: properties, key, length of the value, event time
//	value
//
// The payload may then be compressed as a whole.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Limits of a batch.
const (
	// MaxMessages is the most messages in a batch.
	MaxMessages = 1 << 16
	// MaxUncompressed is the largest size of a payload once decompressed.
	MaxUncompressed = 64 << 20
	// Slack is how much larger than the message size limit a payload may be, so
	// that the largest message fits with its meta.
	Slack = 8 << 10
	// MaxProperties is the most properties of a message. Their framing fits in Slack.
	MaxProperties = 512
	// Window is the most batches that a named producer may have awaiting receipts in a partition.
	Window = 64
)

// LastMillis is the end of the year 9999, and the latest time that a message can have or wait for.
const LastMillis = 253_402_300_799_999

// EncryptedProperty marks, for readers that are not Pulsar's, the messages of an encrypted entry.
const EncryptedProperty = "varve.encrypted"

// ErrMalformed is wrapped by every error that says a batch cannot be unpacked.
var ErrMalformed = errors.New("malformed batch")

// Message is one message of a batch.
type Message struct {
	Key        string
	Value      []byte
	Properties map[string]string
	EventTime  time.Time // zero if there is none
}

// Plain returns the message as the gRPC API has it, in the same memory.
func (m *Message) Plain() *varvev1.Message {
	plain := &varvev1.Message{Key: m.Key, Value: m.Value, Properties: m.Properties}
	if !m.EventTime.IsZero() {
		plain.EventTime = timestamppb.New(m.EventTime)
	}
	return plain
}

// Size returns what counts against the message size limit.
func (m *Message) Size() int {
	n := len(m.Key) + len(m.Value)
	for k, v := range m.Properties {
		n += len(k) + len(v)
	}
	return n
}

// Check returns an error if the message cannot be stored as it is. Its size is not checked.
func (m *Message) Check() error {
	if !utf8.ValidString(m.Key) {
		return errors.New("the key is not UTF-8: encode it, for example as base64")
	}
	if len(m.Properties) > MaxProperties {
		return fmt.Errorf("%d properties are more than the limit of %d: move some into the value", len(m.Properties), MaxProperties)
	}
	for k, v := range m.Properties {
		if !utf8.ValidString(k) || !utf8.ValidString(v) {
			return fmt.Errorf("property %.40q is not UTF-8: encode it, for example as base64", k)
		}
	}
	if !m.EventTime.IsZero() && (m.EventTime.UnixMilli() < 0 || m.EventTime.Year() > 9999) {
		return fmt.Errorf("event time %v is outside the years 1970 to 9999: carry it in a property", m.EventTime)
	}
	return nil
}

// Append appends a message to an uncompressed payload.
func Append(payload []byte, m *Message) []byte {
	return append(appendHead(payload, m, len(m.Value), len(m.Value)), m.Value...)
}

// AppendHead appends all of a message but its value, which has the given size.
func AppendHead(payload []byte, m *Message, size int) []byte { return appendHead(payload, m, size, 0) }

func appendHead(payload []byte, m *Message, length, room int) []byte {
	valueSize := int32(length)
	meta := wire.MessageMeta{ValueSize: &valueSize}
	if m.Key != "" {
		meta.Key = &m.Key
	}
	var eventTime uint64
	if !m.EventTime.IsZero() {
		eventTime = uint64(m.EventTime.UnixMilli())
		meta.EventTime = &eventTime
	}
	if len(m.Properties) > 0 {
		meta.Properties = sortedProperties(m.Properties)
	}
	size := meta.SizeVT()
	payload = slices.Grow(payload, 4+size+room)
	payload = binary.BigEndian.AppendUint32(payload, uint32(size))
	end := len(payload) + size
	_, _ = meta.MarshalToSizedBufferVT(payload[len(payload):end]) // fails for no MessageMeta
	return payload[:end]
}

func sortedProperties(properties map[string]string) []*wire.MessageMeta_Property {
	list := make([]*wire.MessageMeta_Property, 0, len(properties))
	for _, k := range slices.Sorted(maps.Keys(properties)) {
		list = append(list, &wire.MessageMeta_Property{Key: new(k), Value: new(properties[k])})
	}
	return list
}

// Next unpacks the message at the start of an uncompressed payload, and returns what
// follows it. Only the message's Value shares the payload's memory.
func Next(payload []byte) (m Message, rest []byte, err error) {
	var meta wire.MessageMeta
	if m.Value, rest, err = split(payload, &meta); err != nil {
		return Message{}, nil, err
	}
	m.Key = text(meta.GetKey())
	if meta.EventTime != nil && meta.GetEventTime() <= LastMillis {
		m.EventTime = time.UnixMilli(int64(meta.GetEventTime())).UTC()
	}
	if len(meta.Properties) > 0 {
		m.Properties = make(map[string]string, len(meta.Properties))
		for _, p := range meta.Properties {
			m.Properties[text(p.GetKey())] = text(p.GetValue())
		}
	}
	return m, rest, nil
}

// text copies a string. One from a Pulsar producer may be no UTF-8, which our API cannot carry.
func text(s string) string {
	if utf8.ValidString(s) {
		return strings.Clone(s)
	}
	return strings.ToValidUTF8(s, string(utf8.RuneError))
}

// split leaves meta's strings pointing into the payload.
func split(payload []byte, meta *wire.MessageMeta) (value, rest []byte, err error) {
	if len(payload) < 4 || int64(binary.BigEndian.Uint32(payload)) > int64(len(payload)-4) {
		return nil, nil, fmt.Errorf("%w: it ends inside a message's meta", ErrMalformed)
	}
	end := 4 + int(binary.BigEndian.Uint32(payload))
	if tooManyProperties(payload[4:end]) {
		return nil, nil, fmt.Errorf("%w: a message's meta is garbled or has more than %d properties", ErrMalformed, MaxProperties)
	}
	if err := meta.UnmarshalVTUnsafe(payload[4:end]); err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	rest = payload[end:]
	size := int(meta.GetValueSize())
	if meta.ValueSize == nil || size < 0 || size > len(rest) {
		return nil, nil, fmt.Errorf("%w: a value's length is missing or runs past the end", ErrMalformed)
	}
	return rest[:size:size], rest[size:], nil
}

// tooManyProperties looks before decoding, since two bytes of meta decode to a hundred.
func tooManyProperties(meta []byte) bool {
	if len(meta) <= 2*MaxProperties {
		return false
	}
	count := 0
	for len(meta) > 0 && count <= MaxProperties {
		field, _, n := protowire.ConsumeField(meta)
		if n < 0 {
			return true // the decoder is more lenient, and might find any number
		}
		if meta = meta[n:]; field == propertyField {
			count++
		}
	}
	return count > MaxProperties
}

func errTooLarge(size, limit int) error {
	return fmt.Errorf("%d bytes are more than the limit of %d: split the message, or raise the broker's --max-message-size", size, limit)
}

// CheckWithin is Check, and also holds the message to a size limit.
func (m *Message) CheckWithin(limit int) error {
	if size := m.Size(); size > limit {
		return errTooLarge(size, limit)
	}
	return m.Check()
}
