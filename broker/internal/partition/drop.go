package partition

import (
	"context"
	"fmt"
	"time"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
)

// freshFor is how long the check at the end of an upload vouches for a segment.
const freshFor = time.Minute

// catalogued reports whether the catalog of a span's store lists it.
func (l *Log) catalogued(s span) bool {
	return s.revision <= l.env.Registry.Catalogued(s.segment.GetStore())
}

// overdue returns the first ledger that is on the bookies, if it has been in a store for long enough to leave them. It needs mu.
func (l *Log) overdue() (span, bool) {
	if l.dropped == l.offloaded {
		return span{}, false
	}
	s := l.spans[l.dropped]
	return s, max(time.Since(s.offloadedAt), 0) >= l.policy().KeepLocal
}

// vouchedFor reports whether a segment has lately been seen in its store. It needs mu.
func (l *Log) vouchedFor(s span) bool {
	return !s.damaged && (time.Since(s.offloadedAt) < freshFor || l.offloading.rechecked == s.segment.GetName())
}

// nextDrop returns the taking of a ledger off the bookies, if that is due. The marks must be able to do
// without the ledger, and so without the store, and the cluster must be able to do with the store alone. It needs mu.
func (l *Log) nextDrop() step {
	s, due := l.overdue()
	if !due || !l.covered(s) || !l.catalogued(s) || !l.vouchedFor(s) || s.upload != nil {
		return nil
	}
	policy := l.policy()
	return func(ctx context.Context) error {
		return l.rewrite(ctx, []span{s}, func(now []span) (span, etcd.Txn, error) {
			if now[0].revision != s.revision {
				return span{}, etcd.Txn{}, errOvertaken
			}
			s.offBookies, s.bookies = true, nil
			return s, ledger.Delete(policy.Guard(l.guard), s.ledger), nil
		})
	}
}

// nextRecheck returns a last look at a segment before it becomes the only copy, and its repair if it needs one. It needs mu.
func (l *Log) nextRecheck() step {
	s, due := l.overdue()
	if !due || l.vouchedFor(s) {
		return nil
	}
	previous := l.before(l.dropped).ledger
	return func(ctx context.Context) error {
		err := l.checkFooter(ctx, s, previous)
		if s.damaged || isDamage(err) {
			l.logger.Warn("uploading a ledger again, since its segment is damaged or gone", "object", s.segment.GetName())
			err = l.uploadAgain(ctx, s, previous)
		}
		if err != nil {
			return fmt.Errorf("checking ledger %d before it leaves the bookies: %w", s.ledger, err)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.offloading.rechecked = s.segment.GetName()
		return nil
	}
}
