package dispatch

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/batch"
)

func keyless(n int) []string { return make([]string, n) }

func TestJoinRefusesWhatTheTypeForbids(t *testing.T) {
	r := newRig(t, Settings{})
	first := r.join(Exclusive, "first", 1)
	_, err := r.Join(Applicant{Type: Exclusive}, r.now)
	require.ErrorContains(t, err, "exclusive to consumer first")
	r.Leave(first, false, r.now)
	r.join(Shared, "second", 1)
	_, err = r.Join(Applicant{Type: KeyShared}, r.now)
	require.ErrorContains(t, err, "it has shared consumers")
}

func TestSharedDealsRoundRobinAndSplitsALargeBatch(t *testing.T) {
	r := newRig(t, Settings{})
	a, b := r.join(Shared, "a", 100), r.join(Shared, "b", 100)
	for range 4 {
		r.publish(0, "")
	}
	require.Equal(t, []int64{1, 3}, r.got(a))
	require.Equal(t, []int64{0, 2}, r.got(b))
	r.publish(0, keyless(4)...)
	require.Equal(t, []int64{6, 7}, r.got(a))
	require.Equal(t, []int64{4, 5}, r.got(b))
	r.Leave(a, false, r.now)
	require.Equal(t, []int64{1, 3, 6, 7}, r.got(b))
}

func TestFailoverLetsTheActiveConsumerFinishForAWhile(t *testing.T) {
	r := newRig(t, Settings{Partition: 0, Partitions: 2})
	b := r.join(Failover, "b", 3)
	r.publish(0, keyless(5)...)
	require.Equal(t, []int64{0, 1, 2}, r.got(b))
	a := r.join(Failover, "a", 10)
	r.ack(1)
	require.Empty(t, r.got(a))
	require.False(t, r.Standby(b))
	r.wait(handoverTime)
	require.Equal(t, []int64{0, 2, 3, 4}, r.got(a))
	require.True(t, r.Standby(b))
}

// keyOf returns a key that now belongs to a consumer, and is none of those given.
func (r *rig) keyOf(c *Consumer, not ...string) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("key", i); r.Dispatcher.keys.owner(0, batch.KeyHash(key)) == c && !slices.Contains(not, key) {
			return key
		}
	}
}

func TestOnlyAKeyThatMovedAndIsHeldWaits(t *testing.T) {
	r := newRig(t, Settings{})
	a, b := r.join(KeyShared, "a", 1<<20), r.join(KeyShared, "b", 0)
	stays, held := r.keyOf(a), r.keyOf(b)
	free := r.keyOf(b, held)
	r.Leave(b, false, r.now)
	r.publish(0, held)
	require.Equal(t, []int64{0}, r.got(a))

	b = r.join(KeyShared, "b", 1<<20)
	var waiting []int64
	for range 1000 {
		first := r.end()
		r.publish(0, stays, held, free)
		require.Equal(t, []int64{first}, r.got(a))
		require.Equal(t, []int64{first + 2}, r.got(b))
		r.ack(first, first+2)
		waiting = append(waiting, first+1)
	}
	require.Equal(t, flightSize+messageSize, r.Size(), "waiting messages have no record")
	require.Equal(t, []Holding{{Consumer: a, Offset: 0, Since: time.Unix(1000, 2)}}, r.WaitingKeys())
	r.ack(0)
	require.Equal(t, waiting, r.got(b))
}

func TestKeysAreSharedEvenlyAndMoveOnlyToANewcomer(t *testing.T) {
	r := newRig(t, Settings{})
	r.join(KeyShared, "0", 1)
	for n := 2; n <= 9; n++ {
		before := slices.Clone(r.Dispatcher.keys.slots)
		c := r.join(KeyShared, fmt.Sprint(n), 1)
		for slot, owner := range r.Dispatcher.keys.slots {
			require.True(t, owner == c || owner == before[slot])
		}
		for _, other := range r.Consumers() {
			require.InDelta(t, keySlots/n, other.slots, 1)
		}
	}
}

