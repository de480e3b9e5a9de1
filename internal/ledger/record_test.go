package ledger

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

// FuzzRecord checks that a record which decodes names a write set for every entry, and encodes to itself.
func FuzzRecord(f *testing.F) {
	sample := Ledger{
		State: wire.LedgerRecord_STATE_CLOSED, Quorum: q322, Last: 20, incoming: []string{"d"}, barred: []string{"e"},
		Fragments: quorum.Fragments{{Ensemble: quorum.Ensemble{"a", "b", "c"}}, {First: 10, Ensemble: quorum.Ensemble{"a", ""}}},
	}
	seed, err := proto.Marshal(sample.encode())
	require.NoError(f, err)
	f.Add(seed, uint32(11))
	f.Fuzz(func(t *testing.T, stored []byte, id uint32) {
		var rec wire.LedgerRecord
		if proto.Unmarshal(stored, &rec) != nil {
			return
		}
		l, err := decode(1, 1, &rec)
		if err != nil {
			return
		}
		fragment := l.Fragments[l.Fragments.Index(int64(id))]
		require.Len(t, fragment.Ensemble.WriteSet(int64(id), l.Quorum.W), l.Quorum.W)
		again, err := decode(1, 1, l.encode())
		require.NoError(t, err)
		require.Equal(t, l, again)
	})
}
