package grpcapi

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (s *adminService) AddStore(ctx context.Context, req *varvev1.AddStoreRequest) (*varvev1.AddStoreResponse, error) {
	store, err := s.env.Registry.AddStore(ctx, req.GetName(), req.GetUrl())
	return &varvev1.AddStoreResponse{Store: store}, err
}

func (s *adminService) ListStores(ctx context.Context, _ *varvev1.ListStoresRequest) (*varvev1.ListStoresResponse, error) {
	stores, err := s.env.Registry.Stores(ctx)
	return &varvev1.ListStoresResponse{Stores: stores}, err
}

func (s *adminService) CheckStore(ctx context.Context, req *varvev1.CheckStoreRequest) (*varvev1.CheckStoreResponse, error) {
	verdicts, err := s.env.Registry.CheckStore(ctx, req.GetName())
	resp := &varvev1.CheckStoreResponse{}
	for _, v := range verdicts {
		resp.Checks = append(resp.Checks, &varvev1.StoreCheck{Broker: v.Broker, Error: errorText(v.Err)})
	}
	return resp, err
}

func (s *adminService) RemoveStore(ctx context.Context, req *varvev1.RemoveStoreRequest) (*varvev1.RemoveStoreResponse, error) {
	if req.GetDryRun() {
		return &varvev1.RemoveStoreResponse{}, s.env.Registry.CheckRemovable(ctx, req.GetName())
	}
	return &varvev1.RemoveStoreResponse{}, s.env.Registry.RemoveStore(ctx, req.GetName())
}

// errorText fits a string field, whatever bytes a store has answered with.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return strings.ToValidUTF8(err.Error(), "?")
}

// storeService is both ends of the calls by which a store is tried from every broker.
type storeService struct {
	wire.UnimplementedStoreServiceServer
	registry *registry.Registry
	peers    *peers
}

func (s *storeService) TryStore(ctx context.Context, req *wire.TryStoreRequest) (*wire.TryStoreResponse, error) {
	return &wire.TryStoreResponse{Error: errorText(s.registry.TryStore(ctx, req))}, nil
}

func (s *storeService) everyBroker(ctx context.Context, req *wire.TryStoreRequest) ([]registry.Verdict, error) {
	brokers, err := s.peers.table.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	if len(brokers) == 0 {
		return nil, fault.New(fault.Unavailable, "no broker holds a lease at the moment: try again")
	}
	verdicts := make([]registry.Verdict, len(brokers))
	var calls errgroup.Group
	for i, broker := range brokers {
		calls.Go(func() error {
			verdicts[i] = registry.Verdict{Broker: broker.GetAddress(), Err: s.ask(ctx, broker.GetAddress(), req)}
			return ctx.Err()
		})
	}
	return verdicts, calls.Wait()
}

func (s *storeService) ask(ctx context.Context, address string, req *wire.TryStoreRequest) error {
	if address == s.peers.table.Address() { // a broker need not be able to reach its own advertised address
		return s.registry.TryStore(ctx, req)
	}
	conn, err := s.peers.to(address)
	if err != nil {
		return err
	}
	resp, err := wire.NewStoreServiceClient(conn).TryStore(ctx, req)
	if err != nil {
		return fault.New(fault.Unavailable, "the broker does not answer (%s): try again", status.Convert(err).Message())
	}
	if resp.GetError() != "" {
		return fault.Wrap(fault.Refused, errors.New(resp.GetError()))
	}
	return nil
}
