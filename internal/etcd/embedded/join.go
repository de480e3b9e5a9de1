package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/varve/varve/internal/tlsconf"
)

const (
	// askTimeout bounds each stage of a question to a peer.
	askTimeout   = 2 * time.Second
	promotePause = 200 * time.Millisecond
)

// clusterState tells etcd whether a member without data founds a cluster or joins one, so that both take the same flags.
func clusterState(cfg Config, source *tlsconf.Source) (string, error) {
	if wal.Exist(datadir.ToWALDir(cfg.Dir)) {
		return embed.ClusterStateFlagNew, nil // which etcd then ignores
	}
	members := askPeers(cfg, source)
	own := cfg.Peers[cfg.Name]
	at := slices.IndexFunc(members, func(m *membership.Member) bool { return slices.Contains(m.PeerURLs, cfg.urls(own)[0].String()) })
	switch {
	case len(members) == 0:
	case at < 0:
		return "", fmt.Errorf("the other members of etcd know none at %s: run `varve meta member add %[1]s`, and start this one again", own)
	case members[at].Name == "":
		return embed.ClusterStateFlagExisting, nil
	case len(members[at].ClientURLs) > 0:
		return "", fmt.Errorf("member %s of etcd has run before, but %s is empty: give it its data back, "+
			"or run `varve meta member remove %[1]s` and `varve meta member add %[3]s`, and start it again", members[at].Name, cfg.Dir, own)
	}
	return embed.ClusterStateFlagNew, nil
}

// askPeers returns the members that the first peer to answer knows of.
func askPeers(cfg Config, source *tlsconf.Source) []*membership.Member {
	for name, addr := range cfg.Peers {
		if name == cfg.Name {
			continue
		}
		transport := &http.Transport{
			DialContext: (&net.Dialer{Timeout: askTimeout}).DialContext, TLSHandshakeTimeout: askTimeout, ResponseHeaderTimeout: askTimeout, DisableKeepAlives: true,
		}
		if host, _, _ := net.SplitHostPort(addr); source != nil {
			transport.TLSClientConfig = source.Client(tlsconf.Nodes, host)
		}
		if cluster, err := etcdserver.GetClusterFromRemotePeers(zap.NewNop(), []string{cfg.urls(addr)[0].String()}, transport); err == nil {
			return cluster.Members()
		}
	}
	return nil
}

// takeVote has a member that was added without a vote ask for one, until the leader finds that it has caught up.
func (m *Member) takeVote(ctx context.Context) error {
	server := m.etcd.Server
	for {
		if own := server.Cluster().Member(server.MemberID()); own == nil || !own.IsLearner {
			return nil
		}
		_, refusal := server.PromoteMember(ctx, uint64(server.MemberID()))
		select {
		case <-server.StopNotify():
			return errors.New("it stopped")
		case <-ctx.Done():
			return errors.Join(ctx.Err(), refusal)
		case <-time.After(promotePause):
		}
	}
}
