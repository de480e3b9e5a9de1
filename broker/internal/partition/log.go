// Package partition is the log of one partition at its owner: a list of ledgers, of
// which the last may be open, with one way in and one reader over all three tiers.
package partition

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gammazero/deque"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/geo"
	"github.com/varve/varve/broker/internal/pace"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/subscription"
	"github.com/varve/varve/broker/internal/tailcache"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/nap"
)

// Position is the place of an entry.
type Position = entry.Position

var errNoEtcd = fault.New(fault.Unavailable, "the metadata store (etcd) does not answer: check that a majority of its members run")

// Log is a partition from its loading to its end.
//
// A Log never mends itself. When a write fails, or it cannot tell what became of a change
// in etcd, it ends, and everything that uses it fails. Its successor, here or on another
// broker, recovers from what was stored. So nothing is ever stored past a failed write.
//
// Locks are taken in the order turn, mu, and then those of the ledger writer and the cache.
// The subscriptions' lock and mu are never held together, and that of the replication comes before either.
type Log struct {
	env       *Env
	topic     registry.Topic // for its name, uid and attachment
	partition int
	guard     etcd.Txn // holds while this Log's broker owns the partition, and has not loaded it again
	logger    *slog.Logger
	lane      *tailcache.Lane
	reads     TierCounts
	settings  atomic.Pointer[registry.Settings]
	uploaded  atomic.Int64 // bytes of the upload under way
	traffic   atomic.Int64
	sought    atomic.Pointer[sought]
	rereads   singleflight.Group

	rates                *pace.Namespace
	publishes, coldReads holdUp

	subs        *subscription.Set
	replication *geo.Set
	saver       saver
	// The offsets of the first message that is kept, and after the last that is acknowledged.
	startOffset, endOffset atomic.Int64
	// pin is held to delete ledgers or change offloaded ones, and to move a cursor back. It comes before mu.
	pin *semaphore.Weighted
	// resubscribing is held to take a subscription up again. It comes before pin.
	resubscribing *semaphore.Weighted

	ctx    context.Context // its cause is why the log ended
	cancel context.CancelCauseFunc

	// turn is held to append, and to open or close a ledger.
	turn *semaphore.Weighted

	mu          sync.Mutex
	trim        trimState
	spans       []span
	open        *openLedger // written with both locks held
	pending     deque.Deque[pendingAppend]
	marks       *marks
	origins     origins
	roster      roster
	state       cursorState
	uncovered   uncovered
	framedBytes int64      // the partition's total with the entries in flight; 0 before the first
	writtenAt   time.Time  // when the last entry to be acknowledged was sent
	changed     nap.Change // of the spans, or the state of a job
	// Ledgers move through the tiers in order: the first `dropped` spans are only in a
	// store, and the first `offloaded` are in one.
	dropped, offloaded int

	upkeep, uploads, history, starts, expiry job
	latest                                   registry.Topic

	offloading  offloading
	checkpoints checkpoints
	retaining   retaining
	tidying     tidying
	following   following

	// What the subscriptions were last seen to have acknowledged, and one that had no cursor.
	floor     int64
	unstarted string
	// needed is the lower of floor and what the remotes were last seen to have.
	needed   int64
	landmark landmark
}

// Done returns a channel that is closed when the log has ended.
func (l *Log) Done() <-chan struct{} { return l.ctx.Done() }

// Err returns why the log has ended, or nil.
func (l *Log) Err() error { return context.Cause(l.ctx) }

// Traffic returns the bytes written and read since the log was loaded.
func (l *Log) Traffic() int64 { return l.traffic.Load() }

// Close closes the open ledgers, so that the next owner has nothing to recover, and ends the log.
func (l *Log) Close(ctx context.Context, why error) {
	defer context.AfterFunc(ctx, func() { l.Abandon(why) })()
	var closed, holding sync.WaitGroup
	closeWith := func(turn *semaphore.Weighted, closeLedger func() error) {
		closed.Add(1)
		holding.Go(func() {
			if turn.Acquire(l.ctx, 1) != nil {
				closed.Done()
				return
			}
			defer turn.Release(1)
			if err := closeLedger(); err != nil && ctx.Err() == nil {
				l.logger.Warn("left a ledger for the next owner to recover", "cause", err)
			}
			closed.Done()
			<-l.Done() // so that nothing opens another
		})
	}
	closeWith(l.turn, l.closeLedger)
	closeWith(l.saver.turn, l.closeCursorLedger)
	closed.Wait()
	l.Abandon(why)
	holding.Wait()
}

// Abandon ends the log as it is. It does not wait for an upload that may hang in its
// store: the next claim of the partition voids whatever that would still write to etcd.
func (l *Log) Abandon(why error) { _ = l.end(why) }

// current returns nil if nobody else can have written the partition lately: the lease has been
// renewed, or the bookies have taken an entry of either ledger, within the lease's length. Writes need no
// such check, but a broker that is cut off from etcd must not pass its tail off as the log's end. It needs mu.
func (l *Log) current() error {
	if l.Err() == nil && !l.env.LeaseHeld() && time.Since(l.writtenAt) >= l.env.Lease {
		return fault.Wrap(fault.Unavailable, l.describe(errors.New("its broker cannot reach etcd, and so cannot tell whether it still owns it")))
	}
	return l.Err()
}

// end ends the log, and returns the error that its users get.
func (l *Log) end(why error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLocked(why)
	return l.Err()
}

func (l *Log) endLocked(why error) {
	if l.Err() != nil {
		return
	}
	if errors.Is(why, etcd.ErrConflict) {
		why = ledger.ErrFenced
	}
	if fault.KindOf(why) != fault.NotFound {
		why = fault.Wrap(fault.Unavailable, l.describe(why))
	}
	l.cancel(why)
	if l.state.open != nil {
		l.state.open.writer.Abandon()
	}
	if l.open != nil {
		l.open.writer.Abandon()
	}
	l.pending = deque.Deque[pendingAppend]{}
}

func (l *Log) describe(err error) error {
	return fmt.Errorf("partition %d of %s: %w", l.partition, l.topic.Name, err)
}

// policy returns the topic's current settings.
func (l *Log) policy() *registry.Settings {
	s := l.settings.Load()
	if s == nil || s.Outdated() {
		s = l.env.Registry.Settings(l.topic)
		l.settings.Store(s)
	}
	return s
}
