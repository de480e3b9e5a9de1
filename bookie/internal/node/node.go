// Package node makes a bookie of a store: it serves the protocol, admits and fences
// ledgers, collects garbage, and keeps the bookie's records in etcd.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	"github.com/varve/varve/bookie/internal/identity"
	"github.com/varve/varve/bookie/internal/store"
	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/lobby"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/tlsconf"
)

// deregisterTimeout is short, since the lease runs out by itself.
const deregisterTimeout = 2 * time.Second

// Config is bookie.Config, checked and with its defaults filled in.
type Config struct {
	Dir, JournalDir string
	Listener        net.Listener
	Advertise       string
	Meta            *etcd.Store
	ClusterID       string
	Rack            string
	DiskLimit       int64
	Memory          int64
	Lease           time.Duration

	TLSCert, TLSKey, TLSCA string

	Logger *slog.Logger
}

// Pace says how often a node does its background work.
type Pace struct {
	Collect time.Duration
	Report  time.Duration
	// The scrub first runs after ScrubDelay, and rests at least ScrubRest between passes.
	ScrubDelay, ScrubRest time.Duration
	ScrubRate             int // bytes a second
}

// DefaultPace is the pace of a bookie outside tests.
var DefaultPace = Pace{
	Collect:    4 * time.Second,
	Report:     2 * time.Second,
	ScrubDelay: 2 * time.Second,
	ScrubRest:  30 * time.Second,
	ScrubRate:  16 << 20,
}

// Node is a running bookie.
type Node struct {
	cfg      Config
	pace     Pace
	id       string
	log      *slog.Logger
	folders  *identity.Folders
	store    *store.Store
	ledgers  *ledgers
	waiting  *budget.Share // entries that wait for their ledger's admission
	doomed   doomed
	dropped  chan struct{} // wakes compaction
	peering  mesh.Peering
	server   *grpc.Server
	presence *etcd.Presence
	syncs    prometheus.Histogram

	ctx        context.Context // ends when the node is to stop
	stop       context.CancelCauseFunc
	adding     context.Context // ends later, once the node has deregistered
	stopAdding context.CancelFunc
	background sync.WaitGroup
	done       chan struct{}
	err        error
	closeErr   error
}

var errClosed = errors.New("the bookie was closed")

// Start starts a node. If it fails, the listener is left to the caller.
func Start(ctx context.Context, cfg Config, pace Pace) (*Node, error) {
	n := &Node{cfg: cfg, pace: pace, dropped: make(chan struct{}, 1), done: make(chan struct{}), syncs: newSyncs()}
	if err := n.open(ctx); err != nil {
		return nil, errors.Join(err, n.closeStorage())
	}
	n.ctx, n.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	n.adding, n.stopAdding = context.WithCancel(context.WithoutCancel(ctx))
	n.ledgers = &ledgers{node: n, records: map[int64]*record{}}
	n.waiting = budget.NewShare(cfg.Memory / 8)
	n.server = n.newServer()
	register(n.server, &service{Node: n})
	n.background.Go(func() {
		if err := n.server.Serve(lobby.Guard(cfg.Listener)); err != nil {
			n.stop(fmt.Errorf("cannot accept connections on %s: %w", cfg.Listener.Addr(), err))
		}
	})
	if err := etcd.Retry(ctx, n.log, func() error { return n.announce(ctx) }); err != nil {
		n.stop(err)
		return nil, errors.Join(err, n.shutDown())
	}
	n.background.Go(n.collectForever)
	n.background.Go(n.compactForever)
	n.background.Go(n.scrubForever)
	go n.supervise()
	return n, nil
}

func (n *Node) open(ctx context.Context) error {
	cfg, fsys := n.cfg, disk.From(ctx)
	source, err := tlsconf.LoadNode(tlsconf.Files{Cert: cfg.TLSCert, Key: cfg.TLSKey, CA: cfg.TLSCA})
	if err != nil {
		return err
	}
	cluster, err := n.awaitCluster(ctx)
	if err != nil {
		return err
	}
	if err := n.checkCluster(cluster, 0); err != nil {
		return err
	}
	n.folders, err = identity.Claim(identity.Request{
		FS: fsys, Dir: cfg.Dir, JournalDir: cfg.JournalDir, Cluster: cfg.ClusterID,
		Contents: []string{store.EntriesDir, store.IndexDir}, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	n.id = n.folders.ID
	n.log = cfg.Logger.With("bookie", n.id)
	// Read again under the lock: until then, another process may have taken entries of newer ledgers.
	if cluster, err = n.awaitCluster(ctx); err != nil {
		return err
	}
	n.store, err = store.Open(store.Options{
		FS: fsys, Dir: cfg.Dir, JournalDir: cfg.JournalDir, Bookie: n.id, New: n.folders.New, LastLedger: cluster.lastLedger,
		Memory: cfg.Memory - cfg.Memory/8, DiskLimit: cfg.DiskLimit, Logger: n.log,
		Committed: func(took time.Duration) { n.syncs.Observe(took.Seconds()) },
	})
	if err != nil {
		return err
	}
	if err := n.checkCluster(cluster, n.store.Highest()); err != nil {
		return err
	}
	if cluster.secret == "" {
		return errors.New("etcd holds no cluster's secret, so no broker could call: point --meta at the cluster's etcd")
	}
	n.peering = mesh.Peering{TLS: source.LogTo(n.log), Secret: cluster.secret}
	return n.folders.Establish()
}

func (n *Node) supervise() {
	defer close(n.done)
	select {
	case <-n.store.Failed():
		n.stop(fmt.Errorf("%w; check the disk, then start the bookie again", n.store.Err()))
	case <-n.ctx.Done():
	}
	if cause := context.Cause(n.ctx); !errors.Is(cause, errClosed) {
		n.err = cause
		n.log.Error("the bookie stops", "error", cause)
	}
	n.closeErr = n.shutDown()
}

func (n *Node) shutDown() error {
	if n.presence != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(n.ctx), deregisterTimeout)
		defer cancel()
		if err := n.presence.Close(ctx); err != nil {
			n.log.Warn("cannot deregister; the lease will run out instead", "error", err)
		}
	}
	n.stopAdding()
	n.server.Stop()
	n.background.Wait()
	return n.closeStorage()
}

func (n *Node) closeStorage() (err error) {
	if n.store != nil {
		err = n.store.Close()
	}
	if n.folders != nil {
		err = errors.Join(err, n.folders.Close())
	}
	return err
}

// ID returns the bookie's id.
func (n *Node) ID() string { return n.id }

// Done returns a channel that is closed once the node has stopped.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err returns why the node stopped by itself, if it has.
func (n *Node) Err() error {
	select {
	case <-n.done:
		return n.err
	default:
		return nil
	}
}

// Close stops the node, and may be called more than once.
func (n *Node) Close() error {
	n.stop(errClosed)
	<-n.done
	return n.closeErr
}

// rest waits for a time or for wake, which may be nil, and reports whether the node still runs.
func (n *Node) rest(d time.Duration, wake <-chan struct{}) bool {
	nap.Lightly(n.ctx, d, wake)
	return n.ctx.Err() == nil
}
