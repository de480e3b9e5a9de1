package pulsar

import (
	"context"
	"syscall"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/launch"
)

type cluster struct {
	*servers
	client pulsar.Client
	logs   []*topic
}

// Start starts the servers, and connects to the broker.
func (s *System) Start(ctx context.Context, g *launch.Group) (system.Cluster, error) {
	running, err := startServers(ctx, g, s.jars)
	if err != nil {
		return nil, err
	}
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: "pulsar://" + running.broker.addr, Logger: log.DefaultNopLogger()})
	if err != nil {
		return nil, err
	}
	return &cluster{servers: running, client: client}, nil
}

func (c *cluster) CreateLog(ctx context.Context, name string, partitions int) (system.Log, error) {
	if err := c.admin.create(ctx, name, partitions); err != nil {
		return nil, err
	}
	t := &topic{cluster: c, name: name, partitions: partitions}
	c.logs = append(c.logs, t)
	return t, t.load(ctx)
}

// Restart restarts only the bookies, which moves what is in their write caches to the disk.
// The broker loses its cache with the topics, and keeps the code that its JVM has compiled.
func (c *cluster) Restart(ctx context.Context) error {
	for _, t := range c.logs {
		if err := t.unload(ctx); err != nil {
			return err
		}
	}
	var stopping errgroup.Group
	for _, b := range c.bookies {
		stopping.Go(func() error { return b.End(ctx, syscall.SIGTERM) })
	}
	if err := stopping.Wait(); err != nil {
		return err
	}
	if err := c.startBookies(ctx); err != nil {
		return err
	}
	if err := c.awaitBookies(ctx); err != nil {
		return err
	}
	for _, t := range c.logs {
		if err := t.load(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) Close() { c.client.Close() }

type topic struct {
	cluster    *cluster
	name       string
	partitions int
	earlier    int64 // messages from before the last unload, which resets the broker's count
}

func (t *topic) ledgerEnds(ctx context.Context) (all []position, _ error) {
	for partition := range t.partitions {
		ends, err := t.cluster.admin.ledgerEnds(ctx, t.name, partition)
		if err != nil {
			return nil, err
		}
		all = append(all, ends...)
	}
	return all, nil
}

// load opens a ledger for each partition, which fails until the broker has heard of every bookie.
func (t *topic) load(ctx context.Context) error {
	return launch.Eventually(ctx, func(ctx context.Context) error {
		_, err := t.ledgerEnds(ctx)
		return err
	})
}

// unload first lets the slowest bookie catch up.
func (t *topic) unload(ctx context.Context) (err error) {
	if t.earlier, err = t.Stored(ctx); err != nil {
		return err
	}
	return t.cluster.admin.unload(ctx, t.name)
}

// Stored returns the broker's count, once every bookie has the last entry of every ledger.
func (t *topic) Stored(ctx context.Context) (int64, error) {
	ends, err := t.ledgerEnds(ctx)
	if err != nil {
		return 0, err
	}
	for _, b := range t.cluster.bookies {
		if err := launch.Eventually(ctx, func(ctx context.Context) error { return findEntries(ctx, b.addr, ends) }); err != nil {
			return 0, err
		}
	}
	n, err := t.cluster.admin.published(ctx, t.name)
	return t.earlier + n, err
}
