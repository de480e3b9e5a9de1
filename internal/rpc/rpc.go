// Package rpc sets gRPC up for large frames, the same way for clients, brokers and bookies.
package rpc

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/pool"
)

const (
	// StreamWorkers is how many goroutines a server keeps for calls, which spares short ones the growing of a new stack.
	StreamWorkers = 64

	// StreamWindow is what a peer can make us buffer on a stream while we do not read.
	// Fixed windows spare the pings by which gRPC would otherwise size them.
	StreamWindow = 4 << 20
	connWindow   = 64 << 20
	readBuffer   = 128 << 10

	// WriteBuffer is the size of a write to a socket where connections are few.
	WriteBuffer = 512 << 10

	// PingAfter is how long a connection may be silent before it is probed.
	PingAfter = 10 * time.Second
	// PingTimeout is how long a probe may go unanswered.
	PingTimeout = 10 * time.Second
)

// Dial returns a connection to addr that connects when first used. Its calls fail
// at once while the peer is unreachable.
func Dial(addr string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+addr, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(entry.MaxFrame)),
		grpc.WithStaticStreamWindowSize(StreamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
		grpc.WithWriteBufferSize(WriteBuffer),
		grpc.WithReadBufferSize(readBuffer),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: PingAfter, Timeout: PingTimeout}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}),
		experimental.WithBufferPool(pool.Buffers),
	}, opts...)...)
}

// NewServer returns a server whose Stop waits for its handlers.
func NewServer(opts ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append([]grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{}),
		grpc.MaxRecvMsgSize(entry.MaxFrame),
		grpc.MaxHeaderListSize(MaxHeaders),
		grpc.StaticStreamWindowSize(StreamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.WriteBufferSize(WriteBuffer),
		grpc.ReadBufferSize(readBuffer),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 3 * PingAfter, Timeout: 3 * PingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: PingAfter / 2, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
		grpc.NumStreamWorkers(StreamWorkers),
		experimental.BufferPool(pool.Buffers),
	}, opts...)...)
}

// Listen opens a TCP listener. Its errors name the flag that sets addr.
func Listen(addr, flag string) (net.Listener, error) {
	l, err := net.Listen("tcp", addr)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("address %s is already in use: stop the process that listens there, or choose another with %s", addr, flag)
	case err != nil:
		return nil, fmt.Errorf("cannot listen on %q: %w; give %s a HOST:PORT of this machine", addr, err, flag)
	}
	return l, nil
}

// DirectHeader marks a call that the broker must serve itself or refuse, and not forward.
const DirectHeader = "varve-direct"
