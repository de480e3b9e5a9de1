package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/bench/bucket"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/past"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	storeLatency = 50 * time.Millisecond
	storeRate    = 50e6
	// coldPatience is long, so that a slow cluster gives a figure and not an error.
	coldPatience = 2 * launch.Grace
	// workLimit bounds one work, with its setting up.
	workLimit = 30 * time.Minute
	// quietTime without a GET says that a broker has stopped fetching.
	quietTime = 4 * storeLatency
	// etcdRoot is what a cluster's keys begin with.
	etcdRoot = "/varve/"
)

// ColdConfig says what [Cold] runs.
type ColdConfig struct {
	OwnCluster
	// Works are some of "reader", "shared", "seek", "crowd" and "ledgers". Default: all.
	Works []string
	// History is the bytes of payload that reader, shared and crowd find in the store. Default: 2 GiB.
	History int64
	// Segments is how many seek searches. Default: 1,000.
	Segments int
	// Readers is the size of the crowd. Default: 500.
	Readers int
	// Ledgers is the length of the long partition. Default: 100,000.
	Ledgers int
	// Rounds is how often each kind of seek, roll and take-over is measured. Default: 5.
	Rounds int
}

// coldWork is a part of [Cold], with a cluster and a store to itself.
type coldWork struct {
	name    string
	brokers int
	flags   []string
	history func(ColdConfig) []*past.Topic
	measure func(*coldRun, context.Context) error
}

var coldWorks = []coldWork{
	{"reader", 1, nil, bulkHistory, (*coldRun).reader},
	{"shared", 1, nil, bulkHistory, (*coldRun).shared},
	{"seek", 1, nil, seekHistory, (*coldRun).seek},
	{"crowd", 1, []string{"--memory", fmt.Sprint(crowdMemory)}, bulkHistory, (*coldRun).crowd},
	{"ledgers", 2, nil, ledgersHistory, (*coldRun).ledgers},
}

// Validate returns an error if a setting is out of range.
func (cfg ColdConfig) Validate() error {
	for _, name := range cfg.Works {
		if !slices.ContainsFunc(coldWorks, func(w coldWork) bool { return w.name == name }) {
			return fmt.Errorf("unknown work %q: give --cold all, or some of reader, shared, seek, crowd and ledgers", name)
		}
	}
	return cmp.Or(
		within("--history", cfg.History, 1<<20, 64<<30),
		within("--segments", cfg.Segments, 1, 50_000),
		within("--readers", cfg.Readers, 2, 2000),
		within("--ledgers", cfg.Ledgers, fewLedgers, 1_000_000),
		within("--rounds", cfg.Rounds, 1, maxRounds),
	)
}

// Cold measures how history is read from an S3 store that takes 50 ms to answer and gives a
// connection 50 MB/s. It serves that store itself, and starts a cluster for each work. A message
// that is wrong, lost or out of order is an error.
func Cold(ctx context.Context, cfg ColdConfig) (ColdReport, error) {
	if err := cfg.Validate(); err != nil {
		return ColdReport{}, err
	}
	cfg.History, cfg.Segments, cfg.Readers = cmp.Or(cfg.History, 2<<30), cmp.Or(cfg.Segments, 1000), cmp.Or(cfg.Readers, 500)
	cfg.Ledgers, cfg.Rounds = cmp.Or(cfg.Ledgers, 100_000), cmp.Or(cfg.Rounds, 5)
	report := ColdReport{Latency: millis(storeLatency), MBPerSecond: storeRate / 1e6}
	for _, w := range coldWorks {
		if len(cfg.Works) > 0 && !slices.Contains(cfg.Works, w.name) {
			continue
		}
		r := coldRun{ColdConfig: cfg, work: w, topics: w.history(cfg), result: ColdResult{Work: w.name}}
		limited, cancel := context.WithTimeoutCause(ctx, workLimit, fmt.Errorf("it is not done after %v", workLimit))
		err := launch.Run(limited, cfg.Dir, r.run)
		cancel()
		if err != nil {
			return ColdReport{}, fmt.Errorf("%s: %w", w.name, err)
		}
		report.Results = append(report.Results, r.result)
	}
	report.Met = !slices.ContainsFunc(report.Results, func(r ColdResult) bool {
		return slices.ContainsFunc(r.Figures, func(f Figure) bool { return !f.Met })
	})
	return report, nil
}

// coldRun is one work on its cluster.
type coldRun struct {
	ColdConfig
	work    coldWork
	topics  []*past.Topic
	store   *bucket.Bucket
	brokers launch.Cluster
	etcd    *clientv3.Client
	result  ColdResult
}

