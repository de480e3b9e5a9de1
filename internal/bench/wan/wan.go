// Package wan is the long link of a benchmark: a TCP relay on loopback that delays each direction.
//
// It loses nothing and has no congestion window. Bytes are read as they come and written once they are
// due, so the delay limits the rate only when a connection has [Capacity] on its way.
package wan

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/varve/varve/internal/nap"
)

const (
	slabSize, maxSlabs = 256 << 10, 256
	// Capacity is the most that a connection holds in each direction before its sender must wait.
	Capacity = slabSize * maxSlabs
	// maxPieces bounds the reads that are on their way, however small they are.
	maxPieces = 1 << 14
)

// State is what a link does with connections.
type State int

const (
	// Open passes bytes on.
	Open State = iota
	// Frozen holds them back, as if the other end were paused.
	Frozen
	// Dead ends each connection.
	Dead
)

// Link is safe for concurrent use.
type Link struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup

	mu     sync.Mutex
	delay  time.Duration
	state  State
	thawed chan struct{}   // nil unless it is frozen
	life   context.Context // of the connections; over while it is dead
	cut    context.CancelFunc
}

// Start returns an open link to a target, with no delay.
func Start(target string) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &Link{listener: listener, target: target}
	l.life, l.cut = context.WithCancel(context.Background())
	l.running.Go(l.accept)
	return l, nil
}

// Addr returns the address to connect to.
func (l *Link) Addr() string { return l.listener.Addr().String() }

// Close ends the link and its connections.
func (l *Link) Close() {
	_ = l.listener.Close() // fails only when closed twice
	l.Set(Dead)
	l.running.Wait()
}

// SetRoundTrip delays the bytes that come from now on by half of d.
func (l *Link) SetRoundTrip(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delay = d / 2
}

// Set changes the state.
func (l *Link) Set(state State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch l.state {
	case state:
		return
	case Frozen:
		close(l.thawed)
		l.thawed = nil
	case Dead:
		l.life, l.cut = context.WithCancel(context.Background())
	}
	switch l.state = state; state {
	case Frozen:
		l.thawed = make(chan struct{})
	case Dead:
		l.cut()
	}
}

func (l *Link) now() (life context.Context, delay time.Duration, thawed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.life, l.delay, l.thawed
}

func (l *Link) accept() {
	for {
		near, err := l.listener.Accept()
		if err != nil {
			return
		}
		l.running.Go(func() { l.relay(near) })
	}
}

// relay ends both directions once either has ended and delivered what it held.
func (l *Link) relay(near net.Conn) {
	defer near.Close()
	life, _, _ := l.now()
	ctx, end := context.WithCancel(life)
	defer end()
	far, err := new(net.Dialer).DialContext(ctx, "tcp", l.target)
	if err != nil {
		return
	}
	defer far.Close()
	for from, to := range map[net.Conn]net.Conn{near: far, far: near} {
		w := way{link: l, pieces: make(chan piece, maxPieces), held: make(chan struct{}, maxSlabs)}
		l.running.Go(func() { w.take(ctx, from) })
		l.running.Go(func() {
			defer end()
			w.deliver(ctx, to)
		})
	}
	<-ctx.Done()
}

type slab [slabSize]byte

var slabs = sync.Pool{New: func() any { return new(slab) }}

// way is one direction of a connection. Reads share a slab until it is full, so small ones cost only their size.
type way struct {
	link   *Link
	pieces chan piece
	held   chan struct{} // an element for each slab
}

type piece struct {
	bytes []byte
	due   time.Time
	ends  *slab // if it is the last piece of one
}

func (w way) take(ctx context.Context, from net.Conn) {
	defer close(w.pieces)
	for put(ctx, w.held, struct{}{}) {
		s := slabs.Get().(*slab)
		for free := s[:]; len(free) > 0; {
			n, err := from.Read(free)
			_, delay, _ := w.link.now()
			p := piece{bytes: free[:n], due: time.Now().Add(delay)}
			if free = free[n:]; len(free) == 0 {
				p.ends = s
			}
			if !put(ctx, w.pieces, p) || err != nil {
				return
			}
		}
	}
}

func put[T any](ctx context.Context, c chan<- T, v T) bool {
	select {
	case c <- v:
		return true
	case <-ctx.Done():
		return false
	}
}

func (w way) deliver(ctx context.Context, to net.Conn) {
	for p := range w.pieces {
		if wait := time.Until(p.due); wait > 0 && nap.For(ctx, wait) != nil {
			return
		}
		if _, _, thawed := w.link.now(); thawed != nil {
			select {
			case <-thawed:
			case <-ctx.Done():
				return
			}
		}
		if _, err := to.Write(p.bytes); err != nil {
			return
		}
		if p.ends != nil {
			slabs.Put(p.ends)
			<-w.held
		}
	}
}
