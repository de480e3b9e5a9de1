package nettest

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestADelayKeepsBytesAndTheirOrder(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	proxy := NewProxy(t, l.Addr().String())
	const delay = 100 * time.Millisecond
	proxy.Delay(delay)

	near, err := net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	far, err := l.Accept()
	require.NoError(t, err)
	defer far.Close()
	began := time.Now()
	for _, part := range []string{"one ", "two"} {
		_, err = io.WriteString(near, part)
		require.NoError(t, err)
	}
	require.NoError(t, near.Close())

	got, err := io.ReadAll(far)
	require.NoError(t, err)
	require.Equal(t, "one two", string(got))
	require.GreaterOrEqual(t, time.Since(began), delay)
}
