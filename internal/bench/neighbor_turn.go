package bench

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/internal/bench/bucket"
	"github.com/varve/varve/internal/nap"
)

const (
	// noiseMargin is how much faster than its share the noise is asked to run, since pacing loses a little.
	noiseMargin = 1.1
	// backlogMargin keeps the offload from running out of ledgers before its turn ends.
	backlogMargin = 1.3
	// longestRest outlasts a bookie's checkpoint and a cycle of its garbage collection.
	longestRest   = 5 * time.Second
	longestWarmup = 2 * time.Second
)

func (r *neighborRun) warmup() time.Duration { return min(r.Duration/4, longestWarmup) }

// noiseRate returns the bytes a second to ask of a work with this top rate in MB/s.
func noiseRate(top float64) float64 { return top * 1e6 * loadShare * noiseMargin }

// round takes three turns, in an order that depends on its number. Filling the backlogs
// for the noisy tenant to offload comes before them all, and reading back and deleting after.
func (r *neighborRun) round(ctx context.Context, x *NeighborRound, rate float64, number int) (err error) {
	var near, far, nearBacklog, farBacklog *tenantTopic
	for _, backlog := range []**tenantTopic{&nearBacklog, &farBacklog} {
		if *backlog, err = r.newBacklog(ctx); err != nil {
			return err
		}
	}
	if near, err = r.steady.newTopic(ctx); err != nil {
		return err
	}
	if far, err = r.apart.newTopic(ctx); err != nil {
		return err
	}
	measure := func(topic *tenantTopic, result *NeighborTurn) steadyLoad {
		return func(ctx context.Context) (err error) {
			*result, err = topic.publishSteadily(ctx, r.Program, rate, r.warmup(), r.Duration)
			return err
		}
	}
	turns := []func() error{
		func() error { return measure(near, &x.Quiet)(ctx) },
		func() error { return r.noisyTurn(ctx, &x.Noise, measure(near, &x.Noisy), nearBacklog) },
		func() error { return r.noisyTurn(ctx, &x.NoiseApart, measure(far, &x.Apart), farBacklog) },
	}
	for i := range turns {
		// Work that is left over from before would raise the quiet latency, and flatter the ratio.
		if err := cmp.Or(r.store.Prepare(r.backlogBytes()), nap.For(ctx, min(r.Duration/2, longestRest))); err != nil {
			return err
		}
		if err := turns[(number+i)%len(turns)](); err != nil {
			return err
		}
	}
	if err := cmp.Or(nearBacklog.leaveBookies(ctx), farBacklog.leaveBookies(ctx)); err != nil {
		return err
	}
	for _, t := range []*tenantTopic{near, far, nearBacklog, farBacklog} {
		if _, err := t.verify(ctx); err != nil {
			return err
		}
		if err := t.delete(ctx); err != nil {
			return err
		}
	}
	return nil
}

// backlogBytes is enough to offload for one turn.
func (r *neighborRun) backlogBytes() int64 {
	return int64(backlogMargin * noiseRate(r.top.Offload) * (r.warmup() + r.Duration).Seconds())
}

func (r *neighborRun) newBacklog(ctx context.Context) (*tenantTopic, error) {
	backlog, err := r.noisy.newTopic(ctx)
	if err != nil {
		return nil, err
	}
	_, err = backlog.publish(ctx, r.backlogBytes()/defaultSize)
	return backlog, err
}

// steadyLoad publishes at the measured tenant's rate for a warm-up and a turn.
type steadyLoad func(context.Context) error

// noisyTurn starts the noise with the warm-up, and takes its rates over the time after that.
func (r *neighborRun) noisyTurn(ctx context.Context, noise *NeighborNoise, publish steadyLoad, backlog *tenantTopic) error {
	before, err := r.history.stats(ctx)
	if err != nil {
		return err
	}
	fetched := r.store.Traffic(bucket.Traffic{})
	if err := backlog.startOffload(ctx, max(int64(noiseRate(r.top.Offload)), 1)); err != nil {
		return err
	}
	var (
		read atomic.Int64
		over = errors.New("the turn is over")
	)
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return r.history.replay(running, noiseRate(r.top.Replay), &read) })
	group.Go(func() error { return cmp.Or(publish(running), over) })
	_ = nap.For(running, r.warmup()) // Wait reports an early end
	uploaded, replayed, start := r.store.Received(), read.Load(), time.Now()
	if err := group.Wait(); !errors.Is(err, over) {
		return err
	}
	took := time.Since(start)
	noise.Offload, noise.Replay = megabytesPerSecond(r.store.Received()-uploaded, took), megabytesPerSecond(read.Load()-replayed, took)
	noise.Replayed, noise.Fetched = read.Load(), r.store.Traffic(fetched).Bytes
	after, err := r.history.stats(ctx)
	if err != nil {
		return err
	}
	_, readsBefore := totals(before)
	_, readsAfter := totals(after)
	noise.Reads = readsAfter.since(readsBefore)
	return backlog.finishOffload(ctx)
}
