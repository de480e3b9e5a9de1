package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/varve/varve/bench/peers/internal/machine"
	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/load"
)

// settleTime bounds the wait for servers to finish what the last workload left them to do.
const settleTime = time.Second

// leastHeld is the part of a steady rate that a system must reach.
const leastHeld = 0.95

// sample is one measurement.
type sample struct {
	Round    int         `json:"round"`
	System   string      `json:"system"`
	Workload string      `json:"workload"`
	Publish  load.Result `json:"publish,omitzero"`
	Consume  load.Result `json:"consume,omitzero"`
	// Behind says that the system did not keep up with a steady rate, so that its latency is the length of a queue.
	Behind bool `json:"fell_behind,omitzero"`
	Cost   cost `json:"cost"`
}

// cost is what was used while the clock ran, for each byte of payload.
type cost struct {
	// ServerCPU is of all servers, and ClientCPU of the clients and the load's generator.
	ServerCPU   float64 `json:"server_cpu_ns_per_byte"`
	ClientCPU   float64 `json:"client_cpu_ns_per_byte"`
	DiskRead    float64 `json:"disk_bytes_read_per_byte"`
	DiskWritten float64 `json:"disk_bytes_written_per_byte"`
	// PeakMemory is the sum of the servers' highest resident sizes since they started, with each page counted once.
	PeakMemory int64 `json:"peak_memory_bytes"`
}

// usage is a reading of both sides.
type usage struct{ servers, client machine.Usage }

func (u usage) since(before usage, bytes int64) cost {
	per := func(n int64) float64 { return float64(n) / float64(max(bytes, 1)) }
	return cost{
		ServerCPU: per(int64(u.servers.CPU - before.servers.CPU)), ClientCPU: per(int64(u.client.CPU - before.client.CPU)),
		DiskRead: per(u.servers.Read - before.servers.Read), DiskWritten: per(u.servers.Written - before.servers.Written),
		PeakMemory: u.servers.Peak,
	}
}

// turn is one life of a system. Each workload gets a log of its own.
type turn struct {
	cluster system.Cluster
	dir     string
}

// warmUp takes the paths of every workload, with a consumer. Unbatched messages get the most time, since they run the least often.
func (t turn) warmUp(ctx context.Context, length time.Duration) error {
	part := length / 5
	capped := func(perSecond float64) int64 { return 1 + int64(perSecond*part.Seconds()) }
	for i, step := range []struct {
		pace system.Pace
		plan load.Plan
	}{
		{system.Single, load.Plan{Size: usualSize, InFlight: 4, Duration: 2 * part}},
		{system.Steady, load.Plan{Size: usualSize, Rate: 5000, Duration: part}},
		{system.Saturating, load.Plan{Size: smallSize, Count: capped(500_000), Duration: part}},
		{system.Saturating, load.Plan{Size: usualSize, Count: capped(60_000), Duration: part}},
	} {
		if _, err := t.measure(ctx, workload{name: fmt.Sprint("warm-up-", i), partitions: 1, pace: step.pace, tail: true}, step.plan); err != nil {
			return err
		}
	}
	return nil
}

// measure runs a workload, and checks that the system holds all that it has acknowledged.
func (t turn) measure(ctx context.Context, w workload, plan load.Plan) (sample, error) {
	// The last term is for a backlog that is written at only 5 MB/s.
	limit := 2*launch.Grace + 3*plan.Duration + time.Duration(float64(plan.Count)*float64(plan.Size)/5e6)*time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it did not finish in %v", limit))
	defer cancel()
	log, err := t.cluster.CreateLog(ctx, w.name, w.partitions)
	if err != nil {
		return sample{}, err
	}
	var before, after usage
	r := trial{turn: t, workload: w, log: log, options: load.Options{Begin: t.reader(&before), End: t.reader(&after)}}
	run := r.publish
	if w.catchUp {
		run = r.fillAndRead
	}
	outcome, err := run(ctx, plan)
	if err == nil {
		err = r.checkStored(ctx)
	}
	if err != nil {
		return sample{}, err
	}
	used := after.since(before, max(outcome.Publish.Bytes, outcome.Consume.Bytes))
	recounted, err := machine.Recounted(t.cluster.PIDs()...)
	if used.PeakMemory -= recounted; err != nil {
		return sample{}, err
	}
	if w.catchUp && used.DiskRead < 0.5 {
		return sample{}, fmt.Errorf("only %.0f%% of the backlog came from a disk: give -dir a folder on a local one", 100*used.DiskRead)
	}
	behind := outcome.Unsent > 0 || outcome.Consume.MessagesPerSecond < leastHeld*plan.Rate
	return sample{Workload: w.name, Publish: outcome.Publish, Consume: outcome.Consume, Behind: behind, Cost: used}, nil
}

