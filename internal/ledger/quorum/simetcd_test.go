package quorum

import (
	"errors"
	"fmt"
	"slices"
)

var errConflict = errors.New("conflict")

type state string

const (
	open       state = "open"
	inRecovery state = "in recovery"
	closed     state = "closed"
	deleted    state = "deleted"
)

// record is the ledger's metadata at one revision.
type record struct {
	state     state
	fragments Fragments
	last      int64
	revision  int
}

func (r record) String() string {
	if r.state == closed {
		return fmt.Sprintf("closed at %d %q", r.last, r.fragments.sketch())
	}
	return fmt.Sprintf("%s %q", r.state, r.fragments.sketch())
}

func (fs Fragments) sketch() (lines []string) {
	for _, f := range fs {
		lines = append(lines, fmt.Sprint(f.First, ":", f.Ensemble))
	}
	return lines
}

func (r record) final() bool { return r.state == closed || r.state == deleted }

func (r record) names(bookie string) bool {
	return slices.ContainsFunc(r.fragments, func(f Fragment) bool { return slices.Contains(f.Ensemble, bookie) })
}

func (r record) sameValue(other record) bool {
	return r.state == other.state && r.last == other.last && slices.EqualFunc(r.fragments, other.fragments, func(a, b Fragment) bool {
		return a.First == b.First && slices.Equal(a.Ensemble, b.Ensemble)
	})
}

// etcd holds the record. It knows nothing of who owns the partition, so the schedules
// include those that a broker's guard on its ownership would cut short.
type etcd struct {
	process
	record record
}

// get is a linearizable read, which may be long out of date when it arrives.
func (w *world) get(from *process, done func(record, error)) {
	call(&w.network, from, &w.etcd.process, func(reply func(record, error)) { reply(w.etcd.record, nil) }, done)
}

// save is a compare-and-swap in the manner of metastore's Commit: after a time-out it is
// sent again, and then also succeeds on finding its own value. After errTimeout it may yet take effect.
func (w *world) save(from *process, r record, done func(record, error)) {
	var try func(resends int)
	try = func(resends int) {
		call(&w.network, from, &w.etcd.process, func(reply func(record, error)) {
			switch {
			case w.etcd.record.revision == r.revision:
				w.apply(from, r)
			case resends > 0 && w.etcd.record.sameValue(r):
				w.reach(lostReplyResolved)
			default:
				reply(record{}, errConflict)
				return
			}
			reply(w.etcd.record, nil)
		}, func(saved record, err error) {
			if errors.Is(err, errTimeout) && resends < 2 && w.chance(70) {
				try(resends + 1)
				return
			}
			done(saved, err)
		})
	}
	try(0)
}

func (w *world) apply(by *process, r record) {
	r.revision++
	w.etcd.record = r
	w.logf(&w.etcd.process, "saves for %s: %v", by.name, r)
	w.checkFragments(r.fragments)
	if r.state == closed {
		w.checkClose()
		if w.chance(50) {
			w.after(w.upTo(patience), &w.fate, w.offload)
		}
	}
}

// offload reads the closed ledger and deletes it. The bookies collect it soon after.
func (w *world) offload() {
	if w.etcd.record.state != closed {
		return
	}
	w.checkReadable()
	w.etcd.record = record{state: deleted, last: w.etcd.record.last, revision: w.etcd.record.revision + 1}
	w.logf(&w.etcd.process, "deletes the offloaded ledger")
	for _, b := range w.bookies {
		w.after(w.upTo(hop), &b.process, b.collect)
	}
}
