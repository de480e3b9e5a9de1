package geo

import (
	"slices"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/pulsar"
	"github.com/varve/varve/internal/stored"
	"github.com/varve/varve/internal/wire"
)

func metaOf(e entry.Entry) (*wire.EntryMeta, error) {
	meta, err := stored.Meta(e)
	if err != nil {
		return nil, fault.Damaged(e.Position(), err)
	}
	return meta, nil
}

// envelopeOf returns nil for an entry that has none.
func envelopeOf(e entry.Entry, meta *wire.EntryMeta) *pulsar.Envelope {
	if meta.GetEnvelopeSize() == 0 {
		return nil
	}
	var envelope pulsar.Envelope
	_ = envelope.UnmarshalVTUnsafe(e.Payload()[:meta.GetEnvelopeSize()]) // it was decoded before it was stored
	return &envelope
}

// goesTo reports whether an entry is to be sent to a remote. One without messages stands for an accepted loss.
func goesTo(remote string, e entry.Entry, meta *wire.EntryMeta) bool {
	if meta.GetOrigin() != nil || e.Messages() == 0 {
		return false
	}
	return !meta.GetRestricted() || slices.Contains(envelopeOf(e, meta).GetReplicateTo(), remote)
}
