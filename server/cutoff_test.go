package server_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/server"
)

func TestBrokerCutOffFromEtcdDoesNotServeAStaleTail(t *testing.T) {
	t.Parallel()
	start := func(cfg server.Config) *server.Server {
		cfg.Listen, cfg.BookieListen, cfg.HTTPListen, cfg.Lease = "127.0.0.1:0", "127.0.0.1:0", server.Off, 2*time.Second
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
		s, err := server.Start(t.Context(), cfg)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		return s
	}
	connect := func(s *server.Server) *client.Client {
		c, err := client.New(client.Config{Servers: []string{s.Addr()}})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, c.Close()) })
		return c
	}
	storage := start(server.Config{Roles: []server.Role{server.Meta, server.Bookie}, Data: t.TempDir(), MetaListen: "127.0.0.1:0"})
	way := nettest.NewProxy(t, storage.MetaAddr())
	first := start(server.Config{Roles: []server.Role{server.Broker}, Meta: []string{way.Addr()}})
	single := &varvev1.Policy{Quorum: &varvev1.Quorum{Ensemble: 1, Write: 1, Ack: 1}}
	_, err := connect(first).Admin().UpdatePolicy(t.Context(), &varvev1.UpdatePolicyRequest{Set: single})
	require.NoError(t, err)
	send(t, connect(first), "before")

	conn, err := rpc.Dial(first.Addr())
	require.NoError(t, err)
	defer conn.Close()
	stub := varvev1.NewLogServiceClient(conn)
	follower, err := stub.Read(t.Context(), &varvev1.ReadRequest{Topic: "t", Follow: true})
	require.NoError(t, err)
	_, err = follower.Recv()
	require.NoError(t, err)

	way.Freeze()
	defer way.Thaw()
	second := connect(start(server.Config{Roles: []server.Role{server.Broker}, Meta: []string{storage.MetaAddr()}}))
	require.Eventually(t, func() bool {
		cluster, err := second.Admin().GetClusterStatus(t.Context(), &varvev1.GetClusterStatusRequest{})
		return err == nil && len(cluster.GetBrokers()) == 1
	}, time.Minute, 20*time.Millisecond)
	send(t, second, "after")

	for err == nil {
		_, err = follower.Recv()
	}
	require.ErrorContains(t, err, "cannot tell whether it still owns it")
	reader, err := stub.Read(t.Context(), &varvev1.ReadRequest{Topic: "t"})
	require.NoError(t, err)
	_, err = reader.Recv()
	require.Equal(t, codes.Unavailable, status.Code(err))
	_, err = stub.Publish(t.Context(), &varvev1.PublishRequest{Topic: "t", Messages: []*varvev1.Message{{}}})
	require.Equal(t, codes.Unavailable, status.Code(err))
}
