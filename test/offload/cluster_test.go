// Package offload checks on separate processes of the varve binary that no crash, lost reply or failing
// store costs a message or leaves an object behind. The broker reaches etcd and S3 through proxies.
package offload

import (
	"context"
	"crypto/rand"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/s3test"
	"github.com/varve/varve/internal/suite"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

func TestMain(m *testing.M) {
	suite.Parallel = 16
	os.Exit(rig.Main(m))
}

const (
	topic = "orders"
	// The stores are prefixes of one bucket. The first is the default.
	cold, colder = "cold", "colder"
	// patience bounds each call. Only a failing test uses it up.
	patience = time.Minute
)

// cluster is a process with etcd and a bookie, a broker, and an S3 server.
type cluster struct {
	*testing.T
	ctx          context.Context
	id           string
	base, broker *rig.Server
	meta         *etcd.Store
	s3           s3test.Server
	faults       *faults
	client       *client.Client
	admin        *client.Admin

	producer *client.Producer
	// acknowledged is what the topic must hold.
	acknowledged []message
	// foreign holds the keys of objects that are not the cluster's to delete.
	foreign []string
}

type message struct {
	id    client.MessageID
	value string
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	c := &cluster{T: t, faults: &faults{ended: t.Context().Done()}}
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(t.Context(), 5*patience)
	t.Cleanup(cancel)
	c.s3 = s3test.Fake(t, c.faults.s3)
	c.s3.Export() // for reading the stores from this process
	c.base = rig.NewServer(t, []string{"meta", "bookie"})
	c.base.Start()
	c.broker = rig.NewServer(t, []string{"broker"}, "--meta", rig.Relay(t, c.base.MetaAddr, c.faults.etcd), "--lease", "4s") // the time for a late upload to be swept counts in leases
	c.broker.Command.Env = c.s3.Env
	c.broker.Start()

	var err error
	c.meta, err = etcd.Dial([]string{c.base.MetaAddr})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.meta.Close() })
	c.client, err = client.New(client.Config{Servers: []string{c.broker.Addr}, Timeout: patience})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.client.Close() })
	c.admin = c.client.Admin()
	status, err := c.admin.GetClusterStatus(c.ctx, &varvev1.GetClusterStatusRequest{})
	require.NoError(t, err)
	c.id = status.GetId()

	for _, name := range []string{cold, colder} {
		_, err = c.admin.AddStore(c.ctx, &varvev1.AddStoreRequest{Name: name, Url: c.url(name)})
		require.NoError(t, err)
	}
	c.setPolicy(&varvev1.Policy{Quorum: &varvev1.Quorum{Ensemble: 1, Write: 1, Ack: 1}, KeepLocalMillis: new(int64(0))})
	c.producer, err = c.client.NewProducer(c.ctx, topic, client.ProducerConfig{})
	require.NoError(t, err)
	c.plantForeign()
	return c
}

func (c *cluster) url(store string) string {
	return strings.Replace(c.s3.URL, "/store?", "/"+store+"?", 1)
}

func (c *cluster) setPolicy(p *varvev1.Policy, unset ...string) {
	c.Helper()
	_, err := c.admin.UpdatePolicy(c.ctx, &varvev1.UpdatePolicyRequest{Set: p, Unset: unset})
	require.NoError(c, err)
}

// publish stores n messages of random bytes, an entry each.
func (c *cluster) publish(n, size int) {
	c.Helper()
	for range n {
		value := make([]byte, size)
		_, _ = rand.Read(value)
		id, err := c.producer.Send(c.ctx, client.Message{Key: strconv.Itoa(len(c.acknowledged)), Value: value})
		require.NoError(c, err)
		c.acknowledged = append(c.acknowledged, message{id: id, value: string(value)})
	}
}

func (c *cluster) roll() {
	c.Helper()
	_, err := c.admin.RollTopic(c.ctx, &varvev1.RollTopicRequest{Topic: topic})
	require.NoError(c, err)
}

// offload returns once all messages are only in stores. It bears with attempts that an earlier fault has failed.
func (c *cluster) offload() {
	c.Helper()
	c.eventually("the topic to be offloaded", func() (err error) {
		for _, err = range c.admin.RunOffload(c.ctx, &varvev1.RunOffloadRequest{Topic: topic, Wait: true}) {
		}
		return err
	})
}

func (c *cluster) migrate(from, to string, wait bool) (err error) {
	req := &varvev1.MigrateOffloadRequest{Scope: &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: topic}}, From: from, To: to, Wait: wait}
	for _, err = range c.admin.MigrateOffload(c.ctx, req) {
	}
	return err
}

// eventually waits for a check to pass, and shows its last complaint if it never does.
func (c *cluster) eventually(what string, check func() error) {
	c.Helper()
	var err error
	defer func() {
		if err != nil {
			c.Log(err)
		}
	}()
	rig.Await(c, what, func() bool {
		err = check()
		return err == nil
	})
}

// read returns all that the topic holds.
func (c *cluster) read() (got []message) {
	c.Helper()
	r, err := c.client.NewReader(c.ctx, topic, client.ReaderConfig{})
	require.NoError(c, err)
	defer r.Close()
	for m, err := range r.Messages(c.ctx) {
		require.NoError(c, err)
		got = append(got, message{id: m.ID, value: string(m.Value)})
	}
	return got
}

func (c *cluster) await(t *trap) {
	c.Helper()
	rig.Await(c, "the broker to be "+t.String(), t.held.Load)
}

func (c *cluster) closeLedger() {
	c.publish(3, 100)
	c.roll()
}

// closeLargeLedger closes one that is uploaded in parts.
func (c *cluster) closeLargeLedger() {
	c.publish(6, 1<<20)
	c.roll()
}

func (c *cluster) folds() (n int) {
	for _, a := range c.spans() {
		n += int(a.GetSpan().GetFold().GetLedgers())
	}
	return n
}

// closeLedgersToFold closes as many ledgers as it takes for an owner to fold them.
func (c *cluster) closeLedgersToFold() {
	c.setPolicy(&varvev1.Policy{RollEntries: new(int64(1))})
	c.publish(34, 20)
}
