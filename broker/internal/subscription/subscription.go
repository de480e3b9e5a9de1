package subscription

import (
	"context"
	"fmt"
	"time"

	"github.com/varve/varve/broker/internal/cursor"
	"github.com/varve/varve/broker/internal/dispatch"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Subscription is one subscription in one partition. All but set and name are guarded by the set's mu.
type Subscription struct {
	set  *Set
	name string
	// transient says that it is kept only in this owner's memory. It never changes.
	transient bool
	vacantAt  time.Time // since when a transient one has waited for a consumer

	record *wire.SubscriptionRecord
	// The cursor acknowledges nothing until it is started, and so keeps all data until then.
	cursor  cursor.Cursor
	started bool
	saved   Ticket // of its start
	err     error  // why it has ended

	// dispatcher is nil before the start and after the end, and is replaced by a seek.
	dispatcher *dispatch.Dispatcher
	consumers  map[*dispatch.Consumer]*Consumer
	feed       *feed // of the consumers that share a lane
	charged    int   // to the broker's memory
	timer      *time.Timer
	timerAt    time.Time // zero if it is not set

	burying               bool
	buryErr               error
	deadLettered, expired int64
}

func (sub *Subscription) settings() dispatch.Settings {
	return dispatch.Settings{
		AckTimeout: time.Duration(sub.record.GetAckTimeoutMillis()) * time.Millisecond,
		RetryDelay: time.Duration(sub.record.GetRetryDelayMillis()) * time.Millisecond, MaxDeliveries: int(sub.record.GetMaxDeliveries()),
		Partition: sub.set.partition, Partitions: sub.set.topic.Partitions,
	}
}

// configure takes the subscription's record, and its cursor if one was stored.
func (sub *Subscription) configure(record *wire.SubscriptionRecord, restored *cursor.Cursor) {
	sub.record = record
	switch {
	case sub.started:
		sub.dispatcher.Configure(sub.settings())
		sub.settle(time.Now())
	case restored != nil:
		sub.cursor = *restored
		sub.begin()
	case len(record.GetStart()) == 0 || sub.set.partition >= int(record.GetStartPartitions()):
		sub.begin() // at the earliest message, which takes nothing to be stored
	}
}

func (sub *Subscription) begin() {
	sub.started, sub.dispatcher = true, dispatch.New(&sub.cursor, sub.settings())
}

// start gives the subscription its cursor if it has none, and waits until that is durable.
func (sub *Subscription) start(ctx context.Context) error {
	s := sub.set
	s.mu.Lock()
	started, record := sub.started, sub.record
	s.mu.Unlock()
	var offset int64
	var from varvev1.Position
	if !started {
		if err := from.UnmarshalVT(record.GetStart()); err != nil {
			return fmt.Errorf("the record of subscription %s in etcd is damaged: %w", sub.name, err)
		}
		var err error
		if offset, err = s.log.OffsetOf(ctx, &from); err != nil {
			return err
		}
	}
	s.mu.Lock()
	if !sub.started && sub.err == nil {
		if from.GetEdge() == varvev1.Position_EDGE_LATEST { // which is after the messages that were deleted too
			sub.cursor.Reset(offset, 0)
			sub.begin()
		} else {
			sub.reset(offset, 0)
		}
		sub.cursor.NoteStart(offset)
		sub.saved = s.log.Save(true)
		s.progress.Announce()
	}
	saved := sub.saved
	s.mu.Unlock()
	return s.log.AwaitSaved(ctx, saved)
}

// end ends the subscription's life at this owner. Its cursor stays as it is.
func (sub *Subscription) end(why error) {
	sub.err = why
	sub.stop(why)
}

// stop ends the consumers and drops the dispatcher.
func (sub *Subscription) stop(why error) {
	for _, c := range sub.consumers {
		c.cancel(why)
	}
	if sub.timer != nil {
		sub.timer.Stop()
	}
	sub.set.env.Used.Add(-int64(sub.charged))
	sub.dispatcher, sub.consumers, sub.feed, sub.charged, sub.timerAt, sub.buryErr = nil, nil, nil, 0, time.Time{}, nil
}

// clamp passes over the messages that are no longer kept.
func (sub *Subscription) clamp() {
	start, _ := sub.set.log.Bounds()
	sub.pass(0, start)
}

// pass acknowledges, in nobody's name, the messages from first up to end.
func (sub *Subscription) pass(first, end int64) {
	if first < end && sub.cursor.Acked().NextMissing(first) < end {
		sub.cursor.Lapse(end)
		sub.dispatcher.AckRange(first, end)
	}
}

// reset begins anew at an offset. At the log's start that says nothing of the messages that were deleted.
func (sub *Subscription) reset(offset, epoch int64) {
	sub.cursor.Reset(offset, epoch)
	if start, _ := sub.set.log.Bounds(); offset <= start {
		sub.cursor.Lapse(offset)
	}
	sub.begin()
}

// settle follows each change to the dispatcher.
func (sub *Subscription) settle(now time.Time) {
	d, env := sub.dispatcher, sub.set.env
	d.Advance(now)
	env.Used.Add(int64(d.Size() - sub.charged))
	sub.charged = d.Size()
	d.SetPressure(env.pressure())
	sub.announceEnd()
	if d.HasDoomed() && !sub.burying {
		sub.burying = true
		env.Go(sub.bury)
	}
	next := d.Deadline()
	if next.IsZero() || !sub.timerAt.IsZero() && !next.Before(sub.timerAt) {
		return
	}
	if sub.timerAt = next; sub.timer == nil {
		sub.timer = time.AfterFunc(next.Sub(now), sub.wake)
	} else {
		sub.timer.Reset(next.Sub(now))
	}
}

// backlog returns how many of the messages that are kept are unacknowledged.
func (sub *Subscription) backlog() int64 {
	start, end := sub.set.log.Bounds()
	return sub.cursor.Acked().Missing(end) - sub.cursor.Acked().Missing(start)
}

// finished reports whether there will never be anything to deliver.
func (sub *Subscription) finished() bool { return sub.set.sealed && sub.backlog() == 0 }

func (sub *Subscription) announceEnd() {
	if sub.finished() {
		for seat := range sub.consumers {
			nap.Wake(seat.Ready)
		}
	}
}

func (sub *Subscription) wake() {
	sub.set.mu.Lock()
	defer sub.set.mu.Unlock()
	if sub.timerAt = (time.Time{}); sub.dispatcher != nil {
		sub.settle(time.Now())
	}
}

// change makes an operator's change to the cursor, and has it saved.
func (sub *Subscription) change(do func()) (Ticket, error) {
	s := sub.set
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub.err != nil {
		return 0, sub.err
	}
	do()
	sub.settle(time.Now())
	s.progress.Announce()
	return sub.save(true), nil
}

func (sub *Subscription) save(urgent bool) Ticket {
	if sub.transient {
		return 0
	}
	return sub.set.log.Save(urgent)
}

// Seek leaves just the messages before a position acknowledged. Consumers have to attach again.
func (sub *Subscription) Seek(ctx context.Context, to *varvev1.Position) error {
	ticket, err := sub.seek(ctx, to)
	if err != nil {
		return err
	}
	return sub.set.log.AwaitSaved(ctx, ticket)
}

func (sub *Subscription) seek(ctx context.Context, to *varvev1.Position) (Ticket, error) {
	unpin, err := sub.set.log.Pin(ctx)
	if err != nil {
		return 0, err
	}
	defer unpin()
	offset, err := sub.set.log.OffsetOf(ctx, to)
	if err != nil {
		return 0, err
	}
	// By the clock, so that the epoch of a seek that never became durable is not used again.
	return sub.change(func() { sub.move(offset, time.Now().UnixNano()) })
}

func (sub *Subscription) move(offset, epoch int64) {
	sub.stop(fault.New(fault.Unavailable, "subscription %s was moved by a seek: attach again", sub.name))
	sub.reset(offset, epoch)
	sub.vacantAt = time.Now()
}

// Skip acknowledges the oldest unacknowledged messages, all if count is negative, and returns how many there were.
func (sub *Subscription) Skip(ctx context.Context, count int64, token uint64) (skipped int64, err error) {
	ticket, err := sub.change(func() {
		if last := sub.cursor.LastSkip(); token != 0 && last.Token == token {
			skipped = last.Skipped
			return
		}
		sub.clamp()
		_, end := sub.set.log.Bounds()
		if skipped = sub.cursor.Acked().Missing(end); count >= 0 && count < skipped {
			skipped, end = count, sub.cursor.Acked().NthMissing(count)
		}
		sub.dispatcher.AckRange(0, end)
		sub.cursor.NoteSkip(cursor.Skip{Token: token, Skipped: skipped})
	})
	if err != nil {
		return 0, err
	}
	return skipped, sub.set.log.AwaitSaved(ctx, ticket)
}
