package ledger

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/metastore"
)

const (
	// An auditor rests at least minAuditPause, and ten times as long as its last audit worked, unless repairs are getting done.
	minAuditPause = time.Second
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
	lease   func() metastore.LeaseID
	tasks   *metastore.Mirror[*wire.RepairTask]
	stop    context.CancelFunc
	running sync.WaitGroup
}

// StartRepairs takes part in repairs until Stop. Lease returns the broker's current lease.
func (c *Client) StartRepairs(ctx context.Context, lease func() metastore.LeaseID) (*Repairs, error) {
	tasks, err := metastore.NewMirror[*wire.RepairTask](ctx, c.meta, wire.RepairPrefix)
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
	for pause := minAuditPause; sleep(ctx, pause); {
		worked, more := time.Duration(0), false
		if r.elected(ctx) {
			var err error
			if worked, more, err = r.fileTasks(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, metastore.ErrUnavailable) {
				r.client.log.Warn("the audit of ledgers failed", "cause", err)
			}
		}
		if pause = minAuditPause; !more {
			pause = min(max(pause, 10*worked), time.Minute)
		}
	}
}

func (r *Repairs) elected(ctx context.Context) bool {
	meta := r.client.meta
	stored, err := meta.Get(ctx, wire.AuditorKey, &wire.AuditorRecord{})
	if errors.Is(err, metastore.ErrNotFound) {
		_, err = meta.Commit(ctx, metastore.Txn{}.If(wire.AuditorKey, metastore.Absent).PutLeased(wire.AuditorKey, &wire.AuditorRecord{}, r.lease()))
		return err == nil
	}
	return err == nil && stored.Lease == r.lease()
}

// fileTasks reports how long its audit worked, and whether more ledgers wait than there was room for.
func (r *Repairs) fileTasks(ctx context.Context) (worked time.Duration, more bool, _ error) {
	var wanted []string
	filed := r.tasks.View().Records
	worked, err := r.client.timedAudit(ctx, func(l Ledger, f Finding) {
		name := strconv.FormatInt(l.ID, 10)
		if _, ok := filed[name]; ok || !f.Repairable {
			return
		}
		if more = len(filed)+len(wanted) >= maxTasks; !more {
			wanted = append(wanted, wire.RepairPrefix+name)
		}
	})
	for i := 0; err == nil && i < len(wanted); i++ {
		_, err = r.client.meta.Commit(ctx, metastore.Txn{}.If(wanted[i], metastore.Absent).Put(wanted[i], &wire.RepairTask{}))
		if errors.Is(err, metastore.ErrConflict) {
			err = nil
		}
	}
	return worked, more, err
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
		select {
		case <-view.Outdated():
		case <-time.After(minAuditPause):
		case <-ctx.Done():
		}
	}
}

func (r *Repairs) take(ctx context.Context, key string, filedAt metastore.Revision) {
	c := r.client
	claimedAt, err := c.meta.Commit(ctx, metastore.Txn{}.If(key, filedAt).PutLeased(key, &wire.RepairTask{Claimed: true}, r.lease()))
	if errors.Is(err, metastore.ErrConflict) {
		return
	}
	release := metastore.Txn{}.If(key, claimedAt).Delete(key)
	if err != nil { // the claim may have got through, and would then block the task for as long as the lease lives
		release = metastore.Txn{}.Delete(key)
	} else if err = r.repair(ctx, key); err != nil && ctx.Err() == nil {
		c.log.Warn("a repair failed, and will be tried again", "task", key, "cause", err)
	}
	finish := func(pause time.Duration) {
		for sleep(ctx, pause) {
			if _, err := c.meta.Commit(ctx, release); err == nil || errors.Is(err, metastore.ErrConflict) {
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
	if errors.Is(err, ErrGone) || errors.Is(err, metastore.ErrConflict) { // deleted or repaired meanwhile
		return nil
	}
	return err
}

// sleep waits, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
