// Package lifecycle checks on separate processes of the varve binary how topics grow, shrink by
// retention and are deleted, and how a cluster bears the absence of etcd.
package lifecycle

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/varve/varve/client"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

const (
	lease = 2 * time.Second
	// patience bounds each call. Only a failing test uses it up.
	patience = time.Minute
	// unlimited is how a policy says that there is no limit.
	unlimited = int64(-1)
)

// cluster starts as an etcd alone.
type cluster struct {
	*testing.T
	ctx              context.Context
	meta             *rig.Server
	etcd             *clientv3.Client
	bookies, brokers []*rig.Server
	// client knows the first broker.
	client *client.Client
	admin  *client.Admin
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	c := &cluster{T: t, meta: rig.NewServer(t, []string{"meta"})}
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(t.Context(), 5*patience)
	t.Cleanup(cancel)
	c.meta.Start()
	var err error
	c.etcd, err = clientv3.New(clientv3.Config{Endpoints: []string{c.meta.MetaAddr}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithNoProxy()}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.etcd.Close() })
	return c
}

// newSmallCluster has one bookie and one broker, whose environment gets env.
func newSmallCluster(t *testing.T, env ...string) *cluster {
	c := newCluster(t)
	c.addBookie(c.meta.MetaAddr, lease)
	c.addBroker(c.meta.MetaAddr, lease, env...)
	c.useOneCopy()
	return c
}

// addBookie starts a bookie that reaches etcd at an address.
func (c *cluster) addBookie(meta string, lease time.Duration) *rig.Server {
	s := rig.NewServer(c, []string{"bookie"}, "--meta", meta, "--lease", lease.String())
	s.Start()
	c.bookies = append(c.bookies, s)
	return s
}

func (c *cluster) addBroker(meta string, lease time.Duration, env ...string) *rig.Server {
	s := rig.NewServer(c, []string{"broker"}, "--meta", meta, "--lease", lease.String())
	s.Command.Env = env
	s.Start()
	if c.brokers = append(c.brokers, s); c.client == nil {
		c.use(s)
	}
	return s
}

// use makes the cluster's calls go to a broker.
func (c *cluster) use(broker *rig.Server) {
	c.client = c.connect(patience, broker)
	c.admin = c.client.Admin()
}

func (c *cluster) connect(timeout time.Duration, brokers ...*rig.Server) *client.Client {
	cfg := client.Config{Timeout: timeout}
	for _, s := range brokers {
		cfg.Servers = append(cfg.Servers, s.Addr)
	}
	connected, err := client.New(cfg)
	require.NoError(c, err)
	c.Cleanup(func() { _ = connected.Close() })
	return connected
}

func (c *cluster) useOneCopy() {
	c.setPolicy(nil, &varvev1.Policy{Quorum: &varvev1.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
}

func (c *cluster) addStore(url string) {
	_, err := c.admin.AddStore(c.ctx, &varvev1.AddStoreRequest{Name: "cold", Url: url})
	require.NoError(c, err)
}

func (c *cluster) status() *varvev1.GetClusterStatusResponse {
	c.Helper()
	status, err := c.admin.GetClusterStatus(c.ctx, &varvev1.GetClusterStatusRequest{})
	require.NoError(c, err)
	return status
}

func topicScope(topic string) *varvev1.Scope {
	return &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: topic}}
}

func (c *cluster) setPolicy(scope *varvev1.Scope, p *varvev1.Policy) {
	c.Helper()
	_, err := c.admin.UpdatePolicy(c.ctx, &varvev1.UpdatePolicyRequest{Scope: scope, Set: p})
	require.NoError(c, err)
}

// create returns the new topic's uid.
func (c *cluster) create(topic string, partitions int32) string {
	c.Helper()
	resp, err := c.admin.CreateTopic(c.ctx, &varvev1.CreateTopicRequest{Topic: topic, Partitions: partitions})
	require.NoError(c, err)
	return resp.GetTopic().GetUid()
}

func (c *cluster) delete(topic string) {
	c.Helper()
	_, err := c.admin.DeleteTopic(c.ctx, &varvev1.DeleteTopicRequest{Topic: topic})
	require.NoError(c, err)
}

