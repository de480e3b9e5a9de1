package partition

import (
	"context"
	"errors"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
)

// openLedger is the ledger that takes appends. One is opened only when an entry is at hand for it.
type openLedger struct {
	writer   *ledger.Writer
	openedAt time.Time
	framed   extent // covers the entries in flight too; guarded by turn
}

// full reports whether a ledger that reaches so far should be closed.
func (o *openLedger) full(p *registry.Settings, before totals, reach extent) bool {
	return reach.entries >= p.RollEntries || reach.after.bytes-before.bytes >= p.RollBytes || time.Since(o.openedAt) >= p.RollAge
}

// Roll closes the open ledger, if there is one.
func (l *Log) Roll(ctx context.Context) error {
	if !l.env.LeaseHeld() {
		return l.describe(errNoEtcd)
	}
	if _, err := l.env.Meta.Now(ctx); err != nil { // as etcdAnswers, with the patience of one who has asked for it
		return fault.Wrap(fault.Unavailable, l.describe(err))
	}
	return l.rollIf(ctx, func() bool { return true })
}

// etcdAnswers is asked before a change that can wait, since one that etcd leaves in doubt ends the log.
func (l *Log) etcdAnswers(ctx context.Context) bool {
	return l.env.LeaseHeld() && l.env.Meta.Answers(ctx)
}

// rollIfFull follows an append. While etcd is away the ledger grows on, as far as a ledger can. It needs turn.
func (l *Log) rollIfFull(before totals, last *draft) {
	reach := l.open.framed
	atLimit := reach.entries >= ledger.MaxEntries || reach.after.bytes-before.bytes >= registry.MaxLedgerBytes
	if !atLimit && !l.open.full(l.policy(), before, reach) {
		return
	}
	if last.mayWait(); atLimit || l.etcdAnswers(l.ctx) {
		_ = l.closeLedger() // a failure ends the log, and the producer learns of it after its receipts
	}
}

func (l *Log) rollIf(ctx context.Context, due func() bool) error {
	if err := l.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.turn.Release(1)
	if !due() {
		return nil
	}
	return l.closeLedger()
}

// rollDue reports whether the open ledger should close though nothing is being appended. It needs mu.
func (l *Log) rollDue() bool {
	s := l.last()
	return l.open != nil && (l.open.full(l.policy(), s.before, s.extent) || l.open.writer.WantsRepair())
}

// openLedger starts a ledger. It needs turn. A lack of bookies or of etcd does not end the log, which can still be read.
func (l *Log) openLedger() error {
	if l.topic.Attachment != nil {
		return l.errAttached()
	}
	policy := l.policy()
	if policy.Err != nil {
		return l.describe(policy.Err)
	}
	if !l.env.LeaseHeld() {
		return l.describe(errNoEtcd)
	}
	l.mu.Lock()
	previous := l.last()
	l.mu.Unlock()
	s := span{before: previous.after, firstTime: max(time.Now().UnixNano(), previous.lastTime), extent: extent{after: previous.after, lastTime: previous.lastTime}}
	writer, err := l.env.Ledgers.Create(l.ctx, ledger.Spec{
		Owner: l.owner(), Quorum: policy.Quorum, Guard: l.guard, OnProgress: l.confirm,
		Also: func(txn etcd.Txn, id int64) etcd.Txn {
			s.ledger = id
			return l.putSpan(txn, s)
		},
	})
	if errors.Is(err, ledger.ErrUnavailable) {
		return l.describe(err)
	}
	if err != nil {
		return l.end(err)
	}
	s.revision, s.bookies = writer.CreatedAt(), l.env.Ledgers.NewReader(s.ledger)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Err() == nil {
		l.spans = append(l.spans, s)
		l.open = &openLedger{writer: writer, openedAt: time.Now(), framed: s.extent}
	}
	return l.Err()
}

// closeLedger waits for the entries in flight, and closes the ledger and its span together. It needs turn.
func (l *Log) closeLedger() error {
	if l.open == nil || l.Err() != nil {
		return l.Err()
	}
	l.mu.Lock()
	s := l.last()
	s.origins = l.origins.framed.encode()
	l.mu.Unlock()
	s.extent, s.closedAt = l.open.framed, time.Now()
	revision, err := l.open.writer.Close(l.ctx, l.putSpan(l.guard, s))
	l.confirm() // the writer's own last call may still be on its way
	if err != nil {
		return l.end(err)
	}
	s.revision = revision

	l.mu.Lock()
	defer l.mu.Unlock()
	l.spans[len(l.spans)-1], l.open = s, nil
	l.changed.Announce()
	l.maintain()
	return nil
}

func (l *Log) owner() ledger.Owner {
	return ledger.Owner{TopicUID: l.topic.UID, Partition: l.partition}
}
