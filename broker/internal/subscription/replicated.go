package subscription

import (
	"cmp"
	"context"
	"time"
)

// Standing is how far a replicated subscription has come.
type Standing struct {
	// Its consumers, here or in other clusters, or an operator have acknowledged all from the offset Vouched up to Floor.
	Vouched, Floor int64
	// But those before Start may only precede where it, or its original, started.
	Start int64
	// Epoch is that of its last seek, or 0.
	Epoch int64
}

// Span is the offsets from First up to End.
type Span struct{ First, End int64 }

// Replicated returns the subscriptions that are replicated and have a cursor.
func (s *Set) Replicated() (subs []*Subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range s.byName {
		if sub.replicated() {
			subs = append(subs, sub)
		}
	}
	return subs
}

// IsReplicated reports whether the subscription is among those of Replicated.
func (sub *Subscription) IsReplicated() bool {
	sub.set.mu.Lock()
	defer sub.set.mu.Unlock()
	return sub.replicated()
}

func (sub *Subscription) replicated() bool {
	return sub.record.GetReplicated() && sub.dispatcher != nil
}

// Name returns the subscription's name.
func (sub *Subscription) Name() string { return sub.name }

// Original returns the id of the subscription that somebody created, and that this one is or is a copy of. It never changes.
func (sub *Subscription) Original() uint64 {
	sub.set.mu.Lock()
	defer sub.set.mu.Unlock()
	return cmp.Or(sub.record.GetOriginal(), sub.record.GetId())
}

// Standing is for a subscription that has, or has had, a cursor.
func (sub *Subscription) Standing() Standing {
	sub.set.mu.Lock()
	defer sub.set.mu.Unlock()
	if sub.dispatcher != nil {
		sub.clamp()
	}
	return Standing{Vouched: sub.cursor.Lapsed(), Floor: sub.cursor.Acked().Floor(), Start: sub.cursor.Start(), Epoch: sub.cursor.SeekEpoch()}
}

// Adopt acknowledges what was acknowledged in another cluster, unless there has been a seek since the given epoch.
// Early says that the spans are from before the Start there.
func (sub *Subscription) Adopt(epoch int64, spans []Span, early bool) {
	s := sub.set
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(spans) == 0 || sub.dispatcher == nil || sub.cursor.SeekEpoch() != epoch {
		return
	}
	for _, span := range spans {
		if early && sub.cursor.Acked().NextMissing(span.First) < span.End {
			sub.cursor.NoteStart(span.End)
		}
		sub.dispatcher.AckRange(span.First, span.End)
	}
	sub.settle(time.Now())
	s.progress.Announce()
	sub.save(false)
}

// Rewind follows a seek in another cluster, unless there has been a later one. Nothing from an offset on stays acknowledged.
func (sub *Subscription) Rewind(ctx context.Context, offset, epoch int64) error {
	unpin, err := sub.set.log.Pin(ctx)
	if err != nil {
		return err
	}
	ticket, err := sub.change(func() {
		if c := &sub.cursor; epoch > c.Epoch() {
			floor := min(offset, c.Acked().Floor())
			lapsed, start := min(floor, c.Lapsed()), min(floor, c.Start())
			sub.move(floor, epoch)
			c.Lapse(lapsed)
			c.NoteStart(start)
		}
	})
	if unpin(); err != nil {
		return err
	}
	return sub.set.log.AwaitSaved(ctx, ticket)
}
