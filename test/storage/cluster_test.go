// Package storage checks on separate processes of the varve binary that no acknowledged
// message is lost when bookies fail, fill up, join and leave.
package storage

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/enum"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// These types restate the JSON that scripts rely on.
type (
	ledger struct {
		Ledger, Entries int64
		State           string
		Bookies         []string
		Store           string
	}
	listedBookie struct {
		ID, Address, State, Rack string
		Ledgers                  int
	}
	clusterStatus struct {
		Bookies         []listedBookie
		UnderReplicated int `json:"under_replicated"`
	}
)

// cluster has no store unless a test adds one, so what it reads comes from its bookies.
type cluster struct {
	t       testing.TB
	meta    *rig.Server
	bookies []*bookie
	brokers []*rig.Server
	cli     rig.CLI
	admin   *client.Admin // for what is asked again and again, since each command is a process
}

type bookie struct {
	*rig.Server
	id string
}

// shortLease lets a bookie's death show soon.
var shortLease = []string{"--lease", "2s"}

// newCluster returns a cluster with one broker that is ready.
func newCluster(t testing.TB, bookies int, brokerFlags ...string) *cluster {
	t.Helper()
	c := &cluster{t: t, meta: rig.NewServer(t, []string{"meta"})}
	c.meta.Start()
	c.addBroker(brokerFlags...)
	for range bookies {
		c.addBookie()
	}
	return c
}

func (c *cluster) newServer(role string, flags ...string) *rig.Server {
	return rig.NewServer(c.t, []string{role}, append([]string{"--meta", c.meta.MetaAddr}, flags...)...)
}

func (c *cluster) addBroker(flags ...string) *rig.Server {
	c.t.Helper()
	broker := c.newServer("broker", flags...)
	broker.Start()
	c.brokers = append(c.brokers, broker)
	c.cli = (&rig.Cluster{Brokers: c.brokers}).CLI()
	conn := c.connect(c.cli.Server)
	c.t.Cleanup(func() { _ = conn.Close() })
	c.admin = conn.Admin()
	return broker
}

func (c *cluster) connect(servers string) *client.Client {
	c.t.Helper()
	conn, err := client.New(client.Config{Servers: strings.Split(servers, ","), Timeout: clientTimeout})
	require.NoError(c.t, err)
	return conn
}

func (c *cluster) addBookie(flags ...string) *bookie {
	c.t.Helper()
	return c.join(c.newServer("bookie", slices.Concat(shortLease, flags)...))
}

// join starts a bookie, and learns its id from the cluster.
func (c *cluster) join(server *rig.Server) *bookie {
	c.t.Helper()
	server.Start()
	b := &bookie{Server: server}
	rig.Await(c.t, "a new bookie to be listed", func() bool {
		for _, listed := range c.status().Bookies {
			if listed.Address == server.BookieAddr && listed.State == "writable" && c.bookie(listed.ID) == nil {
				b.id = listed.ID
			}
		}
		return b.id != ""
	})
	c.bookies = append(c.bookies, b)
	return b
}

func (c *cluster) bookie(id string) *bookie {
	if i := slices.IndexFunc(c.bookies, func(b *bookie) bool { return b.id == id }); i >= 0 {
		return c.bookies[i]
	}
	return nil
}

func idsOf(bookies ...*bookie) []string {
	var ids []string
	for _, b := range bookies {
		ids = append(ids, b.id)
	}
	return ids
}

// setFlags changes a server's flags from its next start on.
func setFlags(s *rig.Server, flags ...string) { s.Command.Args = slices.Concat(s.Command.Args, flags) }

func (c *cluster) status() clusterStatus {
	c.t.Helper()
	resp, err := c.admin.GetClusterStatus(c.t.Context(), &varvev1.GetClusterStatusRequest{})
	require.NoError(c.t, err)
	status := clusterStatus{UnderReplicated: int(resp.GetUnderReplicated())}
	for _, b := range resp.GetBookies() {
		status.Bookies = append(status.Bookies, listedBookie{b.GetId(), b.GetAddress(), enum.Word(b.GetState(), "STATE_"), b.GetRack(), int(b.GetLedgers())})
	}
	return status
}