func (c *cluster) roll(topic string) {
	c.Helper()
	_, err := c.admin.RollTopic(c.ctx, &varvev1.RollTopicRequest{Topic: topic})
	require.NoError(c, err)
}

func (c *cluster) offload(topic string) {
	c.Helper()
	for _, err := range c.admin.RunOffload(c.ctx, &varvev1.RunOffloadRequest{Topic: topic, Wait: true}) {
		require.NoError(c, err)
	}
}

func (c *cluster) producer(topic string) *client.Producer {
	c.Helper()
	p, err := c.client.NewProducer(c.ctx, topic, client.ProducerConfig{})
	require.NoError(c, err)
	return p
}

func (c *cluster) consumer(topic string) *client.Consumer {
	c.Helper()
	consumer, err := c.client.NewConsumer(c.ctx, topic, client.ConsumerConfig{Subscription: "work"})
	require.NoError(c, err)
	return consumer
}

func (c *cluster) follower(topic string) *client.Reader {
	c.Helper()
	r, err := c.client.NewReader(c.ctx, topic, client.ReaderConfig{Follow: true})
	require.NoError(c, err)
	return r
}

// publish stores n messages of random bytes, and returns their keys, sorted.
func (c *cluster) publish(topic string, n, size int) (keys []string) {
	c.Helper()
	p, batch := c.producer(topic), rand.Text()
	for i := range n {
		m := client.Message{Key: batch + strconv.Itoa(i), Value: make([]byte, size)}
		_, _ = rand.Read(m.Value)
		require.NoError(c, p.SendAsync(c.ctx, m, nil))
		keys = append(keys, m.Key)
	}
	require.NoError(c, p.Close(c.ctx))
	slices.Sort(keys)
	return keys
}

// read returns the keys of all that a topic holds, sorted.
func (c *cluster) read(topic string) (keys []string) {
	c.Helper()
	r, err := c.client.NewReader(c.ctx, topic, client.ReaderConfig{})
	require.NoError(c, err)
	defer r.Close()
	for m, err := range r.Messages(c.ctx) {
		require.NoError(c, err)
		keys = append(keys, m.Key)
	}
	slices.Sort(keys)
	return keys
}

// records returns the keys in etcd under a prefix that have some text in them or in their values.
func (c *cluster) records(prefix, text string) (keys []string) {
	c.Helper()
	resp, err := c.etcd.Get(c.ctx, "/varve/"+prefix, clientv3.WithPrefix())
	require.NoError(c, err)
	for _, kv := range resp.Kvs {
		if strings.Contains(string(kv.Key)+string(kv.Value), text) {
			keys = append(keys, string(kv.Key))
		}
	}
	return keys
}

func (c *cluster) awaitForgotten(uid string) {
	c.Helper()
	var left []string
	defer func() {
		if len(left) > 0 {
			c.Log("still in etcd:", left)
		}
	}()
	rig.Await(c, "etcd to forget topic "+uid, func() bool {
		left = c.records("", uid)
		return len(left) == 0
	})
}

// compact takes etcd's history away, up to a change that is later than any that a watch has seen.
func (c *cluster) compact() {
	c.Helper()
	var at int64
	for range 2 {
		resp, err := c.etcd.Put(c.ctx, "/elsewhere", "")
		require.NoError(c, err)
		at = resp.Header.GetRevision()
	}
	_, err := c.etcd.Compact(c.ctx, at, clientv3.WithCompactPhysical())
	require.NoError(c, err)
}

// folderSize adds up the files under a folder that have some text in their paths, and counts those files and folders.
func (c *cluster) folderSize(dir, text string) (bytes int64, items int) {
	c.Helper()
	require.NoError(c, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && strings.Contains(path[len(dir):], text) {
			var info fs.FileInfo
			if info, err = d.Info(); err == nil && !d.IsDir() {
				bytes += info.Size()
			}
			items++
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return bytes, items
}

// awaitOnBookie waits until the size of a bookie's entry logs is within bounds.
func (c *cluster) awaitOnBookie(bookie *rig.Server, least, most int64) {
	c.Helper()
	rig.Await(c, "the entry logs to have from "+strconv.FormatInt(least, 10)+" to "+strconv.FormatInt(most, 10)+" bytes", func() bool {
		size, _ := c.folderSize(bookie.Data, "/entries/")
		return least <= size && size <= most
	})
}
