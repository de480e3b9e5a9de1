package grpcapi

import (
	"sync"
	"sync/atomic"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/entry"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// The layouts of this many batches, of up to this many messages, are kept: 4 MiB at most.
const layouts, layoutMessages = 1024, 1024

// cutter cuts uncompressed batches down to the messages that are delivered. A batch that is
// shared out would otherwise cross the network once for each consumer.
type cutter struct {
	buffers sync.Pool
	// Finding where messages end costs more than copying them, and each of a batch's consumers needs to know.
	recent [layouts]atomic.Pointer[layout]
}

type layout struct {
	topicUID      string
	ledger, entry int64
	ends          []uint32
}

// cut changes deliveries of a topic, and lends them memory for as long as use runs.
func (c *cutter) cut(topicUID string, deliveries []*varvev1.Delivery, use func() error) error {
	pooled, _ := c.buffers.Get().(*[]byte)
	if pooled == nil {
		pooled = new([]byte)
	}
	defer c.buffers.Put(pooled)
	*pooled = (*pooled)[:0]
	for _, d := range deliveries {
		if b := d.GetBatch(); len(d.GetIndexes()) == 0 || b.GetCompression() != varvev1.Compression_COMPRESSION_UNSPECIFIED || len(b.GetHead()) > 0 {
			continue
		}
		grown, err := c.appendDelivered(*pooled, topicUID, d)
		if err != nil {
			return fault.Damaged(entry.Position{Ledger: d.GetLedger(), Entry: d.GetEntry()}, err)
		}
		d.Batch, *pooled = &varvev1.Batch{MessageCount: uint32(len(d.GetIndexes())), Payload: grown[len(*pooled):], Origin: d.GetBatch().GetOrigin()}, grown
	}
	return use()
}

func (c *cutter) appendDelivered(dst []byte, topicUID string, d *varvev1.Delivery) ([]byte, error) {
	payload, count := d.GetBatch().GetPayload(), int(d.GetBatch().GetMessageCount())
	if count > layoutMessages {
		return batch.Select(dst, payload, d.GetIndexes())
	}
	slot := &c.recent[uint64(d.GetLedger()*131+d.GetEntry())%layouts]
	known := slot.Load()
	if known == nil || known.entry != d.GetEntry() || known.ledger != d.GetLedger() || known.topicUID != topicUID {
		ends, err := batch.Ends(payload, count)
		if err != nil {
			return nil, err
		}
		known = &layout{topicUID: topicUID, ledger: d.GetLedger(), entry: d.GetEntry(), ends: ends}
		slot.Store(known)
	}
	for _, i := range d.GetIndexes() {
		dst = append(dst, payload[known.ends[i]:known.ends[i+1]]...)
	}
	return dst, nil
}