func TestMessageThatCrashesItsWorkersDiesAlone(t *testing.T) {
	for _, kind := range []Type{Exclusive, Shared, KeyShared} {
		const poison, limit = 1, 3
		r := newRig(t, Settings{MaxDeliveries: limit})
		r.publish(0, keyless(5)...)
		crashes := 0
		for c := r.join(kind, "worker", 100); r.cursor.Acked().Floor() < r.end() && !r.HasDoomed(); {
			got := r.got(c)
			if !slices.Contains(got, poison) {
				require.NotEmpty(t, got)
				r.ack(got...)
				continue
			}
			crashes++
			r.Leave(c, true, r.now)
			c = r.join(kind, "worker", 100)
		}
		require.Equal(t, limit, crashes)
		require.Equal(t, []int64{poison}, r.bury())
	}
}

func TestCrashOnAnotherMessageSparesASuspectThatWasNotTaken(t *testing.T) {
	r := newRig(t, Settings{MaxDeliveries: 2})
	r.reporting = true
	r.publish(0, "")
	for range 5 {
		c := r.join(Shared, "worker", 10)
		require.Equal(t, []int64{0}, r.got(c))
		r.Leave(c, true, r.now)
	}
	require.Empty(t, r.bury())
	c := r.join(Shared, "worker", 10)
	r.run()
	r.take(c, 1)
	r.Leave(c, true, r.now)
	require.Equal(t, []int64{0}, r.bury())
}

func TestHeldMessagesDoNotKeepTrialsOrOtherMessagesBack(t *testing.T) {
	r := newRig(t, Settings{MaxDeliveries: 2})
	holder := r.join(Shared, "holder", 1)
	r.publish(0, "")
	require.Equal(t, []int64{0}, r.got(holder))
	crasher := r.join(Shared, "crasher", 10)
	r.publish(0, "", "")
	require.Len(t, r.got(crasher), 2)
	r.Leave(crasher, true, r.now)
	r.publish(0, "")
	r.grant(holder, 10)
	require.Equal(t, []int64{1}, r.got(holder))
	r.wait(trialTime)
	require.Equal(t, []int64{2}, r.got(holder))
	r.ack(2)
	require.Equal(t, []int64{3}, r.got(holder))
}

func TestAckTimeoutCountsOnlyAgainstWhatWasTaken(t *testing.T) {
	r := newRig(t, Settings{AckTimeout: time.Second, MaxDeliveries: 1})
	r.reporting = true
	c := r.join(Shared, "slow", 10)
	r.publish(0, "", "")
	r.publish(0, "", "", "")
	r.publish(0, "")
	require.Len(t, r.got(c), 6)
	r.wait(900 * time.Millisecond)
	r.take(c, 0) // from another partition
	for offset := range int64(3) {
		r.wait(900 * time.Millisecond)
		r.take(c, 1)
		r.ack(offset)
	}
	require.Empty(t, r.got(c))

	// It takes one more, and hangs. That one has failed; the rest were never tried.
	r.take(c, 1)
	r.wait(time.Hour)
	require.Equal(t, []int64{3}, r.bury())
	require.Empty(t, r.got(c))
	r.onDeliver = func(_ *Consumer, _ int64, redeliveries int) { require.Zero(t, redeliveries) }
	require.Equal(t, []int64{4, 5}, r.got(r.join(Shared, "other", 10)))
}

func TestConsumerThatReportsNothingKeepsGettingWhatTimesOut(t *testing.T) {
	r := newRig(t, Settings{AckTimeout: time.Second})
	c := r.join(Shared, "c", 10)
	r.publish(0, "")
	for range 3 {
		require.Equal(t, []int64{0}, r.got(c))
		r.wait(time.Second)
	}
}

func TestMoreRetriesThanALaneRemembersAllCome(t *testing.T) {
	r := newRig(t, Settings{RetryDelay: time.Second})
	c := r.join(Shared, "c", 1<<20)
	for range 2 * maxHints {
		r.publish(0, "")
	}
	first := r.got(c)
	for _, offset := range first {
		r.nack(c, offset)
	}
	r.wait(time.Second)
	require.Equal(t, first, r.got(c))
}

func TestClaimsAndAcksUnderPressureStallNothing(t *testing.T) {
	r := newRig(t, Settings{RetryDelay: time.Minute})
	c := r.join(Shared, "c", 0)
	for i := range leanParcels + 1 {
		r.publish(0, "")
		r.Claim(c, &r.log[i], []uint32{0}, r.now)
		r.nack(c, int64(i))
		r.wait(time.Millisecond)
	}
	r.SetPressure(HalfSpent)
	r.grant(c, 1000)
	r.publish(0, "")
	r.wait(time.Minute - (leanParcels+1)*time.Millisecond)
	require.Equal(t, []int64{0}, r.got(c))
	r.ack(5)
	r.Tidy()
	require.Equal(t, []int64{leanParcels + 1}, r.got(c))
}

