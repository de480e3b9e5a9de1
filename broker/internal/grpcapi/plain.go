package grpcapi

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/batch"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// plainResponseBytes keeps a response of plain messages well under the 4 MiB that gRPC clients take by default.
	plainResponseBytes = 1 << 20
	// plainOverhead is about what a plain message costs besides its content.
	plainOverhead = 256
)

func fromPlain(m *varvev1.Message) batch.Message {
	out := batch.Message{Key: m.GetKey(), Value: m.GetValue(), Properties: m.GetProperties()}
	if m.GetEventTime() != nil {
		out.EventTime = m.GetEventTime().AsTime()
	}
	return out
}

// checkMessages refuses a request before any of it is stored.
func checkMessages(messages []*varvev1.Message, limit int) error {
	if len(messages) > batch.MaxMessages {
		return fault.New(fault.Invalid, "%d messages are more than the limit of %d in a request: send several requests", len(messages), batch.MaxMessages)
	}
	for i, plain := range messages {
		m := fromPlain(plain)
		if err := m.CheckWithin(limit); err != nil {
			return fault.New(fault.Invalid, "message %d of %d: %w", i+1, len(messages), err)
		}
	}
	return nil
}

// pack puts checked messages into as few batches as the limits allow.
func pack(messages []*varvev1.Message, limit int) []*varvev1.Batch {
	var batches []*varvev1.Batch
	b := &varvev1.Batch{}
	for _, plain := range messages {
		m := fromPlain(plain)
		before := len(b.Payload)
		b.Payload = batch.Append(b.Payload, &m)
		if before > 0 && (len(b.Payload) > limit+batch.Slack || b.MessageCount == batch.MaxMessages) {
			b.Payload = b.Payload[:before]
			b = &varvev1.Batch{Payload: batch.Append(nil, &m)}
		}
		if b.MessageCount++; b.MessageCount == 1 {
			batches = append(batches, b)
		}
	}
	return batches
}

// unpack hands the selected messages of stored batches to send, some at a time.
func unpack(partition int32, batches []*varvev1.StoredBatch, send func([]*varvev1.StoredMessage) error) error {
	var messages []*varvev1.StoredMessage
	size := 0
	for _, b := range batches {
		payload, err := batch.Decompress(b.GetBatch())
		taken := timestamppb.New(time.Unix(0, b.GetTimeUnixNano()))
		for index := uint32(0); err == nil && index < b.GetEndIndex(); index++ {
			var m batch.Message
			if m, payload, err = batch.Next(payload); err != nil || index < b.GetFirstIndex() {
				continue
			}
			if size += m.Size() + plainOverhead; size > plainResponseBytes && len(messages) > 0 {
				if err := send(messages); err != nil {
					return err
				}
				messages, size = nil, m.Size()+plainOverhead
			}
			id := &varvev1.MessageId{Partition: partition, Ledger: b.GetLedger(), Entry: b.GetEntry(), Index: int32(index)}
			messages = append(messages, &varvev1.StoredMessage{Id: id, Time: taken, Message: toPlain(&m)})
		}
		if err != nil {
			return fault.New(fault.DataLoss, "entry %d of ledger %d: %w", b.GetEntry(), b.GetLedger(), err)
		}
	}
	return send(messages)
}

func toPlain(m *batch.Message) *varvev1.Message {
	plain := &varvev1.Message{Key: m.Key, Value: m.Value, Properties: m.Properties}
	if !m.EventTime.IsZero() {
		plain.EventTime = timestamppb.New(m.EventTime)
	}
	return plain
}
