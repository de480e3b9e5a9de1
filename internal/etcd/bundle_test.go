package etcd_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
)

// Each of a pair writes its own key if the other's is absent, so exactly one may succeed.
func TestTransactionsInACrowdActAsIfOneByOne(t *testing.T) {
	_, s := start(t, embedded.Config{})
	const pairs = 300
	var mu sync.Mutex
	winners := map[int]int{}
	var crowd errgroup.Group
	crowd.SetLimit(100)
	for n := range 2 * pairs {
		i := n/50*50 + n%25*2 + n%50/25 // a pair comes close enough to meet in a bundle, and with others between
		crowd.Go(func() error {
			own, other := fmt.Sprint(i), fmt.Sprint(i^1)
			if i == 550 { // one that etcd refuses must not take its bundle along
				if _, err := s.Commit(t.Context(), etcd.Txn{}.PutLeased("leased"+own, wrapperspb.String(""), 12345)); !errors.Is(err, etcd.ErrConflict) {
					return fmt.Errorf("a write under no lease: %w", err)
				}
			}
			at, err := s.Commit(t.Context(), etcd.Txn{}.If(own, etcd.Absent).If(other, etcd.Absent).Put(own, wrapperspb.String(own)))
			var got text
			stored, readErr := s.Get(t.Context(), own, &got)
			switch {
			case errors.Is(err, etcd.ErrConflict) && errors.Is(readErr, etcd.ErrNotFound):
				return nil
			case err != nil || readErr != nil || got.GetValue() != own || stored.Revision != at || stored.AsOf < at:
				return fmt.Errorf("key %s, written at %d, reads as %q at %d: %w", own, at, got.GetValue(), stored.Revision, errors.Join(err, readErr))
			}
			mu.Lock()
			defer mu.Unlock()
			winners[i/2]++
			return nil
		})
	}
	require.NoError(t, crowd.Wait())
	for pair := range pairs {
		require.Equal(t, 1, winners[pair], "pair %d", pair)
	}
}
