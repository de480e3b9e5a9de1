package grpcapi

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/owner"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/nap"
)

// peerGrace lets the last answers of a broker that has stopped in good order arrive.
const peerGrace = 100 * time.Millisecond

// peers holds the connections to other brokers. Each is closed when its broker's lease ends, and its calls with it.
// So a forwarded call ends whenever its partition's owner changes: one that hands over ends the call itself.
type peers struct {
	table   *owner.Table
	peering mesh.Peering

	ctx     context.Context
	stop    context.CancelFunc // called with mu held
	keepers sync.WaitGroup

	mu    sync.Mutex
	conns map[context.Context]*grpc.ClientConn // by tenure
}

func newPeers(table *owner.Table, peering mesh.Peering) *peers {
	p := &peers{table: table, peering: peering, conns: map[context.Context]*grpc.ClientConn{}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

func (p *peers) to(address string) (*grpc.ClientConn, error) {
	tenure := p.table.Tenure(address)
	if tenure == nil {
		return nil, fault.New(fault.Unavailable, "the broker at %s has lost its lease, and its partitions have no new owners yet: try again", address)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil, fault.New(fault.Unavailable, "the broker is stopping")
	}
	if conn := p.conns[tenure]; conn != nil {
		return conn, nil
	}
	conn, err := p.peering.Dial(address,
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, req, resp any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			return invoke(onBehalf(ctx), method, req, resp, cc, opts...)
		}),
		grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return open(onBehalf(ctx), desc, cc, method, opts...)
		}))
	if err != nil {
		return nil, err
	}
	p.conns[tenure] = conn
	p.keepers.Go(func() { p.keep(tenure, conn) })
	return conn, nil
}

// keep closes a connection after its broker's tenure, or with all the others.
func (p *peers) keep(tenure context.Context, conn *grpc.ClientConn) {
	select {
	case <-tenure.Done():
		_ = nap.For(p.ctx, peerGrace)
	case <-p.ctx.Done():
	}
	p.mu.Lock()
	delete(p.conns, tenure)
	p.mu.Unlock()
	_ = conn.Close() // fails only when closed twice
}

func (p *peers) close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.keepers.Wait()
}

// blameOwner rewords the error of a call that was cancelled, but not by its caller: it had been forwarded over a connection that was closed.
func blameOwner(ctx context.Context, err error) error {
	if status.Code(err) == codes.Canceled && ctx.Err() == nil {
		return status.Error(codes.Unavailable, "the partition's owner has stopped answering: look its owner up again")
	}
	return err
}
