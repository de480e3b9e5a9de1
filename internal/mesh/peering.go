// Package mesh connects the nodes of a cluster to one another, by gRPC or bare.
package mesh

import (
	"context"
	"crypto/subtle"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/tlsconf"
)

const (
	secretHeader = "varve-secret"
	greetTimeout = 5 * time.Second
)

// Peering is how the nodes of a cluster know one another. The zero Peering
// is plain TCP, and takes no call for a node's.
type Peering struct {
	TLS *tlsconf.Source
	// Secret is the one in the cluster's record, so whoever shows it can read etcd.
	Secret string
}

// Dial is rpc.Dial for a connection to another node. It shows the node's certificate, and the secret on each call.
//
// Whenever the connection comes up it makes one health check, since a server drops those on which nobody has authenticated.
func (p Peering) Dial(addr string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	return p.DialReporting(addr, nil, opts...)
}

// DialReporting is Dial that tells report of each attempt to connect that succeeds (nil) or fails in its handshake.
func (p Peering) DialReporting(addr string, report func(error), opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	conn, err := rpc.Dial(addr, append([]grpc.DialOption{
		grpc.WithTransportCredentials(p.transport(report)),
		grpc.WithPerRPCCredentials(secret{secretHeader: p.Secret}),
	}, opts...)...)
	if err == nil {
		go greet(conn)
	}
	return conn, err
}

func (p Peering) transport(report func(error)) credentials.TransportCredentials {
	servers := tlsconf.Anyone
	if p.TLS.Mutual() {
		servers = tlsconf.Nodes
	}
	return p.TLS.ClientCredentials(servers, report)
}

// LogRefusals returns a report for DialReporting that logs one failed handshake a minute.
func LogRefusals(log *slog.Logger, message string) func(error) {
	sometimes := &rate.Sometimes{Interval: time.Minute}
	return func(cause error) {
		if cause != nil {
			sometimes.Do(func() { log.Warn(message, "cause", cause) })
		}
	}
}

// greet ends when conn is closed.
func greet(conn *grpc.ClientConn) {
	for state := conn.GetState(); state != connectivity.Shutdown; state = conn.GetState() {
		if state == connectivity.Ready {
			ctx, cancel := context.WithTimeout(context.Background(), greetTimeout)
			_, _ = grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}) // only its headers matter
			cancel()
		}
		conn.WaitForStateChange(context.Background(), state)
	}
}

type secret map[string]string

func (s secret) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return s, nil
}
func (secret) RequireTransportSecurity() bool { return false }

// IsNode reports whether an incoming call shows the secret and, where nodes have certificates, comes with one.
func (p Peering) IsNode(ctx context.Context) bool {
	shown := metadata.ValueFromIncomingContext(ctx, secretHeader)
	return len(shown) == 1 && p.isSecret(shown[0]) && (!p.TLS.Mutual() || tlsconf.IsNode(tlsconf.Caller(ctx)))
}

func (p Peering) isSecret(shown string) bool {
	return p.Secret != "" && subtle.ConstantTimeCompare([]byte(shown), []byte(p.Secret)) == 1
}

// Credentials returns the option for a gRPC server that takes the given callers.
func (p Peering) Credentials(callers tlsconf.Peers) grpc.ServerOption {
	return grpc.Creds(p.TLS.ServerCredentials(callers))
}
