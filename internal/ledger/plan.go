package ledger

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

const inventoryTimeout = 2 * time.Second

// plan compares where a closed ledger's entries are with where they should be.
type plan struct {
	ledger Ledger
	// held has a bitmap of entries for each bookie that answered.
	held map[string][]byte
	// writable has the bookies that answered and take copies.
	writable map[string]bool
	// silent is the error of a bookie that seems to run, but did not answer.
	silent error
	// stalled has the bookies that used up their time to answer.
	stalled []string
	// target is the ledger's fragments as they should be. Their first entries are the same.
	target quorum.Fragments
}

// Range is an inclusive range of entries.
type Range struct{ First, Last int64 }

// newPlan takes the inventory of a ledger's bookies. Those that have just stalled are not asked, and count as silent.
func (c *Client) newPlan(ctx context.Context, l Ledger, stalled ...string) *plan {
	p := &plan{ledger: l, held: map[string][]byte{}, writable: map[string]bool{}, target: slices.Clone(l.Fragments)}
	var asked []string
	for _, bookie := range l.Bookies() {
		if slices.Contains(stalled, bookie) {
			p.silent = fmt.Errorf("bookie %s has stalled", bookie)
		} else {
			asked = append(asked, bookie)
		}
	}
	c.takeInventory(ctx, p, asked)
	return p
}

func (c *Client) takeInventory(ctx context.Context, p *plan, bookies []string) {
	var (
		mu    sync.Mutex
		calls sync.WaitGroup
	)
	for _, bookie := range bookies {
		calls.Go(func() {
			var resp *wire.InventoryResponse
			began := time.Now()
			err := c.call(ctx, bookie, inventoryTimeout, func(ctx context.Context, b wire.BookieServiceClient) (err error) {
				resp, err = b.Inventory(ctx, &wire.InventoryRequest{Bookie: bookie, Ledger: p.ledger.ID, Last: max(p.ledger.Last, 0)})
				return err
			})
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				if c.lease(bookie) != nil {
					p.silent = err
				}
				if time.Since(began) >= inventoryTimeout {
					p.stalled = append(p.stalled, bookie)
				}
				return
			}
			p.held[bookie], p.writable[bookie] = resp.GetHeld(), c.takesAdds(bookie) == nil
		})
	}
	calls.Wait()
}

func (p *plan) answered(bookie string) bool {
	_, ok := p.held[bookie]
	return ok
}

func (p *plan) holds(bookie string, id int64) bool {
	bits := p.held[bookie]
	return id/8 < int64(len(bits)) && bits[id/8]&(1<<(id%8)) != 0
}

// noteCopy records that a bookie has synced an entry.
func (p *plan) noteCopy(bookie string, id int64) {
	bits := p.held[bookie]
	if short := id/8 + 1 - int64(len(bits)); short > 0 {
		bits = append(bits, make([]byte, short)...)
	}
	bits[id/8] |= 1 << (id % 8)
	p.held[bookie] = bits
}

// checkTarget returns an error unless each bookie that the target makes answer for an
// entry, and that did not before, has it. Bookies that the target leaves out drop their copies.
func (p *plan) checkTarget() error {
	w := p.ledger.Quorum.W
	for i, f := range p.ledger.Fragments {
		for r := p.entries(i); r.First <= r.Last; r.First++ {
			for _, bookie := range p.target[i].Ensemble.WriteSet(r.First, w) {
				if bookie != quorum.Vacant && !p.holds(bookie, r.First) && !slices.Contains(f.Ensemble.WriteSet(r.First, w), bookie) {
					return fmt.Errorf("%w: bookie %s did not get entry %d of ledger %d", ErrUnavailable, bookie, r.First, p.ledger.ID)
				}
			}
		}
	}
	return nil
}

// entries returns the range of the i-th fragment, which may be empty.
func (p *plan) entries(i int) Range {
	r := Range{First: p.ledger.Fragments[i].First, Last: p.ledger.Last}
	if i+1 < len(p.ledger.Fragments) {
		r.Last = min(r.Last, p.ledger.Fragments[i+1].First-1)
	}
	return r
}

// copies counts the good copies of an entry of the i-th fragment, where readers look for them.
func (p *plan) copies(i int, id int64) (n int) {
	for _, bookie := range p.ledger.Fragments[i].Ensemble.WriteSet(id, p.ledger.Quorum.W) {
		if p.holds(bookie, id) {
			n++
		}
	}
	return n
}

