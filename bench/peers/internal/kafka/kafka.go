// Package kafka runs Apache Kafka for the comparison: three JVMs, each a broker and a
// KRaft controller, and topics with three replicas of which two must be in sync.
package kafka

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/bench/peers/internal/java"
	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/child"
)

//go:embed pom.xml
var pom []byte

const (
	clientModule = "github.com/twmb/franz-go"
	serverJar    = "kafka_2.13-"
	clusterID    = "dmFydmUtYmVuY2gtcGVlcg"
)

// The first block makes a cluster. The second lets a follower take several large batches
// at once, and the kernel size the sockets' buffers. The third only shortens a group's first join.
const config = `process.roles=broker,controller
node.id=%d
log.dirs=%s
listeners=PLAINTEXT://%s,CONTROLLER://%s
controller.listener.names=CONTROLLER
controller.quorum.voters=%s
min.insync.replicas=2

replica.fetch.max.bytes=10485760
replica.socket.receive.buffer.bytes=-1
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1

offsets.topic.num.partitions=3
group.initial.rebalance.delay.ms=0
`

// jvmOptions have the heap and the collector of Kafka's own start script.
var jvmOptions = []string{
	"-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
}

// System is Apache Kafka.
type System struct {
	// Sync has leaders and followers sync each append. By default they leave that to the kernel.
	Sync bool

	jars java.Jars
}

// Install implements [system.System].
func (s *System) Install(ctx context.Context, _ string) (_ []system.Version, err error) {
	if s.jars, err = java.Fetch(ctx, "kafka", pom); err != nil {
		return nil, err
	}
	found, _ := filepath.Glob(filepath.Join(s.jars.Dir, serverJar+"*.jar")) // fails only on a bad pattern
	if len(found) != 1 {
		return nil, fmt.Errorf("%s lacks Kafka's jar: delete that folder to have it fetched again", s.jars.Dir)
	}
	version := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(found[0]), serverJar), ".jar")
	return []system.Version{{Part: "kafka", Version: version}, {Part: "franz-go", Version: system.ModuleVersion(clientModule)}, s.jars.Java}, nil
}

// Start implements [system.System].
func (s *System) Start(ctx context.Context, g *launch.Group) (system.Cluster, error) {
	addrs, err := child.FreeAddrs(2 * system.Replicas)
	if err != nil {
		return nil, err
	}
	brokers, controllers := addrs[:system.Replicas], addrs[system.Replicas:]
	var voters []string
	for i, addr := range controllers {
		voters = append(voters, fmt.Sprintf("%d@%s", i, addr))
	}
	c := &cluster{sync: s.Sync, seeds: kgo.SeedBrokers(brokers...), pids: make([]int, system.Replicas)}
	var starting errgroup.Group
	for i := range system.Replicas {
		name := fmt.Sprintf("kafka-%d", i)
		settings := fmt.Sprintf(config, i, g.Path(name), brokers[i], controllers[i], strings.Join(voters, ","))
		starting.Go(func() (err error) {
			c.pids[i], err = s.startServer(ctx, g, name, settings)
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		return nil, err
	}
	if err := launch.Eventually(ctx, c.connect); err != nil {
		return nil, err
	}
	return c, nil
}

func (s *System) startServer(ctx context.Context, g *launch.Group, name, settings string) (pid int, _ error) {
	if s.Sync {
		settings += "log.flush.interval.messages=1\n"
	}
	file := g.Path(name + ".properties")
	if err := os.WriteFile(file, []byte(settings), 0o600); err != nil {
		return 0, err
	}
	brief := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}
	if _, err := s.jars.Run(ctx, brief, "kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", file); err != nil {
		return 0, err
	}
	p, err := s.jars.Start(g, name, jvmOptions, "kafka.Kafka", file)
	if err != nil {
		return 0, err
	}
	return p.PID(), nil
}

type cluster struct {
	sync  bool
	seeds kgo.Opt
	pids  []int
	admin *kadm.Client
}

// connect succeeds once all brokers are up.
func (c *cluster) connect(ctx context.Context) (err error) {
	if c.admin, err = kadm.NewOptClient(c.seeds, kgo.MetadataMinAge(100*time.Millisecond)); err != nil {
		return err
	}
	brokers, err := c.admin.ListBrokers(ctx)
	if err == nil && len(brokers) != system.Replicas {
		err = fmt.Errorf("%d of %d brokers are up", len(brokers), system.Replicas)
	}
	if err != nil {
		c.admin.Close()
	}
	return err
}

func (c *cluster) PIDs() []int { return c.pids }

// Restart leaves the JVMs warm, since Kafka has no cache of messages but the kernel's.
func (c *cluster) Restart(context.Context) error { return nil }

func (c *cluster) Close() { c.admin.Close() }