func (r *coldRun) say(format string, args ...any) {
	progress(r.Progress, r.work.name+": "+format, args...)
}

func (r *coldRun) run(ctx context.Context, g *launch.Group) (err error) {
	if r.store, err = bucket.Start(g.Path("bucket"), past.Folder); err != nil {
		return err
	}
	defer r.store.Close()
	r.say("writing the history")
	if err := past.Write(ctx, r.store, r.topics...); err != nil {
		return err
	}
	g.Env = bucket.Env
	if r.brokers, err = g.StartCluster(ctx, r.Program, r.work.brokers, r.work.flags...); err != nil {
		return err
	}
	if r.etcd, err = clientv3.New(clientv3.Config{Endpoints: []string{r.brokers[0].Meta}, Logger: zap.NewNop()}); err != nil {
		return err
	}
	defer r.etcd.Close()
	r.say("restoring it")
	if err := r.withClient(func(c *client.Client) error { return r.restore(ctx, c.Admin()) }); err != nil {
		return err
	}
	r.store.SetShape(bucket.Shape{Latency: storeLatency, Rate: storeRate})
	r.say("measuring")
	return r.work.measure(r, ctx)
}

// newClient returns a client with connections of its own.
func (r *coldRun) newClient() (*client.Client, error) {
	return client.New(client.Config{Servers: r.brokers.Addrs(), Timeout: coldPatience})
}

func (r *coldRun) withClient(use func(*client.Client) error) error {
	c, err := r.newClient()
	if err != nil {
		return err
	}
	defer c.Close()
	return use(c)
}

func (r *coldRun) restore(ctx context.Context, admin *client.Admin) error {
	for _, err := range admin.RestoreCluster(ctx, &varvev1.RestoreClusterRequest{Url: r.store.URL(), TakeOver: true}) {
		if err != nil {
			return fmt.Errorf("cannot restore the history: %w", err)
		}
	}
	for _, t := range r.topics {
		stats, err := admin.GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: t.Name})
		if err != nil {
			return err
		}
		if held, _ := totals(stats); held != t.Messages {
			return fmt.Errorf("topic %s holds %d messages, and %d were in the store", t.Name, held, t.Messages)
		}
		if err := r.awaitFolded(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

// awaitFolded waits until too few of a topic's records are in etcd to fill a manifest, or until they stay as they are.
func (r *coldRun) awaitFolded(ctx context.Context, t *past.Topic) error {
	const patience = 30 * time.Second
	for before, changed := int64(0), time.Now(); time.Since(changed) < patience; {
		now, err := r.spans(ctx, t)
		if err != nil || now < archive.ManifestLedgers {
			return err
		}
		if now != before {
			before, changed = now, time.Now()
		}
		if err := nap.For(ctx, 250*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// spans counts the records of a topic's ledgers and manifests in etcd.
func (r *coldRun) spans(ctx context.Context, t *past.Topic) (int64, error) {
	resp, err := r.etcd.Get(ctx, etcdRoot+wire.PartitionKey(wire.SpanPrefix, t.UID, 0), clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	if resp.Count == 0 {
		return 0, errors.New("etcd has no record of the topic's ledgers")
	}
	return resp.Count, nil
}

// chill replaces the one broker with a new process, whose caches are empty. It returns what has been fetched until then.
func (r *coldRun) chill(ctx context.Context) (bucket.Traffic, error) {
	if err := r.brokers[0].End(ctx, syscall.SIGTERM); err != nil {
		return bucket.Traffic{}, err
	}
	before := r.store.Traffic(bucket.Traffic{})
	if err := r.brokers[0].Start(ctx); err != nil {
		return bucket.Traffic{}, err
	}
	return before, r.brokers.AwaitWhole(ctx)
}

// readRange checks that a reader gets the messages from first to last, and no other.
func readRange(ctx context.Context, c *client.Client, t *past.Topic, first, last int64) error {
	from, _, _ := t.Locate(first)
	until, _, _ := t.Locate(last)
	reader, err := c.NewReader(ctx, t.Name, client.ReaderConfig{From: client.AtID(from), Until: client.AtID(until)})
	if err != nil {
		return err
	}
	defer reader.Close()
	next := first
	for m, err := range reader.Messages(ctx) {
		if err == nil {
			err = t.Check(m, next)
		}
		if err != nil {
			return err
		}
		next++
	}
	if next != last+1 {
		return fmt.Errorf("a reader of messages %d to %d of topic %s got %d of them", first, last, t.Name, next-first)
	}
	return nil
}
