// Package offload reads the history that a cluster has moved to its stores, with no help from the cluster. Start with [OpenHistory].
package offload

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

var (
	// ErrNotFound is wrapped by errors that say an object is not in its store.
	ErrNotFound = objstore.ErrNotFound
	// ErrDamaged is wrapped by errors that say an object does not hold what was written to it.
	ErrDamaged = formats.ErrDamaged
	// ErrNewerFormat is wrapped by errors that say an object was written by a later version of Varve.
	ErrNewerFormat = formats.ErrNewer
	// ErrIncomplete is wrapped by the error that follows a partition's last known message while a store that may hold later ones cannot be reached.
	ErrIncomplete = errors.New("the history may be incomplete")
)

// HistoryConfig says what [OpenHistory] opens. Its zero value suits a store that one cluster uses.
type HistoryConfig struct {
	// Source is the cluster's id. Default: the only cluster in the store that has topics and was not taken over.
	Source string
	// Memory bounds the blocks that are cached and fetched ahead. Default: 128 MiB.
	Memory int64
	// Logger is told of messages that are passed over. Default: slog.Default().
	Logger *slog.Logger
}

// History reads what a cluster has offloaded, from its stores alone. It writes nothing,
// and the cluster may be running or gone. It is safe for concurrent use.
type History struct {
	finder *history.Finder
	cold   *objstore.ColdReader
	log    *slog.Logger

	mu      sync.Mutex
	catalog *history.Catalog
	topic   history.Topic // the last one looked up in it
}

// Source describes the cluster that a History reads.
type Source struct {
	ID, Name    string
	CatalogTime time.Time
	// Warnings name the stores that could not be reached, and the damaged catalogs that were passed over.
	Warnings []string
}

// Topic is a topic in a History.
type Topic struct {
	Name       string // tenant/namespace/name
	UID        string
	Partitions int
}

// OpenHistory finds a cluster's catalog in the store at one of these URLs, where a bucket's prefix and each parameter are optional:
//
//	file:///dir
//	s3://bucket/prefix?endpoint=URL&region=R&path-style=true
//	gs://bucket/prefix?endpoint=URL&anonymous=true
//	hdfs://namenode:port,namenode:port/dir?user=U
//
// Credentials come from the cloud's usual chain. It goes on to the cluster's other stores, and uses the
// newest catalog that it can read. If the store holds several clusters and cfg names none, the error lists them.
func OpenHistory(ctx context.Context, storeURL string, cfg HistoryConfig) (*History, error) {
	finder, err := history.NewFinder(ctx, storeURL)
	if err != nil {
		return nil, err
	}
	h := &History{finder: finder, cold: objstore.NewColdReader(cmp.Or(cfg.Memory, 128<<20)), log: cmp.Or(cfg.Logger, slog.Default())}
	if err := h.open(ctx, cfg.Source); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func (h *History) open(ctx context.Context, source string) error {
	clusters, err := h.finder.Clusters(ctx)
	if err != nil {
		return err
	}
	cluster, err := clusters.Choose(source, "")
	if err != nil {
		return err
	}
	h.catalog, err = h.finder.Newest(ctx, cluster.ID)
	return err
}

// Close ends all reads and closes the stores.
func (h *History) Close() error {
	h.cold.Close()
	return h.finder.Close()
}

func (h *History) current() *history.Catalog {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.catalog
}

// Source returns the cluster, as of the catalog in use.
func (h *History) Source() Source {
	c := h.current()
	return Source{
		ID: c.Header.GetCluster(), Name: c.Header.GetClusterName(), CatalogTime: time.Unix(0, c.Header.GetTime()), Warnings: slices.Clone(c.Warnings),
	}
}

// Topics returns the cluster's topics by name, without those that it has attached from another.
func (h *History) Topics(ctx context.Context) (topics []Topic, err error) {
	err = h.withCatalog(ctx, func(c *history.Catalog) error {
		topics = nil
		for item, err := range c.Items(ctx) {
			if err != nil {
				return err
			}
			if t := item.GetTopic(); t != nil && t.GetRecord().GetAttachment() == nil {
				topics = append(topics, topicOf(t))
			}
		}
		return nil
	})
	slices.SortFunc(topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics, err
}

// Topic returns the topic of a name, which may be a bare one.
func (h *History) Topic(ctx context.Context, name string) (topic Topic, err error) {
	err = h.withCatalog(ctx, func(c *history.Catalog) error {
		t, err := h.lookUp(ctx, c, name)
		topic = topicOf(t.CatalogTopic)
		return err
	})
	return topic, err
}

func topicOf(t *wire.CatalogTopic) Topic {
	return Topic{Name: t.GetName(), UID: t.GetRecord().GetUid(), Partitions: int(t.GetRecord().GetPartitions())}
}

// lookUp remembers its result, so that a topic's partitions share one pass through the catalog.
func (h *History) lookUp(ctx context.Context, c *history.Catalog, topic string) (history.Topic, error) {
	name, err := names.ParseTopic(topic)
	if err != nil {
		return history.Topic{}, err
	}
	h.mu.Lock()
	t, known := h.topic, c == h.catalog && h.topic.GetName() == name.String()
	h.mu.Unlock()
	if known {
		return t, nil
	}
	if t, err = c.Topic(ctx, name.String()); err != nil {
		return history.Topic{}, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if c == h.catalog {
		h.topic = t
	}
	return t, nil
}

// withCatalog calls use again whenever it misses an object and there is a newer catalog. A
// living cluster deletes catalogs, manifests and segments, but only once a newer catalog does without them.
func (h *History) withCatalog(ctx context.Context, use func(*history.Catalog) error) error {
	for c := h.current(); ; c = h.current() {
		err := use(c)
		if !errors.Is(err, ErrNotFound) && !errors.Is(err, history.ErrReplaced) {
			return err
		}
		newer, findErr := h.finder.Newest(ctx, c.Header.GetCluster())
		if findErr != nil || newer.Header.GetSequence() <= c.Header.GetSequence() {
			return errors.Join(err, findErr)
		}
		h.mu.Lock()
		if newer.Header.GetSequence() > h.catalog.Header.GetSequence() {
			h.catalog, h.topic = newer, history.Topic{}
		}
		h.mu.Unlock()
	}
}
