package ledger

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

const (
	// auditParallelism is how many ledgers an audit looks into at a time.
	auditParallelism = 8
	// auditConfirms is how many waivers of each store an audit confirms, so that a drain can name a ledger whose segment is
	// gone. If all hold it believes the rest, since a store may be slow, and a repair confirms each before it deletes.
	// If not, it believes none: tasks that cannot be done would crowd the others out.
	auditConfirms = 16
)

// Finding is the state of one ledger's copies.
type Finding struct {
	// Short says that an entry has fewer than W good copies, or in an open ledger that it may.
	Short bool
	// Repairable says that Repair has something to do now.
	Repairable bool
	// Obstacle says why the ledger cannot get off a bookie that is leaving, or has lost an entry.
	Obstacle string
}

// findings spares an audit the inventory of ledgers about which nothing has changed.
// It holds one small item for each closed ledger on the bookies.
type findings struct {
	turn  *semaphore.Weighted
	seed  maphash.Seed
	known map[int64]knownFinding
}

type knownFinding struct {
	Finding
	premises uint64
}

// pass is what one audit has learnt so far.
type pass struct {
	mu sync.Mutex
	// stalled are the bookies that have let an inventory time out. They are asked
	// no more, or a slow bookie would cost the audit that time for each of its ledgers.
	stalled []string
	// By store: how many waivers it has met, and whether one could not be confirmed.
	waivers map[string]int
	refuted map[string]bool
}

func (a *pass) noteStalls(bookies []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stalled = append(a.stalled, bookies...)
}

func (a *pass) stalls() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.stalled)
}

// accepts reports whether a waiver is worth a repair's try.
func (a *pass) accepts(store string, confirm func() bool) bool {
	a.mu.Lock()
	a.waivers[store]++
	enough, refuted := a.waivers[store] > auditConfirms, a.refuted[store]
	a.mu.Unlock()
	if enough {
		return !refuted
	}
	confirmed := confirm()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refuted[store] = a.refuted[store] || !confirmed
	return confirmed
}

// Audit examines every ledger on the bookies, and reports each to one call at a time of report, in no order.
func (c *Client) Audit(ctx context.Context, report func(Ledger, Finding)) error {
	_, err := c.timedAudit(ctx, report)
	return err
}

// timedAudit also returns how long the audit worked, which is without its waits.
func (c *Client) timedAudit(ctx context.Context, report func(Ledger, Finding)) (time.Duration, error) {
	if err := c.findings.turn.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer c.findings.turn.Release(1)
	sofar := pass{waivers: map[string]int{}, refuted: map[string]bool{}}
	began, ledgers := time.Now(), 0
	err := c.examineAll(ctx, &sofar, func(l Ledger, f Finding) {
		ledgers++
		report(l, f)
	})
	took := time.Since(began)
	if len(sofar.stalls()) > 0 {
		took -= inventoryTimeout
	}
	return nap.Work(took, ledgers), err
}

func (c *Client) examineAll(ctx context.Context, sofar *pass, report func(Ledger, Finding)) error {
	startedAt, err := c.bookieStarts(ctx)
	if err != nil {
		return err
	}
	var (
		mu         sync.Mutex
		examined   errgroup.Group
		known      = map[int64]knownFinding{}
		unreadable error // a damaged record fails the audit, but only after all others have been seen to
		everyone   = slices.Sorted(maps.Keys(c.leases.View().Records))
	)
	examined.SetLimit(auditParallelism)
	for stored, err := range c.meta.Scan(ctx, wire.LedgerPrefix, "") {
		if err != nil {
			// What it has found is kept, so that audits which are cut short get further each time.
			_ = examined.Wait()
			maps.Copy(c.findings.known, known)
			return err
		}
		l, err := decodeStored(stored)
		if err != nil {
			unreadable = cmp.Or(unreadable, err)
			continue
		}
		examined.Go(func() error {
			finding, keep := knownFinding{}, false
			if l.Closed() {
				finding, keep = c.examineClosed(ctx, l, everyone, sofar)
			} else {
				finding.Finding = c.examineOpen(l, startedAt)
			}
			mu.Lock()
			defer mu.Unlock()
			if keep {
				known[l.ID] = finding
			}
			report(l, finding.Finding)
			return nil
		})
	}
	_ = examined.Wait()
	c.findings.known = known
	return cmp.Or(ctx.Err(), unreadable)
}

