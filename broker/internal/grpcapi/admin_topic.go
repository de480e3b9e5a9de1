package grpcapi

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/permit"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// page is how many topics or ledgers go into one response.
const page = 1000

func describeTopic(t registry.Topic) *varvev1.Topic {
	return &varvev1.Topic{
		Name: t.Name.String(), Uid: t.UID, Partitions: int32(t.Partitions), AttachedTo: t.Attachment.GetCluster(), Partitioned: t.Partitioned, Terminated: t.Terminated,
	}
}

func (s *adminService) CreateTopic(ctx context.Context, req *varvev1.CreateTopicRequest) (*varvev1.CreateTopicResponse, error) {
	name, err := registry.ParseTopic(req.GetTopic())
	if err != nil {
		return nil, err
	}
	create := s.env.Registry.CreateTopic
	if req.GetPartitioned() {
		create = s.env.Registry.CreatePartitionedTopic
	}
	topic, err := create(ctx, name, int(cmp.Or(req.GetPartitions(), 1)))
	return &varvev1.CreateTopicResponse{Topic: describeTopic(topic)}, err
}

func (s *adminService) ListTopics(ctx context.Context, req *varvev1.ListTopicsRequest) (*varvev1.ListTopicsResponse, error) {
	resp := &varvev1.ListTopicsResponse{}
	for topic, err := range s.env.Registry.Topics(ctx, req.GetNamespace(), req.GetPageToken()) {
		shown := req.GetNamespace() != "" // the caller may view that
		if err == nil && !shown {
			shown, err = s.visible(ctx, permit.Topic(topic.Name))
		}
		if err != nil {
			return nil, err
		}
		if !shown {
			continue
		}
		if len(resp.Topics) == page {
			resp.NextPageToken = resp.Topics[page-1].GetName()
			break
		}
		resp.Topics = append(resp.Topics, describeTopic(topic))
	}
	return resp, nil
}

func (s *adminService) GetTopicStats(ctx context.Context, req *varvev1.GetTopicStatsRequest) (*varvev1.GetTopicStatsResponse, error) {
	targets, err := s.router.find(ctx, req.GetTopic(), req.Partition)
	if err != nil {
		return nil, err
	}
	parts := make([][]*varvev1.PartitionStats, len(targets))
	err = each(ctx, targets, func(ctx context.Context, i int, t target) (err error) {
		parts[i], err = s.partitionStats(ctx, t, req.GetLocateBacklogs())
		return err
	})
	return &varvev1.GetTopicStatsResponse{Topic: describeTopic(targets[0].topic), Partitions: slices.Concat(parts...)}, err
}

func (s *adminService) partitionStats(ctx context.Context, t target, locateBacklogs bool) ([]*varvev1.PartitionStats, error) {
	if t.peer != nil {
		req := &varvev1.GetTopicStatsRequest{LocateBacklogs: locateBacklogs}
		req.Topic, req.Partition = t.request()
		resp, err := t.admin().GetTopicStats(ctx, req)
		return resp.GetPartitions(), err
	}
	log, err := s.router.log(ctx, t)
	if err != nil {
		return nil, err
	}
	stats := log.Stats(t.topic)
	stats.Owner = s.router.table.Address()
	if locateBacklogs {
		log.LocateBacklogs(ctx, stats)
	}
	return []*varvev1.PartitionStats{stats}, nil
}

func (s *adminService) RollTopic(ctx context.Context, req *varvev1.RollTopicRequest) (*varvev1.RollTopicResponse, error) {
	targets, err := s.router.find(ctx, req.GetTopic(), req.Partition)
	if err != nil {
		return nil, err
	}
	return &varvev1.RollTopicResponse{}, each(ctx, targets, func(ctx context.Context, _ int, t target) error {
		if t.peer != nil {
			req := proto.CloneOf(req)
			req.Topic, req.Partition = t.request()
			_, err := t.admin().RollTopic(ctx, req)
			return err
		}
		log, err := s.router.log(ctx, t)
		if err != nil {
			return err
		}
		return log.Roll(ctx)
	})
}

func (s *adminService) ListLedgers(req *varvev1.ListLedgersRequest, stream varvev1.AdminService_ListLedgersServer) error {
	targets, err := s.router.find(stream.Context(), req.GetTopic(), req.Partition)
	for i := 0; err == nil && i < len(targets); i++ {
		err = targets[i].follow(stream.Context(), func(t target) error { return s.listLedgers(stream.Context(), t, req.GetLatest(), stream.Send) })
	}
	return err
}

func (s *adminService) listLedgers(ctx context.Context, t target, latest uint32, send func(*varvev1.ListLedgersResponse) error) error {
	if t.peer != nil {
		req := &varvev1.ListLedgersRequest{Latest: latest}
		req.Topic, req.Partition = t.request()
		stream, err := t.admin().ListLedgers(ctx, req)
		if err != nil {
			return err
		}
		return rpc.Relay(stream, send)
	}
	log, err := s.router.log(ctx, t)
	if err != nil {
		return err
	}
	resp := &varvev1.ListLedgersResponse{}
	for ledger, err := range log.Ledgers(ctx, int64(latest)) {
		if err == nil && len(resp.Ledgers) == page {
			err, resp = send(resp), &varvev1.ListLedgersResponse{}
		}
		if err != nil {
			return err
		}
		resp.Ledgers = append(resp.Ledgers, ledger)
	}
	return send(resp)
}
