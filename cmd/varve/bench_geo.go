package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/varve/varve/internal/bench"
)

func newBenchGeoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "geo",
		Short: "Start two clusters, and report replication's lag and throughput over a long link",
		Long: `Replicate from one standalone to another, over a link that delays each direction by half
of a round trip, and over the same link with no delay. Report the lag at a steady rate,
the throughput while publishing and when catching up, and what a dead or frozen remote
costs publishing. A message that is lost, repeated or out of order fails the run.

The servers are processes of this binary on loopback. They and their data are gone when
the command ends.`,
		Example: `  varve bench geo
  varve bench geo --round-trip 250ms --memory 4GiB --partitions 4 -o json`,
		Args: positional(),
	}
	cfg, flags := bench.GeoConfig{RoundTrip: 100 * time.Millisecond, Memory: 1 << 30, Duration: 10 * time.Second}, cmd.Flags()
	addOwnClusterFlags(cmd, &cfg.OwnCluster)
	durationVar(flags, &cfg.RoundTrip, "round-trip", "the link's round trip")
	sizeVar(flags, &cfg.Memory, "memory", "memory budget of each cluster")
	flags.IntVar(&cfg.Partitions, "partitions", 1, "give each topic `N` partitions")
	flags.IntVar(&cfg.Rate, "rate", 1000, "measure the lag at `N` messages a second")
	durationVar(flags, &cfg.Duration, "duration", "measure the lag for this long, with the delay and without")
	flags.Int64Var(&cfg.Count, "count", 500_000, "measure each throughput with `N` messages")
	flags.IntVar(&cfg.Rounds, "rounds", 3, "measure each throughput `N` times")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return runWorkload(cmd, cfg, bench.Geo, "round-trip", "memory", "partitions", "rate", "duration", "count", "rounds")
	}
	return cmd
}
