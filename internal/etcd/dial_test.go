package etcd_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
)

func TestAMemberWithoutALeaderKeepsNoRequest(t *testing.T) {
	t.Parallel()
	var refused, kept atomic.Int64
	cutOff := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if len(metadata.ValueFromIncomingContext(stream.Context(), rpctypes.MetadataRequireLeaderKey)) > 0 {
			refused.Add(1)
			return rpctypes.ErrGRPCNoLeader
		}
		kept.Add(1)
		return context.DeadlineExceeded
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = cutOff.Serve(listener) }()
	defer cutOff.Stop()
	m, _ := start(t, embedded.Config{Listen: "127.0.0.1:0"})
	s, err := etcd.Dial([]string{listener.Addr().String(), m.Addr()})
	require.NoError(t, err)
	defer s.Close()
	put(t, s, "k", "v") // until the other member is connected, there is none to pass a request on to
	refused.Store(0)
	for kept.Store(0); refused.Load() < 5; {
		put(t, s, "k", "v")
		require.Zero(t, kept.Load())
	}
}
