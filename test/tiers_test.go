package test

import (
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

func TestALogFileGoesThroughAllThreeTiers(t *testing.T) {
	t.Parallel()
	const count = 60_000
	log := packageLog(1, count)
	server := rig.Standalone(t)
	cli := server.CLI()
	cli.OK("policy", "set", "--default", "--roll-size", "1MiB")

	ids := cli.Feed("first\n").OK("produce", "logs", "--print-ids")
	follower := cli.Start("read", "logs", "--follow")
	follower.AwaitLines(1)
	before := statsOf(cli, "logs").Reads
	ids += cli.OK("produce", "logs", writeFile(t, "dpkg.log", log), "--print-ids")
	log = "first\n" + log
	follower.AwaitLines(count + 1)
	follower.Signal(syscall.SIGINT)
	followed := follower.Wait()
	require.Zero(t, followed.Code)
	require.Empty(t, followed.Stderr)
	requireSame(t, log, followed.Stdout)
	tailing := statsOf(cli, "logs")
	require.Equal(t, count+1, tailing.Messages)
	require.Greater(t, tailing.Reads.Cache, before.Cache)
	require.Equal(t, tierReads{Cache: tailing.Reads.Cache, Bookie: before.Bookie}, tailing.Reads, "a tailing read touches no disk")

	server.Crash()
	requireTopic(cli, "logs", log, ids)
	require.Positive(t, statsOf(cli, "logs").Reads.Bookie)

	moveToStore(cli, "logs", "default")
	require.Greater(t, len(ledgersOf(cli, "logs")), 2)
	server.Crash()
	requireSame(t, log, cli.OK("read", "logs"))
	requireTopic(cli, "logs", log, ids)
	cold := statsOf(cli, "logs")
	require.Equal(t, count+1, cold.Messages)
	require.Positive(t, cold.Reads.Store)
	require.Zero(t, cold.Reads.Bookie)
}

func TestOneReadCrossesAllThreeTiers(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	cli := server.CLI()
	cold, warm, hot := packageLog(1, 500), packageLog(2, 500), packageLog(3, 500)
	ids := cli.Feed(cold).OK("produce", "t", "--print-ids")
	moveToStore(cli, "t", "default")
	cli.OK("offload", "policy", "set", "t", "--after-age", "1d")
	ids += cli.Feed(warm).OK("produce", "t", "--print-ids", "--compression", "lz4")
	server.Crash()
	ids += cli.Feed(hot).OK("produce", "t", "--print-ids", "--compression", "zstd")

	requireTopic(cli, "t", cold+warm+hot, ids)
	reads := statsOf(cli, "t").Reads
	require.True(t, reads.Cache > 0 && reads.Bookie > 0 && reads.Store > 0, "%+v", reads)
}

func TestReadsByIDAndTimeInEachTier(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	cli := server.CLI()
	cli.OK("policy", "set", "--default", "--roll-entries", "3")
	produceInSteps(t, cli, "t", 10, 20)
	all := rig.JSON[message](cli, "read", "t")
	require.Len(t, all, 200)

	requirePositions(t, cli, "t", all)
	require.Positive(t, statsOf(cli, "t").Reads.Cache)

	server.Crash()
	requirePositions(t, cli, "t", all)
	require.Positive(t, statsOf(cli, "t").Reads.Bookie)

	moveToStore(cli, "t", "default")
	server.Crash()
	requirePositions(t, cli, "t", all)
	require.Positive(t, statsOf(cli, "t").Reads.Store)
}

// produceInSteps waits for each step's ids before the next, so that no entry spans two.
func produceInSteps(t *testing.T, cli rig.CLI, topic string, steps, linesEach int) {
	t.Helper()
	producer, stdin := cli.StartPiped("produce", topic, "--print-ids")
	for step := range steps {
		_, err := io.WriteString(stdin, packageLog(uint64(step), linesEach))
		require.NoError(t, err)
		producer.AwaitLines((step + 1) * linesEach)
	}
	require.NoError(t, stdin.Close())
	require.Zero(t, producer.Wait().Code)
}

func requirePositions(t *testing.T, cli rig.CLI, topic string, all []message) {
	t.Helper()
	read := func(flags ...string) []message {
		return rig.JSON[message](cli, append([]string{"read", topic}, flags...)...)
	}
	from, until := all[67], all[153]
	require.Equal(t, all[67:154], read("--from", from.ID, "--until", until.ID))
	require.Equal(t, all[153:156], read("--from", until.ID, "--count", "3"))
	require.Equal(t, all[199:], read("--from", all[199].ID))

	for _, margin := range []time.Duration{0, time.Nanosecond} {
		first, last := from.Time.Add(margin), until.Time.Add(-margin)
		var want []message
		for _, m := range all {
			if !m.Time.Before(first) && !m.Time.After(last) {
				want = append(want, m)
			}
		}
		require.NotEmpty(t, want)
		require.Equal(t, want, read("--from", first.Format(time.RFC3339Nano), "--until", last.Format(time.RFC3339Nano)))
	}
	require.Equal(t, all, read("--from", "2h"))
	require.Equal(t, all, read("--from", "2001-01-01"))
	require.Empty(t, read("--until", "2h"))
	require.Empty(t, read("--from", "latest"))
}

func TestLedgersRoll(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)

	t.Run("by entries", func(t *testing.T) {
		cli := rig.CLI{T: t, Server: server.Addr}
		cli.OK("topic", "create", "entries")
		cli.OK("policy", "set", "entries", "--roll-entries", "4")
		produceInSteps(t, cli, "entries", 10, 1)
		var got []string
		for _, l := range ledgersOf(cli, "entries") {
			got = append(got, fmt.Sprint(l.State, " ", l.Entries, " ", l.Messages))
		}
		require.Equal(t, []string{"closed 4 4", "closed 4 4", "open 2 2"}, got)
	})

	t.Run("by size", func(t *testing.T) {
		cli := rig.CLI{T: t, Server: server.Addr}
		const limit, batch = 1 << 20, 256 << 10
		cli.OK("topic", "create", "size")
		cli.OK("policy", "set", "size", "--roll-size", "1MiB")
		log := packageLog(1, 50_000)
		cli.Feed(log).OK("produce", "size")
		ledgers := ledgersOf(cli, "size")
		require.Greater(t, len(ledgers), 2)
		for _, l := range ledgers[:len(ledgers)-1] {
			require.Equal(t, "closed", l.State)
			require.InDelta(t, limit, l.Bytes, batch)
		}
		requireSame(t, log, cli.OK("read", "size"))
	})

	t.Run("by age, and are then offloaded, with no further traffic", func(t *testing.T) {
		cli := rig.CLI{T: t, Server: server.Addr}
		cli.OK("topic", "create", "age")
		cli.OK("policy", "set", "age", "--roll-age", "500ms")
		cli.Feed("only\n").OK("produce", "age")
		rig.Await(t, "the ledger to reach the store", func() bool { return ledgersOf(cli, "age")[0].Store != nil })
		l := ledgersOf(cli, "age")[0]
		require.Equal(t, "closed", l.State)
		require.Len(t, l.Bookies, 1, "it is kept locally for hours")
	})

	t.Run("on request", func(t *testing.T) {
		cli := rig.CLI{T: t, Server: server.Addr}
		first := cli.Feed("a\n").OK("produce", "request", "--print-ids")
		cli.OK("topic", "roll", "request")
		require.Equal(t, "closed", ledgersOf(cli, "request")[0].State)
		second := cli.Feed("b\n").OK("produce", "request", "--print-ids")
		require.NotEqual(t, strings.Split(first, ":")[1], strings.Split(second, ":")[1])
		requireTopic(cli, "request", "a\nb\n", first+second)
	})
}
