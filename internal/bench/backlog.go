package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/caller"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// backlog is what [Consume] reads: one partition of full batches. Message n has key n mod keys.
type backlog struct {
	topic             string
	messages, keys    int64
	size, batchLength int
	patience          time.Duration
}

// errUnreached says that nothing was sent, so another server may be tried.
var errUnreached = errors.New("cannot open a stream")

// write goes past the SDK, whose batches are as large as the moment makes them.
func (b backlog) write(ctx context.Context, cluster client.Config) error {
	credentials, err := caller.New(caller.Config{
		Token: cluster.Token, TokenFile: cluster.TokenFile, TokenSource: cluster.TokenSource, TLS: (*caller.TLS)(cluster.TLS),
	})
	if err != nil {
		return err
	}
	token, err := credentials.Token(ctx)
	if err != nil {
		return fmt.Errorf("cannot get a token: %w", err)
	}
	for _, addr := range cluster.Servers {
		if err = b.writeTo(caller.Show(ctx, token), addr, credentials.Transport(nil)); !errors.Is(err, errUnreached) {
			break
		}
	}
	switch status.Code(err) {
	case codes.OK:
		return nil
	case codes.InvalidArgument, codes.ResourceExhausted:
		return fmt.Errorf("cannot write the backlog: %w; a batch of %d must fit the broker's limit on a message, so give a smaller --size", err, b.batchLength)
	}
	return fmt.Errorf("cannot write the backlog: %w", err)
}

func (b backlog) writeTo(ctx context.Context, addr string, transport grpc.DialOption) error {
	conn, err := rpc.Dial(addr, transport)
	if err != nil {
		return err
	}
	defer conn.Close()
	var left atomic.Int64
	left.Store((b.messages + int64(b.batchLength) - 1) / int64(b.batchLength))
	ctx, cancel := guard(ctx, b.patience, &left, "batches are not acknowledged")
	defer cancel()
	stream, err := varvev1.NewLogServiceClient(conn).Produce(ctx)
	if err != nil {
		return fmt.Errorf("%w to %s: %w", errUnreached, addr, blame(ctx, err))
	}
	go b.send(stream)
	for left.Load() > 0 {
		resp, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("broker %s ended the stream early: see its log", addr)
		}
		if err != nil {
			return blame(ctx, err)
		}
		left.Add(-int64(len(resp.GetReceipts())))
	}
	return nil
}

// send leaves errors to the receiver, which gets the broker's reason.
func (b backlog) send(stream varvev1.LogService_ProduceClient) {
	err := stream.Send(&varvev1.ProduceRequest{Request: &varvev1.ProduceRequest_Open_{Open: &varvev1.ProduceRequest_Open{Topic: b.topic}}})
	m := batch.Message{Value: make([]byte, b.size)}
	var payload []byte
	for n := int64(0); n < b.messages && err == nil; {
		count := int(min(int64(b.batchLength), b.messages-n))
		payload = make([]byte, 0, len(payload)) // gRPC may keep the one before
		for range count {
			m.Key = "key-" + strconv.FormatInt(n%b.keys, 10)
			load.Label{Sequence: uint64(n)}.Fill(m.Value)
			payload = batch.Append(payload, &m)
			n++
		}
		sealed := batch.Seal(payload, count, varvev1.Compression_COMPRESSION_UNSPECIFIED)
		err = stream.Send(&varvev1.ProduceRequest{Request: &varvev1.ProduceRequest_Batch{Batch: sealed}})
	}
}
