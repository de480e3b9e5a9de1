package cache

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// An item of this cost takes one of the sixteen slots of a test's cache.
const slot = 1024 - overhead

func inBubble(t *testing.T, test func(*testing.T, *Cache[int, int])) {
	synctest.Test(t, func(t *testing.T) {
		c := New[int, int](16 * 1024)
		test(t, c)
		c.Clear()
		require.Zero(t, c.Used())
		require.Zero(t, c.aheadTotal+c.claimedTotal+c.flight.Used())
	})
}

func reserve(t *testing.T, c *Cache[int, int], key int, cost int64) *Item[int, int] {
	it, owned, err := c.Reserve(t.Context(), key, cost)
	require.NoError(t, err)
	require.True(t, owned)
	return it
}

func add(t *testing.T, c *Cache[int, int], key int) { c.Finish(reserve(t, c, key, slot), key, slot) }

func addAhead(c *Cache[int, int], key int) bool {
	it, owned := c.ReserveAhead(key, slot)
	if owned {
		c.Finish(it, key, slot)
	}
	return owned
}

func TestEvictsLeastRecentlyUsed(t *testing.T) {
	inBubble(t, func(t *testing.T, c *Cache[int, int]) {
		for key := range 16 {
			add(t, c, key)
		}
		require.NotNil(t, c.Lookup(0))
		add(t, c, 16)
		require.Nil(t, c.Lookup(1))
		require.Equal(t, 0, c.Lookup(0).Value())
		require.EqualValues(t, 16*1024, c.Used())
	})
}

func TestWaitsForRoomInFlight(t *testing.T) {
	inBubble(t, func(t *testing.T, c *Cache[int, int]) {
		first := reserve(t, c, 1, 12*1024-overhead)
		require.Nil(t, c.LookupReady(1))
		require.False(t, addAhead(c, 2))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, _, err := c.Reserve(ctx, 2, slot)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		shared, owned, err := c.Reserve(t.Context(), 1, slot)
		require.NoError(t, err)
		require.False(t, owned)
		broken := errors.New("broken")
		c.Fail(first, broken)
		_, err = shared.Wait(t.Context())
		require.ErrorIs(t, err, broken)
		add(t, c, 1)
	})
}

func TestOversizedItemReachesItsWaitersButIsNotKept(t *testing.T) {
	inBubble(t, func(t *testing.T, c *Cache[int, int]) {
		it := reserve(t, c, 1, 1<<20)
		c.Finish(it, 42, 1<<20)
		value, err := it.Wait(t.Context())
		require.NoError(t, err)
		require.Equal(t, 42, value)
		require.Zero(t, c.Used())
	})
}

func TestReadAheadIsSafeWhileFresh(t *testing.T) {
	inBubble(t, func(t *testing.T, c *Cache[int, int]) {
		for key := range 10 {
			require.True(t, addAhead(c, key))
		}
		require.False(t, addAhead(c, 10))
		for key := 100; key < 150; key++ {
			add(t, c, key)
		}
		require.NotNil(t, c.Lookup(0), "it outlives what has been read")
		require.True(t, addAhead(c, 10), "reading makes room")

		time.Sleep(staleAfter)
		require.True(t, addAhead(c, 11), "a stalled reader's blocks give way")
		require.Nil(t, c.Lookup(1))
	})
}