func TestStandbyCannotClaimFromABusyConsumer(t *testing.T) {
	r := newRig(t, Settings{Partitions: 2})
	r.publish(0, "", "")
	active := r.join(Failover, "b", 1)
	require.Equal(t, []int64{0}, r.got(active))
	standby := r.join(Failover, "c", 0)
	r.Claim(standby, &r.log[0], []uint32{1}, r.now)
	require.Zero(t, r.Unacked(standby))

	// A handover that is due while a consumer is expected waits for that, without spinning.
	next := r.join(Failover, "a", 10)
	r.wait(handoverTime / 2)
	r.Expect(r.now)
	r.wait(gatherTime)
	require.Equal(t, []int64{0, 1}, r.got(next))
}

func TestSharedConsumerStopsAtItsLimitAndAnExclusiveOneDoesNot(t *testing.T) {
	for kind, want := range map[Type]int{Shared: MaxUnacked, Exclusive: 2 * MaxUnacked} {
		r := newRig(t, Settings{})
		c := r.join(kind, "hoarder", 1<<20)
		for range 2 * MaxUnacked / 1000 {
			r.publish(0, keyless(1000)...)
		}
		require.Len(t, r.got(c), want)
		require.EqualValues(t, want, r.Unacked(c))
		require.LessOrEqual(t, r.Size(), MaxUnacked/1000*(flightSize+1000*messageSize))
		r.nack(c, 7)
		r.nack(c, 7)
		require.Equal(t, []int64{7}, r.got(c))
		r.ack(3)
		r.Leave(c, false, r.now)
		require.Equal(t, []int64{0, 1, 2, 4}, r.got(r.join(kind, "next", 4))[:4])
	}
}

func TestPressureBoundsWhatIsKeptAndStopsNothingForGood(t *testing.T) {
	r := newRig(t, Settings{})
	r.SetPressure(FullySpent)
	c := r.join(Shared, "c", 1<<20)
	for range 3 * leanParcels {
		r.publish(time.Minute, "")
	}
	require.Empty(t, r.got(c))
	require.Equal(t, Parked{Messages: leanParcels, FirstDue: r.now.Add(time.Minute), Full: true}, r.Parked())
	r.wait(time.Minute)
	for range 3 * leanParcels / leanFlights {
		got := r.got(c)
		require.Len(t, got, leanFlights)
		r.ack(got...)
	}
	require.Equal(t, r.end(), r.cursor.Acked().Floor())
}

func TestNewOwnerWaitsForTheConsumersOfTheLastAndTheirClaims(t *testing.T) {
	for _, returns := range []bool{true, false} {
		r := newRig(t, Settings{})
		r.publish(0, "k", "k")
		a, err := r.Join(Applicant{Type: KeyShared, Peers: 2}, r.now)
		require.NoError(t, err)
		r.grant(a, 10)
		require.Empty(t, r.got(a))
		if !returns {
			r.wait(gatherTime)
			require.Equal(t, []int64{0, 1}, r.got(a))
			continue
		}
		r.Leave(r.join(KeyShared, "a newcomer is not one of them", 10), false, r.now)
		require.Empty(t, r.got(a))
		b, err := r.Join(Applicant{Type: KeyShared, Peers: 2}, r.now)
		require.NoError(t, err)
		owner, holder := a, b
		if r.Dispatcher.keys.owner(0, batch.KeyHash("k")) == b {
			owner, holder = b, a
		}
		r.Claim(holder, &r.log[0], []uint32{0}, r.now)
		r.grant(b, 10)
		require.Empty(t, slices.Concat(r.got(a), r.got(b)))
		r.ack(0)
		require.Equal(t, []int64{1}, r.got(owner))
	}
}

func TestOutboxOfAStalledSocketIsBounded(t *testing.T) {
	r := newRig(t, Settings{})
	stalled := r.join(Shared, "stalled", 1<<20)
	for range 1000 {
		r.publish(0, "")
	}
	r.Offer(stalled.Lane, r.log, r.now)
	require.Equal(t, NotReading, r.Hindrance(stalled))
	require.InDelta(t, leanOutboxBytes, stalled.outboxSize, 200)
	// What never left the outbox does not count as delivered.
	r.Leave(stalled, true, r.now)
	require.Zero(t, r.Size())
}
