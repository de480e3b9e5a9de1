// Package cache holds what has been fetched from stores, and what is being fetched,
// within one bound in bytes.
//
// Whoever first asks for a key owns its item and must finish it; the others wait on
// the same item. Items in flight cannot be evicted, and take at most three quarters of
// the cache. A finished item can always be evicted: values are never reused, so those
// who hold one need not tell the cache. Failures are not kept.
//
// Read-ahead never waits, and never displaces other read-ahead that is still fresh, so
// that many readers do not evict each other's blocks before they are read.
package cache

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/varve/varve/internal/budget"
)

const (
	// idleAfter is how long an unused item is kept, at least.
	idleAfter = time.Minute
	// staleAfter is how long unclaimed read-ahead is safe from other read-ahead.
	staleAfter = 3 * time.Second
	// overhead is charged for an item's own bookkeeping.
	overhead = 512
)

// Cache maps keys to values that are fetched once.
type Cache[K comparable, V any] struct {
	size   int64
	flight *budget.Share

	mu           sync.Mutex
	items        map[K]*Item[K, V]
	claimed      list.List // finished items, least recently used first
	unclaimed    list.List // finished read-ahead, oldest first
	total        int64     // cost of all items
	aheadTotal   int64     // of those that nobody has claimed, in flight or not
	claimedTotal int64     // of those in the claimed list
	sweeper      *time.Timer
}

// Item is a value that is there, or on its way.
type Item[K comparable, V any] struct {
	done  chan struct{}
	value V
	err   error

	// The cache's mutex guards the rest.
	key     K
	cost    int64
	ahead   bool
	used    time.Time
	element *list.Element // nil in flight
}

// Ready says whether Wait would return a value at once.
func (it *Item[K, V]) Ready() bool {
	select {
	case <-it.done:
		return it.err == nil
	default:
		return false
	}
}

// Value returns the value of an item that is ready.
func (it *Item[K, V]) Value() V { return it.value }

// Wait returns what the item's owner finished it with.
func (it *Item[K, V]) Wait(ctx context.Context) (V, error) {
	select {
	case <-it.done:
		return it.value, it.err
	case <-ctx.Done():
		var none V
		return none, ctx.Err()
	}
}

// New returns a cache of size bytes. An item larger than that is fetched alone and not kept.
func New[K comparable, V any](size int64) *Cache[K, V] {
	return &Cache[K, V]{size: size, flight: budget.NewShare(size / 4 * 3), items: map[K]*Item[K, V]{}}
}

// Lookup claims the item of a key, or returns nil.
func (c *Cache[K, V]) Lookup(key K) *Item[K, V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.claim(key)
}

// Revisit is Lookup for what is wanted once more and then no longer, so it does not put off its eviction.
func (c *Cache[K, V]) Revisit(key K) *Item[K, V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if it := c.items[key]; it != nil && !it.ahead {
		return it
	}
	return c.claim(key)
}

// LookupReady is Lookup for an item that is ready.
func (c *Cache[K, V]) LookupReady(key K) *Item[K, V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if it := c.items[key]; it == nil || it.element == nil {
		return nil
	}
	return c.claim(key)
}

