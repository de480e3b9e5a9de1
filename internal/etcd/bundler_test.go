package etcd

import (
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func TestBundleTakesNoTwoRequestsThatCouldTellTheirOrder(t *testing.T) {
	open := &bundle{written: map[string]bool{}}
	b := &bundler{underWay: crowd, open: open}
	joins := func(read, write string) bool {
		joined, _ := b.enter(nil, clientv3.OpGet(""), []string{read}, []string{write})
		return joined == open
	}
	require.True(t, joins("guard", "a"))
	require.True(t, joins("guard", "b"))
	require.False(t, joins("a", "c"))
	require.False(t, joins("c", "a"))
	require.False(t, joins("c", "guard"))
	require.True(t, joins("c", "c"))
	require.Len(t, open.ops, 3)
}
