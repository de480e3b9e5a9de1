package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"slices"
	"time"

	"github.com/varve/varve/bench/peers/internal/machine"
	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/launch"
)

// lonelyRate is the steady rate when no syncing peer is there to set it.
const lonelyRate = 10_000

// results is all that was measured.
type results struct {
	Versions []system.Version `json:"versions"`
	// SteadyRate is in messages a second.
	SteadyRate float64        `json:"steady_rate,omitzero"`
	Disks      []machine.Disk `json:"disk_by_round"`
	Samples    []sample       `json:"samples"`
	Failures   []string       `json:"failures"`
}

// contest is one run of the program. A system's failure is noted, and the others go on.
type contest struct {
	options
	results
	scratch string
	began   time.Time
}

func (c *contest) say(format string, args ...any) {
	elapsed := int(time.Since(c.began).Seconds())
	log.Printf("%2d:%02d  %s", elapsed/60, elapsed%60, fmt.Sprintf(format, args...))
}

func (c *contest) fail(what string, err error) {
	c.Failures = append(c.Failures, fmt.Sprintf("%s: %v", what, err))
	c.say("FAILED %s: %v", what, err)
}

// run starts each round with another system, so that none always has the same place.
func (c *contest) run(ctx context.Context) error {
	ready := c.install(ctx)
	if slices.ContainsFunc(c.workloads, func(w workload) bool { return w.pace == system.Steady }) {
		if c.SteadyRate = c.rate; c.rate == 0 {
			c.SteadyRate = c.findRate(ctx, ready)
		}
		c.say("the steady rate is %.0f messages/s", c.SteadyRate)
	}
	for round := range c.rounds {
		disk, err := machine.MeasureDisk(ctx, c.scratch, int64(80e6*min(c.duration.Seconds(), 20)))
		if err != nil {
			return fmt.Errorf("cannot measure the disk: %w", err)
		}
		c.Disks = append(c.Disks, disk)
		c.say("round %d, disk: %.0f MB/s synced, %.3f ms a small sync", round+1, disk.Bandwidth(), disk.Sync.P50)
		for i := range ready {
			s := ready[(round*max(len(ready)/c.rounds, 1)+i)%len(ready)]
			for _, taken := range c.takeTurn(ctx, fmt.Sprintf("round %d", round+1), s, c.workloads) {
				taken.Round = round + 1
				c.Samples = append(c.Samples, taken)
			}
		}
	}
	return context.Cause(ctx)
}

func (c *contest) install(ctx context.Context) (ready []contender) {
	for _, s := range c.systems {
		c.say("installing %s", s)
		versions, err := s.Install(ctx, c.scratch)
		if err != nil {
			c.fail("installing "+s.name, err)
			continue
		}
		ready = append(ready, s)
		for _, v := range versions {
			if !slices.Contains(c.Versions, v) {
				c.Versions = append(c.Versions, v)
			}
		}
	}
	return ready
}

// findRate returns half the top rate of the slowest syncing peer, with its client set up as for a steady pace.
// That takes a turn of each before the rounds, since the first system of the first round needs the rate already.
func (c *contest) findRate(ctx context.Context, systems []contender) float64 {
	var tops []float64
	unpaced := topRate
	unpaced.pace = system.Steady // and has no rate yet
	for _, s := range systems {
		if s.syncingPeer() {
			for _, taken := range c.takeTurn(ctx, "finding the steady rate", s, []workload{unpaced}) {
				tops = append(tops, taken.Consume.MessagesPerSecond)
			}
		}
	}
	if len(tops) == 0 {
		return lonelyRate
	}
	return math.Ceil(slices.Min(tops) / 2)
}

// takeTurn starts a system, and returns the samples of the workloads that succeeded.
func (c *contest) takeTurn(ctx context.Context, stage string, s contender, workloads []workload) (samples []sample) {
	if ctx.Err() != nil {
		return nil
	}
	what := stage + ", " + s.name
	c.say("%s: starting", what)
	err := launch.Run(ctx, c.scratch, func(ctx context.Context, g *launch.Group) error {
		cluster, err := s.Start(ctx, g)
		if err != nil {
			return err
		}
		defer cluster.Close()
		t := turn{cluster, g.Path("")}
		c.say("%s: warming up", what)
		if err := t.warmUp(ctx, s.warmUp(c.duration)); err != nil {
			return fmt.Errorf("warm-up: %w", err)
		}
		for _, w := range workloads {
			taken, err := t.measure(ctx, w, w.plan(c.duration, c.SteadyRate))
			if ctx.Err() != nil {
				break
			} else if err != nil {
				c.fail(what+", "+w.name, err)
				continue
			}
			taken.System = s.name
			samples = append(samples, taken)
			c.say("%s, %s: %s %s; CPU %s + %s ns/byte", what, w, figure(w.metric.of(taken)), w.metric.unit, figure(taken.Cost.ServerCPU), figure(taken.Cost.ClientCPU))
		}
		return nil
	})
	if err != nil {
		c.fail(what, err)
	}
	return samples
}
