//go:build integration

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

// newFullCluster returns one with three etcd members, which can lose any one process.
func newFullCluster(t *testing.T) (*cluster, *load) {
	t.Parallel()
	c := &cluster{Cluster: rig.NewCluster(t, 3, 3, 2), t: t}
	c.CLI().OK("topic", "create", topic, "--partitions", "6")
	return c, startLoad(t, c.Brokers[0].Addr, c.Brokers[1].Addr)
}

func (c *cluster) awaitCopies() {
	c.t.Helper()
	type status struct {
		UnderReplicated int `json:"under_replicated"`
	}
	rig.Await(c.t, "all copies", func() bool { return rig.Object[status](c.CLI(), "cluster", "status").UnderReplicated == 0 })
}

func TestIntegrationRollingRestartIsNoErrorToClients(t *testing.T) {
	c, load := newFullCluster(t)
	consumer := c.CLI().Start("consume", topic, "--subscription", "s", "--type", "key-shared")
	for _, s := range slices.Concat(c.Metas, c.Bookies, c.Brokers) {
		s.Stop()
		load.advance()
		s.Start()
		c.awaitCopies()
	}
	load.finish()
	type stats struct {
		Subscriptions map[string]struct{ Backlog int }
	}
	rig.Await(t, "the consumer to catch up", func() bool {
		require.False(t, consumer.Exited(), consumer.Stderr())
		return rig.Object[stats](c.CLI(), "topic", "stats", topic).Subscriptions["s"].Backlog == 0
	})
	consumer.AwaitLines(load.sent)
}

type member struct {
	Name   string
	Peer   string `json:"peer_address"`
	Voting bool
}

func TestIntegrationReplacingAnEtcdMemberThatHasLostItsDisk(t *testing.T) {
	c, load := newFullCluster(t)
	cli, lost := c.CLI(), c.Metas[0]
	members := func() []member { return rig.Object[[]member](cli, "meta", "member", "list") }
	before := members()
	require.Len(t, before, 3)
	lost.Kill()
	require.NoError(t, os.RemoveAll(lost.Data))
	require.Contains(t, lost.Launch().Wait().Stderr, "`varve meta member remove ma` and `varve meta member add "+before[0].Peer+"`")

	require.Contains(t, cli.OK("meta", "member", "remove", "ma", "--dry-run"), "Would remove")
	require.Equal(t, before, members())
	cli.OK("meta", "member", "remove", "ma")
	require.Contains(t, lost.Launch().Wait().Stderr, "run `varve meta member add "+before[0].Peer+"`")
	require.Contains(t, cli.Run("meta", "member", "add", before[1].Peer).Stderr, "a second member at that address")
	require.Equal(t, 2, cli.Run("meta", "member", "add", "no-port").Code)
	for range 2 {
		cli.OK("meta", "member", "add", before[0].Peer)
	}
	require.Equal(t, []member{{Peer: before[0].Peer}, before[1], before[2]}, members())
	lost.Start()
	require.Equal(t, before, members())

	c.Metas[1].Kill() // the new member's vote is needed now
	cli.OK("topic", "roll", topic)
	load.finish()
}

func TestIntegrationALoneMemberStaysAlone(t *testing.T) {
	t.Parallel()
	cli := rig.Standalone(t).CLI()
	require.Contains(t, cli.Run("meta", "member", "remove", "meta").Stderr, "without a quorum")
	require.Contains(t, cli.Run("meta", "member", "remove", "other").Stderr, "names 0 members")
	require.Contains(t, cli.Run("meta", "member", "add", rig.FreeAddr(t)).Stderr, "founded without --meta-peers")
}

// restoreEtcd stops the whole cluster, and gives each etcd member a new disk with a snapshot on it.
func (c *cluster) restoreEtcd(snapshot string) {
	c.Kill()
	for _, s := range c.Metas {
		restore := slices.Concat([]string{"meta", "restore", snapshot}, s.Command.Args[2:])
		require.Contains(c.t, c.CLI().Run(restore...).Stderr, "a restore replaces nothing")
		require.NoError(c.t, os.RemoveAll(s.Data))
		c.CLI().OK(restore...)
	}
}

