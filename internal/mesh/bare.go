package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/internal/pool"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/tlsconf"
	"github.com/varve/varve/internal/wire"
)

// A bare connection joins two nodes without gRPC, whose framing copies each byte three times and passes
// each message through two more goroutines at either end. It shares a gRPC server's port and its TLS.
//
//	caller   "VRV1", where HTTP/2 would say "PRI ", and a frame of wire.Greeting
//	server   a frame of wire.Welcome
//
// A frame is a big-endian u32 length and a protobuf message. What follows is up to the two ends.
const (
	bareMagic   = "VRV1"
	maxGreeting = 4 << 10
)

var bareDialer = net.Dialer{
	Timeout:         greetTimeout,
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: rpc.PingAfter, Interval: rpc.PingTimeout / 2, Count: 2},
}

// DialBare returns a bare connection that the node with the given id has welcomed. report is as for DialReporting.
func (p Peering) DialBare(ctx context.Context, addr, addressee string, report func(error)) (net.Conn, error) {
	raw, err := bareDialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, greetTimeout, fmt.Errorf("it has not answered a greeting in %v", greetTimeout))
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, _, err := p.transport(report).ClientHandshake(ctx, addr, raw)
	if err == nil {
		err = introduce(conn, &wire.Greeting{Secret: p.Secret, Addressee: addressee})
	}
	if !keep() {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	return abrupt{conn, raw}, nil
}

func introduce(conn net.Conn, greeting *wire.Greeting) error {
	if _, err := io.WriteString(conn, bareMagic); err != nil {
		return err
	}
	if err := WriteFrame(conn, greeting); err != nil {
		return err
	}
	var welcome wire.Welcome
	if err := ReadFrame(conn, &welcome, 4*maxGreeting); err != nil || welcome.GetRefusal() == "" {
		return err
	}
	return errors.New(welcome.GetRefusal())
}

// abrupt closes without TLS's farewell, which waits for room in the socket.
type abrupt struct {
	net.Conn
	raw net.Conn
}

func (c abrupt) Close() error { return c.raw.Close() }

// BareServer takes the bare connections to a gRPC server's port. The server's Stop waits for both functions.
type BareServer struct {
	// Admit returns nil, or an error for the caller. isNode is as IsNode would say.
	Admit func(from net.Addr, isNode bool, addressee string) error
	// Serve takes a connection over, and returns at once.
	Serve func(net.Conn)
}

// CredentialsWith is Credentials for a server of nodes that takes bare connections too.
// Its listener must limit how long a connection can stay silent.
func (p Peering) CredentialsWith(bare BareServer) grpc.ServerOption {
	return grpc.Creds(sorter{p.TLS.ServerCredentials(tlsconf.Nodes), p, bare})
}

// sorter tells the two kinds of connection apart once TLS is set up.
type sorter struct {
	credentials.TransportCredentials
	peering Peering
	bare    BareServer
}

func (s sorter) Clone() credentials.TransportCredentials { return s }

func (s sorter) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := s.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	first := make([]byte, len(bareMagic))
	if _, err := io.ReadFull(conn, first); err != nil {
		return nil, nil, err
	}
	if string(first) != bareMagic {
		return &rewound{conn, first}, info, nil
	}
	if err := s.welcome(conn); err != nil {
		return nil, nil, err
	}
	s.bare.Serve(abrupt{conn, raw})
	return nil, nil, credentials.ErrConnDispatched
}

// welcome need not look at certificates: the handshake has taken only a node's.
func (s sorter) welcome(conn net.Conn) error {
	var greeting wire.Greeting
	if err := ReadFrame(conn, &greeting, maxGreeting); err != nil {
		return err
	}
	if err := s.bare.Admit(conn.RemoteAddr(), s.peering.isSecret(greeting.GetSecret()), greeting.GetAddressee()); err != nil {
		return errors.Join(err, WriteFrame(conn, &wire.Welcome{Refusal: status.Convert(err).Message()}))
	}
	return errors.Join(conn.SetDeadline(time.Time{}), WriteFrame(conn, &wire.Welcome{}))
}

// rewound is a connection whose first bytes are read again. gRPC keeps a read buffer for it even while it is idle.
type rewound struct {
	net.Conn
	first []byte
}

func (c *rewound) Read(p []byte) (int, error) {
	if len(c.first) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.first)
	c.first = c.first[n:]
	return n, nil
}

// WriteFrame sends a message in one write.
func WriteFrame(w io.Writer, m rpc.Message) error {
	size := m.SizeVT()
	b := pool.Borrow(4 + size)
	defer pool.GiveBack(b)
	binary.BigEndian.PutUint32(*b, uint32(size))
	if _, err := m.MarshalToSizedBufferVT((*b)[4:]); err != nil {
		return err
	}
	_, err := w.Write(*b)
	return err
}

// ReadFrame receives a message of at most limit bytes. It reads nothing past it.
func ReadFrame(r io.Reader, m rpc.Message, limit int) error {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); errors.Is(err, io.EOF) {
		return errHungUp
	} else if err != nil {
		return err
	}
	size := int64(binary.BigEndian.Uint32(length[:]))
	if size > int64(limit) {
		return fmt.Errorf("it sent a frame of %d bytes, which is over the limit of %d", size, limit)
	}
	b := make([]byte, size)
	if _, err := io.ReadFull(r, b); err != nil {
		return err
	}
	return m.UnmarshalVTUnsafe(b)
}

var errHungUp = errors.New("it closed the connection")
