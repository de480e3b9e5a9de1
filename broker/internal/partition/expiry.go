package partition

import (
	"context"
	"errors"
	"math"
	"sort"
	"time"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// expiryRest is the pause between two rounds of TTL or eviction.
const expiryRest = 200 * time.Millisecond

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
