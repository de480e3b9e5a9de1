// Package security checks on processes of the varve binary that a cluster with TLS and
// tokens serves those who have credentials, and nobody else, on each of its ports.
package security

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/tlsconf"
	"github.com/varve/varve/internal/tlstest"
	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/test/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

const superuser = "root"

// authority makes credentials as an operator does, in a folder of its own.
type authority struct{ dir, caFile, tokenKey string }

func newAuthority(t *testing.T) authority {
	dir := t.TempDir()
	a := authority{dir: dir, caFile: filepath.Join(dir, "ca.crt"), tokenKey: filepath.Join(dir, "token.key")}
	rig.CLI{T: t}.OK("cert", "init", dir)
	rig.CLI{T: t}.OK("token", "keygen", a.tokenKey)
	return a
}

func (a authority) node(t *testing.T, name string) tlsconf.Files {
	return rig.Object[tlsconf.Files](rig.CLI{T: t}, "cert", "issue", a.dir, "--node", name+",127.0.0.1")
}

func (a authority) client(t *testing.T, role string) tlsconf.Files {
	return rig.Object[tlsconf.Files](rig.CLI{T: t}, "cert", "issue", a.dir, "--client", role)
}

func (a authority) token(t *testing.T, role string) string {
	return strings.TrimSpace(rig.CLI{T: t}.OK("token", "create", "--token-key", a.tokenKey, "--role", role, "--expires", "1h"))
}

// anonymous trusts the cluster, and has no certificate.
func (a authority) anonymous() tlsconf.Files { return tlsconf.Files{CA: a.caFile} }

// member is a process with all three roles.
type member struct {
	*rig.Server
	name, peerAddr, bookieID string
	files                    tlsconf.Files
}

type cluster struct {
	authority
	members []*member
	// foreign is the authority of some other cluster.
	foreign authority
	// rootToken is the superuser's, and shopToken is for a role that may use public/default.
	rootToken, shopToken string
	secret               string
	// store is a folder that lasts as long as the cluster.
	store string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{authority: newAuthority(t), foreign: newAuthority(t), store: t.TempDir()}
	c.rootToken, c.shopToken = c.token(t, superuser), c.token(t, "shop")
	var peers, endpoints []string
	for _, name := range []string{"a", "b", "c"} {
		m := &member{name: name, peerAddr: rig.FreeAddr(t), files: c.node(t, name)}
		m.Server = rig.NewServer(t, []string{"meta", "bookie", "broker"}, append(tlstest.Flags(m.files),
			"--name", name, "--meta-peer-listen", m.peerAddr, "--token-key", c.tokenKey, "--superuser", superuser, "--lease", "1m")...)
		c.members, peers, endpoints = append(c.members, m), append(peers, name+"="+m.peerAddr), append(endpoints, m.MetaAddr)
	}
	// One member reaches etcd through its ports, as a node without that role does.
	c.members[2].Command.Args = append(c.members[2].Command.Args, "--meta", strings.Join(endpoints, ","))
	for _, m := range c.members {
		m.Command.Args = append(m.Command.Args, "--meta-peers", strings.Join(peers, ","))
		m.Launch()
	}
	for _, m := range c.members {
		m.AwaitLines(1)
	}
	c.learn(t)
	c.root(t).ok("grant", "public/default", "shop", "produce", "consume")
	return c
}

// learn finds the cluster's secret and its bookies' ids, as a node can.
func (c *cluster) learn(t *testing.T) {
	files := c.members[0].files
	meta, err := etcd.DialTLS([]string{c.members[0].MetaAddr}, etcd.TLS{Cert: files.Cert, Key: files.Key, CA: files.CA})
	require.NoError(t, err)
	defer meta.Close()
	var record wire.ClusterRecord
	_, err = meta.Get(t.Context(), wire.ClusterKey, &record)
	require.NoError(t, err)
	c.secret = record.GetSecret()
	require.NotEmpty(t, c.secret)

	type status struct {
		Bookies []struct{ ID, Address string }
	}
	rig.Await(t, "three bookies", func() bool {
		for _, bookie := range rig.Decode[status](t, c.root(t).ok("cluster", "status", "-o", "json"))[0].Bookies {
			c.members[slices.IndexFunc(c.members, func(m *member) bool { return m.BookieAddr == bookie.Address })].bookieID = bookie.ID
		}
		return !slices.ContainsFunc(c.members, func(m *member) bool { return m.bookieID == "" })
	})
}

// user runs commands with credentials.
type user struct {
	cli   rig.CLI
	flags []string
}

func (c *cluster) as(t *testing.T, files tlsconf.Files, token string) user {
	u := user{rig.CLI{T: t, Server: c.members[0].Addr}, tlstest.Flags(files)}
	if token != "" {
		u.flags = append(u.flags, "--token", token)
	}
	return u
}

func (c *cluster) root(t *testing.T) user { return c.as(t, c.anonymous(), c.rootToken) }

func (u user) feed(text string) user { return user{u.cli.Feed(text), u.flags} }

func (u user) run(args ...string) rig.Result { return u.cli.Run(slices.Concat(args, u.flags)...) }

func (u user) ok(args ...string) string {
	u.cli.T.Helper()
	return u.cli.OK(slices.Concat(args, u.flags)...)
}

// The subtests share a cluster, and those that change its files come last.
func TestCluster(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	t.Run("a token or a certificate lets a client produce and consume", c.testClients)
	t.Run("a broker forwards calls to the owner", c.testForwarding)
	t.Run("a refused client is told the remedy", c.testRefusals)
	t.Run("an administrative change is logged with its role", c.testAudit)
	t.Run("every listener speaks only TLS", c.testOnlyTLS)
	t.Run("bookies and etcd take only nodes", c.testOnlyNodes)
	t.Run("a node needs both its certificate and the secret", c.testBothProofs)
	t.Run("no secret is shown or stored", c.testSecrecy)
	t.Run("a renewed certificate is served at once", c.testRenewal)
	t.Run("a CA can be added and withdrawn", c.testChangeOfCA)
	t.Run("a member restarts with its renewed certificate", c.testRestart)
}
