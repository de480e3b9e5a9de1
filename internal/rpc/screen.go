package rpc

import (
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/census"
	"github.com/varve/varve/internal/pool"
)

// MaxHeaders is the size of the largest list of headers that a server takes, as HTTP/2 counts it.
const MaxHeaders = 32 << 10

// Screen is an interceptor that holds each request to its quota before it is decoded. A request that is
// refused leaves the stream able to send. It must be the first, since it needs the stream that gRPC gives.
func Screen(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	s := &screened{ServerStream: stream}
	// gRPC would inflate a request before the codec sees it, with any compressor that some library has registered.
	call, ok := grpc.ServerTransportStreamFromContext(stream.Context()).(interface{ RecvCompress() string })
	if ok && call.RecvCompress() != "" && call.RecvCompress() != encoding.Identity {
		s.refusal = status.Error(codes.Unimplemented, "requests cannot be compressed by gRPC: turn that off, and compress batches instead")
	}
	return handle(srv, s)
}

// screened is also what it hands the codec. gRPC would end the call with INTERNAL on any error of
// the codec's, so that leaves its verdict here. One goroutine receives at a time.
type screened struct {
	grpc.ServerStream
	into    any
	refusal error
}

func (s *screened) RecvMsg(m any) error {
	if s.refusal != nil {
		return s.refusal
	}
	if _, raw := m.(*Frame); raw { // it is screened by whoever decodes it
		return s.ServerStream.RecvMsg(m)
	}
	s.into = m
	err := s.ServerStream.RecvMsg(s)
	if s.into = nil; err != nil {
		return err
	}
	return s.refusal
}

// decodeRequest is the codec's Unmarshal for what a client has sent.
func decodeRequest(data mem.BufferSlice, v any) error {
	borrowed, _ := v.(*Borrowed)
	if borrowed != nil {
		v = borrowed.Message
	}
	m, ok := v.(proto.Message)
	if !ok {
		return fmt.Errorf("cannot decode into a %T", v)
	}
	if err := census.CheckSize(data.Len(), m); err != nil {
		return refusal{err}
	}
	var b []byte
	if borrowed != nil {
		borrowed.buf = data.MaterializeToBuffer(pool.Buffers)
		b = borrowed.buf.ReadOnlyData()
	} else {
		b = join(data)
	}
	err := census.Request(b, m)
	if err != nil {
		return refusal{err}
	}
	if fast, ok := m.(Message); ok {
		err = fast.UnmarshalVTUnsafe(b)
	} else {
		err = proto.Unmarshal(b, m)
	}
	if err != nil {
		return refusal{census.ErrGarbled}
	}
	return nil
}

// refusal is a status error that reads well inside another error too.
type refusal struct{ error }

func (r refusal) GRPCStatus() *status.Status { return status.New(codes.InvalidArgument, r.Error()) }
