package etcd_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/nettest"
)

func dial(t *testing.T, addr string, opts ...grpc.DialOption) (*clientv3.Client, *etcd.Store) {
	t.Helper()
	conn, err := clientv3.New(clientv3.Config{Endpoints: []string{addr}, Logger: zap.NewNop(), DialOptions: opts})
	require.NoError(t, err)
	s := etcd.New(conn)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return conn, s
}

func eventually(t *testing.T, done func() bool) {
	t.Helper()
	require.Eventually(t, done, time.Minute, 5*time.Millisecond)
}

func TestFollowReportsNetChangesAfterCompaction(t *testing.T) {
	t.Parallel()
	m, _ := start(t, embedded.Config{Listen: "127.0.0.1:0"})
	conn, direct := dial(t, m.Addr())
	for _, key := range []string{"p/same", "p/changed", "p/deleted"} {
		put(t, direct, key, "old")
	}
	compacted := make(chan struct{})
	_, s := dial(t, m.Addr(), grpc.WithChainStreamInterceptor(
		func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			<-compacted
			return open(ctx, desc, cc, method, opts...)
		}))
	calls := make(chan map[string]string, 10)
	f, err := s.Follow(t.Context(), "p/", func(changes []etcd.Change, _ etcd.Revision) {
		call := map[string]string{}
		for _, c := range changes {
			value := wrapperspb.String("gone")
			if !c.Deleted {
				assert.NoError(t, c.Decode(value))
			}
			if c.Lease != 0 {
				value.Value += " under a lease"
			}
			call[c.Key] = value.GetValue()
		}
		calls <- call
	})
	require.NoError(t, err)
	defer f.Close()
	require.Equal(t, map[string]string{"p/same": "old", "p/changed": "old", "p/deleted": "old"}, <-calls)

	put(t, direct, "p/brief", "new")
	put(t, direct, "p/changed", "new")
	at, err := direct.Commit(t.Context(), etcd.Txn{}.Delete("p/brief").Delete("p/deleted").Put("p/added", wrapperspb.String("new")))
	require.NoError(t, err)
	_, err = conn.Compact(t.Context(), int64(at))
	close(compacted)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"p/changed": "new", "p/deleted": "gone", "p/added": "new"}, <-calls)

	p, err := direct.Announce(t.Context(), "p/live", wrapperspb.String("here"), time.Minute, nil)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"p/live": "here under a lease"}, <-calls)
	require.NoError(t, p.Close(t.Context()))
	require.Equal(t, map[string]string{"p/live": "gone"}, <-calls)
}

func TestMirrorSetsADamagedRecordApart(t *testing.T) {
	t.Parallel()
	_, s := start(t, embedded.Config{})
	notText := wrapperspb.Bytes([]byte{0xff})
	_, err := s.Commit(t.Context(), etcd.Txn{}.Put("p/early", notText))
	require.NoError(t, err)
	m, err := etcd.NewMirror[*text](t.Context(), s, "p/")
	require.NoError(t, err)
	defer m.Close()
	_, err = s.Commit(t.Context(), etcd.Txn{}.Put("p/late", notText))
	require.NoError(t, err)
	require.NoError(t, m.Await(t.Context(), put(t, s, "p/good", "v")))

	require.ErrorIs(t, m.View().Records["early"].Err, etcd.ErrDamaged)
	require.ErrorIs(t, m.View().Records["late"].Err, etcd.ErrDamaged)
	require.Equal(t, "v", m.View().Records["good"].Value.GetValue())
}

func TestIfCreatedAndDeletePrefix(t *testing.T) {
	t.Parallel()
	_, s := start(t, embedded.Config{})
	exists := etcd.Txn{}.IfCreated("p/a", put(t, s, "p/a", "1"))
	put(t, s, "p/a", "2")
	put(t, s, "p/b", "2")
	put(t, s, "p0", "outside")
	_, err := s.Commit(t.Context(), exists.DeletePrefix("p/"))
	require.NoError(t, err)
	var left []string
	for r, err := range s.Scan(t.Context(), "", "") {
		require.NoError(t, err)
		left = append(left, r.Key)
	}
	require.Equal(t, []string{"p0"}, left)

	put(t, s, "p/a", "1")
	_, err = s.Commit(t.Context(), exists)
	require.ErrorIs(t, err, etcd.ErrConflict)
}