func TestIntegrationMakingThreeEtcdMembersOfOne(t *testing.T) {
	t.Parallel()
	c := &cluster{Cluster: rig.NewCluster(t, 1, 3, 2), t: t}
	cli, snapshot := c.CLI(), filepath.Join(t.TempDir(), "etcd.snapshot")
	cli.OK("store", "add", "cold", "file://"+t.TempDir())
	cli.Feed("a\nb\n").OK("produce", topic)
	require.Equal(t, "a\n", cli.OK("consume", topic, "--subscription", "s", "--count", "1"))
	for _, s := range slices.Concat(c.Brokers, c.Bookies) {
		s.Stop()
	}
	cli.OK("meta", "snapshot", snapshot, "--meta", c.Metas[0].MetaAddr)
	c.Metas[0].Stop()

	peers := []string{rig.FreeAddr(t), rig.FreeAddr(t), rig.FreeAddr(t)}
	c.Metas = append(c.Metas, rig.NewServer(t, []string{"meta"}), rig.NewServer(t, []string{"meta"}))
	for i, s := range c.Metas {
		s.Command.Args = append(s.Command.Args, "--name", fmt.Sprint(i), "--meta-peer-listen", peers[i], "--meta-peers", "0="+peers[0]+",1="+peers[1]+",2="+peers[2])
		require.NoError(t, os.RemoveAll(filepath.Join(s.Data, "meta")))
		cli.OK(slices.Concat([]string{"meta", "restore", snapshot}, s.Command.Args[2:])...)
	}
	c.Start()
	require.Len(t, rig.Object[[]member](cli, "meta", "member", "list"), 3)
	cli.Feed("c\n").OK("produce", topic)
	cli.OK("offload", "policy", "set", "--default", "--keep-local", "0s")
	cli.OK("offload", "run", topic, "--wait") // which takes a new catalog
	require.Equal(t, "b\nc\n", cli.OK("consume", topic, "--subscription", "s", "--count", "2"))
}

func TestIntegrationWhatAStaleSnapshotOfEtcdCanDo(t *testing.T) {
	t.Parallel()
	c := &cluster{Cluster: rig.NewCluster(t, 3, 3, 1), t: t}
	cli, snapshot, store := c.CLI(), filepath.Join(t.TempDir(), "etcd.snapshot"), "file://"+t.TempDir()
	cli.Feed("before\n").OK("produce", topic)
	cli.OK("meta", "snapshot", snapshot)
	info, err := os.Stat(snapshot)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())

	// One that knows every ledger brings back the messages that came after it too.
	cli.Feed("after\n").OK("produce", topic)
	c.restoreEtcd(snapshot)
	c.Start()
	require.Equal(t, "before\nafter\n", cli.OK("read", topic))

	// An older one is refused, and harms neither the bookies nor the store.
	cli.OK("store", "add", "cold", store)
	cli.OK("offload", "policy", "set", "--default", "--keep-local", "0s")
	cli.OK("meta", "snapshot", snapshot)
	cli.Feed("later\n").OK("produce", "new")
	cli.OK("offload", "run", "new", "--wait")
	cli.Feed("only on bookies\n").OK("produce", "new")
	c.Brokers[0].Kill()
	cli.OK("meta", "snapshot", snapshot+".current", "--meta", c.Metas[0].MetaAddr)
	c.restoreEtcd(snapshot)
	for _, s := range slices.Concat(c.Metas, c.Brokers) {
		s.Launch()
	}
	for _, s := range c.Bookies {
		require.Contains(t, s.Launch().Wait().Stderr, "etcd was rolled back")
	}
	rig.Await(t, "the broker to find the later catalog", func() bool { return strings.Contains(c.Brokers[0].Stderr(), "etcd has been rolled back") })
	heir := rig.Standalone(t).CLI()
	heir.OK("offload", "restore", store)
	require.Equal(t, "later\n", heir.OK("read", "new"))
	c.restoreEtcd(snapshot + ".current")
	c.Start()
	require.Equal(t, "later\nonly on bookies\n", cli.OK("read", "new"))
}

func TestIntegrationADamagedSnapshotIsRefused(t *testing.T) {
	t.Parallel()
	s, snapshot := rig.Standalone(t), filepath.Join(t.TempDir(), "etcd.snapshot")
	cli := s.CLI()
	cli.Feed("m\n").OK("produce", topic)
	cli.OK("meta", "snapshot", snapshot)
	s.Stop()
	require.NotZero(t, cli.Run("meta", "snapshot", snapshot, "--timeout", "100ms").Code, "a failure leaves the old file")
	content, err := os.ReadFile(snapshot)
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(filepath.Join(s.Data, "meta")))

	flipped := slices.Clone(content)
	flipped[len(flipped)/2] ^= 1
	for _, damaged := range [][]byte{nil, content[:len(content)/2], flipped} {
		require.NoError(t, os.WriteFile(snapshot+".bad", damaged, 0o600))
		require.Contains(t, cli.Run("meta", "restore", snapshot+".bad", "--data", s.Data).Stderr, "give a whole file")
	}
	cli.OK("meta", "restore", snapshot, "--data", s.Data)
	s.Start()
	require.Equal(t, "m\n", cli.OK("read", topic))
}
