package node

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/varve/varve/internal/lobby"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/rpc"
)

var (
	errStranger = status.Error(codes.Unauthenticated,
		"a bookie answers only the nodes of its own cluster: connect a client to a broker, and give a broker this bookie's --meta")
	errDropped = status.Error(codes.Unavailable, "the connection waited too long for its first call: try again")
)

// newServer returns a server that judges each call by its headers, before any of its messages is read.
func (n *Node) newServer() *grpc.Server {
	bare := mesh.BareServer{Admit: n.admitBare, Serve: func(conn net.Conn) { n.background.Go(func() { n.serveAdds(conn) }) }}
	return rpc.NewServer(n.peering.CredentialsWith(bare), grpc.InTapHandle(func(ctx context.Context, _ *tap.Info) (context.Context, error) {
		if !n.peering.IsNode(ctx) {
			return ctx, errStranger
		}
		if from, ok := peer.FromContext(ctx); !ok || !lobby.Admit(from.Addr) {
			return ctx, errDropped
		}
		return ctx, nil
	}))
}

func (n *Node) admitBare(from net.Addr, isNode bool, addressee string) error {
	switch {
	case !isNode:
		return errStranger
	case !lobby.Admit(from):
		return errDropped
	}
	return n.checkAddressee(addressee)
}
