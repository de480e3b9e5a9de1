package registry

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (p *peer) allowTopics(n int64) {
	require.NoError(p.t, p.UpdatePolicy(p.t.Context(), Scope{}, &varvev1.Policy{MaxTopics: &n}, nil))
}

func TestMaxTopicsIsExactAmongRivals(t *testing.T) {
	addr := startEtcd(t)
	peers := []*peer{newPeer(t, addr), newPeer(t, addr)}
	var created atomic.Int64
	for _, limit := range []int64{1, 3, 30} {
		peers[0].allowTopics(limit)
		var rivals sync.WaitGroup
		for i := range 48 {
			rivals.Go(func() {
				if _, err := peers[i%2].CreateTopic(t.Context(), named(fmt.Sprint("t", limit, "-", i)), 1); err == nil {
					created.Add(1)
				} else {
					assert.Equal(t, fault.Exhausted, fault.KindOf(err), err)
				}
			})
		}
		rivals.Wait()
		require.Equal(t, limit, created.Load())
	}
}

func TestNoTopicIsCreatedUnderAStaleLimit(t *testing.T) {
	addr := startEtcd(t)
	a, b := newPeer(t, addr), newPeer(t, addr)
	only := a.create("t")
	release := b.holdWatches()
	a.allowTopics(1)
	room, err := b.guardRoom(t.Context(), etcd.Txn{}, named("u"))
	require.NoError(t, err)
	require.ErrorIs(t, b.commit(room), etcd.ErrConflict)
	release()

	_, err = b.CreateTopic(t.Context(), only.Name, 1)
	require.Equal(t, fault.Exists, fault.KindOf(err))
	a.remove(only)
	b.create("u")
}
