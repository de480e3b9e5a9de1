package embedded

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/varve/varve/internal/lobby"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/tlsconf"
)

// securePort serves a member's clients over TLS, and only nodes. It stands in for etcd's own listener,
// which reads its CA only once, fails while a pair is half replaced, and lets any number of strangers wait.
type securePort struct {
	credentials.TransportCredentials
	source  *tlsconf.Source
	grpc    *grpc.Server
	web     *http.Server
	toWeb   *handOver
	serving sync.WaitGroup
}

func serveSecurely(etcd *embed.Etcd, l net.Listener, source *tlsconf.Source, log *slog.Logger) *securePort {
	cfg := etcd.Config()
	p := &securePort{
		TransportCredentials: source.ServerCredentials(tlsconf.Nodes), source: source,
		toWeb: &handOver{addr: l.Addr(), conns: make(chan net.Conn)},
	}
	p.toWeb.closed, p.toWeb.close = context.WithCancel(context.Background())
	p.grpc = v3rpc.Server(etcd.Server, nil, nil, grpc.Creds(p), grpc.NumStreamWorkers(rpc.StreamWorkers),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: cfg.GRPCKeepAliveMinTime}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: cfg.GRPCKeepAliveInterval, Timeout: cfg.GRPCKeepAliveTimeout}))
	routes := http.NewServeMux()
	etcdhttp.HandleVersion(routes, etcd.Server)
	etcdhttp.HandleMetrics(routes)
	etcdhttp.HandleHealth(etcd.GetLogger(), routes, etcd.Server)
	p.web = &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	p.serving.Go(func() { _ = p.web.Serve(p.toWeb) }) // ends only when it is closed
	p.serving.Go(func() {
		if err := p.grpc.Serve(lobby.Guard(l)); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			log.Error("etcd cannot accept connections, and stops", "cause", err)
			etcd.Server.Stop()
		}
	})
	return p
}

// ServerHandshake keeps for gRPC the callers that offer only HTTP/2, as its clients do.
func (p *securePort) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn := tls.Server(raw, p.source.Server(tlsconf.Nodes, "http/1.1", "h2"))
	if err := conn.Handshake(); err != nil {
		p.source.LogFailure(raw, err)
		return nil, nil, err
	}
	if !lobby.Admit(raw.RemoteAddr()) {
		return nil, nil, net.ErrClosed
	}
	if state := conn.ConnectionState(); state.NegotiatedProtocol == "h2" {
		return conn, credentials.TLSInfo{State: state, CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}, nil
	}
	select {
	case p.toWeb.conns <- conn:
		return nil, nil, credentials.ErrConnDispatched
	case <-p.toWeb.closed.Done():
		return nil, nil, net.ErrClosed
	}
}

func (p *securePort) Clone() credentials.TransportCredentials { return p }

func (p *securePort) close() {
	p.toWeb.close()
	_ = p.web.Close() // its listener cannot fail
	p.grpc.Stop()
	p.serving.Wait()
}

// handOver is a listener of connections that were accepted elsewhere.
type handOver struct {
	addr   net.Addr
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

func (h *handOver) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed.Done():
		return nil, net.ErrClosed
	}
}

func (h *handOver) Close() error   { h.close(); return nil }
func (h *handOver) Addr() net.Addr { return h.addr }

// securePeers has etcd take only nodes as its peers. It reads the pair at each handshake, and the CA only now.
func securePeers(ec *embed.Config, cfg Config) {
	info := &ec.PeerTLSInfo
	info.CertFile, info.KeyFile, info.TrustedCAFile = cfg.TLSCert, cfg.TLSKey, cfg.TLSCA
	info.ClientCertAuth, info.AllowedCNs = true, []string{tlsconf.NodeName}
	// A connection need not come from an address by which its node is reached, and any node may write through the clients' port.
	info.SkipClientSANVerify = true
}

// checkPeerScheme fails if the members on record are reached in another way than this one now listens.
// etcd keeps the addresses of its founding, and would wait for them for ever.
func checkPeerScheme(etcd *embed.Etcd, cfg Config) error {
	for _, member := range etcd.Server.Cluster().Members() {
		for _, u := range member.PeerURLs {
			if member.ID != etcd.Server.MemberID() && !strings.HasPrefix(u, cfg.scheme()+"://") {
				was := "with"
				if cfg.TLSCert != "" {
					was = "without"
				}
				return fmt.Errorf("etcd in %s was founded %s TLS, and knows member %s as %s: start it %[2]s --tls-cert as before, or found the members anew "+
					"with `varve meta snapshot` and `varve meta restore`", cfg.Dir, was, member.Name, u)
			}
		}
	}
	return nil
}
