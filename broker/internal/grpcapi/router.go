package grpcapi

import (
	"context"
	"errors"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/varve/varve/broker/internal/owner"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/rpc"
)

// fanOut is how many partitions a call on a whole topic works on at a time.
const fanOut = 16

// router finds where a call's partitions are served.
type router struct {
	table *owner.Table

	mu    sync.Mutex
	peers map[string]*grpc.ClientConn
}

// target is a partition that a call is about.
type target struct {
	topic     registry.Topic
	partition int
	// peer leads to the owner. It is nil if the partition is to be served here.
	peer *grpc.ClientConn
}

// request returns the topic and partition for passing the call on.
func (t target) request() (string, *int32) { return t.topic.Name.String(), new(int32(t.partition)) }

// targets returns all of a topic's partitions, or the only one named. A call that names
// one is never passed on, so no call goes round in circles.
func (r *router) targets(ctx context.Context, topic registry.Topic, only *int32) ([]target, error) {
	if only != nil {
		return []target{{topic: topic, partition: int(*only)}}, topic.CheckPartition(int(*only))
	}
	owners, err := r.table.Owners(ctx, topic)
	if err != nil {
		return nil, err
	}
	targets := make([]target, len(owners))
	for p, address := range owners {
		targets[p] = target{topic: topic, partition: p}
		if address != r.table.Address() {
			if targets[p].peer, err = r.peer(address); err != nil {
				return nil, err
			}
		}
	}
	return targets, nil
}

// find is targets for a topic that must exist.
func (r *router) find(ctx context.Context, name string, only *int32) ([]target, error) {
	topic, err := r.table.Topic(ctx, name, false)
	if err != nil {
		return nil, err
	}
	return r.targets(ctx, topic, only)
}

func (r *router) log(ctx context.Context, t target) (*partition.Log, error) {
	return r.table.Log(ctx, t.topic, t.partition)
}

func (r *router) peer(address string) (*grpc.ClientConn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if conn := r.peers[address]; conn != nil {
		return conn, nil
	}
	conn, err := rpc.Dial(address)
	if err == nil {
		r.peers[address] = conn
	}
	return conn, err
}

func (r *router) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.peers {
		_ = conn.Close() // fails only when closed twice
	}
}

// each works on several targets at a time, and stops at the first error.
func each(ctx context.Context, targets []target, do func(ctx context.Context, i int, t target) error) error {
	if len(targets) == 1 {
		return do(ctx, 0, targets[0])
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut)
	for i, t := range targets {
		group.Go(func() error { return do(ctx, i, t) })
	}
	return group.Wait()
}

// relay hands each response of a peer's stream to use.
func relay[T any](stream grpc.ServerStreamingClient[T], use func(*T) error) error {
	for {
		resp, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = use(resp)
		}
		if err != nil {
			return err
		}
	}
}
