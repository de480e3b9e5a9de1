// Package client is Varve's Go SDK.
//
// A [Client] holds the connections to a cluster. From it come a [Producer], which
// batches messages and stores each exactly once, a [Reader], which streams a range of
// a topic from whichever tier holds it, and an [Admin]. All three follow a partition
// from broker to broker by themselves, and give up only after [Config.Timeout]
// without progress.
package client

import (
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/varve/varve/internal/rpc"
)

const (
	defaultServer  = "127.0.0.1:6660"
	defaultTimeout = 30 * time.Second
	forever        = time.Duration(math.MaxInt64)
)

// reconnect keeps pace with a retry's pauses, so that a broker which is back is used at once.
var reconnect = grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: firstPause, Multiplier: 2, Jitter: 0.2, MaxDelay: lastPause},
	MinConnectTimeout: 5 * time.Second,
}

// Config says how to reach a cluster. The zero value reaches a local `varve standalone`.
type Config struct {
	// Servers are the HOST:PORT addresses of some brokers. Default: 127.0.0.1:6660.
	Servers []string
	// Timeout is how long an operation may go without progress. Zero means 30 seconds,
	// and a negative value for ever. Unless it is negative, a client that has never
	// reached a server gives up after 2 seconds in which none can be connected to.
	Timeout time.Duration
}

// Client is a handle on a cluster. It is safe for concurrent use.
type Client struct {
	servers []string
	timeout time.Duration
	reached atomic.Bool // a broker has answered at some time

	ctx    context.Context // ends with Close, and with it every producer and reader
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	current int // the server to ask next
	conns   map[connKey]*grpc.ClientConn
}

type connKey struct {
	addr   string
	window int32 // of each stream; 0 for the default
}

// New returns a client. It connects when it is first used.
func New(cfg Config) (*Client, error) {
	c := &Client{timeout: cfg.Timeout, conns: make(map[connKey]*grpc.ClientConn)}
	for _, addr := range cfg.Servers {
		if !validAddress(addr) {
			return nil, invalidf("bad server address %q: write it as HOST:PORT, such as %s", addr, defaultServer)
		}
		if !slices.Contains(c.servers, addr) {
			c.servers = append(c.servers, addr)
		}
	}
	if len(c.servers) == 0 {
		c.servers = []string{defaultServer}
	}
	switch {
	case c.timeout == 0:
		c.timeout = defaultTimeout
	case c.timeout < 0:
		c.timeout = forever
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c, nil
}

func validAddress(addr string) bool {
	_, port, err := net.SplitHostPort(addr)
	if err != nil {
		return false
	}
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}

// Close drops the connections. It does not flush: what the client's producers and
// readers have not finished fails with [ErrClosed].
func (c *Client) Close() error {
	c.cancel(closedError("client"))
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, conn := range c.conns {
		errs = append(errs, conn.Close())
	}
	clear(c.conns)
	return errors.Join(errs...)
}

func (c *Client) conn(key connKey) (*grpc.ClientConn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, context.Cause(c.ctx)
	}
	if conn := c.conns[key]; conn != nil {
		return conn, nil
	}
	opts := []grpc.DialOption{grpc.WithConnectParams(reconnect)}
	if key.window > 0 {
		opts = append(opts, grpc.WithStaticStreamWindowSize(key.window))
	}
	conn, err := rpc.Dial(key.addr, opts...)
	if err != nil {
		return nil, invalidf("bad server address %q: %v", key.addr, err)
	}
	c.conns[key] = conn
	return conn, nil
}

// server returns the server to ask where any will do.
func (c *Client) server() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.servers[c.current]
}

// avoid moves on to the next server if addr is the current one, so that many calls
// which fail together move only one step.
func (c *Client) avoid(addr string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.servers[c.current] == addr {
		c.current = (c.current + 1) % len(c.servers)
	}
}

// bind returns a context that also ends when the client is closed.
func (c *Client) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.ctx, func() { cancel(context.Cause(c.ctx)) })
	return ctx, func() { stop(); cancel(nil) }
}
