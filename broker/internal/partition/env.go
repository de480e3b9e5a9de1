package partition

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/varve/varve/broker/internal/geo"
	"github.com/varve/varve/broker/internal/pace"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/subscription"
	"github.com/varve/varve/broker/internal/tailcache"
	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// Env is what all of a broker's logs share.
type Env struct {
	ClusterID      string
	MaxMessageSize int

	Meta      *etcd.Store
	Registry  *registry.Registry
	Ledgers   *ledger.Client
	Cache     *tailcache.Cache
	Cold      *objstore.ColdReader
	Manifests *Manifests
	Logger    *slog.Logger

	Publish, Read *budget.Share
	Pacer         *pace.Pacer
	Transfers     *Transfers
	Subscriptions *subscription.Env
	Replication   *geo.Env
	Totals        Totals

	// Upstream returns what an attached partition's source has in stores, under this cluster's names for them.
	// The result must not be changed, and is the same pointer for as long as there is no news.
	Upstream func(ctx context.Context, topic registry.Topic, partition int) (*wire.ArchivedPartition, error)

	// Snapshots limits how many are being written, and so their memory.
	Snapshots *semaphore.Weighted

	Lease time.Duration
	// LeaseHeld reports whether the broker's lease cannot have run out.
	LeaseHeld func() bool
	// Jobs is the background work of all logs, those that have ended too.
	Jobs Jobs

	saving atomic.Int64 // the logs with changes of cursors to save
}

// Totals counts the work of all of a broker's logs.
type Totals struct {
	Messages, Bytes atomic.Int64 // acknowledged
	Reads           TierCounts
	// Publishes is told the seconds from each entry's framing to its acknowledgement.
	Publishes                       prometheus.Histogram
	OffloadedBytes, OffloadFailures atomic.Int64
}
