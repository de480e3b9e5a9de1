// Package permit says which rights each request needs. A front end that speaks
// another protocol asks with the request of the gRPC API that does the same.
package permit

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/auth"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/access"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Desk checks requests against a broker's gate.
type Desk struct {
	Gate     *access.Gate
	Registry *registry.Registry
}

// Check returns nil if a caller may make a request, which for a stream is its first. A stream
// must then hold the right that is returned, unless that is nil. Nothing of the resource is looked
// up until that right is found, so a refusal does not tell whether the resource exists.
//
// It may change the request: an update that leaves the dead-letter topic as it is comes to name the one that was checked.
func (d Desk) Check(ctx context.Context, c access.Caller, req proto.Message) (*access.Need, error) {
	if c.Trusted() {
		return nil, nil
	}
	need, err := needOf(req)
	if err != nil || need == nil {
		return nil, err
	}
	if err := d.Gate.Check(ctx, c, *need); err != nil {
		return nil, err
	}
	further, err := d.further(ctx, req, need.Resource)
	for i := 0; err == nil && i < len(further); i++ {
		err = d.Gate.Check(ctx, c, further[i])
	}
	return need, err
}

// needOf returns nil for a list of everything, whose handler leaves out what the caller may not view, and for the cluster's name.
func needOf(req proto.Message) (*access.Need, error) {
	switch req := req.(type) {
	case *varvev1.LookupRequest:
		need, err := onTopic(auth.View, req.GetTopic())
		if err == nil && req.GetCreate() {
			need.Action, need.Or, need.Doing = auth.Produce, auth.Consume, "use"
		}
		return need, err
	case *varvev1.PutSchemaRequest:
		need, err := onTopic(auth.Produce, req.GetTopic())
		if err == nil {
			need.Or, need.Doing = auth.Consume, "add a schema to"
		}
		return need, err
	case *varvev1.PublishRequest:
		return onTopic(auth.Produce, req.GetTopic())
	case *varvev1.ProduceRequest:
		return onOpened(auth.Produce, req.GetOpen().GetTopic())
	case *wire.ReplicateRequest:
		return onOpened(auth.Replicate, req.GetOpen().GetTopic())
	case *wire.ShareProgressRequest:
		return onTopic(auth.Consume, req.GetTopic())
	case *varvev1.ConsumeRequest:
		return onOpened(auth.Consume, req.GetOpen().GetTopic())

	case *varvev1.GetTopicStatsRequest, *varvev1.ListLedgersRequest, *varvev1.ListSubscriptionsRequest:
		return onSubject(auth.View, req)
	case *varvev1.GetPolicyRequest, *varvev1.GetOffloadStatusRequest, *varvev1.GetSchemaRequest, *varvev1.ListSchemasRequest:
		return onSubject(auth.View, req)
	case *varvev1.ReadRequest, *varvev1.CreateSubscriptionRequest, *varvev1.UpdateSubscriptionRequest, *varvev1.DeleteSubscriptionRequest,
		*varvev1.SeekSubscriptionRequest, *varvev1.SkipMessagesRequest, *varvev1.GetEntryRequest, *varvev1.ExplainTopicRequest: // which shows keys
		return onSubject(auth.Consume, req)
	case *varvev1.CreateTopicRequest, *varvev1.DeleteTopicRequest, *varvev1.GrowTopicRequest, *varvev1.UnloadTopicRequest, *varvev1.RollTopicRequest,
		*varvev1.UpdatePolicyRequest, *varvev1.RunOffloadRequest, *varvev1.VerifyOffloadRequest, *varvev1.MigrateOffloadRequest, *varvev1.DeleteSchemaRequest,
		*varvev1.TerminateTopicRequest,
		*varvev1.CreateNamespaceRequest, *varvev1.DeleteNamespaceRequest, *varvev1.GrantRequest, *varvev1.RevokeRequest, *varvev1.ListGrantsRequest:
		return onSubject(auth.Manage, req)

	case *varvev1.ListTopicsRequest:
		if req.GetNamespace() == "" {
			return nil, nil
		}
		return onNamespace(auth.View, req.GetNamespace())
	case *varvev1.ListNamespacesRequest:
		if req.GetTenant() == "" {
			return nil, nil
		}
		return onTenant(auth.View, req.GetTenant())
	case *varvev1.ListTenantsRequest, *wire.IntroduceRequest:
		return nil, nil
	case *varvev1.GetClusterStatusRequest, *varvev1.ListStoresRequest, *varvev1.ListRemotesRequest, *varvev1.ListMetaMembersRequest:
		return &access.Need{Action: auth.View}, nil
	case *wire.TryStoreRequest: // which opens any path or address, and is not logged
		return nil, fault.New(fault.Denied, "only the cluster's brokers may make this call: use `varve store check`")
	}
	// Tenants, stores, remotes, bookies, etcd, restoring, attaching and accepting a loss; and whatever is added and not listed here.
	return &access.Need{Action: auth.Operate}, nil
}

// onSubject is a right on the topic, scope or namespace that a request names.
func onSubject(action auth.Action, req proto.Message) (*access.Need, error) {
	switch req := req.(type) {
	case interface{ GetTopic() string }:
		return onTopic(action, req.GetTopic())
	case interface{ GetNamespace() string }:
		return onNamespace(action, req.GetNamespace())
	case interface{ GetScope() *varvev1.Scope }:
		switch scope := req.GetScope().GetScope().(type) {
		case *varvev1.Scope_Topic:
			return onTopic(action, scope.Topic)
		case *varvev1.Scope_Namespace:
			return onNamespace(action, scope.Namespace)
		}
	}
	if action != auth.View {
		action = auth.Operate
	}
	return &access.Need{Action: action}, nil
}

func onOpened(action auth.Action, topic string) (*access.Need, error) {
	if topic == "" {
		return nil, fault.New(fault.Invalid, "the stream names no topic: make its first request an open")
	}
	return onTopic(action, topic)
}

func onTopic(action auth.Action, topic string) (*access.Need, error) {
	name, err := registry.ParseTopic(topic)
	if err != nil {
		return nil, err
	}
	return &access.Need{Action: action, Resource: Topic(name)}, nil
}

// Topic returns the resource that a topic is.
func Topic(name names.Topic) auth.Resource {
	return auth.Resource{Tenant: name.Namespace.Tenant, Namespace: name.Namespace.Name, Topic: name.Name}
}

func onNamespace(action auth.Action, namespace string) (*access.Need, error) {
	ns, err := registry.ParseNamespace(namespace)
	if err != nil {
		return nil, err
	}
	return &access.Need{Action: action, Resource: auth.Resource{Tenant: ns.Tenant, Namespace: ns.Name}}, nil
}

func onTenant(action auth.Action, tenant string) (*access.Need, error) {
	if err := names.Check("tenant name", tenant); err != nil {
		return nil, fault.Wrap(fault.Invalid, err)
	}
	return &access.Need{Action: action, Resource: auth.Resource{Tenant: tenant}}, nil
}
