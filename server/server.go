// Package server runs any mix of Varve's roles in one process. It is what `varve serve`
// and `varve standalone` call, and what a program that embeds Varve calls too.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/varve/varve/bookie"
	"github.com/varve/varve/broker"
	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/metastore"
)

// Server is the running roles of a process.
type Server struct {
	cfg Config
	security
	metrics *prometheus.Registry
	ready   atomic.Bool
	// broker is nil until that serves.
	broker atomic.Pointer[broker.Broker]

	addr, httpAddr, metaAddr string
	pulsarURL                string
	bookieAddrs              []string

	closers  []func() error // in the order of starting
	close    sync.Once
	closeErr error
	watchers sync.WaitGroup
	ctx      context.Context // ends when a role fails or Close begins
	fail     context.CancelCauseFunc
}

// layout is what differs between a plain process and a standalone.
type layout struct {
	bookies    int
	standalone bool
	// private keeps the bookies on free loopback ports without TLS, where the cluster's secret alone closes them.
	private bool
	store   broker.Store
}

var errClosed = errors.New("closed")

// Start starts a process's roles, and returns once they are ready. While etcd cannot be reached it waits, until ctx ends.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	return start(ctx, cfg, layout{bookies: 1})
}

func start(ctx context.Context, cfg Config, lay layout) (*Server, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	sec, err := cfg.secure(ctx, lay)
	if err != nil {
		return nil, err
	}
	s := &Server{cfg: cfg, security: sec, metrics: prometheus.NewRegistry()}
	s.ctx, s.fail = context.WithCancelCause(context.Background())
	if err := s.startRoles(ctx, lay); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.ready.Store(true)
	return s, nil
}

func (s *Server) startRoles(ctx context.Context, lay layout) error {
	cfg := &s.cfg
	if cfg.has(Meta) || cfg.has(Bookie) {
		release, err := claimFolder(cfg.Data)
		if err != nil {
			return err
		}
		s.onClose(release)
	}
	var web, front, pulsar, back net.Listener
	for _, l := range []struct {
		into       *net.Listener
		addr, flag string
	}{
		{&front, cfg.Listen, "--listen"}, {&pulsar, cfg.PulsarListen, "--pulsar-listen"},
		{&back, cfg.BookieListen, "--bookie-listen"}, {&web, cfg.HTTPListen, "--http-listen"},
	} {
		if l.addr != "" {
			var err error
			if *l.into, err = s.listen(l.addr, l.flag); err != nil {
				return err
			}
		}
	}
	if web != nil {
		s.serveHTTP(web)
	}
	meta, err := s.join(ctx)
	if err != nil {
		return err
	}
	brokerMemory, bookieMemory := budget.Split(cfg.Memory, cfg.has(Broker), cfg.has(Bookie))
	if cfg.has(Bookie) {
		base := bookie.Config{Listener: back, Meta: meta, Memory: bookieMemory}
		if err := s.startBookies(ctx, base, lay); err != nil {
			return err
		}
	}
	if !cfg.has(Broker) {
		return nil
	}
	var pulsarAddr string
	if pulsar != nil {
		pulsarAddr = advertised(cmp.Or(cfg.Advertise, hostOf(cfg.PulsarListen)), pulsar)
	}
	return s.startBroker(ctx, broker.Config{
		PulsarListener: pulsar, PulsarAdvertise: pulsarAddr,
		Listener: front, Advertise: advertised(cmp.Or(cfg.Advertise, hostOf(cfg.Listen)), front), Meta: meta,
		Memory: brokerMemory, MaxMessageSize: cfg.MaxMessageSize, Lease: cfg.Lease, RepairDelay: cfg.RepairDelay,
		SingleCopy: lay.standalone && lay.bookies < 3, Store: lay.store, Logger: cfg.Logger,
		TLSCert: cfg.TLSCert, TLSKey: cfg.TLSKey, TLSCA: cfg.TLSCA, Authenticators: s.authenticators, Authorizer: s.authorizer,
	})
}

// listen opens a listener that Close closes, if its role has not.
func (s *Server) listen(addr, flag string) (net.Listener, error) {
	l, err := rpc.Listen(addr, flag)
	if err != nil {
		return nil, err
	}
	s.onClose(func() error {
		if err := l.Close(); !errors.Is(err, net.ErrClosed) {
			return err
		}
		return nil
	})
	return l, nil
}

// join makes the process one of its cluster, for as long as it can read the cluster's metadata.
func (s *Server) join(ctx context.Context) (*metastore.Store, error) {
	meta, err := s.startMeta(ctx)
	if err != nil {
		return nil, err
	}
	err = meta.Join(ctx, s.cfg.Cluster, s.cfg.Logger)
	if outdated := meta.Outdated(); s.cfg.has(Bookie) || s.cfg.has(Broker) {
		s.watch("the process", outdated.Done(), func() error { return context.Cause(outdated) })
	} else if errors.Is(err, formats.ErrNewer) {
		err = nil // etcd serves any format, and the others need it
	}
	return (*metastore.Store)(meta), err
}

