package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench"
)

type benchRunFlags struct {
	*benchFlags
	cfg  bench.RunConfig
	kind *choice
	html string
}

func newBenchRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Publish and consume at once, verify every message, and report throughput and latency",
		Long: `Publish random messages while consumers keep up, and report throughput, publish latency
and end-to-end latency. A message that is lost, repeated, damaged or out of its promised
order fails the run. The run's subscriptions are deleted at the end, and so is a topic
that it created, also after an interrupt.

At full speed, latency is mostly queueing. To measure the cluster's, give a --rate:
latency then counts from when each message was due, so a stall is not hidden.`,
		Example: `  varve bench run
  varve bench run --rate 20000 --duration 1m --html report.html
  varve bench run --size 100 --partitions 16 --producers 4 --consumers 4 --type key-shared -o json`,
		Args: positional(),
	}
	f := &benchRunFlags{benchFlags: addBenchFlags(cmd)}
	f.kind = newChoice(client.Exclusive.String(), client.Failover.String(), client.Shared.String(), client.KeyShared.String())
	flags, topic := cmd.Flags(), cmd.Flag("topic")
	f.topic, topic.DefValue, topic.Usage = "", "", topic.Usage+" (default: a new one)"
	f.cfg.Warmup = time.Second
	flags.Int64Var(&f.cfg.Count, "count", 0, "stop after `N` messages, not counting the warm-up's")
	durationVar(flags, &f.cfg.Duration, "duration", "stop after this long (default 10s, unless there is a --count)")
	durationVar(flags, &f.cfg.Warmup, "warmup", "run for this long before measuring")
	flags.Float64Var(&f.cfg.Rate, "rate", 0, "send `N` messages a second in all (default: full speed)")
	flags.IntVar(&f.cfg.Producers, "producers", 1, "send from `N` producers at once")
	flags.IntVar(&f.cfg.InFlight, "in-flight", 0, "let each producer have `N` messages unacknowledged; 1 is one at a time (default: what fits its buffer)")
	flags.IntVar(&f.cfg.Consumers, "consumers", 1, "`N` consumers share the subscription; exclusive ones have one each")
	flags.Var(f.kind, "type", "`TYPE` of subscription: exclusive, failover, shared or key-shared")
	flags.StringVar(&f.html, "html", "", "also write a report with plots to `FILE`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	return cmd
}

func (f *benchRunFlags) run(cmd *cobra.Command) (err error) {
	cfg := f.cfg
	cfg.Topic, cfg.Keep, cfg.Partitions, cfg.Compression = f.topic, f.keep, f.partitions, compressions[f.compression.value]
	cfg.Progress = cmd.ErrOrStderr()
	if cfg.Size, err = messageSize(f.size); err != nil {
		return err
	}
	if cfg.Type, err = client.ParseSubscriptionType(f.kind.value); err != nil {
		return err
	}
	cluster, err := f.config()
	if err != nil {
		return err
	}
	if f.html != "" {
		if err := checkWritable(f.html); err != nil {
			return usagef("cannot write the report; give --html a file in a folder that you may write to: %w", err)
		}
	}
	var report bench.RunReport
	err = runWorkload(cmd, cfg, func(ctx context.Context, cfg bench.RunConfig) (_ bench.RunReport, err error) {
		if report, err = bench.Run(ctx, cluster, cfg); errors.Is(err, client.ErrInvalid) {
			err = usageError{err}
		}
		return report, err
	}, "producers", "consumers")
	if err != nil || f.html == "" {
		return err
	}
	return writeHTML(f.html, report)
}

// checkWritable spares the user a long run whose report has nowhere to go. It leaves the path as it is.
func checkWritable(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		return errors.Join(file.Close(), os.Remove(path))
	}
	if errors.Is(err, fs.ErrExist) {
		if file, err = os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			return file.Close()
		}
	}
	return err
}

func writeHTML(path string, report bench.RunReport) error {
	var page bytes.Buffer
	if err := report.WriteHTML(&page); err != nil {
		return err
	}
	if err := os.WriteFile(path, page.Bytes(), 0o666); err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}
