package grpcapi

import (
	"context"

	"github.com/varve/varve/broker/internal/pace"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (s *adminService) AddRemote(ctx context.Context, req *varvev1.AddRemoteRequest) (*varvev1.AddRemoteResponse, error) {
	return s.env.Replication.AddRemote(ctx, req)
}

func (s *adminService) ListRemotes(ctx context.Context, _ *varvev1.ListRemotesRequest) (*varvev1.ListRemotesResponse, error) {
	remotes, err := s.env.Registry.ListRemotes(ctx)
	return &varvev1.ListRemotesResponse{Remotes: remotes}, err
}

func (s *adminService) RemoveRemote(ctx context.Context, req *varvev1.RemoveRemoteRequest) (*varvev1.RemoveRemoteResponse, error) {
	return &varvev1.RemoveRemoteResponse{}, s.env.Registry.RemoveRemote(ctx, req.GetCluster())
}

// replicaService takes other clusters' calls.
type replicaService struct {
	wire.UnimplementedReplicaServiceServer
	*logService
}

func (s replicaService) Introduce(context.Context, *wire.IntroduceRequest) (*wire.IntroduceResponse, error) {
	return &wire.IntroduceResponse{Cluster: s.env.Registry.Cluster().GetName(), ClusterId: s.env.ClusterID}, nil
}

func (s replicaService) Replicate(stream wire.ReplicaService_ReplicateServer) error {
	ctx := stream.Context()
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	open := first.GetOpen()
	topic, err := s.router.table.ReplicaTopic(ctx, open)
	if err != nil {
		return err
	}
	log, err := s.router.table.Log(ctx, topic, int(open.GetPartition()))
	if err != nil {
		return err
	}
	inlet, err := log.NewInlet(open.GetFrom(), open.GetAncestors())
	if err != nil {
		return err
	}
	// Only the end of this call can interrupt a receive, so the receiver is not waited for here.
	s.strays.Go(func() {
		var err error
		for err == nil {
			err = receiveEntries(stream, inlet)
		}
		inlet.Finish(err)
	})
	for resp := (&wire.ReplicateResponse{ClusterId: s.env.ClusterID, TopicUid: topic.UID}); err == nil; {
		resp.Mark = inlet.Mark()
		if err := stream.Send(resp); err != nil {
			return err
		}
		resp = &wire.ReplicateResponse{}
		resp.Held, err = inlet.Next(ctx)
	}
	return err
}

func receiveEntries(stream wire.ReplicaService_ReplicateServer, inlet *partition.Inlet) error {
	var req wire.ReplicateRequest
	frame := rpc.Borrowed{Message: &req}
	defer frame.Release()
	if err := stream.RecvMsg(&frame); err != nil {
		return err
	}
	return inlet.Store(pace.OneCall(stream.Context(), int64(req.SizeVT())+rpc.StreamWindow), &req)
}

func (s replicaService) ShareProgress(ctx context.Context, req *wire.ShareProgressRequest) (*wire.ShareProgressResponse, error) {
	name, err := registry.ParseTopic(req.GetTopic())
	if err != nil {
		return nil, err
	}
	// This call follows acknowledgements, so it does not ask etcd while it need not.
	topic, _ := s.env.Registry.Known(name)
	if uid := req.GetToTopicUid(); uid == "" || uid != topic.UID || int(req.GetPartition()) >= topic.Partitions {
		if topic, err = s.router.table.PinnedTopic(ctx, req.GetTopic(), uid, false); err != nil {
			return nil, err
		}
	}
	owner, err := s.router.target(ctx, topic, int(req.GetPartition()))
	if err != nil {
		return nil, err
	}
	var resp *wire.ShareProgressResponse
	err = owner.follow(ctx, func(t target) (err error) {
		if t.peer != nil {
			resp, err = wire.NewReplicaServiceClient(t.peer).ShareProgress(ctx, req)
			return err
		}
		log, err := s.router.log(ctx, t)
		if err != nil {
			return err
		}
		resp, err = log.FollowProgress(ctx, t.topic, req.GetProgress())
		return err
	})
	return resp, err
}
