package quorum

import (
	"math"
	"math/bits"

	"github.com/varve/varve/internal/entry"
)

// idSet is a set of entry ids.
type idSet uint64

func only(id int64) idSet         { return 1 << id }
func (s idSet) has(id int64) bool { return s&only(id) != 0 }
func (s idSet) highest() int64    { return int64(bits.Len64(uint64(s))) - 1 }

// bookie models one disk, and the process that serves it.
type bookie struct {
	process
	world *world
	up    bool
	boots int

	// Lost in a crash.
	standing *standing
	cache    idSet

	// On the disk.
	synced  idSet
	damaged idSet // copies with a bad checksum
	unsure  bool  // it may have lost entries, and cannot tell which

	// Known to the checks alone.
	everSynced               idSet
	harmed, wiped, collected bool
}

// standing is a bookie's record of the ledger in memory.
type standing struct{ admitted, fenced bool }

func (b *bookie) remember() *standing {
	if b.standing == nil {
		b.standing = &standing{}
	}
	return b.standing
}

func (b *bookie) held() idSet { return b.cache | b.synced&^b.damaged }

// serving returns a server for the network that refuses requests while the bookie is down.
func serving[T any](b *bookie, serve func(reply func(T, error))) func(reply func(T, error)) {
	return func(reply func(T, error)) {
		if !b.up {
			var none T
			reply(none, errRefused)
			return
		}
		serve(reply)
	}
}

// add takes an ordinary add. Admission is three steps, and anything may happen between them.
func (b *bookie) add(id int64, reply func(int64, error)) {
	w := b.world
	if b.collected {
		w.reach(addAfterCollection)
	}
	s, boots := b.remember(), b.boots
	if s.admitted || s.fenced || w.flaw == admitsCollectedLedger && b.collected {
		b.insert(id, reply)
		return
	}
	decide := func(r record, err error) {
		switch {
		case b.boots != boots:
		case err == nil && r.state != open:
			reply(id, errFenced)
		case err != nil || !r.names(b.name):
			reply(id, errRefused)
		case b.standing != s && w.flaw != admitsOnStaleRead:
			w.reach(collectedDuringAdmission)
			reply(id, errRefused)
		default:
			if b.remember().fenced {
				w.reach(fencedDuringAdmission)
			} else {
				w.logf(&b.process, "admits the ledger")
				b.standing.admitted = true
			}
			b.insert(id, reply)
		}
	}
	w.get(&b.process, func(r record, err error) {
		if w.mishap(w.slowAdmissions) {
			w.after(w.upTo(age), &b.process, func() { decide(r, err) })
		} else {
			decide(r, err)
		}
	})
}

// insert checks the fence and fills the write cache in one step.
func (b *bookie) insert(id int64, reply func(int64, error)) {
	if b.standing.fenced {
		reply(id, errFenced)
		return
	}
	b.store(id, reply)
}

// store answers once the entry is synced. Recovery's copies come straight here.
func (b *bookie) store(id int64, reply func(int64, error)) {
	w, boots := b.world, b.boots
	w.logf(&b.process, "caches entry %d", id)
	b.cache |= only(id)
	w.after(w.delay(), &b.process, func() {
		if b.boots == boots {
			w.logf(&b.process, "syncs entry %d", id)
			b.sync(only(id))
			reply(id, nil)
		}
	})
}

func (b *bookie) sync(ids idSet) {
	b.everSynced |= ids
	ids &= b.cache // the others were collected meanwhile
	b.synced |= ids
	b.damaged &^= ids
	b.cache &^= ids
}

// fence returns the LAC that the highest entry carries.
func (b *bookie) fence() int64 {
	b.world.logf(&b.process, "is fenced")
	b.remember().fenced = true
	if b.held() == 0 {
		return -1
	}
	return b.world.entries[b.held().highest()].LAC()
}

// read answers with up to limit entries. A damaged copy gets an answer to itself,
// so that it casts no doubt on the ids around it.
func (b *bookie) read(first int64, limit int) Answer {
	a := Answer{First: first, Through: math.MaxInt64, RestAbsent: !b.unsure}
	for id := first; id <= (b.cache | b.synced).highest(); id++ {
		switch {
		case len(a.Entries) == limit:
			a.Through = id - 1
			return a
		case b.held().has(id):
			a.Entries = append(a.Entries, b.world.entries[id])
		case b.damaged.has(id) && id == first:
			return Answer{First: id, Through: id}
		case b.damaged.has(id):
			a.Through = id - 1
			return a
		}
	}
	return a
}

func (b *bookie) recoveryRead(first int64, limit int) Answer {
	if b.world.flaw != readsDoNotFence {
		b.remember().fenced = true
	}
	a := b.read(first, limit)
	b.world.logf(&b.process, "is read from entry %d: has %v, rest absent: %t", first, ids(a.Entries), a.RestAbsent)
	return a
}

func ids(entries []entry.Entry) (ids []int64) {
	for _, e := range entries {
		ids = append(ids, e.ID())
	}
	return ids
}

// collect forgets the fence of a ledger that is no longer open, and drops its entries if it is deleted, or
// closed without this bookie. Until the close they are kept: a swap or a recovery may be about to name the bookie.
func (b *bookie) collect() {
	if !b.up {
		return
	}
	boots := b.boots
	b.world.get(&b.process, func(r record, err error) {
		if err != nil || b.boots != boots || r.state == open {
			return
		}
		b.world.logf(&b.process, "forgets its record")
		b.standing = nil
		if r.final() && !r.names(b.name) {
			b.world.logf(&b.process, "collects the ledger")
			b.cache, b.synced, b.damaged, b.unsure, b.collected = 0, 0, 0, false, true
		}
	})
}

// crash keeps any part of what was not yet synced.
func (b *bookie) crash() {
	w := b.world
	w.logf(&b.process, "crashes")
	if b.cache != 0 {
		w.reach(crashBeforeSync)
	}
	if b.standing != nil && b.standing.fenced {
		w.reach(fenceForgotten)
	}
	b.sync(b.cache & idSet(w.rng.Uint64()))
	b.up, b.standing, b.cache = false, nil, 0
	b.boots++
}

func (b *bookie) start() {
	if b.up || b.wiped {
		return
	}
	b.world.logf(&b.process, "starts")
	b.up = true
	if b.world.flaw == replayAdmits && b.synced != 0 {
		b.remember().admitted = true
	}
}

func (b *bookie) corrupt(ids idSet) {
	b.world.logf(&b.process, "has its entries %b damaged", b.synced&ids)
	b.damaged |= b.synced & ids
	b.harmed = true
}

// loseIndex is damage that the bookie finds as it starts.
func (b *bookie) loseIndex() {
	b.crash()
	b.world.logf(&b.process, "loses part of its index")
	b.synced &= idSet(b.world.rng.Uint64())
	b.damaged &= b.synced
	b.unsure, b.harmed = true, true
}

// wipe ends the bookie. Whatever runs at its address later has another id, and refuses its requests.
func (b *bookie) wipe() {
	b.crash()
	b.world.logf(&b.process, "is wiped")
	b.synced, b.damaged, b.harmed, b.wiped = 0, 0, true, true
}
