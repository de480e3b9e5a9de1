package ledger

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

const (
	// repairRate is how many bytes a second one broker's repairs read, so that clients keep most of the disks.
	repairRate  = 64 << 20
	copyTimeout = 30 * time.Second
)

// Repair gives each entry of a closed ledger its W copies, on bookies that are staying,
// as far as that is possible. Where it is not, a dispensable ledger is deleted instead.
func (c *Client) Repair(ctx context.Context, id int64) error {
	l, err := c.Get(ctx, id)
	if err != nil || !l.Closed() {
		return err
	}
	p := c.newPlan(ctx, l)
	if obstacle := c.reseat(p); obstacle != "" {
		if w := c.dispensable(ctx, l); w != nil && c.confirm(ctx, l, w) {
			c.log.Info("taking an offloaded ledger off the bookies early", "ledger", id, "because", obstacle)
			_, err := c.meta.Commit(ctx, Delete(w.Guard, id))
			return err
		}
	}
	return c.carryOut(ctx, p, nil)
}

// Waiver lets repair delete a ledger that it cannot copy.
type Waiver struct {
	// Guard fails once the record has changed that says where else the ledger is.
	Guard etcd.Txn
	// Store names that place, and Confirm looks there.
	Store   string
	Confirm func(context.Context) error
}

func (c *Client) confirm(ctx context.Context, l Ledger, w *Waiver) bool {
	err := w.Confirm(ctx)
	if err != nil && ctx.Err() == nil {
		c.log.Warn("an offloaded ledger stays on the bookies, since its segment cannot be read", "ledger", l.ID, "cause", err)
	}
	return err == nil
}

// Filler makes the entry that stands in for a lost one. Previous is the entry before it, or nil for the ledger's first.
type Filler func(id int64, previous entry.Entry) entry.Entry

// FillLosses gives up, for good, the entries of a closed ledger of which no bookie that
// answers has a good copy. It stores stand-ins for them, so that the ledger can be read
// and offloaded again, and returns their ranges.
func (c *Client) FillLosses(ctx context.Context, id int64, fill Filler) ([]Range, error) {
	l, err := c.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	p := c.newPlan(ctx, l)
	var lost []Range
	for i, f := range l.Fragments {
		if _, orphan := p.firstWithFewer(i, 1); !orphan {
			continue
		}
		if p.silent != nil {
			return nil, errStillRuns(p.silent)
		}
		for r := p.entries(i); r.First <= r.Last; r.First++ {
			switch n := len(lost); {
			case p.copies(i, r.First) > 0:
			case n > 0 && lost[n-1].Last == r.First-1:
				lost[n-1].Last++
			default:
				lost = append(lost, Range{r.First, r.First})
			}
		}
		// Members that are away are struck off and barred, so that one which returns cannot contradict the stand-ins.
		unusable := func(b string) bool { return p.isMember(b) && !p.writable[b] }
		next := slices.Clone(c.successor(l, f.Ensemble, unusable))
		for seat, bookie := range next {
			if unusable(bookie) {
				next[seat] = quorum.Vacant
			}
		}
		if len(seated(quorum.Fragment{Ensemble: next})) == 0 {
			return nil, fmt.Errorf("%w to hold what is left of ledger %d: start a bookie with free space", ErrUnavailable, id)
		}
		p.target[i].Ensemble = next
		for _, bookie := range f.Ensemble {
			if unusable(bookie) && !p.answered(bookie) {
				p.ledger.barred = append(p.ledger.barred, bookie)
			}
		}
	}
	if len(lost) == 0 {
		return nil, nil
	}
	return lost, c.carryOut(ctx, p, fill)
}

func errStillRuns(silence error) error {
	return fmt.Errorf("%w: nothing is given up while a bookie that may have it still runs: %w. Try again, or stop that bookie", ErrUnavailable, silence)
}

