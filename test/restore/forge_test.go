package restore

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// perLedger is how many messages a forged ledger holds, in two entries.
const perLedger = 4

// forge writes what a cluster would leave in its stores, for states that a real one passes through too quickly, or takes too long to reach.
type forge struct {
	testing.TB
	header *wire.CatalogHeader
	dirs   map[string]string // of the stores, of which "main" is the default
	topics []*forgedTopic
	extra  []*wire.CatalogItem // between stores and topics
	doomed []*wire.SpanRecord_Object
}

// forgedTopic has one partition.
type forgedTopic struct {
	*wire.CatalogTopic
	partition *wire.ArchivedPartition
	messages  []message
}

func newForge(t testing.TB, id string) *forge {
	return &forge{TB: t, header: &wire.CatalogHeader{Cluster: id, ClusterName: "name-of-" + id}, dirs: map[string]string{"main": t.TempDir()}}
}

func (f *forge) url() string { return "file://" + f.dirs["main"] }

func (f *forge) path(o *wire.SpanRecord_Object) string {
	return filepath.Join(f.dirs[o.GetStore()], o.GetName())
}

func (f *forge) remove(a *wire.ArchivedSpan) {
	require.NoError(f, os.Remove(f.path(a.GetSpan().GetSegment())))
}

func (f *forge) topic(name string, ledgers int) *forgedTopic {
	t := &forgedTopic{
		CatalogTopic: &wire.CatalogTopic{Name: "public/default/" + name, Record: &wire.TopicRecord{Uid: f.header.GetCluster() + "-" + name, Partitions: 1}},
		partition:    &wire.ArchivedPartition{},
	}
	f.topics = append(f.topics, t)
	f.ledgers(t, "main", ledgers)
	return t
}

// unsynced is a folder store that writes faster, since no test here loses power.
type unsynced struct {
	objstore.Store
	dir string
}

