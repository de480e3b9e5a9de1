// Package budget divides a process's memory into shares, so that one kind of work
// can make only its own kind wait.
package budget

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// Bounds of a process's budget.
const (
	Default = 1 << 30
	Min     = 128 << 20
)

// Usable returns how much of a budget queues and caches may hold. The rest is for the
// runtime, etcd, socket buffers and garbage not yet collected.
func Usable(total int64) int64 { return total / 8 * 5 }

// Split divides what is usable of a budget between a process's broker and its bookies.
func Split(total int64, hasBroker, hasBookies bool) (broker, bookies int64) {
	switch usable := Usable(total); {
	case !hasBookies:
		return usable, 0
	case !hasBroker:
		return 0, usable
	default:
		return usable - usable/3, usable / 3
	}
}

// GoLimit returns the part of a budget that Go's runtime manages. Two thirds of the bookies' memory are mapped apart from it,
// and the program's own pages are resident too, which all but the smallest budgets leave some room for.
func GoLimit(total int64, hasBroker, hasBookies bool) int64 {
	_, bookies := Split(total, hasBroker, hasBookies)
	return total - bookies/3*2 - min(max(total-Min, 0)/8, 64<<20)
}

// BrokerShares are the sizes of a broker's shares.
type BrokerShares struct {
	Publish    int64 // entries between a producer's socket and the bookies' syncs
	TailCache  int64
	Reread     int64 // entries that consumers have read from bookies
	Tracking   int64 // records of unacknowledged and delayed messages
	Read       int64 // entries between a tier and a reader's socket
	ColdCache  int64 // blocks fetched from stores
	Background int64 // uploads

	// Held is for the producers of one namespace that wait for its rate. It comes on top of the others, as socket buffers do.
	Held int64
	// Remote is for the entries on their way to one other cluster, and likewise comes on top.
	Remote int64
}

// ForBroker divides a broker's memory.
func ForBroker(memory int64) BrokerShares {
	unit := memory / 16
	return BrokerShares{
		Publish: 3 * unit, TailCache: 4 * unit, Reread: unit, Tracking: unit, Read: 2 * unit, ColdCache: 3 * unit, Background: 2 * unit,
		Held: 2 * unit, Remote: 2 * unit,
	}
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
