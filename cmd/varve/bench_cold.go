package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/varve/varve/internal/bench"
)

const coldHelp = `

--cold uses no --server. It measures reading from an S3 store that it serves itself, with
50 ms to the first byte and 50 MB/s a connection, and holds the figures to their targets:

  reader    one reader replays --history
  shared    a shared subscription takes it, with 10% redelivered
  seek      seeks by id and by time among --segments
  crowd     --readers at random positions, half of them stalled; needs Linux
  ledgers   roll and take-over with --ledgers offloaded, and the size of etcd` + ownClusterHelp

// withColdMode gives bench replay its mode with a cluster of its own.
func withColdMode(cmd *cobra.Command) *cobra.Command {
	cmd.Long += coldHelp
	cmd.Example += `
  varve bench replay --cold all
  varve bench replay --cold reader,shared --history 512MiB -o json`
	cfg, flags := bench.ColdConfig{History: 2 << 30}, cmd.Flags()
	addOwnClusterFlags(cmd, &cfg.OwnCluster)
	flags.StringSliceVar(&cfg.Works, "cold", nil, "start a cluster and a slow store, and run `WORK,...` or all")
	sizeVar(flags, &cfg.History, "history", "with --cold, how much reader, shared and crowd find in the store")
	flags.IntVar(&cfg.Segments, "segments", 1000, "with --cold, seek among `N` segments")
	flags.IntVar(&cfg.Readers, "readers", 500, "with --cold, make a crowd of `N` readers")
	flags.IntVar(&cfg.Ledgers, "ledgers", 100_000, "with --cold, give the long partition `N` ledgers")
	flags.IntVar(&cfg.Rounds, "rounds", 5, "with --cold, measure each kind of seek and take-over `N` times")
	sizes, onServer := []string{"history", "segments", "readers", "ledgers", "rounds"}, cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(cfg.Works) == 0 {
			if i := slices.IndexFunc(sizes, flags.Changed); i >= 0 {
				return usagef("--%s is for the benchmark with its own store: add --cold all", sizes[i])
			}
			return onServer(cmd, args)
		}
		for _, name := range []string{"topic", "keep", "partitions", "size", "compression", "count", "tier"} {
			if flags.Changed(name) {
				return usagef("--cold makes its own cluster and topics: leave out --%s", name)
			}
		}
		if slices.Equal(cfg.Works, []string{"all"}) {
			cfg.Works = nil
		}
		return runWorkload(cmd, cfg, bench.Cold, sizes...)
	}
	return cmd
}
