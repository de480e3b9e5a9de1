package identity

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzDecode(f *testing.F) {
	f.Add(identity{id: "0123abcd", cluster: "a \"b\"\n"}.encode())
	f.Add([]byte("varve-bookie 2\n"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if i, err := decode(b); err == nil {
			require.NotEmpty(t, i.id)
			require.Equal(t, b, i.encode())
		}
	})
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	want := identity{id: "0123abcd", cluster: "a \"b\"\n"}
	got, err := decode(want.encode())
	require.NoError(t, err)
	require.Equal(t, want, got)
	for bit := range 8 * len(want.encode()) {
		b := want.encode()
		b[bit/8] ^= 1 << (bit % 8)
		_, err := decode(b)
		require.Error(t, err, "bit %d", bit)
	}
}
