package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/bucket"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/bench/past"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// bulkLedger is the default roll size.
	bulkLedger = 256 << 20
	probeSize  = 64 << 20

	sharedConsumers = 4
	nackOneIn       = 10

	crowdMemory = 256 << 20
	// crowdRange is what each of the crowd's moving readers reads. It is more than a stalled one takes in.
	crowdRange = 16 << 20
)

func bulkHistory(cfg ColdConfig) []*past.Topic {
	return []*past.Topic{{Name: defaultTopic, Messages: cfg.History / past.MessageSize, PerLedger: bulkLedger / past.MessageSize}}
}

// traversal is one way through a whole topic.
type traversal struct {
	seconds, cpuSeconds float64
	fetched             bucket.Traffic
}

// traverse measures read on a cold broker. What that goes on to fetch afterwards counts too.
func (r *coldRun) traverse(ctx context.Context, read func() error) (p traversal, err error) {
	before, err := r.chill(ctx)
	if err != nil {
		return p, err
	}
	start := time.Now()
	if err := read(); err != nil {
		return p, err
	}
	p.seconds = time.Since(start).Seconds()
	if used, err := usageOf(r.brokers[0].PID()); err == nil { // only Linux tells
		p.cpuSeconds = used.cpuSeconds
	}
	err = r.store.AwaitQuiet(ctx, quietTime)
	p.fetched = r.store.Traffic(before)
	return p, err
}

func (p traversal) rate(t *past.Topic) float64 {
	return float64(t.Messages*past.MessageSize) / p.seconds
}

// figures describes a traversal that may fetch the stored bytes so many times.
func (p traversal) figures(t *past.Topic, most float64) []Figure {
	figures := []Figure{
		atMost("fetched", float64(p.fetched.Bytes)/float64(t.Stored), "× stored", most),
		plain("rate", p.rate(t)/1e6, "MB/s"),
		plain("gets", float64(p.fetched.GETs), "GETs"),
	}
	if p.cpuSeconds > 0 {
		figures = append(figures, plain("broker_cpu", p.cpuSeconds, "s"))
	}
	return figures
}

func (r *coldRun) reader(ctx context.Context) error {
	t := r.topics[0]
	link, err := r.store.Probe(ctx, t.Object, probeSize)
	if err != nil {
		return err
	}
	p, err := r.traverse(ctx, func() error {
		return r.withClient(func(c *client.Client) error { return readRange(ctx, c, t, 0, t.Messages-1) })
	})
	if err != nil {
		return err
	}
	r.result.Load = "one reader replays " + humanize.IBytes(uint64(r.History))
	r.result.add(atLeast("speed", p.rate(t)/link.Rate, "× one connection", 6))
	r.result.add(p.figures(t, 1.1)...)
	r.result.add(plain("connection_rate", link.Rate/1e6, "MB/s"), plain("first_byte", millis(link.FirstByte), "ms"))
	return nil
}

func (r *coldRun) shared(ctx context.Context) error {
	t := r.topics[0]
	w := workers{topic: t, list: newChecklist(0, t.Messages, 0), refused: make([]atomic.Bool, t.Messages)}
	p, err := r.traverse(ctx, func() error {
		guarded, cancel := guard(ctx, coldPatience, &w.list.left, "messages are missing")
		defer cancel()
		group, running := errgroup.WithContext(guarded)
		taking, finish := context.WithCancel(running)
		defer finish()
		for range sharedConsumers {
			group.Go(func() error {
				return r.withClient(func(c *client.Client) error { return w.work(running, taking, c, finish) })
			})
		}
		return blame(guarded, group.Wait())
	})
	if err != nil {
		return err
	}
	r.result.Load = fmt.Sprintf("%d shared consumers take %s, and nack one message in %d", sharedConsumers, humanize.IBytes(uint64(r.History)), nackOneIn)
	r.result.add(p.figures(t, 1.5)...)
	r.result.add(plain("redelivered", 100*float64(w.redelivered.Load())/float64(t.Messages), "%"))
	return r.brokers[0].Ask(func(admin *client.Admin) error {
		stats, err := admin.GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: t.Name})
		if err != nil {
			return err
		}
		return checkDrained(stats, subscriptionName, t.Messages)
	})
}

// workers are consumers that give back a random part of the messages, once each.
type workers struct {
	topic       *past.Topic
	list        *checklist
	refused     []atomic.Bool
	redelivered atomic.Int64
}

