package grpcapi

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/entry"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// plainResponseBytes keeps a response of plain messages well under the 4 MiB that gRPC clients take by default.
	plainResponseBytes = 1 << 20
	// plainOverhead is about what a plain message costs besides its content, and propertyOverhead what each property does.
	plainOverhead    = 256
	propertyOverhead = 64
)

func fromPlain(m *varvev1.Message) batch.Message {
	out := batch.Message{Key: m.GetKey(), Value: m.GetValue(), Properties: m.GetProperties()}
	if m.GetEventTime() != nil {
		out.EventTime = m.GetEventTime().AsTime()
	}
	return out
}

// checkMessages refuses a request before any of it is stored. They were counted before they were decoded.
func checkMessages(messages []*varvev1.Message, limit int) error {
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
func (s *logService) unpack(ctx context.Context, partition int32, batches []*varvev1.StoredBatch, send func([]*varvev1.StoredMessage) error) error {
	var messages []*varvev1.StoredMessage
	size := 0
	for _, b := range batches {
		taken := timestamppb.New(time.Unix(0, b.GetTimeUnixNano()))
		err := batch.Unpack(ctx, b.GetBatch(), b.GetFirstIndex(), b.GetEndIndex(), s.env.Read, func(index uint32, m batch.Message) error {
			cost := m.Size() + plainOverhead + propertyOverhead*len(m.Properties)
			if size += cost; size > plainResponseBytes && len(messages) > 0 {
				if err := send(messages); err != nil {
					return err
				}
				messages, size = nil, cost
			}
			id := &varvev1.MessageId{Partition: partition, Ledger: b.GetLedger(), Entry: b.GetEntry(), Index: int32(index)}
			messages = append(messages, &varvev1.StoredMessage{Id: id, Time: taken, Message: m.Plain(), Chunk: b.GetBatch().GetChunk(), Origin: b.GetBatch().GetOrigin()})
			return nil
		})
		if errors.Is(err, batch.ErrMalformed) {
			return fault.Damaged(entry.Position{Ledger: b.GetLedger(), Entry: b.GetEntry()}, err)
		} else if err != nil {
			return err
		}
	}
	return send(messages)
}
