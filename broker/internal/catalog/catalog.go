// Package catalog keeps a snapshot of etcd in every writable store, from which a cluster can be rebuilt.
//
// A catalog is written in these steps, for each store on its own:
//
//  1. List the store's catalogs. One beyond CatalogRecord.reserved shows that etcd was rolled back.
//  2. Reserve a sequence: the revision of etcd that the catalog will show.
//  3. Write the catalog under a new name, and read it back.
//  4. Raise CatalogRecord.revision, unless anyone has reserved since.
//  5. Delete the catalogs listed in step 1, but for the one that was current.
//
// So a higher sequence always shows a later state, and a broker that wakes from a long stall can
// only add a catalog that nobody prefers, or delete some that are outdated. The election only saves work.
package catalog

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

const (
	// Catalogs are recordPause apart for each record in them, within these bounds.
	shortestPause = time.Second
	longestPause  = 30 * time.Second
	recordPause   = 100 * time.Microsecond
	// credit is how much of the pauses a quiet time makes up for, so that the few changes of one command do not wait for each other.
	credit = 2 * shortestPause
	// lastRetry is the longest pause after failures.
	lastRetry = 4 * time.Second
	// counterJump is a rise of the ledger counter that calls for a catalog by itself. A restore resumes far further on.
	counterJump = 1 << 24
)

// Config is what a broker lends to the work.
type Config struct {
	ClusterID string
	Meta      *etcd.Store
	Registry  *registry.Registry
	Logger    *slog.Logger
}

// Keep keeps the catalogs current until ctx ends. It begins with one for each store, since it cannot tell what it has missed.
func Keep(ctx context.Context, cfg Config) {
	news := &news{}
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		for news.watch(ctx, cfg.Meta); nap.For(ctx, shortestPause) == nil; {
			news.watch(ctx, cfg.Meta)
		}
	})
	cfg.Registry.EachStore(ctx, func(ctx context.Context, name string, rec *wire.StoreRecord) {
		if !rec.GetReadOnly() && !rec.GetRemoving() {
			(&writer{Config: cfg, name: name}).run(ctx, news)
		}
	})
}

// run writes a catalog whenever there is news.
func (w *writer) run(ctx context.Context, news *news) {
	var (
		shown etcd.Revision
		next  time.Time
		retry time.Duration
	)
	for news.await(ctx, shown) && nap.For(ctx, max(time.Until(next), retry)) == nil {
		done, err := w.write(ctx)
		if earliest := time.Now().Add(-credit); next.Before(earliest) {
			next = earliest
		}
		next = next.Add(min(max(time.Duration(done.records)*recordPause, shortestPause), longestPause))
		switch {
		case err == nil:
			shown, retry = done.revision, 0
		case ctx.Err() != nil:
		case errors.Is(err, etcd.ErrConflict), errors.Is(err, etcd.ErrUnavailable):
			retry = 0
		default:
			if retry < lastRetry { // later failures are only kept in the record
				w.Logger.Warn("cannot write a catalog, and will keep trying; until then ledgers stay on bookies, and objects in the store", "store", w.name, "cause", err)
			}
			retry = min(max(2*retry, shortestPause/2), lastRetry)
			w.report(ctx, err)
		}
	}
}

// news is the revision of the latest change that a catalog must show.
type news struct {
	mu      sync.Mutex
	latest  etcd.Revision
	changed nap.Change
}

func (n *news) raise(to etcd.Revision) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.latest = max(n.latest, to)
	n.changed.Announce()
}

// await reports whether a change after a revision came before ctx ended.
func (n *news) await(ctx context.Context, after etcd.Revision) bool {
	for {
		n.mu.Lock()
		latest, changed := n.latest, n.changed.Next()
		n.mu.Unlock()
		if latest > after {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// watch takes all so far as news, and then follows etcd for as long as it can.
func (n *news) watch(ctx context.Context, meta *etcd.Store) {
	now, err := meta.Now(ctx)
	if err != nil {
		return
	}
	var counter wire.LedgerCounter
	if _, err := now.Get(ctx, wire.LedgerCounterKey, &counter); errors.Is(err, etcd.ErrUnavailable) {
		return
	}
	n.raise(now.Revision())
	noted := counter.GetLast()
	for c := range now.Changes(ctx) {
		if c.Key == wire.LedgerCounterKey && c.Decode(&counter) == nil && counter.GetLast()-noted >= counterJump {
			noted = counter.GetLast()
			n.raise(c.Revision)
		} else if matters(c) {
			n.raise(c.Revision)
		}
	}
}

func matters(c etcd.Change) bool {
	switch kind, _, _ := strings.Cut(c.Key, "/"); kind + "/" {
	case wire.SpanPrefix:
		var span wire.SpanRecord
		return c.Deleted || c.Decode(&span) != nil || span.GetSegment() != nil
	case wire.GarbagePrefix:
		return !c.Deleted
	case wire.TenantPrefix, wire.NamespacePrefix, wire.GrantPrefix, wire.PolicyPrefix, wire.StorePrefix, wire.RemotePrefix,
		wire.TopicPrefix, wire.SchemaPrefix, wire.TrimPrefix, wire.CheckpointPrefix:
		return true
	}
	return c.Key == wire.ClusterKey
}
