// Package pulsarapi is the broker's front end for Apache Pulsar's binary protocol. It translates
// commands and errors. Its clients connect to each partition's owner, so it forwards nothing.
package pulsarapi

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/varve/varve/broker/internal/owner"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/permit"
	"github.com/varve/varve/internal/lobby"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/tlsconf"
)

const (
	// lastWords is how long connections get, when the server stops, to deliver their last receipts.
	lastWords = 500 * time.Millisecond
	// acceptPause follows a failure to accept, as for want of file descriptors.
	acceptPause = 100 * time.Millisecond
)

// Server serves Pulsar's clients.
type Server struct {
	env      *partition.Env
	table    *owner.Table
	desk     permit.Desk
	audit    *permit.Audit
	listener net.Listener
	url      string

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// Config is what a broker lends to the front end.
type Config struct {
	Listener net.Listener
	// URL is where clients reach the listener.
	URL string
	// TLS is nil if the listener speaks none.
	TLS   *tlsconf.Source
	Desk  permit.Desk
	Audit *permit.Audit
}

// Start serves a listener until Stop.
func Start(env *partition.Env, table *owner.Table, cfg Config) *Server {
	l := cfg.Listener
	if !cfg.Desk.Gate.Open() {
		l = lobby.Guard(l)
	}
	if cfg.TLS != nil {
		l = tls.NewListener(l, cfg.TLS.Server(tlsconf.Anyone))
	}
	s := &Server{env: env, table: table, desk: cfg.Desk, audit: cfg.Audit, listener: l, url: cfg.URL, conns: map[*conn]struct{}{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	return s
}

func (s *Server) accept() {
	for {
		socket, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			if nap.For(s.ctx, acceptPause) != nil {
				return
			}
			continue
		}
		c := s.newConn(socket)
		s.mu.Lock()
		s.conns[c] = struct{}{}
		s.mu.Unlock()
		s.running.Go(func() {
			c.serve()
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.conns, c)
		})
	}
}

func (s *Server) connections() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

// Stop ends all connections. Call it once the partitions are closed, which tells their clients to look elsewhere.
func (s *Server) Stop() {
	_ = s.listener.Close() // whoever opened it may have closed it
	for giveUp := time.Now().Add(lastWords); time.Now().Before(giveUp) && slices.ContainsFunc(s.connections(), (*conn).hasHandles); {
		time.Sleep(lastWords / 100)
	}
	s.stop()
	s.running.Wait()
}

// oustDead ends the connections that hold a place and do not answer a ping. A client whose old
// connection was cut without a word would otherwise be refused for its own sake, and give up.
func (s *Server) oustDead(ctx context.Context, asking *conn, held place) {
	var probes sync.WaitGroup
	for _, c := range s.connections() {
		if c != asking && c.holds(held) {
			probes.Go(func() { c.oustIfDead(ctx) })
		}
	}
	probes.Wait()
}