// listed returns what the cluster says of a bookie, which may be nothing.
func (c *cluster) listed(b *bookie) listedBookie {
	c.t.Helper()
	for _, listed := range c.status().Bookies {
		if listed.ID == b.id {
			return listed
		}
	}
	return listedBookie{}
}

func (c *cluster) awaitState(b *bookie, state string) {
	c.t.Helper()
	rig.Await(c.t, "bookie "+b.id+" to be "+state, func() bool { return c.listed(b).State == state })
}

func (c *cluster) awaitFullReplication() {
	c.t.Helper()
	rig.Await(c.t, "no ledger to be under-replicated", func() bool { return c.status().UnderReplicated == 0 })
}

func awaitLog(t testing.TB, s *rig.Server, phrase string) {
	t.Helper()
	rig.Await(t, "the log to say "+phrase, func() bool { return strings.Contains(s.Stderr(), phrase) })
}

func metric(t testing.TB, s *rig.Server, name string) int64 {
	t.Helper()
	samples := s.Metrics()
	require.Contains(t, samples, name)
	return int64(samples[name])
}

const repairedBytes, publishedBytes = "varve_repaired_bytes_total", "varve_published_bytes_total"

func (c *cluster) repaired() (bytes int64) {
	c.t.Helper()
	for _, broker := range c.brokers {
		bytes += metric(c.t, broker, repairedBytes)
	}
	return bytes
}

// requireNoCopying watches for long enough that an open ledger could be rolled, audited and repaired.
func (c *cluster) requireNoCopying() {
	c.t.Helper()
	began := time.Now()
	rig.Await(c.t, "a few audits", func() bool {
		require.Zero(c.t, c.repaired())
		return time.Since(began) > 3*time.Second
	})
}

// readWithout verifies topics with some bookies switched off and no cache, and then puts all back.
func (c *cluster) readWithout(off []*bookie, topics ...*topic) {
	c.t.Helper()
	for _, broker := range c.brokers {
		broker.Stop() // which closes its ledgers, so that loading needs no quorum
		setFlags(broker, "--repair-delay", "1h")
	}
	for _, b := range off {
		b.Kill()
	}
	for _, broker := range c.brokers {
		broker.Start()
	}
	for _, topic := range topics {
		topic.verify()
	}
	for _, b := range off {
		b.Start()
	}
}

func (c *cluster) running() []*bookie {
	return slices.DeleteFunc(slices.Clone(c.bookies), func(b *bookie) bool { return b.Exited() })
}

// readFromAlone shows that one bookie has all of some topics.
func (c *cluster) readFromAlone(alone *bookie, topics ...*topic) {
	c.t.Helper()
	c.readWithout(slices.DeleteFunc(c.running(), func(b *bookie) bool { return b == alone }), topics...)
}

// requireCopies shows that every entry has w copies, without taking the cluster's word
// for it: whichever w-1 of the running bookies are off, all can be read.
func (c *cluster) requireCopies(w int, topics ...*topic) {
	c.t.Helper()
	var choose func(off, rest []*bookie)
	choose = func(off, rest []*bookie) {
		if len(off) == w-1 {
			c.readWithout(off, topics...)
			return
		}
		for i, b := range rest {
			choose(append(slices.Clone(off), b), rest[i+1:])
		}
	}
	require.GreaterOrEqual(c.t, len(c.running()), w)
	choose(nil, c.running())
}

// requireFailure checks an exit code, and that stderr has each of the phrases.
func requireFailure(t testing.TB, result rig.Result, code int, phrases ...string) {
	t.Helper()
	require.Equal(t, code, result.Code, "stderr: %s", result.Stderr)
	require.NotContains(t, result.Stderr, "rpc error")
	for _, phrase := range phrases {
		require.Contains(t, result.Stderr, phrase)
	}
}
