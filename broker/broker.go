// Package broker is the stateless serving layer. A broker owns partitions, writes their
// ledgers to bookies, offloads them to stores, and reads all tiers for its clients.
//
// Most programs that embed Varve want package server, which starts this and the other roles.
package broker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varve/varve/auth"
	"github.com/varve/varve/broker/internal/attach"
	"github.com/varve/varve/broker/internal/console"
	"github.com/varve/varve/broker/internal/geo"
	"github.com/varve/varve/broker/internal/grpcapi"
	"github.com/varve/varve/broker/internal/owner"
	"github.com/varve/varve/broker/internal/pace"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/permit"
	"github.com/varve/varve/broker/internal/pulsarapi"
	"github.com/varve/varve/broker/internal/reaper"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/subscription"
	"github.com/varve/varve/broker/internal/tailcache"
	"github.com/varve/varve/internal/access"
	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/metric"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/tlsconf"
	"github.com/varve/varve/metastore"
)

// concurrentSnapshots bounds the memory of cursor ledgers' snapshots, which may wait for no other kind of work.
const concurrentSnapshots = 16

// Config describes a broker. Listener and Meta are required.
type Config struct {
	// Listener takes gRPC connections. The broker closes it, also when Start fails.
	Listener net.Listener
	// Advertise is the HOST:PORT by which clients and other brokers reach it. Default: the listener's address.
	Advertise string
	// PulsarListener, if it is set, takes the connections of Pulsar's clients, which reach it
	// at PulsarAdvertise. Default: its address. The broker closes it, also when Start fails.
	PulsarListener  net.Listener
	PulsarAdvertise string

	// Meta must stay open until the broker has stopped.
	Meta *metastore.Store

	// Memory is what its queues and caches may hold together. Default: 640 MiB.
	Memory int64
	// MaxMessageSize limits a message's key, value and properties together. Default: 5 MiB.
	MaxMessageSize int64
	// Lease is how long the broker keeps its partitions after it falls silent. Default: 4 s.
	Lease time.Duration
	// RepairDelay is how long a bookie may be away before its data is copied anew. Default: 5 minutes.
	RepairDelay time.Duration
	// SingleCopy makes 1/1/1 the quorum where no policy sets one, in place of 3/3/2.
	SingleCopy bool
	// Store, if its Name is set, is added to the cluster unless it is there.
	Store Store

	// TLSCert and TLSKey name the PEM files with which the listener speaks TLS. TLSCA names the
	// CAs of the other nodes' and the clients' certificates. All are read again when they change.
	TLSCert, TLSKey, TLSCA string
	// Authenticators are asked in turn for a caller's role. With none, any caller may do anything.
	Authenticators []auth.Authenticator
	// Authorizer decides what a role may do. Default: an auth.ACL without superusers.
	Authorizer auth.Authorizer

	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Store is a store that a broker brings along.
type Store struct {
	// Name and URL are as in `varve store add`.
	Name, URL string
	// Movable says that the store is a folder that may have been moved since the last start, contents and all.
	Movable bool
}

// Broker is a running broker.
type Broker struct {
	env           *partition.Env
	table         *owner.Table
	repairs       *ledger.Repairs
	rest, console http.Handler
	self          owner.Self
	closers       []func() error // in the order of starting
	close         sync.Once
	done          chan struct{}
	err           error // set before done is closed
}

// Start returns once the broker serves.
func Start(ctx context.Context, cfg Config) (*Broker, error) {
	if cfg.Listener == nil {
		return nil, errors.New("a broker needs a listener")
	}
	b := &Broker{self: owner.Self{Address: cmp.Or(cfg.Advertise, cfg.Listener.Addr().String()), PulsarURL: pulsarURL(cfg)}, done: make(chan struct{})}
	if err := b.start(ctx, cfg); err != nil {
		defer cfg.Listener.Close() //nolint:errcheck // it is closed already if serving had begun
		if cfg.PulsarListener != nil {
			defer cfg.PulsarListener.Close()
		}
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Broker) start(ctx context.Context, cfg Config) (err error) {
	switch {
	case cfg.Meta == nil:
		return errors.New("a broker needs a metadata store")
	case cfg.Memory < 0 || cfg.Lease < 0 || cfg.RepairDelay < 0:
		return errors.New("--memory, --lease and --repair-delay cannot be negative")
	}
	if err := entry.CheckMessageLimit(cfg.MaxMessageSize); err != nil {
		return err
	}
	meta, log := (*etcd.Store)(cfg.Meta), cmp.Or(cfg.Logger, slog.Default())
	cluster, err := meta.Cluster(ctx, log)
	if err != nil {
		return err
	}
	shares := budget.ForBroker(cmp.Or(cfg.Memory, budget.Usable(budget.Default)))
	env := &partition.Env{
		ClusterID: cluster.GetId(), MaxMessageSize: int(cmp.Or(cfg.MaxMessageSize, 5<<20)),
		Lease: cmp.Or(cfg.Lease, etcd.DefaultLease), Meta: meta, Logger: log,
		Cache: tailcache.New(shares.TailCache, shares.Reread), Cold: objstore.NewColdReader(shares.ColdCache / 8 * 7),
		Manifests: partition.NewManifests(shares.ColdCache / 8),
		Publish:   budget.NewShare(shares.Publish), Read: budget.NewShare(shares.Read), Transfers: partition.NewTransfers(shares.Background),
	}
	env.Subscriptions = &subscription.Env{Read: env.Read, Limit: shares.Tracking, MaxMessageSize: env.MaxMessageSize, Go: env.Jobs.Go}
	env.Snapshots = semaphore.NewWeighted(concurrentSnapshots)
	env.Totals.Publishes = metric.Latency("publish_duration_seconds", "From an entry's sending to the bookies until its acknowledgement.")
	b.env = env
	b.onClose(env.Cold.Close)

	if b.self.Peering, err = peering(cfg, cluster.GetSecret(), log); err != nil {
		return err
	}
	defaultQuorum := quorum.Quorum{E: 3, W: 3, A: 2}
	if cfg.SingleCopy {
		defaultQuorum = quorum.Quorum{E: 1, W: 1, A: 1}
	}
	if env.Registry, err = patiently(ctx, env, func() (*registry.Registry, error) { return registry.Open(ctx, meta, cluster.GetId(), defaultQuorum) }); err != nil {
		return err
	}
	b.closers = append(b.closers, env.Registry.Close)
	if s := cfg.Store; s.Name != "" {
		if err := etcd.Retry(ctx, env.Logger, func() error { return env.Registry.EnsureStore(ctx, s.Name, s.URL, s.Movable) }); err != nil {
			return err
		}
	}
	ledgers := ledger.Config{
		Meta: meta, Peering: b.self.Peering, RepairDelay: cmp.Or(cfg.RepairDelay, 5*time.Minute), Dispensable: env.Dispensable, Logger: env.Logger,
	}
	if env.Ledgers, err = patiently(ctx, env, func() (*ledger.Client, error) { return ledger.NewClient(ctx, ledgers) }); err != nil {
		return err
	}
	b.onClose(env.Ledgers.Close)
	if env.Pacer, err = patiently(ctx, env, func() (*pace.Pacer, error) { return pace.Open(ctx, meta, env.Registry, b.self.Address, shares.Held) }); err != nil {
		return err
	}
	b.onClose(env.Pacer.Close)
	env.Replication = geo.Start(env.Registry, shares.Remote, env.Logger)
	b.onClose(env.Replication.Close)
	sources := attach.NewSources(env)
	env.Upstream = sources.Partition
	b.onClose(sources.Close)
	table, err := patiently(ctx, env, func() (*owner.Table, error) { return owner.Start(ctx, env, b.self) })
	if err != nil {
		return err
	}
	b.table = table
	env.Pacer.Tell(table.Lease)
	desk := permit.Desk{Gate: access.NewGate(cfg.Authenticators, cfg.Authorizer, env.Registry), Registry: env.Registry}
	audit := permit.NewAudit(log)
	api := grpcapi.New(env, table, b.self.Peering, desk, audit)
	// Dead letters and checks of a store reach other brokers through the gRPC API, whichever front end has caused them.
	env.Subscriptions.DeadLetter, env.Registry.EveryBroker = api.DeadLetter, api.EveryBroker
	b.serve(api, desk, audit, cfg)
	b.onClose(reaper.Start(env, table.Lease).Stop)
	b.repairs, err = patiently(ctx, env, func() (*ledger.Repairs, error) { return env.Ledgers.StartRepairs(ctx, table.Lease) })
	if err == nil {
		b.onClose(b.repairs.Stop)
	}
	return err
}

// patiently starts a part that needs etcd, which may go away at any moment of a start.
func patiently[Part any](ctx context.Context, env *partition.Env, start func() (Part, error)) (part Part, err error) {
	err = etcd.Retry(ctx, env.Logger, func() (err error) {
		part, err = start()
		return err
	})
	return part, err
}

func peering(cfg Config, secret string, log *slog.Logger) (mesh.Peering, error) {
	source, err := tlsconf.Load(tlsconf.Files{Cert: cfg.TLSCert, Key: cfg.TLSKey, CA: cfg.TLSCA})
	if err != nil {
		return mesh.Peering{}, err
	}
	if source != nil && cfg.TLSCert == "" {
		return mesh.Peering{}, errors.New("a CA is of no use to a broker without a certificate: give --tls-cert and --tls-key too")
	}
	return mesh.Peering{TLS: source.LogTo(log), Secret: secret}, nil
}

func pulsarURL(cfg Config) string {
	if cfg.PulsarListener == nil {
		return ""
	}
	address := cmp.Or(cfg.PulsarAdvertise, cfg.PulsarListener.Addr().String())
	if cfg.TLSCert != "" {
		return "pulsar+ssl://" + address
	}
	return "pulsar://" + address
}

func (b *Broker) serve(api *grpcapi.Server, desk permit.Desk, audit *permit.Audit, cfg Config) {
	go func() {
		defer close(b.done)
		b.err = api.Serve(cfg.Listener)
	}()
	if cfg.PulsarListener != nil {
		pulsar := pulsarapi.Config{Listener: cfg.PulsarListener, URL: b.self.PulsarURL, TLS: b.self.Peering.TLS, Desk: desk, Audit: audit}
		b.onClose(pulsarapi.Start(b.env, b.table, pulsar).Stop)
	}
	b.rest, b.console = b.newREST(api, desk.Gate), console.New(console.Config{Conn: api.Local(), AsSender: grpcapi.AsSender, Gate: desk.Gate})
	// Partitions close while the API still runs, so that producers get their last receipts.
	b.onClose(func() {
		api.Retire()
		if err := b.table.Close(); err != nil {
			b.env.Logger.Warn("the partitions stay taken until the lease runs out", "cause", err)
		}
		api.Stop()
		<-b.done
	})
}

func (b *Broker) onClose(f func()) {
	b.closers = append(b.closers, func() error {
		f()
		return nil
	})
}

// Addr returns the address that the broker advertises.
func (b *Broker) Addr() string { return b.self.Address }

// PulsarURL returns the service URL for Pulsar's clients, or "" without that listener.
func (b *Broker) PulsarURL() string { return b.self.PulsarURL }

// Done returns a channel that is closed once the broker takes no more connections.
func (b *Broker) Done() <-chan struct{} { return b.done }

// Err returns why the broker stopped by itself, or nil.
func (b *Broker) Err() error {
	select {
	case <-b.done:
		return b.err
	default:
		return nil
	}
}

// Close closes the open ledgers, hands the partitions over and stops the broker.
func (b *Broker) Close() (err error) {
	b.close.Do(func() {
		for _, closer := range slices.Backward(b.closers) {
			err = errors.Join(err, closer())
		}
	})
	return err
}
