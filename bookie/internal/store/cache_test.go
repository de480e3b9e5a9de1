package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func (s *Store) cacheMemory() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cache.size
}

func TestAddsWaitForASlowCheckpointAndMemoryGoesBack(t *testing.T) {
	t.Parallel()
	d := blankDisk(t)
	s := mustOpen(t, options(d, true))
	stalled := make(chan struct{})
	resume := sync.OnceFunc(func() { close(stalled) })
	defer resume()
	d.BeforeSync(func(path string) error {
		if strings.HasPrefix(path, entriesDir) {
			<-stalled
		}
		return nil
	})
	var adder errgroup.Group
	var taken atomic.Int64
	adder.Go(func() error {
		for ledger := range int64(5) {
			for _, k := range keysOf(ledger+1, 0, 39) {
				if _, err := s.Copy(k.entry(), false); err != nil {
					return err
				}
				taken.Add(1)
			}
		}
		return nil
	})
	require.Eventually(t, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.cache.size == s.sizes.cache && s.cache.active == nil
	}, 10*time.Second, time.Millisecond)
	require.Equal(t, "present×40", story(t, s, 1, 40), "reads go on")
	require.NoError(t, s.Sync(s.journal.Last()), "and so does the journal")
	require.Less(t, taken.Load(), int64(100))
	require.Equal(t, s.sizes.cache, s.cacheMemory())

	resume()
	require.NoError(t, adder.Wait())
	require.Eventually(t, func() bool { return s.cacheMemory() == 0 }, 20*time.Second, 10*time.Millisecond)
	require.Equal(t, "present×40", story(t, s, 5, 40))
}

func TestReadsMissNothingWhileEntriesMove(t *testing.T) {
	t.Parallel()
	const ids = 200
	s := mustOpen(t, options(blankDisk(t), true))
	var synced atomic.Int64
	group, ctx := errgroup.WithContext(t.Context())
	ctx, finish := context.WithCancel(ctx)
	repeat := func(work func() error) {
		group.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				err = work()
			}
			return err
		})
	}
	for range 2 {
		repeat(func() error {
			all, err := verdicts(s, 1, int(synced.Load()))
			if i := slices.IndexFunc(all, func(v verdict) bool { return v != present }); i >= 0 {
				return fmt.Errorf("entry %d is %s", i, all[i])
			}
			return err
		})
	}
	repeat(func() error { return errors.Join(s.Drop([]int64{2}), compactAll(s), scrub(s)) })
	for id := range int64(ids) {
		write(t, s, key{1, id}, key{2, id}, key{2, id + ids})
		synced.Add(1)
	}
	finish()
	require.NoError(t, group.Wait())
	require.Zero(t, s.Status().Damages, "an entry that has moved is not damaged")
}
