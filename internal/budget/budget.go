// Package budget divides a process's memory into shares, so that one kind of work
// can make only its own kind wait.
package budget

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// Bounds of a process's budget.
const (
	Default = 1 << 30
	Min     = 128 << 20
)

// Shares are sizes in bytes. They add up to at most five eighths of the budget: the rest
// is for the runtime, etcd, socket buffers and garbage not yet collected.
type Shares struct {
	Publish    int64 // entries between a producer's socket and the bookies' syncs
	TailCache  int64
	Read       int64 // entries between a tier and a reader's socket
	ColdCache  int64 // blocks fetched from stores
	Background int64 // recovery, offload and repair
	Bookie     int64 // for all bookies of the process together
}

// Split divides a budget among the roles that a process runs.
func Split(total int64, broker, bookie bool) (Shares, error) {
	if total < Min {
		return Shares{}, fmt.Errorf("a memory budget of %d bytes is too small: give --memory 128MiB or more", total)
	}
	var s Shares
	left := total / 8 * 5
	if bookie {
		s.Bookie = left
		if broker {
			s.Bookie = left / 3
		}
		left -= s.Bookie
	}
	if broker {
		s.Publish = left / 16 * 3
		s.TailCache = left / 16 * 5
		s.Read = left / 16 * 3
		s.ColdCache = left / 16 * 3
		s.Background = left / 16 * 2
	}
	return s, nil
}

// Share hands out bytes, first come first served. A request larger than the whole
// share takes the whole share, so any entry fits in any share, alone.
type Share struct {
	size int64
	used atomic.Int64
	sem  *semaphore.Weighted
}

// NewShare returns a share of size bytes.
func NewShare(size int64) *Share {
	return &Share{size: size, sem: semaphore.NewWeighted(size)}
}

// Acquire waits until n bytes are free, and takes them.
func (s *Share) Acquire(ctx context.Context, n int64) error {
	if err := s.sem.Acquire(ctx, min(n, s.size)); err != nil {
		return err
	}
	s.used.Add(n)
	return nil
}

// TryAcquire takes n bytes if that needs no wait.
func (s *Share) TryAcquire(n int64) bool {
	if !s.sem.TryAcquire(min(n, s.size)) {
		return false
	}
	s.used.Add(n)
	return true
}

// Release returns the n bytes of one Acquire.
func (s *Share) Release(n int64) {
	s.used.Add(-n)
	s.sem.Release(min(n, s.size))
}

// Size returns the share's size.
func (s *Share) Size() int64 { return s.size }

// Used returns the bytes now taken.
func (s *Share) Used() int64 { return s.used.Load() }
