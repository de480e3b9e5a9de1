package objstore

import "time"

const (
	// trailWeight makes a trail count once a quarter of what is read is read again.
	trailWeight = 4
	// trailPatience is how long read-ahead stands still for a trail, and trailPause for how long it then ignores it.
	trailPatience, trailPause = 2 * time.Second, time.Minute
)

// trail follows a reader that comes back for much of what it has read, as a subscription does
// for redeliveries. It keeps read-ahead from evicting those blocks, which would have them all
// fetched twice. A trail that is too far behind for the cache is not waited for.
//
// Positions count the partition's bytes.
type trail struct {
	position int64 // of the last read that went back
	credit   int64 // how many more new bytes the trail counts for
	held     time.Time
	ignored  time.Time // until when
}

// revisited notes a read that went back. The cache has room for keep bytes of this reader's.
func (t *trail) revisited(position, size, keep int64) {
	t.position, t.credit = position, min(t.credit+trailWeight*size, 2*keep)
}

// advanced notes a read of new bytes.
func (t *trail) advanced(size int64) { t.credit = max(t.credit-size, 0) }

// room returns how much of a window may be read ahead of a position.
func (t *trail) room(position, window, keep int64) int64 {
	room, now := t.position+keep-position, time.Now()
	switch {
	case t.credit == 0 || now.Before(t.ignored):
		room = window
		fallthrough
	case room > 0:
		t.held = time.Time{}
	case t.held.IsZero():
		t.held = now
	case now.Sub(t.held) > trailPatience:
		t.ignored = now.Add(trailPause)
	}
	return min(max(room, 0), window)
}
