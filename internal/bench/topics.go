package bench

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/nap"
)

const (
	maxFleet       = 100_000
	memoryTarget   = 1 << 30
	takeoverTarget = 10 * time.Second
	// Brokers get balanceTries times balancePause to stop moving partitions between them.
	balanceTries, balancePause = 60, time.Second
)

// TopicsConfig says what [Topics] runs.
type TopicsConfig struct {
	OwnCluster
	// Partitions is how many one broker serves. Default: 10,000.
	Partitions int
	// Failover is the least number of partitions that the killed broker owns. Default: 1,000.
	Failover int
	// PerTopic is the number of partitions of each topic. Default: 100.
	PerTopic int
	// Idle is how long the broker is left alone. Its CPU is measured over the second
	// half of that, and its settled memory at the end. Default: 20 seconds.
	Idle time.Duration
}

// Validate returns an error if a setting is out of range.
func (cfg TopicsConfig) Validate() error {
	return cmp.Or(
		within("--partitions", cfg.Partitions, 1, maxFleet),
		within("--failover", cfg.Failover, 1, maxFleet),
		within("--per-topic", cfg.PerTopic, 1, 4096),
		within("--idle", cfg.Idle, 100*time.Millisecond, time.Hour),
	)
}

// Topics measures the memory in which one broker serves many partitions, and how long many
// take to fail over. It starts a cluster for each. Every partition has a producer and a
// consumer attached, and a message that is lost or repeated is an error. It needs Linux.
func Topics(ctx context.Context, cfg TopicsConfig) (TopicsReport, error) {
	if err := cfg.Validate(); err != nil {
		return TopicsReport{}, err
	}
	if runtime.GOOS != "linux" {
		return TopicsReport{}, fmt.Errorf("a broker's memory is read from /proc, which %s lacks: run this on Linux", runtime.GOOS)
	}
	cfg.Partitions, cfg.Failover = cmp.Or(cfg.Partitions, 10_000), cmp.Or(cfg.Failover, 1000)
	cfg.PerTopic, cfg.Idle = cmp.Or(cfg.PerTopic, 100), cmp.Or(cfg.Idle, 20*time.Second)
	report := TopicsReport{Quorum: launch.Quorum, PerTopic: cfg.PerTopic}
	err := cfg.with(ctx, 1, func(ctx context.Context, brokers launch.Cluster, f *fleet) (err error) {
		report.Serving, err = cfg.serve(ctx, brokers[0], f)
		return err
	})
	if err != nil {
		return TopicsReport{}, err
	}
	err = cfg.with(ctx, 2, func(ctx context.Context, brokers launch.Cluster, f *fleet) (err error) {
		report.Takeover, err = cfg.takeOver(ctx, brokers, f)
		return err
	})
	report.Met = report.Serving.Met && report.Takeover.Met
	return report, err
}

func (cfg TopicsConfig) serve(ctx context.Context, broker *launch.Server, f *fleet) (ServingResult, error) {
	progress(cfg.Progress, "passing a message through each of %d partitions on one broker", cfg.Partitions)
	start := time.Now()
	if err := f.grow(ctx, cfg.Partitions); err != nil {
		return ServingResult{}, err
	}
	result := ServingResult{Seconds: time.Since(start).Seconds(), IdleSeconds: cfg.Idle.Seconds(), Target: memoryTarget}
	owners, err := f.survey(ctx)
	if err != nil {
		return result, err
	}
	progress(cfg.Progress, "that took %.1f s; leaving the broker idle for %v", result.Seconds, cfg.Idle)
	var halves [2]usage
	for i := range halves {
		if err := nap.For(ctx, cfg.Idle/2); err != nil {
			return result, err
		}
		if halves[i], err = usageOf(broker.PID()); err != nil {
			return result, err
		}
	}
	first, last := halves[0], halves[1]
	result.Partitions, result.Peak, result.Settled = len(owners), last.peak, last.resident
	result.IdleCores = (last.cpuSeconds - first.cpuSeconds) / last.at.Sub(first.at).Seconds()
	result.Met = result.Peak <= memoryTarget
	progress(cfg.Progress, "the broker peaked at %d MiB, and has %d MiB now", result.Peak>>20, result.Settled>>20)
	return result, nil
}

// usage is what a process has taken so far.
type usage struct {
	at             time.Time
	resident, peak int64
	cpuSeconds     float64
}

func usageOf(pid int) (usage, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return usage{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return usage{}, err
	}
	status, err := proc.NewStatus()
	return usage{time.Now(), int64(status.VmRSS), int64(status.VmHWM), stat.CPUTime()}, err
}

func (cfg TopicsConfig) takeOver(ctx context.Context, brokers launch.Cluster, f *fleet) (TakeoverResult, error) {
	progress(cfg.Progress, "loading two brokers until one owns %d partitions", cfg.Failover)
	victim, result, err := cfg.loadVictim(ctx, brokers, f)
	if err != nil {
		return result, err
	}
	progress(cfg.Progress, "killing the broker that owns %d", result.Partitions)
	start := time.Now()
	if err := victim.End(ctx, syscall.SIGKILL); err != nil {
		return result, err
	}
	if err := each(ctx, f.topics, len(f.topics), (*member).write); err != nil {
		return result, err
	}
	result.Seconds = time.Since(start).Seconds()
	if err := each(ctx, f.topics, len(f.topics), (*member).consume); err != nil {
		return result, err
	}
	result.ConsumedSeconds = time.Since(start).Seconds()
	result.Target = takeoverTarget.Seconds()
	result.Met = result.Seconds < result.Target
	_, err = f.survey(ctx)
	return result, err
}

// loadVictim grows the fleet until a broker owns enough partitions, each with an open
// ledger, and no partition has moved for a while. Balancing leaves about as many with the other.
func (cfg TopicsConfig) loadVictim(ctx context.Context, brokers launch.Cluster, f *fleet) (*launch.Server, TakeoverResult, error) {
	missing := 2 * cfg.Failover
	var before map[place]string
	for range balanceTries {
		if err := f.grow(ctx, missing); err != nil {
			return nil, TakeoverResult{}, err
		}
		if err := nap.For(ctx, balancePause); err != nil {
			return nil, TakeoverResult{}, err
		}
		// A move closes the ledger, and a write opens the next.
		if err := each(ctx, f.topics, f.topicsAtOnce(), (*member).round); err != nil {
			return nil, TakeoverResult{}, err
		}
		open, err := f.openLedgers(ctx)
		if err != nil {
			return nil, TakeoverResult{}, err
		}
		owners, err := f.survey(ctx)
		if err != nil {
			return nil, TakeoverResult{}, err
		}
		victim, owned := busiest(brokers, owners)
		if missing = 2 * (cfg.Failover - owned); missing <= 0 && len(open) == len(owners) && maps.Equal(owners, before) {
			return victim, TakeoverResult{Partitions: owned, HeirPartitions: len(owners) - owned}, nil
		}
		before = owners
	}
	return nil, TakeoverResult{}, fmt.Errorf("partitions still moved between the brokers after %d looks, so it is not known how many would fail over", balanceTries)
}

func busiest(brokers launch.Cluster, owners map[place]string) (broker *launch.Server, owned int) {
	counts := map[string]int{}
	for _, addr := range owners {
		counts[addr]++
	}
	for _, b := range brokers {
		if counts[b.Addr] >= owned {
			broker, owned = b, counts[b.Addr]
		}
	}
	return broker, owned
}
