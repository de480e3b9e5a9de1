package bench

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/nap"
)

// checklist checks that a known number of messages of one stream arrive intact and once
// each, and each after the one that is stride before it. It is safe for concurrent use.
type checklist struct {
	stream uint64
	stride uint64 // 1 for a total order, the number of keys for each key's, 0 for none
	seen   []atomic.Bool
	left   atomic.Int64
}

func newChecklist(stream uint64, messages, stride int64) *checklist {
	c := &checklist{stream: stream, stride: uint64(stride), seen: make([]atomic.Bool, messages)}
	c.left.Store(messages)
	return c
}

// tick reports whether the message was the last one missing.
func (c *checklist) tick(id client.MessageID, payload []byte) (complete bool, err error) {
	label, ok := load.Check(payload)
	n := label.Sequence
	switch {
	case !ok || n >= uint64(len(c.seen)):
		return false, fmt.Errorf("message %v is damaged, or was not written by this run", id)
	case label.Stream != c.stream || c.seen[n].Swap(true):
		return false, fmt.Errorf("message %v is repeated", id)
	case n >= c.stride && !c.seen[n-c.stride].Load():
		return false, fmt.Errorf("message %v is out of order, or one is missing: it is number %d, and came before number %d", id, n, n-c.stride)
	}
	return c.left.Add(-1) == 0, nil
}

// guard returns a context that ends once left has not changed for patience, if that is
// positive. A consumer would wait for ever for a message that is lost.
func guard(ctx context.Context, patience time.Duration, left *atomic.Int64, what string) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for before := left.Load(); patience > 0 && nap.For(ctx, patience) == nil; {
			now := left.Load()
			if now == before {
				cancel(fmt.Errorf("gave up after %v without progress: %d %s", patience, now, what))
			}
			before = now
		}
	}()
	return ctx, func() { cancel(nil) }
}

// blame returns why ctx ended in place of the error that this caused.
func blame(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
