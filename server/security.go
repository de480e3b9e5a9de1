package server

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/varve/varve/auth"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/tlsconf"
)

const (
	lookupTimeout = 5 * time.Second
	// renewWithin is how soon a certificate must expire for a start to warn of it.
	renewWithin = 14 * 24 * time.Hour

	nodeFlags = "--tls-cert, --tls-key and --tls-ca with a node's certificate (`varve cert` makes them)"
)

// security is how a process knows its callers, and proves itself to them.
type security struct {
	// tls is that of the broker's and the HTTP listener, or nil.
	tls *tlsconf.Source
	// node is that of the bookies and the etcd member, or empty.
	node tlsconf.Files
	// metaTLS is that of the connection to etcd.
	metaTLS etcd.TLS
	// authenticators is empty if authentication is off.
	authenticators []auth.Authenticator
	authorizer     auth.Authorizer
}

// secure loads what a complete configuration names, and refuses one that would leave the cluster open. It opens no listener and writes nothing.
func (c *Config) secure(ctx context.Context, lay layout) (sec security, err error) {
	if err := c.checkSecurityFlags(); err != nil {
		return sec, err
	}
	if err := errors.Join(sec.loadTLS(c, lay), sec.loadPlugIns(c)); err != nil {
		return sec, configError{err}
	}
	for _, opening := range sec.openings(ctx, c, lay) {
		if !c.Insecure {
			return sec, badConfig("%s: %s; or accept that with --insecure", opening.risk, opening.remedy)
		}
		c.Logger.Warn("running with --insecure: "+opening.risk, "remedy", opening.remedy)
	}
	sec.warn(ctx, c)
	return sec, nil
}

func (c *Config) takesTokens() bool { return len(c.TokenKeys) > 0 || c.JWKS != "" }

// dialsMeta reports whether the process reaches etcd through a socket.
func (c *Config) dialsMeta() bool { return len(c.Meta) > 0 || !c.has(Meta) }

// servesMeta reports whether the process's etcd opens a socket. That of its peers takes changes too.
func (c *Config) servesMeta() bool { return c.MetaListen != "" || c.MetaPeerListen != "" }

// checkSecurityFlags refuses flags that would do nothing, since whoever gives one counts on it.
func (c *Config) checkSecurityFlags() error {
	authenticates := len(c.Authenticators) > 0 || c.takesTokens() || c.TLSCA != ""
	metaTLS := c.MetaTLSCert != "" || c.MetaTLSKey != "" || c.MetaTLSCA != ""
	switch {
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return badConfig("a certificate and its key go together: give both --tls-cert and --tls-key")
	case c.TLSCA != "" && c.TLSCert == "":
		return badConfig("--tls-ca does nothing on a server without a certificate: give --tls-cert and --tls-key too")
	case (c.MetaTLSCert == "") != (c.MetaTLSKey == ""):
		return badConfig("a certificate and its key go together: give both --meta-tls-cert and --meta-tls-key")
	case metaTLS && c.MetaPlaintext:
		return badConfig("--meta-plaintext says that etcd has no TLS: leave out either it or the --meta-tls flags")
	case (metaTLS || c.MetaPlaintext) && !c.dialsMeta():
		return badConfig("--meta-plaintext and the --meta-tls flags are for an etcd elsewhere: name it with --meta, or leave them out")
	case (c.TokenIssuer != "" || c.TokenAudience != "") && !c.takesTokens():
		return badConfig("--token-issuer and --token-audience do nothing without a key for tokens: give --token-key or --jwks")
	case slices.Contains(c.Authenticators, nil):
		return badConfig("one of the Authenticators is nil: leave it out")
	case len(c.Superusers) > 0 && !authenticates:
		return badConfig("--superuser does nothing while nobody is authenticated, and all may do anything: give --token-key, --jwks or --tls-ca")
	case c.Authorizer != nil && !authenticates:
		return badConfig("an Authorizer is never asked while nobody is authenticated: set Authenticators, TokenKeys, JWKS or TLSCA")
	case c.Authorizer != nil && len(c.Superusers) > 0:
		return badConfig("Superusers does nothing beside an Authorizer of your own: have that one ask an auth.ACL with them")
	}
	for _, role := range c.Superusers {
		if err := names.CheckRole(role); err != nil {
			return badConfig("--superuser: %w", err)
		}
	}
	return nil
}

func (sec *security) loadTLS(c *Config, lay layout) (err error) {
	if c.dialsMeta() && !c.MetaPlaintext {
		files := tlsconf.Files{Cert: cmp.Or(c.MetaTLSCert, c.TLSCert), Key: cmp.Or(c.MetaTLSKey, c.TLSKey), CA: cmp.Or(c.MetaTLSCA, c.TLSCA)}
		sec.metaTLS = etcd.TLS{Cert: files.Cert, Key: files.Key, CA: files.CA, Logger: c.Logger}
		source, err := tlsconf.Load(files)
		if err == nil && c.MetaTLSCert != "" {
			err = source.CheckDates()
		}
		if err != nil {
			return err
		}
	}
	files := tlsconf.Files{Cert: c.TLSCert, Key: c.TLSKey, CA: c.TLSCA}
	if sec.tls, err = tlsconf.Load(files); sec.tls.LogTo(c.Logger) == nil {
		return err
	}
	// A standalone that no node dials has a certificate for its clients alone, which may be from anybody.
	if lay.standalone && (!sec.tls.Mutual() || lay.private && !c.servesMeta() && !c.dialsMeta()) {
		return sec.tls.CheckDates()
	}
	if c.TLSCA == "" {
		return errors.New("nodes know one another by their CA: give --tls-ca too")
	}
	if err := sec.tls.CheckNode(); err != nil {
		return err
	}
	sec.node = files
	for _, host := range c.dialledHosts(lay) {
		if err := sec.tls.CheckHost(host); err != nil {
			return err
		}
	}
	return nil
}