// carryOut copies entries to the bookies that lack them, and then saves the target.
// Newcomers are recorded first, or their garbage collection would take the copies away.
func (c *Client) carryOut(ctx context.Context, p *plan, fill Filler) (err error) {
	if newcomers := p.newcomers(); len(newcomers) > 0 {
		p.ledger.incoming = newcomers
		if p.ledger, err = c.save(ctx, etcd.Txn{}, p.ledger); err != nil {
			return err
		}
		c.takeInventory(ctx, p, newcomers)
		if i := slices.IndexFunc(newcomers, func(b string) bool { return !p.writable[b] }); i >= 0 {
			return fmt.Errorf("%w: bookie %s takes no copies", ErrUnavailable, newcomers[i])
		}
	}
	t := &transfer{client: c, plan: p, fill: fill}
	for i := range p.target {
		if err := t.fragment(ctx, i); err != nil {
			return err
		}
	}
	if !p.moves() && len(p.ledger.incoming) == 0 {
		return nil
	}
	if err := p.checkTarget(); err != nil {
		return err
	}
	repaired := p.ledger
	repaired.Fragments, repaired.incoming = p.target, nil
	_, err = c.save(ctx, etcd.Txn{}, repaired)
	return err
}

// transfer moves a plan's entries, one read's worth at a time.
type transfer struct {
	client   *Client
	plan     *plan
	fill     Filler
	previous entry.Entry // the last one handled
}

func (t *transfer) fragment(ctx context.Context, i int) error {
	p := t.plan
	for r := p.entries(i); r.First <= r.Last; {
		orphan := p.copies(i, r.First) == 0
		if len(p.lacking(i, r.First)) == 0 || orphan && t.fill == nil {
			r.First++
			continue
		}
		var entries []entry.Entry
		var err error
		if orphan {
			entries, err = t.standIns(ctx, i, r)
		} else {
			entries, err = t.client.read(ctx, p.ledger, r.First, r.Last, transferBytes)
		}
		if err == nil {
			err = t.deliver(ctx, i, entries)
		}
		if err != nil {
			return err
		}
		r.First += int64(len(entries))
		t.previous = entries[len(entries)-1]
	}
	return nil
}

// standIns fills the run of lost entries at the start of r.
func (t *transfer) standIns(ctx context.Context, i int, r Range) ([]entry.Entry, error) {
	if r.First > 0 && (t.previous == nil || t.previous.ID() != r.First-1) {
		before, err := t.client.read(ctx, t.plan.ledger, r.First-1, r.First-1, 1)
		if err != nil {
			return nil, err
		}
		t.previous = before[0]
	}
	var entries []entry.Entry
	for size := 0; r.First <= r.Last && size < transferBytes && t.plan.copies(i, r.First) == 0; r.First++ {
		t.previous = t.fill(r.First, t.previous)
		entries, size = append(entries, t.previous), size+len(t.previous)
	}
	return entries, nil
}

func (t *transfer) deliver(ctx context.Context, i int, entries []entry.Entry) error {
	c := t.client
	requests := map[string]*wire.CopyRequest{}
	size, copied := 0, 0
	for _, e := range entries {
		size += len(e)
		for _, bookie := range t.plan.lacking(i, e.ID()) {
			if requests[bookie] == nil {
				requests[bookie] = &wire.CopyRequest{Bookie: bookie}
			}
			requests[bookie].Entries = append(requests[bookie].Entries, e)
			copied += len(e)
		}
	}
	var copies errgroup.Group
	for _, req := range requests {
		copies.Go(func() error { return c.copyTo(ctx, req, copyTimeout) })
	}
	if err := copies.Wait(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	for bookie, req := range requests {
		for _, e := range req.GetEntries() {
			t.plan.noteCopy(bookie, entry.Entry(e).ID())
		}
	}
	c.repaired.Add(int64(copied))
	return c.repairPace.WaitN(ctx, min(size, c.repairPace.Burst()))
}

// RepairedBytes returns how many bytes this client's repairs have copied to bookies.
func (c *Client) RepairedBytes() int64 { return c.repaired.Load() }
