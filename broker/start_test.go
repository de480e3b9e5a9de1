package broker_test

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/broker"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/metastore"
	"github.com/varve/varve/server"
)

func TestAStartOutlastsEtcdFailingAtEachStep(t *testing.T) {
	t.Parallel()
	quiet := slog.New(slog.DiscardHandler)
	meta, err := server.Start(t.Context(), server.Config{Roles: []server.Role{server.Meta}, Data: t.TempDir(), MetaListen: "127.0.0.1:0", Logger: quiet})
	require.NoError(t, err)
	defer meta.Close()
	var failed sync.Map
	failOnce := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		step := method
		if read, ok := req.(*etcdserverpb.RangeRequest); ok {
			step = string(read.Key)
		}
		if _, before := failed.LoadOrStore(step, true); !before {
			return status.Error(codes.Unknown, "no answer")
		}
		return invoke(ctx, method, req, reply, cc, opts...)
	}
	conn, err := clientv3.New(clientv3.Config{Endpoints: []string{meta.MetaAddr()}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(failOnce)}})
	require.NoError(t, err)
	store := etcd.New(conn)
	defer store.Close()

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	b, err := broker.Start(t.Context(), broker.Config{
		Listener: listener, Meta: (*metastore.Store)(store), Logger: quiet, Store: broker.Store{Name: "default", URL: "file://" + t.TempDir()},
	})
	require.NoError(t, err)
	require.NotEmpty(t, b.Addr())
	_ = b.Close() // whose first request of each kind fails too
}