// Reserve claims the item of a key. If there is none, it waits for cost bytes and makes
// one, which the caller owns.
func (c *Cache[K, V]) Reserve(ctx context.Context, key K, cost int64) (it *Item[K, V], owned bool, err error) {
	if it := c.Lookup(key); it != nil {
		return it, false, nil
	}
	cost += overhead
	if err := c.flight.Acquire(ctx, cost); err != nil {
		return nil, false, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if it := c.claim(key); it != nil {
		c.flight.Release(cost)
		return it, false, nil
	}
	return c.insert(key, cost, false), true, nil
}

// ReserveAhead is Reserve for what nobody needs yet. It returns nil if there is no room.
func (c *Cache[K, V]) ReserveAhead(key K, cost int64) (it *Item[K, V], owned bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if it := c.items[key]; it != nil {
		return it, false
	}
	cost += overhead
	for c.aheadTotal+cost > c.size/8*5 {
		oldest := c.front(&c.unclaimed)
		if oldest == nil || time.Since(oldest.used) < staleAfter {
			return nil, false
		}
		c.remove(oldest)
	}
	if !c.flight.TryAcquire(cost) {
		return nil, false
	}
	return c.insert(key, cost, true), true
}

// Finish gives an item its value, which occupies cost bytes from now on.
func (c *Cache[K, V]) Finish(it *Item[K, V], value V, cost int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flight.Release(it.cost)
	c.charge(it, cost+overhead)
	it.value = value
	c.link(it)
	close(it.done)
	c.evict()
	if c.sweeper == nil {
		c.sweeper = time.AfterFunc(idleAfter/2, c.sweep)
	}
}

// Fail gives an item's waiters an error, and forgets the item.
func (c *Cache[K, V]) Fail(it *Item[K, V], err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flight.Release(it.cost)
	c.remove(it)
	it.err = err
	close(it.done)
}

// Spent says that a reader is done with a value. While fetches crowd the cache it is then
// the first to go, so that those who are halfway through theirs need not fetch them again.
func (c *Cache[K, V]) Spent(it *Item[K, V]) {
	if c.flight.Used() <= c.size/8*5 { // read-ahead alone takes no more
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if it.element != nil && !it.ahead {
		c.claimed.MoveToFront(it.element)
	}
}

// Forget drops the value of a key, if it has one.
func (c *Cache[K, V]) Forget(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if it := c.items[key]; it != nil && it.element != nil {
		c.remove(it)
	}
}

// Used returns the bytes of all items, those in flight included.
func (c *Cache[K, V]) Used() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}

// Clear drops every finished item.
func (c *Cache[K, V]) Clear() { c.dropIdle(0) }

func (c *Cache[K, V]) sweep() { c.dropIdle(idleAfter) }

func (c *Cache[K, V]) dropIdle(idle time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range []*list.List{&c.claimed, &c.unclaimed} {
		for it := c.front(l); it != nil && time.Since(it.used) >= idle; it = c.front(l) {
			c.remove(it)
		}
	}
	switch {
	case c.sweeper == nil:
	case c.claimed.Len()+c.unclaimed.Len() > 0:
		c.sweeper.Reset(idleAfter / 2)
	default:
		c.sweeper.Stop()
		c.sweeper = nil
	}
}

func (c *Cache[K, V]) claim(key K) *Item[K, V] {
	it := c.items[key]
	if it == nil {
		return nil
	}
	finished := it.element != nil
	c.unlink(it)
	if it.ahead {
		it.ahead = false
		c.aheadTotal -= it.cost
	}
	if finished {
		c.link(it)
	}
	return it
}

func (c *Cache[K, V]) insert(key K, cost int64, ahead bool) *Item[K, V] {
	it := &Item[K, V]{done: make(chan struct{}), key: key, ahead: ahead}
	c.items[key] = it
	c.charge(it, cost)
	c.evict()
	return it
}

// evict takes what has been read before what is about to be, but leaves the former an eighth
// of the cache: it includes the indexes in use and the blocks that are half read.
func (c *Cache[K, V]) evict() {
	for c.total > c.size {
		victim, ahead := c.front(&c.claimed), c.front(&c.unclaimed)
		if victim == nil || ahead != nil && c.claimedTotal < c.size/8 {
			victim = ahead
		}
		if victim == nil {
			return
		}
		c.remove(victim)
	}
}

func (c *Cache[K, V]) remove(it *Item[K, V]) {
	c.unlink(it)
	c.charge(it, 0)
	delete(c.items, it.key)
}

func (c *Cache[K, V]) charge(it *Item[K, V], cost int64) {
	c.total += cost - it.cost
	if it.ahead {
		c.aheadTotal += cost - it.cost
	}
	it.cost = cost
}

func (c *Cache[K, V]) link(it *Item[K, V]) {
	it.used = time.Now()
	if it.ahead {
		it.element = c.unclaimed.PushBack(it)
		return
	}
	it.element = c.claimed.PushBack(it)
	c.claimedTotal += it.cost
}

func (c *Cache[K, V]) unlink(it *Item[K, V]) {
	switch {
	case it.element == nil:
	case it.ahead:
		c.unclaimed.Remove(it.element)
	default:
		c.claimed.Remove(it.element)
		c.claimedTotal -= it.cost
	}
	it.element = nil
}

func (*Cache[K, V]) front(l *list.List) *Item[K, V] {
	if l.Len() == 0 {
		return nil
	}
	return l.Front().Value.(*Item[K, V])
}
