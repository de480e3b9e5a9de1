package grpcapi

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// leaveGrace is how long an owner has to see off a consumer that has lost its right.
const leaveGrace = time.Second

// opening is what says, in a stream's first request, which partition the stream is for.
type opening interface {
	GetTopic() string
	GetPartition() int32
}

// openings has the streams that belong to one partition, each with a new first request and the way to its opening.
// Each answers that request before it takes another.
var openings = map[string]func() (proto.Message, func() opening){
	varvev1.LogService_Produce_FullMethodName: func() (proto.Message, func() opening) {
		req := &varvev1.ProduceRequest{}
		return req, func() opening { return req.GetOpen() }
	},
	varvev1.LogService_Read_FullMethodName: func() (proto.Message, func() opening) {
		req := &varvev1.ReadRequest{}
		return req, func() opening { return req }
	},
	wire.ReplicaService_Replicate_FullMethodName: func() (proto.Message, func() opening) {
		req := &wire.ReplicateRequest{}
		return req, func() opening { return req.GetOpen() }
	},
	varvev1.ConsumeService_Consume_FullMethodName: func() (proto.Message, func() opening) {
		req := &varvev1.ConsumeRequest{}
		return req, func() opening { return req.GetOpen() }
	},
}

// routeStream has a stream handled here, or by its partition's owner. So the handlers know nothing of forwarding.
func (s *Server) routeStream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	ctx, newRequest := stream.Context(), openings[info.FullMethod]
	if newRequest == nil || direct(ctx) {
		return handle(srv, stream)
	}
	first, open := newRequest()
	if err := stream.RecvMsg(first); err != nil {
		return err
	}
	findPeer := s.router.likelyPeerFor
	return chase(ctx, func() (bool, error) {
		call := &peeked{ServerStream: stream, first: first}
		peer, err := findPeer(ctx, open())
		findPeer = s.router.peerFor
		switch {
		case err != nil:
		case peer == nil:
			err = handle(srv, call)
		default:
			err = s.forward(call, info, peer)
		}
		return !call.answered.Load() && refused(err), err
	})
}

// likelyPeerFor is peerFor without a read of etcd, where memory has an answer. One that is out of date
// costs only a refusal, since whichever broker handles the stream reads the topic.
func (r *router) likelyPeerFor(ctx context.Context, open opening) (*grpc.ClientConn, error) {
	if name, err := registry.ParseTopic(open.GetTopic()); err == nil {
		if topic, known := r.registry.Known(name); known {
			if t, err := r.target(ctx, topic, int(open.GetPartition())); err == nil {
				return t.peer, nil
			}
		}
	}
	return r.peerFor(ctx, open)
}

// peerFor returns nil for a stream that is for this broker's handler. That includes a faulty
// request, which the handler explains, and a missing topic, which only it may create.
func (r *router) peerFor(ctx context.Context, open opening) (*grpc.ClientConn, error) {
	topic, err := r.table.Topic(ctx, open.GetTopic(), false)
	if fault.KindOf(err) == fault.Unavailable {
		return nil, err
	}
	if p := int(open.GetPartition()); err == nil && topic.CheckPartition(p) == nil {
		t, err := r.target(ctx, topic, p)
		return t.peer, err
	}
	return nil, nil
}

// peeked is a stream whose first request has been received, and is given out once more.
type peeked struct {
	grpc.ServerStream
	first    proto.Message
	answered atomic.Bool
}

func (p *peeked) RecvMsg(m any) error {
	first := p.first
	if first == nil {
		return p.ServerStream.RecvMsg(m)
	}
	p.first = nil
	proto.Merge(m.(proto.Message), first) // each handler takes its first request by Recv
	return nil
}

func (p *peeked) SendMsg(m any) error {
	p.answered.Store(true)
	return p.ServerStream.SendMsg(m)
}

// forward joins a stream to one at the owner. It holds one frame each way, so a slow end slows
// the other down. Later requests wait for the first answer, so that a refusal has cost none of them.
func (s *Server) forward(call *peeked, info *grpc.StreamServerInfo, peer *grpc.ClientConn) error {
	// A consumer that loses its right has not crashed, so it takes its leave of the owner, which cancelling would cut short.
	leaving := func() bool {
		return info.FullMethod == varvev1.ConsumeService_Consume_FullMethodName && dismissal(call.Context()) != nil
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(call.Context()))
	defer cancel()
	defer context.AfterFunc(call.Context(), func() {
		if leaving() {
			_ = nap.For(ctx, leaveGrace) // cut short once the owner has answered
		}
		cancel()
	})()
	upstream, err := peer.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: info.IsClientStream}, info.FullMethod)
	if err != nil {
		return err
	}
	_ = upstream.SendMsg(call.first) // a failure shows on receiving
	if err := pass(upstream.RecvMsg, call.SendMsg); err != nil {
		return err
	}
	if info.IsClientStream {
		// Only the end of this call can interrupt a receive, so the receiver is not waited for here.
		s.strays.Go(func() {
			var err error
			for err == nil {
				err = pass(call.ServerStream.RecvMsg, upstream.SendMsg)
			}
			// At io.EOF either the client has finished, or the owner has, whose status is yet to be received.
			// A call that has broken must not look to the owner like a client's good-bye.
			if errors.Is(err, io.EOF) || leaving() {
				_ = upstream.CloseSend() // never fails
			}
		})
	}
	for err == nil {
		err = pass(upstream.RecvMsg, call.SendMsg)
	}
	if !leaving() {
		return err
	}
	for err = nil; err == nil; {
		err = pass(upstream.RecvMsg, func(any) error { return nil })
	}
	return dismissal(call.Context())
}

func pass(receive, send func(any) error) error {
	var frame rpc.Frame
	defer frame.Release()
	if err := receive(&frame); err != nil {
		return err
	}
	return send(&frame)
}
