package partition

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/geo"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/pulsar"
	"github.com/varve/varve/internal/stored"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Inlet is the producer of one stream of another cluster's entries. One goroutine may call Store and then Finish while another calls Next.
type Inlet struct {
	producer *Producer
	// versions has this topic's version for each of the sender's schemas.
	versions map[int64]int64
}

// sender is who an inlet's entries come from.
type sender struct {
	*wire.Origin // without places
	ancestors    []string
}

// NewInlet attaches another cluster's topic, whose cluster has taken over some others.
func (l *Log) NewInlet(from *wire.Origin, ancestors []string) (*Inlet, error) {
	err := cmp.Or(names.Check("cluster name", from.GetCluster()), names.CheckID("cluster id", from.GetClusterId()), names.CheckID("topic uid", from.GetTopicUid()))
	if err != nil {
		return nil, fault.Wrap(fault.Invalid, err)
	}
	if from.GetTopicUid() == l.topic.UID {
		return nil, fault.New(fault.Refused, "topic %s has been restored here from the sender's own, and would hold its messages twice: delete it here, to have it filled anew", l.topic.Name)
	}
	p, err := l.NewProducer("")
	if err != nil {
		return nil, err
	}
	p.sender = &sender{
		Origin:    &wire.Origin{Cluster: strings.Clone(from.GetCluster()), ClusterId: strings.Clone(from.GetClusterId()), TopicUid: strings.Clone(from.GetTopicUid())},
		ancestors: slices.Clone(ancestors),
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// An owner that is out of date would give a mark that is too low, and have the sender rewind for nothing.
	return &Inlet{producer: p, versions: map[int64]int64{}}, cmp.Or(l.current(), l.excludes(p))
}

// Mark returns the end of the sender's last entry that is durable here, or nil.
func (in *Inlet) Mark() *wire.Place {
	l := in.producer.log
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.origins.durable[in.producer.sender.GetTopicUid()].GetEnd()
}

// Next waits until the mark has moved, or the inlet is held up, and then says why it is. In the end it returns the error that finished it.
func (in *Inlet) Next(ctx context.Context) (held string, _ error) {
	_, notice, err := in.producer.Receipts(ctx)
	return notice.GetReason(), err
}

// Finish says that no more entries come.
func (in *Inlet) Finish(why error) { in.producer.Finish(why) }

// Store checks a request's entries as it would any producer's, and sends those that the log lacks on their way. It does not keep the request.
func (in *Inlet) Store(ctx context.Context, req *wire.ReplicateRequest) error {
	if err := in.putSchemas(ctx, req.GetSchemas()); err != nil {
		return err
	}
	if err := in.awaitTurn(ctx, req.GetAfter()); err != nil {
		return err
	}
	since := geo.Decode(req.GetSince()).Encode()
	for _, b := range req.GetEntries() {
		d, err := in.draftOf(b, since)
		if err := in.producer.store(ctx, d, err); err != nil {
			return err
		}
	}
	return nil
}

func (in *Inlet) putSchemas(ctx context.Context, encoded [][]byte) error {
	l := in.producer.log
	for _, b := range encoded {
		var schema varvev1.Schema
		if schema.UnmarshalVT(b) != nil || len(in.versions) >= maxInletSchemas {
			return fault.New(fault.Invalid, "a schema is garbled, or the stream has had more than %d: open another", maxInletSchemas)
		}
		version, err := l.env.Registry.PutSchema(ctx, l.topic, &schema)
		if err != nil {
			return err
		}
		in.versions[schema.GetVersion()] = version
	}
	return nil
}

const maxInletSchemas = 4096

// awaitTurn returns once the entries up to a place have been taken, which may be another stream's to bring. So the log has no gaps.
func (in *Inlet) awaitTurn(ctx context.Context, after *wire.Place) error {
	l := in.producer.log
	for {
		l.mu.Lock()
		o := &l.origins
		if o.has(in.producer.sender.GetTopicUid(), after) {
			l.mu.Unlock()
			return nil
		}
		moved := o.moved.Next()
		l.mu.Unlock()
		select {
		case <-moved:
		case <-l.Done():
			return l.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (in *Inlet) draftOf(b []byte, since *wire.Place) (d *draft, _ error) {
	p := in.producer
	e, err := entry.Parse(b)
	var meta *wire.EntryMeta
	if err == nil {
		meta, err = stored.Meta(e)
	}
	if err == nil && meta.GetProducer() != "" {
		err = names.CheckLabel("producer name", meta.GetProducer())
	}
	switch size := int(meta.GetEnvelopeSize()); {
	case err != nil:
		return nil, fault.Wrap(fault.Invalid, err)
	case meta.GetOrigin() != nil:
		return nil, fault.New(fault.Invalid, "an entry is a copy itself: send only those that were published in the sending cluster")
	case size > 0:
		d, err = p.draftOfSent(pulsar.Renumber(e.Payload(), size, in.version))
	default:
		d, err = p.draftOf(meta.GetSequence(), &varvev1.Batch{
			MessageCount: uint32(e.Messages()), Compression: varvev1.Compression(meta.GetCompression()), UncompressedSize: meta.GetUncompressedSize(), Payload: e.Payload(),
		})
	}
	if err != nil {
		return nil, err
	}
	d.meta.Producer, d.meta.DeliverAt = meta.GetProducer(), min(max(meta.GetDeliverAt(), 0), batch.LastMillis)
	d.meta.Origin = &wire.Origin{
		Cluster: p.sender.GetCluster(), ClusterId: p.sender.GetClusterId(), TopicUid: p.sender.GetTopicUid(), End: geo.After(e).Encode(), Since: since,
	}
	return d, nil
}

// version returns what stands here for one of the sender's schema versions. One that it has deleted would name another schema here, and is left out.
func (in *Inlet) version(theirs []byte) []byte {
	if len(theirs) != 8 {
		return theirs
	}
	if ours, known := in.versions[int64(binary.BigEndian.Uint64(theirs))]; known {
		return binary.BigEndian.AppendUint64(nil, uint64(ours))
	}
	return nil
}
