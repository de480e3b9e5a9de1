package geo

import (
	"cmp"
	"time"
)

const (
	// firstWindow is what a session may have on its way at first, and again once the remote holds it up. That grows
	// by what is confirmed. So partitions that the remote refuses leave the memory to those that it takes.
	firstWindow = 64 << 10
	// queueTime is how much longer than a session's quickest a flight may take before the window shrinks.
	// So a partition that the remote is slow to take has about that long of its own traffic on the way.
	queueTime = time.Second
)

// window says how many bytes a session may have on their way. It grows to no more than twice what
// has been used of it: that a trickle passes quickly says nothing of how a burst would fare.
type window struct {
	size, most int64
	underWay   int64
	used       int64         // the peak of underWay since the window last shrank
	quickest   time.Duration // of the flights that have landed
}

func newWindow(most int64) window { return window{size: firstWindow, most: most} }

// room can be negative.
func (w *window) room() int64 { return w.size - w.underWay }

func (w *window) sent(cost int64) {
	w.underWay += cost
	w.used = max(w.used, w.underWay)
}

func (w *window) landed(cost int64, took time.Duration) {
	w.underWay -= cost
	if w.quickest = min(cmp.Or(w.quickest, took), took); took < w.quickest+queueTime {
		w.size = min(w.size+cost, max(w.size, 2*w.used), w.most)
	} else {
		w.shrink(w.size - cost/2)
	}
}

func (w *window) shrink(size int64) { w.size, w.used = max(size, firstWindow), 0 }
