package quorum

import (
	"container/heap"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
)

// Simulated time is counted in ticks.
const (
	hop = 8 // the most that a message or a sync takes when all is well
	// patience is the usual time-out. It outlasts an add with its admission and its sync.
	patience = 8 * hop
	// age outlasts a whole recovery, and the deletion and collection that follow.
	age = 100 * hop
)

var (
	errTimeout = errors.New("timed out")
	errRefused = errors.New("refused")
	errFenced  = errors.New("fenced")
)

// process is something that can be paused or killed. What is due to it during a pause comes afterwards, in any order.
type process struct {
	name   string
	wakeAt int
	killed bool
}

type event struct {
	at, order int
	in        *process
	do        func()
}

type agenda []*event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].order < a[j].order
}
func (a *agenda) Push(e any) { *a = append(*a, e.(*event)) }
func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// network is the clock, the dice and the wires of one schedule. Until calmAt it loses,
// delays and duplicates messages, and it reorders them always.
type network struct {
	rng          *rand.Rand
	now, planned int
	agenda       agenda
	trace        *strings.Builder // nil unless someone will read it

	calmAt                int
	lost, late, duplicate int // percent
}

func (n *network) stormy() bool            { return n.now < n.calmAt }
func (n *network) chance(percent int) bool { return n.rng.IntN(100) < percent }
func (n *network) mishap(percent int) bool { return n.stormy() && n.chance(percent) }
func (n *network) upTo(most int) int       { return 1 + n.rng.IntN(most) }

func oneOf[T any](n *network, choices ...T) T { return choices[n.rng.IntN(len(choices))] }

func (n *network) logf(p *process, format string, args ...any) {
	if n.trace != nil {
		fmt.Fprintf(n.trace, "%5d %-6s %s\n", n.now, p.name, fmt.Sprintf(format, args...))
	}
}

func (n *network) after(ticks int, in *process, do func()) {
	n.planned++
	heap.Push(&n.agenda, &event{at: n.now + ticks, order: n.planned, in: in, do: do})
}

// step runs the next event, and reports whether there was one.
func (n *network) step() bool {
	if len(n.agenda) == 0 {
		return false
	}
	e := heap.Pop(&n.agenda).(*event)
	n.now = e.at
	switch {
	case e.in.killed:
	case e.in.wakeAt > n.now:
		n.after(e.in.wakeAt-n.now+n.upTo(hop), e.in, e.do)
	default:
		e.do()
	}
	return true
}

func (n *network) pause(p *process) {
	p.wakeAt = max(p.wakeAt, n.now+n.upTo(oneOf(n, patience, age)))
	n.after(0, p, func() {}) // so that all is not quiet until it has woken
	n.logf(p, "pauses until %d", p.wakeAt)
}

func (n *network) delay() int {
	if n.mishap(n.late) {
		return n.upTo(oneOf(n, patience, 3*patience, age))
	}
	return n.upTo(hop)
}

func (n *network) send(to *process, arrive func()) {
	if n.mishap(n.lost) {
		return
	}
	n.after(n.delay(), to, arrive)
	if n.mishap(n.duplicate) {
		n.after(n.upTo(age), to, arrive)
	}
}

// exchange sends a request, and hears every reply, however late or often it comes. If
// none comes in time it hears of that too. A request may be served long after its time-out.
func exchange[T any](n *network, from, to *process, serve func(reply func(T, error)), hear func(T, error)) {
	heard := false
	n.send(to, func() {
		serve(func(result T, err error) {
			n.send(from, func() {
				heard = true
				hear(result, err)
			})
		})
	})
	timeout := patience
	if n.mishap(25) { // safety must not rest on a clock
		timeout = age
	}
	n.after(timeout, from, func() {
		if !heard {
			var none T
			hear(none, errTimeout)
		}
	})
}

// call is an exchange with exactly one outcome.
func call[T any](n *network, from, to *process, serve func(reply func(T, error)), done func(T, error)) {
	settled := false
	exchange(n, from, to, serve, func(result T, err error) {
		if !settled {
			settled = true
			done(result, err)
		}
	})
}
