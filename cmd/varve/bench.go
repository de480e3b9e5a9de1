package main

import (
	"context"
	"io"
	"math"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench"
)

func newBenchCommand() *cobra.Command {
	return group("bench", "Measure throughput, latency, failover, memory, replication and the cost of security",
		newBenchRunCommand(), newBenchProduceCommand(), withColdMode(newBenchReplayCommand()), newBenchConsumeCommand(),
		newBenchFailoverCommand(), newBenchTopicsCommand(), newBenchAuthCommand(), newBenchGeoCommand(),
		newBenchNeighborCommand(), newBenchScaleCommand())
}

// benchFlags are those of the workloads on a topic that the user names.
type benchFlags struct {
	*clientFlags
	topic       string
	keep        bool
	partitions  int
	size        int64
	compression *choice
}

func addBenchFlags(cmd *cobra.Command) *benchFlags {
	f := &benchFlags{clientFlags: addClientFlags(cmd), size: 1 << 10, compression: newChoice("none", "lz4", "zstd")}
	flags := cmd.Flags()
	flags.StringVar(&f.topic, "topic", "bench", "`TOPIC` to use; a missing one is created, and deleted at the end")
	flags.BoolVar(&f.keep, "keep", false, "do not delete a topic that this run created")
	flags.IntVar(&f.partitions, "partitions", 0, "the topic must have `N` partitions (default: as it is, or 1)")
	sizeVar(flags, &f.size, "size", "size of each message")
	flags.Var(f.compression, "compression", "how to compress each batch; the payloads are random, and do not shrink")
	return f
}

// messageSize keeps a size of 0 from standing for the default.
func messageSize(size int64) (int, error) {
	if size <= 0 || size > math.MaxInt32 {
		return 0, usagef("--size %d is out of range: give one such as 100 or 1KiB", size)
	}
	return int(size), nil
}

// runWorkload checks a workload's settings, runs it, and shows its report. For the
// flags named in positive, a 0 that was typed must not be taken as the default.
func runWorkload[C interface{ Validate() error }, R interface{ WriteTable(io.Writer) error }](
	cmd *cobra.Command, cfg C, run func(context.Context, C) (R, error), positive ...string,
) error {
	for _, name := range positive {
		if value := cmd.Flag(name).Value.String(); value == "0" || value == "0s" {
			return usagef("--%s must be above 0", name)
		}
	}
	if err := cfg.Validate(); err != nil {
		return usageError{err}
	}
	ctx := cmd.Context()
	if !signal.Ignored(syscall.SIGHUP) { // a run also cleans up when its terminal closes
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	report, err := run(ctx, cfg)
	if err != nil {
		return err
	}
	return show(cmd, report, func(w io.Writer) { _ = report.WriteTable(w) }) // w is a buffer
}

// withClient gives a workload its client.
func withClient[C, R any](f *clientFlags, run func(context.Context, *client.Client, C) (R, error)) func(context.Context, C) (R, error) {
	return func(ctx context.Context, cfg C) (report R, err error) {
		err = f.with(func(c *client.Client) (err error) {
			report, err = run(ctx, c, cfg)
			return err
		})
		return report, err
	}
}

func newBenchProduceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "produce",
		Short: "Publish random messages, and report throughput and latency",
		Long: `Publish random messages, and report throughput and latency.

At full speed, latency is mostly the wait in the producer's own buffer. To measure the
cluster's, give --in-flight 1 or a --rate. With --rate, latency counts from when each
message was due, so a stall is not hidden.`,
		Example: `  varve bench produce
  varve bench produce --in-flight 1
  varve bench produce --size 100 --rate 50000 --duration 1m -o json`,
		Args: positional(),
	}
	f, cfg := addBenchFlags(cmd), bench.ProduceConfig{Warmup: time.Second}
	flags := cmd.Flags()
	flags.Int64Var(&cfg.Count, "count", 0, "stop after `N` messages, not counting the warm-up's")
	durationVar(flags, &cfg.Duration, "duration", "stop after this long (default 10s, unless there is a --count)")
	durationVar(flags, &cfg.Warmup, "warmup", "send for this long before measuring")
	flags.Float64Var(&cfg.Rate, "rate", 0, "send `N` messages a second in all (default: full speed)")
	flags.IntVar(&cfg.Producers, "producers", 1, "send from `N` producers at once")
	flags.IntVar(&cfg.InFlight, "in-flight", 0, "let each producer have `N` messages unacknowledged; 1 is one at a time (default: what fits its buffer)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		cfg.Topic, cfg.Keep, cfg.Partitions, cfg.Compression = f.topic, f.keep, f.partitions, compressions[f.compression.value]
		if cfg.Size, err = messageSize(f.size); err != nil {
			return err
		}
		return runWorkload(cmd, cfg, withClient(f.clientFlags, bench.Produce))
	}
	return cmd
}

func newBenchReplayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay",
		Short: "Read a topic from its start, verify it, and report throughput and tiers",
		Long: `Read a topic from its start, verify every message, and report the throughput and which
tiers served it. The topic must be empty, in which case it is filled first, or written
by "varve bench produce --keep".

--tier store offloads the topic and drops its copies on the bookies; --tier bookie keeps
them there. Either way a broker serves what is still in its cache from there: use more
data than the cache holds, or --keep the topic, unload it and replay again.`,
		Example: `  varve bench replay
  varve bench replay --topic cold --count 2000000 --tier store -o json`,
		Args: positional(),
	}
	var cfg bench.ReplayConfig
	f, tier := addBenchFlags(cmd), newChoice(string(bench.AnyTier), string(bench.BookieTier), string(bench.StoreTier))
	cmd.Flags().Int64Var(&cfg.Count, "count", 0, "first fill the topic up to `N` messages (default: 512MiB of them, if it is empty)")
	cmd.Flags().Var(tier, "tier", "where to put the data first")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		cfg.Topic, cfg.Keep, cfg.Partitions, cfg.Compression, cfg.Tier = f.topic, f.keep, f.partitions, compressions[f.compression.value], bench.Tier(tier.value)
		if cfg.Size, err = messageSize(f.size); err != nil {
			return err
		}
		return runWorkload(cmd, cfg, withClient(f.clientFlags, bench.Replay))
	}
	return cmd
}

func newBenchConsumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume",
		Short: "Compare each subscription type's rate with a plain reader's",
		Long: `Write a backlog in batches of 100 with mixed keys, and read it with a plain reader and
with each subscription type. Consumers acknowledge every message on its own, and their
time runs until that is durable. A message that is lost, repeated or out of its promised
order fails the run. The backlog is in a new topic, which is deleted at the end.

--tier bookie and --tier store empty the broker's cache of it before each reading;
for --tier cache it must fit there.`,
		Example: `  varve bench consume
  varve bench consume --tier cache --consumers 8 -o json`,
		Args: positional(),
	}
	var cfg bench.ConsumeConfig
	conn, flags, size := addClientFlags(cmd), cmd.Flags(), int64(1<<10)
	tier := newChoice(string(bench.BookieTier), string(bench.CacheTier), string(bench.StoreTier))
	flags.StringVar(&cfg.Namespace, "namespace", "", "make the topic in `TENANT/NAMESPACE` (default public/default)")
	flags.Int64Var(&cfg.Count, "count", 0, "write a backlog of `N` messages (default 500000, or 100000 with --tier cache)")
	sizeVar(flags, &size, "size", "size of each message")
	flags.IntVar(&cfg.Consumers, "consumers", 4, "run shared and key-shared with `N` consumers, as well as with one")
	flags.IntVar(&cfg.Rounds, "rounds", 3, "measure each way of reading `N` times")
	flags.Var(tier, "tier", "where to read from")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		cfg.Tier, cfg.Progress = bench.Tier(tier.value), cmd.ErrOrStderr()
		if cfg.Size, err = messageSize(size); err != nil {
			return err
		}
		cluster, err := conn.config()
		if err != nil {
			return err
		}
		return runWorkload(cmd, cfg, func(ctx context.Context, cfg bench.ConsumeConfig) (bench.ConsumeReport, error) {
			return bench.Consume(ctx, cluster, cfg)
		}, "consumers", "rounds")
	}
	return cmd
}
