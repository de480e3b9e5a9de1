package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sort"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// holdTime is how long a producer waits for a backlog to shrink before it is told why.
	holdTime = 2 * time.Second
	// policyPoll is how often a producer that is held looks for a change of policy.
	policyPoll = 250 * time.Millisecond
	// expiryRest is the pause between two rounds of TTL or eviction.
	expiryRest = 200 * time.Millisecond
)

// landmark is an entry that was read near the oldest unacknowledged message. It bounds the
// size and the age of each backlog that starts at or after it, so most checks need no read.
type landmark struct {
	before   totals
	messages int
	time     int64
}

func (l *Log) noteLandmark(e entry.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.landmark = landmark{before: totals{e.MessagesBefore(), e.BytesBefore()}, messages: e.Messages(), time: e.Time()}
}

// backlogBounds returns the least and the most bytes that can come before the entry with an offset,
// and a time that it is no older than. It needs mu.
func (l *Log) backlogBounds(offset int64) (least, most, notBefore int64) {
	i := l.spanPast(inMessages, offset)
	if i == len(l.spans) {
		return l.last().after.bytes, l.last().after.bytes, math.MaxInt64
	}
	least, most, notBefore = l.spans[i].before.bytes, l.spans[i].after.bytes, l.before(i).lastTime
	if m := l.landmark; m.before.messages <= offset {
		least, notBefore = max(least, m.before.bytes), max(notBefore, m.time)
		if offset < m.before.messages+int64(m.messages) {
			most = least
		}
	}
	if offset <= l.spans[i].before.messages {
		most = least
	}
	return least, most, notBefore
}

// entryWith reads the entry that has an offset, or the next one, and makes it the landmark. It returns nil at the log's end.
func (l *Log) entryWith(ctx context.Context, offset int64) (entry.Entry, error) {
	e, err := subscribed{l}.EntryWith(ctx, offset)
	if e != nil {
		l.noteLandmark(e)
	}
	return e, err
}

// overQuota returns an error if a subscription's backlog, with the entries in flight, fills the quota.
// It waits for no store: where only that could tell, it gives producers the benefit of the doubt.
func (l *Log) overQuota(ctx context.Context, quota int64) error {
	floor := l.subs.BacklogFloor()
	if floor.Holder == "" {
		return nil
	}
	l.mu.Lock()
	least, start, _ := l.backlogBounds(floor.Offset)
	end, local := max(l.framedBytes, l.last().after.bytes), l.spanPast(inMessages, floor.Offset) >= l.dropped
	l.mu.Unlock()
	if end-least >= quota && end-start < quota && local {
		if e, _ := l.entryWith(ctx, floor.Offset); e != nil {
			start = e.BytesBefore()
		}
	}
	if end-start < quota {
		return nil
	}
	return fmt.Errorf("the backlog of subscription %s has filled the quota of %d bytes: consume it, use `varve subscription skip`, or raise --backlog-quota", floor.Holder, quota)
}

func limitsProducers(p *registry.Settings) bool {
	return p.BacklogQuota != math.MaxInt64 && p.BacklogAction != varvev1.BacklogAction_BACKLOG_ACTION_EVICT
}

