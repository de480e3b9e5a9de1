package wan

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func connected(t *testing.T) (near, far net.Conn, link *Link) {
	near, far, link, err := connect(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() {
		link.Close()
		_, _ = near.Close(), far.Close()
	})
	return near, far, link
}

func TestEachDirectionIsDelayedAndIntact(t *testing.T) {
	near, far, link := connected(t)
	link.SetRoundTrip(60 * time.Millisecond)
	sent := make([]byte, 5*slabSize+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	for from, to := range map[net.Conn]net.Conn{near: far, far: near} {
		start, got := time.Now(), make([]byte, len(sent))
		go func() { _, _ = from.Write(sent) }()
		_, err := io.ReadFull(to, got[:1])
		require.NoError(t, err)
		require.GreaterOrEqual(t, time.Since(start), 30*time.Millisecond)
		_, err = io.ReadFull(to, got[1:])
		require.NoError(t, err)
		require.True(t, bytes.Equal(sent, got))
	}
}

func TestAFrozenLinkTakesItsCapacityAndLosesNothing(t *testing.T) {
	near, far, link := connected(t)
	link.Set(Frozen)
	_, err := near.Write(make([]byte, Capacity))
	require.NoError(t, err)
	require.NoError(t, near.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
	more, err := near.Write(make([]byte, Capacity))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, near.Close())

	link.Set(Open)
	got, err := io.Copy(io.Discard, far)
	require.NoError(t, err)
	require.EqualValues(t, Capacity+more, got)
}

func TestADeadLinkEndsConnections(t *testing.T) {
	near, _, link := connected(t)
	link.Set(Dead)
	later, err := net.Dial("tcp", link.Addr())
	require.NoError(t, err)
	defer later.Close()
	for _, conn := range []net.Conn{near, later} {
		_, err := conn.Read([]byte{0})
		require.ErrorIs(t, err, io.EOF)
	}
}
