package node

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

// slowEtcd delays the answer to one read, which so grows stale on its way.
type slowEtcd struct {
	clientv3.KV
	next atomic.Pointer[delay]
}

type delay struct {
	key            string
	answered, goOn chan struct{}
	first          sync.Once
	// retries has later reads of the key delayed too.
	retries atomic.Bool
}

func (s *slowEtcd) Get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	resp, err := s.KV.Get(ctx, key, opts...)
	if d := s.next.Load(); d != nil && strings.HasSuffix(key, d.key) && (d.retries.Load() || s.next.CompareAndSwap(d, nil)) {
		d.first.Do(func() { close(d.answered) })
		select {
		case <-d.goOn:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return resp, err
}

func (s *slowEtcd) delay(ledger int64) *delay {
	d := &delay{key: wire.LedgerKey(ledger), answered: make(chan struct{}), goOn: make(chan struct{})}
	s.next.Store(d)
	return d
}

func newSlowRig(t *testing.T) (*rig, *slowEtcd) {
	r := newRig(t)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{r.etcd.Addr()}, Logger: zap.NewNop()})
	require.NoError(t, err)
	slow := &slowEtcd{KV: client.KV}
	client.KV = slow
	meta := etcd.New(client)
	t.Cleanup(func() { require.NoError(t, meta.Close()) })
	r.config.Meta = meta
	return r.start(still), slow
}
