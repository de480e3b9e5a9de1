package client

import (
	"context"
	"iter"
	"math/rand/v2"
	"slices"

	"google.golang.org/protobuf/proto"

	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Admin manages tenants, grants, topics, subscriptions, policies, stores and remotes, with one method for each
// call of the gRPC AdminService and TenantService. It is safe for concurrent use.
//
// A call whose answer is lost is made again, so one that creates something can find
// its own work and return [ErrAlreadyExists], and one that removes something [ErrNotFound].
type Admin struct{ client *Client }

// Admin returns the client's handle for administration.
func (c *Client) Admin() *Admin { return &Admin{c} }

// CreateTopic creates a topic.
func (a *Admin) CreateTopic(ctx context.Context, req *varvev1.CreateTopicRequest) (*varvev1.CreateTopicResponse, error) {
	return call(ctx, a.client, adminStub.CreateTopic, req)
}

// ListTopics returns one page of topics.
func (a *Admin) ListTopics(ctx context.Context, req *varvev1.ListTopicsRequest) (*varvev1.ListTopicsResponse, error) {
	return call(ctx, a.client, adminStub.ListTopics, req)
}

// DeleteTopic deletes a topic with its messages, subscriptions, policy and grants.
func (a *Admin) DeleteTopic(ctx context.Context, req *varvev1.DeleteTopicRequest) (*varvev1.DeleteTopicResponse, error) {
	return call(ctx, a.client, adminStub.DeleteTopic, req)
}

// GrowTopic adds partitions. Running producers, consumers and followers take them up within seconds.
func (a *Admin) GrowTopic(ctx context.Context, req *varvev1.GrowTopicRequest) (*varvev1.GrowTopicResponse, error) {
	return call(ctx, a.client, adminStub.GrowTopic, req)
}

// UnloadTopic hands partitions to another broker.
func (a *Admin) UnloadTopic(ctx context.Context, req *varvev1.UnloadTopicRequest) (*varvev1.UnloadTopicResponse, error) {
	return call(ctx, a.client, adminStub.UnloadTopic, req)
}

// TerminateTopic refuses all of a topic's producers from now on, for good.
func (a *Admin) TerminateTopic(ctx context.Context, req *varvev1.TerminateTopicRequest) (*varvev1.TerminateTopicResponse, error) {
	return call(ctx, a.client, adminStub.TerminateTopic, req)
}

// ExplainTopic says what keeps a topic's oldest data, and what holds up its producers and subscriptions.
func (a *Admin) ExplainTopic(ctx context.Context, req *varvev1.ExplainTopicRequest) (*varvev1.ExplainTopicResponse, error) {
	return call(ctx, a.client, adminStub.ExplainTopic, req)
}

// GetTopicStats returns the owner, size, reads and subscriptions of a topic's partitions.
func (a *Admin) GetTopicStats(ctx context.Context, req *varvev1.GetTopicStatsRequest) (*varvev1.GetTopicStatsResponse, error) {
	return call(ctx, a.client, adminStub.GetTopicStats, req)
}

// ListLedgers yields a topic's ledgers by partition, oldest first, each once. An error ends the sequence.
func (a *Admin) ListLedgers(ctx context.Context, req *varvev1.ListLedgersRequest) iter.Seq2[*varvev1.ListLedgersResponse, error] {
	return func(yield func(*varvev1.ListLedgersResponse, error) bool) {
		last := MessageID{Partition: -1}
		seen := func(l *varvev1.Ledger) bool { // a stream that broke starts again from the top
			id := MessageID{Partition: int(l.GetPartition()), Ledger: l.GetId()}
			if id.Compare(last) <= 0 {
				return true
			}
			last = id
			return false
		}
		steps := func(resp *varvev1.ListLedgersResponse) int64 { return int64(len(resp.GetLedgers())) }
		for resp, err := range callStream(ctx, a.client, adminStub.ListLedgers, req, steps) {
			if err == nil {
				resp.Ledgers = slices.DeleteFunc(resp.Ledgers, seen)
			}
			if !yield(resp, err) {
				return
			}
		}
	}
}

// RollTopic closes a topic's open ledgers.
func (a *Admin) RollTopic(ctx context.Context, req *varvev1.RollTopicRequest) (*varvev1.RollTopicResponse, error) {
	return call(ctx, a.client, adminStub.RollTopic, req)
}

// RecoverTopic gives up for good what is only on bookies that do not answer, and yields what
// that was, by partition. The call is made when the sequence is ranged over.
func (a *Admin) RecoverTopic(ctx context.Context, req *varvev1.RecoverTopicRequest) iter.Seq2[*varvev1.RecoverTopicResponse, error] {
	return callStream(ctx, a.client, adminStub.RecoverTopic, req, oneStep)
}

// CreateSubscription creates a subscription, and its topic if the auto-create policy allows that.
func (a *Admin) CreateSubscription(ctx context.Context, req *varvev1.CreateSubscriptionRequest) (*varvev1.CreateSubscriptionResponse, error) {
	return call(ctx, a.client, adminStub.CreateSubscription, req)
}

// UpdateSubscription changes the settings that are present in the request.
func (a *Admin) UpdateSubscription(ctx context.Context, req *varvev1.UpdateSubscriptionRequest) (*varvev1.UpdateSubscriptionResponse, error) {
	return call(ctx, a.client, adminStub.UpdateSubscription, req)
}

// ListSubscriptions returns the names and settings of a topic's subscriptions.
func (a *Admin) ListSubscriptions(ctx context.Context, req *varvev1.ListSubscriptionsRequest) (*varvev1.ListSubscriptionsResponse, error) {
	return call(ctx, a.client, adminStub.ListSubscriptions, req)
}

// DeleteSubscription deletes a subscription, which ends its consumers.
func (a *Admin) DeleteSubscription(ctx context.Context, req *varvev1.DeleteSubscriptionRequest) (*varvev1.DeleteSubscriptionResponse, error) {
	return call(ctx, a.client, adminStub.DeleteSubscription, req)
}

// SeekSubscription leaves all before a position acknowledged, and all from it on unacknowledged.
func (a *Admin) SeekSubscription(ctx context.Context, req *varvev1.SeekSubscriptionRequest) (*varvev1.SeekSubscriptionResponse, error) {
	return call(ctx, a.client, adminStub.SeekSubscription, req)
}

// SkipMessages acknowledges the oldest unacknowledged messages. A request without a token
// gets a random one, so that it skips once although it may be sent again.
func (a *Admin) SkipMessages(ctx context.Context, req *varvev1.SkipMessagesRequest) (*varvev1.SkipMessagesResponse, error) {
	if req != nil && req.GetToken() == 0 {
		req = proto.CloneOf(req)
		req.Token = rand.Uint64() | 1
	}
	return call(ctx, a.client, adminStub.SkipMessages, req)
}

// UpdatePolicy changes the named settings of a scope and keeps its others.
func (a *Admin) UpdatePolicy(ctx context.Context, req *varvev1.UpdatePolicyRequest) (*varvev1.UpdatePolicyResponse, error) {
	return call(ctx, a.client, adminStub.UpdatePolicy, req)
}

// GetPolicy returns the settings that apply to a scope, and where they come from.
func (a *Admin) GetPolicy(ctx context.Context, req *varvev1.GetPolicyRequest) (*varvev1.GetPolicyResponse, error) {
	return call(ctx, a.client, adminStub.GetPolicy, req)
}

// AddStore checks that a store works, and records it.
func (a *Admin) AddStore(ctx context.Context, req *varvev1.AddStoreRequest) (*varvev1.AddStoreResponse, error) {
	return call(ctx, a.client, adminStub.AddStore, req)
}

// ListStores returns the cluster's stores.
func (a *Admin) ListStores(ctx context.Context, req *varvev1.ListStoresRequest) (*varvev1.ListStoresResponse, error) {
	return call(ctx, a.client, adminStub.ListStores, req)
}

// CheckStore has every broker try a store. What does not work is in the response, and is no error.
func (a *Admin) CheckStore(ctx context.Context, req *varvev1.CheckStoreRequest) (*varvev1.CheckStoreResponse, error) {
	return call(ctx, a.client, adminStub.CheckStore, req)
}

// RemoveStore forgets a store that holds no history and that no policy or tenant names.
func (a *Admin) RemoveStore(ctx context.Context, req *varvev1.RemoveStoreRequest) (*varvev1.RemoveStoreResponse, error) {
	return call(ctx, a.client, adminStub.RemoveStore, req)
}

// RunOffload offloads all of a topic, and yields its progress. The call is made when
// the sequence is ranged over. An error ends it; after a change of broker, the counts
// start again from what is left.
func (a *Admin) RunOffload(ctx context.Context, req *varvev1.RunOffloadRequest) iter.Seq2[*varvev1.RunOffloadResponse, error] {
	return callStream(ctx, a.client, adminStub.RunOffload, req, nil)
}

// GetClusterStatus returns the cluster's brokers and bookies.
func (a *Admin) GetClusterStatus(ctx context.Context, req *varvev1.GetClusterStatusRequest) (*varvev1.GetClusterStatusResponse, error) {
	return call(ctx, a.client, adminStub.GetClusterStatus, req)
}

// DrainBookie moves a bookie's data to the others, and yields its progress until none is
// left. The call is made when the sequence is ranged over. An error ends it, but not the drain.
func (a *Admin) DrainBookie(ctx context.Context, req *varvev1.DrainBookieRequest) iter.Seq2[*varvev1.DrainBookieResponse, error] {
	return callStream(ctx, a.client, adminStub.DrainBookie, req, nil)
}
