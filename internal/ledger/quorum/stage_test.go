package quorum

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/entry"
)

// stage lets a test play one race by hand among the simulator's bookies. Work waits
// until the test delivers it, so a message that is never mentioned is lost.
type stage struct {
	*world
	t      *testing.T
	writer *Writer
	unsent []Send
}

// newStage opens a ledger on the first E of the bookies b0, b1 and so on.
func newStage(t *testing.T, q Quorum, bookies int) *stage {
	s := &stage{world: newWorld(1, q, bookies), t: t}
	var ensemble Ensemble
	for _, b := range s.bookies[:q.E] {
		ensemble = append(ensemble, b.name)
	}
	s.etcd.record = record{state: open, fragments: Fragments{{Ensemble: ensemble}}}
	s.writer = NewWriter(q, s.etcd.record.fragments, -1)
	return s
}

// add gives the writer its next entry, and delivers it to the bookies named.
func (s *stage) add(to ...string) {
	s.t.Helper()
	e := entry.New(entry.Header{ID: int64(len(s.entries)), LAC: s.writer.LAC()}, nil, nil)
	s.entries = append(s.entries, e)
	s.writer.Add(e)
	for _, bookie := range to {
		require.NoError(s.t, s.deliver(e.ID(), bookie))
	}
}

// waiting returns the bookies to which an entry is on its way.
func (s *stage) waiting(id int64) (bookies []string) {
	s.unsent = append(s.unsent, s.writer.Sends()...)
	for _, send := range s.unsent {
		if send.Entry.ID() == id {
			bookies = append(bookies, send.To)
		}
	}
	return bookies
}

// deliver lets an add arrive, and its answer come back.
func (s *stage) deliver(id int64, bookie string) (answer error) {
	s.t.Helper()
	require.Contains(s.t, s.waiting(id), bookie, "entry %d was not sent there", id)
	s.unsent = slices.DeleteFunc(s.unsent, func(send Send) bool { return send.To == bookie && send.Entry.ID() == id })
	answer = errTimeout
	s.bookie(bookie).add(id, func(_ int64, err error) { answer = err })
	s.settle()
	if answer == nil {
		s.writer.Synced(bookie, id)
	}
	return answer
}

// kill stops a bookie, and lets the writer find out.
func (s *stage) kill(bookie string) {
	s.bookie(bookie).crash()
	s.unsent = slices.DeleteFunc(append(s.unsent, s.writer.Sends()...), func(send Send) bool { return send.To == bookie })
	s.writer.Down(bookie)
}

func (s *stage) beginSwap() {
	s.t.Helper()
	fragments, ok := s.writer.BeginSwap(s.pick)
	require.True(s.t, ok, "the writer found no better ensemble")
	s.etcd.record.fragments = fragments
}

func (s *stage) swap() {
	s.t.Helper()
	s.beginSwap()
	s.writer.EndSwap()
}

// stagedAttempt is a Recovery, and the work that it is waiting for.
type stagedAttempt struct {
	*Recovery
	stage *stage
	owed  Work
}

func (s *stage) recover() *stagedAttempt {
	s.etcd.record.state = inRecovery
	a := &stagedAttempt{Recovery: NewRecovery(s.quorum, s.etcd.record.fragments, s.pick), stage: s}
	a.step()
	return a
}

func (a *stagedAttempt) step() {
	work := a.Step()
	a.owed.Fences = append(a.owed.Fences, work.Fences...)
	a.owed.Reads = append(a.owed.Reads, work.Reads...)
	a.owed.Copies = append(a.owed.Copies, work.Copies...)
}

// fence delivers the fences to the bookies named. Like read and copy, it fails where a bookie is down.
func (a *stagedAttempt) fence(bookies ...string) {
	a.stage.t.Helper()
	for _, name := range bookies {
		require.Contains(a.stage.t, a.owed.Fences, name, "no fence was sent there")
		a.owed.Fences = without(a.owed.Fences, name)
		if b := a.stage.bookie(name); b.up {
			a.Fenced(name, b.fence())
		} else {
			a.Failed(name)
		}
		a.step()
	}
}

func (a *stagedAttempt) read(bookies ...string) {
	a.stage.t.Helper()
	for _, name := range bookies {
		i := slices.IndexFunc(a.owed.Reads, func(r Read) bool { return r.From == name })
		require.GreaterOrEqual(a.stage.t, i, 0, "no read was sent to %s", name)
		first := a.owed.Reads[i].First
		a.owed.Reads = slices.Delete(a.owed.Reads, i, i+1)
		if b := a.stage.bookie(name); b.up {
			a.Answered(name, b.recoveryRead(first, maxEntries))
		} else {
			a.Failed(name)
		}
		a.step()
	}
}

func (a *stagedAttempt) copy() {
	send := a.owed.Copies[0]
	a.owed.Copies = a.owed.Copies[1:]
	if b := a.stage.bookie(send.To); b.up {
		b.store(send.Entry.ID(), func(id int64, _ error) { a.Copied(send.To, id) })
		a.stage.settle()
	} else {
		a.CopyFailed(send.To)
	}
	a.step()
}

// drain delivers reads and copies until there are no more.
func (a *stagedAttempt) drain() {
	a.stage.t.Helper()
	for len(a.owed.Reads)+len(a.owed.Copies) > 0 {
		if len(a.owed.Reads) > 0 {
			a.read(a.owed.Reads[0].From)
		} else {
			a.copy()
		}
	}
}

// run delivers all work.
func (a *stagedAttempt) run() *stagedAttempt {
	a.stage.t.Helper()
	a.fence(slices.Clone(a.owed.Fences)...)
	a.drain()
	return a
}

func (a *stagedAttempt) acceptLoss() {
	a.AcceptLoss()
	a.step()
	a.drain()
}

// requireEnd wants the attempt to be done, with each entry on A bookies, and returns its fragments.
func (a *stagedAttempt) requireEnd(want int64) Fragments {
	s := a.stage
	s.t.Helper()
	last, fragments, done := a.Done()
	require.True(s.t, done, a.Obstacle())
	require.Equal(s.t, want, last, "the last entry")
	for id := range last + 1 {
		set := fragments[fragments.Index(id)].Ensemble.WriteSet(id, s.quorum.W)
		copies := count(set, func(b string) bool { return b != Vacant && s.bookie(b).everSynced.has(id) })
		require.GreaterOrEqual(s.t, copies, s.quorum.A, "copies of entry %d", id)
	}
	return fragments
}

func (a *stagedAttempt) requireStuck(obstacle string) {
	t := a.stage.t
	t.Helper()
	_, _, done := a.Done()
	require.False(t, done)
	require.Empty(t, a.owed.Fences, "fences owed")
	require.Zero(t, len(a.owed.Reads)+len(a.owed.Copies), "reads and copies owed")
	require.Equal(t, obstacle, a.Obstacle())
}
