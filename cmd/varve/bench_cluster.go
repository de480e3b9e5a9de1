package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/varve/varve/internal/bench"
)

const ownClusterHelp = `

The servers are processes of this binary on loopback: etcd, three bookies and the brokers.
They and their data are gone when the command ends.`

func addOwnClusterFlags(cmd *cobra.Command, own *bench.OwnCluster) {
	cmd.Flags().StringVar(&own.Dir, "dir", "", "`DIR` on the disk to measure (default the folder for temporary files)")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		own.Progress = cmd.ErrOrStderr()
		if own.Program, err = os.Executable(); err != nil {
			return fmt.Errorf("cannot find this binary, to start servers from it: %w", err)
		}
		return nil
	}
}

func newBenchFailoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "failover",
		Short: "Start a cluster, and report the gaps that clients see when a broker goes",
		Long: `Start a cluster with a steady producer and a consumer, and report the longest gaps that
they see when their partition is unloaded, and when its owner gets SIGTERM, SIGKILL or
SIGSTOP. A message that is lost, repeated or out of order fails the run.` + ownClusterHelp,
		Example: `  varve bench failover
  varve bench failover --rounds 20 --lease 2s -o json`,
		Args: positional(),
	}
	cfg, flags := bench.FailoverConfig{Lease: 4 * time.Second}, cmd.Flags()
	addOwnClusterFlags(cmd, &cfg.OwnCluster)
	flags.IntVar(&cfg.Rounds, "rounds", 5, "measure each event `N` times")
	flags.IntVar(&cfg.Brokers, "brokers", 2, "start `N` brokers")
	flags.IntVar(&cfg.Rate, "rate", 1000, "send `N` messages a second")
	durationVar(flags, &cfg.Lease, "lease", "how long a silent broker counts as alive")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return runWorkload(cmd, cfg, bench.Failover, "rounds", "brokers", "rate", "lease")
	}
	return cmd
}

func newBenchTopicsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "topics",
		Short: "Start a cluster, and report memory and failover time with many partitions",
		Long: `Report the memory and idle CPU of one broker that serves many partitions, each with a
producer and a consumer. Then, on a new cluster, kill a broker that owns many, and report
the time until each has acknowledged a new write. It needs Linux.` + ownClusterHelp,
		Example: `  varve bench topics
  varve bench topics --partitions 2000 --per-topic 1 -o json`,
		Args: positional(),
	}
	cfg, flags := bench.TopicsConfig{Idle: 20 * time.Second}, cmd.Flags()
	addOwnClusterFlags(cmd, &cfg.OwnCluster)
	flags.IntVar(&cfg.Partitions, "partitions", 10_000, "serve `N` partitions from one broker")
	flags.IntVar(&cfg.Failover, "failover", 1000, "kill a broker that owns at least `N` partitions")
	flags.IntVar(&cfg.PerTopic, "per-topic", 100, "give each topic `N` partitions")
	durationVar(flags, &cfg.Idle, "idle", "leave the broker alone for this long before reading its settled memory")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return runWorkload(cmd, cfg, bench.Topics, "partitions", "failover", "per-topic", "idle")
	}
	return cmd
}

func newBenchAuthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "auth",
		Short: "Start clusters, and report what tokens, ACLs and TLS cost",
		Long: `Compare clusters with nothing switched on, with tokens and ACLs, with TLS to clients, and
with TLS everywhere. They take short turns at publishing, consuming and single Publish
calls, and a second cluster with nothing shows the noise. It needs Linux.

The servers are processes of this binary on loopback. They and their data are gone when
the command ends.`,
		Example: `  varve bench auth
  varve bench auth --duration 15m -o json`,
		Args: positional(),
	}
	cfg, flags := bench.AuthConfig{Duration: 4 * time.Minute}, cmd.Flags()
	addOwnClusterFlags(cmd, &cfg.OwnCluster)
	durationVar(flags, &cfg.Duration, "duration", "measure for about this long in all; four times as long halves the intervals")
	flags.Int64Var(&cfg.Count, "count", 16_384, "stream `N` messages in each turn")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return runWorkload(cmd, cfg, bench.Auth, "duration", "count")
	}
	return cmd
}
