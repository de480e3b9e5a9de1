package partition

import (
	"context"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/census"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/pulsar"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// draft is an entry that has yet to be checked and framed.
type draft struct {
	meta        wire.EntryMeta
	messages    int
	payload     []byte
	delayMillis int64 // from when it is framed
	deduplicate bool

	// unpacked is what readers will have to unpack, and nil if that cannot fail.
	unpacked   *varvev1.Batch
	maxMessage int
	envelope   *pulsar.Envelope // nil unless a Pulsar producer has sent it
	beforeWait func()           // may be nil
}

// mayWait comes before each step of an append that can wait for anything but a mutex.
func (d *draft) mayWait() {
	if d.beforeWait != nil {
		d.beforeWait()
	}
}

func (p *Producer) draftOf(sequence int64, b *varvev1.Batch) (*draft, error) {
	limit := p.log.env.MaxMessageSize
	switch wait := b.GetDelay().GetAfterMillis() + b.GetDelay().GetAtUnixMillis(); {
	case len(b.GetPayload()) > limit+batch.Slack:
		return nil, errOversized(len(b.GetPayload()), limit)
	case len(b.GetHead()) > 0 || b.GetChunk() != nil || b.GetHidden() > 0 || b.GetOrigin() != "":
		return nil, fault.New(fault.Invalid, "a batch to be stored cannot have a head, a chunk, an origin or hidden messages: put all of its messages in the payload")
	case wait < 0 || wait > batch.LastMillis:
		return nil, fault.New(fault.Invalid, "a delay cannot be %d: give milliseconds from now, or since 1970, of 0 to %d", wait, batch.LastMillis)
	}
	return &draft{
		meta: wire.EntryMeta{
			Compression: int32(b.GetCompression()), UncompressedSize: b.GetUncompressedSize(), Producer: p.name, Sequence: sequence,
			DeliverAt: b.GetDelay().GetAtUnixMillis(), Restricted: b.GetLocal(),
		},
		messages: int(b.GetMessageCount()), payload: b.GetPayload(), delayMillis: b.GetDelay().GetAfterMillis(), deduplicate: true,
		unpacked: b, maxMessage: limit,
	}, nil
}

func errOversized(size, limit int) error {
	return fault.New(fault.Invalid, "a batch of %d bytes is over the limit of %d: send smaller batches, or raise the broker's --max-message-size", size, limit)
}

func (p *Producer) draftOfSent(sent []byte, envelopeSize int) (*draft, error) {
	if limit := p.log.env.MaxMessageSize; len(sent) > limit+batch.Slack {
		return nil, errOversized(len(sent), limit)
	}
	e := decodeEnvelope(sent[:envelopeSize])
	if e != nil && e.ReplicatedFrom != nil { // only the broker says where a message comes from
		sent, envelopeSize = pulsar.WithoutOrigin(sent, envelopeSize)
		e = decodeEnvelope(sent[:envelopeSize])
	}
	if e == nil || e.ReplicatedFrom != nil {
		return nil, fault.New(fault.Invalid, "the message's metadata is garbled, or has more than %d properties", batch.MaxProperties)
	}
	if err := e.Check(); err != nil {
		return nil, fault.Wrap(fault.Invalid, err)
	}
	d := &draft{
		meta: wire.EntryMeta{
			Producer: p.name, Sequence: int64(max(e.GetSequence(), e.GetHighestSequence())), DeliverAt: min(max(e.GetDeliverAtMillis(), 0), batch.LastMillis),
			EnvelopeSize: uint32(envelopeSize), ChunkOf: e.ChunkOf(), Restricted: len(e.GetReplicateTo()) > 0,
		},
		messages: e.Messages(), payload: sent, deduplicate: p.log.policy().Deduplication, envelope: e,
	}
	// A message's chunks share its sequence, and only the last makes it whole.
	if e.GetChunkIndex() < e.GetChunkCount()-1 {
		d.meta.Producer = ""
	}
	if e.Packed() {
		d.unpacked = e.Batch(sent[envelopeSize:])
	}
	return d, nil
}

// decodeEnvelope returns nil for one that is garbled or has too many parts.
func decodeEnvelope(encoded []byte) *pulsar.Envelope {
	e := &pulsar.Envelope{}
	if census.Foreign(encoded, e) != nil || e.UnmarshalVTUnsafe(encoded) != nil {
		return nil
	}
	return e
}

// check keeps out an entry that would stop every reader, and finds the key hashes to store beside it.
func (d *draft) check(ctx context.Context) (err error) {
	var hashes batch.Hashes
	switch e := d.envelope; {
	case e == nil:
		hashes, err = batch.Validate(ctx, d.unpacked, d.maxMessage)
	case d.unpacked != nil:
		hashes, err = batch.HashKeys(ctx, d.unpacked)
		if e.BatchSize != nil && len(hashes) > 0 {
			break
		}
		fallthrough
	default:
		hashes = batch.Uniform(e.Hash())
	}
	if len(hashes) <= 2*batch.MaxHashed {
		d.meta.KeyHashes = hashes
	}
	return err
}

func (d *draft) size() int {
	return entry.HeaderSize + d.metaAt(time.Now()).SizeVT() + len(d.payload)
}

func (d *draft) metaAt(now time.Time) *wire.EntryMeta {
	if d.delayMillis > 0 {
		d.meta.DeliverAt = now.UnixMilli() + 1 + d.delayMillis // rounded up, so never early
	}
	return &d.meta
}
