package grpcapi

import (
	"cmp"
	"context"
	"errors"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (s *adminService) GetClusterStatus(ctx context.Context, _ *varvev1.GetClusterStatusRequest) (*varvev1.GetClusterStatusResponse, error) {
	cluster := s.env.Registry.Cluster()
	resp := &varvev1.GetClusterStatusResponse{Name: cluster.GetName(), Id: cluster.GetId()}
	brokers, err := s.router.table.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	for _, b := range brokers {
		resp.Brokers = append(resp.Brokers, &varvev1.Broker{Address: b.GetAddress(), Leaving: b.GetLeaving(), BytesPerSecond: b.GetTraffic()})
	}
	bookies, err := s.env.Ledgers.Bookies(ctx)
	if err != nil {
		return nil, err
	}
	ledgers := map[string]int64{}
	err = s.env.Ledgers.Audit(ctx, func(l ledger.Ledger, f ledger.Finding) {
		if f.Short {
			resp.UnderReplicated++
		}
		for _, id := range l.Bookies() {
			ledgers[id]++
		}
	})
	for _, b := range bookies {
		resp.Bookies = append(resp.Bookies, &varvev1.Bookie{
			Id: b.ID, Address: b.Record.GetAddress(), Rack: b.Record.GetRack(), State: bookieState(b, ledgers[b.ID]),
			UsedBytes: b.Lease.GetUsedBytes(), FreeBytes: b.Lease.GetFreeBytes(), Ledgers: ledgers[b.ID],
		})
	}
	return resp, err
}

func bookieState(b ledger.Bookie, ledgers int64) varvev1.Bookie_State {
	switch {
	case b.Lease == nil:
		return varvev1.Bookie_STATE_DOWN
	case b.Draining && ledgers == 0:
		return varvev1.Bookie_STATE_DRAINED
	case b.Draining:
		return varvev1.Bookie_STATE_DRAINING
	case b.Lease.GetReadOnly():
		return varvev1.Bookie_STATE_READ_ONLY
	}
	return varvev1.Bookie_STATE_WRITABLE
}

func (s *adminService) DrainBookie(req *varvev1.DrainBookieRequest, stream varvev1.AdminService_DrainBookieServer) error {
	ctx, ledgers := stream.Context(), s.env.Ledgers
	err := ledgers.SetDraining(ctx, req.GetId(), !req.GetCancel())
	if errors.Is(err, ledger.ErrNoBookie) {
		return fault.New(fault.Refused, "no bookie has the id %.80q: see `varve bookie list`", req.GetId())
	}
	if err != nil || req.GetCancel() {
		return err
	}
	left, err := ledgers.AwaitDrained(ctx, req.GetId(), progressEvery, func(p ledger.DrainProgress) (err error) {
		resp := &varvev1.DrainBookieResponse{LedgersLeft: int64(p.Left), Forgotten: p.Forgotten}
		if len(p.Stuck) > 0 {
			if resp.Stuck, err = s.describeStuck(ctx, p.Stuck); err != nil {
				return err
			}
		}
		return stream.Send(resp)
	})
	if err != nil || left == 0 {
		return err
	}
	return fault.New(fault.Refused, "%d of the ledgers on bookie %s cannot be moved: add a bookie, or offload their topics. "+
		"The drain goes on meanwhile, until it is called off", left, req.GetId())
}

func (s *adminService) describeStuck(ctx context.Context, stuck []ledger.Stuck) ([]*varvev1.StuckLedger, error) {
	described := make([]*varvev1.StuckLedger, len(stuck))
	byTopic := map[string][]*varvev1.StuckLedger{}
	for i, st := range stuck {
		owner := st.Ledger.Owner
		described[i] = &varvev1.StuckLedger{Ledger: st.Ledger.ID, Partition: int32(owner.Partition), Reason: st.Obstacle}
		byTopic[owner.TopicUID] = append(byTopic[owner.TopicUID], described[i])
	}
	for topic, err := range s.env.Registry.Topics(ctx, "", "") {
		if err != nil {
			return nil, err
		}
		for _, d := range byTopic[topic.UID] {
			d.Topic = topic.Name.String()
		}
	}
	return described, nil
}

func (s *adminService) RecoverTopic(req *varvev1.RecoverTopicRequest, stream varvev1.AdminService_RecoverTopicServer) error {
	if !req.GetAcceptLoss() {
		return fault.New(fault.Invalid, "this gives up for good what is only on bookies that do not answer: start them again, or accept the loss with --accept-loss")
	}
	targets, err := s.router.find(stream.Context(), req.GetTopic(), req.Partition)
	for i := 0; err == nil && i < len(targets); i++ {
		err = targets[i].follow(stream.Context(), func(t target) error { return s.recoverPartition(stream.Context(), t, stream.Send) })
	}
	return err
}

func (s *adminService) recoverPartition(ctx context.Context, t target, send func(*varvev1.RecoverTopicResponse) error) error {
	if t.peer != nil {
		req := &varvev1.RecoverTopicRequest{AcceptLoss: true}
		req.Topic, req.Partition = t.request()
		stream, err := t.admin().RecoverTopic(ctx, req)
		if err != nil {
			return err
		}
		return rpc.Relay(stream, send)
	}
	losses, err := s.router.table.Salvage(ctx, t.topic, t.partition)
	if refused(err) {
		return err
	}
	return cmp.Or(send(&varvev1.RecoverTopicResponse{Losses: losses}), err)
}
