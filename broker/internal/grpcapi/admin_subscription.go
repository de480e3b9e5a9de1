package grpcapi

import (
	"context"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/subscription"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (s *adminService) CreateSubscription(ctx context.Context, req *varvev1.CreateSubscriptionRequest) (*varvev1.CreateSubscriptionResponse, error) {
	name := req.GetSubscription()
	if err := registry.CheckSubscriptionName(name); err != nil {
		return nil, err
	}
	topic, err := s.router.table.Topic(ctx, req.GetTopic(), true)
	if err != nil {
		return nil, err
	}
	topic, created, err := s.env.Registry.CreateSubscription(ctx, topic, name, req.GetFrom(), req.GetSettings())
	if err != nil {
		return nil, err
	}
	// Also for one that exists, since this may repeat a call that was cut off. Skipping nothing makes each owner find the start.
	if len(topic.Subscriptions[name].GetStart()) > 0 {
		if _, err := s.skip(ctx, topic, &varvev1.SkipMessagesRequest{Subscription: name}); err != nil {
			return nil, err
		}
	}
	if !created {
		return nil, fault.New(fault.Exists, "subscription %s of %s exists already: use it, or change it with `varve subscription update` or `seek`", name, topic.Name)
	}
	return &varvev1.CreateSubscriptionResponse{Subscription: topic.Subscription(name)}, nil
}

func (s *adminService) UpdateSubscription(ctx context.Context, req *varvev1.UpdateSubscriptionRequest) (*varvev1.UpdateSubscriptionResponse, error) {
	topic, err := s.router.table.Topic(ctx, req.GetTopic(), false)
	if err == nil {
		topic, err = s.env.Registry.UpdateSubscription(ctx, topic, req.GetSubscription(), req.GetSettings())
	}
	return &varvev1.UpdateSubscriptionResponse{Subscription: topic.Subscription(req.GetSubscription())}, err
}

func (s *adminService) ListSubscriptions(ctx context.Context, req *varvev1.ListSubscriptionsRequest) (*varvev1.ListSubscriptionsResponse, error) {
	topic, err := s.router.table.Topic(ctx, req.GetTopic(), false)
	resp := &varvev1.ListSubscriptionsResponse{}
	for _, name := range topic.SubscriptionNames() {
		resp.Subscriptions = append(resp.Subscriptions, topic.Subscription(name))
	}
	return resp, err
}

func (s *adminService) DeleteSubscription(ctx context.Context, req *varvev1.DeleteSubscriptionRequest) (*varvev1.DeleteSubscriptionResponse, error) {
	topic, err := s.router.table.Topic(ctx, req.GetTopic(), false)
	if err == nil {
		err = s.env.Registry.DeleteSubscription(ctx, topic, req.GetSubscription())
	}
	return &varvev1.DeleteSubscriptionResponse{}, err
}

// subscription returns a subscription in a partition that is served here.
func (s *adminService) subscription(ctx context.Context, t target, name string) (*subscription.Subscription, error) {
	log, err := s.router.log(ctx, t)
	if err != nil {
		return nil, err
	}
	return log.Subscriptions(t.topic).Get(ctx, name)
}

func (s *adminService) SeekSubscription(ctx context.Context, req *varvev1.SeekSubscriptionRequest) (*varvev1.SeekSubscriptionResponse, error) {
	if req.GetTo().GetAt() == nil {
		return nil, fault.New(fault.Invalid, "the seek names no position: give earliest, latest, a message id or a time")
	}
	only := req.Partition
	if id := req.GetTo().GetId(); id != nil && only == nil {
		only = new(id.GetPartition())
	}
	targets, err := s.router.find(ctx, req.GetTopic(), only)
	if err != nil {
		return nil, err
	}
	return &varvev1.SeekSubscriptionResponse{}, each(ctx, targets, func(ctx context.Context, _ int, t target) error {
		if t.peer != nil {
			req := proto.CloneOf(req)
			req.Topic, req.Partition = t.request()
			_, err := t.admin().SeekSubscription(ctx, req)
			return err
		}
		sub, err := s.subscription(ctx, t, req.GetSubscription())
		if err != nil {
			return err
		}
		return sub.Seek(ctx, req.GetTo())
	})
}

func (s *adminService) SkipMessages(ctx context.Context, req *varvev1.SkipMessagesRequest) (*varvev1.SkipMessagesResponse, error) {
	topic, err := s.router.table.Topic(ctx, req.GetTopic(), false)
	switch {
	case err != nil:
		return nil, err
	case req.GetCount() < -1:
		return nil, fault.New(fault.Invalid, "cannot skip %d messages: give their number, or -1 for all", req.GetCount())
	case req.GetBefore() != nil && req.GetCount() != -1:
		return nil, fault.New(fault.Invalid, "a skip cannot have both a number and a position: give -1 as the number")
	case req.GetCount() > 0 && req.Partition == nil && topic.Partitions > 1:
		return nil, fault.New(fault.Invalid, "topic %s has %d partitions, and no one order of messages: name the partition to skip in (--partition), or skip all", topic.Name, topic.Partitions)
	}
	return s.skip(ctx, topic, req)
}

func (s *adminService) skip(ctx context.Context, topic registry.Topic, req *varvev1.SkipMessagesRequest) (*varvev1.SkipMessagesResponse, error) {
	targets, err := s.router.targets(ctx, topic, req.Partition)
	if err != nil {
		return nil, err
	}
	var total atomic.Int64
	err = each(ctx, targets, func(ctx context.Context, _ int, t target) error {
		if t.peer != nil {
			req := proto.CloneOf(req)
			req.Topic, req.Partition = t.request()
			resp, err := t.admin().SkipMessages(ctx, req)
			total.Add(resp.GetSkipped())
			return err
		}
		sub, err := s.subscription(ctx, t, req.GetSubscription())
		if err != nil || req.GetCount() == 0 {
			return err
		}
		var skipped int64
		if req.GetBefore() != nil {
			skipped, err = sub.SkipBefore(ctx, req.GetBefore())
		} else {
			skipped, err = sub.Skip(ctx, req.GetCount(), req.GetToken())
		}
		total.Add(skipped)
		return err
	})
	return &varvev1.SkipMessagesResponse{Skipped: total.Load()}, err
}

func (s *adminService) ExplainTopic(ctx context.Context, req *varvev1.ExplainTopicRequest) (*varvev1.ExplainTopicResponse, error) {
	targets, err := s.router.find(ctx, req.GetTopic(), req.Partition)
	if err != nil {
		return nil, err
	}
	parts := make([][]*varvev1.Reason, len(targets))
	err = each(ctx, targets, func(ctx context.Context, i int, t target) error {
		if t.peer != nil {
			req := proto.CloneOf(req)
			req.Topic, req.Partition = t.request()
			resp, err := t.admin().ExplainTopic(ctx, req)
			parts[i] = resp.GetReasons()
			return err
		}
		log, err := s.router.log(ctx, t)
		if err == nil {
			parts[i] = log.Explain(ctx, t.topic)
		}
		return err
	})
	return &varvev1.ExplainTopicResponse{Reasons: slices.Concat(parts...)}, err
}
