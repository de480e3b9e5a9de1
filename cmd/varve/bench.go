package main

import (
	"io"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/varve/varve/bench"
	"github.com/varve/varve/client"
)

func newBenchCommand() *cobra.Command {
	return group("bench", "Measure a cluster's throughput and latency", newBenchProduceCommand(), newBenchReplayCommand())
}

// benchFlags are those that every workload has.
type benchFlags struct {
	*clientFlags
	topic       string
	partitions  int
	size        int64
	compression *choice
}

func addBenchFlags(cmd *cobra.Command) *benchFlags {
	f := &benchFlags{clientFlags: addClientFlags(cmd), size: 1 << 10, compression: newChoice("none", "lz4", "zstd")}
	flags := cmd.Flags()
	flags.StringVar(&f.topic, "topic", "bench", "`TOPIC` to use; it is created if missing, and keeps what is written")
	flags.IntVar(&f.partitions, "partitions", 0, "the topic must have `N` partitions (default: as it is, or 1)")
	sizeVar(flags, &f.size, "size", "size of each message")
	flags.Var(f.compression, "compression", "how to compress each batch; the payloads are random, and do not shrink")
	return f
}

// messageSize keeps a size of 0 from standing for the default.
func (f *benchFlags) messageSize() (int, error) {
	if f.size <= 0 || f.size > math.MaxInt32 {
		return 0, usagef("--size %d is out of range: give one such as 100 or 1KiB", f.size)
	}
	return int(f.size), nil
}

// runBench runs a workload whose settings are valid, and shows its report.
func runBench[R interface{ WriteTable(io.Writer) error }](cmd *cobra.Command, f *benchFlags, invalid error, run func(*client.Client) (R, error)) error {
	if invalid != nil {
		return usageError{invalid}
	}
	return f.with(func(c *client.Client) error {
		report, err := run(c)
		if err != nil {
			return err
		}
		return show(cmd, report, func(w io.Writer) { _ = report.WriteTable(w) }) // w is a buffer
	})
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
		cfg.Topic, cfg.Partitions, cfg.Compression = f.topic, f.partitions, compressions[f.compression.value]
		if cfg.Size, err = f.messageSize(); err != nil {
			return err
		}
		return runBench(cmd, f, cfg.Validate(), func(c *client.Client) (bench.ProduceReport, error) { return bench.Produce(cmd.Context(), c, cfg) })
	}
	return cmd
}

func newBenchReplayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay",
		Short: "Read a topic from its start, verify it, and report throughput and tiers",
		Long: `Read a topic from its start, verify every message, and report the throughput and which
tiers served it. The topic must be empty, in which case it is filled first, or written
by "varve bench".

--tier store offloads the topic and drops its copies on the bookies; --tier bookie keeps
them there. Either way a broker serves what is still in its cache from there: use more
data than the cache holds, or restart the broker and replay again.`,
		Example: `  varve bench replay
  varve bench replay --topic cold --count 2000000 --tier store -o json`,
		Args: positional(),
	}
	var cfg bench.ReplayConfig
	f, tier := addBenchFlags(cmd), newChoice(string(bench.AnyTier), string(bench.BookieTier), string(bench.StoreTier))
	cmd.Flags().Int64Var(&cfg.Count, "count", 0, "first fill the topic up to `N` messages (default: 512MiB of them, if it is empty)")
	cmd.Flags().Var(tier, "tier", "where to put the data first")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		cfg.Topic, cfg.Partitions, cfg.Compression, cfg.Tier = f.topic, f.partitions, compressions[f.compression.value], bench.Tier(tier.value)
		if cfg.Size, err = f.messageSize(); err != nil {
			return err
		}
		return runBench(cmd, f, cfg.Validate(), func(c *client.Client) (bench.ReplayReport, error) { return bench.Replay(cmd.Context(), c, cfg) })
	}
	return cmd
}
