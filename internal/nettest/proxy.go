// Package nettest puts a faulty network between two parts of a test.
package nettest

import (
	"bytes"
	"net"
	"sync"
	"testing"
	"time"
)

// A connection holds back at most chunkSize times chunksInFlight bytes each way, and then makes its sender wait.
const chunkSize, chunksInFlight = 64 << 10, 256

// Proxy passes loopback TCP connections on to a target until the test ends.
type Proxy struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup
	closing  chan struct{}

	mu     sync.Mutex
	thawed *sync.Cond
	frozen bool
	delay  time.Duration
	closed bool
	conns  map[net.Conn]bool
}

// NewProxy starts a proxy on a free port.
func NewProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	return NewProxyAt(tb, "127.0.0.1:0", target)
}

// NewProxyAt starts a proxy on a given loopback address.
func NewProxyAt(tb testing.TB, addr, target string) *Proxy {
	tb.Helper()
	l, err := net.Listen("tcp", addr)
	if err != nil {
		tb.Fatal(err)
	}
	p := &Proxy{listener: l, target: target, closing: make(chan struct{}), conns: map[net.Conn]bool{}}
	p.thawed = sync.NewCond(&p.mu)
	p.running.Go(p.accept)
	tb.Cleanup(p.close)
	return p
}

// Addr returns the address to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Freeze holds all bytes back, both ways, as if the target were paused.
func (p *Proxy) Freeze() { p.setFrozen(true) }

// Thaw lets bytes flow again, those held back first.
func (p *Proxy) Thaw() { p.setFrozen(false) }

// Delay makes the bytes that come from now on take this long to reach the target, in
// order. Answers are not delayed, so each round trip is slower by d.
func (p *Proxy) Delay(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

func (p *Proxy) setFrozen(frozen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozen = frozen
	p.thawed.Broadcast()
}

func (p *Proxy) close() {
	_ = p.listener.Close()
	close(p.closing)
	p.mu.Lock()
	p.closed = true
	for conn := range p.conns {
		_ = conn.Close()
	}
	p.mu.Unlock()
	p.Thaw()
	p.running.Wait()
}

func (p *Proxy) accept() {
	for {
		near, err := p.listener.Accept()
		if err != nil {
			return
		}
		far, err := net.Dial("tcp", p.target)
		if err != nil {
			_ = near.Close()
			continue
		}
		p.running.Go(func() { p.pipe(near, far, true) })
		p.running.Go(func() { p.pipe(far, near, false) })
	}
}

type chunk struct {
	bytes []byte
	due   time.Time
}

func (p *Proxy) pipe(from, to net.Conn, delayed bool) {
	chunks := make(chan chunk, chunksInFlight)
	defer close(chunks)
	p.running.Go(func() {
		p.deliver(chunks, to)
		_, _ = from.Close(), to.Close()
		for range chunks { // so that the reader gets to see the close
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, from)
	})
	p.mu.Lock()
	p.conns[from] = true
	open := !p.closed
	p.mu.Unlock()
	for buf := make([]byte, chunkSize); open; {
		n, err := from.Read(buf)
		c := chunk{bytes: bytes.Clone(buf[:n])}
		if delayed {
			p.mu.Lock()
			c.due = time.Now().Add(p.delay)
			p.mu.Unlock()
		}
		chunks <- c
		open = err == nil
	}
}

func (p *Proxy) deliver(chunks <-chan chunk, to net.Conn) {
	for c := range chunks {
		if wait := time.Until(c.due); wait > 0 {
			select {
			case <-time.After(wait):
			case <-p.closing:
				return
			}
		}
		p.mu.Lock()
		for p.frozen {
			p.thawed.Wait()
		}
		p.mu.Unlock()
		if _, err := to.Write(c.bytes); err != nil {
			return
		}
	}
}