// startMeta starts the meta role, if there is one, and connects to the cluster's etcd.
func (s *Server) startMeta(ctx context.Context) (meta *etcd.Store, err error) {
	cfg := &s.cfg
	var member *embedded.Member
	if cfg.has(Meta) {
		member, err = embedded.Start(ctx, cfg.member(s.node))
		if err != nil {
			return nil, err
		}
		s.metaAddr = member.Addr()
		s.onClose(func() error { member.Close(); return nil })
		s.watch("etcd", member.Stopped(), func() error { return errors.New("see the log") })
	}
	switch {
	case len(cfg.Meta) > 0:
		meta, err = etcd.DialTLS(cfg.Meta, s.metaTLS)
	case member != nil:
		meta = member.Connect()
	default:
		meta, err = etcd.DialTLS([]string{loopback + ":2379"}, s.metaTLS)
	}
	if err == nil {
		s.onClose(meta.Close)
	}
	return meta, err
}

func (s *Server) startBookies(ctx context.Context, base bookie.Config, lay layout) (err error) {
	cfg := &s.cfg
	base.Memory /= int64(lay.bookies)
	base.Rack, base.DiskLimit, base.Lease, base.Logger = cfg.Rack, cfg.DiskLimit, cfg.Lease, cfg.Logger
	if !lay.private {
		base.TLSCert, base.TLSKey, base.TLSCA = s.node.Cert, s.node.Key, s.node.CA
	}
	for i := range lay.bookies {
		bc, folder := base, bookieFolder(i)
		bc.Dir, bc.JournalDir = filepath.Join(cfg.Data, folder), cfg.Journal
		if i > 0 {
			if bc.Listener, err = s.listen(net.JoinHostPort(hostOf(cfg.BookieListen), "0"), "--bookie-listen"); err != nil {
				return err
			}
		}
		bc.Advertise = advertised(cfg.bookieHost(lay), bc.Listener)
		if lay.standalone && cfg.Journal != "" {
			bc.JournalDir = filepath.Join(cfg.Journal, folder)
		}
		b, err := bookie.Start(ctx, bc)
		if err != nil {
			return err
		}
		s.bookieAddrs = append(s.bookieAddrs, b.Addr())
		prometheus.WrapRegistererWith(prometheus.Labels{"bookie": b.ID()}, s.metrics).MustRegister(b.Collectors()...)
		s.onClose(b.Close)
		s.watch("the bookie in "+bc.Dir, b.Done(), b.Err)
	}
	return nil
}

func (s *Server) startBroker(ctx context.Context, cfg broker.Config) error {
	b, err := broker.Start(ctx, cfg)
	if err != nil {
		return err
	}
	s.addr, s.pulsarURL = b.Addr(), b.PulsarURL()
	s.metrics.MustRegister(b.Collectors()...)
	s.broker.Store(b)
	s.onClose(b.Close)
	s.watch("the broker", b.Done(), b.Err)
	return nil
}

func (s *Server) onClose(f func() error) { s.closers = append(s.closers, f) }

func (s *Server) watch(role string, done <-chan struct{}, why func() error) {
	s.watchers.Go(func() {
		select {
		case <-done:
			s.stop(fmt.Errorf("%s stopped: %w", role, why()))
		case <-s.ctx.Done():
		}
	})
}

// stop tells the caller that the process cannot go on.
func (s *Server) stop(cause error) {
	s.ready.Store(false)
	s.fail(cause)
}

// Addr returns the broker's gRPC address, or "" without that role.
func (s *Server) Addr() string { return s.addr }

// PulsarURL returns the service URL for Pulsar's clients, or "" if that listener is off.
func (s *Server) PulsarURL() string { return s.pulsarURL }

// HTTPAddr returns the address of the health checks, metrics, console and Pulsar's admin API, or "" if it is off.
func (s *Server) HTTPAddr() string { return s.httpAddr }

// BookieAddrs returns the addresses of the process's bookies.
func (s *Server) BookieAddrs() []string { return slices.Clone(s.bookieAddrs) }

// MetaAddr returns the address that the meta role listens on for clients, or "".
func (s *Server) MetaAddr() string { return s.metaAddr }

// Done returns a channel that is closed when a role has stopped by itself, or Close has begun.
func (s *Server) Done() <-chan struct{} { return s.ctx.Done() }

// Err returns why a role stopped by itself, or nil. Close must still be called.
func (s *Server) Err() error {
	if err := context.Cause(s.ctx); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

// Close hands the process's work over and stops its roles, the broker first and etcd last.
func (s *Server) Close() error {
	s.close.Do(func() {
		s.stop(errClosed)
		for _, closer := range slices.Backward(s.closers) {
			s.closeErr = errors.Join(s.closeErr, closer())
		}
		s.watchers.Wait()
	})
	return s.closeErr
}
