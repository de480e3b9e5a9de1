package geo

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/caller"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/wire"
)

const (
	// maxLanes is how many connections lead to each of a remote's addresses, and how many streams a partition
	// may use. One stream, like one TCP connection as most kernels set it up, carries about 4 MiB a round trip.
	maxLanes     = 16
	maxAddresses = 16
	// introductionTime is how long a remote has to say who it is.
	introductionTime = 5 * time.Second
	// unnamed is the name of a cluster that was founded without one.
	unnamed = "standalone"
)

// link is the connections to one remote, each made when it is first used.
type link struct {
	name        string
	addresses   []string
	record      etcd.Versioned[*wire.RemoteRecord]
	credentials *caller.Credentials
	secured     bool

	mu         sync.Mutex
	conns      map[int]*grpc.ClientConn // nil once it is closed
	handshakes [maxAddresses]error
}

func newLink(name string, rec *wire.RemoteRecord) (*link, error) {
	if n := len(rec.GetAddresses()); n < 1 || n > maxAddresses {
		return nil, fault.New(fault.Invalid, "a remote cannot have %d addresses: give 1 to %d, each as HOST:PORT", n, maxAddresses)
	}
	for i, address := range rec.GetAddresses() {
		if _, ok := rpc.HostOf(address); !ok {
			return nil, fault.New(fault.Invalid, "address %d of the remote is not a HOST:PORT: give that of a broker's --listen, with no scheme or credentials", i+1)
		}
	}
	cfg := caller.Config{Token: rec.GetToken()}
	if rec.GetTls() {
		secured, err := tlsOf(rec)
		if err != nil {
			return nil, fault.Wrap(fault.Invalid, err)
		}
		cfg.TLS = &caller.TLS{Config: secured}
	}
	credentials, err := caller.New(cfg)
	if err != nil {
		return nil, fault.Wrap(fault.Invalid, err)
	}
	return &link{name: name, addresses: rec.GetAddresses(), credentials: credentials, secured: rec.GetTls(), conns: map[int]*grpc.ClientConn{}}, nil
}

func tlsOf(rec *wire.RemoteRecord) (*tls.Config, error) {
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca := rec.GetTlsCa(); ca != "" {
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM([]byte(ca)) || strings.Contains(ca, "PRIVATE KEY") {
			return nil, errors.New("the remote's CA must be PEM with certificates and no key: give --remote-tls-ca the ca.crt of that cluster")
		}
	}
	if rec.GetTlsCert()+rec.GetTlsKey() != "" {
		pair, err := tls.X509KeyPair([]byte(rec.GetTlsCert()), []byte(rec.GetTlsKey()))
		if err != nil {
			return nil, fmt.Errorf("cannot use the certificate for the remote (%w): give --remote-tls-cert and --remote-tls-key a pair that its CA has issued", err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, nil
}

// client returns one of the connections to one of the addresses. Both numbers wrap around.
func (l *link) client(address, lane int) (wire.ReplicaServiceClient, error) {
	address %= len(l.addresses)
	key := address*maxLanes + lane%maxLanes
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns == nil {
		return nil, errReplaced
	}
	if l.conns[key] == nil {
		transport := l.credentials.Transport(func(err error) { l.noteHandshake(address, err) })
		conn, err := rpc.Dial(l.addresses[address], transport, grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}, MinConnectTimeout: 10 * time.Second,
		}))
		if err != nil {
			return nil, err
		}
		l.conns[key] = conn
	}
	return wire.NewReplicaServiceClient(l.conns[key]), nil
}

var errReplaced = errors.New("the remote's settings have changed")

// show returns a context whose calls carry the remote's token.
func (l *link) show(ctx context.Context) context.Context {
	return caller.Show(ctx, l.credentials.Latest())
}

func (l *link) closed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conns == nil
}

// close does not wait for the connections, each of which takes seconds if the remote has gone silent.
func (l *link) close(closing *sync.WaitGroup) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		closing.Go(func() { _ = conn.Close() }) // fails only when closed twice
	}
	l.conns = nil
}

// introduce returns the id of the cluster at one of the addresses, unless that cannot be the remote.
func (l *link) introduce(ctx context.Context, address int, self *wire.ClusterRecord) (id string, _ error) {
	client, err := l.client(address, 0)
	if err != nil {
		return "", err
	}
	limited, cancel := context.WithTimeout(l.show(ctx), introductionTime)
	defer cancel()
	at := l.addresses[address%len(l.addresses)]
	resp, err := client.Introduce(limited, &wire.IntroduceRequest{})
	if err := l.explainHandshake(address, err); err != nil {
		return "", err
	}
	switch code := status.Code(err); {
	case code == codes.Unavailable, code == codes.DeadlineExceeded, code == codes.Canceled:
		return "", fault.New(fault.Unavailable, "%s cannot be reached: %s", at, status.Convert(err).Message())
	case code == codes.Unauthenticated:
		return "", fault.New(fault.Refused, "%s refuses the credentials (%s): give `varve remote add` a --remote-token-file or a --remote-tls-cert of that cluster",
			at, status.Convert(err).Message())
	case err != nil:
		return "", fault.New(fault.Refused, "%s does not answer as a Varve broker does (%s): give the address of a broker's --listen", at, status.Convert(err).Message())
	case resp.GetClusterId() == self.GetId():
		return "", fault.New(fault.Refused, "%s is a broker of this cluster: give one of cluster %s", at, l.name)
	case resp.GetCluster() != l.name && resp.GetCluster() != unnamed:
		return "", fault.New(fault.Refused, "%s is a broker of cluster %.255q, and not of %s: correct the name or the address", at, resp.GetCluster(), l.name)
	}
	return resp.GetClusterId(), nil
}

// pinned returns the way to a remote whose id is on record.
func (env *Env) pinned(ctx context.Context, name string, address int) (*link, error) {
	l, err := env.link(name)
	if err != nil || l.record.Value.GetClusterId() != "" {
		return l, err
	}
	id, err := l.introduce(ctx, address, env.registry.Cluster())
	if err == nil {
		err = env.registry.PinRemote(ctx, name, l.record, id)
	}
	if err != nil && !l.closed() {
		return nil, err
	}
	return nil, errReplaced
}
