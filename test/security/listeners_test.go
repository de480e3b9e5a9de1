package security

import (
	"crypto/tls"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/tlsconf"
	"github.com/varve/varve/internal/tlstest"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// listener is a port, and a call that it answers. The call shows the cluster's
// secret where one is asked for, so that only the caller's TLS decides.
type listener struct {
	name, addr string
	nodesOnly  bool
	call       func(tlsconf.Files) error
}

func (c *cluster) listeners(t *testing.T, m *member) []listener {
	page := func(addr, path string) func(tlsconf.Files) error {
		return func(files tlsconf.Files) error {
			_, err := get(t, addr, path, files)
			return err
		}
	}
	return []listener{
		{"gRPC", m.Addr, false, func(files tlsconf.Files) error {
			_, err := grpc_health_v1.NewHealthClient(dial(t, m.Addr, files)).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
			return err
		}},
		{"HTTP", m.HTTPAddr, false, page(m.HTTPAddr, "/healthz")},
		{"bookie", m.BookieAddr, true, func(files tlsconf.Files) error { return m.probe(t, files, c.secret) }},
		{"bookie's adds", m.BookieAddr, true, func(files tlsconf.Files) error { return m.greet(t, files, c.secret) }},
		{"etcd's keys", m.MetaAddr, true, func(files tlsconf.Files) error {
			_, err := etcdserverpb.NewKVClient(dial(t, m.MetaAddr, files)).Range(t.Context(), &etcdserverpb.RangeRequest{Key: []byte("/")})
			return err
		}},
		{"etcd's pages", m.MetaAddr, true, page(m.MetaAddr, "/metrics")},
		{"etcd's peers", m.peerAddr, true, page(m.peerAddr, "/members")},
	}
}

func (m *member) probe(t *testing.T, files tlsconf.Files, secret string) error {
	_, err := wire.NewBookieServiceClient(dial(t, m.BookieAddr, files)).Probe(withSecret(t.Context(), secret), &wire.ProbeRequest{Bookie: m.bookieID})
	return err
}

func (m *member) greet(t *testing.T, files tlsconf.Files, secret string) error {
	conn, err := mesh.Peering{TLS: tlstest.Load(t, files), Secret: secret}.DialBare(t.Context(), m.BookieAddr, m.bookieID, nil)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (c *cluster) testOnlyTLS(t *testing.T) {
	for _, m := range c.members {
		for _, l := range c.listeners(t, m) {
			require.Error(t, l.call(plain), l.name)
			require.NoError(t, l.call(m.files), l.name)
		}
	}
}

// foreignNode has a node's certificate from another CA, and trusts this cluster's, so that any refusal is the server's.
func (c *cluster) foreignNode(t *testing.T) tlsconf.Files {
	files := c.foreign.node(t, "foreign")
	files.CA = c.caFile
	return files
}

func (c *cluster) testOnlyNodes(t *testing.T) {
	root, foreign, node := c.client(t, superuser), c.foreignNode(t), c.node(t, "newcomer")
	for _, l := range c.listeners(t, c.members[0]) {
		require.Error(t, l.call(foreign), "%s, for another CA's node", l.name)
		for name, files := range map[string]tlsconf.Files{"a superuser's certificate": root, "no certificate": c.anonymous()} {
			err := l.call(files)
			require.Equal(t, l.nodesOnly, err != nil, "%s, for %s: %v", l.name, name, err)
		}
		require.NoError(t, l.call(node), l.name)
	}
}

func (c *cluster) testBothProofs(t *testing.T) {
	m := c.members[0]
	callBroker := func(files tlsconf.Files, secret string) codes.Code {
		_, err := varvev1.NewAdminServiceClient(dial(t, m.Addr, files)).GetClusterStatus(withSecret(t.Context(), secret), &varvev1.GetClusterStatusRequest{})
		return status.Code(err)
	}
	for _, wrong := range []string{"", c.secret[1:]} {
		require.Equal(t, codes.Unauthenticated, status.Code(m.probe(t, m.files, wrong)))
		require.ErrorContains(t, m.greet(t, m.files, wrong), "only the nodes of its own cluster")
		require.Equal(t, codes.PermissionDenied, callBroker(m.files, wrong))
	}
	require.Equal(t, codes.Unauthenticated, callBroker(c.anonymous(), c.secret))
	require.Equal(t, codes.PermissionDenied, callBroker(c.client(t, "shop"), c.secret))
	require.Equal(t, codes.OK, callBroker(m.files, c.secret))
}

func (c *cluster) testRenewal(t *testing.T) {
	for _, m := range c.members {
		before := tlstest.Load(t, m.files).Leaf().SerialNumber
		require.Equal(t, m.files, c.node(t, m.name))
		renewed := tlstest.Load(t, m.files)
		require.NotEqual(t, before, renewed.Leaf().SerialNumber)
		for _, l := range c.listeners(t, m) {
			config := renewed.Client(tlsconf.Nodes, "127.0.0.1")
			config.NextProtos = []string{"h2", "http/1.1"}
			conn, err := tls.Dial("tcp", l.addr, config)
			require.NoError(t, err, l.name)
			require.Equal(t, renewed.Leaf().SerialNumber, conn.ConnectionState().PeerCertificates[0].SerialNumber, l.name)
			_ = conn.Close() // the server may have closed first
		}
	}
}

func (c *cluster) testChangeOfCA(t *testing.T) {
	ours, foreign, listeners := readFile(t, c.caFile), c.foreignNode(t), c.listeners(t, c.members[0])
	require.NoError(t, os.WriteFile(c.caFile, slices.Concat(ours, readFile(t, c.foreign.caFile)), 0o600))
	for _, l := range listeners {
		// That one port reads its CA only at the start.
		if l.addr != c.members[0].peerAddr {
			require.NoError(t, l.call(foreign), l.name)
		}
	}
	require.NoError(t, os.WriteFile(c.caFile, ours, 0o600))
	for _, l := range listeners {
		require.Error(t, l.call(foreign), l.name)
	}
}

// With the second member away, etcd and the ledgers each need the new connections of the first.
func (c *cluster) testRestart(t *testing.T) {
	c.members[0].Stop()
	c.members[0].Start()
	c.members[1].Stop()
	c.root(t).feed("after\n").ok("produce", "restarted")
	require.Equal(t, "after\n", c.root(t).ok("read", "restarted"))
}

func readFile(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}
