package grpcapi

import (
	"context"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (s *adminService) UnloadTopic(ctx context.Context, req *varvev1.UnloadTopicRequest) (*varvev1.UnloadTopicResponse, error) {
	targets, err := s.router.find(ctx, req.GetTopic(), req.Partition)
	if err != nil {
		return nil, err
	}
	return &varvev1.UnloadTopicResponse{}, each(ctx, targets, func(ctx context.Context, _ int, t target) error {
		if t.peer != nil {
			req := proto.CloneOf(req)
			req.Topic, req.Partition = t.request()
			_, err := t.admin().UnloadTopic(ctx, req)
			return err
		}
		if err := s.router.table.Unload(ctx, t.topic, t.partition); err != nil {
			return err
		}
		if err := s.awaitServed(ctx, t); err != nil { // in words only, or a refusal would have it unloaded again
			return fault.New(fault.Unavailable, "partition %d of %s was handed over, but is not being served yet: %s",
				t.partition, t.topic.Name, status.Convert(err).Message())
		}
		return nil
	})
}

// awaitServed returns once a partition is loaded, wherever that is.
func (s *adminService) awaitServed(ctx context.Context, t target) error {
	return chase(ctx, func() (bool, error) {
		t, err := t.located()
		if err == nil {
			_, err = s.partitionStats(ctx, t, false)
		}
		return refused(err), err
	})
}
