// Package nettest puts a faulty network between two parts of a test.
package nettest

import (
	"net"
	"sync"
	"testing"
)

// Proxy passes loopback TCP connections on to a target until the test ends.
type Proxy struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup

	mu     sync.Mutex
	thawed *sync.Cond
	frozen bool
	closed bool
	conns  map[net.Conn]bool
}

// NewProxy starts a proxy on a free port.
func NewProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	p := &Proxy{listener: l, target: target, conns: map[net.Conn]bool{}}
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

func (p *Proxy) setFrozen(frozen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozen = frozen
	p.thawed.Broadcast()
}

func (p *Proxy) close() {
	_ = p.listener.Close()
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
		p.running.Go(func() { p.pipe(near, far) })
		p.running.Go(func() { p.pipe(far, near) })
	}
}

func (p *Proxy) pipe(from, to net.Conn) {
	defer from.Close()
	defer to.Close()
	p.mu.Lock()
	p.conns[from] = true
	open := !p.closed
	p.mu.Unlock()
	for buf := make([]byte, 64<<10); open; {
		n, err := from.Read(buf)
		p.mu.Lock()
		for p.frozen {
			p.thawed.Wait()
		}
		p.mu.Unlock()
		_, failed := to.Write(buf[:n])
		open = err == nil && failed == nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, from)
}
