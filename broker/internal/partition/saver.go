package partition

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/subscription"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/nap"
)

const (
	// gatherTime is how long changes to cursors are gathered while nobody waits for them.
	// With many partitions at it, it grows to gatherSpacing for each, up to longestGather.
	gatherTime    = 25 * time.Millisecond
	gatherSpacing = 1500 * time.Microsecond
	longestGather = 250 * time.Millisecond

	saveRetry = 250 * time.Millisecond
	// savePatience is how long a caller waits through failures before it is told of them.
	savePatience = 2 * time.Second
)

// saver commits the changes of all the partition's cursors in groups. It has a goroutine only while there are any.
//
// A failure here ends the log only if the partition has a new owner. Otherwise the cursors
// are still whole in memory, and the next try writes them to a new ledger.
type saver struct {
	// turn is held to write to the cursor ledger, or to replace it.
	turn *semaphore.Weighted
	// behind says that changes were taken from the cursors that the cursor ledger lacks. It is guarded by turn.
	behind bool

	mu           sync.Mutex
	asked, saved subscription.Ticket
	running      bool
	hurry        chan struct{} // holds a value while somebody waits
	advanced     nap.Change    // after each try
	err          error         // of the last try
}

func (l *Log) save(urgent bool) subscription.Ticket {
	s := &l.saver
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asked++; urgent {
		nap.Wake(s.hurry)
	}
	if !s.running {
		s.running = true
		l.env.Jobs.Go(l.keepSaving)
	}
	return s.asked
}

func (l *Log) awaitSaved(ctx context.Context, t subscription.Ticket) error {
	s := &l.saver
	for began := time.Now(); ; {
		s.mu.Lock()
		if saved, err := s.saved >= t, s.err; saved {
			s.mu.Unlock()
			return nil
		} else if err != nil && time.Since(began) >= savePatience {
			s.mu.Unlock()
			return fault.Wrap(fault.Unavailable, l.describe(fmt.Errorf("cannot save its cursors, and keeps trying: %w", err)))
		}
		advanced := s.advanced.Next()
		s.mu.Unlock()
		select {
		case <-advanced:
		case <-l.Done():
			return l.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (env *Env) gatherFor() time.Duration {
	return min(max(time.Duration(env.saving.Load())*gatherSpacing, gatherTime), longestGather)
}

func (l *Log) keepSaving() {
	s := &l.saver
	l.env.saving.Add(1)
	defer l.env.saving.Add(-1)
	for pause, hurry := l.env.gatherFor(), s.hurry; ; {
		select {
		case <-time.After(pause):
		case <-hurry:
		case <-l.Done():
			return
		}
		if s.turn.Acquire(l.ctx, 1) != nil {
			return
		}
		err := l.saveChanges(l.ctx)
		s.turn.Release(1)
		if pause, hurry = l.env.gatherFor(), s.hurry; err != nil {
			pause, hurry = saveRetry, nil
		}
		s.mu.Lock()
		s.running = s.saved < s.asked
		more := s.running
		s.mu.Unlock()
		if !more {
			return
		}
	}
}

// saveChanges makes durable all that was asked for so far. It needs the saver's turn.
func (l *Log) saveChanges(ctx context.Context) error {
	s := &l.saver
	s.mu.Lock()
	asked, before := s.asked, s.err
	s.mu.Unlock()
	err := l.writeChanges(ctx)
	if endsLog(err) {
		return l.end(err)
	}
	if err != nil && before == nil && l.Err() == nil {
		l.logger.Warn("cannot save acknowledgements, and will keep trying", "cause", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err = err; err == nil {
		s.saved = asked
	}
	s.advanced.Announce()
	return err
}

func (l *Log) writeChanges(ctx context.Context) error {
	changes := l.cursorChanges(false)
	if len(changes) == 0 && !l.saver.behind {
		return nil
	}
	w := l.state.open
	if w == nil || w.entries >= ledger.MaxEntries/2 {
		l.dropStateWriter()
		if !l.env.LeaseHeld() {
			return errNoEtcd
		}
		return l.rollCursorLedger(ctx)
	}
	sentAt := time.Now()
	if err := w.append(ctx, changes); err != nil {
		l.dropStateWriter()
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if sentAt.After(l.writtenAt) {
		l.writtenAt = sentAt
	}
	return nil
}

func (s *saver) latest() subscription.Ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.asked
}

func (s *saver) has(t subscription.Ticket) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saved >= t
}

func (s *saver) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// closeCursorLedger saves the last changes, and leaves the next owner nothing to recover. It needs the saver's turn.
func (l *Log) closeCursorLedger() error {
	if err := l.saveChanges(l.ctx); err != nil || l.state.open == nil {
		return err
	}
	_, err := l.state.open.writer.Close(l.ctx, l.guard)
	return err
}
