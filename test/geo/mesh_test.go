//go:build integration

// Package geo checks on three clusters of the varve binary, in a full mesh, that each comes to hold each
// message once, whatever happens to links, brokers and remotes meanwhile.
package geo

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/internal/tlsconf"
	"github.com/varve/varve/test/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

const (
	namespace, partitions = "acme/prod", 4
	orders, bulk, billing = namespace + "/orders", namespace + "/bulk", namespace + "/billing"
	// memory is each process's budget, and window what the manual says that a standalone may then have on its way to a remote.
	memory = 256 << 20
	window = memory * 5 / 8 * 2 / 3 / 8
)

// The steps share the clusters. Each leaves them whole, so none runs after one that has failed.
func TestIntegrationMesh(t *testing.T) {
	m := newMesh(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"topics appear everywhere, and local messages do not", m.testFirstMessages},
		{"links are cut and healed", m.testCutLinks},
		{"brokers are killed on either side", m.testKilledBrokers},
		{"a remote's backlog quota is full", m.testQuota},
		{"a remote withdraws its permission", m.testPermission},
		{"a frozen or dead remote holds up nobody else", m.testAbsentRemote},
		{"a consumer moves after its cluster is killed", m.testMovingConsumer},
		{"an offloaded backlog is sent with no client connected", m.testOffloadedBacklog},
		{"traffic between the clusters stops", m.testSilence},
		{"each cluster holds each message once", m.testContents},
		{"no credential of a remote is shown or stored", m.testSecrecy},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

// site is a cluster.
type site struct {
	name    string
	brokers []*rig.Server
	store   string
	// caFile and rootToken are empty unless it is secured.
	caFile, rootToken string
	// links has, for each other site, a proxy to each of its brokers.
	links map[*site][]*nettest.Proxy
	// oldLogs is the output of its processes that were killed.
	oldLogs string
}

// mesh has east with two brokers, west as a standalone, and south as a standalone with TLS and tokens.
// East and west have producers, and a role of their name at south.
type mesh struct {
	east, west, south *site
	sites             []*site
	// secrets are the credentials for south, by what they are.
	secrets map[string]string
	books   map[string]*book // by topic
}

func newMesh(t *testing.T) *mesh {
	m := &mesh{east: &site{name: "east"}, west: &site{name: "west"}, south: &site{name: "south"}, secrets: map[string]string{}, books: map[string]*book{}}
	m.sites = []*site{m.east, m.west, m.south}
	credentials, serverFlags := m.secure(t)
	flags := func(s *site, more ...string) []string {
		return append([]string{"--cluster", s.name, "--memory", strconv.Itoa(memory)}, more...)
	}
	for _, s := range m.sites {
		s.store, s.links = t.TempDir(), map[*site][]*nettest.Proxy{}
	}
	storage := rig.NewServer(t, []string{"meta", "bookie"}, flags(m.east)...)
	for range 2 {
		m.east.brokers = append(m.east.brokers, rig.NewServer(t, []string{"broker"}, flags(m.east, "--meta", storage.MetaAddr)...))
	}
	m.west.brokers = []*rig.Server{rig.NewStandalone(t, flags(m.west, "--store", "file://"+m.west.store)...)}
	m.south.brokers = []*rig.Server{rig.NewStandalone(t, flags(m.south, append(serverFlags, "--store", "file://"+m.south.store)...)...)}
	m.west.brokers[0].Launch()
	m.south.brokers[0].Launch()
	storage.Start()
	for _, b := range m.east.brokers {
		b.Launch()
	}
	for _, s := range m.sites {
		for _, b := range s.brokers {
			b.AwaitLines(1)
		}
	}

	m.east.ok(t, "policy", "set", "--default", "--quorum", "1/1/1")
	m.east.ok(t, "store", "add", "default", "file://"+m.east.store)
	for _, s := range m.sites {
		s.ok(t, "tenant", "create", "acme", "--clusters", "east,west,south")
		s.ok(t, "namespace", "create", namespace)
	}
	for _, from := range m.sites {
		for _, to := range m.others(from) {
			var addrs []string
			for _, b := range to.brokers {
				proxy := nettest.NewProxy(t, b.Addr)
				from.links[to], addrs = append(from.links[to], proxy), append(addrs, proxy.Addr())
			}
			add := []string{"remote", "add", to.name, strings.Join(addrs, ",")}
			if to == m.south {
				to.ok(t, "grant", namespace, from.name, "replicate", "consume")
				add = append(add, credentials[from]...)
			}
			from.ok(t, add...)
		}
		from.ok(t, "policy", "set", namespace, "--replicate-to", "east,west,south")
	}
	return m
}

// secure makes south's keys, and returns the flags with which others add it and those of its server. East shows a token, and west a certificate.
func (m *mesh) secure(t *testing.T) (credentials map[*site][]string, serverFlags []string) {
	cli, dir := rig.CLI{T: t}, t.TempDir()
	tokenKey, tokenFile := filepath.Join(dir, "token.key"), filepath.Join(dir, "east.token")
	cli.OK("cert", "init", dir)
	cli.OK("token", "keygen", tokenKey)
	sign := func(role string) string {
		return strings.TrimSpace(cli.OK("token", "create", "--token-key", tokenKey, "--role", role, "--expires", "1h"))
	}
	ca, token := filepath.Join(dir, "ca.crt"), sign(m.east.name)
	m.south.caFile, m.south.rootToken = ca, sign("root")
	require.NoError(t, os.WriteFile(tokenFile, []byte(token+"\n"), 0o600))
	node := rig.Object[tlsconf.Files](cli, "cert", "issue", dir, "--node", "127.0.0.1")
	west := rig.Object[tlsconf.Files](cli, "cert", "issue", dir, "--client", m.west.name)
	key, err := os.ReadFile(west.Key)
	require.NoError(t, err)
	// The beginnings are much the same in every token and key.
	m.secrets["east's token"], m.secrets["west's key"] = token[strings.LastIndexByte(token, '.')+1:], strings.Split(string(key), "\n")[2]
	credentials = map[*site][]string{
		m.east: {"--remote-tls-ca", ca, "--remote-token-file", tokenFile},
		m.west: {"--remote-tls-ca", ca, "--remote-tls-cert", west.Cert, "--remote-tls-key", west.Key},
	}
	return credentials, []string{"--tls-cert", node.Cert, "--tls-key", node.Key, "--tls-ca", ca, "--token-key", tokenKey, "--superuser", "root"}
}

func (m *mesh) others(s *site) []*site {
	return slices.DeleteFunc(slices.Clone(m.sites), func(other *site) bool { return other == s })
}

// eachLink calls do with every proxy.
func (m *mesh) eachLink(do func(*nettest.Proxy)) {
	for _, from := range m.sites {
		for to := range from.links {
			from.link(to, do)
		}
	}
}

// link calls do with the proxies on the way to another site.
func (s *site) link(to *site, do func(*nettest.Proxy)) {
	for _, proxy := range s.links[to] {
		do(proxy)
	}
}

func (s *site) addrs() (addrs []string) {
	for _, b := range s.brokers {
		addrs = append(addrs, b.Addr)
	}
	return addrs
}

// feed runs a command that must succeed, as a superuser.
func (s *site) feed(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	if s.caFile != "" {
		args = append(slices.Clone(args), "--tls-ca", s.caFile, "--token", s.rootToken)
	}
	return rig.CLI{T: t, Server: strings.Join(s.addrs(), ",")}.Feed(stdin).OK(args...)
}

func (s *site) ok(t *testing.T, args ...string) string {
	t.Helper()
	return s.feed(t, "", args...)
}

// connect returns a superuser's client, which ends with the step.
func (s *site) connect(t *testing.T) *client.Client {
	cfg := client.Config{Servers: s.addrs(), Token: s.rootToken, Timeout: patience}
	if s.caFile != "" {
		cfg.TLS = &client.TLS{CAFile: s.caFile}
	}
	c, err := client.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// kill is kill -9 for one of its brokers.
func (s *site) kill(broker int) {
	b := s.brokers[broker]
	b.Kill()
	s.oldLogs += b.Stdout() + b.Stderr()
}
