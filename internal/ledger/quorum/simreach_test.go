package quorum

import "slices"

// milestone is a state that some of the schedules must reach, or passing them would prove little.
type milestone int

const (
	spareSwappedIn milestone = iota
	narrowed
	vacantSeat
	vacancyFilled
	fragmentReplaced
	swapFailed
	answerDuringSwap
	answerOfReplacedBookie
	bookieBack
	lostReplyResolved
	ownerWentOn
	ownerFenced
	closedByOwner
	acknowledgedAfterMark
	recoveriesRaced
	recoveriesDisagreed
	attemptStuck
	attemptRepeated
	emptyLastFragment
	unacknowledgedKept
	recoverySwapped
	windowFull
	answeredUnknown
	lossAccepted
	crashBeforeSync
	fenceForgotten
	fencedDuringAdmission
	collectedDuringAdmission
	addAfterCollection
	milestones
)

var milestoneNames = [milestones]string{
	spareSwappedIn:           "the owner swaps a spare in",
	narrowed:                 "the owner narrows the ensemble",
	vacantSeat:               "the ledger starts with a vacant seat",
	vacancyFilled:            "the owner fills a vacant seat",
	fragmentReplaced:         "a swap replaces a fragment with no acknowledged entry",
	swapFailed:               "a swap meets a conflict or has no known outcome",
	answerDuringSwap:         "a bookie acknowledges during a swap",
	answerOfReplacedBookie:   "a bookie acknowledges after it left the write set",
	bookieBack:               "the owner tries a failed bookie again",
	lostReplyResolved:        "a resent save finds its own value",
	ownerWentOn:              "the owner writes on after the storm",
	ownerFenced:              "the owner meets a fence",
	closedByOwner:            "the owner closes the ledger",
	acknowledgedAfterMark:    "the owner acknowledges after recovery began",
	recoveriesRaced:          "two attempts run at once",
	recoveriesDisagreed:      "two attempts find different ends",
	attemptStuck:             "an attempt runs out of work",
	attemptRepeated:          "a recovery makes another attempt",
	emptyLastFragment:        "recovery finds the last of several fragments empty",
	unacknowledgedKept:       "recovery keeps an entry that was not acknowledged",
	recoverySwapped:          "recovery changes the ensemble",
	windowFull:               "recovery fills its window",
	answeredUnknown:          "a bookie answers unknown",
	lossAccepted:             "a loss is accepted",
	crashBeforeSync:          "a bookie crashes with entries not synced",
	fenceForgotten:           "a fenced bookie crashes",
	fencedDuringAdmission:    "a fence overtakes an admission",
	collectedDuringAdmission: "collection overtakes an admission",
	addAfterCollection:       "an add reaches a bookie that collected the ledger",
}

func (w *world) reach(m milestone) { w.reached[m] = true }

func (w *world) reachIf(m milestone, reached bool) { w.reached[m] = w.reached[m] || reached }

func (w *world) noteSwap(before, after Fragments) {
	old, changed := before.Last().Ensemble, after.Last().Ensemble
	w.reachIf(spareSwappedIn, slices.ContainsFunc(changed, func(b string) bool { return !slices.Contains(old, b) }))
	w.reachIf(narrowed, len(changed) < len(old))
	w.reachIf(vacancyFilled, slices.Contains(old, Vacant) && !slices.Contains(changed, Vacant))
	w.reachIf(fragmentReplaced, len(before) == len(after))
}

func (w *world) noteAttempt(a *attempt) {
	for _, earlier := range w.attempts {
		w.reachIf(recoveriesRaced, !earlier.over && !earlier.killed)
		w.reachIf(attemptRepeated, earlier.recoverer == a.recoverer)
	}
	w.attempts = append(w.attempts, a)
}

func (w *world) noteEnd(marked record, last int64, fragments Fragments) {
	w.reachIf(emptyLastFragment, len(marked.fragments) > 1 && last < marked.fragments.Last().First)
	w.reachIf(unacknowledgedKept, last > w.acknowledged)
	w.reachIf(recoverySwapped, !slices.Equal(fragments.Last().Ensemble, marked.fragments.Last().Ensemble))
}
