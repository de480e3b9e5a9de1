package quorum

import (
	"errors"
	"fmt"
)

// recoverer drives attempts at recovery as package ledger does.
type recoverer struct {
	process
	world      *world
	retries    int
	acceptLoss bool
}

func (w *world) startRecovery(retries int, acceptLoss bool) *recoverer {
	w.recoverers++
	r := &recoverer{process: process{name: fmt.Sprint("rec", w.recoverers)}, world: w, retries: retries, acceptLoss: acceptLoss}
	r.look()
	return r
}

// look reads the record and takes the next step that it calls for.
func (r *recoverer) look() {
	r.world.get(&r.process, func(found record, err error) {
		switch {
		case err != nil:
			r.retry()
		case found.state == open:
			found.state = inRecovery
			r.save(found)
		case found.state == inRecovery:
			r.attempt(found)
		}
	})
}

func (r *recoverer) save(changed record) {
	r.world.save(&r.process, changed, func(saved record, err error) {
		switch {
		case errors.Is(err, errConflict):
			if changed.state == closed && changed.last != r.world.etcd.record.last {
				r.world.reach(recoveriesDisagreed)
			}
			r.look()
		case err != nil:
			r.retry()
		case saved.state == inRecovery:
			r.look()
		}
	})
}

func (r *recoverer) retry() {
	if r.retries > 0 {
		r.retries--
		r.world.after(r.world.upTo(patience), &r.process, r.look)
	}
}

// attempt carries out the work of one Recovery.
type attempt struct {
	*recoverer
	marked   record
	machine  *Recovery
	fenced   []string
	inFlight int
	over     bool
}

func (r *recoverer) attempt(marked record) {
	w := r.world
	w.logf(&r.process, "starts an attempt on %v", marked)
	a := &attempt{recoverer: r, marked: marked, machine: NewRecovery(w.quorum, marked.fragments, w.pick)}
	if w.flaw == readsBeforeLastFragment {
		a.machine.lac = -1
	}
	w.noteAttempt(a)
	a.step()
}

func (a *attempt) step() {
	w := a.world
	a.start(a.machine.Step())
	if a.machine.rewriter != nil && a.machine.rewriter.bytes >= rewriteWindow {
		w.reach(windowFull)
	}
	last, fragments, done := a.machine.Done()
	switch {
	case done:
		a.over = true
		w.logf(&a.process, "finds the end at entry %d", last)
		w.noteEnd(a.marked, last, fragments)
		a.save(record{state: closed, last: last, fragments: fragments, revision: a.marked.revision})
	case a.inFlight > 0:
	case a.acceptLoss && !a.machine.acceptLoss:
		w.logf(&a.process, "accepts a loss: %s", a.machine.Obstacle())
		w.reach(lossAccepted)
		a.machine.AcceptLoss()
		a.step()
	default:
		a.over = true
		w.logf(&a.process, "runs out of work: %s", a.machine.Obstacle())
		w.reach(attemptStuck)
		a.retry()
	}
}

func (a *attempt) start(work Work) {
	w := a.world
	for _, name := range work.Fences {
		ask(a, name, "fence", func(b *bookie, reply func(int64, error)) {
			if name == w.straggler && w.stormy() {
				return
			}
			lac := b.fence()
			if w.chance(10) { // any lower LAC is a fair answer
				lac = -1
			}
			reply(lac, nil)
		}, func(lac int64) {
			a.fenced = append(a.fenced, name)
			a.machine.Fenced(name, lac)
		}, a.machine.Failed)
	}
	for _, read := range work.Reads {
		a.read(read)
	}
	for _, send := range work.Copies {
		ask(a, send.To, "copy", func(b *bookie, reply func(int64, error)) { b.store(send.Entry.ID(), reply) },
			func(id int64) { a.machine.Copied(send.To, id) }, a.machine.CopyFailed)
	}
}

func (a *attempt) read(read Read) {
	w := a.world
	w.checkRead(a, read)
	failed := a.machine.Failed
	if w.flaw == timeoutIsAbsent {
		failed = func(bookie string) {
			a.machine.Answered(bookie, Answer{First: read.First, Through: read.First, RestAbsent: true})
		}
	}
	ask(a, read.From, "read", func(b *bookie, reply func(Answer, error)) {
		reply(b.recoveryRead(read.First, oneOf(&w.network, 1, 2, maxEntries)), nil)
	}, func(answer Answer) {
		if !answer.RestAbsent {
			w.reach(answeredUnknown)
			answer.RestAbsent = w.flaw == unknownIsAbsent
		}
		a.machine.Answered(read.From, answer)
	}, failed)
}

// ask makes a call to a bookie, and has its outcome reported to one of two events.
func ask[T any](a *attempt, name, what string, serve func(*bookie, func(T, error)), succeeded func(T), failed func(bookie string)) {
	w, b := a.world, a.world.bookie(name)
	a.inFlight++
	call(&w.network, &a.process, &b.process, serving(b, func(reply func(T, error)) { serve(b, reply) }), func(result T, err error) {
		if a.over {
			return
		}
		a.inFlight--
		if err != nil {
			w.logf(&a.process, "fails a %s at %s: %v", what, name, err)
			failed(name)
		} else {
			w.logf(&a.process, "hears %s answer a %s", name, what)
			succeeded(result)
		}
		a.step()
	})
}
