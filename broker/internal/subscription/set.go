// Package subscription runs the subscriptions of one partition: it joins their cursors and
// dispatchers to the log, to the clock and to the consumers of any front end.
package subscription

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varve/varve/broker/internal/cursor"
	"github.com/varve/varve/broker/internal/dispatch"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Log is what subscriptions need of their partition. Only Bounds and Save are called with a Set's lock held.
type Log interface {
	// Bounds returns the offset of the first message kept, and the one after the last.
	Bounds() (start, end int64)
	// Growth returns a channel that is closed when the log may have come to hold an offset, or nil if it has.
	Growth(offset int64) (<-chan struct{}, error)
	// Policy returns what holds for the topic now.
	Policy() *registry.Settings
	NewSource() Source
	// EntryAt returns nil if there is no such entry.
	EntryAt(context.Context, entry.Position) (entry.Entry, error)
	// EntryWith returns the entry that has an offset, or the next one, or nil.
	EntryWith(ctx context.Context, offset int64) (entry.Entry, error)
	// OffsetOf returns the offset of the first message at or after a position.
	OffsetOf(context.Context, *varvev1.Position) (int64, error)
	// Pin keeps anything from being deleted until unpin is called.
	Pin(context.Context) (unpin func(), err error)

	// Save has the Set's Changes stored soon, or at once.
	Save(urgent bool) Ticket
	// AwaitSaved returns once the changes made before a Save are durable.
	AwaitSaved(context.Context, Ticket) error
}

// Ticket stands for a call of Save. Later ones are higher.
type Ticket int64

// Source reads a log for one goroutine at a time.
type Source interface {
	// Read hands use consecutive entries, of which the first is the first that ends after the offset
	// wanted, or one without messages before that. Use returns how many of them it delivered.
	// If it must wait for the cold-read rate it reads nothing, and returns a channel that says when to try again.
	Read(ctx context.Context, w dispatch.Want, use func([]entry.Entry) (served int, err error)) (held <-chan struct{}, err error)
}

// Env is what all of a broker's subscriptions share.
type Env struct {
	// Read is the share for messages on their way to sockets.
	Read *budget.Share
	// Limit is the memory for keeping track of messages, and Used is how much of it is spent.
	Limit          int64
	Used           atomic.Int64
	MaxMessageSize int
	// DeadLetter stores messages in a topic, whichever broker has it.
	DeadLetter func(context.Context, *varvev1.PublishRequest) error
	// Go starts a goroutine that the broker waits for when it stops.
	Go func(func())
}

func (env *Env) pressure() dispatch.Pressure {
	return dispatch.Pressure(min(2*env.Used.Load()/env.Limit, int64(dispatch.FullySpent)))
}

// Set is the subscriptions of one partition, from its loading to its end.
type Set struct {
	ctx       context.Context // of the log
	env       *Env
	log       Log
	partition int
	logger    *slog.Logger

	mu         sync.Mutex
	topic      registry.Topic
	restored   map[uint64]*cursor.Cursor // until the first Sync
	byName     map[string]*Subscription
	transients map[string]*Subscription
	sealed     bool       // the log will not grow
	progress   nap.Change // when a floor may have risen
}

// NewSet returns a set that lasts as long as ctx. Restore its cursors, and then Sync it.
func NewSet(ctx context.Context, env *Env, log Log, partition int, logger *slog.Logger) *Set {
	s := &Set{
		ctx: ctx, env: env, log: log, partition: partition, logger: logger,
		restored: map[uint64]*cursor.Cursor{}, byName: map[string]*Subscription{},
	}
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, sub := range s.byName {
			sub.end(context.Cause(ctx))
		}
		for _, sub := range s.transients {
			sub.end(context.Cause(ctx))
		}
	})
	return s
}

// Restore takes the next change from the cursor ledger.
func (s *Set) Restore(change *wire.CursorChange) error {
	id := change.GetSubscription()
	if s.restored[id] == nil {
		s.restored[id] = &cursor.Cursor{}
	}
	return s.restored[id].Apply(change)
}

// Truncate makes the restored cursors forget what lies past the log's end, as after an
// accepted loss, since new messages will get those offsets. It reports whether there was any.
func (s *Set) Truncate(end int64) (truncated bool) {
	for _, c := range s.restored {
		if c.Acked().Top() > end {
			c.Truncate(end)
			truncated = true
		}
	}
	return truncated
}

