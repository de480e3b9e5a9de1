package permit

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/auth"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/access"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// further returns the rights that a request needs for what it would do beyond its own resource.
func (d Desk) further(ctx context.Context, req proto.Message, on auth.Resource) ([]access.Need, error) {
	if on.Tenant == "" {
		return nil, nil
	}
	switch req := req.(type) {
	case *varvev1.CreateSubscriptionRequest:
		if s := req.GetSettings(); s.GetMaxDeliveries() != 0 || s.GetDeadLetterTopic() != "" {
			return d.deadLetters(ctx, req.GetTopic(), req.GetSubscription(), s.GetDeadLetterTopic())
		}
	case *varvev1.UpdateSubscriptionRequest:
		return d.changingDeadLetters(ctx, req)
	case *varvev1.MigrateOffloadRequest:
		return d.choosing(ctx, on, req.GetTo())
	case *varvev1.UpdatePolicyRequest:
		needs, err := d.choosing(ctx, on, req.GetSet().GetOffloadStore())
		if registry.TouchesLimits(req.GetSet(), req.GetUnset()) {
			needs = append(needs, access.Need{Action: auth.Operate, Resource: on, Doing: "change the limits of"})
		}
		return needs, err
	case *varvev1.DeleteNamespaceRequest:
		return d.sheddingLimits(ctx, on, req.GetNamespace())
	}
	return nil, nil
}

// changingDeadLetters is deadLetters for an update, which may leave the limit or the topic as it is.
func (d Desk) changingDeadLetters(ctx context.Context, req *varvev1.UpdateSubscriptionRequest) ([]access.Need, error) {
	s := req.GetSettings()
	if s.GetMaxDeliveries() != 0 && s.DeadLetterTopic == nil {
		name, err := registry.ParseTopic(req.GetTopic())
		if err != nil {
			return nil, err
		}
		topic, err := d.Registry.Topic(ctx, name)
		if err != nil {
			return nil, err
		}
		// Naming it in the request keeps a concurrent change from leading to another than is checked.
		s.DeadLetterTopic = new(topic.Subscriptions[req.GetSubscription()].GetDeadLetterTopic())
	}
	if s == nil || s.DeadLetterTopic == nil || s.MaxDeliveries != nil && s.GetMaxDeliveries() == 0 && s.GetDeadLetterTopic() == "" {
		return nil, nil
	}
	return d.deadLetters(ctx, req.GetTopic(), req.GetSubscription(), s.GetDeadLetterTopic())
}

// deadLetters keeps a consumer from having the broker produce to, or create, a topic that it could not itself. An empty target is the default.
func (d Desk) deadLetters(ctx context.Context, topic, subscription, target string) ([]access.Need, error) {
	name, err := registry.ParseTopic(topic)
	if err = cmp.Or(err, registry.CheckSubscriptionName(subscription)); err != nil {
		return nil, err
	}
	dead, err := registry.ParseTopic(cmp.Or(target, registry.DefaultDeadLetterTopic(name, subscription)))
	if err != nil {
		return nil, fault.New(fault.Invalid, "name another dead-letter topic: %w", err)
	}
	needs := []access.Need{{Action: auth.Produce, Resource: Topic(dead), Doing: "send dead letters to"}}
	// Any other error may be about another tenant's records, and so is not for this caller to see.
	if usable, err := d.Registry.ExistsOrAutoCreates(ctx, dead); fault.KindOf(err) == fault.Unavailable {
		return nil, err
	} else if !usable {
		needs = append(needs, access.Need{Action: auth.Manage, Resource: Topic(dead), Doing: "create, while auto-create is off, the dead-letter"})
	}
	return needs, nil
}

func (d Desk) choosing(ctx context.Context, on auth.Resource, store string) ([]access.Need, error) {
	if store == "" {
		return nil, nil
	}
	if allowed, err := d.Registry.TenantMayChoose(ctx, on.Tenant, store); allowed || err != nil {
		return nil, err
	}
	doing := fmt.Sprintf("choose %.80q, which is not among its tenant's stores (`varve tenant list`), for", store)
	return []access.Need{{Action: auth.Operate, Resource: on, Doing: doing}}, nil
}

// sheddingLimits keeps a tenant's admin from lifting a namespace's limits by making it anew.
func (d Desk) sheddingLimits(ctx context.Context, on auth.Resource, namespace string) ([]access.Need, error) {
	scope, err := d.Registry.Scope(ctx, &varvev1.Scope{Scope: &varvev1.Scope_Namespace{Namespace: namespace}})
	if err != nil {
		return nil, err
	}
	layers, err := d.Registry.Policy(ctx, scope)
	if err != nil && fault.KindOf(err) != fault.DataLoss {
		return nil, err
	}
	if err == nil && !registry.TouchesLimits(layers.GetNamespace(), nil) {
		return nil, nil
	}
	return []access.Need{{Action: auth.Operate, Resource: on, Doing: "delete, and so lift the limits of,"}}, nil
}