// admit returns once the backlog quota lets a batch in. One that is stored already needs only its receipt.
func (l *Log) admit(ctx context.Context, d *draft) error {
	for began := time.Now(); limitsProducers(l.policy()); {
		d.mayWait()
		policy, progress := l.policy(), l.subs.Progress()
		err := l.overQuota(ctx, policy.BacklogQuota)
		if err == nil || l.isResend(d) {
			break
		}
		if err := l.quotaFault(policy, err); !errors.Is(err, ErrHeld) || time.Since(began) >= holdTime {
			return err
		}
		select {
		case <-progress:
		case <-time.After(policyPoll):
		case <-l.Done():
			return l.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// ErrHeld is wrapped by the error for a producer that is to wait until a backlog has shrunk.
var ErrHeld = errors.New("producers are held")

func (l *Log) quotaFault(policy *registry.Settings, over error) error {
	if policy.BacklogAction == varvev1.BacklogAction_BACKLOG_ACTION_REFUSE {
		return fault.Wrap(fault.Exhausted, l.describe(over))
	}
	return fault.Wrap(fault.Unavailable, l.describe(fmt.Errorf("%w, since %w", ErrHeld, over)))
}

// checkQuota is admit without a batch, and without a wait.
func (l *Log) checkQuota(ctx context.Context) error {
	if policy := l.policy(); limitsProducers(policy) {
		if err := l.overQuota(ctx, policy.BacklogQuota); err != nil {
			return l.quotaFault(policy, err)
		}
	}
	return nil
}

func (l *Log) isResend(d *draft) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.verdictOn(d) != fresh
}

// nextExpiry returns the TTL or eviction that is due, if any. It needs mu.
func (l *Log) nextExpiry() step {
	p := l.policy()
	evicts := p.BacklogQuota != math.MaxInt64 && p.BacklogAction == varvev1.BacklogAction_BACKLOG_ACTION_EVICT
	if !evicts && p.TTL == math.MaxInt64 {
		return nil
	}
	least, _, notBefore := l.backlogBounds(l.floor)
	floor, keepFrom, cutoff := l.floor, l.last().after.bytes-p.BacklogQuota, time.Now().UnixNano()-int64(p.TTL)
	tooLarge, tooOld := evicts && least < keepFrom, notBefore <= cutoff
	if !tooLarge && !tooOld {
		return nil
	}
	return func(ctx context.Context) error {
		// Acknowledging for others is as final as deleting, and so is not done under a stale policy.
		_, err := l.env.Meta.Commit(ctx, p.Guard(etcd.Txn{}))
		if errors.Is(err, etcd.ErrConflict) {
			return l.env.Registry.Sync(ctx, l.topic)
		}
		if tooLarge && err == nil {
			err = l.evict(ctx, p, keepFrom)
		}
		if tooOld && err == nil {
			err = l.expire(ctx, p, floor, cutoff)
		}
		return err
	}
}

// evict acknowledges the entries that begin before a number of bytes into the partition.
func (l *Log) evict(ctx context.Context, p *registry.Settings, keepFrom int64) error {
	l.expireSpans(func(s span) bool { return s.after.bytes <= keepFrom })
	last, err := l.find(ctx, inBytes, keepFrom-1)
	if err != nil {
		return err
	}
	e, err := l.entryAt(ctx, last)
	if e != nil && !p.Outdated() { // a read can take long
		after := extentThrough(e).after
		l.subs.Expire(after.messages)
		l.mu.Lock()
		l.landmark = landmark{before: after, time: e.Time()}
		l.mu.Unlock()
	}
	return err
}

// expire acknowledges the messages that the broker took no later than a time.
func (l *Log) expire(ctx context.Context, policy *registry.Settings, floor, cutoff int64) error {
	floor = max(floor, l.expireSpans(func(s span) bool { return s.lastTime <= cutoff }))
	if oldest, err := l.entryWith(ctx, floor); oldest == nil || oldest.Time() > cutoff {
		return err
	}
	p, err := l.search(ctx, cutoff+1)
	if err != nil {
		return err
	}
	offset, err := l.offsetAt(ctx, messagePosition{Position: p})
	if err == nil && !policy.Outdated() {
		l.subs.Expire(offset)
	}
	return err
}

// expireSpans acknowledges the first spans for which due holds, which takes no read. It returns the offset after them.
func (l *Log) expireSpans(due func(span) bool) int64 {
	l.mu.Lock()
	offset := l.before(sort.Search(len(l.spans), func(i int) bool { return !due(l.spans[i]) })).after.messages
	l.mu.Unlock()
	l.subs.Expire(offset)
	return offset
}
