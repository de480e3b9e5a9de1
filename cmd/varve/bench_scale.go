package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/varve/varve/internal/bench"
)

func newBenchNeighborCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "neighbor",
		Short: "Start a cluster, and report what one tenant's cold traffic costs another's latency",
		Long: `Measure the top rates of publishing, of offloading and of replaying from an S3 store that
this command serves. Then compare one tenant's publish latency on the quiet cluster with
that while another offloads and replays. Each of the three runs at a quarter of its top
rate. The target is a p99 within twice the quiet one, and it is also missed if a work
falls short of its rate, or if the store does not serve the replay. As a control,
the measured tenant also takes a turn on a second cluster, where it shares only the machine
with the noise. A message that is lost, repeated or out of order fails the run.` + ownClusterHelp,
		Example: `  varve bench neighbor
  varve bench neighbor --rate 1000 --distant -o json`,
		Args: positional(),
	}
	cfg, flags := bench.NeighborConfig{History: 1 << 30, Memory: 1 << 30, Duration: 10 * time.Second}, cmd.Flags()
	addOwnClusterFlags(cmd, &cfg.OwnCluster)
	flags.IntVar(&cfg.Rate, "rate", 0, "let the measured tenant send `N` messages a second (default: a quarter of the top rate)")
	durationVar(flags, &cfg.Duration, "duration", "measure each turn for this long")
	flags.IntVar(&cfg.Rounds, "rounds", 3, "measure each top rate and each kind of turn `N` times")
	sizeVar(flags, &cfg.History, "history", "how much the top rates are measured with, and the other tenant replays")
	sizeVar(flags, &cfg.Memory, "memory", "memory budget of each process")
	flags.BoolVar(&cfg.Distant, "distant", false, "give the store 50 ms to the first byte and 50 MB/s a connection")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.Changed("rate") && cfg.Rate == 0 {
			return usagef("--rate must be above 0: leave it out for a quarter of the top rate")
		}
		return runWorkload(cmd, cfg, bench.Neighbor, "duration", "rounds", "history", "memory")
	}
	return cmd
}

func newBenchScaleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scale",
		Short: "Start clusters, and report what ten times the data, partitions or consumers cost",
		Long: `Compare a base with three cases, each of which has ten times its data, its partitions or
its consumers, and all else the same. In each turn, on a new cluster, a shared subscription
catches up on a backlog, and then keeps up with a producer at full speed. The targets are
the servers' CPU time for a message within 1.5 times the base's, and each process's peak
memory within 1.25 times --memory. A message that is lost or repeated fails the run.
It needs Linux, and about 35 times --data of disk.` + ownClusterHelp,
		Example: `  varve bench scale
  varve bench scale --partitions 100 --data 1GiB --memory 1GiB -o json`,
		Args: positional(),
	}
	cfg, flags := bench.ScaleConfig{Data: 256 << 20, Memory: 256 << 20}, cmd.Flags()
	addOwnClusterFlags(cmd, &cfg.OwnCluster)
	sizeVar(flags, &cfg.Data, "data", "size of the base's backlog, and of what every case publishes afterwards")
	flags.IntVar(&cfg.Partitions, "partitions", 16, "give the base `N` partitions")
	flags.IntVar(&cfg.Consumers, "consumers", 4, "give the base `N` consumers")
	sizeVar(flags, &cfg.Memory, "memory", "memory budget of each process")
	flags.IntVar(&cfg.Rounds, "rounds", 3, "measure each case `N` times")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return runWorkload(cmd, cfg, bench.Scale, "data", "partitions", "consumers", "memory", "rounds")
	}
	return cmd
}
