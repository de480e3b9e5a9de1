// Package embedded runs an etcd member inside the process.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"google.golang.org/grpc"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/tlsconf"
)

// Config describes a member. With only Dir set, it is a cluster of one that opens no socket.
type Config struct {
	Dir string
	// Listen is the HOST:PORT for clients, or empty to serve only this process.
	Listen string
	// PeerListen is the HOST:PORT for the other members. It is opened only if there are Peers.
	PeerListen string
	// Advertise is the host by which clients reach this member. Default: the host of Listen.
	Advertise string
	// Name is this member's name among Peers.
	Name string
	// Peers maps the name of each member, this one included, to its peer address. With an empty Dir,
	// the member joins them if they have added it, and otherwise founds a cluster with them.
	Peers map[string]string
	// TLSCert, TLSKey and TLSCA name the PEM files of a node's certificate. With them, both ports speak TLS and take
	// only nodes. They are read again when they change, except that the peers' port keeps its CA until a restart.
	TLSCert, TLSKey, TLSCA string
	// Logger gets etcd's errors. Default: slog.Default().
	Logger *slog.Logger
}

func (c Config) scheme() string {
	if c.TLSCert != "" {
		return "https"
	}
	return "http"
}

func (c Config) urls(addr string) []url.URL { return []url.URL{{Scheme: c.scheme(), Host: addr}} }

// Member is a running etcd member.
type Member struct {
	etcd *embed.Etcd
	log  *logBridge
	// With TLS, the clients' port is ours and not etcd's.
	listener net.Listener
	secure   *securePort
}

// Start starts a member, and waits until its cluster has a leader.
func Start(ctx context.Context, cfg Config) (*Member, error) {
	m := &Member{log: newLogBridge(cmp.Or(cfg.Logger, slog.Default()))}
	if err := m.start(ctx, cfg); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Member) start(ctx context.Context, cfg Config) error {
	source, err := tlsconf.LoadNode(tlsconf.Files{Cert: cfg.TLSCert, Key: cfg.TLSKey, CA: cfg.TLSCA})
	if err != nil {
		return err
	}
	ec, err := etcdConfig(cfg)
	if err == nil {
		err = cmp.Or(checkFree(cfg.Listen, "--meta-listen"), checkPeerPort(cfg))
	}
	if err == nil {
		ec.ClusterState, err = clusterState(cfg, source)
	}
	if err != nil {
		return err
	}
	if source != nil && cfg.Listen != "" {
		ec.ListenClientUrls = nil
		if m.listener, err = rpc.Listen(cfg.Listen, "--meta-listen"); err != nil {
			return err
		}
	}
	ec.ZapLoggerBuilder = embed.NewZapLoggerBuilder(m.log.logger())
	if m.etcd, err = embed.StartEtcd(ec); err != nil {
		return fmt.Errorf("cannot start etcd in %s: %w", cfg.Dir, err)
	}
	if err := m.awaitLeader(ctx, cfg); err != nil {
		// etcd's Close waits for its clients' port, which waits for the server to become ready or to stop.
		m.log.closing.Store(true)
		m.etcd.Server.HardStop()
		return err
	}
	if m.listener != nil {
		m.secure = serveSecurely(m.etcd, m.listener, source.LogTo(m.log.to), m.log.to)
	}
	return nil
}

func (m *Member) awaitLeader(ctx context.Context, cfg Config) (err error) {
	for err == nil {
		// The members on record may be known only once the log has been replayed.
		if err := checkPeerScheme(m.etcd, cfg); err != nil {
			return err
		}
		select {
		case <-m.etcd.Server.ReadyNotify():
			if err = m.takeVote(ctx); err == nil {
				return nil
			}
		case <-m.etcd.Server.StopNotify():
			err = errors.New("it stopped")
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(time.Second):
		}
	}
	return fmt.Errorf("etcd in %s did not become ready: %w; a majority of its members must run", cfg.Dir, err)
}

func etcdConfig(cfg Config) (*embed.Config, error) {
	ec := embed.NewConfig()
	ec.Dir = cfg.Dir
	ec.Name = cmp.Or(cfg.Name, "meta")
	ec.InitialClusterToken = "varve"
	ec.EnableGRPCGateway = false
	ec.GRPCAdditionalServerOptions = []grpc.ServerOption{grpc.NumStreamWorkers(rpc.StreamWorkers)}
	ec.AutoCompactionMode, ec.AutoCompactionRetention = embed.CompactorModePeriodic, "10m"
	// The log since the last snapshot is held in memory, and replayed at each start.
	ec.SnapshotCount, ec.SnapshotCatchUpEntries = 5000, 1000

	ec.ListenClientUrls, ec.ListenPeerUrls = nil, nil
	if cfg.Listen != "" {
		host, port, _ := net.SplitHostPort(cfg.Listen)
		ec.ListenClientUrls = cfg.urls(cfg.Listen)
		ec.AdvertiseClientUrls = cfg.urls(net.JoinHostPort(cmp.Or(cfg.Advertise, host), port))
	}
	if len(cfg.Peers) == 0 {
		// Alone, a member has nobody to wait for in an election. Quicker ticks would cost an idle process 2% of a core.
		ec.TickMs, ec.ElectionMs = 50, 250
		ec.InitialCluster = ec.InitialClusterFromName(ec.Name)
		return ec, nil
	}

	var members []string
	for _, name := range slices.Sorted(maps.Keys(cfg.Peers)) {
		members = append(members, name+"="+cfg.scheme()+"://"+cfg.Peers[name])
	}
	if cfg.Peers[cfg.Name] == "" {
		return nil, fmt.Errorf("--name %q is not among --meta-peers: give this member's name in that list", cfg.Name)
	}
	if cfg.TLSCert != "" {
		securePeers(ec, cfg)
	}
	ec.InitialCluster = strings.Join(members, ",")
	ec.ListenPeerUrls, ec.AdvertisePeerUrls = cfg.urls(cfg.PeerListen), cfg.urls(cfg.Peers[cfg.Name])
	return ec, nil
}

func checkPeerPort(cfg Config) error {
	if len(cfg.Peers) == 0 {
		return nil
	}
	return checkFree(cfg.PeerListen, "--meta-peer-listen")
}

// checkFree gets a clearer error for a taken port than etcd would give.
func checkFree(addr, flag string) error {
	if addr == "" {
		return nil
	}
	l, err := rpc.Listen(addr, flag)
	if err != nil {
		return err
	}
	return l.Close()
}

// Addr returns the address that the member listens on for clients, if any.
func (m *Member) Addr() string {
	if m.listener != nil {
		return m.listener.Addr().String()
	}
	if len(m.etcd.Clients) == 0 {
		return ""
	}
	return m.etcd.Clients[0].Addr().String()
}

// Connect returns a store that calls this member without a socket. Close it before the member.
func (m *Member) Connect() *etcd.Store { return etcd.New(v3client.New(m.etcd.Server)) }

// Stopped returns a channel that is closed once the member has stopped, for whatever reason.
func (m *Member) Stopped() <-chan struct{} { return m.etcd.Server.StopNotify() }

// Close stops the member.
func (m *Member) Close() {
	m.log.closing.Store(true)
	if m.secure != nil {
		m.secure.close()
	} else if m.listener != nil {
		_ = m.listener.Close() // it has accepted nothing
	}
	if m.etcd != nil {
		m.etcd.Close()
	}
}
