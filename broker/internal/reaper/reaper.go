// Package reaper carries out the deletions that etcd records. A deleted topic goes through three stages:
//
//	fencing/NAME     its open ledgers are fenced; until then its name cannot be used again
//	deletions/UID    its ledgers and records are removed, and its objects listed as garbage
//	garbage/UID/...  objects are deleted from their stores; owners and the orphan sweep file these too
//
// An object goes only once its store's catalog no longer needs it, so the broker that is elected to
// reap also keeps the catalogs. Each step can be repeated, and by two brokers at once. The election only saves work.
package reaper

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/varve/varve/broker/internal/catalog"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

const (
	// lookEvery is how often etcd is asked for work.
	lookEvery = 500 * time.Millisecond
	// lastRetry is the longest pause after failures.
	lastRetry = 10 * time.Second
	// stopPatience bounds the wait for a store that ignores cancellation, as a hung mount does.
	stopPatience = time.Second
)

// Reaper is a broker's part in carrying deletions out.
type Reaper struct {
	env     *partition.Env
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Start takes part until Stop. Lease returns the broker's current lease.
func Start(env *partition.Env, lease func() etcd.LeaseID) *Reaper {
	ctx, stop := context.WithCancel(context.Background())
	r := &Reaper{env: env, stop: stop}
	r.running.Go(func() { r.repeat(ctx, "cannot fence a deleted topic", (&fencer{env: env}).pass) })
	var resign context.CancelFunc // nil unless this broker is the elected one
	r.running.Go(func() {
		r.repeat(ctx, "cannot tell which broker carries out deletions", func(ctx context.Context) error {
			elected, err := env.Meta.Elect(ctx, wire.ReaperKey, &wire.ReaperRecord{}, lease())
			if elected && resign == nil {
				resign = r.lead(ctx)
			} else if !elected && err == nil && resign != nil {
				resign()
				resign = nil
			}
			return err
		})
	})
	return r
}

// lead starts the work of the elected broker.
func (r *Reaper) lead(ctx context.Context) context.CancelFunc {
	ctx, resign := context.WithCancel(ctx)
	env := r.env
	r.running.Go(func() {
		catalog.Keep(ctx, catalog.Config{ClusterID: env.ClusterID, Meta: env.Meta, Registry: env.Registry, Logger: env.Logger})
	})
	r.running.Go(func() { r.repeat(ctx, "cannot remove a deleted topic's ledgers", r.removeAll) })
	// Each store has workers of its own, so that one which fails or hangs holds up nothing else.
	r.running.Go(func() {
		env.Registry.EachStore(ctx, func(ctx context.Context, name string, rec *wire.StoreRecord) {
			r.repeat(ctx, "cannot delete objects from store "+name, newCollector(env, name, rec.GetReadOnly()).pass)
		})
	})
	r.running.Go(func() { r.sweepStores(ctx) })
	return resign
}

// Stop ends the work. Whatever is left stays on record for the next broker.
func (r *Reaper) Stop() {
	r.stop()
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.running.Wait()
	}()
	select {
	case <-done:
	case <-time.After(stopPatience):
	}
}

// repeat runs passes until ctx ends, with pauses that grow while they fail. An absent etcd makes passes slow enough.
func (r *Reaper) repeat(ctx context.Context, complaint string, pass func(context.Context) error) {
	for pause := lookEvery; ctx.Err() == nil; _ = nap.For(ctx, pause) {
		if err := pass(ctx); err == nil || errors.Is(err, etcd.ErrUnavailable) || ctx.Err() != nil {
			pause = lookEvery
		} else {
			pause = min(2*pause, lastRetry)
			r.env.Logger.Warn(complaint+", and will try again", "cause", err, "in", pause)
		}
	}
}
