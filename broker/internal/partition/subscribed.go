package partition

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/varve/varve/broker/internal/dispatch"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/subscription"
	"github.com/varve/varve/internal/entry"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Observe brings the log up to a revision of its topic, unless it has seen a later one. It is how the log
// learns of subscriptions, producers' epochs, migrations and the topic's termination.
func (l *Log) Observe(topic registry.Topic) {
	l.subs.Sync(topic)
	l.mu.Lock()
	defer l.mu.Unlock()
	if topic.Revision > l.latest.Revision {
		l.latest, l.tidying.settled, l.history.retryAt = topic, false, time.Time{}
	}
}

// Subscriptions returns the log's subscriptions, which are those of the given revision of its topic or a later one.
func (l *Log) Subscriptions(topic registry.Topic) *subscription.Set {
	l.Observe(topic)
	return l.subs
}

// Subscribe returns a subscription for a consumer of any front end to attach to. One that was given up in this partition is
// taken up again, or a later consumer would discard this one's backlog. It then starts anew at a position, unless that is nil.
func (l *Log) Subscribe(ctx context.Context, topic registry.Topic, name string, anew *varvev1.Position) (*subscription.Subscription, error) {
	sub, err := l.Subscriptions(topic).Get(ctx, name)
	if err != nil || !topic.Unsubscribed(name, l.partition) {
		return sub, err
	}
	// Of consumers that come together only the first may seek, since it may have messages by the time of the second.
	if err := l.resubscribing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer l.resubscribing.Release(1)
	if topic, err = l.env.Registry.Topic(ctx, topic.Name); err != nil || topic.UID != l.topic.UID {
		return nil, cmp.Or(err, l.topic.ErrDeleted())
	}
	exists := topic.Subscriptions[name] != nil // or else Resubscribe says what to do
	if exists && !topic.Unsubscribed(name, l.partition) {
		return sub, nil
	}
	if exists && anew != nil {
		if err := sub.Seek(ctx, anew); err != nil {
			return nil, err
		}
	}
	_, err = l.env.Registry.Resubscribe(ctx, topic, name, l.partition)
	return sub, err
}

// nextStart returns the search for the start of a subscription that nobody has asked for, if there is one. It needs mu.
func (l *Log) nextStart() step {
	name := l.unstarted
	if l.unstarted = ""; name == "" {
		return nil
	}
	return func(ctx context.Context) error {
		if _, err := l.subs.Get(ctx, name); fault.KindOf(err) != fault.NotFound {
			return err
		}
		return nil
	}
}

// subscribed is the log as its subscriptions see it.
type subscribed struct{ *Log }

func (l subscribed) Bounds() (start, end int64) { return l.startOffset.Load(), l.endOffset.Load() }

func (l subscribed) Growth(offset int64) (<-chan struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset < l.endOffset.Load() {
		return nil, nil
	}
	return l.changed.Next(), l.current()
}

func (l subscribed) EntryAt(ctx context.Context, p Position) (entry.Entry, error) {
	return l.entryAt(ctx, p)
}

func (l subscribed) EntryWith(ctx context.Context, offset int64) (entry.Entry, error) {
	p, err := l.find(ctx, inMessages, offset)
	if err != nil {
		return nil, err
	}
	return l.entryFrom(ctx, p)
}

func (l subscribed) OffsetOf(ctx context.Context, p *varvev1.Position) (int64, error) {
	return l.offsetOf(ctx, p)
}

func (l subscribed) Pin(ctx context.Context) (func(), error) {
	if err := l.pin.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.trim.through != 0 {
		l.pin.Release(1)
		return nil, fault.Wrap(fault.Unavailable, l.describe(errors.New("retention may have deleted ledgers, and etcd has yet to say")))
	}
	return func() { l.pin.Release(1) }, nil
}

func (l subscribed) Save(urgent bool) subscription.Ticket { return l.save(urgent) }

func (l subscribed) AwaitSaved(ctx context.Context, t subscription.Ticket) error {
	return l.awaitSaved(ctx, t)
}

func (l subscribed) Policy() *registry.Settings { return l.policy() }

func (l subscribed) NewSource() subscription.Source {
	return &source{reader{log: l.Log, toll: &toll{}}}
}

// source reads by offset.
type source struct{ reader }

func (s *source) Read(ctx context.Context, w dispatch.Want, use func([]entry.Entry) (int, error)) (<-chan struct{}, error) {
	l := s.log
	size, release := l.readAllowance()
	defer release()
	if w.Entries == 1 {
		size = min(size, probeBytes)
	}
	entries, tier, err := s.readFor(ctx, w, size)
	if errors.Is(err, errHeld) {
		return s.toll.turn.Done(), nil
	} else if err != nil {
		return nil, l.describe(err)
	}
	served, err := use(entries)
	l.countRead(tier, entries[:served])
	return nil, err
}

// readFor returns entries of which the last ends after the offset wanted, which must be before the log's end.
func (s *source) readFor(ctx context.Context, w dispatch.Want, size int) (entries []entry.Entry, tier Tier, err error) {
	end := s.log.endOffset.Load()
	if s.most = int64(w.Entries); w.At != nil {
		s.next = *w.At
	} else if s.next, err = s.log.find(ctx, inMessages, w.Offset); err != nil {
		return nil, tier, err
	}
	for {
		if entries, tier, err = s.read(ctx, size); err != nil {
			return nil, tier, err
		}
		if len(entries) == 0 { // all up to the end was deleted or lost
			return []entry.Entry{entry.New(entry.Header{LAC: -1, MessagesBefore: end}, nil, nil)}, tier, nil
		}
		if dispatch.RefOf(entries[len(entries)-1]).End() > w.Offset {
			return entries, tier, nil
		}
	}
}
