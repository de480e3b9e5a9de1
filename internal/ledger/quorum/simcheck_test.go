package quorum

import (
	"fmt"
	"slices"
)

// breach is a kind of broken promise.
type breach string

const (
	lostEntry    breach = "an acknowledged entry is not in the closed ledger"
	tooFewCopies breach = "an entry was not synced on A bookies of its write set"
	unreadable   breach = "an entry cannot be read"
	lacWentBack  breach = "the LAC went back"
	malformed    breach = "the metadata is malformed"
	strayRead    breach = "recovery read too early or from the wrong bookie"
	stalled      breach = "no progress without faults"
	panicked     breach = "panic"
)

type violation struct {
	breach breach
	detail string
}

func (w *world) violate(b breach, format string, args ...any) {
	if w.violation == nil {
		w.violation = &violation{breach: b, detail: fmt.Sprintf(format, args...)}
		w.logf(&w.fate, "VIOLATION: %s: %s", b, w.violation.detail)
	}
}

// holders returns an entry's write set in etcd. It does its own sums, so as not to trust the code under test.
func (w *world) holders(id int64) (set []*bookie) {
	var ensemble Ensemble
	for _, f := range w.etcd.record.fragments {
		if f.First <= id {
			ensemble = f.Ensemble
		}
	}
	for i := range w.quorum.W {
		if name := ensemble[(int(id)+i)%len(ensemble)]; name != Vacant {
			set = append(set, w.bookie(name))
		}
	}
	return set
}

// checkAcknowledged sees the owner's LAC after each of its events.
func (w *world) checkAcknowledged(lac int64) {
	if lac < w.acknowledged {
		w.violate(lacWentBack, "from %d to %d", w.acknowledged, lac)
	}
	for w.acknowledged < lac {
		w.acknowledged++
		w.logf(&w.owner.process, "ACKNOWLEDGES entry %d", w.acknowledged)
		r := w.etcd.record
		if r.state != open {
			w.reach(acknowledgedAfterMark)
		}
		switch {
		case !r.final():
			w.checkCopies(w.acknowledged)
		case w.acknowledged > r.last && !w.reached[lossAccepted]:
			w.violate(lostEntry, "entry %d was acknowledged after the close at %d", w.acknowledged, r.last)
		}
	}
}

func (w *world) checkCopies(id int64) {
	copies := 0
	for _, b := range w.holders(id) {
		if b.everSynced.has(id) {
			copies++
		}
	}
	if copies < w.quorum.A {
		w.violate(tooFewCopies, "entry %d was synced on %d", id, copies)
	}
}

func (w *world) checkClose() {
	last := w.etcd.record.last
	if last < w.acknowledged && !w.reached[lossAccepted] {
		w.violate(lostEntry, "entry %d was acknowledged before the close at %d", w.acknowledged, last)
	}
	for id := range last + 1 {
		w.checkCopies(id)
	}
}

// checkReadable wants each entry of a closed ledger back, unless A disks of its write set came to harm.
func (w *world) checkReadable() {
	if w.etcd.record.state != closed {
		return
	}
	for id := range w.etcd.record.last + 1 {
		harmed, found := 0, false
		for _, b := range w.holders(id) {
			found = found || b.synced.has(id) && !b.damaged.has(id)
			if b.harmed {
				harmed++
			}
		}
		if !found && harmed < w.quorum.A {
			w.violate(unreadable, "entry %d, with %d disks harmed", id, harmed)
		}
	}
}

func (w *world) checkFragments(fragments Fragments) {
	for i, f := range fragments {
		inOrder := i == 0 && f.First == 0 || i > 0 && f.First > fragments[i-1].First
		seated := without(slices.Clone(f.Ensemble), Vacant)
		slices.Sort(seated)
		distinct := len(slices.Compact(seated)) == len(seated)
		if !inOrder || !distinct || len(seated) < w.quorum.A || len(f.Ensemble) < w.quorum.W || len(f.Ensemble) > w.quorum.E {
			w.violate(malformed, "fragment %d of %q", i, fragments.sketch())
		}
	}
}

func (w *world) checkRead(a *attempt, read Read) {
	ensemble := a.marked.fragments.Last().Ensemble
	if !slices.Contains(ensemble.WriteSet(read.First, w.quorum.W), read.From) {
		w.violate(strayRead, "%s is not in the write set of entry %d as marked", read.From, read.First)
	}
	unfenced := func(b string) bool { return b != Vacant && !slices.Contains(a.fenced, b) }
	for seat := range ensemble {
		if set := ensemble.WriteSet(int64(seat), w.quorum.W); count(set, unfenced) >= w.quorum.A && !a.machine.acceptLoss {
			w.violate(strayRead, "of the write set %v, only %v are fenced", set, a.fenced)
		}
	}
}

// checkOwnerGoesOn wants an owner that came through the storm to write on, given A bookies.
func (w *world) checkOwnerGoesOn() {
	o := w.owner
	if w.violation != nil || o.stopped || w.etcd.record.state != open || w.running() < w.quorum.A {
		return
	}
	caughtUp := func() {
		if want := int64(len(w.entries)) - 1; w.acknowledged != want {
			w.violate(stalled, "the owner acknowledged up to entry %d of %d, with %d bookies up", w.acknowledged, want, w.running())
		}
	}
	caughtUp() // with no new entry to nudge it
	o.add()
	w.settle()
	caughtUp()
	w.reach(ownerWentOn)
}

// checkRecoveryEnds wants a single attempt to close the ledger, given A bookies and fewer
// than A harmed disks in each write set. With more harm, accepting the loss must do it.
func (w *world) checkRecoveryEnds() {
	if w.violation != nil || w.etcd.record.final() {
		return
	}
	recoverable := true
	last := w.etcd.record.fragments.Last()
	for seat := range last.Ensemble {
		unharmed := func(b *bookie) bool { return !b.harmed }
		recoverable = recoverable && len(slices.DeleteFunc(w.holders(last.First+int64(seat)), unharmed)) < w.quorum.A
	}
	w.startRecovery(0, !recoverable)
	w.settle()
	if !w.etcd.record.final() && w.running() >= w.quorum.A {
		w.violate(stalled, "recovery did not close the ledger, with %d bookies up", w.running())
	}
}
