package grpcapi

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// progressEvery is how often a long call reports.
const progressEvery = 500 * time.Millisecond

// offloadTally adds up the latest progress of each partition.
type offloadTally struct {
	mu    sync.Mutex
	parts map[int]*varvev1.RunOffloadResponse
}

func (t *offloadTally) set(partition int, progress *varvev1.RunOffloadResponse) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.parts[partition] = progress
}

func (t *offloadTally) sum() *varvev1.RunOffloadResponse {
	t.mu.Lock()
	defer t.mu.Unlock()
	sum := &varvev1.RunOffloadResponse{}
	for _, p := range t.parts {
		sum.Ledgers += p.GetLedgers()
		sum.LedgersDone += p.GetLedgersDone()
		sum.Bytes += p.GetBytes()
		sum.BytesDone += p.GetBytesDone()
	}
	return sum
}

func (s *adminService) RunOffload(req *varvev1.RunOffloadRequest, stream varvev1.AdminService_RunOffloadServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	targets, err := s.router.find(ctx, req.GetTopic(), req.Partition)
	if err != nil {
		return err
	}
	tally := &offloadTally{parts: map[int]*varvev1.RunOffloadResponse{}}
	// All start at once, so that all go on if the caller leaves. The broker's memory paces the uploads.
	group, ctx := errgroup.WithContext(ctx)
	for _, t := range targets {
		group.Go(func() error {
			return t.follow(ctx, func(t target) error { return s.runOffload(ctx, t, req.GetWait(), req.BeforeLedger, tally) })
		})
	}
	if !req.GetWait() {
		if err := group.Wait(); err != nil {
			return err
		}
		return stream.Send(tally.sum())
	}
	return reporting(ctx, func(context.Context) error { return group.Wait() }, func() error { return stream.Send(tally.sum()) })
}

func (s *adminService) runOffload(ctx context.Context, t target, wait bool, before *int64, tally *offloadTally) error {
	if t.peer != nil {
		req := &varvev1.RunOffloadRequest{Wait: wait, BeforeLedger: before}
		req.Topic, req.Partition = t.request()
		stream, err := t.admin().RunOffload(ctx, req)
		if err != nil {
			return err
		}
		return rpc.Relay(stream, func(p *varvev1.RunOffloadResponse) error {
			tally.set(t.partition, p)
			return nil
		})
	}
	log, err := s.router.log(ctx, t)
	if err != nil {
		return err
	}
	run, err := log.Offload(ctx, before)
	if err != nil {
		return err
	}
	for {
		catalogued := s.env.Registry.CatalogChanged()
		p, changed, err := run.Progress()
		tally.set(t.partition, &varvev1.RunOffloadResponse{Ledgers: p.Ledgers, LedgersDone: p.LedgersDone, Bytes: p.Bytes, BytesDone: p.BytesDone})
		if p.Finished || !wait {
			return nil
		}
		if err != nil {
			return err
		}
		select {
		case <-changed:
		case <-catalogued:
		case <-time.After(progressEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
