package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc"

	varvev1 "github.com/varve/varve/proto/varve/v1"
)

type adminStub = varvev1.AdminServiceClient

// target says which broker an admin call is for: a partition's owner, or any if partition is nil.
type target struct {
	topic     string
	partition *int32
}

var anyBroker target

func ownerOf(topic string, partition *int32) target { return target{topic, partition} }

// find makes at most one attempt at a lookup.
func (t target) find(ctx context.Context, c *Client, retry *retry) (addr string, stub adminStub, err error) {
	addr = c.server()
	if t.partition != nil {
		where, err := c.lookup(ctx, &varvev1.LookupRequest{Topic: t.topic}, retry.brief())
		if err != nil {
			return "", nil, err
		}
		if err := where.checkPartition(int(*t.partition)); err != nil {
			return "", nil, err
		}
		addr = where.owner(int(*t.partition))
	}
	conn, err := c.conn(connKey{addr: addr})
	if err != nil {
		return "", nil, err
	}
	return addr, varvev1.NewAdminServiceClient(conn), nil
}

// persist makes attempts until one succeeds or it is time to give up.
func (t target) persist(ctx context.Context, c *Client, attempt func(ctx context.Context, addr string, stub adminStub, retry *retry) error) error {
	ctx, release := c.bind(ctx)
	defer release()
	for retry := c.newRetry(); ; {
		addr, stub, err := t.find(ctx, c, retry)
		if err == nil {
			if err = attempt(ctx, addr, stub, retry); err == nil {
				return nil
			}
		}
		if err := retry.after(ctx, err); err != nil {
			return err
		}
	}
}

// method is a method expression of adminStub.
type method[Req, Result any] func(adminStub, context.Context, *Req, ...grpc.CallOption) (Result, error)

// call makes an admin call that has one response.
func call[Req, Resp any](ctx context.Context, c *Client, t target, m method[Req, *Resp], req *Req) (*Resp, error) {
	var resp *Resp
	err := t.persist(ctx, c, func(ctx context.Context, addr string, stub adminStub, retry *retry) (err error) {
		ctx, dog := watch(ctx, retry.patient())
		defer dog.end()
		resp, err = m(stub, ctx, req)
		return c.explain(ctx, addr, err)
	})
	return resp, err
}

// callStream makes an admin call that has many responses, from the start again if the stream breaks.
func callStream[Req, Resp any](ctx context.Context, c *Client, t target, m method[Req, grpc.ServerStreamingClient[Resp]], req *Req) iter.Seq2[*Resp, error] {
	return func(yield func(*Resp, error) bool) {
		err := t.persist(ctx, c, func(ctx context.Context, addr string, stub adminStub, retry *retry) error {
			ctx, dog := watch(ctx, retry.patient())
			defer dog.end()
			opened := time.Now()
			stream, err := m(stub, ctx, req)
			for err == nil {
				var resp *Resp
				if resp, err = stream.Recv(); errors.Is(err, io.EOF) {
					return nil
				}
				if err != nil {
					break
				}
				dog.rest()
				c.reached.Store(true)
				// A call that keeps failing just after its first response is not progressing.
				if retry.attempts == 0 || time.Since(opened) > c.timeout/2 {
					retry.progress()
				}
				if !yield(resp, nil) {
					return nil
				}
				dog.expect(retry.patient())
			}
			return c.explain(ctx, addr, err)
		})
		if err != nil {
			yield(nil, err)
		}
	}
}
