package bench

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/bucket"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/past"
	"github.com/varve/varve/internal/budget"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	steadyTenant, noisyTenant = "steady", "noisy"
	// loadShare is the part of its top rate at which each work runs.
	loadShare = 0.25
)

// NeighborConfig says what [Neighbor] runs.
type NeighborConfig struct {
	OwnCluster
	// History is the bytes of payload with which top rates are measured, and which the noisy tenant
	// replays. It must be well beyond the broker's cache of a store's blocks. Default: 1 GiB.
	History int64
	// Memory is the budget of each process. Default: 1 GiB.
	Memory int64
	// Rate is the measured tenant's, in messages a second. Default: a quarter of the top rate of publishing.
	Rate int
	// Duration is how long a turn is measured. Default: 10 seconds.
	Duration time.Duration
	// Rounds is how often each top rate and each kind of turn is measured. Default: 3.
	Rounds int
	// Distant makes the store as slow as that of [Cold], which lowers the top rates and so the noise.
	Distant bool
}

// Validate returns an error if a setting is out of range.
func (cfg NeighborConfig) Validate() error {
	return cmp.Or(
		within("--history", cfg.History, 1<<20, 64<<30),
		within("--memory", cfg.Memory, budget.Min, 1<<40),
		within("--rate", cfg.Rate, 10, 10_000_000),
		within("--duration", cfg.Duration, 100*time.Millisecond, 10*time.Minute),
		within("--rounds", cfg.Rounds, 1, maxRounds),
	)
}

// Neighbor compares one tenant's publish latency on a quiet cluster with that while another tenant
// offloads, and replays history from a store, each at a quarter of its top rate. It starts the cluster, with
// one broker for both, and serves the store itself. A second cluster, which shares nothing with the noise but the
// machine, shows how much of the rise is the machine's. A message that is wrong, lost or out of order is an error.
func Neighbor(ctx context.Context, cfg NeighborConfig) (report NeighborReport, err error) {
	if err := cfg.Validate(); err != nil {
		return report, err
	}
	cfg.History, cfg.Memory = cmp.Or(cfg.History, 1<<30), cmp.Or(cfg.Memory, budget.Default)
	cfg.Duration, cfg.Rounds = cmp.Or(cfg.Duration, 10*time.Second), cmp.Or(cfg.Rounds, 3)
	err = launch.Run(ctx, cfg.Dir, func(ctx context.Context, g *launch.Group) (err error) {
		r := neighborRun{NeighborConfig: cfg}
		if r.store, err = bucket.Start(g.Path("bucket"), past.Folder); err != nil {
			return err
		}
		defer r.store.Close()
		g.Env = bucket.Env
		setup := withMemory(cfg.Memory)
		shared, err := g.StartClusterWith(ctx, cfg.Program, 1, setup)
		if err != nil {
			return err
		}
		setup.Name = "apart-"
		apart, err := g.StartClusterWith(ctx, cfg.Program, 1, setup)
		if err != nil {
			return err
		}
		r.steady = tenant{name: steadyTenant, server: shared[0].Addr}
		r.noisy = tenant{name: noisyTenant, server: shared[0].Addr}
		r.apart = tenant{name: steadyTenant, server: apart[0].Addr}
		for _, t := range []*tenant{&r.steady, &r.noisy, &r.apart} {
			if t.client, err = client.New(client.Config{Servers: []string{t.server}, Timeout: coldPatience}); err != nil {
				return err
			}
			defer t.client.Close()
			if err := t.create(ctx); err != nil {
				return err
			}
		}
		report, err = r.measure(ctx)
		return err
	})
	return report, err
}

func withMemory(memory int64) launch.Setup {
	return launch.Setup{Flags: []string{"--memory", strconv.FormatInt(memory, 10)}}
}

// neighborRun is one run of [Neighbor].
type neighborRun struct {
	NeighborConfig
	store         *bucket.Bucket
	steady, noisy tenant
	apart         tenant       // the steady one, on the second cluster
	history       *tenantTopic // the noisy tenant's, and only in the store
	top           topRates
}

func (r *neighborRun) measure(ctx context.Context) (NeighborReport, error) {
	if _, err := r.noisy.client.Admin().AddStore(ctx, &varvev1.AddStoreRequest{Name: "bench", Url: r.store.URL()}); err != nil {
		return NeighborReport{}, err
	}
	if r.Distant {
		r.store.SetShape(bucket.Shape{Latency: storeLatency, Rate: storeRate})
	}
	tops := make([]topRates, r.Rounds)
	for i := range tops {
		var err error
		if tops[i], err = r.probe(ctx); err != nil {
			return NeighborReport{}, fmt.Errorf("top rates: %w", err)
		}
		progress(r.Progress, "top rates %d: publish %.0f, offload %.0f, replay %.0f MB/s", i+1, tops[i].Publish, tops[i].Offload, tops[i].Replay)
	}
	top := topsOf(tops)
	r.top = topRates{top.Publish.Median, top.Offload.Median, top.Replay.Median}
	rate := cmp.Or(float64(r.Rate), math.Ceil(loadShare*r.top.Publish*1e6/defaultSize))
	rounds := make([]NeighborRound, r.Rounds)
	for i := range rounds {
		x := &rounds[i]
		if err := r.round(ctx, x, rate, i); err != nil {
			return NeighborReport{}, fmt.Errorf("round %d: %w", i+1, err)
		}
		progress(r.Progress, "round %d: p99 %.2f ms quiet, %.2f ms beside %.0f MB/s of offloading and %.0f MB/s of replay, and %.2f ms apart from them",
			i+1, x.Quiet.Latency.P99, x.Noisy.Latency.P99, x.Noise.Offload, x.Noise.Replay, x.Apart.Latency.P99)
	}
	return newNeighborReport(r.NeighborConfig, top, rate, rounds), nil
}

// probe publishes a new history, offloads it and replays it, each alone and at full speed.
func (r *neighborRun) probe(ctx context.Context) (top topRates, err error) {
	if r.history != nil {
		if err := r.history.delete(ctx); err != nil {
			return top, err
		}
	}
	if r.history, err = r.noisy.newTopic(ctx); err != nil {
		return top, err
	}
	if err := r.store.Prepare(r.History); err != nil {
		return top, err
	}
	published, err := r.history.publish(ctx, r.History/defaultSize)
	if err != nil {
		return top, err
	}
	before, start := r.store.Received(), time.Now()
	if err := r.history.finishOffload(ctx); err != nil {
		return top, err
	}
	offloaded := megabytesPerSecond(r.store.Received()-before, time.Since(start))
	if err := r.history.leaveBookies(ctx); err != nil {
		return top, err
	}
	replayed, err := r.history.verify(ctx)
	return topRates{published.MBPerSecond, offloaded, replayed.MBPerSecond}, err
}

func megabytesPerSecond(bytes int64, took time.Duration) float64 {
	return float64(bytes) / 1e6 / took.Seconds()
}
