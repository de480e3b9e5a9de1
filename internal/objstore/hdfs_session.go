package objstore

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/colinmarc/hdfs/v2"
)

const (
	// nameNodeTimeout is how long a name node may be silent before the next is tried.
	nameNodeTimeout = 15 * time.Second
	// dataNodeTimeout leaves a data node time to sync a whole block.
	dataNodeTimeout = time.Minute
)

// hdfsSession is one client of the library and its connections. One call uses it at a
// time. The end of that call's context cuts the connections, and so ends the session.
type hdfsSession struct {
	root    *hdfsDir
	options hdfs.ClientOptions
	client  *hdfs.Client // nil until the first call has connected
	unwatch func() bool

	alive context.Context
	cut   context.CancelFunc

	mu        sync.Mutex // the library also dials to renew its lease
	dialled   string     // the name node tried last
	silent    string     // the name node that last failed to answer
	dataNodes []net.Conn // of this call; the library drops those that fail without closing them
}

func newHDFSSession(root *hdfsDir, options hdfs.ClientOptions) *hdfsSession {
	s := &hdfsSession{root: root, options: options}
	s.alive, s.cut = context.WithCancel(context.Background())
	s.options.NamenodeDialFunc = func(_ context.Context, network, address string) (net.Conn, error) {
		s.mu.Lock()
		s.dialled = address
		s.mu.Unlock()
		return s.dial(network, address, nameNodeTimeout, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.silent = address
		})
	}
	s.options.DatanodeDialFunc = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := s.dial(network, address, dataNodeTimeout, func() {})
		if err == nil {
			s.mu.Lock()
			s.dataNodes = append(s.dataNodes, conn)
			s.mu.Unlock()
		}
		return conn, err
	}
	return s
}

func (s *hdfsSession) begin(ctx context.Context) (err error) {
	s.unwatch = context.AfterFunc(ctx, s.cut)
	if s.client == nil {
		s.client, err = hdfs.NewClient(s.options)
	}
	return err
}

func (s *hdfsSession) nameNodes() (dialled, silent string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dialled, s.silent
}

func (s *hdfsSession) leave(err error) {
	s.mu.Lock()
	for _, conn := range s.dataNodes {
		_ = conn.Close() // most are closed already
	}
	s.dataNodes = nil
	s.mu.Unlock()
	if fit := s.unwatch() && s.client != nil && (err == nil || answered(err)); !fit || !s.root.keep(s) {
		s.close()
	}
}

func (s *hdfsSession) close() {
	s.cut()
	if s.client != nil {
		_ = s.client.Close() // its connection has just been cut
	}
}

func (s *hdfsSession) dial(network, address string, silence time.Duration, readFailed func()) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(s.alive, network, address)
	if err != nil {
		return nil, err
	}
	return &watchedConn{Conn: conn, silence: silence, readFailed: readFailed, unwatch: context.AfterFunc(s.alive, func() { _ = conn.Close() })}, nil
}

// watchedConn fails a read or write that makes no progress, and is closed when its session is cut.
type watchedConn struct {
	net.Conn
	silence    time.Duration
	readFailed func()
	unwatch    func() bool
}

func (c *watchedConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.silence)); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p)
	if err != nil {
		c.readFailed()
	}
	return n, err
}

func (c *watchedConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.silence)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *watchedConn) Close() error {
	c.unwatch()
	return c.Conn.Close()
}