func (t turn) reader(into *usage) func() error {
	return func() error {
		servers, err1 := machine.UsageOf(t.cluster.PIDs()...)
		client, err2 := machine.UsageOf(os.Getpid())
		*into = usage{servers, client}
		return errors.Join(err1, err2)
	}
}

// trial is one workload on one log.
type trial struct {
	turn
	workload
	log     system.Log
	options load.Options
	counter counter
}

func (r *trial) publish(ctx context.Context, plan load.Plan) (outcome load.Outcome, err error) {
	if r.tail {
		subscriber, err := r.subscribe(ctx)
		if err != nil {
			return outcome, err
		}
		defer subscriber.Close()
	}
	err = r.withPublisher(ctx, plan, func(plan load.Plan, p []load.Publisher) (err error) {
		if err := errors.Join(machine.SyncFiles(r.dir), machine.AwaitIdle(ctx, settleTime, r.cluster.PIDs()...)); err != nil {
			return err
		}
		outcome, err = load.Tail(ctx, plan, p, r.options)
		return err
	})
	return outcome, err
}

// fillAndRead first reads another log after the restart, so that the servers' code is warm and their caches hold nothing of this one.
func (r *trial) fillAndRead(ctx context.Context, plan load.Plan) (outcome load.Outcome, err error) {
	rehearsal, short := trial{turn: r.turn, workload: r.workload}, plan
	short.Count = max(plan.Count/3, 1)
	if rehearsal.log, err = r.cluster.CreateLog(ctx, r.name+"-rehearsal", r.partitions); err != nil {
		return outcome, err
	}
	other, err := rehearsal.fill(ctx, short)
	if err != nil {
		return outcome, err
	}
	backlog, err := r.fill(ctx, plan)
	if err != nil {
		return outcome, err
	}
	if err := r.cluster.Restart(ctx); err != nil {
		return outcome, fmt.Errorf("restart: %w", err)
	}
	if _, err := rehearsal.readCold(ctx, other); err != nil {
		return outcome, err
	}
	return r.readCold(ctx, backlog)
}

func (r *trial) fill(ctx context.Context, plan load.Plan) (backlog load.Backlog, _ error) {
	if err := r.withPublisher(ctx, plan, func(plan load.Plan, p []load.Publisher) (err error) {
		backlog, _, err = load.Fill(ctx, plan, p)
		return err
	}); err != nil {
		return backlog, err
	}
	return backlog, r.checkStored(ctx)
}

func (r *trial) readCold(ctx context.Context, backlog load.Backlog) (outcome load.Outcome, _ error) {
	subscriber, err := r.subscribe(ctx)
	if err != nil {
		return outcome, err
	}
	defer subscriber.Close()
	if err := errors.Join(machine.AwaitIdle(ctx, 3*settleTime, r.cluster.PIDs()...), machine.DropCache(r.dir)); err != nil {
		return outcome, err
	}
	return backlog.Read(ctx, r.options)
}

func (r *trial) subscribe(ctx context.Context) (system.Subscriber, error) {
	subscriber, err := r.log.Subscriber(ctx, "bench", r.pace)
	r.options.Subscriptions = []load.Subscription{{Subscribers: []load.Subscriber{subscriber}}}
	return subscriber, err
}

func (r *trial) withPublisher(ctx context.Context, plan load.Plan, use func(load.Plan, []load.Publisher) error) error {
	publisher, err := r.log.Publisher(ctx, r.pace)
	if err != nil {
		return err
	}
	defer publisher.Close()
	r.counter.Publisher, plan.InFlight = publisher, cmp.Or(plan.InFlight, publisher.Window())
	return use(plan, []load.Publisher{&r.counter})
}

func (r *trial) checkStored(ctx context.Context) error {
	stored, err := r.log.Stored(ctx)
	if err == nil && stored != r.counter.sent {
		return fmt.Errorf("it acknowledged %d messages, and holds %d", r.counter.sent, stored)
	}
	return err
}

// counter counts what is sent, warm-up included.
type counter struct {
	load.Publisher
	sent int64
}

func (c *counter) SendAsync(ctx context.Context, m client.Message, done func(client.MessageID, error)) error {
	c.sent++
	return c.Publisher.SendAsync(ctx, m, done)
}
