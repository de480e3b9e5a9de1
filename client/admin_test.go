package client_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varve/varve/client"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

func TestAdmin(t *testing.T) {
	t.Parallel()
	cluster := varvetest.Start(t, varvetest.Config{Bookies: 3, Brokers: 2})
	c := connect(t, 0, deadAddress(t), cluster.Addr())
	ctx, admin := t.Context(), c.Admin()

	status, err := admin.GetClusterStatus(ctx, &varvev1.GetClusterStatusRequest{})
	require.NoError(t, err)
	require.Len(t, status.GetBookies(), 3)
	createTopic(t, c, "t", 4)
	topics, err := admin.ListTopics(ctx, &varvev1.ListTopicsRequest{})
	require.NoError(t, err)
	require.Equal(t, "public/default/t", topics.GetTopics()[0].GetName())

	_, err = admin.AddStore(ctx, &varvev1.AddStoreRequest{Name: "cold", Url: "file://" + t.TempDir()})
	require.NoError(t, err)
	stores, err := admin.ListStores(ctx, &varvev1.ListStoresRequest{})
	require.NoError(t, err)
	require.Contains(t, stores.String(), "cold")
	scope := &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: "t"}}
	_, err = admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: scope, Set: &varvev1.Policy{OffloadStore: new("cold"), KeepLocalMillis: new(int64(0))}})
	require.NoError(t, err)
	policy, err := admin.GetPolicy(ctx, &varvev1.GetPolicyRequest{Scope: scope})
	require.NoError(t, err)
	require.Equal(t, "cold", policy.GetEffective().GetOffloadStore())

	j := newJournal(t, c, "t", 50)
	j.send(t, 500)
	require.NoError(t, j.producer.Flush(ctx))
	for partition := range int32(4) { // these go to the owners
		_, err := admin.RollTopic(ctx, &varvev1.RollTopicRequest{Topic: "t", Partition: &partition})
		require.NoError(t, err)
	}
	for _, err := range admin.RunOffload(ctx, &varvev1.RunOffloadRequest{Topic: "t", Wait: true}) {
		require.NoError(t, err)
	}
	var offloaded int64
	for resp, err := range admin.ListLedgers(ctx, &varvev1.ListLedgersRequest{Topic: "t"}) {
		require.NoError(t, err)
		for _, l := range resp.GetLedgers() {
			if l.GetStore() == "cold" && len(l.GetBookies()) == 0 {
				offloaded += l.GetMessages()
			}
		}
	}
	require.EqualValues(t, 500, offloaded)
	j.checkTopic(t, c, "t")
}

func TestBrokersRefusalsKeepTheirKind(t *testing.T) {
	t.Parallel()
	c := varvetest.Start(t, varvetest.Config{}).Client()
	ctx := t.Context()
	is := func(err, kind error, name string) {
		t.Helper()
		require.ErrorIs(t, err, kind)
		require.ErrorContains(t, err, name)
		require.NotContains(t, err.Error(), "rpc error")
	}
	_, err := c.NewReader(ctx, "missing", client.ReaderConfig{})
	is(err, client.ErrNotFound, "missing")
	var errs []error
	for _, err := range c.Admin().ListLedgers(ctx, &varvev1.ListLedgersRequest{Topic: "missing"}) {
		errs = append(errs, err)
	}
	require.Len(t, errs, 1)
	is(errs[0], client.ErrNotFound, "missing")
	_, err = c.NewProducer(ctx, "bad name", client.ProducerConfig{})
	is(err, client.ErrInvalid, "bad name")

	createTopic(t, c, "taken", 1)
	_, err = c.Admin().CreateTopic(ctx, &varvev1.CreateTopicRequest{Topic: "taken"})
	is(err, client.ErrAlreadyExists, "taken")
	_, err = c.Admin().UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: &varvev1.Scope{}, Set: &varvev1.Policy{AutoCreate: new(false)}})
	require.NoError(t, err)
	_, err = c.NewProducer(ctx, "unwanted", client.ProducerConfig{})
	is(err, client.ErrNotFound, "unwanted")
}

func TestClosedClientLeavesNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Run("use", func(t *testing.T) {
		c := (&scripted{partitions: 3, produce: acknowledgeAfter(func(*varvev1.ProduceRequest) {})}).start(t, 0)
		j := newJournal(t, c, "t", 10)
		j.send(t, 100)
		require.NoError(t, j.producer.Flush(t.Context()))
	})
	for began := time.Now(); goleak.Find(before) != nil && time.Since(began) < 10*time.Second; { // each look is a short wait
	}
	goleak.VerifyNone(t, before)
}
