package subscription

import (
	"cmp"
	"strconv"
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
			s.progress.Announce()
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
	b, err := batchOf(e)
	if err != nil {
		return err
	}
	local, err := s.staysHere(e)
	if err != nil {
		return err
	}
	holds := int64(len(e)) + buryHolds
	if expanded := int64(b.GetUncompressedSize()); expanded > int64(s.env.MaxMessageSize) { // it may be one message, which is held whole, and copied
		holds += 2 * expanded
	}
	ctx := pace.OneCall(s.ctx, holds)
	var request []*varvev1.Message
	size := 0
	flush := func() error {
		letters := request
		if request, size = nil, 0; len(letters) == 0 {
			return nil
		}
		return s.env.DeadLetter(ctx, &varvev1.PublishRequest{Topic: to, Messages: letters, Local: local})
	}
	// A copy can wait long for the publish rate, so it gets none of the memory that all namespaces read with.
	err = s.unpack(ctx, e, doomed.Indexes, budget.NewShare(0), func(i int, m batch.Message) error {
		origin := map[string]string{
			"varve.topic": from, "varve.subscription": sub.name,
			"varve.id": formatID(s.idOf(doomed.Position, doomed.Indexes[i])), "varve.deliveries": strconv.Itoa(deliveries[i]),
		}
		if cluster := b.GetOrigin(); cluster != "" {
			origin["varve.origin"] = cluster
		}
		for letter := range lettersOf(m, b.GetChunk(), s.env.MaxMessageSize, origin) {
			// Without a key, only being in one request keeps the parts of a chunk in one partition.
			if request, size = append(request, letter), size+letter.SizeVT(); size >= buryBytes && b.GetChunk() == nil {
				if err := flush(); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

// staysHere reports whether an entry's dead letters are local. They are new messages, and would otherwise
// carry to other clusters what was not to leave this one, or what another cluster has sent here alone.
func (s *Set) staysHere(e entry.Entry) (bool, error) {
	meta, err := stored.Meta(e)
	policy := s.log.Policy()
	return meta.GetRestricted() || meta.GetOrigin() != nil || len(policy.ReplicateTo) == 0, cmp.Or(err, policy.Err)
}
