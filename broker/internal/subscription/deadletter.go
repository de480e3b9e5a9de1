package subscription

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/varve/varve/broker/internal/dispatch"
	"github.com/varve/varve/broker/internal/pace"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/stored"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	buryRetry = time.Second
	// buryBytes is how much goes to the dead-letter topic in one request.
	buryBytes = 1 << 20
	// buryHolds is about what a copy holds besides its entry: an excerpt of the batch, a request and its packed form.
	buryHolds = 6 * buryBytes
)

// bury moves the doomed messages to the dead-letter topic, until there are none. Each is
// acknowledged only once its copy is durable, so a failure may make a second copy but loses none.
func (sub *Subscription) bury() {
	s := sub.set
	s.mu.Lock()
	defer s.mu.Unlock()
	for d := sub.dispatcher; d != nil && d.HasDoomed() && s.ctx.Err() == nil; d = sub.dispatcher {
		doomed, deliveries := d.NextDoomed()
		to, from := sub.record.GetDeadLetterTopic(), s.topic.Name.String()
		s.mu.Unlock()
		err := sub.copyOut(doomed, deliveries, from, to)
		s.mu.Lock()
		switch {
		case sub.dispatcher != d, s.ctx.Err() != nil:
		case err == nil:
			d.Buried()
			sub.deadLettered, sub.buryErr = sub.deadLettered+int64(len(doomed.Indexes)), nil
			sub.settle(time.Now())
			s.announce()
			s.log.Save(false)
		default:
			if sub.buryErr == nil {
				s.logger.Warn("cannot store messages in a dead-letter topic, and will keep trying", "subscription", sub.name, "to", to, "cause", err)
			}
			sub.buryErr = err
			s.mu.Unlock()
			_ = nap.For(s.ctx, buryRetry)
			s.mu.Lock()
		}
	}
	sub.burying = false
}

func (sub *Subscription) copyOut(doomed dispatch.Doomed, deliveries []int, from, to string) error {
	s := sub.set
	e, err := s.log.EntryAt(s.ctx, doomed.Position)
	if e == nil { // without an error, it has expired meanwhile
		return err
	}
	b, err := BatchOf(e)
	if err != nil {
		return err
	}
	local, err := s.staysHere(e)
	if err != nil {
		return err
	}
	var request []*varvev1.Message
	size := 0
	ctx := pace.OneCall(s.ctx, int64(len(e))+buryHolds)
	send := func(letters []*varvev1.Message) error {
		return s.env.DeadLetter(ctx, &varvev1.PublishRequest{Topic: to, Messages: letters, Local: local})
	}
	// A copy can wait long for the publish rate, so it gets none of the memory that all namespaces read with.
	return s.unpack(ctx, e, doomed.Indexes, budget.NewShare(0), func(i int, m batch.Message) (err error) {
		origin := map[string]string{
			"varve.topic": from, "varve.subscription": sub.name,
			"varve.id": formatID(s.idOf(doomed.Position, doomed.Indexes[i])), "varve.deliveries": strconv.Itoa(deliveries[i]),
		}
		if cluster := b.GetOrigin(); cluster != "" {
			origin["varve.origin"] = cluster
		}
		if b.GetChunk() != nil {
			return send(chunkLetters(m, b.GetChunk(), s.env.MaxMessageSize, origin))
		}
		m = withOrigin(m, s.env.MaxMessageSize, origin)
		letter := m.Plain()
		if request, size = append(request, letter), size+letter.SizeVT(); size >= buryBytes || i == len(doomed.Indexes)-1 {
			err, request, size = send(request), nil, 0
		}
		return err
	})
}

// staysHere reports whether an entry's dead letters are local. They are new messages, and would otherwise
// carry to other clusters what was not to leave this one, or what another cluster has sent here alone.
func (s *Set) staysHere(e entry.Entry) (bool, error) {
	meta, err := stored.Meta(e)
	policy := s.log.Policy()
	return meta.GetRestricted() || meta.GetOrigin() != nil || len(policy.ReplicateTo) == 0, cmp.Or(err, policy.Err)
}

// chunkLetters returns the copy of a chunk, which is of no use without the properties that say how to join it.
// A chunk is as large as a message may be, so they may take it past the limit: it is then cut into parts.
func chunkLetters(m batch.Message, c *varvev1.Chunk, limit int, origin map[string]string) (letters []*varvev1.Message) {
	const partRoom, partProperties = 128, 2 // for those that are added last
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
	if len(m.Properties)+partProperties > batch.MaxProperties || m.Size()+partRoom > limit*3/4 {
		encoded, _ := json.Marshal(own) // never fails for strings
		marks["varve.chunk.properties_size"] = fmt.Sprint(len(encoded))
		value, m.Properties = append(encoded, value...), marks
	}
	room := max(limit-m.Size()-partRoom, 1)
	parts := max((len(value)+room-1)/room, 1)
	for i := range parts {
		part := m
		part.Value, part.Properties = value[i*room:min((i+1)*room, len(value))], maps.Clone(m.Properties)
		part.Properties["varve.chunk.part"], part.Properties["varve.chunk.parts"] = fmt.Sprint(i), fmt.Sprint(parts)
		letters = append(letters, part.Plain())
	}
	return letters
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
