package grpcapi

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/stored"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (s *adminService) GetEntry(ctx context.Context, req *varvev1.GetEntryRequest) (resp *varvev1.GetEntryResponse, _ error) {
	targets, err := s.router.find(ctx, req.GetTopic(), new(req.GetPartition()))
	if err != nil {
		return nil, err
	}
	err = targets[0].follow(ctx, func(t target) (err error) {
		if t.peer != nil {
			resp, err = t.admin().GetEntry(ctx, req)
		} else {
			resp, err = s.entry(ctx, t, req)
		}
		return err
	})
	return resp, err
}

func (s *adminService) entry(ctx context.Context, t target, req *varvev1.GetEntryRequest) (*varvev1.GetEntryResponse, error) {
	log, err := s.router.log(ctx, t)
	if err != nil {
		return nil, err
	}
	var e entry.Entry
	if backlog := req.GetBacklog(); backlog != nil {
		e, err = log.PeekBacklog(ctx, t.topic, backlog.GetSubscription(), int(backlog.GetNumber()))
	} else {
		e, err = log.Peek(ctx, req.GetFrom())
	}
	if e == nil {
		return &varvev1.GetEntryResponse{}, err
	}
	resp := &varvev1.GetEntryResponse{
		Id: &varvev1.MessageId{Partition: req.GetPartition(), Ledger: e.Ledger(), Entry: e.ID()}, Time: timestamppb.New(time.Unix(0, e.Time())),
	}
	if resp.Envelope, resp.Payload, err = stored.Sent(e); err != nil {
		return nil, fault.Damaged(e.Position(), err)
	}
	return resp, nil
}
