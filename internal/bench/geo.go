package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/wan"
)

const (
	// geoLagTarget is the most that the median lag may be over the one-way delay.
	geoLagTarget = 20 * time.Millisecond
	// geoThroughputTarget is the least part of the throughput with no delay that the delay must leave.
	geoThroughputTarget = 0.5
	// maxLagMessages bounds the times that are kept, at 16 bytes a message.
	maxLagMessages = 1 << 24
)

// GeoConfig says what [Geo] runs.
type GeoConfig struct {
	OwnCluster
	// RoundTrip is the link's. Default: 100 ms.
	RoundTrip time.Duration
	// Memory is the --memory of each cluster. Default: 1 GiB.
	Memory int64
	// Partitions is how many each topic has. Default: 1.
	Partitions int
	// Lag is measured at Rate messages a second, for Duration. Defaults: 1,000 and 10 seconds.
	Rate     int
	Duration time.Duration
	// Throughput is measured with Count messages a turn, in each of Rounds. Defaults: 500,000 and 3.
	Count  int64
	Rounds int
}

// Validate returns an error if a setting is out of range.
func (cfg GeoConfig) Validate() error {
	err := cmp.Or(
		within("--round-trip", cfg.RoundTrip, time.Millisecond, 2*time.Second),
		within("--memory", cfg.Memory, 1, 1<<40),
		within("--partitions", cfg.Partitions, 1, 256),
		within("--rate", cfg.Rate, 1, 100_000),
		within("--duration", cfg.Duration, time.Millisecond, time.Hour),
		within("--count", cfg.Count, 1, 100_000_000),
		within("--rounds", cfg.Rounds, 1, 1000),
	)
	if cfg = cfg.withDefaults(); err == nil && cfg.lagMessages() > maxLagMessages {
		return fmt.Errorf("--rate and --duration come to more than %d messages: lower either", maxLagMessages)
	}
	return err
}

func (cfg GeoConfig) withDefaults() GeoConfig {
	cfg.RoundTrip, cfg.Memory, cfg.Partitions = cmp.Or(cfg.RoundTrip, 100*time.Millisecond), cmp.Or(cfg.Memory, 1<<30), cmp.Or(cfg.Partitions, 1)
	cfg.Rate, cfg.Duration = cmp.Or(cfg.Rate, 1000), cmp.Or(cfg.Duration, defaultDuration)
	cfg.Count, cfg.Rounds = cmp.Or(cfg.Count, 500_000), cmp.Or(cfg.Rounds, 3)
	return cfg
}

func (cfg GeoConfig) lagMessages() int64 {
	return max(int64(float64(cfg.Rate)*cfg.Duration.Seconds()), 1)
}

// Geo measures replication between two clusters of its own, over a link with a delay and with none,
// and what a remote that is away costs publishing. A message that is lost, repeated or out of order is an error.
func Geo(ctx context.Context, cfg GeoConfig) (report GeoReport, err error) {
	if err := cfg.Validate(); err != nil {
		return report, err
	}
	cfg = cfg.withDefaults()
	err = launch.Run(ctx, cfg.Dir, func(ctx context.Context, g *launch.Group) error {
		link, err := wan.Probe(ctx, cfg.RoundTrip, min(cfg.Count*defaultSize, 1<<30))
		if err != nil {
			return fmt.Errorf("cannot measure the link: %w", err)
		}
		p := &geoPair{cfg: cfg}
		defer p.close()
		if err := p.start(ctx, g); err != nil {
			return err
		}
		var lags [2]Result
		for i, roundTrip := range []time.Duration{0, cfg.RoundTrip} {
			progress(cfg.Progress, "measuring the lag at a round trip of %v", roundTrip)
			if lags[i], err = p.lag(ctx, roundTrip); err != nil {
				return fmt.Errorf("the lag at a round trip of %v: %w", roundTrip, err)
			}
		}
		rounds := make([]geoRound, cfg.Rounds)
		for n := range rounds {
			progress(cfg.Progress, "measuring throughput, round %d of %d", n+1, cfg.Rounds)
			if rounds[n], err = p.round(ctx, n); err != nil {
				return fmt.Errorf("round %d: %w", n+1, err)
			}
		}
		report = newGeoReport(cfg, link, lags, rounds)
		return nil
	})
	return report, err
}

// geoRound has how long each turn took. Of two, the first is with no delay.
type geoRound struct {
	live, catchUp [2]time.Duration
	// These are of publishing alone. Frozen comes with catchUp, whose backlog it makes.
	alone, dead time.Duration
	frozen      [2]time.Duration
}

// round goes backwards every other time, since a cluster is still busy for a while after a turn.
func (p *geoPair) round(ctx context.Context, n int) (r geoRound, _ error) {
	turns := []func() error{
		func() (err error) { r.live[0], err = p.live(ctx, 0); return err },
		func() (err error) { r.live[1], err = p.live(ctx, p.cfg.RoundTrip); return err },
		func() (err error) { r.frozen[0], r.catchUp[0], err = p.catchUp(ctx, 0); return err },
		func() (err error) { r.frozen[1], r.catchUp[1], err = p.catchUp(ctx, p.cfg.RoundTrip); return err },
		func() (err error) { r.alone, err = p.publishAlone(ctx); return err },
		func() (err error) { r.dead, err = p.publishToDead(ctx); return err },
	}
	if n%2 == 1 {
		slices.Reverse(turns)
	}
	for _, take := range turns {
		if err := take(); err != nil {
			return r, err
		}
	}
	return r, nil
}
