package partition

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/varve/varve/broker/internal/fault"
)

// catalogPatience is how long a run waits for a catalog whose last attempt has failed.
const catalogPatience = 5 * time.Second

// OffloadRun follows the ledgers that a call of Offload asked for.
type OffloadRun struct {
	log            *Log
	last           int64 // ledger id
	ledgers, bytes int64
	failures       int
	checkpoint     int       // the one that follows the last commit, once it is asked for
	committedAt    time.Time // likewise
}

// Progress counts the ledgers of an OffloadRun.
type Progress struct {
	Ledgers, LedgersDone int64
	Bytes, BytesDone     int64
	// Finished says that all are committed, are in the catalog with the topic's
	// cursors and, if they are to be kept for no time, are off the bookies.
	Finished bool
}

// Offload closes the open ledger, and has every ledger so far offloaded whatever the policy's thresholds.
// With before, it closes none, and takes only the ledgers with lower ids.
func (l *Log) Offload(ctx context.Context, before *int64) (*OffloadRun, error) {
	if l.topic.Attachment != nil {
		return nil, l.errAttached()
	}
	if err := l.env.Registry.Sync(ctx, l.topic); err != nil {
		return nil, err
	}
	if policy := l.policy(); policy.Store == "" {
		return nil, cmp.Or(policy.Err, fault.New(fault.Refused, "there is no store to offload %s to: add one with `varve store add NAME URL`", l.topic.Name))
	}
	if before == nil {
		if err := l.Roll(ctx); err != nil {
			return nil, err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	run := &OffloadRun{log: l, last: l.last().ledger, failures: l.failures()}
	if l.open != nil {
		run.last = l.before(len(l.spans) - 1).ledger
	}
	if before != nil {
		run.last = min(run.last, max(*before, 1)-1)
	}
	run.ledgers, run.bytes = run.left()
	if run.last >= l.offloading.forceThrough {
		l.offloading.forceThrough, l.offloading.run = run.last, run
	}
	l.uploads.retryAt, l.upkeep.retryAt, l.history.retryAt = time.Time{}, time.Time{}, time.Time{}
	l.maintain()
	return run, nil
}

// failures counts those of the jobs that a run may be waiting for. It needs mu.
func (l *Log) failures() int { return l.uploads.failures + l.upkeep.failures + l.history.failures }

// end returns the place of the span after the run's last. It needs mu.
func (r *OffloadRun) end() int {
	return r.log.spanIndex(Position{Ledger: r.last, Entry: math.MaxInt64})
}

// left counts the run's ledgers that are in no store. It needs mu.
func (r *OffloadRun) left() (ledgers, bytes int64) {
	l, end := r.log, max(r.end(), r.log.offloaded)
	return int64(end - l.offloaded), l.bytesFrom(l.offloaded) - l.bytesFrom(end)
}

// Progress returns how far the run is, and a channel that is closed when that may have changed by a
// ledger. It may also change with the catalog. It fails if an attempt has failed since the run began.
func (r *OffloadRun) Progress() (Progress, <-chan struct{}, error) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	ledgers, bytes := r.left()
	p := Progress{Ledgers: r.ledgers, LedgersDone: r.ledgers - ledgers, Bytes: r.bytes, BytesDone: min(r.bytes-bytes+l.uploaded.Load(), r.bytes)}
	if ledgers == 0 && r.checkpoint == 0 {
		l.checkpoints.asked++
		r.checkpoint, r.committedAt = l.checkpoints.asked, time.Now()
	}
	l.maintain()
	var err error
	if l.failures() > r.failures {
		err = cmp.Or(l.uploads.err, l.upkeep.err, l.history.err)
	}
	if policy := l.policy(); ledgers == 0 && l.checkpoints.made >= r.checkpoint {
		topic, _ := l.env.Registry.Known(l.topic.Name)
		listed := policy.Store == "" || l.env.Registry.Catalogued(policy.Store) >= max(l.offloading.committedAt, l.checkpoints.revision, topic.Revision)
		if p.Finished = listed && (l.dropped >= r.end() || policy.KeepLocal > 0); p.Finished {
			return p, nil, nil
		}
		if time.Since(r.committedAt) >= catalogPatience {
			err = cmp.Or(err, l.catalogFailure(policy.Store, listed))
		}
	}
	if err != nil && l.Err() == nil {
		return p, nil, fault.Wrap(fault.Refused, l.describe(fmt.Errorf("%w (it will be tried again)", err)))
	}
	return p, l.changed.Next(), l.Err()
}

// catalogFailure returns why a catalog that is waited for is not written: that of the
// given store, or once that is current, that of the next ledger to leave the bookies. It needs mu.
func (l *Log) catalogFailure(store string, current bool) error {
	if current {
		s := l.before(min(l.dropped+1, l.offloaded))
		if store = s.segment.GetStore(); l.catalogued(s) {
			return nil
		}
	}
	return l.env.Registry.CatalogFailure(store)
}
