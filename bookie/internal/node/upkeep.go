package node

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/varve/varve/internal/entry"
)

const (
	// After a pass the scrub rests this many times as long as the pass took, up to maxScrubRest.
	scrubDuty    = 20
	maxScrubRest = 24 * time.Hour
)

func (n *Node) compactForever() {
	for n.rest(n.pace.Collect, n.dropped) {
		for more := true; more; {
			var err error
			if more, err = n.store.Compact(n.ctx); err != nil && n.ctx.Err() == nil {
				n.log.Warn("compaction must wait", "error", err)
			}
		}
	}
}

func (n *Node) scrubForever() {
	limiter := rate.NewLimiter(rate.Limit(n.pace.ScrubRate), entry.MaxSize)
	for rest := n.pace.ScrubDelay; n.rest(rest, nil); {
		began := time.Now()
		if err := n.store.Scrub(n.ctx, limiter.WaitN); err != nil && n.ctx.Err() == nil {
			n.log.Warn("the scrub could not read everything", "error", err)
		}
		rest = max(n.pace.ScrubRest, min(scrubDuty*time.Since(began), maxScrubRest))
	}
}
