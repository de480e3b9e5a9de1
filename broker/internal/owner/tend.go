package owner

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/internal/wire"
)

const (
	// tendEvery is the resolution of all that is driven by time: rolling by age, offloading, retries.
	tendEvery = 250 * time.Millisecond
	// cacheLifetime is how long the tail cache keeps an entry that nothing displaces.
	cacheLifetime = 2 * time.Minute
	// retryLoadEvery is how often a partition that nobody asks for is tried again after a failed load.
	retryLoadEvery = 2 * time.Second
	// adoptEvery is how often topics are searched for partitions without an owner while no broker comes or goes.
	adoptEvery = 30 * time.Second
)

// tend drives this broker's partitions by the clock, so that idle ones are looked after too.
func (t *Table) tend() {
	ticker := time.NewTicker(tendEvery)
	defer ticker.Stop()
	for {
		select {
		case <-t.ctx.Done():
			return
		case now := <-ticker.C:
			t.env.Cache.Expire(now.Add(-cacheLifetime))
			t.reloadEnded()
			for _, log := range t.logs() {
				log.Maintain()
			}
		}
	}
}

func (t *Table) reloadEnded() {
	t.mu.Lock()
	defer t.mu.Unlock()
	room := parallelism
	var ended []*slot
	for _, s := range t.slots {
		if s.loading != nil {
			room--
		} else if !s.serving() && time.Since(s.failedAt) >= retryLoadEvery {
			ended = append(ended, s)
		}
	}
	for _, s := range ended[:max(min(room, len(ended)), 0)] {
		t.load(s, nil)
	}
}

// adopt takes over the partitions that have no owner: at the start, whenever a broker comes or goes, and now and then.
func (t *Table) adopt() {
	for {
		brokers, pause := t.brokers.View(), adoptEvery
		if err := t.adoptOrphans(t.ctx); err != nil {
			pause = retryLoadEvery
		}
		select {
		case <-t.ctx.Done():
			return
		case <-brokers.Outdated():
		case <-time.After(pause):
		}
	}
}

func (t *Table) adoptOrphans(ctx context.Context) error {
	owned := map[string]bool{}
	for stored, err := range t.env.Meta.Scan(ctx, wire.OwnerPrefix, "") {
		if err != nil {
			return err
		}
		owned[stored.Key] = true
	}
	var loads errgroup.Group
	loads.SetLimit(parallelism)
	defer func() { _ = loads.Wait() }()
	for topic, err := range t.env.Registry.Topics(ctx, "", "") {
		if err != nil {
			return err
		}
		for p := range topic.Partitions {
			if !owned[wire.PartitionKey(wire.OwnerPrefix, topic.UID, p)] && ctx.Err() == nil {
				loads.Go(func() error {
					_, _ = t.Log(ctx, topic, p) // a failure is logged there, and tried again by tend
					return nil
				})
			}
		}
	}
	return nil
}
