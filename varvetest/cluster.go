// Package varvetest starts a real Varve cluster inside a test: etcd, bookies and brokers,
// on loopback sockets and with their data in the test's temporary folder.
//
//	func TestOrders(t *testing.T) {
//		cluster := varvetest.Start(t, varvetest.Config{Bookies: 3})
//		producer, err := cluster.Client().NewProducer(t.Context(), "orders", client.ProducerConfig{})
//		...
//		cluster.StopBookie(0) // the producer goes on
//	}
package varvetest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/varve/varve/auth"
	"github.com/varve/varve/client"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/server"
)

const (
	anyPort      = "127.0.0.1:0"
	pulsarScheme = "pulsar://"
	startTimeout = time.Minute
)

// Config describes a cluster. Its zero value is one bookie and one broker.
type Config struct {
	// Name is the cluster's, by which others replicate to it. Default: "standalone".
	Name string
	// Bookies is their number. The default quorum is 3/3/2 from three on, and else 1/1/1.
	Bookies int
	// Brokers is their number.
	Brokers int
	// Memory is the budget of each bookie and broker. Default: 256 MiB.
	Memory int64
	// MaxMessageSize and RepairDelay are as in [server.Config].
	MaxMessageSize int64
	RepairDelay    time.Duration

	// Tokens has the brokers take those of [Cluster.Token]. It switches authentication on, as do the two below.
	Tokens bool
	// Authenticators and Authorizer are as in [server.Config].
	Authenticators []auth.Authenticator
	Authorizer     auth.Authorizer
}

// Cluster is a running cluster, with a folder store named "default". It stops when the
// test ends. Its methods fail the test on error, and are for the test's own goroutine.
type Cluster struct {
	tb      testing.TB
	base    server.Config
	dir     string
	bookies []*node
	brokers []*node
	client  *client.Client
}

type node struct {
	cfg    server.Config
	server *server.Server // nil while it is stopped
}

// Start starts a cluster and returns once it is ready. Its logs go to the test's.
func Start(tb testing.TB, cfg Config) *Cluster {
	tb.Helper()
	c := &Cluster{tb: tb, dir: tb.TempDir(), base: server.Config{
		Cluster: cfg.Name, Memory: cmp.Or(cfg.Memory, 256<<20), MaxMessageSize: cfg.MaxMessageSize, RepairDelay: cfg.RepairDelay, HTTPListen: server.Off,
	}}
	token := c.secure(cfg)
	meta := c.newNode(server.Meta, 0)
	meta.cfg.MetaListen = anyPort
	tb.Cleanup(func() {
		for _, n := range slices.Concat(c.brokers, c.bookies, []*node{meta}) {
			c.stop(n)
		}
	})
	c.start(meta)
	c.base.Meta = []string{meta.server.MetaAddr()}
	for range max(cfg.Bookies, 1) {
		c.AddBookie()
	}
	for range max(cfg.Brokers, 1) {
		c.AddBroker()
	}

	c.client = c.connect(token)
	store := url.URL{Scheme: "file", Path: filepath.Join(c.dir, "store")}
	_, err := c.client.Admin().AddStore(tb.Context(), &varvev1.AddStoreRequest{Name: "default", Url: store.String()})
	c.check("adding the store", err)
	if len(c.bookies) < 3 {
		single := &varvev1.Policy{Quorum: &varvev1.Quorum{Ensemble: 1, Write: 1, Ack: 1}}
		_, err = c.client.Admin().UpdatePolicy(tb.Context(), &varvev1.UpdatePolicyRequest{Set: single})
		c.check("setting the quorum", err)
	}
	return c
}

// Addr returns the first broker's gRPC address.
func (c *Cluster) Addr() string { return c.brokers[0].cfg.Listen }

// Addrs returns each broker's gRPC address.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.brokers))
	for i, n := range c.brokers {
		addrs[i] = n.cfg.Listen
	}
	return addrs
}

// PulsarURL returns the service URL with which Pulsar's clients reach all brokers.
func (c *Cluster) PulsarURL() string {
	addrs := make([]string, len(c.brokers))
	for i, n := range c.brokers {
		addrs[i] = n.cfg.PulsarListen
	}
	return pulsarScheme + strings.Join(addrs, ",")
}

// Client returns a client of all brokers, which may do anything. The cluster closes it.
func (c *Cluster) Client() *client.Client { return c.client }

// HTTPURL returns where the i-th broker, counting from 0, serves Pulsar's admin API and its metrics.
// The broker must be running, and has another port after a restart.
func (c *Cluster) HTTPURL(i int) string { return "http://" + c.brokers[i].server.HTTPAddr() }

// AddBroker starts a new broker, and returns its number. It takes a share of the partitions within seconds.
func (c *Cluster) AddBroker() int {
	i := len(c.brokers)
	c.brokers = append(c.brokers, c.newNode(server.Broker, i))
	c.brokers[i].cfg.HTTPListen = anyPort
	c.StartBroker(i)
	return i
}

// StopBroker stops the i-th broker, counting from 0, as SIGTERM would.
func (c *Cluster) StopBroker(i int) { c.stop(c.brokers[i]) }

// StartBroker starts a stopped broker again, at the same address.
func (c *Cluster) StartBroker(i int) {
	n := c.brokers[i]
	c.start(n)
	n.cfg.Listen, n.cfg.PulsarListen = n.server.Addr(), strings.TrimPrefix(n.server.PulsarURL(), pulsarScheme)
}

// AddBookie starts a new bookie, and returns its number.
func (c *Cluster) AddBookie() int {
	i := len(c.bookies)
	c.bookies = append(c.bookies, c.newNode(server.Bookie, i))
	c.StartBookie(i)
	return i
}

// StopBookie stops the i-th bookie, counting from 0, as SIGTERM would.
func (c *Cluster) StopBookie(i int) { c.stop(c.bookies[i]) }

// StartBookie starts a stopped bookie again, with its data and on a free port.
func (c *Cluster) StartBookie(i int) { c.start(c.bookies[i]) }

func (c *Cluster) newNode(role server.Role, i int) *node {
	name := string(role) + "-" + strconv.Itoa(i)
	cfg := c.base
	cfg.Roles, cfg.Data, cfg.Listen, cfg.BookieListen = []server.Role{role}, filepath.Join(c.dir, name), anyPort, anyPort
	cfg.Logger = slog.New(slog.NewTextHandler(c.tb.Output(), nil)).With("node", name)
	return &node{cfg: cfg}
}

func (c *Cluster) start(n *node) {
	if n.server != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	var err error
	n.server, err = server.Start(ctx, n.cfg)
	c.check("starting a "+string(n.cfg.Roles[0]), err)
}

func (c *Cluster) stop(n *node) {
	if n.server == nil {
		return
	}
	if err := errors.Join(n.server.Err(), n.server.Close()); err != nil {
		c.tb.Errorf("varvetest: stopping a %s: %v", n.cfg.Roles[0], err)
	}
	n.server = nil
}

func (c *Cluster) check(doing string, err error) {
	c.tb.Helper()
	if err != nil {
		c.tb.Fatalf("varvetest: %s: %v", doing, err)
	}
}
