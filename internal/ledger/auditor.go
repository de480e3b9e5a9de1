package ledger

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

const (
	// An auditor rests at least minAuditPause, and ten times as long as its last audit worked, unless repairs are getting done.
	// After an audit that found all sound it rests ten times longer still, for as long as no bookie's state changes.
	minAuditPause = time.Second
	maxAuditPause = time.Minute
	// maxTasks is the most repairs that are waiting or under way in the cluster.
	maxTasks = 256
	// retryRepairAfter is how long a worker keeps a task that failed from being filed and tried again.
	retryRepairAfter = 5 * time.Second
)

// Repairs is a broker's part in restoring copies. One broker, whichever holds the auditor's
// record, files a task for each ledger that can be repaired; every broker works on tasks.
// Neither the election nor the claims matter for safety, which rests on each repair's compare-and-swap.
type Repairs struct {
	client  *Client
	lease   func() etcd.LeaseID
	tasks   *etcd.Mirror[*wire.RepairTask]
	stop    context.CancelFunc
	running sync.WaitGroup
	// short is how many ledgers the last audit found short of copies, or nil if this broker did not make it.
	short atomic.Pointer[int64]
}

// UnderReplicated returns how many ledgers were short of copies at the last audit. Only the auditor knows.
func (r *Repairs) UnderReplicated() (ledgers int64, known bool) {
	if short := r.short.Load(); short != nil {
		return *short, true
	}
	return 0, false
}

// StartRepairs takes part in repairs until Stop. Lease returns the broker's current lease.
func (c *Client) StartRepairs(ctx context.Context, lease func() etcd.LeaseID) (*Repairs, error) {
	tasks, err := etcd.NewMirror[*wire.RepairTask](ctx, c.meta, wire.RepairPrefix)
	if err != nil {
		return nil, err
	}
	r := &Repairs{client: c, lease: lease, tasks: tasks}
	ctx, r.stop = context.WithCancel(c.ctx)
	r.running.Go(func() { r.audit(ctx) })
	r.running.Go(func() { r.work(ctx) })
	return r, nil
}

// Stop ends the work. A task that was claimed vanishes with the lease, and is filed again.
func (r *Repairs) Stop() {
	r.stop()
	r.running.Wait()
	r.tasks.Close()
}

func (r *Repairs) audit(ctx context.Context) {
	for nap.For(ctx, minAuditPause) == nil {
		if elected, _ := r.client.meta.Elect(ctx, wire.AuditorKey, &wire.AuditorRecord{}, r.lease()); !elected { // a failure elects nobody
			r.short.Store(nil)
			continue
		}
		bookies := r.client.bookieStates()
		outcome, err := r.fileTasks(ctx)
		if err != nil && ctx.Err() == nil && !errors.Is(err, etcd.ErrUnavailable) {
			r.client.log.Warn("the audit of ledgers failed", "cause", err)
		}
		if outcome.more {
			continue
		}
		rests := func(times time.Duration) time.Time {
			return time.Now().Add(min(times*outcome.worked, maxAuditPause) - minAuditPause)
		}
		atLeast, atMost := rests(10), rests(100)
		for calm := err == nil && outcome.sound; time.Now().Before(atLeast) || calm && time.Now().Before(atMost); {
			if nap.For(ctx, minAuditPause/4) != nil {
				return
			}
			calm = calm && r.client.bookieStates() == bookies
		}
	}
}

// bookieStates sums up all that an audit would note about the running bookies.
func (c *Client) bookieStates() uint64 {
	return c.premises(Ledger{}, slices.Sorted(maps.Keys(c.leases.View().Records)))
}

// auditOutcome says how long an audit worked, whether it found nothing amiss, and whether more ledgers wait than there was room for.
type auditOutcome struct {
	worked      time.Duration
	sound, more bool
}

func (r *Repairs) fileTasks(ctx context.Context) (auditOutcome, error) {
	var wanted []string
	sound, more, short := true, false, int64(0)
	filed := r.tasks.View().Records
	worked, err := r.client.timedAudit(ctx, func(l Ledger, f Finding) {
		if sound = sound && f == (Finding{}); f.Short {
			short++
		}
		name := strconv.FormatInt(l.ID, 10)
		if _, ok := filed[name]; ok || !f.Repairable {
			return
		}
		if more = len(filed)+len(wanted) >= maxTasks; !more {
			wanted = append(wanted, wire.RepairPrefix+name)
		}
	})
	if err == nil {
		r.short.Store(&short)
	}
	// An audit that has failed, as at a damaged record, is still right about what it has found.
	for _, key := range wanted {
		_, unfiled := r.client.meta.Commit(ctx, etcd.Txn{}.If(key, etcd.Absent).Put(key, &wire.RepairTask{}))
		if unfiled != nil && !errors.Is(unfiled, etcd.ErrConflict) {
			err = cmp.Or(err, unfiled)
			break
		}
	}
	return auditOutcome{worked: worked, sound: sound, more: more}, err
}

func (r *Repairs) work(ctx context.Context) {
	for ctx.Err() == nil {
		view := r.tasks.View()
		var open []string
		for name, task := range view.Records {
			if !task.Value.GetClaimed() {
				open = append(open, name)
			}
		}
		if len(open) > 0 {
			name := open[rand.IntN(len(open))]
			r.take(ctx, wire.RepairPrefix+name, view.Records[name].Revision)
		}
		nap.Lightly(ctx, minAuditPause, view.Outdated())
	}
}

func (r *Repairs) take(ctx context.Context, key string, filedAt etcd.Revision) {
	c := r.client
	claimedAt, err := c.meta.Commit(ctx, etcd.Txn{}.If(key, filedAt).PutLeased(key, &wire.RepairTask{Claimed: true}, r.lease()))
	if errors.Is(err, etcd.ErrConflict) {
		return
	}
	release := etcd.Txn{}.If(key, claimedAt).Delete(key)
	if err != nil { // the claim may have got through, and would then block the task for as long as the lease lives
		release = etcd.Txn{}.Delete(key)
	} else if err = r.repair(ctx, key); err != nil && ctx.Err() == nil {
		c.log.Warn("a repair failed, and will be tried again", "task", key, "cause", err)
	}
	finish := func(pause time.Duration) {
		for nap.For(ctx, pause) == nil {
			if _, err := c.meta.Commit(ctx, release); err == nil || errors.Is(err, etcd.ErrConflict) {
				return
			}
			pause = minAuditPause
		}
	}
	if err == nil {
		finish(0)
	} else {
		r.running.Go(func() { finish(retryRepairAfter) })
	}
}

func (r *Repairs) repair(ctx context.Context, key string) error {
	id, err := wire.LastNumber(key)
	if err == nil {
		err = r.client.Repair(ctx, id)
	}
	if errors.Is(err, ErrGone) || errors.Is(err, etcd.ErrConflict) { // deleted or repaired meanwhile
		return nil
	}
	return err
}
