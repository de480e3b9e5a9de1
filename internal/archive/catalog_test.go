package archive

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/wire"
)

var testHeader = &wire.CatalogHeader{Cluster: "c1", ClusterName: "east", Sequence: 7, LedgerCounter: 99, Adopted: []string{"c0"}, Topics: 2, Store: "main"}

func topicItem(name string) *wire.CatalogItem {
	return &wire.CatalogItem{Item: &wire.CatalogItem_Topic{Topic: &wire.CatalogTopic{Name: name, Record: &wire.TopicRecord{Uid: name, Partitions: 2}}}}
}

func partitionItem(partition int32, spans int) *wire.CatalogItem {
	p := &wire.ArchivedPartition{
		Partition: partition, Trim: &wire.TrimRecord{Ledger: 3},
		Checkpoint: &wire.CheckpointRecord{Cursors: []*wire.CursorChange{{Subscription: 1, Floor: 5}, {Subscription: 2}}},
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range spans {
		p.Spans = append(p.Spans, &wire.ArchivedSpan{Ledger: int64(4 + i), Span: &wire.SpanRecord{
			Segment: &wire.SpanRecord_Object{Store: "main", Name: fmt.Sprintf("c1/segments/%019d-%x.seg", i, random.Uint64())},
		}})
	}
	return &wire.CatalogItem{Item: &wire.CatalogItem_Partition{Partition: p}}
}

func encodeCatalog(t testing.TB, items ...*wire.CatalogItem) []byte {
	var b bytes.Buffer
	w := NewCatalogWriter(&b, testHeader)
	for _, item := range items {
		require.NoError(t, w.Add(item))
	}
	require.NoError(t, w.Close())
	return b.Bytes()
}

func decodeCatalog(in io.Reader) (items []*wire.CatalogItem, err error) {
	r, err := NewCatalogReader(in)
	if err != nil {
		return nil, err
	}
	for item, err := range r.Items() {
		if err != nil {
			return items, err
		}
		items = append(items, item)
	}
	return items, nil
}

func sameItems(a, b []*wire.CatalogItem) bool {
	return slices.EqualFunc(a, b, func(a, b *wire.CatalogItem) bool { return proto.Equal(a, b) })
}

// framesOf returns each frame with its length and checksum.
func framesOf(catalog []byte) (frames [][]byte) {
	for rest := catalog[len(catalogMagic)+4:]; len(rest) > 0; {
		n := binary.BigEndian.Uint32(rest) + 8
		frames, rest = append(frames, rest[:n]), rest[n:]
	}
	return frames
}

// seal frames bodies under right checksums.
func seal(version uint32, bodies ...[]byte) []byte {
	b := binary.BigEndian.AppendUint32([]byte(catalogMagic), version)
	sum := crc32.Checksum(b, castagnoli)
	for _, body := range bodies {
		frame := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
		sum = crc32.Update(sum, castagnoli, frame)
		b = binary.BigEndian.AppendUint32(append(b, frame...), sum)
	}
	return b
}

func TestCatalogRoundTrip(t *testing.T) {
	items := []*wire.CatalogItem{topicItem("a"), partitionItem(0, 20_000), partitionItem(1, 1), topicItem("b"), partitionItem(1, 0)}
	catalog := encodeCatalog(t, items...)
	require.Less(t, len(catalog), items[1].SizeVT()/2, "it is compressed")
	frames := framesOf(catalog)
	require.Greater(t, len(frames), 4, "a large partition takes several frames")

	r, err := NewCatalogReader(io.LimitReader(bytes.NewReader(catalog), int64(len(catalogMagic)+4+len(frames[0]))))
	require.NoError(t, err, "the header needs only the first frame")
	require.True(t, proto.Equal(testHeader, r.Header))
	got, err := decodeCatalog(iotest.HalfReader(bytes.NewReader(catalog)))
	require.NoError(t, err)
	require.True(t, sameItems(items, got))

	start := catalog[:len(catalogMagic)+4]
	_, err = decodeCatalog(bytes.NewReader(slices.Concat(start, frames[0], slices.Concat(frames[2:]...))))
	require.ErrorIs(t, err, formats.ErrDamaged, "a frame is missing")
}

func TestCatalogNoticesEveryChangedByteAndEveryCut(t *testing.T) {
	items := []*wire.CatalogItem{topicItem("a"), partitionItem(0, 3)}
	catalog := encodeCatalog(t, items...)
	for i := range catalog {
		changed := bytes.Clone(catalog)
		changed[i] ^= 0x10
		for _, bad := range [][]byte{changed, catalog[:i]} {
			got, err := decodeCatalog(bytes.NewReader(bad))
			require.ErrorIs(t, err, formats.ErrDamaged, "at byte %d", i)
			require.True(t, sameItems(items[:len(got)], got), "at byte %d", i)
		}
	}
}

func TestCatalogTellsOtherFailuresFromDamage(t *testing.T) {
	catalog := encodeCatalog(t, topicItem("a"))
	_, err := decodeCatalog(io.MultiReader(bytes.NewReader(catalog[:30]), iotest.ErrReader(io.ErrUnexpectedEOF)))
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.NotErrorIs(t, err, formats.ErrDamaged)

	_, err = decodeCatalog(bytes.NewReader(seal(2, []byte("anything"))))
	require.ErrorIs(t, err, formats.ErrNewer)
	require.NotErrorIs(t, err, formats.ErrDamaged)
}

func TestCatalogPassesOverUnknownKinds(t *testing.T) {
	var grant wire.CatalogItem
	require.NoError(t, grant.UnmarshalVT([]byte{15<<3 | 2, 1, 0}))
	got, err := decodeCatalog(bytes.NewReader(encodeCatalog(t, &grant, topicItem("a"), &grant)))
	require.NoError(t, err)
	require.True(t, sameItems([]*wire.CatalogItem{topicItem("a")}, got))
}

func TestCatalogWriterRefusesWhatCannotBeRead(t *testing.T) {
	w := NewCatalogWriter(io.Discard, testHeader)
	require.ErrorContains(t, w.Add(&wire.CatalogItem{Item: &wire.CatalogItem_Policy{Policy: &wire.CatalogPolicy{Policy: make([]byte, maxRecord)}}}), "limit")
	require.Error(t, w.Close())
}

func TestCatalogNames(t *testing.T) {
	require.Less(t, CatalogName("c", 9, "z"), CatalogName("c", 10, "a"))
	cluster, sequence, ok := ParseCatalogName(CatalogName("c", 10, "a"))
	require.Equal(t, []any{"c", int64(10), true}, []any{cluster, sequence, ok})
	for _, name := range []string{"c/catalog/10-a.cat", "c/catalog/9999999999999999999-a.cat", CatalogName("c", 1, "a") + ".bak", "x/" + CatalogName("c", 1, "a")} {
		_, _, ok := ParseCatalogName(name)
		require.False(t, ok, name)
	}
}

// The input is also tried as a frame's body under a right checksum, which chance would never give it.
func FuzzCatalog(f *testing.F) {
	catalog := encodeCatalog(f, topicItem("a"), partitionItem(0, 3), partitionItem(0, 1))
	body := func(i int) []byte {
		frame := framesOf(catalog)[i]
		return frame[4 : len(frame)-4]
	}
	f.Add(catalog)
	f.Add(body(1))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, input := range [][]byte{data, seal(catalogVersion, body(0), data, nil)} {
			items, err := decodeCatalog(bytes.NewReader(input))
			if err != nil {
				continue
			}
			again, err := decodeCatalog(bytes.NewReader(encodeCatalog(t, items...)))
			require.NoError(t, err)
			require.Len(t, again, len(items))
		}
	})
}
