package quorum

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/varve/varve/internal/entry"
)

// maxEvents is far more than any schedule needs, unless it goes round in circles.
const maxEvents = 50_000

var quorums = []Quorum{
	{3, 3, 2}, {3, 3, 2}, {3, 3, 2}, {3, 2, 2}, {3, 2, 2}, {5, 3, 2},
	{1, 1, 1}, {2, 2, 1}, {3, 3, 3}, {3, 1, 1}, {4, 3, 1}, {5, 5, 3}, {5, 4, 2},
}

// world is the life of one ledger. All that happens in it follows from its seed and its flaw.
type world struct {
	network
	quorum Quorum
	flaw   flaw

	bulky          bool
	slowAdmissions int    // percent
	straggler      string // in a duel, the bookie that gets adds late and fences never

	fate       process // runs what no pause can put off
	etcd       etcd
	bookies    []*bookie
	owner      *owner
	recoverers int
	attempts   []*attempt

	entries      []entry.Entry
	acknowledged int64
	reached      [milestones]bool
	violation    *violation
}

// newWorld returns a calm cluster with no ledger yet. Its bookies are b0, b1 and so on.
func newWorld(seed uint64, q Quorum, bookies int) *world {
	w := &world{quorum: q, acknowledged: -1, fate: process{name: "-"}, etcd: etcd{process: process{name: "etcd"}}}
	w.rng = rand.New(rand.NewPCG(seed, 0))
	for range bookies {
		w.join()
	}
	return w
}

// simulate runs one schedule, up to its first violation.
func simulate(seed uint64, flaw flaw, trace *strings.Builder) (w *world) {
	w = newWorld(seed, quorums[seed%uint64(len(quorums))], 0)
	w.flaw, w.trace = flaw, trace
	defer func() {
		if cause := recover(); cause != nil {
			w.violate(panicked, "%v\n%s", cause, debug.Stack())
		}
	}()
	w.create()
	w.planStorm()
	w.settle()
	w.checkOwnerGoesOn()
	w.checkRecoveryEnds()
	if w.chance(50) {
		w.offload()
		w.settle()
	}
	w.after(1, &w.owner.process, w.owner.add) // in case it has slept through it all
	w.settle()
	w.checkReadable()
	return w
}

// settle runs until nothing is left to happen.
func (w *world) settle() {
	for events := 0; w.violation == nil && w.step(); events++ {
		if events == maxEvents {
			w.violate(stalled, "still busy after %d events", events)
		}
	}
}

func (w *world) join() {
	b := &bookie{process: process{name: "b" + strconv.Itoa(len(w.bookies))}, world: w}
	w.bookies = append(w.bookies, b)
	b.start()
}

func (w *world) bookie(name string) *bookie {
	i := slices.IndexFunc(w.bookies, func(b *bookie) bool { return b.name == name })
	if i < 0 {
		panic(fmt.Sprintf("there is no bookie %q", name))
	}
	return w.bookies[i]
}

func (w *world) running() (n int) {
	for _, b := range w.bookies {
		if b.up {
			n++
		}
	}
	return n
}

// looksWell is a broker's view of a bookie, which in the storm may be wrong either way.
func (w *world) looksWell(b *bookie) bool { return b.up != w.mishap(15) }

func (w *world) pick(e Ensemble, _ int, avoid []string) string {
	start := w.rng.IntN(len(w.bookies))
	for i := range w.bookies {
		b := w.bookies[(start+i)%len(w.bookies)]
		if !slices.Contains(e, b.name) && !slices.Contains(avoid, b.name) && w.looksWell(b) {
			return b.name
		}
	}
	return Vacant
}

// create starts from A bookies to E and three spares, and opens the ledger.
func (w *world) create() {
	q := w.quorum
	for range oneOf(&w.network, q.A, q.W, q.E, q.E, q.E+1, q.E+1, q.E+3) {
		w.join()
	}
	ensemble, writable := q.Reshape(make(Ensemble, q.E), nil, w.pick)
	if !writable {
		w.violate(stalled, "%d bookies make no ensemble", len(w.bookies))
	}
	if slices.Contains(ensemble, Vacant) {
		w.reach(vacantSeat)
	}
	w.owner = &owner{process: process{name: "owner"}, world: w}
	w.apply(&w.owner.process, record{state: open, fragments: Fragments{{Ensemble: ensemble}}})
	w.owner.record = w.etcd.record
	w.owner.machine = NewWriter(q, w.owner.record.fragments, -1)
}

