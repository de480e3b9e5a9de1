package grpcapi

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/broker/internal/owner"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

const (
	// fanOut is how many partitions a call on a whole topic works on at a time.
	fanOut = 16
	// chases is how often a call follows a partition that has just moved. The pauses double from firstChase on.
	chases     = 8
	firstChase = 4 * time.Millisecond
)

// router finds where a call's partitions are served.
type router struct {
	registry *registry.Registry
	table    *owner.Table
	peers    *peers
}

// target is a partition that a call is about.
type target struct {
	router    *router
	topic     registry.Topic
	partition int
	// peer leads to the owner, which forwards no call that comes this way. It is nil if the partition is to be served here.
	peer *grpc.ClientConn
}

// request returns the topic and partition for passing the call on.
func (t target) request() (string, *int32) { return t.topic.Name.String(), new(int32(t.partition)) }

// targets returns all of a topic's partitions, or the only one named.
func (r *router) targets(ctx context.Context, topic registry.Topic, only *int32) ([]target, error) {
	if only != nil {
		t, err := r.target(ctx, topic, int(*only))
		return []target{t}, err
	}
	targets := make([]target, topic.Partitions)
	for p := range targets {
		var err error
		if targets[p], err = r.target(ctx, topic, p); err != nil {
			return nil, err
		}
	}
	return targets, nil
}

// target has no peer for a direct call, which the table then serves or refuses.
func (r *router) target(ctx context.Context, topic registry.Topic, p int) (target, error) {
	t := target{router: r, topic: topic, partition: p}
	if err := topic.CheckPartition(p); err != nil || direct(ctx) {
		return t, err
	}
	return t.located()
}

// located returns the target with the way to its present owner.
func (t target) located() (_ target, err error) {
	t.peer = nil
	if address := t.router.table.Owner(t.topic, t.partition); address != t.router.table.Address() {
		t.peer, err = t.router.peers.to(address)
	}
	return t, err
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

// refused reports whether an error, of this broker or a peer, says that nothing was done because the partition is another's.
func refused(err error) bool {
	return errors.Is(err, owner.ErrNotOwner) || err != nil && slices.ContainsFunc(status.Convert(err).Details(), func(detail any) bool {
		_, ok := detail.(*wire.NotOwner)
		return ok
	})
}

// chase repeats an attempt for as long as it asks for that, with pauses in which news of a partition's move can arrive.
func chase(ctx context.Context, attempt func() (again bool, err error)) error {
	for i := 0; ; i++ {
		again, err := attempt()
		if !again || i == chases {
			return err
		}
		if nap.For(ctx, firstChase<<i) != nil {
			return err
		}
	}
}

// follow works on a target, and again at its new owner if the one that was asked has handed it on.
func (t target) follow(ctx context.Context, do func(target) error) error {
	moved := false
	return chase(ctx, func() (_ bool, err error) {
		if moved {
			t, err = t.located()
		}
		if err == nil {
			err = do(t)
		}
		moved = refused(err) && !direct(ctx)
		return moved, err
	})
}

// each follows several targets at a time, and stops at the first error.
func each(ctx context.Context, targets []target, do func(ctx context.Context, i int, t target) error) error {
	if len(targets) == 1 {
		return targets[0].follow(ctx, func(t target) error { return do(ctx, 0, t) })
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut)
	for i, t := range targets {
		group.Go(func() error { return t.follow(ctx, func(t target) error { return do(ctx, i, t) }) })
	}
	return group.Wait()
}