// bookieStarts returns the revision at which each bookie last started.
func (c *Client) bookieStarts(ctx context.Context) (map[string]etcd.Revision, error) {
	starts := map[string]etcd.Revision{}
	for stored, err := range c.meta.Scan(ctx, wire.BookiePrefix, "") {
		if err != nil {
			return nil, err
		}
		starts[stored.Key[len(wire.BookiePrefix):]] = stored.Revision
	}
	return starts, nil
}

// examineOpen judges by the record alone: an inventory cannot tell a missed entry from one in flight.
func (c *Client) examineOpen(l Ledger, startedAt map[string]etcd.Revision) Finding {
	var f Finding
	if l.State == wire.LedgerRecord_STATE_IN_RECOVERY {
		f.Obstacle = "its recovery is waiting for bookies"
	}
	for _, fragment := range l.Fragments {
		f.Short = f.Short || slices.ContainsFunc(fragment.Ensemble, func(bookie string) bool {
			return bookie == quorum.Vacant || startedAt[bookie] > l.Revision || c.takesAdds(bookie) != nil
		})
		f.Obstacle = cmp.Or(f.Obstacle, c.stranded(l.Quorum, c.successor(l, fragment.Ensemble, c.leaving)))
	}
	return f
}

// examineClosed also reports whether the finding holds for as long as its premises do.
func (c *Client) examineClosed(ctx context.Context, l Ledger, everyone []string, sofar *pass) (_ knownFinding, keep bool) {
	// A sound ledger depends on its members alone. Any other may be helped by any bookie.
	members := l.Bookies()
	ifSound := c.premises(l, members)
	known, ok := c.findings.known[l.ID]
	if ok && known == (knownFinding{premises: ifSound}) {
		return known, true
	}
	otherwise := c.premises(l, slices.Concat(members, everyone))
	if keep = ok && known.Finding != (Finding{}) && known.premises == otherwise; !keep {
		p := c.newPlan(ctx, l, sofar.stalls()...)
		sofar.noteStalls(p.stalled)
		known.Obstacle = c.reseat(p)
		known.Short, known.Repairable = p.short(), p.hasWork()
		if known.premises = otherwise; known.Finding == (Finding{}) {
			known.premises = ifSound
		}
		// Trouble that began during the inventory would be filed under the state before it, to which the bookies return.
		keep = p.silent == nil && !known.Repairable && !slices.ContainsFunc(members, func(b string) bool { return c.seemsWell(b) && !p.writable[b] }) &&
			c.premises(l, slices.Concat(members, everyone)) == otherwise
	}
	if known.Obstacle != "" {
		if w := c.dispensable(ctx, l); w != nil && sofar.accepts(w.Store, func() bool { return c.confirm(ctx, l, w) }) {
			return knownFinding{Finding: Finding{Short: known.Short, Repairable: true}}, false
		}
	}
	return known, keep
}

func (c *Client) seemsWell(bookie string) bool {
	return c.lease(bookie) != nil && c.takesAdds(bookie) == nil
}

// premises sums up a ledger's revision and the state of some bookies.
func (c *Client) premises(l Ledger, bookies []string) uint64 {
	var h maphash.Hash
	h.SetSeed(c.findings.seed)
	maphash.WriteComparable(&h, l.Revision)
	for _, bookie := range bookies {
		maphash.WriteComparable(&h, bookieState{bookie, c.lease(bookie).GetHoldingsEpoch(), c.leaving(bookie), c.ailing(bookie), c.takesAdds(bookie) == nil})
	}
	return h.Sum64()
}

type bookieState struct {
	id                        string
	epoch                     uint64
	leaving, ailing, writable bool
}

func decodeStored(stored etcd.Record) (Ledger, error) {
	id, err := wire.LastNumber(stored.Key)
	if err != nil {
		return Ledger{}, err
	}
	var rec wire.LedgerRecord
	if err := stored.Decode(&rec); err != nil {
		return Ledger{}, fmt.Errorf("ledger %d: %w", id, err)
	}
	return decode(id, stored.Revision, &rec)
}
