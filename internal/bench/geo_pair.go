package bench

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/bench/wan"
	"github.com/varve/varve/internal/nap"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	geoSource, geoRemote = "source", "remote"
	geoPatience          = time.Minute
	// geoPoll is how often the remote is asked what it holds. A reader there would take CPU from replication.
	geoPoll = 5 * time.Millisecond
)

// geoPair is two standalones, and the link by which one replicates to the other. Clients do not use the link.
type geoPair struct {
	cfg            GeoConfig
	source, remote *client.Client
	link           *wan.Link
	topics         int
}

// start leaves it to close to undo a part that it has done.
func (p *geoPair) start(ctx context.Context, g *launch.Group) (err error) {
	if p.source, _, err = p.startCluster(ctx, g, geoSource); err != nil {
		return err
	}
	var addr string
	if p.remote, addr, err = p.startCluster(ctx, g, geoRemote); err != nil {
		return err
	}
	if p.link, err = wan.Start(addr); err != nil {
		return err
	}
	admin := p.source.Admin()
	if _, err := admin.AddRemote(ctx, &varvev1.AddRemoteRequest{Cluster: geoRemote, Addresses: []string{p.link.Addr()}}); err != nil {
		return err
	}
	_, err = admin.UpdateTenant(ctx, &varvev1.UpdateTenantRequest{Tenant: "public", Settings: &varvev1.TenantSettings{
		Clusters: &varvev1.Names{Names: []string{geoSource, geoRemote}},
	}})
	return err
}

// startCluster starts one that offloads nothing.
func (p *geoPair) startCluster(ctx context.Context, g *launch.Group, name string) (_ *client.Client, addr string, _ error) {
	s, err := g.StartSingle(ctx, p.cfg.Program, launch.Setup{Name: name + "-", Flags: []string{"--cluster", name, "--memory", strconv.FormatInt(p.cfg.Memory, 10)}})
	if err != nil {
		return nil, "", err
	}
	err = s.Ask(func(admin *client.Admin) error {
		unlimited := new(int64(-1))
		_, err := admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: &varvev1.Scope{}, Set: &varvev1.Policy{OffloadAfterAgeMillis: unlimited, OffloadAfterBytes: unlimited}})
		return err
	})
	if err != nil {
		return nil, "", err
	}
	c, err := client.New(client.Config{Servers: []string{s.Addr}, Timeout: geoPatience})
	return c, s.Addr, err
}

func (p *geoPair) close() {
	for _, c := range []*client.Client{p.source, p.remote} {
		if c != nil {
			_ = c.Close() // all that was sent has been read, or the run has failed
		}
	}
	if p.link != nil {
		p.link.Close()
	}
}

// geoTopic is the topic of one turn.
type geoTopic struct {
	*geoPair
	name     string
	producer *client.Producer
	written  int64
}

// withTopic calls use with a new topic in the source, and an open link. A failure ends the run, so only a success cleans up.
func (p *geoPair) withTopic(ctx context.Context, roundTrip time.Duration, use func(*geoTopic) error) error {
	p.topics++
	t := &geoTopic{geoPair: p, name: fmt.Sprintf("public/default/bench-%d", p.topics)}
	p.link.SetRoundTrip(roundTrip)
	p.link.Set(wan.Open)
	_, err := p.source.Admin().CreateTopic(ctx, &varvev1.CreateTopicRequest{Topic: t.name, Partitions: int32(p.cfg.Partitions)})
	if err != nil {
		return err
	}
	if t.producer, err = p.source.NewProducer(ctx, t.name, client.ProducerConfig{}); err != nil {
		return err
	}
	if err := use(t); err != nil {
		return err
	}
	topic := &varvev1.Topic{Name: t.name}
	return cmp.Or(t.producer.Close(ctx), deleteTopic(ctx, p.source.Admin(), topic), deleteTopic(ctx, p.remote.Admin(), topic))
}

// replicate turns replication on, and waits until each partition is connected to the remote.
func (t *geoTopic) replicate(ctx context.Context) error {
	set := &varvev1.Policy{ReplicateTo: &varvev1.Names{Names: []string{geoRemote}}}
	if _, err := t.source.Admin().UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: scopeOf(t.name), Set: set}); err != nil {
		return err
	}
	return launch.Eventually(ctx, func(ctx context.Context) error {
		connected, _, err := t.replication(ctx)
		if err == nil && connected < t.cfg.Partitions {
			err = fmt.Errorf("%d of %d partitions are connected to the remote", connected, t.cfg.Partitions)
		}
		return err
	})
}

// replication sums up what the source says of its remote.
func (t *geoTopic) replication(ctx context.Context) (connected int, backlog int64, _ error) {
	stats, err := t.source.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: t.name})
	for _, p := range stats.GetPartitions() {
		for _, r := range p.GetRemotes() {
			if backlog += r.GetBacklog(); r.GetConnected() {
				connected++
			}
		}
	}
	return connected, backlog, err
}

// publish sends a turn's messages at full speed, and returns the time until all are acknowledged.
func (t *geoTopic) publish(ctx context.Context) (time.Duration, error) {
	result, _, err := load.Run(ctx, load.Plan{Size: defaultSize, Count: t.cfg.Count}, []load.Publisher{t.producer})
	t.written += result.Messages
	return time.Duration(result.Seconds * float64(time.Second)), err
}

// checkCutOff returns an error unless all that was written still waits for the remote.
func (t *geoTopic) checkCutOff(ctx context.Context) error {
	_, backlog, err := t.replication(ctx)
	if err == nil && backlog != t.written {
		return fmt.Errorf("the backlog is %d, though the remote can have none of the %d messages", backlog, t.written)
	}
	return err
}

// awaitCopies returns once the remote has made durable as many messages as were written.
func (t *geoTopic) awaitCopies(ctx context.Context) error {
	var left atomic.Int64
	left.Store(t.written)
	ctx, cancel := guard(ctx, geoPatience, &left, "messages have not reached the remote")
	defer cancel()
	for {
		stats, err := t.remote.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: t.name})
		if err != nil {
			return blame(ctx, err)
		}
		held, _ := totals(stats)
		if left.Store(t.written - held); held >= t.written {
			return nil
		}
		if err := nap.For(ctx, geoPoll); err != nil {
			return blame(ctx, err)
		}
	}
}

// verify reads all that a cluster holds.
func (t *geoTopic) verify(ctx context.Context, cluster *client.Client) error {
	v := newVerifier()
	result, err := readAll(ctx, cluster, t.name, client.ReaderConfig{}, v)
	if err = cmp.Or(err, v.finish()); err == nil && result.Messages != t.written {
		return fmt.Errorf("messages are missing or repeated: %d were written to topic %s, and %d were read", t.written, t.name, result.Messages)
	}
	return err
}
