package partition

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
)

// Bounds of the pause after a job has failed.
const (
	firstRetry = time.Second
	lastRetry  = 30 * time.Second
)

// overtakenRest is the pause after a piece of work that another change has made void.
const overtakenRest = 100 * time.Millisecond

// job is a kind of background work, of which a log does one piece at a time. It has a
// goroutine only while there is work. Uploads are a job of their own, so that a slow
// store holds nothing else up. Guarded by mu.
type job struct {
	running  bool
	err      error // of the last piece
	failures int   // in all
	pause    time.Duration
	retryAt  time.Time
	rest     time.Duration // after a piece that succeeded
	// interrupt ends the piece under way, which then does not count as failed.
	interrupt context.CancelCauseFunc
}

func (j *job) backOff() {
	j.pause = min(max(2*j.pause, firstRetry), lastRetry)
	j.retryAt = time.Now().Add(j.pause)
}

// step is a piece of work.
type step func(context.Context) error

// voided reports whether a step has found that another change made it needless.
func voided(err error) bool { return errors.Is(err, errOvertaken) || errors.Is(err, errExpired) }

// endsLog reports whether an error means a new owner, or that an earlier change got through unconfirmed. Loading again settles both.
func endsLog(err error) bool {
	return errors.Is(err, etcd.ErrConflict) || errors.Is(err, ledger.ErrFenced)
}

// noFloor is the floor of a log without subscriptions.
const noFloor = math.MaxInt64

// Maintain starts the work that time or a change of policy or topic has made due, and does not wait for it.
func (l *Log) Maintain() {
	if topic, ok := l.env.Registry.Known(l.topic.Name); ok && topic.UID == l.topic.UID {
		l.Observe(topic)
	}
	unstarted, floor := l.subs.Tend(), l.subs.Floor()
	l.replication.Tend()
	unsent := l.replication.Floor(l.policy())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.floor, l.needed, l.unstarted = floor.Offset, min(floor.Offset, unsent), unstarted
	if l.current() != nil {
		l.changed.Announce() // to those who wait at the tail
	}
	l.maintain()
}

func (l *Log) maintain() {
	l.start(&l.upkeep, l.nextUpkeep, "upkeep failed, and will be tried again")
	l.start(&l.uploads, l.nextUpload, "offloading failed, and will be tried again")
	l.start(&l.history, l.nextHistory, "work on offloaded ledgers failed, and will be tried again")
	l.start(&l.starts, l.nextStart, "finding a subscription's start failed, and will be tried again")
	l.start(&l.expiry, l.nextExpiry, "moving cursors failed, and will be tried again")
}

// start runs a job's next step, if one is due. It needs mu, and so does next.
func (l *Log) start(j *job, next func() step, complaint string) {
	if j.running || l.Err() != nil || time.Now().Before(j.retryAt) || !l.env.LeaseHeld() {
		return
	}
	work := next()
	if work == nil {
		j.err = nil
		return
	}
	ctx, interrupt := context.WithCancelCause(l.ctx)
	j.running, j.interrupt = true, interrupt
	l.env.Jobs.Go(func() {
		defer interrupt(nil)
		var err error
		rest := firstRetry
		if l.etcdAnswers(ctx) {
			err, rest = work(ctx), j.rest
		}
		if voided(err) { // whatever is still due comes up again
			err, rest = nil, overtakenRest
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if endsLog(err) {
			l.endLocked(err)
		}
		if ctx.Err() != nil && l.Err() == nil {
			err = nil
		}
		switch j.running, j.err = false, err; {
		case err == nil:
			j.pause, j.retryAt = 0, time.Now().Add(rest)
		case errors.Is(err, errNoEtcd): // one slow read, which is no reason to fail whoever waits for the job
			j.err = nil
			j.backOff()
		case l.Err() == nil:
			j.failures++
			j.backOff()
			l.logger.Warn(complaint, "cause", err, "in", j.pause)
		}
		l.changed.Announce()
		l.maintain()
	})
}

func (l *Log) nextUpkeep() step {
	forRetention := l.open != nil && l.retentionRollDue()
	if forRetention {
		l.retaining.rolledAt = time.Now()
	}
	if open := l.open; forRetention || l.rollDue() {
		return func(ctx context.Context) error { return l.rollIf(ctx, func() bool { return l.open == open }) }
	}
	if l.checkpointDue() {
		return l.checkpoint
	}
	if trim := l.nextTrim(); trim != nil {
		return trim
	}
	if drop := l.nextDrop(); drop != nil {
		return drop
	}
	if l.snapshotDue() || l.offloaded > 0 && !l.covered(l.spans[l.offloaded-1]) {
		return l.snapshot
	}
	return nil
}
