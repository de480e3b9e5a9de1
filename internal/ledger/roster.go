package ledger

import (
	"slices"
	"sync"
	"time"

	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

// absences notes when each bookie's lease ended. One that ended before this process
// started counts from the start, so a new broker never hurries a repair.
type absences struct {
	mu      sync.Mutex
	started time.Time
	since   map[string]time.Time
}

func (c *Client) trackAbsences() {
	for previous := c.leases.View(); ; {
		view := c.leases.View()
		c.absences.mu.Lock()
		for bookie := range previous.Records { // those still there are set back below
			c.absences.since[bookie] = time.Now()
		}
		for bookie := range view.Records {
			c.absences.since[bookie] = time.Time{}
		}
		c.absences.mu.Unlock()
		select {
		case <-view.Outdated():
			previous = view
		case <-c.ctx.Done():
			return
		}
	}
}

// lease returns what a running bookie says of itself, or nil.
func (c *Client) lease(bookie string) *wire.BookieLease { return c.leases.View().Records[bookie].Value }

func (c *Client) draining(bookie string) bool {
	_, ok := c.drains.View().Records[bookie]
	return ok
}

// lost reports whether a bookie has been away for longer than the repair delay.
func (c *Client) lost(bookie string) bool {
	if c.lease(bookie) != nil {
		return false
	}
	c.absences.mu.Lock()
	defer c.absences.mu.Unlock()
	since, seen := c.absences.since[bookie]
	if !seen {
		since = c.absences.started
	}
	return !since.IsZero() && time.Since(since) >= c.repairDelay
}

// gone reports whether a bookie is away and not expected back.
func (c *Client) gone(bookie string) bool { return c.lease(bookie) == nil && c.leaving(bookie) }

// leaving reports whether a bookie's data should go elsewhere.
func (c *Client) leaving(bookie string) bool { return c.draining(bookie) || c.lost(bookie) }

// successor returns the ensemble that should hold a fragment of l in place of e: one without the
// members that are leaving, and without vacant seats, as far as there are bookies for that.
func (c *Client) successor(l Ledger, e quorum.Ensemble, leaving func(string) bool) quorum.Ensemble {
	var gone []string
	vacancy := false
	for _, bookie := range e {
		if bookie == quorum.Vacant {
			vacancy = true
		} else if leaving(bookie) {
			gone = append(gone, bookie)
		}
	}
	if len(gone) == 0 && !vacancy {
		return e
	}
	next, _ := l.Quorum.Reshape(e, gone, func(e quorum.Ensemble, seat int, avoid []string) string {
		return c.pick(e, seat, slices.Concat(avoid, l.barred))
	})
	return next
}
