// Package bookie runs a storage node, which keeps the entries of ledgers on one disk
// and acknowledges each once it is synced. It knows nothing about topics.
//
// Most programs that embed Varve want package server, which starts this and the other roles.
package bookie

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/varve/varve/bookie/internal/node"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/metastore"
)

const (
	defaultMemory = 128 << 20
	minMemory     = 4 << 20
	minDiskLimit  = 4 << 20
)

// Config describes a bookie. Dir, Listener and Meta are required.
type Config struct {
	// Dir holds the bookie's identity and data. An empty or missing folder makes a new bookie.
	Dir string
	// JournalDir holds the journal. Default: a folder under Dir.
	JournalDir string
	// Listener is owned and closed by the bookie, also when Start fails.
	Listener net.Listener
	// Advertise is the HOST:PORT to register. Default: the listener's address.
	Advertise string
	// Meta must stay open until the bookie has stopped. A bookie stops, or does not start, if that is another
	// cluster's than its folder is, or has been rolled back to before a ledger that it holds: it would take its data for garbage.
	Meta *metastore.Store
	// Rack is the rack or zone, for placement.
	Rack string
	// DiskLimit bounds the size of the bookie's files, in bytes. Zero means no limit but the disk's.
	DiskLimit int64
	// Memory bounds the bookie's caches and buffers, in bytes. An entry too large for
	// them is taken all the same, alone. Most of it is outside Go's heap. Requests and answers
	// on their way through sockets are extra. Default: 128 MiB.
	Memory int64
	// Lease is how long the bookie stays registered after it was last heard of. Default: 4 s.
	Lease time.Duration
	// TLSCert, TLSKey and TLSCA name the PEM files of a node's certificate, and are read again when they change.
	// With them, only nodes get past the handshake. With or without, a caller must show the secret in Meta's cluster record.
	TLSCert, TLSKey, TLSCA string
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Bookie is a running storage node.
type Bookie struct {
	node *node.Node
	addr string
}

// Start returns once the bookie has replayed its journal, serves, and is registered.
// The context bounds only the start.
func Start(ctx context.Context, cfg Config) (*Bookie, error) {
	if cfg.Listener == nil {
		return nil, errors.New("a bookie needs a listener")
	}
	n, err := cfg.start(ctx)
	if err != nil {
		_ = cfg.Listener.Close()
		return nil, fmt.Errorf("cannot start the bookie: %w", err)
	}
	return &Bookie{node: n, addr: cfg.Advertise}, nil
}

func (c *Config) start(ctx context.Context) (*node.Node, error) {
	if err := c.complete(); err != nil {
		return nil, err
	}
	meta := (*etcd.Store)(c.Meta)
	cluster, err := meta.Cluster(ctx, c.Logger)
	if err != nil {
		return nil, err
	}
	return node.Start(ctx, node.Config{
		Dir: c.Dir, JournalDir: c.JournalDir, Listener: c.Listener, Advertise: c.Advertise, Meta: meta, ClusterID: cluster.GetId(), Rack: c.Rack,
		DiskLimit: c.DiskLimit, Memory: c.Memory, Lease: c.Lease, TLSCert: c.TLSCert, TLSKey: c.TLSKey, TLSCA: c.TLSCA, Logger: c.Logger,
	}, node.DefaultPace)
}

// complete checks the configuration, and fills in the defaults.
func (c *Config) complete() (err error) {
	c.Advertise = cmp.Or(c.Advertise, c.Listener.Addr().String())
	c.Memory = cmp.Or(c.Memory, defaultMemory)
	c.Lease = cmp.Or(c.Lease, etcd.DefaultLease)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	switch {
	case c.Dir == "":
		return errors.New("it needs a data folder: give --data")
	case c.Meta == nil:
		return errors.New("it needs a metadata store")
	case c.Memory < minMemory:
		return fmt.Errorf("%d bytes of memory are too few, for it needs 4 MiB: raise --memory", c.Memory)
	case c.DiskLimit != 0 && c.DiskLimit < minDiskLimit:
		return fmt.Errorf("a disk limit of %d bytes is too small: give --disk-limit 4MiB or more", c.DiskLimit)
	case c.Lease < 0:
		return fmt.Errorf("a lease of %v is impossible: give --lease a positive duration", c.Lease)
	}
	if c.Dir, err = filepath.Abs(c.Dir); err != nil {
		return err
	}
	if c.JournalDir, err = filepath.Abs(cmp.Or(c.JournalDir, c.Dir)); c.JournalDir == c.Dir {
		c.JournalDir = filepath.Join(c.Dir, "journal")
	}
	return err
}

// ID returns the id by which ensembles name the bookie. It is stored in its folders.
func (b *Bookie) ID() string { return b.node.ID() }

// Addr returns the address that the bookie has registered.
func (b *Bookie) Addr() string { return b.addr }

// Collectors returns the bookie's Prometheus metrics. Those of several bookies need a label to tell them apart.
func (b *Bookie) Collectors() []prometheus.Collector { return b.node.Collectors() }

// Done returns a channel that is closed once the bookie has stopped, by Close or by itself.
func (b *Bookie) Done() <-chan struct{} { return b.node.Done() }

// Err returns why the bookie stopped by itself, such as a failed sync. Otherwise it returns nil.
func (b *Bookie) Err() error { return b.node.Err() }

// Close deregisters the bookie, stops serving, and checkpoints. It may be called more than once.
func (b *Bookie) Close() error { return b.node.Close() }
