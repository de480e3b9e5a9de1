package grpcapi

import (
	"context"
	"sync"

	"github.com/varve/varve/broker/internal/attach"
	"github.com/varve/varve/broker/internal/restore"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (s *adminService) RestoreCluster(req *varvev1.RestoreClusterRequest, stream varvev1.AdminService_RestoreClusterServer) error {
	var mu sync.Mutex
	send := func(resp *varvev1.RestoreClusterResponse) error {
		mu.Lock()
		defer mu.Unlock()
		return stream.Send(resp)
	}
	return reporting(stream.Context(),
		func(ctx context.Context) error { return restore.Run(ctx, s.env, req, send) },
		func() error { return send(&varvev1.RestoreClusterResponse{}) })
}

func (s *adminService) AttachTopic(ctx context.Context, req *varvev1.AttachTopicRequest) (*varvev1.AttachTopicResponse, error) {
	topic, err := attach.Create(ctx, s.env, req)
	return &varvev1.AttachTopicResponse{Topic: describeTopic(topic)}, err
}
