package grpcapi

import (
	"context"
	"sync"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// lookupBrokers is how many brokers a lookup names.
const lookupBrokers = 8

type logService struct {
	varvev1.UnimplementedLogServiceServer
	env    *partition.Env
	router *router
	strays *sync.WaitGroup
}

func (s *logService) Lookup(ctx context.Context, req *varvev1.LookupRequest) (*varvev1.LookupResponse, error) {
	table := s.router.table
	topic, err := table.Topic(ctx, req.GetTopic(), req.GetCreate())
	if err != nil {
		return nil, err
	}
	owners, err := table.Owners(topic)
	if err != nil {
		return nil, err
	}
	resp := &varvev1.LookupResponse{
		Topic: topic.Name.String(), Uid: topic.UID, Owners: owners, MaxMessageSize: uint32(s.env.MaxMessageSize),
		Broker: table.Address(), Brokers: table.SomeBrokers(lookupBrokers), Partitioned: topic.Partitioned,
	}
	if p := int(req.GetPulsarPartition()); req.PulsarPartition != nil {
		if err := topic.CheckPartition(p); err != nil {
			return nil, fault.Wrap(fault.NotFound, err)
		}
		resp.PulsarUrl, err = table.PulsarURL(topic, p)
	}
	return resp, err
}

func (s *logService) log(ctx context.Context, name, uid string, p int32, create bool) (*partition.Log, error) {
	topic, err := s.router.table.PinnedTopic(ctx, name, uid, create)
	if err != nil {
		return nil, err
	}
	return s.router.table.Log(ctx, topic, int(p))
}

func (s *logService) Read(req *varvev1.ReadRequest, stream varvev1.LogService_ReadServer) error {
	ctx := stream.Context()
	log, err := s.log(ctx, req.GetTopic(), req.GetTopicUid(), req.GetPartition(), false)
	if err != nil {
		return err
	}
	scan, err := log.NewScan(ctx, req.GetFrom(), req.GetUntil(), req.GetFollow())
	if err != nil {
		return err
	}
	respond := func(resp *varvev1.ReadResponse) error {
		// Reading on while a response is queued is faster, but takes memory that no share counts.
		if share := s.env.Read; share.Used() > share.Size()/2 {
			return rpc.SendThrough(stream, resp)
		}
		return stream.Send(resp)
	}
	send := func(batches []*varvev1.StoredBatch) error {
		if req.GetBatches() {
			return respond(&varvev1.ReadResponse{Batches: batches})
		}
		return s.unpack(ctx, req.GetPartition(), batches, func(messages []*varvev1.StoredMessage) error {
			return respond(&varvev1.ReadResponse{Messages: messages})
		})
	}
	tell := func(held *varvev1.Held) error { return stream.Send(&varvev1.ReadResponse{Held: held}) }
	for err = stream.Send(&varvev1.ReadResponse{Range: scan.Range()}); err == nil; {
		err = scan.Next(ctx, send, tell)
	}
	return err
}
