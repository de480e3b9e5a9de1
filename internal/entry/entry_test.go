package entry

import (
	"bytes"
	"encoding/hex"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/formats"
)

var sample = Header{Ledger: 7, ID: 3, LAC: 1, Messages: 2, MessagesBefore: 40, BytesBefore: 4096, Time: 1e18}

func TestLayout(t *testing.T) {
	e := New(sample, []byte("m"), []byte("pay"))
	want := "01" + "00" + "0001" + "00000044" + "00000002" + "0000000000000007" + "0000000000000003" +
		"0000000000000001" + "0000000000000028" + "0000000000001000" + "0de0b6b3a7640000" + "6d" + "706179"
	require.Equal(t, want, hex.EncodeToString(e[4:]))
	require.Equal(t, crc32.Checksum(e[4:], crc32.MakeTable(crc32.Castagnoli)), be.Uint32(e))

	got, err := Parse(e)
	require.NoError(t, err)
	require.Equal(t, sample, Header{
		Ledger: got.Ledger(), ID: got.ID(), LAC: got.LAC(), Messages: got.Messages(),
		MessagesBefore: got.MessagesBefore(), BytesBefore: got.BytesBefore(), Time: got.Time(),
	})
	require.Equal(t, "m", string(got.Meta()))
	require.Equal(t, "pay", string(got.Payload()))
}

func TestEveryFlippedBitAndEveryCutIsCaught(t *testing.T) {
	e := New(sample, []byte("meta"), []byte("payload"))
	for bit := range len(e) * 8 {
		damaged := bytes.Clone(e)
		damaged[bit/8] ^= 1 << (bit % 8)
		_, err := Parse(damaged)
		require.ErrorIs(t, err, ErrCorrupt, "bit %d", bit)
	}
	for n := range len(e) {
		_, err := Parse(e[:n])
		require.ErrorIs(t, err, ErrCorrupt, "length %d", n)
	}
	_, err := Parse(append(bytes.Clone(e), 0))
	require.ErrorIs(t, err, ErrCorrupt)
}

func TestNewerVersionIsRefused(t *testing.T) {
	e := New(sample, nil, nil)
	e[4]++
	be.PutUint32(e, crc32.Checksum(e[4:], castagnoli))
	_, err := Parse(e)
	require.ErrorIs(t, err, formats.ErrNewer)
}

func FuzzNext(f *testing.F) {
	f.Add([]byte(New(sample, []byte("meta"), []byte("payload"))))
	f.Fuzz(func(t *testing.T, b []byte) {
		// A right checksum lets the fuzzer reach the checks behind it.
		if size, err := Size(b); err == nil && size <= len(b) {
			be.PutUint32(b, crc32.Checksum(b[4:size], castagnoli))
		}
		e, rest, err := Next(b)
		if err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			return
		}
		require.Len(t, b, HeaderSize+len(e.Meta())+len(e.Payload())+len(rest))
	})
}
