package subscription

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/batch"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// lettersOf yields the copy of a message, or of a chunk if that is set. A message can be over the limit, which may
// have been lowered, and holds for what a Pulsar producer sends only while compressed. It then goes as its own only chunk.
func lettersOf(m batch.Message, chunk *varvev1.Chunk, limit int, origin map[string]string) iter.Seq[*varvev1.Message] {
	switch {
	case chunk != nil:
		return chunkLetters(m, chunk, limit, origin)
	case m.CheckWithin(limit) != nil:
		return chunkLetters(m, &varvev1.Chunk{Id: origin["varve.id"], Count: 1, TotalSize: uint32(len(m.Value))}, limit, origin)
	}
	m = withOrigin(m, limit, origin)
	return slices.Values([]*varvev1.Message{m.Plain()})
}

// chunkLetters yields the copy of a chunk, which is of no use without the properties that say how to join it.
// A chunk is as large as a message may be, so they may take it past the limit: it is then cut into parts.
func chunkLetters(m batch.Message, c *varvev1.Chunk, limit int, origin map[string]string) iter.Seq[*varvev1.Message] {
	const partRoom, partProperties = 128, 2 // for those that are added last, and the number of deliveries
	marks := maps.Clone(origin)
	marks["varve.chunk.id"], marks["varve.chunk.index"], marks["varve.chunk.count"] = c.GetId(), fmt.Sprint(c.GetIndex()), fmt.Sprint(c.GetCount())
	marks["varve.chunk.total_size"] = fmt.Sprint(c.GetTotalSize())
	if c.GetCompression() != varvev1.Compression_COMPRESSION_UNSPECIFIED {
		marks["varve.chunk.compression"] = strings.ToLower(strings.TrimPrefix(c.GetCompression().String(), "COMPRESSION_"))
		marks["varve.chunk.uncompressed_size"] = fmt.Sprint(c.GetUncompressedSize())
	}
	value, own := m.Value, m.Properties
	m.Value, m.Properties = nil, map[string]string{}
	maps.Copy(m.Properties, own)
	maps.Copy(m.Properties, marks)
	// A second attempt must cut alike, though it may count other deliveries: a reader may join parts of both.
	size := func() int { return m.Size() - len(origin["varve.deliveries"]) + partRoom }
	// What would leave a part too little room goes before the value: first the properties, and then the key.
	crowded := func() bool { return size() > limit*3/4 }
	if len(m.Properties)+partProperties > batch.MaxProperties || crowded() {
		moved, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&varvev1.Message{Properties: own}) // cannot fail; JSON could be six times as long
		marks["varve.chunk.properties_size"], m.Properties = fmt.Sprint(len(moved)), marks
		var key []byte
		if m.Key != "" && crowded() {
			marks["varve.chunk.key_size"] = fmt.Sprint(len(m.Key))
			key, m.Key = []byte(m.Key), ""
		}
		value = slices.Concat(moved, key, value)
	}
	room := max(limit-size(), 1)
	parts := max((len(value)+room-1)/room, 1)
	return func(yield func(*varvev1.Message) bool) {
		for i := range parts {
			part := m
			part.Value, part.Properties = value[i*room:min((i+1)*room, len(value))], maps.Clone(m.Properties)
			part.Properties["varve.chunk.part"], part.Properties["varve.chunk.parts"] = fmt.Sprint(i), fmt.Sprint(parts)
			if !yield(part.Plain()) {
				return
			}
		}
	}
}

// withOrigin adds properties to a message, unless that would take it past a limit.
func withOrigin(m batch.Message, limit int, origin map[string]string) batch.Message {
	marked := m
	marked.Properties = map[string]string{}
	maps.Copy(marked.Properties, m.Properties)
	maps.Copy(marked.Properties, origin)
	if marked.CheckWithin(limit) != nil {
		return m
	}
	return marked
}
