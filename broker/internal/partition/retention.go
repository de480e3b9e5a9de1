package partition

import (
	"context"
	"errors"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/wire"
)

const (
	// trimAtOnce keeps a transaction within etcd's limit of 128 operations.
	trimAtOnce = 32
	// An open ledger is closed for retention's sake once all of it is due and nothing has come for
	// quietTime, or once part of it is due and it is oldLedger old; but only once in oldLedger, lest ledgers flood etcd.
	quietTime = time.Second
	oldLedger = 30 * time.Second
)

var errExpired = errors.New("retention is deleting the ledger")

// retaining says when retention last closed a ledger, and last found nothing due in a manifest. It needs the log's mu.
type retaining struct{ rolledAt, foldSparedAt time.Time }

// trimState is where the log begins. It is guarded by mu, and changed with the pin held.
type trimState struct {
	// base is the last span that was deleted, as far as it bears on those after it.
	base     span
	revision etcd.Revision
	// through is the last ledger of a deletion that is under way or whose outcome is unknown, or 0.
	through int64
}

func (l *Log) trimKey() string { return wire.PartitionKey(wire.TrimPrefix, l.topic.UID, l.partition) }

func trimRecord(base span) *wire.TrimRecord {
	return &wire.TrimRecord{Ledger: base.ledger, Entries: base.entries, Messages: base.after.messages, Bytes: base.after.bytes, LastTime: base.lastTime, Origins: base.origins}
}

func baseOf(rec *wire.TrimRecord) span {
	after := totals{rec.GetMessages(), rec.GetBytes()}
	return span{ledger: rec.GetLedger(), before: after, origins: rec.GetOrigins(), extent: extent{entries: rec.GetEntries(), after: after, lastTime: rec.GetLastTime()}}
}

func (l *Log) loadTrim(ctx context.Context) error {
	var rec wire.TrimRecord
	stored, err := l.env.Meta.Get(ctx, l.trimKey(), &rec)
	if err != nil && !errors.Is(err, etcd.ErrNotFound) {
		return err
	}
	l.trim = trimState{base: baseOf(&rec), revision: stored.Revision}
	return nil
}

func keepsAll(p *registry.Settings) bool {
	return p.RetentionTime == math.MaxInt64 && p.RetentionBytes == math.MaxInt64
}

// expired counts the spans, from the first on, that retention no longer keeps. The open one may be among them. It needs mu.
func (l *Log) expired(p *registry.Settings, floor int64) int {
	if l.topic.Attachment != nil {
		return 0
	}
	return l.expiredOf(l.spans, p, floor)
}

// expiredOf is expired for any of the log's first ledgers, as spans or as the members of one. It needs mu.
func (l *Log) expiredOf(spans []span, p *registry.Settings, floor int64) int {
	if keepsAll(p) {
		return 0
	}
	acked := spans[:sort.Search(len(spans), func(i int) bool { return spans[i].after.messages > floor })]
	return sort.Search(len(acked), func(i int) bool {
		ackedBytes := max(l.before(l.spanPast(inMessages, floor)).after.bytes, acked[len(acked)-1].after.bytes)
		return max(time.Since(time.Unix(0, acked[i].lastTime)), 0) < p.RetentionTime && ackedBytes-acked[i].after.bytes < p.RetentionBytes
	})
}

// foldExpired reports whether the first span is folded, and retention keeps only part of it. It needs mu.
func (l *Log) foldExpired(p *registry.Settings, floor int64) bool {
	if len(l.spans) == 0 || l.spans[0].fold == nil || l.trim.through != 0 || l.expired(p, floor) > 0 {
		return false
	}
	s := l.spans[0]
	oldest := extent{after: totals{s.before.messages + s.fold.GetFirstMessages(), s.before.bytes + s.fold.GetFirstBytes()}, lastTime: s.fold.GetFirstLastTime()}
	// Where the floor is inside the fold, only its manifest says how many bytes are acknowledged.
	return l.expiredOf([]span{{extent: oldest}}, p, floor) > 0 ||
		floor >= oldest.after.messages && s.after.bytes-oldest.after.bytes >= p.RetentionBytes && time.Since(l.retaining.foldSparedAt) >= oldLedger
}

// trimFold deletes the expired ledgers of the first span, which is folded. Its manifest stays as it is.
func (l *Log) trimFold(ctx context.Context) error {
	l.mu.Lock()
	s := l.before(min(1, len(l.spans)))
	l.mu.Unlock()
	if s.fold == nil {
		return nil
	}
	members, err := l.members(ctx, s)
	if err != nil {
		return err
	}
	if err := l.pin.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.pin.Release(1)
	policy := l.policy()
	floor, topic := l.retentionFloor(policy)
	l.mu.Lock()
	l.needed = floor
	n := min(l.expiredOf(members, policy, floor), len(members)-1)
	if n == 0 {
		l.retaining.foldSparedAt = time.Now()
	}
	if n == 0 || l.trim.through != 0 || len(l.spans) == 0 || l.spans[0].revision != s.revision || l.spans[0].ledger != s.ledger {
		l.mu.Unlock()
		return nil
	}
	l.trim.through = members[n-1].ledger
	l.mu.Unlock()

	rest := foldedOf(members[n:])
	rest.segment, rest.upload, rest.revision, rest.origins = s.segment, s.upload, s.revision, s.origins
	garbage := &wire.GarbageRecord{}
	for _, m := range members[:n] {
		garbage.Objects = append(garbage.Objects, m.segment)
	}
	txn := l.putSpan(l.discard(topic.Guard(policy.Guard(l.guard)), members[n-1].ledger, garbage), rest)
	return l.commitTrim(ctx, txn, members[n-1], func(at etcd.Revision) {
		rest.revision = at
		l.spans[0] = rest
	})
}

