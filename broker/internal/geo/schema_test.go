package geo

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/names"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func TestADeletedSchemaIsLookedForOnce(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	member, err := embedded.Start(ctx, embedded.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
	require.NoError(t, err)
	t.Cleanup(member.Close)
	meta, err := etcd.Dial([]string{member.Addr()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, meta.Close()) })
	reg, err := registry.Open(ctx, meta, "c", quorum.Quorum{E: 1, W: 1, A: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, reg.Close()) })
	topic, err := reg.CreateTopic(ctx, names.Topic{Namespace: names.DefaultNamespace, Name: "t"}, 1)
	require.NoError(t, err)
	deleted, err := reg.PutSchema(ctx, topic, &varvev1.Schema{})
	require.NoError(t, err)
	_, err = reg.DeleteSchema(ctx, topic)
	require.NoError(t, err)

	s, l := &session{replicator: &replicator{set: &Set{env: &Env{registry: reg}, topic: topic}}}, &lane{schemas: map[int64]bool{}}
	count := func(ctx context.Context, versions ...int64) int {
		s.ctx = ctx
		encoded, err := s.schemasFor(l, versions)
		require.NoError(t, err)
		return len(encoded)
	}
	require.Zero(t, count(ctx, deleted, deleted+1))
	ended, cancel := context.WithCancel(ctx)
	cancel()
	require.Zero(t, count(ended, deleted), "which must not need etcd")

	added, err := reg.PutSchema(ctx, topic, &varvev1.Schema{})
	require.NoError(t, err)
	require.Equal(t, deleted+1, added)
	require.Equal(t, 1, count(ctx, added), "it was named before it existed")
}
