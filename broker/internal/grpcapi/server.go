// Package grpcapi is the broker's gRPC front end. It translates requests and errors, and
// passes calls on to the partitions' owners; what they do is decided elsewhere.
package grpcapi

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/owner"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/permit"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/lobby"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/tlsconf"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// lastWords is how long calls get, when the server stops, to deliver their last receipts and errors.
const lastWords = 500 * time.Millisecond

// Larger writes to a socket cost less, but a connection holds its write buffer while its socket is full.
// The buffers of so many connections are together as large as the share for reads.
const stalledConnections, leastWriteBuffer = 320, 64 << 10

// Server serves the public API.
type Server struct {
	grpc   intercepted
	health *health.Server
	router *router
	logs   *logService
	stores *storeService
	open   bool // authentication is off
	// strays are the goroutines that may outlive their call by a moment.
	strays sync.WaitGroup
}

// New returns a server of a broker's partitions, whose every call but those of health goes through a desk.
func New(env *partition.Env, table *owner.Table, peering mesh.Peering, desk permit.Desk, audit *permit.Audit) *Server {
	guard := &guard{desk: desk, peering: peering, audit: audit}
	s := &Server{health: health.NewServer(), router: &router{registry: env.Registry, table: table, peers: newPeers(table, peering)}, open: desk.Gate.Open()}
	writeBuffer := grpc.WriteBufferSize(int(min(max(env.Read.Size()/stalledConnections, leastWriteBuffer), rpc.WriteBuffer)))
	s.grpc = intercepted{
		rpc.NewServer(peering.Credentials(tlsconf.Anyone), writeBuffer), []grpc.StreamServerInterceptor{rpc.Screen, guard.intercept, s.routeStream}, &rpc.Local{},
	}
	s.logs = &logService{env: env, router: s.router, strays: &s.strays}
	varvev1.RegisterLogServiceServer(s.grpc, s.logs)
	varvev1.RegisterConsumeServiceServer(s.grpc, &consumeService{logs: s.logs})
	varvev1.RegisterAdminServiceServer(s.grpc, &adminService{env: env, router: s.router, visible: guard.visible})
	varvev1.RegisterTenantServiceServer(s.grpc, &tenantService{registry: env.Registry, visible: guard.visible})
	wire.RegisterReplicaServiceServer(s.grpc, replicaService{logService: s.logs})
	s.stores = &storeService{registry: env.Registry, peers: s.router.peers}
	wire.RegisterStoreServiceServer(s.grpc, s.stores)
	for name := range s.grpc.GetServiceInfo() {
		s.health.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	reflection.Register(s.grpc)
	return s
}

// Serve takes connections until Stop.
func (s *Server) Serve(l net.Listener) error {
	if !s.open {
		l = lobby.Guard(l)
	}
	if err := s.grpc.Serve(l); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// DeadLetter is a subscription.Env.DeadLetter.
func (s *Server) DeadLetter(ctx context.Context, req *varvev1.PublishRequest) error {
	_, err := s.logs.Publish(ctx, req)
	return err
}

// EveryBroker is a registry.Registry.EveryBroker.
func (s *Server) EveryBroker(ctx context.Context, req *wire.TryStoreRequest) ([]registry.Verdict, error) {
	return s.stores.everyBroker(ctx, req)
}

// Retire makes health checks fail, so that load balancers look elsewhere.
func (s *Server) Retire() { s.health.Shutdown() }

// Stop ends all calls and connections.
func (s *Server) Stop() {
	defer time.AfterFunc(lastWords, s.grpc.Stop).Stop()
	s.grpc.GracefulStop()
	s.grpc.local.Stop()
	s.strays.Wait()
	s.router.peers.close()
}

// toStatus gives an error its gRPC code. io.EOF is the good end of a stream.
func toStatus(err error) error {
	kind := fault.KindOf(err)
	if kind == fault.Internal {
		if _, ok := status.FromError(err); ok {
			return err
		}
		switch {
		case err == io.EOF: //nolint:errorlint // an error that merely wraps io.EOF is a failure
			return nil
		case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
			return status.FromContextError(err).Err()
		}
	}
	st := status.New(fault.CodeOf(kind), err.Error())
	if errors.Is(err, owner.ErrNotOwner) {
		st, _ = st.WithDetails(&wire.NotOwner{}) // fails only for the code OK
	}
	return st.Err()
}
