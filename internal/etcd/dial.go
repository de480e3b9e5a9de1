package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/varve/varve/internal/tlsconf"
)

// refusalLasts is how long a failed handshake is offered as the reason for etcd's silence. Attempts follow one another well within it.
const refusalLasts = 2 * time.Second

// TLS names the PEM files for a connection to etcd, which are read again when they change. The zero TLS is plain TCP.
type TLS struct {
	// Cert and Key are shown to etcd, if they are set.
	Cert, Key string
	// CA holds the CAs of etcd's certificates. Default: the system's.
	CA string
	// Logger is told of files that change. Default: slog.Default().
	Logger *slog.Logger
}

// Dial returns a store on the etcd members at the given HOST:PORT addresses. It connects when first used.
func Dial(addrs []string) (*Store, error) { return DialTLS(addrs, TLS{}) }

// DialTLS is Dial over TLS.
func DialTLS(addrs []string, files TLS) (*Store, error) {
	source, err := tlsconf.Load(tlsconf.Files{Cert: files.Cert, Key: files.Key, CA: files.CA})
	if err != nil {
		return nil, err
	}
	s := &Store{}
	s.etcd, err = clientv3.New(clientv3.Config{
		Endpoints:            addrs,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: requestTimeout,
		Logger:               zap.NewNop(),
		DialOptions: []grpc.DialOption{
			grpc.WithNoProxy(),
			grpc.WithChainUnaryInterceptor(passLeaderless(len(addrs))),
			grpc.WithTransportCredentials(source.LogTo(files.Logger).ClientCredentials(tlsconf.Anyone, s.refusal.note)),
			grpc.WithConnectParams(grpc.ConnectParams{
				// An etcd that has restarted gives each lease its full length once more, and must be found within that.
				Backoff:           backoff.Config{BaseDelay: retryPause, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second / 2},
				MinConnectTimeout: requestTimeout,
			}),
		},
	})
	if err != nil {
		return nil, fmt.Errorf("cannot use etcd at %s: %w; give --meta a list of HOST:PORT", strings.Join(addrs, ","), err)
	}
	return s, nil
}

// passLeaderless has a member that is cut off from the others refuse a request, which then goes to the next in turn.
// That member would keep it until it timed out. If there seems to be no leader at all, the request waits for one.
func passLeaderless(members int) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		// Other requests take turns in between, so one can meet the same member several times.
		for range 3 * (members - 1) {
			if err := invoke(clientv3.WithRequireLeader(ctx), method, req, reply, cc, opts...); !errors.Is(err, rpctypes.ErrGRPCNoLeader) {
				return err
			}
		}
		return invoke(ctx, method, req, reply, cc, opts...)
	}
}

// lastRefusal keeps why a handshake failed, since etcd's client reports only that it has waited in vain.
type lastRefusal struct{ last atomic.Pointer[refusal] }

type refusal struct {
	cause error
	at    time.Time
}

func (r *lastRefusal) note(cause error) {
	if cause != nil {
		r.last.Store(&refusal{cause, time.Now()})
	}
}

func (r *lastRefusal) remedy() string {
	if last := r.last.Load(); last != nil && time.Since(last.at) < refusalLasts {
		return last.cause.Error() + " (an etcd with certificates of its own takes --meta-tls-ca, --meta-tls-cert and --meta-tls-key, and one with none --meta-plaintext)"
	}
	return "check that a majority of its members run"
}