// Sync brings the set in line with the topic, unless it has seen a later revision. The
// first call must give one that was read after the partition was claimed.
func (s *Set) Sync(topic registry.Topic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if topic.Revision <= s.topic.Revision || s.ctx.Err() != nil {
		return
	}
	s.topic = topic
	for name, sub := range s.byName {
		if topic.Subscriptions[name].GetId() != sub.record.GetId() {
			sub.end(errDeleted(name, topic))
			delete(s.byName, name)
		}
	}
	for name, record := range topic.Subscriptions {
		if s.byName[name] == nil {
			s.byName[name] = &Subscription{set: s, name: name}
		}
		s.byName[name].configure(record, s.restored[record.GetId()])
	}
	s.restored = nil
	s.progress.Announce()
}

func errDeleted(name string, topic registry.Topic) error {
	return fault.New(fault.NotFound, "subscription %s of %s was deleted", name, topic.Name)
}

// Get returns a subscription, once it has a cursor that a new owner would find.
func (s *Set) Get(ctx context.Context, name string) (*Subscription, error) {
	s.mu.Lock()
	sub, topic := s.byName[name], s.topic
	s.mu.Unlock()
	if sub == nil {
		return nil, topic.ErrNoSubscription(name)
	}
	return sub, sub.start(ctx)
}

// Tend catches up with what was deleted, and with the memory that other partitions have freed. It returns the name of a subscription that has no cursor yet, if any.
func (s *Set) Tend() (unstarted string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tendTransients()
	for name, sub := range s.byName {
		if sub.dispatcher == nil {
			unstarted = name
			continue
		}
		sub.clamp()
		if d := sub.dispatcher; sub.charged > 0 {
			d.Tidy()
			sub.settle(time.Now())
		} else {
			d.SetPressure(s.env.pressure())
		}
	}
	return unstarted
}

// Floor is where the messages end that every subscription has acknowledged.
type Floor struct {
	// Offset is the highest of its type if there is no subscription.
	Offset int64
	// Holder is a subscription that has not acknowledged the message there.
	Holder string
	// Topic is the revision whose subscriptions were counted.
	Topic registry.Topic
}

// Floor returns the set's floor. A subscription that has yet to find its start holds it at 0.
func (s *Set) Floor() Floor { return s.floor(true) }

// BacklogFloor is Floor without those, which have no backlog yet.
func (s *Set) BacklogFloor() Floor { return s.floor(false) }

func (s *Set) floor(withUnstarted bool) Floor {
	s.mu.Lock()
	defer s.mu.Unlock()
	floor := Floor{Offset: math.MaxInt64, Topic: s.topic}
	for name, sub := range s.byName {
		if !sub.started && !withUnstarted {
			continue
		}
		if offset := sub.cursor.Acked().Floor(); offset < floor.Offset || offset == floor.Offset && name < floor.Holder {
			floor.Offset, floor.Holder = offset, name
		}
	}
	return floor
}

// Progress returns a channel that is closed when the floor may have risen.
func (s *Set) Progress() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress.Next()
}

// Expire acknowledges, for every subscription, the messages before an offset.
func (s *Set) Expire(offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range s.byName {
		if sub.dispatcher != nil {
			sub.clamp()
			sub.expired += sub.cursor.Acked().Missing(offset)
			sub.pass(0, offset)
			sub.settle(time.Now())
		}
	}
	s.progress.Announce()
	s.log.Save(false)
}

// Changes returns what has changed in the cursors since the last call, or with whole all that they hold.
func (s *Set) Changes(whole bool) (changes []*wire.CursorChange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range s.byName {
		switch {
		case !sub.started:
		case whole:
			changes = append(changes, sub.cursor.Snapshot(sub.record.GetId())...)
		default:
			changes = append(changes, sub.cursor.Changes(sub.record.GetId())...)
		}
	}
	return changes
}

// Checkpoint returns the cursors as far as an offset, in about a number of bytes besides their floors.
func (s *Set) Checkpoint(end int64, maxBytes int) (changes []*wire.CursorChange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range s.sorted() {
		changes = append(changes, sub.cursor.Abstract(sub.record.GetId(), end, maxBytes/len(s.byName))...)
	}
	return changes
}

// Empty reports whether there is no subscription.
func (s *Set) Empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.byName) == 0
}

// Seal says that the log will never grow again, so that consumers can be told when they have reached its end.
func (s *Set) Seal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sealed = true
	for _, subs := range []map[string]*Subscription{s.byName, s.transients} {
		for _, sub := range subs {
			sub.announceEnd()
		}
	}
}