// planStorm draws the weather, the workload and the faults. Each schedule has its own
// mix, since one kind of fault in plenty tends to hide the races that need another.
func (w *world) planStorm() {
	n := &w.network
	span := oneOf(n, patience, 2*patience, 5*patience)
	w.calmAt = span + oneOf(n, patience, 5*patience)
	w.lost, w.late, w.duplicate = oneOf(n, 0, 0, 3, 10), oneOf(n, 0, 5, 15, 30), oneOf(n, 0, 5)
	w.bulky, w.slowAdmissions = w.chance(10), oneOf(n, 0, 0, 0, 0, 0, 60)
	w.logf(&w.fate, "quorum %v; until %d, %d%% of messages are lost, %d%% late and %d%% doubled", w.quorum, w.calmAt, w.lost, w.late, w.duplicate)

	for range w.upTo(maxEntries - 2 - duelEntries) { // two more come after the storm
		w.after(w.upTo(span), &w.owner.process, w.owner.add)
	}
	if w.chance(15) {
		w.after(w.upTo(w.calmAt), &w.owner.process, w.owner.close)
	}
	recoveries := oneOf(n, 0, 0, 1, 2, 3)
	for range recoveries {
		w.after(w.upTo(span), &w.fate, w.takeOver)
	}
	for range oneOf(n, 0, 0, 1, 2, 4, 8) {
		w.after(w.upTo(span+patience-1), &w.fate, w.strike)
	}
	if recoveries == 0 && w.chance(70) {
		w.after(span, &w.fate, w.duel)
	}
	w.after(w.calmAt, &w.fate, func() {
		w.logf(&w.fate, "the storm is over")
		for _, b := range w.bookies {
			b.start()
		}
	})
}

// takeOver starts a recovery, whether or not the owner is dead.
func (w *world) takeOver() {
	r := w.startRecovery(w.rng.IntN(3), false)
	switch w.rng.IntN(8) {
	case 0:
		w.after(w.upTo(patience), &w.fate, func() { w.pause(&r.process) })
	case 1:
		w.after(w.upTo(patience), &w.fate, func() {
			w.logf(&r.process, "is killed")
			r.killed = true
		})
	case 2, 3:
		w.pause(&w.owner.process)
	}
}

// duel aims at the narrowest races: the owner's adds are lost or straggle in among the reads
// of recoveries, one bookie misses its fences, and one may forget its record in the thick of it.
func (w *world) duel() {
	if w.chance(70) { // or the owner seldom lasts long enough
		w.lost, w.late = 0, 0
	}
	for range w.upTo(duelEntries) {
		w.after(w.upTo(3*hop), &w.owner.process, w.owner.add)
	}
	w.straggler = oneOf(&w.network, w.owner.record.fragments.Last().Ensemble...)
	for range w.upTo(2) {
		w.startRecovery(2, false)
	}
	b := oneOf(&w.network, w.bookies...)
	if w.straggler != Vacant && w.chance(70) {
		b = w.bookie(w.straggler)
	}
	switch midway := patience/2 + w.upTo(patience/2-1); w.rng.IntN(4) {
	case 0:
		w.after(midway, &w.fate, func() {
			b.crash()
			b.start()
		})
	case 1:
		w.after(midway, &b.process, b.collect)
	}
}

func (w *world) strike() {
	b := oneOf(&w.network, w.bookies...)
	switch roll := w.rng.IntN(100); {
	case roll < 35:
		b.crash()
		w.after(w.upTo(oneOf(&w.network, hop, 3*patience)), &w.fate, b.start)
	case roll < 45:
		w.pause(&b.process)
	case roll < 52:
		w.pause(&w.owner.process)
	case roll < 67:
		b.corrupt(idSet(w.rng.Uint64() | w.rng.Uint64()))
	case roll < 75:
		b.loseIndex()
		b.start()
	case roll < 85:
		b.wipe()
		if w.chance(60) {
			w.join()
		}
	case roll < 92:
		w.join()
	default:
		w.after(1, &b.process, b.collect)
	}
}
