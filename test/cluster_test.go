package test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

func httpGet(t *testing.T, addr, path string) string {
	t.Helper()
	resp, err := http.Get("http://" + addr + path)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, resp.StatusCode, "%s: %s", path, body)
	return string(body)
}

func TestSeparateProcesses(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, 1, 3, 1)
	cli, broker := cluster.CLI(), cluster.Brokers[0]
	for _, s := range []*rig.Server{cluster.Metas[0], cluster.Bookies[0], broker} {
		httpGet(t, s.HTTPAddr, "/healthz")
		httpGet(t, s.HTTPAddr, "/readyz")
		require.Contains(t, httpGet(t, s.HTTPAddr, "/metrics"), "# TYPE")
	}
	status := rig.Object[clusterStatus](cli, "cluster", "status")
	require.Equal(t, []struct{ Address string }{{broker.Addr}}, status.Brokers)
	require.Equal(t, new(0), status.UnderReplicated)
	var bookieIDs, addrs []string
	for _, b := range rig.Object[[]bookie](cli, "bookie", "list") {
		require.Equal(t, "writable", b.State)
		bookieIDs, addrs = append(bookieIDs, b.ID), append(addrs, b.Address)
	}
	require.ElementsMatch(t, []string{cluster.Bookies[0].BookieAddr, cluster.Bookies[1].BookieAddr, cluster.Bookies[2].BookieAddr}, addrs)

	log, ids := produceThrough(t, cli, "t", cluster.Bookies[0].Crash, broker.Crash)
	require.ElementsMatch(t, bookieIDs, ledgersOf(cli, "t")[0].Bookies)
	require.Equal(t, broker.Addr, statsOf(cli, "t").Partitions[0].Owner)

	cluster.Kill()
	cluster.Start()
	requireTopic(cli, "t", log, ids)

	cli.OK("store", "add", "archive", "file://"+t.TempDir())
	moveToStore(cli, "t", "archive")
	broker.Stop()
	broker.Start()
	requireSame(t, log, cli.OK("read", "t"))
	require.Positive(t, statsOf(cli, "t").Reads.Store)
	for _, s := range append(append(cluster.Brokers, cluster.Bookies...), cluster.Metas...) {
		s.Stop()
	}
}

func TestAWriteNeedsTwoOfThreeBookies(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, 1, 3, 1)
	cli := cluster.CLI()
	cli.Feed("three\n").OK("produce", "t")
	cluster.Bookies[0].Pause()
	cli.Feed("two\n").OK("produce", "t")

	cluster.Bookies[1].Pause()
	refused := cli.Feed("one\n").Run("produce", "t", "--print-ids", "--timeout", "1s")
	requireFailure(t, refused, 1)
	require.Empty(t, refused.Stdout)

	cluster.Bookies[0].Resume()
	cluster.Bookies[1].Resume()
	cli.Feed("three again\n").OK("produce", "t")
	require.Regexp(t, `^three\ntwo\n(one\n)?three again\n$`, cli.OK("read", "t"))
}

func TestThreeMetaMembersOutliveOne(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, 3, 1, 1)
	cli := cluster.CLI()
	cli.OK("policy", "set", "--default", "--quorum", "1/1/1", "--roll-size", "1MiB")
	log, ids := produceThrough(t, cli, "t", cluster.Metas[0].Kill, func() {
		cluster.Metas[0].Start()
		cluster.Metas[1].Kill()
	})
	requireTopic(cli, "t", log, ids)
}

func TestAllRolesInOneProcess(t *testing.T) {
	t.Parallel()
	server := rig.NewServer(t, []string{"meta", "bookie", "broker"}, "--cluster", "lake", "-o", "json")
	server.Start()
	type listeners struct {
		GRPC, HTTP, Meta string
		Bookies          []string
	}
	require.Equal(t, []listeners{{server.Addr, server.HTTPAddr, server.MetaAddr, []string{server.BookieAddr}}}, rig.Decode[listeners](t, server.Stdout()))

	cli := server.CLI()
	require.Equal(t, "lake", rig.Object[clusterStatus](cli, "cluster", "status").Name)
	refused, _ := cli.Feed("a\n").GivenUp(2*time.Second, []string{"bookie"}, "produce", "t")
	requireFailure(t, refused, 1, "bookie")
	cli.OK("policy", "set", "--default", "--quorum", "1/1/1")
	requireTopic(cli, "u", "a\n", cli.Feed("a\n").OK("produce", "u", "--print-ids"))
	requireFailure(t, cli.Run("offload", "run", "u", "--wait"), 1, "store add")
}

func TestAStandaloneOnAnExternalEtcd(t *testing.T) {
	t.Parallel()
	etcd := rig.NewServer(t, []string{"meta"}, "--cluster", "outside")
	etcd.Start()
	server := rig.Standalone(t, "--meta", etcd.MetaAddr)
	cli := server.CLI()
	ids := cli.Feed("a\n").OK("produce", "t", "--print-ids")
	server.Crash()
	require.Equal(t, "outside", rig.Object[clusterStatus](cli, "cluster", "status").Name)
	requireTopic(cli, "t", "a\n", ids)
}
