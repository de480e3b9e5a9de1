package grpcapi

import (
	"cmp"
	"context"
	"iter"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// topicsOf yields a scope's topics by name, but for those whose records are damaged.
func (s *adminService) topicsOf(ctx context.Context, scope *varvev1.Scope) iter.Seq2[registry.Topic, error] {
	return func(yield func(registry.Topic, error) bool) {
		if _, one := scope.GetScope().(*varvev1.Scope_Topic); one {
			yield(s.router.table.Topic(ctx, scope.GetTopic(), false))
			return
		}
		if _, err := s.env.Registry.Scope(ctx, scope); err != nil {
			yield(registry.Topic{}, err)
			return
		}
		// Each page is read whole before its topics are worked on, which can outlast etcd's history.
		for after, full := "", true; full; {
			var topics []registry.Topic
			for topic, err := range s.env.Registry.Topics(ctx, scope.GetNamespace(), after) {
				if err != nil {
					yield(registry.Topic{}, err)
					return
				}
				if topics = append(topics, topic); len(topics) == page {
					break
				}
			}
			for _, topic := range topics {
				if after = topic.Name.String(); topic.UID != "" && !yield(topic, nil) {
					return
				}
			}
			full = len(topics) == page
		}
	}
}

// offloadStatus adds up what a topic's partitions say, as far as they can be asked.
func (s *adminService) offloadStatus(ctx context.Context, topic registry.Topic) (*varvev1.GetOffloadStatusResponse, error) {
	sum := &varvev1.GetOffloadStatusResponse{Topic: topic.Name.String()}
	if topic.Attachment == nil {
		sum.Store = s.env.Registry.Settings(topic).Store
	}
	stats, err := s.GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: topic.Name.String()})
	for _, p := range stats.GetPartitions() {
		sum.Bytes += p.GetBytes()
		sum.OffloadedBytes += p.GetOffloadedBytes()
		sum.LocalBytes += p.GetLocalBytes()
		sum.PendingLedgers += p.GetPendingLedgers()
		sum.MigratingLedgers += p.GetMigratingLedgers()
		sum.MigratingBytes += p.GetMigratingBytes()
		if since := p.GetPendingSince(); since != nil {
			sum.PendingAgeMillis = max(sum.GetPendingAgeMillis(), time.Since(since.AsTime()).Milliseconds(), 1)
		}
		sum.Error = cmp.Or(sum.GetError(), p.GetOffloadError())
	}
	return sum, err
}

func (s *adminService) GetOffloadStatus(req *varvev1.GetOffloadStatusRequest, stream varvev1.AdminService_GetOffloadStatusServer) error {
	ctx := stream.Context()
	for topic, err := range s.topicsOf(ctx, req.GetScope()) {
		if err != nil {
			return err
		}
		sum, err := s.offloadStatus(ctx, topic)
		if s.env.Registry.Gone(topic) {
			continue
		}
		if err != nil {
			sum.Error = status.Convert(err).Message()
		}
		if err := stream.Send(sum); err != nil {
			return err
		}
	}
	return nil
}

// reporting runs work, and meanwhile and at its end calls report, which keeps the client from giving up.
func reporting(ctx context.Context, work func(context.Context) error, report func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	for {
		select {
		case err := <-done:
			return cmp.Or(report(), err)
		case <-time.After(progressEvery):
			if report() != nil {
				cancel()
			}
		}
	}
}

func (s *adminService) VerifyOffload(req *varvev1.VerifyOffloadRequest, stream varvev1.AdminService_VerifyOffloadServer) error {
	if req.Partition != nil && req.GetScope().GetTopic() == "" {
		return fault.New(fault.Invalid, "a partition needs a topic: name one as the scope")
	}
	var mu sync.Mutex
	news := &varvev1.VerifyOffloadResponse{}
	add := func(done *varvev1.VerifyOffloadResponse) {
		mu.Lock()
		defer mu.Unlock()
		news.Ledgers, news.Bytes, news.Damage = news.GetLedgers()+done.GetLedgers(), news.GetBytes()+done.GetBytes(), append(news.Damage, done.GetDamage()...)
	}
	return reporting(stream.Context(), func(ctx context.Context) error {
		for topic, err := range s.topicsOf(ctx, req.GetScope()) {
			if err != nil {
				return err
			}
			targets, err := s.router.targets(ctx, topic, req.Partition)
			if err == nil {
				err = each(ctx, targets, func(ctx context.Context, _ int, t target) error { return s.verify(ctx, t, req.GetRepair(), add) })
			}
			if err != nil && !s.env.Registry.Gone(topic) {
				return err
			}
		}
		return nil
	}, func() error {
		mu.Lock() // held while the client is slow, so that reports do not pile up
		defer mu.Unlock()
		defer func() { news = &varvev1.VerifyOffloadResponse{} }()
		return stream.Send(news)
	})
}

func (s *adminService) verify(ctx context.Context, t target, repair bool, add func(*varvev1.VerifyOffloadResponse)) error {
	if t.peer != nil {
		name, partition := t.request()
		stream, err := t.admin().VerifyOffload(ctx, &varvev1.VerifyOffloadRequest{
			Scope: &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: name}}, Partition: partition, Repair: repair,
		})
		if err != nil {
			return err
		}
		return rpc.Relay(stream, func(done *varvev1.VerifyOffloadResponse) error {
			add(done)
			return nil
		})
	}
	log, err := s.router.log(ctx, t)
	if err != nil {
		return err
	}
	// A store's failure is final here: a client that tried again would start from the beginning, and get no further.
	if err = log.Verify(ctx, repair, add); err != nil && log.Err() == nil && ctx.Err() == nil {
		return fault.Wrap(fault.Refused, err)
	}
	return err
}
