package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/varve/varve/bench/internal/load"
	"github.com/varve/varve/client"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	replicas = 3
	logName  = "bench"
)

// startVarveCluster starts etcd, three bookies and a broker, each a process.
func (p *programs) startVarveCluster(ctx context.Context, g *group) (cluster, error) {
	addrs, err := freeAddresses(ctx, 3+replicas)
	if err != nil {
		return nil, err
	}
	meta, peer, broker := addrs[0], addrs[1], addrs[2]
	if err := g.start(ctx, "meta", p.varve, "serve", "meta", "--data", g.path("meta"), "--meta-listen", meta, "--meta-peer-listen", peer); err != nil {
		return nil, err
	}
	for i, addr := range addrs[3:] {
		name := fmt.Sprintf("bookie-%d", i)
		if err := g.start(ctx, name, p.varve, "serve", "bookie", "--data", g.path(name), "--meta", meta, "--bookie-listen", addr); err != nil {
			return nil, err
		}
	}
	if err := g.start(ctx, "broker", p.varve, "serve", "broker", "--meta", meta, "--listen", broker, "--http-listen", "off"); err != nil {
		return nil, err
	}
	return connectVarve(ctx, broker)
}

// startVarveStandalone starts one process with three bookies. Unlike the cluster, it
// also offloads each closed ledger to a folder on the same disk.
func (p *programs) startVarveStandalone(ctx context.Context, g *group) (cluster, error) {
	addrs, err := freeAddresses(ctx, 1)
	if err != nil {
		return nil, err
	}
	if err := g.start(ctx, "standalone", p.varve, "standalone", "--data", g.path("data"), "--bookies", fmt.Sprint(replicas), "--listen", addrs[0], "--http-listen", "off"); err != nil {
		return nil, err
	}
	return connectVarve(ctx, addrs[0])
}

type varveCluster struct{ client *client.Client }

func connectVarve(ctx context.Context, addr string) (cluster, error) {
	c, err := client.New(client.Config{Servers: []string{addr}})
	if err != nil {
		return nil, err
	}
	v := varveCluster{c}
	if err := eventually(ctx, v.ready); err != nil {
		v.close()
		return nil, err
	}
	return v, nil
}

// ready waits for every bookie, since a ledger opened sooner would have fewer copies.
func (v varveCluster) ready(ctx context.Context) error {
	status, err := v.client.Admin().GetClusterStatus(ctx, &varvev1.GetClusterStatusRequest{})
	if err != nil {
		return err
	}
	up := slices.DeleteFunc(status.GetBookies(), func(b *varvev1.Bookie) bool { return b.GetState() != varvev1.Bookie_STATE_WRITABLE })
	if len(up) != replicas {
		return fmt.Errorf("%d of %d bookies are writable", len(up), replicas)
	}
	policy, err := v.client.Admin().GetPolicy(ctx, &varvev1.GetPolicyRequest{Scope: &varvev1.Scope{}})
	if err != nil {
		return err
	}
	if q := policy.GetEffective().GetQuorum(); q.GetEnsemble() != replicas || q.GetWrite() != replicas || q.GetAck() != 2 {
		return fmt.Errorf("the quorum is {%v}, not 3/3/2", q)
	}
	return nil
}

// publisher returns a producer that ends with the client.
func (v varveCluster) publisher(ctx context.Context, single bool) (load.Publisher, int, error) {
	p, err := v.client.NewProducer(ctx, logName, client.ProducerConfig{})
	if single {
		return p, 1, err
	}
	return p, 0, err
}

func (v varveCluster) stored(ctx context.Context) (messages int64, err error) {
	status, err := v.client.Admin().GetClusterStatus(ctx, &varvev1.GetClusterStatusRequest{})
	if err != nil {
		return 0, err
	}
	// A writer goes on without a bookie that falls behind, and then does less work than NATS.
	if n := status.GetUnderReplicated(); n > 0 {
		return 0, fmt.Errorf("%d ledgers have fewer than %d copies, so the run does not count", n, replicas)
	}
	stats, err := v.client.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: logName})
	for _, p := range stats.GetPartitions() {
		messages += p.GetMessages()
	}
	return messages, err
}

func (v varveCluster) close() { _ = v.client.Close() }