// expiredClosed is expired without the open span. It needs mu.
func (l *Log) expiredClosed(p *registry.Settings, floor int64) int {
	n := l.expired(p, floor)
	if n > 0 && !l.spans[n-1].closed() {
		n--
	}
	return n
}

// retentionRollDue reports whether the open ledger should close so that it can be deleted. It needs mu.
func (l *Log) retentionRollDue() bool {
	p, s, age := l.policy(), l.last(), time.Since(l.open.openedAt)
	if keepsAll(p) || s.entries == 0 || l.needed <= s.before.messages || time.Since(l.retaining.rolledAt) < oldLedger {
		return false
	}
	return age >= oldLedger && (age >= p.RetentionTime || s.bytes() > p.RetentionBytes) ||
		time.Since(time.Unix(0, s.lastTime)) >= quietTime && l.expired(p, l.needed) == len(l.spans)
}

// nextTrim returns the next step towards deleting the expired ledgers, if there is one. It needs mu.
func (l *Log) nextTrim() step {
	if l.trim.through != 0 {
		return func(ctx context.Context) error {
			if err := l.pin.Acquire(ctx, 1); err != nil {
				return err
			}
			defer l.pin.Release(1)
			if l.trim.through == 0 { // it was still under way
				return nil
			}
			return l.settleTrim(ctx)
		}
	}
	n := l.expiredClosed(l.policy(), l.needed)
	if n > l.offloaded && l.uploads.running {
		l.uploads.interrupt(errExpired)
		n = l.offloaded
	}
	switch {
	case n == 0:
		return nil
	case !l.covered(l.spans[0]):
		return l.snapshot
	}
	return l.trimExpired
}

// trimExpired deletes ledgers in one transaction, which holds only if the policies and the
// subscriptions are still those that it was decided by. It records their objects as garbage.
func (l *Log) trimExpired(ctx context.Context) error {
	if err := l.pin.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.pin.Release(1)
	policy := l.policy()
	floor, topic := l.retentionFloor(policy)
	doomed := l.beginTrim(policy, floor)
	if len(doomed) == 0 {
		return nil
	}
	txn := topic.Guard(policy.Guard(l.guard))
	for _, s := range doomed {
		if txn = l.discard(txn.Delete(l.spanKey(s.ledger)), s.ledger, s.encode().AsGarbage()); !s.offBookies {
			txn = ledger.Delete(txn, s.ledger)
		}
	}
	n := len(doomed)
	return l.commitTrim(ctx, txn, doomed[n-1], func(etcd.Revision) {
		l.spans, l.dropped, l.offloaded = slices.Clone(l.spans[n:]), max(l.dropped-n, 0), max(l.offloaded-n, 0)
	})
}

// commitTrim commits a deletion of all up to the end of a ledger, and then calls apply with mu held. It needs the pin.
func (l *Log) commitTrim(ctx context.Context, txn etcd.Txn, last span, apply func(etcd.Revision)) error {
	base := trimRecord(last)
	revision, err := l.env.Meta.Commit(ctx, txn.If(l.trimKey(), l.trim.revision).Put(l.trimKey(), base))
	if errors.Is(err, etcd.ErrConflict) {
		return l.settleTrim(ctx)
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	apply(revision)
	l.trim, l.tidying.settled = trimState{base: baseOf(base), revision: revision}, false
	l.startOffset.Store(base.GetMessages())
	l.changed.Announce()
	return nil
}

// beginTrim returns the spans to delete, and keeps uploads away from them.
func (l *Log) beginTrim(policy *registry.Settings, floor int64) []span {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.needed = floor; l.trim.through != 0 {
		return nil
	}
	n := min(l.expiredClosed(policy, floor), trimAtOnce)
	if l.uploads.running {
		n = min(n, l.offloaded)
	}
	for n > 0 && !l.covered(l.spans[n-1]) {
		n--
	}
	if n > 0 {
		l.trim.through = l.spans[n-1].ledger
	}
	return slices.Clone(l.spans[:n])
}

// settleTrim follows a deletion that failed, or may have. It writes the record again, which voids a transaction
// still on its way, and fails with a conflict if one got through. Then it catches up with what may have changed. It needs the pin.
func (l *Log) settleTrim(ctx context.Context) error {
	revision, err := l.env.Meta.Commit(ctx, l.guard.If(l.trimKey(), l.trim.revision).Put(l.trimKey(), trimRecord(l.trim.base)))
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.trim.revision, l.trim.through = revision, 0
	l.mu.Unlock()
	if err := l.syncTopic(ctx); err != nil {
		return err
	}
	return l.env.Registry.Sync(ctx, l.topic)
}

// unlessTrimmed makes the failure to read a span worth a retry if retention may have deleted it.
func (l *Log) unlessTrimmed(s span, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.ledger <= max(l.trim.base.ledger, l.trim.through) {
		return fault.Wrap(fault.Unavailable, errExpired)
	}
	return err
}
