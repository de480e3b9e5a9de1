// Package past writes what a lost cluster would have left in a store: segments, by the code that
// brokers use, and a catalog. Restoring that gives a cluster in seconds a history that takes long to publish.
package past

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sort"
	"time"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/bench/bucket"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

const (
	// MessageSize is that of every payload.
	MessageSize = 1 << 10
	// Folder is in the names of segments and manifests.
	Folder = "/segments/"

	tenant, namespace = "public", "public/default"
	storeName         = "default"
	// Batches vary in length, so that no search finds an entry by division.
	shortestBatch, longestBatch = 20, 180
	tick                        = time.Millisecond
)

// Topic is one partition of history. Message n has the payload of sequence n in stream 0.
type Topic struct {
	Name                string
	Messages, PerLedger int64

	// Write sets the rest. Stored is the size of all segments, and Object the name of the first.
	UID     string
	Stored  int64
	Object  string
	start   time.Time
	entries []placed
}

type placed struct {
	entry.Position
	first int64 // message
}

// Locate returns the id and the time of message n, and the number of the first message with that time.
func (t *Topic) Locate(n int64) (id client.MessageID, at time.Time, first int64) {
	i := sort.Search(len(t.entries), func(i int) bool { return t.entries[i].first > n }) - 1
	e := t.entries[i]
	return client.MessageID{Ledger: e.Ledger, Entry: e.Entry, Index: int(n - e.first)}, t.timeOf(i), e.first
}

func (t *Topic) timeOf(entry int) time.Time { return t.start.Add(time.Duration(entry) * tick) }

// Check returns an error unless m is message n.
func (t *Topic) Check(m client.StoredMessage, n int64) error {
	if n >= t.Messages {
		return fmt.Errorf("message %v comes after the last", m.ID)
	}
	id, _, _ := t.Locate(n)
	if label, ok := load.Check(m.Value); !ok || label != (load.Label{Sequence: uint64(n)}) || m.ID != id {
		return fmt.Errorf("message %v is damaged, or came in place of %v", m.ID, id)
	}
	return nil
}

// writer holds what the topics share.
type writer struct {
	bucket  *bucket.Bucket
	cluster string
	ledger  int64 // the last one issued
	random  *rand.Rand
	payload []byte
}

func newID() string { return fmt.Sprintf("%016x", rand.Uint64()) }

// Write fills a bucket with the history of a cluster that has these topics, given in the order of their names.
func Write(ctx context.Context, b *bucket.Bucket, topics ...*Topic) error {
	w := writer{bucket: b, cluster: newID(), random: rand.New(rand.NewPCG(1, 1))}
	items := []*wire.CatalogItem{
		{Item: &wire.CatalogItem_Store{Store: &wire.CatalogStore{Name: storeName, Record: &wire.StoreRecord{Url: b.URL(), IsDefault: true}}}},
		{Item: &wire.CatalogItem_Tenant{Tenant: &wire.CatalogTenant{Name: tenant, Record: &wire.TenantRecord{}}}},
		{Item: &wire.CatalogItem_Namespace{Namespace: &wire.CatalogNamespace{Name: namespace, Record: &wire.NamespaceRecord{}}}},
	}
	for _, t := range topics {
		p, err := w.writeTopic(ctx, t)
		if err != nil {
			return fmt.Errorf("cannot write the history of topic %s: %w", t.Name, err)
		}
		topic := &wire.CatalogTopic{Name: namespace + "/" + t.Name, Record: &wire.TopicRecord{Uid: t.UID, Partitions: 1}}
		items = append(items, &wire.CatalogItem{Item: &wire.CatalogItem_Topic{Topic: topic}}, &wire.CatalogItem{Item: &wire.CatalogItem_Partition{Partition: p}})
	}
	return b.Put(archive.CatalogName(w.cluster, 1, newID()), func(out io.Writer) error {
		catalog := archive.NewCatalogWriter(out, &wire.CatalogHeader{
			Cluster: w.cluster, ClusterName: "bench", Sequence: 1, Time: time.Now().UnixNano(), LedgerCounter: w.ledger, Topics: int64(len(topics)), Store: storeName,
		})
		for _, item := range items {
			_ = catalog.Add(item) // Close returns the error
		}
		return catalog.Close()
	})
}

func (w *writer) writeTopic(ctx context.Context, t *Topic) (*wire.ArchivedPartition, error) {
	t.UID, t.start = newID(), time.Now().Add(-30*24*time.Hour).Truncate(time.Second)
	p := &wire.ArchivedPartition{}
	info := objstore.SegmentInfo{Cluster: w.cluster, Topic: namespace + "/" + t.Name, TopicUID: t.UID}
	for messages, bytes := int64(0), int64(0); messages < t.Messages; {
		w.ledger++
		info.PreviousLedger, info.Ledger, info.Attempt = info.Ledger, w.ledger, newID()
		span := &wire.SpanRecord{MessagesBefore: messages, BytesBefore: bytes, FirstTime: t.timeOf(len(t.entries)).UnixNano(), OffBookies: true}
		size, err := objstore.WriteSegment(ctx, direct{bucket: w.bucket}, info, func(yield func([]byte, error) bool) {
			for length := min(t.PerLedger, t.Messages-messages); span.Messages < length && yield(w.nextEntry(t, span, length-span.Messages), ctx.Err()); {
			}
		})
		if err != nil {
			return nil, err
		}
		span.Segment = &wire.SpanRecord_Object{Store: storeName, Name: info.ObjectName(), Size: size}
		span.ClosedAt, span.OffloadedAt = span.LastTime, span.LastTime
		p.Spans = append(p.Spans, &wire.ArchivedSpan{Ledger: w.ledger, Span: span})
		messages, bytes, t.Stored = messages+span.Messages, bytes+span.Bytes, t.Stored+size
	}
	t.Object = p.Spans[0].GetSpan().GetSegment().GetName()
	return p, nil
}

// nextEntry frames a batch of at most so many messages, and adds it to the span.
func (w *writer) nextEntry(t *Topic, span *wire.SpanRecord, most int64) entry.Entry {
	first, count := span.MessagesBefore+span.Messages, min(shortestBatch+w.random.Int64N(longestBatch-shortestBatch+1), most)
	m := batch.Message{Value: make([]byte, MessageSize)}
	w.payload = w.payload[:0]
	for n := range count {
		load.Label{Sequence: uint64(first + n)}.Fill(m.Value)
		w.payload = batch.Append(w.payload, &m)
	}
	meta, _ := (&wire.EntryMeta{UncompressedSize: uint32(len(w.payload))}).MarshalVT() // cannot fail
	e := entry.New(entry.Header{
		Ledger: w.ledger, ID: span.Entries, LAC: span.Entries - 1, Messages: int(count),
		MessagesBefore: first, BytesBefore: span.BytesBefore + span.Bytes, Time: t.timeOf(len(t.entries)).UnixNano(),
	}, meta, w.payload)
	t.entries = append(t.entries, placed{e.Position(), first})
	span.Entries, span.Messages, span.Bytes, span.LastTime = span.Entries+1, span.Messages+count, span.Bytes+int64(len(e)), e.Time()
	return e
}

// direct is as much of a store as writing a segment takes.
type direct struct {
	objstore.Store
	bucket *bucket.Bucket
}

func (d direct) Put(_ context.Context, name string, write func(io.Writer) error) error {
	return d.bucket.Put(name, write)
}

func (d direct) Get(_ context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	return io.NopCloser(d.bucket.Open(name, offset, length)), nil
}

func (d direct) Size(_ context.Context, name string) (int64, error) { return d.bucket.Size(name), nil }
