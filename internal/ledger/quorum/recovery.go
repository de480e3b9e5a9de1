package quorum

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/varve/varve/internal/entry"
)

// rewriteWindow is how many bytes recovery may hold for rewriting before it stops reading on.
const rewriteWindow = 4 << 20

// Read is the order to fence a ledger at a bookie and read it from an entry on, in one step.
type Read struct {
	From  string
	First int64
}

// Work is what a recovery wants done. Each fence is answered with Fenced or Failed,
// each read with Answered or Failed, and each copy with Copied or CopyFailed.
type Work struct {
	Fences []string
	Reads  []Read
	Copies []Send
}

// Answer is a bookie's word on the ids from First to Through.
type Answer struct {
	First, Through int64
	// Entries are the ids that are present, ascending.
	Entries []entry.Entry
	// RestAbsent says that the other ids are absent. Otherwise they are unknown.
	RestAbsent bool
}

func (a *Answer) covers(id int64) bool { return a != nil && a.First <= id && id <= a.Through }

func (a *Answer) find(id int64) entry.Entry {
	i, ok := slices.BinarySearchFunc(a.Entries, id, func(e entry.Entry, id int64) int { return cmp.Compare(e.ID(), id) })
	if !ok {
		return nil
	}
	return a.Entries[i]
}

// Recovery is one attempt to find the end of a ledger that has been marked as in
// recovery. It keeps every entry that the writer may have acknowledged, and makes sure
// that the writer can acknowledge no other. An attempt that runs out of work before it is
// Done lacks answers; it has done no harm, and a new one may be made.
//
// Fences and reads go only to the ensemble as marked, since a bookie that recovery
// brings in would truthfully say that it has nothing. Copies follow the rewriter's
// own fragments, which are saved only with the close.
type Recovery struct {
	quorum     Quorum
	fragments  Fragments // as marked
	pick       Picker
	members    map[string]*member
	acceptLoss bool

	lac      int64   // the highest heard of
	rewriter *Writer // nil until enough bookies are fenced
	next     int64   // the entry being decided
	ended    bool    // next is the first entry past the end
	down     []string
}

type member struct {
	fenceSent, fenced bool
	reading           bool
	failed            bool
	answer            *Answer
}

// NewRecovery starts an attempt. Pick supplies spares for bookies that fail a copy.
func NewRecovery(q Quorum, marked Fragments, pick Picker) *Recovery {
	r := &Recovery{quorum: q, fragments: marked, pick: pick, members: map[string]*member{}, lac: marked.Last().First - 1}
	for _, b := range marked.Last().Ensemble {
		r.members[b] = &member{}
	}
	return r
}

// AcceptLoss makes the attempt go on as if the bookies that failed, or that do not know,
// hold nothing. Call it only once the attempt has run out of work: acknowledged entries may be lost.
func (r *Recovery) AcceptLoss() { r.acceptLoss = true }

// Fenced takes a bookie's answer to a fence.
func (r *Recovery) Fenced(bookie string, lac int64) {
	r.members[bookie].fenced = true
	r.lac = max(r.lac, lac)
}

// Answered takes a bookie's answer to a read.
func (r *Recovery) Answered(bookie string, a Answer) {
	m := r.members[bookie]
	m.reading = false
	if !m.answer.covers(r.next) {
		m.answer = &a
	}
}

// Failed says that a fence or a read got no answer.
func (r *Recovery) Failed(bookie string) { r.members[bookie].failed = true }

// Copied says that a bookie has synced a copy.
func (r *Recovery) Copied(bookie string, id int64) { r.rewriter.Synced(bookie, id) }

// CopyFailed says that a bookie takes no copies. It may be said before any is sent.
func (r *Recovery) CopyFailed(bookie string) {
	if !slices.Contains(r.down, bookie) {
		r.down = append(r.down, bookie)
	}
}

// Done reports whether the ledger can be closed, and with which last entry and fragments.
func (r *Recovery) Done() (last int64, fragments Fragments, done bool) {
	if !r.ended || !r.rewriter.Idle() {
		return 0, nil, false
	}
	return r.rewriter.LAC(), r.rewriter.Fragments(), true
}

// Step returns the work that the events so far call for.
func (r *Recovery) Step() Work {
	var work Work
	if r.rewriter == nil && !r.fence(&work) {
		return work
	}
	for _, b := range r.down {
		r.rewriter.Down(b)
	}
	for {
		r.decide(&work)
		if r.rewriter.Idle() {
			break
		}
		if _, swap := r.rewriter.BeginSwap(r.pick); !swap {
			break
		}
		r.rewriter.EndSwap() // which may acknowledge entries, and so make room to decide more
	}
	work.Copies = r.rewriter.Sends()
	return work
}

// fence reports whether no write set is left in which the writer could gather A acknowledgements.
func (r *Recovery) fence(work *Work) bool {
	ensemble := r.fragments.Last().Ensemble
	for _, b := range ensemble {
		if m := r.members[b]; b != Vacant && !m.fenceSent {
			m.fenceSent = true
			work.Fences = append(work.Fences, b)
		}
	}
	if !ensemble.covers(r.quorum.W, r.quorum.veto(), r.silenced) {
		return false
	}
	r.rewriter = NewWriter(r.quorum, r.fragments, r.lac)
	r.next = r.lac + 1
	return true
}

func (r *Recovery) silenced(bookie string) bool {
	m := r.members[bookie]
	return bookie == Vacant || m.fenced || r.acceptLoss && m.failed
}

// decide keeps entries, or finds the end, until it has to wait.
func (r *Recovery) decide(work *Work) {
	for !r.ended && r.rewriter.bytes < rewriteWindow {
		found, absent, unheard := r.tally()
		switch {
		case found != nil:
			r.rewriter.Add(found)
			r.next++
		case absent >= r.quorum.veto() && (!r.acceptLoss || len(unheard) == 0):
			r.ended = true
		default:
			for _, b := range unheard {
				if m := r.members[b]; !m.reading {
					m.reading = true
					work.Reads = append(work.Reads, Read{From: b, First: r.next})
				}
			}
			return
		}
	}
}

// tally sums up what the next entry's write set has said of it, and who can still be asked.
func (r *Recovery) tally() (found entry.Entry, absent int, unheard []string) {
	for _, b := range r.fragments.Last().Ensemble.WriteSet(r.next, r.quorum.W) {
		m := r.members[b]
		switch {
		case b == Vacant:
			absent++
		case m.answer.covers(r.next):
			if e := m.answer.find(r.next); e != nil {
				return e, 0, nil
			}
			if m.answer.RestAbsent || r.acceptLoss {
				absent++
			}
		case !m.failed:
			unheard = append(unheard, b)
		case r.acceptLoss:
			absent++
		}
	}
	return nil, absent, unheard
}

// Obstacle says what an attempt that has run out of work is waiting for.
func (r *Recovery) Obstacle() string {
	switch {
	case r.rewriter == nil:
		return fmt.Sprintf("fewer than %d bookies of a write set could be fenced", r.quorum.veto())
	case !r.rewriter.Idle():
		return fmt.Sprintf("fewer than %d bookies took a copy of entry %d", r.quorum.A, r.rewriter.LAC()+1)
	}
	return fmt.Sprintf("no bookie has a good copy of entry %d, and fewer than %d are sure that they never had one", r.next, r.quorum.veto())
}
