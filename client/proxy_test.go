package client_test

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// proxy stands between a client and a broker, to lose replies and cut connections.
type proxy struct {
	addr     string
	mute     atomic.Bool  // drop what the broker sends
	cutEvery atomic.Int64 // if positive, cut a connection once the broker has sent this many bytes on it
	accepted atomic.Int64

	mu    sync.Mutex
	conns []net.Conn
}

func listen(t testing.TB) net.Listener {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

// deadAddress returns an address that was ours a moment ago, and where nothing listens now.
func deadAddress(t *testing.T) string {
	l := listen(t)
	require.NoError(t, l.Close())
	return l.Addr().String()
}

func startProxy(t *testing.T, broker string) *proxy {
	l := listen(t)
	p := &proxy{addr: l.Addr().String()}
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(t.Context(), "tcp", broker)
			if err != nil {
				_ = near.Close()
				continue
			}
			p.accepted.Add(1)
			p.mu.Lock()
			p.conns = append(p.conns, near, far)
			p.mu.Unlock()
			hangUp := func() { _, _ = near.Close(), far.Close() }
			copying.Go(func() { _, _ = io.Copy(far, near); hangUp() })
			copying.Go(func() { p.reply(near, far); hangUp() })
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		accepting.Wait()
		p.cut()
		copying.Wait()
	})
	return p
}

func (p *proxy) reply(near, far net.Conn) {
	buf := make([]byte, 32<<10)
	for sent := int64(0); ; {
		n, err := far.Read(buf)
		sent += int64(n)
		if limit := p.cutEvery.Load(); err != nil || limit > 0 && sent > limit {
			return
		}
		if !p.mute.Load() {
			if _, err := near.Write(buf[:n]); err != nil {
				return
			}
		}
	}
}

// cut ends every connection, and lets the next ones hear the broker.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		_ = c.Close()
	}
	p.conns = nil
	p.mute.Store(false)
}
