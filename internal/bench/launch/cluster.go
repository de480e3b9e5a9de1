package launch

import (
	"context"
	"fmt"
	"slices"
	"syscall"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/child"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Bookies is how many a cluster has, and Quorum what it writes with.
const (
	Bookies = 3
	Quorum  = "3/3/2"
)

// Server is a process of `varve serve` or `varve standalone`.
type Server struct {
	*Process
	// Addr is the gRPC address, if it is a broker.
	Addr string
	// Meta is the address of etcd, if that is a process of its own.
	Meta string

	group     *Group
	name      string
	command   []string
	superuser client.Config
	storage   []*Server // a broker's etcd and bookies, if they are processes of their own
}

// Start starts a server that is not running, and waits until it is ready.
func (s *Server) Start(ctx context.Context) (err error) {
	if s.Process, err = s.group.Start(s.name, s.command[0], s.command[1:]...); err != nil {
		return err
	}
	return s.await(ctx, s.spoke.done, "get ready")
}

// Cluster is the brokers of a running cluster.
type Cluster []*Server

// StartCluster starts etcd, the bookies and some brokers, each a process of the varve binary at program.
func (g *Group) StartCluster(ctx context.Context, program string, brokers int, brokerFlags ...string) (Cluster, error) {
	return g.StartClusterWith(ctx, program, brokers, Setup{BrokerFlags: brokerFlags})
}

// StartClusterWith is StartCluster for one that is secured, or not the group's only one.
func (g *Group) StartClusterWith(ctx context.Context, program string, brokers int, setup Setup) (Cluster, error) {
	addrs, err := child.FreeAddrs(2 + Bookies + brokers)
	if err != nil {
		return nil, err
	}
	var servers []*Server
	add := func(name, addr string, args ...string) {
		servers = append(servers, &Server{
			Addr: addr, Meta: addrs[0], group: g, name: setup.Name + name, superuser: setup.Superuser,
			command: slices.Concat([]string{program, "serve", "--pulsar-listen", "off", "--http-listen", "off"}, args, setup.Flags),
		})
	}
	meta := addrs[0]
	add("meta", "", "meta", "--data", g.Path(setup.Name+"meta"), "--meta-listen", meta, "--meta-peer-listen", addrs[1])
	for i, addr := range addrs[2:][:Bookies] {
		name := fmt.Sprintf("bookie-%d", i)
		add(name, "", append([]string{"bookie", "--data", g.Path(setup.Name + name), "--meta", meta, "--bookie-listen", addr}, setup.BookieFlags...)...)
	}
	for i, addr := range addrs[2+Bookies:] {
		add(fmt.Sprintf("broker-%d", i), addr, append([]string{"broker", "--meta", meta, "--listen", addr}, setup.BrokerFlags...)...)
		servers[len(servers)-1].storage = servers[:1+Bookies]
	}
	for _, s := range servers {
		if err := s.Start(ctx); err != nil {
			return nil, err
		}
	}
	c := Cluster(servers[1+Bookies:])
	return c, c.AwaitWhole(ctx)
}

// Addrs returns the brokers' gRPC addresses.
func (c Cluster) Addrs() []string {
	addrs := make([]string, len(c))
	for i, s := range c {
		addrs[i] = s.Addr
	}
	return addrs
}

// AwaitWhole waits until each broker knows of all the others, and of every bookie: a
// ledger opened sooner would have fewer copies.
func (c Cluster) AwaitWhole(ctx context.Context) error {
	for _, s := range c {
		if err := Eventually(ctx, func(ctx context.Context) error { return c.wholeAt(ctx, s) }); err != nil {
			return err
		}
	}
	return nil
}

// Ask calls use with a client that is given this broker alone.
func (s *Server) Ask(use func(*client.Admin) error) error {
	cfg := s.superuser
	cfg.Servers = []string{s.Addr}
	c, err := client.New(cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	return use(c.Admin())
}

func (c Cluster) wholeAt(ctx context.Context, s *Server) error {
	return s.Ask(func(admin *client.Admin) error {
		status, err := admin.GetClusterStatus(ctx, &varvev1.GetClusterStatusRequest{})
		if err != nil {
			return err
		}
		up := slices.DeleteFunc(status.GetBookies(), func(b *varvev1.Bookie) bool { return b.GetState() != varvev1.Bookie_STATE_WRITABLE })
		if len(up) != Bookies || len(status.GetBrokers()) != len(c) {
			return fmt.Errorf("%d of %d bookies are writable, and %d of %d brokers are up", len(up), Bookies, len(status.GetBrokers()), len(c))
		}
		policy, err := admin.GetPolicy(ctx, &varvev1.GetPolicyRequest{Scope: &varvev1.Scope{}})
		if err != nil {
			return err
		}
		if quorum := QuorumOf(policy); quorum != Quorum {
			return fmt.Errorf("the quorum is %s, not %s", quorum, Quorum)
		}
		return nil
	})
}

// QuorumOf returns the quorum in effect, as E/W/A.
func QuorumOf(policy *varvev1.GetPolicyResponse) string {
	q := policy.GetEffective().GetQuorum()
	return fmt.Sprintf("%d/%d/%d", q.GetEnsemble(), q.GetWrite(), q.GetAck())
}

// Restart stops a broker that is its cluster's only one, and then its bookies, and starts them again. Its etcd goes on.
func (s *Server) Restart(ctx context.Context) error {
	servers := []*Server{s}
	if len(s.storage) > 0 {
		servers = append(servers, s.storage[1:]...)
	}
	for _, each := range servers {
		if err := each.End(ctx, syscall.SIGTERM); err != nil {
			return err
		}
	}
	for _, each := range slices.Backward(servers) {
		if err := each.Start(ctx); err != nil {
			return err
		}
	}
	return Cluster{s}.AwaitWhole(ctx)
}