// work consumes until taking ends, which finish brings about after the last message.
func (w *workers) work(ctx, taking context.Context, c *client.Client, finish func()) error {
	consumer, err := c.NewConsumer(ctx, w.topic.Name, client.ConsumerConfig{Subscription: subscriptionName, Type: client.Shared})
	if err != nil {
		return err
	}
	for d, err := range consumer.Messages(taking) {
		if err != nil && taking.Err() != nil && w.list.left.Load() == 0 {
			break
		}
		if err == nil {
			err = w.settle(consumer, d, finish)
		}
		if err != nil {
			return err
		}
	}
	return consumer.Close(ctx)
}

func (w *workers) settle(consumer *client.Consumer, d client.Delivery, finish func()) error {
	label, _ := load.Check(d.Value)
	if err := w.topic.Check(d.StoredMessage, int64(label.Sequence)); err != nil {
		return err
	}
	if refused := &w.refused[label.Sequence]; refused.Load() {
		w.redelivered.Add(1)
	} else if rand.N(nackOneIn) == 0 {
		refused.Store(true)
		return consumer.Nack(d)
	}
	complete, err := w.list.tick(d.ID, d.Value)
	if err == nil {
		err = consumer.Ack(d)
	}
	if complete {
		finish()
	}
	return err
}

// crowd starts all readers at once, each with its own connection. The stalled ones stay until the memory has been read.
func (r *coldRun) crowd(ctx context.Context) error {
	t := r.topics[0]
	before, err := r.chill(ctx)
	if err != nil {
		return err
	}
	// They connect one by one, since a client that has never reached a server soon gives up on a busy one.
	clients := make([]*client.Client, r.Readers)
	for i := range clients {
		if clients[i], err = r.newClient(); err != nil {
			return err
		}
		defer clients[i].Close()
		if _, err := clients[i].Admin().ListStores(ctx, &varvev1.ListStoresRequest{}); err != nil {
			return err
		}
	}
	var (
		stalled, moving = r.Readers / 2, r.Readers - r.Readers/2
		length          = min(crowdRange/past.MessageSize, t.Messages/2)
		done            = errors.New("the crowd is measured")
		arrived         = make(chan struct{}, r.Readers)
		start           = time.Now()
	)
	group, running := errgroup.WithContext(ctx)
	for i, c := range clients {
		first := rand.N(t.Messages - length)
		group.Go(func() error {
			if i%2 == 1 {
				return stall(running, c, t, first, arrived)
			}
			err := readRange(running, c, t, first, first+length-1)
			if err == nil {
				arrived <- struct{}{}
			}
			return err
		})
	}
	group.Go(func() error {
		for waiting, tick := r.Readers, time.Tick(5*time.Second); waiting > 0; {
			select {
			case <-arrived:
				waiting--
			case <-tick:
				used, _ := usageOf(r.brokers[0].PID()) // an error comes again below
				r.say("%d readers to go; %d MB fetched, peak %d MiB, broker CPU %.1f s", waiting, r.store.Traffic(before).Bytes/1e6, used.peak>>20, used.cpuSeconds)
			case <-running.Done():
				return context.Cause(running)
			}
		}
		seconds := time.Since(start).Seconds()
		if err := r.store.AwaitQuiet(running, quietTime); err != nil {
			return err
		}
		used, err := usageOf(r.brokers[0].PID())
		r.result.Load = fmt.Sprintf("%d readers stall, and %d each finish %s, at --memory %s", stalled, moving, humanize.IBytes(uint64(length*past.MessageSize)), humanize.IBytes(crowdMemory))
		r.result.add(
			atMost("memory", float64(used.peak)/crowdMemory, "× --memory", 1.25), plain("peak", float64(used.peak)/(1<<20), "MiB"),
			plain("time", seconds, "s"), plain("fetched", float64(r.store.Traffic(before).Bytes)/1e6, "MB"), plain("broker_cpu", used.cpuSeconds, "s"),
		)
		return cmp.Or(err, done)
	})
	if err := group.Wait(); !errors.Is(err, done) {
		return err
	}
	return nil
}

// stall takes one message of a range that runs to the topic's end, and then no more until ctx ends.
func stall(ctx context.Context, c *client.Client, t *past.Topic, first int64, arrived chan<- struct{}) error {
	from, _, _ := t.Locate(first)
	reader, err := c.NewReader(ctx, t.Name, client.ReaderConfig{From: client.AtID(from)})
	if err != nil {
		return err
	}
	defer reader.Close()
	m, err := reader.Next(ctx)
	if err == nil {
		err = t.Check(m, first)
	}
	if err == nil {
		arrived <- struct{}{}
		<-ctx.Done()
	}
	return err
}
