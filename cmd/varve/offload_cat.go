package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/varve/varve/client"
	"github.com/varve/varve/cmd/varve/internal/pump"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/offload"
)

func newOffloadCatCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cat URL TOPIC",
		Short: "Print a topic's history straight from a store, with no cluster",
		Long: `Print what a topic has offloaded, as "varve read" does, straight from the store at URL. It needs no cluster, and
writes nothing. Partitions come one after another. The store is opened here, with your own credentials.

` + positionHelp + "\n\n" + storeURLHelp,
		Example: `  varve offload cat file://$PWD/varve-data/store logs
  varve offload cat 's3://bucket/prefix?region=eu-west-1' logs --from 2030-01-31 --until 2030-02-01 -o json`,
		Args: urlThenTopic(),
	}
	var (
		from, until client.Position
		count       uint64
		source      string
	)
	conn, only, flags := addClientFlags(cmd), addPartitionFlag(cmd), cmd.Flags()
	// The flags for reaching a cluster are taken as by every client, and not needed.
	cmd.PersistentFlags().VisitAll(func(f *pflag.Flag) { f.Hidden = f.Name != "timeout" })
	flags.Var(position{&from}, "from", "first message to print (default earliest)")
	flags.Var(position{&until}, "until", "last message to print (default latest)")
	flags.Uint64Var(&count, "count", 0, "stop after `N` messages")
	flags.StringVar(&source, "source", "", sourceUsage)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		selection, err := pump.Select(from, until, only.number, time.Now())
		if err != nil {
			return usageError{err}
		}
		err = withHistory(cmd, args[0], source, conn.timeout, func(ctx context.Context, h *offload.History, watchdog *pump.Watchdog) error {
			return pump.PrintHistory(ctx, cmd.OutOrStdout(), h, args[1], selection, countLimit(cmd, count), wantsJSON(cmd), watchdog)
		})
		if errors.Is(err, errOutputClosed) {
			return nil
		}
		return err
	}
	return cmd
}

// withHistory runs use with the history of a cluster in a store, until the store stalls or the output is closed.
func withHistory(cmd *cobra.Command, url, source string, timeout time.Duration, use func(context.Context, *offload.History, *pump.Watchdog) error) error {
	store, err := objstore.OpenStore(cmd.Context(), url) // only checks the URL
	if err != nil {
		return usageError{err}
	}
	_ = store.Close() // it was not used
	ctx, stop := context.WithCancelCause(cmd.Context())
	defer stop(nil)
	pump.OnHangUp(cmd.OutOrStdout(), func() { stop(errOutputClosed) })
	watchdog := pump.NewWatchdog(timeout, stop)
	defer watchdog.Rest()
	h, err := offload.OpenHistory(ctx, url, offload.HistoryConfig{Source: source})
	if err == nil {
		defer h.Close()
		warn(cmd, h.Source().Warnings)
		err = use(ctx, h, watchdog)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		cmd.PrintErrln("varve:", harmless(warning))
	}
}
