// Command pulsarcpu measures a broker's CPU time per byte through pulsar-client-go, beside that through
// Varve's SDK. Run it in bench/peers with `go run ./pulsarcpu`. It needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/child"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	size = 1024
	// target is the most that Pulsar's client may cost, as a multiple of the SDK.
	target = 1.25
	// sdkBatch is the size of the SDK's full batches. By default those of Pulsar's client have half of it.
	sdkBatch = 252 << 10
)

func main() {
	log.SetFlags(0)
	rounds := flag.Int("rounds", 9, "times that each client is measured, after one as a warm-up")
	count := flag.Int("count", 100_000, "messages of 1 KiB in a turn")
	dir := flag.String("dir", ".", "`folder` for the cluster's data, which is deleted")
	flag.Parse()
	if *rounds < 1 || *count < 1 || flag.NArg() > 0 {
		log.Print("pulsarcpu: give -rounds and -count above 0, and no arguments")
		os.Exit(2)
	}
	if err := run(*dir, *rounds, *count); err != nil {
		log.Fatal("pulsarcpu: ", err)
	}
}

func run(dir string, rounds, count int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	return launch.Run(ctx, dir, func(ctx context.Context, g *launch.Group) error {
		b, err := start(ctx, g)
		if err != nil {
			return err
		}
		defer b.ours.Close()
		defer b.theirs.Close()
		rivals := []rival{
			{name: "SDK", driver: b.ours},
			{name: "Pulsar, defaults", driver: b.theirs},
			{name: "Pulsar, the SDK's batch size", driver: pulsarClient{b.theirs.Client, sdkBatch}},
		}
		for round := range rounds + 1 {
			for i := range rivals {
				turn := (round + i) % len(rivals)
				c, err := b.measure(ctx, rivals[turn], fmt.Sprintf("t-%d-%d", round, turn), count)
				if err != nil {
					return err
				}
				if round > 0 {
					rivals[turn].costs = append(rivals[turn].costs, c)
				}
			}
		}
		return report(rivals)
	})
}

type bench struct {
	broker int // its process
	ours   sdk
	theirs pulsarClient
}

func start(ctx context.Context, g *launch.Group) (b bench, _ error) {
	program := g.Path("varve")
	if out, err := child.Command(ctx, "go", "build", "-C", "../..", "-o", program, "./cmd/varve").CombinedOutput(); err != nil {
		return b, fmt.Errorf("building varve: %w: %s; run this in bench/peers", err, out)
	}
	addrs, err := child.FreeAddrs(1)
	if err != nil {
		return b, err
	}
	brokers, err := g.StartCluster(ctx, program, 1, "--pulsar-listen", addrs[0])
	if err != nil {
		return b, err
	}
	b.broker = brokers[0].PID()
	if b.ours.Client, err = client.New(client.Config{Servers: brokers.Addrs()}); err == nil {
		b.theirs, err = dialPulsar(addrs[0])
	}
	return b, err
}

// driver is a client. Each method returns once all that it has done is durable.
type driver interface {
	publish(ctx context.Context, topic string, count int) error
	consume(ctx context.Context, topic string, count int) error
}

// rival is a client, and what it has cost in each round.
type rival struct {
	driver
	name  string
	costs []cost
}

func payload(i int) []byte {
	b := make([]byte, size)
	load.Label{Stream: 1, Sequence: uint64(i)}.Fill(b)
	return b
}

func verify(i int, value []byte) error {
	if label, whole := load.Check(value); !whole || label.Sequence != uint64(i) {
		return fmt.Errorf("message %d is damaged, or out of its place", i)
	}
	return nil
}

// cost is that of one turn.
type cost struct {
	publish, consume usage
	batch            float64 // messages in an entry, on average
}

// usage is the broker's CPU seconds per GB of payload, and the client's MB a second.
type usage struct{ cpu, rate float64 }

func (b bench) measure(ctx context.Context, d driver, topic string, count int) (c cost, err error) {
	timed := func(work func(context.Context, string, int) error) usage {
		before, unread := launch.CPUTime(b.broker)
		began := time.Now()
		if err = errors.Join(err, unread); err == nil {
			err = work(ctx, topic, count)
		}
		after, unread := launch.CPUTime(b.broker)
		err = errors.Join(err, unread)
		bytes := float64(count) * size
		return usage{cpu: (after - before).Seconds() / (bytes / 1e9), rate: bytes / 1e6 / time.Since(began).Seconds()}
	}
	if c.publish, c.consume = timed(d.publish), timed(d.consume); err != nil {
		return c, err
	}
	stats, err := b.ours.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: topic})
	if err != nil {
		return c, err
	}
	if left := stats.GetPartitions()[0].GetSubscriptions()[0].GetBacklog(); left != 0 {
		return c, fmt.Errorf("%d messages of %s are not acknowledged, so the turn does not count", left, topic)
	}
	var entries int64
	for page, err := range b.ours.Admin().ListLedgers(ctx, &varvev1.ListLedgersRequest{Topic: topic}) {
		if err != nil {
			return c, err
		}
		for _, l := range page.GetLedgers() {
			entries += l.GetEntries()
		}
	}
	c.batch = float64(count) / float64(entries)
	_, err = b.ours.Admin().DeleteTopic(ctx, &varvev1.DeleteTopicRequest{Topic: topic})
	return c, err
}

// report compares each rival with the first.
func report(rivals []rival) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "WORK\tCLIENT\tMESSAGES/BATCH\tMB/S\tBROKER CPU-S/GB\tRATIO\tTARGET")
	for _, work := range []struct {
		name string
		of   func(cost) usage
	}{
		{"publish", func(c cost) usage { return c.publish }},
		{"consume", func(c cost) usage { return c.consume }},
	} {
		for n, r := range rivals {
			var batches, rates, cpu, ratios []float64
			for i, c := range r.costs {
				u := work.of(c)
				batches, rates, cpu = append(batches, c.batch), append(rates, u.rate), append(cpu, u.cpu)
				ratios = append(ratios, u.cpu/work.of(rivals[0].costs[i]).cpu)
			}
			fmt.Fprintf(w, "%s\t%s\t%.0f\t%.0f\t%.2f\t", work.name, r.name, median(batches), median(rates), median(cpu))
			if n == 0 {
				fmt.Fprintln(w, "1\t")
				continue
			}
			verdict := "met"
			if median(ratios) > target {
				verdict = "MISSED"
			}
			fmt.Fprintf(w, "%.2f (%.2f to %.2f)\t%s\n", median(ratios), slices.Min(ratios), slices.Max(ratios), verdict)
		}
	}
	return w.Flush()
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
