// Package quorum is the replication protocol of a ledger: its writer and its recovery,
// as state machines that take events and return work. Nothing here has a clock, a
// socket or a goroutine, so a simulator can drive the same code as a broker does.
package quorum

import (
	"fmt"
	"slices"
)

// MaxEnsemble is the size of the largest ensemble.
const MaxEnsemble = 32

// Vacant is a seat in an ensemble for which there was no bookie. It holds nothing,
// and that is known without asking.
const Vacant = ""

// Quorum spreads a ledger over E bookies, sends each entry to W of them, and
// acknowledges it once A have synced it.
type Quorum struct{ E, W, A int }

func (q Quorum) String() string { return fmt.Sprintf("%d/%d/%d", q.E, q.W, q.A) }

// Check returns an error if no ledger can be written with q.
func (q Quorum) Check() error {
	if q.A < 1 || q.W < q.A || q.E < q.W || q.E > MaxEnsemble {
		return fmt.Errorf("bad quorum %v: write it as E/W/A with %d >= E >= W >= A >= 1, such as 3/3/2", q, MaxEnsemble)
	}
	return nil
}

// veto is how many of a write set's bookies can keep an entry from being acknowledged.
func (q Quorum) veto() int { return q.W - q.A + 1 }

// Ensemble lists bookies by id. It has from W to E seats, and is never changed in place.
type Ensemble []string

// WriteSet returns the w bookies that an entry goes to.
func (e Ensemble) WriteSet(id int64, w int) []string {
	start := int(id % int64(len(e)))
	if start+w <= len(e) {
		return e[start : start+w : start+w]
	}
	return slices.Concat(e[start:], e[:start+w-len(e)])
}

// covers reports whether every write set has at least n bookies for which ok holds.
func (e Ensemble) covers(w, n int, ok func(bookie string) bool) bool {
	for start := range e {
		if count(e.WriteSet(int64(start), w), ok) < n {
			return false
		}
	}
	return true
}

func count(bookies []string, ok func(string) bool) (n int) {
	for _, b := range bookies {
		if ok(b) {
			n++
		}
	}
	return n
}

// Picker chooses a bookie for a seat of an ensemble, other than the ensemble's
// members and those to avoid. It returns Vacant if there is none.
type Picker func(e Ensemble, seat int, avoid []string) string

// Reshape returns the best ensemble to go on with: spares take the seats that are vacant
// or whose members are down, and the remaining such seats are given up, down to W. It
// reports whether every write set of the result has A live bookies.
func (q Quorum) Reshape(e Ensemble, down []string, pick Picker) (Ensemble, bool) {
	alive := func(b string) bool { return b != Vacant && !slices.Contains(down, b) }
	e = slices.Clone(e)
	for seat, b := range e {
		if !alive(b) {
			if spare := pick(e, seat, down); spare != Vacant {
				e[seat] = spare
			}
		}
	}
	for seat := len(e) - 1; seat >= 0 && len(e) > q.W; seat-- {
		if !alive(e[seat]) {
			e = slices.Delete(e, seat, seat+1)
		}
	}
	return e, e.covers(q.W, q.A, alive)
}

// Fragment says which ensemble holds the entries from First up to the next fragment.
type Fragment struct {
	First    int64
	Ensemble Ensemble
}

// Fragments are in the order of their first entries, from 0, and are never changed in place.
type Fragments []Fragment

// Last returns the fragment that takes new entries.
func (fs Fragments) Last() Fragment { return fs[len(fs)-1] }

// Index returns the place of the fragment that holds an entry.
func (fs Fragments) Index(id int64) int {
	i := len(fs) - 1
	for fs[i].First > id {
		i--
	}
	return i
}

// with returns fs with a new last fragment, which replaces one that starts at the same entry.
func (fs Fragments) with(f Fragment) Fragments {
	if fs.Last().First == f.First {
		fs = fs[:len(fs)-1]
	}
	return append(slices.Clip(fs), f)
}
