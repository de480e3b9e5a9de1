package main

import (
	"time"

	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/load"
)

const (
	usualSize = 1024
	smallSize = 100
)

// workload is one load, the figure that is taken of it, and what Varve must reach.
type workload struct {
	name, title string
	partitions  int
	size        int
	pace        system.Pace
	// allowance ends a fast system's run early, which bounds the space on disk. It is in bytes for each second of -duration.
	allowance float64
	// tail has a consumer keep up, and catchUp has one read everything afterwards.
	tail, catchUp bool

	metric metric
	goals  []goal
	// diskShare, if set, meets the target as well. It is a part of the disk's bandwidth for one copy.
	diskShare float64
}

// metric is the figure by which systems are compared.
type metric struct {
	unit  string
	of    func(sample) float64
	lower bool // is better
}

// goal bounds Varve's figure over a peer's: from below, or from above if lower is better.
type goal struct {
	peer  string
	ratio float64
}

func goals(nats, kafka, pulsar float64) []goal {
	return []goal{{natsName, nats}, {kafkaName, kafka}, {pulsarName, pulsar}}
}

var (
	consumedBytes = metric{unit: "MB/s", of: func(s sample) float64 { return s.Consume.MBPerSecond }}

	// topRate is the workload from which the steady rate follows.
	topRate = workload{
		name: "sustained-1", title: "Sustained publish with a tailing consumer, 1 partition",
		partitions: 1, size: usualSize, pace: system.Saturating, allowance: 160e6, tail: true,
		metric: consumedBytes, goals: goals(4, 1.25, 2), diskShare: 0.8,
	}

	// The latencies come late, when a JVM has compiled the most. Catching up comes last, since it restarts the servers.
	workloads = []workload{topRate, {
		name: "sustained-16", title: "Sustained publish with a tailing consumer, 16 partitions",
		partitions: 16, size: usualSize, pace: system.Saturating, allowance: 160e6, tail: true,
		metric: consumedBytes, goals: topRate.goals, diskShare: topRate.diskShare,
	}, {
		name: "small", title: "Publishing 100-byte messages",
		partitions: 1, size: smallSize, pace: system.Saturating, allowance: 50e6,
		metric: metric{unit: "messages/s", of: func(s sample) float64 { return s.Publish.MessagesPerSecond }},
		goals:  goals(1, 1, 1),
	}, {
		name: "single", title: "One message at a time, median",
		partitions: 1, size: usualSize, pace: system.Single, allowance: 2e6,
		metric: metric{unit: "ms", lower: true, of: func(s sample) float64 { return s.Publish.Latency.P50 }},
		goals:  goals(0.5, 0.5, 0.5),
	}, {
		name: "end-to-end", title: "End-to-end p99 at a steady rate",
		partitions: 1, size: usualSize, pace: system.Steady, allowance: 160e6, tail: true,
		metric: metric{unit: "ms", lower: true, of: func(s sample) float64 { return s.Consume.Latency.P99 }},
		goals:  goals(0.5, 0.5, 0.5),
	}, {
		name: "catch-up", title: "Catch-up from disk, with the page cache dropped",
		partitions: 1, size: usualSize, pace: system.Saturating, allowance: 64e6, catchUp: true,
		metric: consumedBytes, goals: goals(2, 1, 2),
	}}
)

func (w workload) String() string { return w.name }

// plan takes the rate for a steady pace.
func (w workload) plan(duration time.Duration, rate float64) load.Plan {
	plan := load.Plan{Size: w.size, Count: max(int64(w.allowance*duration.Seconds())/int64(w.size), 1), Duration: duration, Warmup: duration / 12}
	switch {
	case w.catchUp: // every system reads as much as the others
		plan.Duration = 0
	case w.pace == system.Steady:
		plan.Rate, plan.Warmup = rate, duration/4
	case w.pace == system.Single:
		plan.InFlight, plan.Duration, plan.Warmup = 1, duration/2, duration/4
	}
	return plan
}
