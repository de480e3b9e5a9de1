package ledger

import (
	"context"
	"log/slog"
	"net"
	"net/netip"

	"google.golang.org/grpc"

	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/wire"
)

// endpoint is where and how a bookie says that it listens.
type endpoint struct {
	addr string
	tls  bool
}

func endpointOf(lease *wire.BookieLease) endpoint {
	return endpoint{lease.GetAddress(), lease.GetTls()}
}

// dialer connects to one bookie.
type dialer struct {
	addr    string
	peering mesh.Peering
	report  func(error)
}

// dialer does without TLS for a bookie that has none only on loopback, where a standalone keeps its own.
// Anywhere else a node with TLS insists on it, and the handshake fails with the remedy.
func (e endpoint) dialer(peering mesh.Peering, log *slog.Logger) dialer {
	d := dialer{addr: e.addr, peering: peering}
	if at, err := netip.ParseAddrPort(e.addr); err == nil && at.Addr().IsLoopback() && !e.tls {
		d.peering.TLS = nil
	}
	if e.tls || d.peering.TLS != nil {
		d.report = mesh.LogRefusals(log.With("address", e.addr), "cannot connect to a bookie")
	}
	return d
}

func (d dialer) calls() (*grpc.ClientConn, error) { return d.peering.DialReporting(d.addr, d.report) }

func (d dialer) adds(ctx context.Context, bookie string) (net.Conn, error) {
	return d.peering.DialBare(ctx, d.addr, bookie, d.report)
}
