package load

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/varve/varve/internal/nap"
)

// The ways in which a subscription can fail a run, for [errors.Is].
var (
	ErrDamaged    = errors.New("a message is damaged")
	ErrLost       = errors.New("messages are lost")
	ErrRepeated   = errors.New("a message is repeated")
	ErrMisordered = errors.New("a message is out of order")
)

const (
	wordBits      = 64
	maxPartitions = 1 << 16
)

// checker verifies and times what one subscription delivers. Its subscribers share one
// lock, since an order by key holds across them; payloads are compared outside it.
type checker struct {
	*run
	number  int
	order   Order
	reached chan struct{} // count may have reached goal

	mu sync.Mutex
	tally
	goal     int64
	streams  []arrivals // by publisher
	phase    *phase     // nil if nothing is timed
	lastSeen time.Duration
}

type tally struct{ count, foreign int64 }

// arrivals is what a subscription has got of one publisher.
type arrivals struct {
	low  uint64   // all below it have arrived; a multiple of wordBits
	seen []uint64 // a ring with a bit for each sequence from low on
	end  uint64   // past the highest sequence
	next []uint64 // by partition, the lowest sequence that may still come
}

func newChecker(r *run, index int, order Order) *checker {
	c := &checker{run: r, number: index + 1, order: order, reached: make(chan struct{}, 1), streams: make([]arrivals, len(r.sent))}
	for i := range c.streams {
		c.streams[i].seen = make([]uint64, r.window/wordBits)
	}
	return c
}

func (a *arrivals) word(sequence uint64) *uint64 {
	return &a.seen[sequence/wordBits&uint64(len(a.seen)-1)]
}

func (a *arrivals) has(sequence uint64) bool {
	return sequence < a.low || *a.word(sequence)>>(sequence%wordBits)&1 != 0
}

func (a *arrivals) add(sequence uint64) {
	*a.word(sequence) |= 1 << (sequence % wordBits)
	a.end = max(a.end, sequence+1)
	for w := a.word(a.low); *w == math.MaxUint64; w = a.word(a.low) {
		*w = 0
		a.low += wordBits
	}
}

func (c *checker) enter(p *phase) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase, c.lastSeen = p, 0
}

func (c *checker) deliver(partition int, payload []byte) {
	label, intact := Check(payload)
	c.mu.Lock()
	err := c.take(partition, label, intact, len(payload))
	c.mu.Unlock()
	if err != nil {
		c.fail(fmt.Errorf("subscription %d, partition %d: %w", c.number, partition, err))
	}
}

func (c *checker) take(partition int, label Label, intact bool, size int) error {
	publisher, sequence := label.Stream-c.firstStream, label.Sequence
	if size != c.plan.Size || publisher >= uint64(len(c.streams)) || sequence >= c.streams[publisher].low+c.window {
		if c.foreign++; c.OthersPublish {
			return nil // if it is one of ours after all, that will be missed
		}
		return fmt.Errorf("%w, or was not sent by this run", ErrDamaged)
	}
	a := &c.streams[publisher]
	switch {
	case !intact:
		return fmt.Errorf("%w: number %d of producer %d", ErrDamaged, sequence, publisher+1)
	case a.has(sequence):
		return fmt.Errorf("%w: number %d of producer %d", ErrRepeated, sequence, publisher+1)
	case c.order == ByKey:
		if keys := uint64(c.plan.Keys); sequence >= keys && !a.has(sequence-keys) {
			return fmt.Errorf("%w, or one is lost: number %d of producer %d came before number %d, which has the same key", ErrMisordered, sequence, publisher+1, sequence-keys)
		}
	case c.order == ByPartition:
		if partition < 0 || partition >= maxPartitions {
			return fmt.Errorf("partitions must be numbered from 0 to %d", maxPartitions-1)
		}
		for len(a.next) <= partition {
			a.next = append(a.next, 0)
		}
		if sequence < a.next[partition] {
			return fmt.Errorf("%w: number %d of producer %d came after number %d", ErrMisordered, sequence, publisher+1, a.next[partition]-1)
		}
		a.next[partition] = sequence + 1
	}
	a.add(sequence)
	if p := c.phase; p != nil {
		if k := sequence - p.origins[publisher]; c.timed(k) {
			p.endToEnd.record(&c.lastSeen, c.drivers[publisher].startOf(p, k), time.Since(p.start))
		}
	}
	if c.count++; c.count == c.goal {
		nap.Wake(c.reached)
	}
	return nil
}

func (c *checker) progress() tally {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tally
}

// awaitCount waits until so many messages have arrived, or the run has failed.
func (c *checker) awaitCount(ctx context.Context, goal int64) {
	c.await(ctx, 50*time.Millisecond, func() bool {
		c.goal = goal
		return c.count >= goal
	})
}

// awaitWindow waits until a publisher may send a sequence, or the run has failed. It returns the first that it may not.
func (c *checker) awaitWindow(ctx context.Context, publisher int, sequence uint64) (limit uint64) {
	c.await(ctx, time.Millisecond, func() bool {
		// A word is left free, since neighbours share a place for their send time.
		if limit = c.streams[publisher].low + c.window - wordBits; sequence >= limit {
			c.heldBack.Store(true)
		}
		return sequence < limit
	})
	return limit
}

// await calls done, with the lock held, until it is true. It fails the run when its patience is at an end.
func (c *checker) await(ctx context.Context, every time.Duration, done func() bool) {
	for before, since := int64(-1), time.Now(); ctx.Err() == nil; nap.Lightly(ctx, every, c.reached) {
		c.mu.Lock()
		finished, now := done(), c.tally
		c.mu.Unlock()
		switch {
		case finished:
			return
		case now.count != before:
			before, since = now.count, time.Now()
		case c.Patience > 0 && time.Since(since) > c.Patience:
			c.fail(c.loss(now))
		}
	}
}

func (c *checker) loss(got tally) error {
	err := fmt.Errorf("subscription %d: %w, or held up: it got %d of the %d that were acknowledged, and then none for %v", c.number, ErrLost, got.count, c.acknowledged(), c.Patience)
	if got.foreign > 0 {
		return fmt.Errorf("%w; the missing may be among the %d that were passed over as other producers', if they are damaged", err, got.foreign)
	}
	return err
}

// checkNoneInvented keeps a message that was never sent from making up for one that is lost.
func (c *checker) checkNoneInvented() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, a := range c.streams {
		if a.end > c.sent[i] {
			c.fail(fmt.Errorf("subscription %d: %w: it reads as number %d of producer %d, which sent only %d", c.number, ErrDamaged, a.end-1, i+1, c.sent[i]))
		}
	}
}
