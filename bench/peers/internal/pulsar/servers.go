package pulsar

import (
	"context"
	_ "embed" // for the settings
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/varve/varve/bench/peers/internal/java"
	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/child"
)

const clusterName = "bench"

var (
	//go:embed bookie.conf
	bookieSettings string
	//go:embed broker.conf
	brokerSettings string
)

// Options of the JVMs.
var (
	// Without the opened packages, Netty and the checksums cannot work on direct memory.
	everyJVM = []string{
		"--add-opens=java.base/java.io=ALL-UNNAMED",
		"--add-opens=java.base/java.nio=ALL-UNNAMED",
		"--add-opens=java.base/java.util.zip=ALL-UNNAMED",
		"--add-opens=java.base/jdk.internal.misc=ALL-UNNAMED",
		"--add-opens=java.base/jdk.internal.platform=ALL-UNNAMED",
		"--add-opens=java.base/sun.net=ALL-UNNAMED",
		"--add-opens=java.management/sun.management=ALL-UNNAMED",
		"--add-opens=jdk.management/com.sun.management.internal=ALL-UNNAMED",
		"-Dio.netty.tryReflectionSetAccessible=true",
		"-Dio.netty.leakDetection.level=disabled",
		"-Dio.netty.recycler.maxCapacityPerThread=4096",
		"-Djava.net.preferIPv4Stack=true",
		"-XX:+PerfDisableSharedMem",
	}
	// lightJVM is for what no message passes through, and starts sooner.
	lightJVM  = []string{"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}
	bookieJVM = []string{"-Xms2g", "-Xmx2g", "-XX:MaxDirectMemorySize=2g", "-XX:+UseZGC", "-XX:+AlwaysPreTouch"}
	brokerJVM = []string{"-Xms2g", "-Xmx2g", "-XX:MaxDirectMemorySize=4g", "-XX:+UseZGC", "-XX:+AlwaysPreTouch"}
)

// server is a JVM, and the address that it serves.
type server struct {
	*launch.Process
	addr string
}

func (s server) port() string {
	_, port, _ := strings.Cut(s.addr, ":")
	return port
}

func (s server) listening(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

// servers are the processes of a cluster.
type servers struct {
	jars      java.Jars
	group     *launch.Group
	zookeeper server
	bookies   [system.Replicas]server
	broker    server
	admin     admin
}

func startServers(ctx context.Context, g *launch.Group, jars java.Jars) (*servers, error) {
	addrs, err := child.FreeAddrs(3 + system.Replicas)
	if err != nil {
		return nil, err
	}
	s := &servers{jars: jars, group: g, zookeeper: server{addr: addrs[0]}, broker: server{addr: addrs[1]}, admin: admin{addrs[2]}}
	for i := range s.bookies {
		s.bookies[i].addr = addrs[3+i]
	}
	for _, step := range []func(context.Context) error{s.startZooKeeper, s.format, s.startBookies, s.startBroker, s.awaitBookies} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// options keeps the native libraries that a JVM unpacks in the group's folder, since a killed one leaves them behind.
func (s *servers) options(own []string) []string {
	return slices.Concat(everyJVM, own, []string{"-Djava.io.tmpdir=" + s.group.Path("")})
}

// start runs a class whose last argument is a file of settings.
func (s *servers) start(name string, jvm, settings []string, class string, args ...string) (*launch.Process, error) {
	file := s.group.Path(name + ".conf")
	if err := os.WriteFile(file, []byte(strings.Join(settings, "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}
	return s.jars.Start(s.group, name, s.options(jvm), class, append(args, file)...)
}

func (s *servers) startZooKeeper(ctx context.Context) (err error) {
	s.zookeeper.Process, err = s.start("zookeeper", lightJVM, []string{
		"clientPortAddress=127.0.0.1",
		"clientPort=" + s.zookeeper.port(),
		"dataDir=" + s.group.Path("zookeeper"),
		"admin.enableServer=false",
	}, "org.apache.zookeeper.server.ZooKeeperServerMain")
	if err != nil {
		return err
	}
	return launch.Eventually(ctx, s.zookeeper.listening)
}

// format gives ZooKeeper the cluster, and the namespace public/default.
func (s *servers) format(ctx context.Context) error {
	_, err := s.jars.Run(ctx, s.options(lightJVM), "org.apache.pulsar.PulsarClusterMetadataSetup",
		"--cluster", clusterName,
		"--metadata-store", "zk:"+s.zookeeper.addr,
		"--configuration-metadata-store", "zk:"+s.zookeeper.addr,
		"--web-service-url", "http://"+s.admin.addr,
		"--broker-service-url", "pulsar://"+s.broker.addr)
	return err
}

func (s *servers) startBookies(context.Context) (err error) {
	for i := range s.bookies {
		name := fmt.Sprint("bookie-", i+1)
		s.bookies[i].Process, err = s.start(name, bookieJVM, []string{
			bookieSettings,
			"bookieId=" + s.bookies[i].addr, // or else it asks DNS for its name
			"bookiePort=" + s.bookies[i].port(),
			"metadataServiceUri=zk+hierarchical://" + s.zookeeper.addr + "/ledgers",
			"journalDirectories=" + s.group.Path(name+"/journal"),
			"ledgerDirectories=" + s.group.Path(name+"/ledgers"),
		}, "org.apache.bookkeeper.server.Main", "--conf")
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *servers) startBroker(ctx context.Context) (err error) {
	s.broker.Process, err = s.start("broker", brokerJVM, []string{
		brokerSettings,
		"clusterName=" + clusterName,
		"brokerServicePort=" + s.broker.port(),
		"webServicePort=" + server{addr: s.admin.addr}.port(),
		"metadataStoreUrl=zk:" + s.zookeeper.addr,
	}, "org.apache.pulsar.PulsarBrokerStarter", "--broker-conf")
	if err != nil {
		return err
	}
	return launch.Eventually(ctx, s.admin.ready)
}

func (s *servers) awaitBookies(ctx context.Context) error {
	for _, b := range s.bookies {
		if err := launch.Eventually(ctx, b.listening); err != nil {
			return err
		}
	}
	return nil
}

// PIDs returns the ids of all five JVMs.
func (s *servers) PIDs() []int {
	pids := []int{s.zookeeper.PID(), s.broker.PID()}
	for _, b := range s.bookies {
		pids = append(pids, b.PID())
	}
	return pids
}
