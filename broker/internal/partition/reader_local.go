package partition

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/varve/varve/internal/entry"
)

// eagerWithin is how soon a reader must come back for bookies to be asked ahead of it. A slower
// one gains little from that, and what was fetched for it could be evicted before it came.
const eagerWithin = 10 * time.Millisecond

// leastRun is what a shared read shrinks to while so many partitions reread that they would evict one another's entries unused.
const leastRun = 256 << 10

// shares reports whether a read from bookies goes through the entries that the lane keeps.
func (r *reader) shares(s span, first int64) bool {
	return r.most > 0 || !r.servedAt.IsZero() && r.ahead == Position{Ledger: s.ledger, Entry: first}
}

func (r *reader) fetchLocal(ctx context.Context, s span, first int64, maxBytes int) ([]entry.Entry, error) {
	if !r.shares(s, first) {
		return s.bookies.Read(ctx, first, s.entries-1, maxBytes)
	}
	select {
	case result := <-r.log.fetchShared(s, first, maxBytes):
		entries, _ := result.Val.([]entry.Entry)
		return entry.Within(entries, s.entries-1, maxBytes), result.Err // somebody else may have asked for more
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// fetchShared reads from bookies into the lane, once for all who ask meanwhile. The consumers
// of a key-shared subscription come to the same place at about the same time.
func (l *Log) fetchShared(s span, first int64, maxBytes int) <-chan singleflight.Result {
	return l.shareRead(&l.rereads, fmt.Sprint(s.ledger, first), func() (any, error) {
		entries, err := s.bookies.Read(l.ctx, first, s.entries-1, min(maxBytes, max(l.lane.RunSize(), leastRun)))
		if err == nil {
			l.lane.Keep(entries)
		}
		return entries, cmp.Or(l.Err(), err)
	})
}

// readAhead has bookies work on the entries after those served, while an eager reader sends these on.
// The broker's own reads do without, since they would displace what is kept for consumers.
func (r *reader) readAhead(s span, served []entry.Entry, maxBytes int, began time.Time) {
	l, next := r.log, served[len(served)-1].ID()+1
	eager := began.Sub(r.servedAt) < eagerWithin
	if r.servedAt = time.Now(); !eager || r.toll == nil || maxBytes < readBytes || next >= s.entries || s.offBookies {
		return
	}
	if len(l.lane.Read(s.ledger, next, next, 1))+len(l.lane.Reread(s.ledger, next, next, 1)) > 0 {
		return
	}
	share := l.env.Read
	if share.Used() > share.Size()/2 || !share.TryAcquire(readBytes) {
		return
	}
	r.ahead = Position{Ledger: s.ledger, Entry: next}
	done := l.fetchShared(s, next, readBytes)
	l.env.Jobs.Go(func() {
		<-done // the read that needs these entries meets any error again
		share.Release(readBytes)
	})
}
