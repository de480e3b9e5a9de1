package quorum

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLostFenceAndLateAdd(t *testing.T) {
	s := newStage(t, Quorum{3, 3, 2}, 3)
	s.add("b0", "b1", "b2")
	s.add("b0") // entry 1 lacks one acknowledgement

	r := s.recover()
	r.fence("b0", "b1") // the fence to b2 is lost
	r.read("b1", "b2")  // b0, which has entry 1, is slow
	r.requireEnd(0)

	require.ErrorIs(t, s.deliver(1, "b2"), errFenced, "the read has fenced b2")
	require.EqualValues(t, 0, s.writer.LAC())
}

func TestLateAddThatBeatsTheReadIsKept(t *testing.T) {
	s := newStage(t, Quorum{3, 3, 2}, 3)
	s.add("b0", "b1", "b2")
	s.add("b0")

	r := s.recover()
	r.fence("b0", "b1")
	r.read("b1")
	require.NoError(t, s.deliver(1, "b2"))
	require.EqualValues(t, 1, s.writer.LAC())

	r.read("b2")
	r.drain()
	r.requireEnd(1)
}

func TestLostFenceWithTwoRecoveries(t *testing.T) {
	s := newStage(t, Quorum{3, 3, 2}, 3)
	s.add("b0", "b1", "b2")
	s.add("b0")

	first, second := s.recover(), s.recover()
	first.fence("b0", "b1") // both fences to b2 are lost
	second.fence("b0", "b1")
	first.read("b1", "b2")
	second.read("b0")
	second.drain()

	// They disagree, and either may win the close: entry 1 can no longer be
	// acknowledged, although the second's copies have put it on every bookie.
	first.requireEnd(0)
	second.requireEnd(1)
	require.ErrorIs(t, s.deliver(1, "b1"), errFenced)
	require.ErrorIs(t, s.deliver(1, "b2"), errFenced)
	require.EqualValues(t, 0, s.writer.LAC())
}

func TestLostFenceWithEmptyLastFragment(t *testing.T) {
	s := newStage(t, Quorum{3, 3, 2}, 4)
	s.add("b1", "b2")
	s.kill("b1")
	s.swap()
	s.add("b0") // b0 and b3 never had entry 0

	r := s.recover()
	r.fence("b0", "b3") // the fence to b2 is lost
	r.read("b3", "b2")
	require.Equal(t, Fragments{{0, Ensemble{"b0", "b1", "b2"}}, {1, Ensemble{"b0", "b3", "b2"}}}, r.requireEnd(0))

	require.ErrorIs(t, s.deliver(1, "b2"), errFenced)
	require.EqualValues(t, 0, s.writer.LAC())
}

func TestRecoveryStartsInTheLastFragment(t *testing.T) {
	s := newStage(t, Quorum{3, 3, 2}, 4)
	s.add("b1", "b2")
	s.kill("b1")
	s.swap()

	r := s.recover()
	r.fence("b0", "b3") // neither has heard of any entry
	require.ElementsMatch(t, []Read{{"b0", 1}, {"b3", 1}, {"b2", 1}}, r.owed.Reads)
	r.read("b0", "b3")
	r.requireEnd(0)
}

func TestFenceOutlivesRestartAndCollection(t *testing.T) {
	s := newStage(t, Quorum{3, 3, 2}, 3)
	s.add("b0", "b1", "b2")
	s.add()
	s.recover().run().requireEnd(0)

	s.bookie("b0").crash()
	s.bookie("b0").start()
	require.ErrorIs(t, s.deliver(1, "b0"), errFenced)

	s.etcd.record.state = closed
	s.offload()
	s.settle()
	require.True(t, s.bookie("b1").collected)
	require.ErrorIs(t, s.deliver(1, "b1"), errFenced)
}

func TestRecoveryFencesEveryWriteSet(t *testing.T) {
	r := newStage(t, Quorum{5, 3, 2}, 5).recover()
	r.fence("b0", "b1", "b2")
	require.Empty(t, r.owed.Reads, "b3 and b4 could still acknowledge an entry")
	r.fence("b3")
	require.ElementsMatch(t, []Read{{"b0", 0}, {"b1", 0}, {"b2", 0}}, r.owed.Reads)
}

// damagedAndSilent acknowledges entry 1 on b0 and b1, then damages b0's copy and stops b1.
func damagedAndSilent(t *testing.T) (*stage, *stagedAttempt) {
	s := newStage(t, Quorum{3, 3, 2}, 3)
	s.add("b0", "b1", "b2")
	s.add("b0", "b1")
	s.bookie("b0").corrupt(only(1))
	s.kill("b1")

	r := s.recover().run()
	r.requireStuck("no bookie has a good copy of entry 1, and fewer than 2 are sure that they never had one")
	return s, r
}

func TestDamagedCopyAndSilentBookie(t *testing.T) {
	s, _ := damagedAndSilent(t)
	s.bookie("b1").start()
	s.recover().run().requireEnd(1)
	require.Zero(t, s.bookie("b0").damaged, "the rewrite replaces the damaged copy")
}

func TestAcceptLossEndsAtTheDoubtfulEntry(t *testing.T) {
	_, r := damagedAndSilent(t)
	r.acceptLoss()
	r.requireEnd(0)
}

func TestAcceptLossKeepsWhatCanBeFound(t *testing.T) {
	s := newStage(t, Quorum{3, 3, 2}, 4)
	s.add("b0", "b1", "b2")
	s.add("b1", "b2")
	s.bookie("b0").wipe()
	s.bookie("b1").wipe()

	r := s.recover().run()
	r.requireStuck("fewer than 2 bookies of a write set could be fenced")
	r.acceptLoss() // the two wiped disks are enough to say absent, but b2 is heard first
	require.Subset(t, r.requireEnd(1).Last().Ensemble, []string{"b2", "b3"})
}

func TestAcceptLossStillNeedsACopies(t *testing.T) {
	s := newStage(t, Quorum{3, 3, 2}, 3)
	s.add("b0", "b1", "b2")
	s.bookie("b0").wipe()
	s.bookie("b1").wipe()

	r := s.recover().run()
	r.acceptLoss()
	r.requireStuck("fewer than 2 bookies took a copy of entry 0")
}

func TestRecoveryNarrowsButReadsAsMarked(t *testing.T) {
	s := newStage(t, Quorum{3, 2, 2}, 3)
	s.add("b0")
	s.add("b1", "b2")
	s.add("b2", "b0")
	s.kill("b1")

	require.Equal(t, Fragments{{0, Ensemble{"b0", "b2"}}}, s.recover().run().requireEnd(2))
	require.Equal(t, Fragments{{0, Ensemble{"b0", "b1", "b2"}}}, s.etcd.record.fragments, "the fragments as marked")
}

func TestRecoveryNeverAsksItsOwnSpare(t *testing.T) {
	s := newStage(t, Quorum{2, 2, 2}, 3)
	s.add()
	s.add("b0", "b1")
	require.NoError(t, s.deliver(0, "b0"))
	require.NoError(t, s.deliver(0, "b1"))
	s.kill("b1")

	// One answer of absent would end the ledger, and the spare could truthfully give it.
	require.Equal(t, Fragments{{0, Ensemble{"b0", "b2"}}}, s.recover().run().requireEnd(1))
	require.Nil(t, s.bookie("b2").standing, "the spare was fenced or read")
}