func (s unsynced) Put(_ context.Context, name string, write func(io.Writer) error) error {
	var b bytes.Buffer
	if err := write(&b); err != nil {
		return err
	}
	path, partial := filepath.Join(s.dir, name), filepath.Join(s.dir, ".partial")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(partial, b.Bytes(), 0o644); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

func (f *forge) open(store string) objstore.Store {
	s, err := objstore.OpenStore(f.Context(), "file://"+f.dirs[store])
	require.NoError(f, err)
	require.NoError(f, objstore.PrepareStore(f.Context(), s))
	return unsynced{s, f.dirs[store]}
}

// ledgers offloads n more, and returns their spans. Their ids have gaps.
func (f *forge) ledgers(t *forgedTopic, store string, n int) (spans []*wire.ArchivedSpan) {
	s := f.open(store)
	defer s.Close()
	for range n {
		f.header.LedgerCounter += 2
		end, ledger := history.End(t.partition), f.header.GetLedgerCounter()
		span := &wire.SpanRecord{MessagesBefore: end.GetMessages(), BytesBefore: end.GetBytes(), ClosedAt: 1, OffloadedAt: 1}
		entries := [][]byte{t.entry(ledger, span), t.entry(ledger, span)}
		info := objstore.SegmentInfo{Cluster: f.header.GetCluster(), Topic: t.GetName(), TopicUID: t.GetRecord().GetUid(), Ledger: ledger, PreviousLedger: end.GetLedger(), Attempt: "a"}
		size, err := objstore.WriteSegment(f.Context(), s, info, func(yield func([]byte, error) bool) { _ = yield(entries[0], nil) && yield(entries[1], nil) })
		require.NoError(f, err)
		span.Segment = &wire.SpanRecord_Object{Store: store, Name: info.ObjectName(), Size: size}
		spans = append(spans, &wire.ArchivedSpan{Ledger: ledger, Span: span})
		t.partition.Spans = append(t.partition.Spans, spans[len(spans)-1])
	}
	return spans
}

// entry adds one of two messages to a span.
func (t *forgedTopic) entry(ledger int64, s *wire.SpanRecord) []byte {
	s.LastTime = int64(time.Hour) + (s.GetMessagesBefore()+s.GetMessages())*int64(time.Second)
	var payload []byte
	for index := range 2 {
		m := message{client.MessageID{Ledger: ledger, Entry: s.GetEntries(), Index: index}, s.GetLastTime(), fmt.Sprint(t.GetName(), len(t.messages))}
		payload, t.messages = batch.Append(payload, &batch.Message{Value: []byte(m.Value)}), append(t.messages, m)
	}
	e := entry.New(entry.Header{
		Ledger: ledger, ID: s.GetEntries(), LAC: s.GetEntries() - 1, Messages: 2, Time: s.GetLastTime(),
		MessagesBefore: s.GetMessagesBefore() + s.GetMessages(), BytesBefore: s.GetBytesBefore() + s.GetBytes(),
	}, nil, payload)
	s.Entries, s.Messages, s.Bytes = s.GetEntries()+1, s.GetMessages()+2, s.GetBytes()+int64(len(e))
	return e
}

// fold puts a manifest in place of a topic's last n spans, which are in the main store.
func (f *forge) fold(t *forgedTopic, n int) *wire.ArchivedSpan {
	kept := len(t.partition.GetSpans()) - n
	run := t.partition.GetSpans()[kept:]
	object := archive.EncodeManifest(&wire.Manifest{TopicUid: t.GetRecord().GetUid(), Spans: run})
	first, end := run[0].GetSpan(), history.EndOf(run[n-1])
	name := archive.ManifestName(run[n-1].GetSpan().GetSegment().GetName())
	require.NoError(f, os.WriteFile(filepath.Join(f.dirs["main"], name), object, 0o644))
	folded := &wire.ArchivedSpan{Ledger: end.GetLedger(), Span: &wire.SpanRecord{
		MessagesBefore: first.GetMessagesBefore(), BytesBefore: first.GetBytesBefore(), ClosedAt: 1, OffloadedAt: 1, OffBookies: true,
		Entries: end.GetEntries(), Messages: end.GetMessages() - first.GetMessagesBefore(), Bytes: end.GetBytes() - first.GetBytesBefore(), LastTime: end.GetLastTime(),
		Segment: &wire.SpanRecord_Object{Store: "main", Name: name, Size: int64(len(object))},
		Fold:    &wire.SpanRecord_Fold{Ledgers: int64(n), FirstMessages: first.GetMessages(), FirstBytes: first.GetBytes(), FirstLastTime: first.GetLastTime()},
	}}
	t.partition.Spans = append(t.partition.Spans[:kept:kept], folded)
	return folded
}

// trim deletes a topic's first n spans, which are not folded, and leaves their objects as garbage.
func (f *forge) trim(t *forgedTopic, n int) (gone []*wire.ArchivedSpan) {
	gone, t.partition.Spans = t.partition.GetSpans()[:n], t.partition.GetSpans()[n:]
	t.partition.Trim, t.messages = history.EndOf(gone[n-1]), t.messages[n*perLedger:]
	for _, a := range gone {
		f.doomed = append(f.doomed, a.GetSpan().GetSegment())
	}
	return gone
}

// catalog writes the next one to the main store, or to another, and returns its path.
func (f *forge) catalog(store string) string {
	h := f.header
	h.Sequence, h.Time, h.Topics, h.Store = h.GetSequence()+1, time.Now().UnixNano(), int64(len(f.topics)), store
	var items []*wire.CatalogItem
	for name, dir := range f.dirs {
		items = append(items, &wire.CatalogItem{Item: &wire.CatalogItem_Store{Store: &wire.CatalogStore{Name: name, Record: &wire.StoreRecord{Url: "file://" + dir, IsDefault: name == "main"}}}})
	}
	items = append(items, tenantItem("public", &wire.TenantRecord{}), namespaceItem("public/default"))
	items = append(items, f.extra...)
	for _, t := range f.topics {
		items = append(items, &wire.CatalogItem{Item: &wire.CatalogItem_Topic{Topic: t.CatalogTopic}}, &wire.CatalogItem{Item: &wire.CatalogItem_Partition{Partition: t.partition}})
	}
	if len(f.doomed) > 0 {
		items = append(items, &wire.CatalogItem{Item: &wire.CatalogItem_Garbage{Garbage: &wire.CatalogGarbage{Key: "gone/0000/1", Record: &wire.GarbageRecord{Objects: f.doomed}}}})
	}
	s, name := f.open(store), archive.CatalogName(h.GetCluster(), h.GetSequence(), "a")
	defer s.Close()
	require.NoError(f, s.Put(f.Context(), name, func(out io.Writer) error {
		w := archive.NewCatalogWriter(out, h)
		for _, item := range items {
			require.NoError(f, w.Add(item))
		}
		return w.Close()
	}))
	return filepath.Join(f.dirs[store], name)
}

func tenantItem(name string, rec *wire.TenantRecord) *wire.CatalogItem {
	return &wire.CatalogItem{Item: &wire.CatalogItem_Tenant{Tenant: &wire.CatalogTenant{Name: name, Record: rec}}}
}

func namespaceItem(name string) *wire.CatalogItem {
	return &wire.CatalogItem{Item: &wire.CatalogItem_Namespace{Namespace: &wire.CatalogNamespace{Name: name}}}
}

// spoil changes a byte near a file's end.
func spoil(t testing.TB, path string) {
	b, err := os.ReadFile(path)
	require.NoError(t, err)
	b[len(b)-14] ^= 1
	require.NoError(t, os.WriteFile(path, b, 0o644))
}
