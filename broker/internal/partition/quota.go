package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// holdTime is how long a producer waits for a backlog to shrink before it is told why.
	holdTime = 2 * time.Second
	// policyPoll is how often a producer that is held looks for a change of policy.
	policyPoll = 250 * time.Millisecond
)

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
