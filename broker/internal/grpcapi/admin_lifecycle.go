package grpcapi

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/reaper"
	"github.com/varve/varve/broker/internal/registry"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (s *adminService) GrowTopic(ctx context.Context, req *varvev1.GrowTopicRequest) (*varvev1.GrowTopicResponse, error) {
	name, err := registry.ParseTopic(req.GetTopic())
	if err != nil {
		return nil, err
	}
	topic, err := s.env.Registry.Topic(ctx, name)
	if err == nil {
		topic, err = s.env.Registry.GrowTopic(ctx, topic, int(req.GetPartitions()))
	}
	return &varvev1.GrowTopicResponse{Topic: describeTopic(topic)}, err
}

func (s *adminService) DeleteTopic(ctx context.Context, req *varvev1.DeleteTopicRequest) (*varvev1.DeleteTopicResponse, error) {
	name, err := registry.ParseTopic(req.GetTopic())
	if err != nil {
		return nil, err
	}
	return &varvev1.DeleteTopicResponse{}, reaper.Delete(ctx, s.env, name, req.GetUid())
}

func (s *adminService) TerminateTopic(ctx context.Context, req *varvev1.TerminateTopicRequest) (*varvev1.TerminateTopicResponse, error) {
	topic, err := s.router.table.Topic(ctx, req.GetTopic(), false)
	if err == nil && req.Partition != nil && !topic.Terminated {
		err = fault.New(fault.Invalid, "one partition cannot be terminated: name none, for all of topic %s", topic.Name)
	}
	if err == nil {
		topic, err = s.env.Registry.TerminateTopic(ctx, topic)
	}
	if err != nil {
		return nil, err
	}
	targets, err := s.router.targets(ctx, topic, req.Partition)
	if err != nil {
		return nil, err
	}
	parts := make([][]*varvev1.MessageId, len(targets))
	err = each(ctx, targets, func(ctx context.Context, i int, t target) error {
		if t.peer != nil {
			req := proto.CloneOf(req)
			req.Topic, req.Partition = t.request()
			resp, err := t.admin().TerminateTopic(ctx, req)
			parts[i] = resp.GetLast()
			return err
		}
		log, err := s.router.log(ctx, t)
		if err != nil {
			return err
		}
		last, err := log.Terminate(ctx, topic)
		if last != nil {
			parts[i] = []*varvev1.MessageId{last}
		}
		return err
	})
	return &varvev1.TerminateTopicResponse{Last: slices.Concat(parts...)}, err
}
