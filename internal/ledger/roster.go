package ledger

import (
	"slices"
	"sync"
	"time"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

// rollCallEvery is how often each bookie's state is noted, besides when a lease changes.
const rollCallEvery = time.Second

// roster notes since when each bookie has been away, or unable to take entries. Trouble that
// began before this process counts from its start, so a new broker never hurries a repair.
type roster struct {
	mu      sync.Mutex
	started time.Time
	bookies map[string]troubles
}

// troubles holds zero times for a bookie that is well.
type troubles struct{ awaySince, unwellSince time.Time }

func (c *Client) keepRoster() {
	for {
		view := c.leases.View()
		c.rollCall(view.Records)
		select {
		case <-view.Outdated():
		case <-time.After(rollCallEvery):
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Client) rollCall(running map[string]etcd.Versioned[*wire.BookieLease]) {
	c.roster.mu.Lock()
	defer c.roster.mu.Unlock()
	for bookie := range running {
		c.roster.bookies[bookie] = troubles{unwellSince: c.roster.bookies[bookie].unwellSince}
	}
	for bookie, t := range c.roster.bookies {
		if _, ok := running[bookie]; !ok && t.awaySince.IsZero() {
			t.awaySince = time.Now()
		}
		if c.takesAdds(bookie) == nil {
			t.unwellSince = time.Time{}
		} else if t.unwellSince.IsZero() {
			t.unwellSince = time.Now()
		}
		c.roster.bookies[bookie] = t
	}
}

func (c *Client) troubles(bookie string) troubles {
	c.roster.mu.Lock()
	defer c.roster.mu.Unlock()
	if t, seen := c.roster.bookies[bookie]; seen {
		return t
	}
	return troubles{awaySince: c.roster.started}
}

func (c *Client) overdue(since time.Time) bool {
	return !since.IsZero() && time.Since(since) >= c.repairDelay
}

// lease returns what a running bookie says of itself, or nil.
func (c *Client) lease(bookie string) *wire.BookieLease { return c.leases.View().Records[bookie].Value }

func (c *Client) draining(bookie string) bool {
	_, ok := c.drains.View().Records[bookie]
	return ok
}

// lost reports whether a bookie has been away for longer than the repair delay.
func (c *Client) lost(bookie string) bool {
	return c.lease(bookie) == nil && c.overdue(c.troubles(bookie).awaySince)
}

// ailing reports whether a bookie has taken no entries, being full or slow, for longer than the
// repair delay. It keeps the fragments that it has whole, and is replaced in the others.
func (c *Client) ailing(bookie string) bool { return c.overdue(c.troubles(bookie).unwellSince) }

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