func TestTryGetAsksNoMoreOfASilentEtcd(t *testing.T) {
	t.Parallel()
	m, direct := start(t, embedded.Config{Listen: "127.0.0.1:0"})
	put(t, direct, "k", "v")
	way := nettest.NewProxy(t, m.Addr())
	_, s := dial(t, way.Addr())
	way.Freeze()
	_, err := s.TryGet(t.Context(), "k", new(text))
	require.ErrorIs(t, err, etcd.ErrUnavailable)
	require.NotErrorIs(t, err, context.DeadlineExceeded, "the caller's own deadline has not passed")
	_, err = s.TryGet(t.Context(), "k", new(text))
	require.ErrorContains(t, err, "stopped answering")

	way.Thaw()
	eventually(t, func() bool { return s.Answers(t.Context()) })
}

func TestPresenceOutlivesARenewalThatHangs(t *testing.T) {
	t.Parallel()
	m, _ := start(t, embedded.Config{Listen: "127.0.0.1:0"})
	var renewals atomic.Int32
	overtaken := make(chan bool, 1)
	_, s := dial(t, m.Addr(), grpc.WithChainStreamInterceptor(
		func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			if renewals.Add(1) == 1 {
				<-ctx.Done()
				overtaken <- renewals.Load() > 1
			}
			return open(ctx, desc, cc, method, opts...)
		}))
	p, err := s.Announce(t.Context(), "me", wrapperspb.String("v"), 3*time.Second, nil)
	require.NoError(t, err)
	require.True(t, <-overtaken)
	require.NoError(t, p.Close(t.Context()))
}

// A write that was given up can still arrive, so it must not name a lease that is alive but never renewed.
func TestPresenceKeepsTheLeaseOfAFailedWrite(t *testing.T) {
	t.Parallel()
	m, direct := start(t, embedded.Config{Listen: "127.0.0.1:0"})
	var (
		mu     sync.Mutex
		grants int
		refuse bool
	)
	_, s := dial(t, m.Addr(), grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			mu.Lock()
			defer mu.Unlock()
			if strings.HasSuffix(method, "/LeaseGrant") {
				grants++
				refuse = grants == 2
			} else if refuse {
				refuse = false
				return status.Error(codes.ResourceExhausted, "etcdserver: mvcc: database space exceeded")
			}
			return invoke(ctx, method, req, reply, cc, opts...)
		}))
	p, err := s.Announce(t.Context(), "me", wrapperspb.String("v"), 4*time.Second, nil)
	require.NoError(t, err)
	first := p.Lease()
	require.NoError(t, direct.Revoke(t.Context(), first))
	eventually(t, func() bool { return p.Lease() != first })
	require.NoError(t, p.Close(t.Context()))
	require.Equal(t, 2, grants)
}

func TestAnnouncingOutlastsALeaseThatRunsOutMeanwhile(t *testing.T) {
	t.Parallel()
	m, direct := start(t, embedded.Config{Listen: "127.0.0.1:0"})
	var first sync.Once
	_, s := dial(t, m.Addr(), grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			err := invoke(ctx, method, req, reply, cc, opts...)
			if grant, ok := reply.(*etcdserverpb.LeaseGrantResponse); ok {
				first.Do(func() { err = direct.Revoke(ctx, etcd.LeaseID(grant.ID)) })
			}
			return err
		}))
	p, err := s.Announce(t.Context(), "me", wrapperspb.String("v"), time.Minute, nil)
	require.NoError(t, err)
	stored, err := direct.Get(t.Context(), "me", &text{})
	require.NoError(t, err)
	require.Equal(t, p.Lease(), stored.Lease)
	require.NoError(t, p.Close(t.Context()))
}

func TestElectionLastsAsLongAsTheLease(t *testing.T) {
	t.Parallel()
	_, s := start(t, embedded.Config{})
	elected := func(p *etcd.Presence) bool {
		won, err := s.Elect(t.Context(), "chief", &text{}, p.Lease())
		require.NoError(t, err)
		return won
	}
	a, err := s.Announce(t.Context(), "a", &text{}, time.Minute, nil)
	require.NoError(t, err)
	b, err := s.Announce(t.Context(), "b", &text{}, time.Minute, nil)
	require.NoError(t, err)
	require.Equal(t, []bool{true, false, true}, []bool{elected(a), elected(b), elected(a)})
	require.NoError(t, a.Close(t.Context()))
	require.True(t, elected(b))
	require.NoError(t, b.Close(t.Context()))
}