// dialledHosts returns the hosts by which other nodes reach this one over TLS.
func (c *Config) dialledHosts(lay layout) (hosts []string) {
	for _, addr := range []string{c.Listen, c.MetaListen} {
		if addr != "" {
			hosts = append(hosts, cmp.Or(c.Advertise, hostOf(addr)))
		}
	}
	if c.BookieListen != "" && !lay.private {
		hosts = append(hosts, c.bookieHost(lay))
	}
	if c.MetaPeerListen != "" {
		hosts = append(hosts, hostOf(c.MetaPeers[c.Name]))
	}
	return hosts
}

func (sec *security) loadPlugIns(c *Config) error {
	sec.authenticators = slices.Clone(c.Authenticators)
	if c.takesTokens() {
		jwt, err := auth.NewJWT(auth.JWTConfig{KeyFiles: c.TokenKeys, JWKS: c.JWKS, Issuer: c.TokenIssuer, Audience: c.TokenAudience, Logger: c.Logger})
		if err != nil {
			return err
		}
		sec.authenticators = append(sec.authenticators, jwt)
	}
	if c.TLSCA != "" {
		sec.authenticators = append(sec.authenticators, auth.Certificates{})
	}
	if sec.authorizer = c.Authorizer; c.Authorizer == nil {
		sec.authorizer = auth.ACL{Superusers: slices.Clone(c.Superusers)}
	}
	return nil
}

// opening is a way into the cluster that only --insecure allows.
type opening struct{ risk, remedy string }

func (sec *security) openings(ctx context.Context, c *Config, lay layout) (found []opening) {
	authenticates, nodeTLS := len(sec.authenticators) > 0, sec.node != tlsconf.Files{}
	const forClients, forNodes = "give --token-key (`varve token keygen` makes one), --jwks, or " + nodeFlags, "give " + nodeFlags
	for _, l := range []struct {
		flag, addr string
		closed     bool
		remedy     string
	}{
		{"--meta-listen", c.MetaListen, nodeTLS, forNodes},
		{"--meta-peer-listen", c.MetaPeerListen, nodeTLS, forNodes},
		{"--bookie-listen", c.BookieListen, nodeTLS, forNodes},
		{"--listen", c.Listen, authenticates, forClients},
		{"--pulsar-listen", c.PulsarListen, authenticates, forClients},
		{"--http-listen", c.HTTPListen, authenticates, forClients},
	} {
		if l.addr != "" && !l.closed && !isLoopback(ctx, l.addr) {
			found = append(found, opening{l.flag + " " + l.addr + " is beyond loopback without authentication, so the network can reach it", l.remedy})
		}
	}
	if lay.standalone && c.servesMeta() && !nodeTLS && (authenticates || sec.tls != nil) {
		flag := "--meta-listen"
		if c.MetaListen == "" {
			flag = "--meta-peers"
		}
		found = append(found, opening{
			flag + " without TLS between nodes lets whoever reaches etcd's port do anything in the cluster", "leave it out, or " + forNodes,
		})
	}
	for _, addr := range c.Meta {
		if !sec.metaHasTLS() && !isLoopback(ctx, addr) {
			found = append(found, opening{
				"--meta " + addr + " is beyond loopback without TLS, so the network can read and change the cluster's records",
				"without --meta-plaintext, give --meta-tls-ca, or " + nodeFlags,
			})
		}
	}
	return found
}

func (sec *security) metaHasTLS() bool { return sec.metaTLS.Cert != "" || sec.metaTLS.CA != "" }

func (sec *security) warn(ctx context.Context, c *Config) {
	if sec.tls != nil && time.Until(sec.tls.Leaf().NotAfter) < renewWithin {
		c.Logger.Warn("the certificate expires soon: renew it", "file", c.TLSCert, "expires", sec.tls.Leaf().NotAfter)
	}
	if !c.has(Broker) {
		return
	}
	if sec.tls != nil {
		if err := sec.tls.CheckHost(cmp.Or(c.Advertise, hostOf(c.Listen))); err != nil {
			c.Logger.Warn("clients must dial a host that the certificate names", "cause", err)
		}
	}
	if len(sec.authenticators) == 0 {
		return
	}
	if c.Authorizer == nil && len(c.Superusers) == 0 {
		c.Logger.Warn("there is no superuser, so nobody can manage tenants, stores or bookies through this broker: give --superuser ROLE")
	}
	far := func(addr string) bool { return addr != "" && !isLoopback(ctx, addr) }
	if sec.tls == nil && slices.ContainsFunc([]string{c.Listen, c.PulsarListen, c.HTTPListen}, far) {
		c.Logger.Warn("tokens cross the network unencrypted, and whoever sees one can use it: give --tls-cert and --tls-key")
	}
	if c.dialsMeta() && !sec.metaHasTLS() || c.servesMeta() && sec.node == (tlsconf.Files{}) {
		c.Logger.Warn("etcd has no TLS, so whoever reaches its port needs no credentials: give every node " + nodeFlags)
	}
}

func hostOf(addr string) string {
	host, _, _ := net.SplitHostPort(addr)
	return host
}

// isLoopback reports whether all the addresses of a HOST:PORT are loopback's. A name that does not resolve has none.
func isLoopback(ctx context.Context, addr string) bool {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, err := lookUp(ctx, "ip", hostOf(addr))
	return err == nil && len(ips) > 0 && !slices.ContainsFunc(ips, func(ip netip.Addr) bool { return !ip.IsLoopback() })
}

// lookUp is replaced in tests.
var lookUp = net.DefaultResolver.LookupNetIP
