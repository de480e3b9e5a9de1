package registry

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func avro(definition string) *varvev1.Schema {
	return &varvev1.Schema{Type: varvev1.Schema_TYPE_AVRO, Definition: []byte(definition)}
}

func (p *peer) putSchema(topic Topic, s *varvev1.Schema) int64 {
	p.t.Helper()
	version, err := p.PutSchema(p.t.Context(), topic, s)
	require.NoError(p.t, err)
	return version
}

func (p *peer) refuseSchema(topic Topic, s *varvev1.Schema, kind fault.Kind, words string) {
	p.t.Helper()
	_, err := p.PutSchema(p.t.Context(), topic, s)
	require.ErrorContains(p.t, err, words)
	require.Equal(p.t, kind, fault.KindOf(err))
}

func TestSchemas(t *testing.T) {
	addr := startEtcd(t)
	a, b, ctx := newPeer(t, addr), newPeer(t, addr), t.Context()
	beforeWrite := func(rival func()) { a.beforeWrite.Store(&rival) }

	t.Run("identical ones share a version, and no number is used twice", func(t *testing.T) {
		topic := a.create("versions")
		_, err := a.Schema(ctx, topic, LatestSchema)
		require.Equal(t, fault.NotFound, fault.KindOf(err))
		renamed, marked := avro("one"), avro("one")
		renamed.Name, marked.Properties = "other", map[string]string{"k": "v"}
		for i, s := range []*varvev1.Schema{avro("one"), avro("two"), marked} {
			require.EqualValues(t, i, a.putSchema(topic, s))
		}
		require.Zero(t, b.putSchema(topic, renamed))
		for version, want := range map[int64]string{0: "one", 1: "two", LatestSchema: "one"} {
			s, err := b.Schema(ctx, topic, version)
			require.NoError(t, err)
			require.Equal(t, want, string(s.GetDefinition()))
		}
		text := &varvev1.Schema{Type: varvev1.Schema_TYPE_STRING}
		a.refuseSchema(topic, text, fault.Refused, "of type AVRO")

		last, err := a.DeleteSchema(ctx, topic)
		require.NoError(t, err)
		require.EqualValues(t, 2, last)
		require.EqualValues(t, 3, a.putSchema(topic, text))
		_, err = a.Schema(ctx, topic, 0)
		require.Equal(t, fault.NotFound, fault.KindOf(err))
	})
	t.Run("brokers race", func(t *testing.T) {
		topic := a.create("race")
		beforeWrite(func() { b.putSchema(topic, avro("theirs")) })
		require.EqualValues(t, 1, a.putSchema(topic, avro("ours")))
		beforeWrite(func() { b.putSchema(topic, avro("same")) })
		require.EqualValues(t, 2, a.putSchema(topic, avro("same")))

		beforeWrite(func() { b.remove(topic) })
		a.refuseSchema(topic, avro("late"), fault.NotFound, "was deleted")
		left, _, err := a.meta.Count(ctx, wire.SchemasKey(topic.UID))
		require.NoError(t, err)
		require.Zero(t, left)
		require.Zero(t, a.putSchema(a.create("race"), avro("late")))
	})
	t.Run("limits", func(t *testing.T) {
		topic := a.create("limits")
		large := func(fill byte, size int) *varvev1.Schema { return avro(string(bytes.Repeat([]byte{fill}, size))) }
		a.refuseSchema(topic, nil, fault.Invalid, "no schema")
		a.refuseSchema(topic, &varvev1.Schema{Type: 21}, fault.Invalid, "type 21")
		a.refuseSchema(topic, &varvev1.Schema{Name: "\xff"}, fault.Invalid, "UTF-8")
		a.refuseSchema(topic, large(0, maxSchemaBytes), fault.Invalid, "over the limit")
		for i := range byte(5) {
			a.putSchema(topic, large(i, 190<<10))
		}
		a.refuseSchema(topic, large(5, 190<<10), fault.Exhausted, "no room")
		require.EqualValues(t, 4, a.putSchema(topic, large(4, 190<<10)))

		full := &wire.SchemasRecord{Versions: make([][]byte, maxSchemaVersions), Next: maxSchemaVersions}
		require.NoError(t, a.commit(etcd.Txn{}.Put(wire.SchemasKey(topic.UID), full)))
		a.refuseSchema(topic, &varvev1.Schema{Definition: []byte("x")}, fault.Exhausted, "no room")
		a.overwrite(wire.SchemasKey(topic.UID), "\xff")
		a.refuseSchema(topic, avro("x"), fault.DataLoss, "snapshot of etcd")
	})
}