// firstWithFewer returns the first entry of the i-th fragment that has fewer than n copies.
func (p *plan) firstWithFewer(i, n int) (id int64, found bool) {
	for r := p.entries(i); r.First <= r.Last; r.First++ {
		if p.copies(i, r.First) < n {
			return r.First, true
		}
	}
	return 0, false
}

// misses reports whether a member of the i-th fragment is not known to hold all of its entries.
func (p *plan) misses(i int, bookie string) bool {
	for r := p.entries(i); r.First <= r.Last; r.First++ {
		if !p.holds(bookie, r.First) && slices.Contains(p.ledger.Fragments[i].Ensemble.WriteSet(r.First, p.ledger.Quorum.W), bookie) {
			return true
		}
	}
	return false
}

// lacking returns the bookies that should have an entry of the i-th fragment, do not, and can take it.
func (p *plan) lacking(i int, id int64) []string {
	var bookies []string
	for _, bookie := range p.target[i].Ensemble.WriteSet(id, p.ledger.Quorum.W) {
		if p.writable[bookie] && !p.holds(bookie, id) {
			bookies = append(bookies, bookie)
		}
	}
	return bookies
}

// reseat chooses the ensembles that take over from members that are leaving. It returns
// why such a member has to stay, or why an entry is beyond repair, or "".
func (c *Client) reseat(p *plan) (obstacle string) {
	for i, f := range p.ledger.Fragments {
		if id, orphan := p.firstWithFewer(i, 1); orphan {
			// The members stay, since one may yet return with it.
			if !slices.ContainsFunc(f.Ensemble, func(b string) bool { return b != quorum.Vacant && !p.answered(b) && !c.gone(b) }) {
				obstacle = fmt.Sprintf("no bookie that runs has a good copy of entry %d", id)
			}
			continue
		}
		next := c.successor(p.ledger, f.Ensemble, func(b string) bool { return c.leaving(b) || c.ailing(b) && p.misses(i, b) })
		// Whoever is dealt more entries must be able to take them. Narrowing deals all of them out anew.
		getsMore := func(b string) bool { return len(next) != len(f.Ensemble) || !slices.Contains(f.Ensemble, b) }
		if !slices.ContainsFunc(next, func(b string) bool { return getsMore(b) && p.isMember(b) && !p.writable[b] }) {
			p.target[i].Ensemble = next
		}
		obstacle = cmp.Or(obstacle, c.stranded(p.ledger.Quorum, p.target[i].Ensemble))
	}
	return obstacle
}

// stranded says why an ensemble, the best to be had, still has a member that is leaving. It returns "" if it has none.
func (c *Client) stranded(q quorum.Quorum, e quorum.Ensemble) string {
	for _, bookie := range e {
		if bookie != quorum.Vacant && c.leaving(bookie) {
			return fmt.Sprintf("it needs %d copies, and no other bookie can take those of bookie %s", q.W, bookie)
		}
	}
	return ""
}

func (p *plan) isMember(bookie string) bool { return slices.Contains(p.ledger.Bookies(), bookie) }

// newcomers returns the bookies of the target that the ledger does not name yet.
func (p *plan) newcomers() []string {
	return slices.DeleteFunc(seated(p.target...), p.isMember)
}

// moves reports whether the target differs from the ledger's fragments.
func (p *plan) moves() bool {
	return !slices.EqualFunc(p.target, p.ledger.Fragments, func(a, b quorum.Fragment) bool { return slices.Equal(a.Ensemble, b.Ensemble) })
}

// short reports whether an entry has fewer than W good copies.
func (p *plan) short() bool {
	for i := range p.target {
		if _, found := p.firstWithFewer(i, p.ledger.Quorum.W); found {
			return true
		}
	}
	return false
}

// hasWork reports whether carrying the plan out would change anything.
func (p *plan) hasWork() bool {
	if p.moves() || len(p.ledger.incoming) > 0 {
		return true
	}
	for i := range p.target {
		for r := p.entries(i); r.First <= r.Last; r.First++ {
			if p.copies(i, r.First) > 0 && len(p.lacking(i, r.First)) > 0 {
				return true
			}
		}
	}
	return false
}
