package subscription

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/test/internal/rig"
)

func TestAcknowledgements(t *testing.T) {
	onOneBroker(t, map[string]func(*topic){
		"within-a-batch": ackWithinABatch,
		"cumulative":     ackCumulatively,
		"negative":       nackWaitsForTheRetryDelay,
		"time-out":       ackTimeOut,
		"delay":          delayedDelivery,
		"seek":           seekWithAConsumerAttached,
		"skip":           skipTheOldest,
	})
}

var allTypes = []client.SubscriptionType{client.Exclusive, client.Failover, client.Shared, client.KeyShared}

func ackWithinABatch(t *topic) {
	for _, kind := range allTypes {
		t := t.sibling(kind.String())
		t.produceBatch(numbers(0, 10))
		c := t.attach(kind, "")
		for _, d := range t.take(c, 10) {
			if slices.Contains([]int{0, 3, 4, 9}, d.ID.Index) {
				require.NoError(t, c.Ack(d))
			}
		}
		require.NoError(t, c.Close(t.Context()))
		t.requireRest([]string{"1", "2", "5", "6", "7", "8"})
	}
}

func ackCumulatively(t *topic) {
	for n := 0; n < 30; n += 10 {
		t.produceBatch(numbers(n, n+10))
	}
	shared := t.attach(client.Shared, "")
	require.ErrorIs(t, shared.AckThrough(t.take(shared, 20)[19]), client.ErrInvalid)
	require.NoError(t, shared.Close(t.Context()))

	c := t.attach(client.Exclusive, "")
	taken := t.take(c, 30)
	require.NoError(t, c.Ack(taken[29]))
	require.NoError(t, c.AckThrough(taken[14]))
	require.NoError(t, c.Close(t.Context()))
	t.requireRest(numbers(15, 29))
}

func nackWaitsForTheRetryDelay(t *topic) {
	const delay = 200 * time.Millisecond
	for _, kind := range allTypes {
		t := t.sibling(kind.String())
		t.subscribe("--retry-delay", delay.String())
		t.produceBatch(numbers(0, 3))
		c := t.attach(kind, "")
		taken := t.take(c, 3)
		t.ack(c, taken[0], taken[2])
		began := time.Now()
		require.NoError(t, c.Nack(taken[1]))
		again := t.take(c, 1)[0]
		require.GreaterOrEqual(t, time.Since(began), delay, kind)
		require.Equal(t, taken[1].StoredMessage, again.StoredMessage)
		require.Equal(t, []int{0, 1}, []int{taken[1].Redeliveries, again.Redeliveries}, kind)
		t.ack(c, again)
		require.Zero(t, t.progress().Backlog)
	}
}

func ackTimeOut(t *topic) {
	const timeout = 300 * time.Millisecond
	for _, kind := range allTypes {
		t := t.sibling(kind.String())
		t.subscribe("--ack-timeout", timeout.String())
		t.produceBatch([]string{"forgotten"})
		began := time.Now()
		c := t.attach(kind, "")
		twice := t.take(c, 2)
		require.GreaterOrEqual(t, time.Since(began), timeout, kind)
		require.Equal(t, twice[0].ID, twice[1].ID)
		for tries := 0; twice[1].Redeliveries == 0 && tries < 10; tries++ { // one that timed out in the queue was never reached
			twice[1] = t.take(c, 1)[0]
		}
		require.Equal(t, 1, twice[1].Redeliveries, kind)
		t.ack(c, twice[1])
		require.Zero(t, t.progress().Backlog)
	}
}

func delayedDelivery(t *topic) {
	const delay = 500 * time.Millisecond
	for _, kind := range []client.SubscriptionType{client.Shared, client.KeyShared} {
		t := t.sibling(kind.String())
		c := t.attach(kind, "")
		t.produce([]string{"tomorrow"}, "--delay", "1d")
		t.produce([]string{"now"})
		t.produce([]string{"soon"}, "--delay", delay.String())
		taken := t.take(c, 2)
		require.Equal(t, []string{"now", "soon"}, valuesOf(taken))
		require.GreaterOrEqual(t, time.Since(taken[1].Time), delay-time.Millisecond)
		t.ack(c, taken...)
		require.Equal(t, 1, t.progress().Delayed)
		require.NotEmpty(t, t.why("delay"))

		require.NoError(t, c.Close(t.Context()))
		t.requireRest([]string{"tomorrow"}) // an exclusive consumer does not wait
	}
}

func seekWithAConsumerAttached(t *topic) {
	for _, kind := range []string{"exclusive", "shared"} {
		t := t.sibling(kind)
		t.produceBatch(numbers(0, 10))
		t.do("topic roll")
		t.produceBatch(numbers(10, 20))
		stored := rig.JSON[message](t.cli, t.args("read")...)
		worker, seen := t.worker("--type", kind), 0
		expect := func(want []string) {
			t.Helper()
			require.ElementsMatch(t, want, printed(worker, seen+len(want))[seen:], kind)
			seen += len(want)
			t.awaitBacklog(0)
		}
		expect(numbers(0, 20))
		t.do("subscription seek", sub, "--to", stored[7].ID)
		expect(numbers(7, 20))
		t.do("subscription seek", sub, "--to", stored[10].Time.Format(time.RFC3339Nano))
		expect(numbers(10, 20))
		t.do("subscription seek", sub, "--to", "1h")
		expect(numbers(0, 20))
		worker.Stop()

		t.do("subscription seek", sub, "--to", "earliest")
		t.do("subscription seek", sub, "--to", stored[15].ID)
		require.Equal(t, 5, t.progress().Backlog)
		t.do("subscription seek", sub, "--to", "latest")
		t.produce([]string{"new"})
		t.requireRest([]string{"new"})
	}
}

func skipTheOldest(t *topic) {
	skip := func(flags ...string) int {
		return rig.Object[struct{ Skipped int }](t.cli, t.args("subscription skip", append(flags, sub)...)...).Skipped
	}
	t.produceBatch(numbers(0, 10))
	t.produceBatch(numbers(10, 20))
	c := t.attach(client.Exclusive, "")
	t.ack(c, t.take(c, 5)[2:]...)
	require.NoError(t, c.Close(t.Context()))

	require.Equal(t, 9, skip("--count", "9", "--dry-run"))
	require.Equal(t, 9, skip("--count", "9"))
	require.Equal(t, numbers(12, 14), t.consume(2))
	require.Equal(t, 6, skip("--count", "100", "--dry-run"))
	require.Equal(t, 6, skip("--all"))
	require.Zero(t, skip("--count", "100"))
	t.produce([]string{"new"})
	t.requireRest([]string{"new"})
}
