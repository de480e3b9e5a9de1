package lifecycle

import (
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/s3test"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

const (
	// bulk is what the tests store to see space freed, in messages of bulkSize. All else that they store is less than scraps.
	bulk, bulkSize = 4 << 20, 16 << 10
	scraps         = 256 << 10
)

func TestTopicDeletedAndCreatedAgain(t *testing.T) {
	c := newSmallCluster(t)
	c.addBroker(c.meta.MetaAddr, lease)
	store := t.TempDir()
	c.addStore("file://" + store)
	neighbour := c.publish("neighbour", 10, 10)
	c.offload("neighbour")
	old := c.create("orders", 4)
	c.setPolicy(topicScope("orders"), &varvev1.Policy{RollEntries: new(int64(12345))})
	c.publish("orders", bulk/bulkSize, bulkSize)
	c.offload("orders")
	producer, follower, consumer := c.producer("orders"), c.follower("orders"), c.consumer("orders")
	_, err := producer.Send(c.ctx, client.Message{Key: "old"})
	require.NoError(t, err)
	d, err := consumer.Next(c.ctx)
	require.NoError(t, err)
	require.NoError(t, consumer.Ack(d))
	require.NoError(t, consumer.Flush(c.ctx))
	c.awaitOnBookie(c.bookies[0], bulk, math.MaxInt64)
	inStore, _ := c.folderSize(store, old)
	require.Greater(t, inStore, int64(bulk))

	c.delete("orders")
	require.NotEqual(t, old, c.create("orders", 2))
	_, err = c.admin.DeleteTopic(c.ctx, &varvev1.DeleteTopicRequest{Topic: "orders", Uid: old})
	require.ErrorIs(t, err, client.ErrNotFound)
	fresh := c.publish("orders", 10, 10)

	_, err = producer.Send(c.ctx, client.Message{Key: "old"})
	require.ErrorIs(t, err, client.ErrNotFound)
	var m client.StoredMessage
	for err = nil; err == nil; m, err = follower.Next(c.ctx) {
		require.NotContains(t, fresh, m.Key)
	}
	require.ErrorIs(t, err, client.ErrNotFound)
	for err = nil; err == nil; d, err = consumer.Next(c.ctx) {
		require.NotContains(t, fresh, d.Key)
	}
	require.ErrorIs(t, err, client.ErrNotFound)

	c.awaitForgotten(old)
	_, items := c.folderSize(store, "orders")
	require.Zero(t, items, "files or folders in the store")
	c.awaitOnBookie(c.bookies[0], 0, scraps)
	for _, broker := range c.brokers {
		c.use(broker)
		require.Equal(t, fresh, c.read("orders"))
		require.Equal(t, neighbour, c.read("neighbour"))
		subscriptions, err := c.admin.ListSubscriptions(c.ctx, &varvev1.ListSubscriptionsRequest{Topic: "orders"})
		require.NoError(t, err)
		require.Empty(t, subscriptions.GetSubscriptions())
		policy, err := c.admin.GetPolicy(c.ctx, &varvev1.GetPolicyRequest{Scope: topicScope("orders")})
		require.NoError(t, err)
		require.Nil(t, policy.GetTopic())
	}
}

func TestDeletionOutlastsACrashAndAFailingStore(t *testing.T) {
	var failing atomic.Bool
	store := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if failing.Load() {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	c := newSmallCluster(t, store.Env...)
	c.addStore(store.URL)
	uid := c.create("orders", 2)
	c.publish("orders", bulk/bulkSize, bulkSize)
	c.offload("orders")
	c.publish("orders", 10, 10)
	c.awaitOnBookie(c.bookies[0], bulk, math.MaxInt64)
	objects := func() int {
		list, err := store.Client().ListObjectsV2(c.ctx, &s3.ListObjectsV2Input{Bucket: &store.Bucket})
		require.NoError(t, err)
		return len(list.Contents)
	}
	require.GreaterOrEqual(t, objects(), 2)

	failing.Store(true)
	c.delete("orders")
	c.brokers[0].Crash()
	fresh := c.publish("orders", 10, 10)
	c.awaitOnBookie(c.bookies[0], 0, scraps)
	rig.Await(t, "the store's failure to be logged", func() bool { return strings.Contains(c.brokers[0].Stderr(), "cannot write a catalog") })
	rig.Await(t, "the objects to be filed", func() bool { return len(c.records("deletions/", uid))+len(c.records("fencing/", uid)) == 0 })
	require.NotEmpty(t, c.records("garbage/", uid))

	c.brokers[0].Kill()
	failing.Store(false)
	c.brokers[0].Start()
	c.awaitForgotten(uid)
	list, err := store.Client().ListObjectsV2(c.ctx, &s3.ListObjectsV2Input{Bucket: &store.Bucket})
	require.NoError(t, err)
	for _, object := range list.Contents {
		require.NotContains(t, *object.Key, uid)
	}
	require.Equal(t, fresh, c.read("orders"))
}

func TestTopicWhoseBookiesAreGoneCanBeDeleted(t *testing.T) {
	c := newSmallCluster(t)
	uid := c.create("orders", 2)
	c.publish("orders", 10, 10)
	c.roll("orders")
	c.publish("orders", 10, 10)
	c.bookies[0].Kill()
	rig.Await(t, "the audit to miss the ledgers", func() bool { return c.status().GetUnderReplicated() >= 2 })
	c.delete("orders")
	c.addBookie(c.meta.MetaAddr, lease)
	require.Equal(t, c.publish("orders", 10, 10), c.read("orders"))
	c.awaitForgotten(uid)
	require.Zero(t, c.status().GetUnderReplicated())
}

// Neither the owner nor its bookie hears from etcd, and their leases outlast the test: only the fence can stop them.
func TestOwnerThatMissedADeletionAcknowledgesNothing(t *testing.T) {
	c := newCluster(t)
	way := nettest.NewProxy(t, c.meta.MetaAddr)
	c.addBookie(way.Addr(), 10*patience)
	stale := c.addBroker(way.Addr(), 10*patience)
	c.useOneCopy()
	conn, err := rpc.Dial(stale.Addr)
	require.NoError(t, err)
	defer conn.Close()
	publish := func() error {
		_, err := varvev1.NewLogServiceClient(conn).Publish(c.ctx, &varvev1.PublishRequest{Topic: "orders", Messages: []*varvev1.Message{{}}})
		return err
	}
	c.publish("orders", 1, 10)
	way.Freeze()
	require.NoError(t, publish())

	c.use(c.addBroker(c.meta.MetaAddr, lease))
	c.delete("orders")
	c.create("orders", 1)
	require.Equal(t, codes.Unavailable, status.Code(publish()))
}

func TestPartitionsAreAddedWhileClientsRun(t *testing.T) {
	c := newSmallCluster(t)
	c.addBroker(c.meta.MetaAddr, lease)
	c.create("orders", 1)
	tr := c.startTraffic("orders")
	tr.awaitProgress()
	for _, partitions := range []int{2, 5} {
		grown, err := c.admin.GrowTopic(c.ctx, &varvev1.GrowTopicRequest{Topic: "orders", Partitions: int32(partitions)})
		require.NoError(t, err)
		require.EqualValues(t, partitions, grown.GetTopic().GetPartitions())
		tr.await("the new partitions to be used", func() bool {
			_, followed := tr.followed.count()
			_, consumed := tr.confirmed.count()
			return followed == partitions && consumed == partitions
		})
	}
	_, err := c.admin.GrowTopic(c.ctx, &varvev1.GrowTopicRequest{Topic: "orders", Partitions: 4})
	require.ErrorIs(t, err, client.ErrInvalid)
	tr.finish("orders")
}
