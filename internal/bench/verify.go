package bench

import (
	"fmt"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
)

// verifier checks that each message is intact, that a producer's messages are in order
// within each partition, and that none is missing or repeated. Its memory grows with
// the producers that wrote the topic, not with the messages.
type verifier struct {
	streams map[uint64]*tally
	// Most messages are of the same producer and partition as the one before.
	recent struct {
		stream    uint64
		partition int
		tally     *tally
		next      *uint64
	}
}

// tally is what has been seen of one producer.
type tally struct {
	count, end uint64          // end is past the highest sequence
	sum        uint64          // of the sequences: a repeat in another partition cannot hide a hole
	next       map[int]*uint64 // by partition, the lowest sequence that may still come
}

func newVerifier() *verifier { return &verifier{streams: make(map[uint64]*tally)} }

func (v *verifier) add(id client.MessageID, payload []byte) error {
	label, ok := load.Check(payload)
	if !ok {
		return fmt.Errorf("message %v is damaged, or was not written by `varve bench`: if others write to this topic, name another with --topic", id)
	}
	r := &v.recent
	if r.tally == nil || r.stream != label.Stream || r.partition != id.Partition {
		v.turnTo(label.Stream, id.Partition)
	}
	if label.Sequence < *r.next {
		return fmt.Errorf("message %v is repeated or out of order: it is its producer's number %d, and came after number %d", id, label.Sequence, *r.next-1)
	}
	*r.next = label.Sequence + 1
	r.tally.count++
	r.tally.sum += label.Sequence
	r.tally.end = max(r.tally.end, label.Sequence+1)
	return nil
}

func (v *verifier) turnTo(stream uint64, partition int) {
	t := v.streams[stream]
	if t == nil {
		t = &tally{next: make(map[int]*uint64)}
		v.streams[stream] = t
	}
	if t.next[partition] == nil {
		t.next[partition] = new(uint64)
	}
	r := &v.recent
	r.stream, r.partition, r.tally, r.next = stream, partition, t, t.next[partition]
}

// finish checks that each producer's messages are all those from its first to its last.
func (v *verifier) finish() error {
	for _, t := range v.streams {
		if t.count != t.end || 2*t.sum != t.end*(t.end-1) {
			return fmt.Errorf("messages are missing or repeated: of a producer's first %d, %d were read; "+
				"if a run on this topic was killed or is still writing, name another with --topic", t.end, t.count)
		}
	}
	return nil
}
