package test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

// produceThrough produces a log, runs each fault while messages are on their way, and
// requires that the producer rides them all out.
func produceThrough(t *testing.T, cli rig.CLI, topic string, faults ...func()) (log, ids string) {
	t.Helper()
	const part = 15_000
	producer, stdin := cli.StartPiped("produce", topic, "--print-ids", "--timeout", "80s")
	var parts int
	write := func() {
		text := packageLog(uint64(parts), part)
		log, parts = log+text, parts+1
		_, err := io.WriteString(stdin, text)
		require.NoError(t, err)
	}
	write()
	for _, fault := range faults {
		producer.AwaitLines(parts * part)
		// A part is far larger than a pipe, so this returns just as the producer takes in its end.
		write()
		fault()
		write()
	}
	require.NoError(t, stdin.Close())
	result := producer.Wait()
	require.Zero(t, result.Code, result.Stderr)
	return log, result.Stdout
}

func TestKillInMidProduceLosesNothingAndStoresNothingTwice(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t, "--bookies", "3")
	cli := server.CLI()
	cli.OK("policy", "set", "--default", "--roll-size", "1MiB")
	cli.OK("topic", "create", "t")
	follower := cli.Start("read", "t", "--follow", "--timeout", "80s")

	log, ids := produceThrough(t, cli, "t", server.Crash, server.Crash)
	requireTopic(cli, "t", log, ids)
	follower.AwaitLines(len(lines(log)))
	requireSame(t, log, follower.Stdout())
}

func TestAProducerThatGivesUpHasPrintedOnlyDurableIDs(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	cli := server.CLI()
	log := packageLog(1, 100_000)
	producer, stdin := cli.StartPiped("produce", "t", "--print-ids", "--timeout", "3s")
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, _ = io.WriteString(stdin, log) // the producer may leave first
	}()
	producer.AwaitLines(1000)
	server.Kill()
	<-written
	_, _ = io.WriteString(stdin, "never stored\n")

	result := producer.Wait() // with its stdin still open
	printed := lines(result.Stdout)
	requireFailure(t, result, 1, server.Addr, fmt.Sprintf("with %d messages stored", len(printed)))

	server.Start()
	stored := rig.JSON[message](cli, "read", "t")
	require.GreaterOrEqual(t, len(stored), len(printed))
	var text, ids strings.Builder
	for _, m := range stored {
		text.WriteString(m.Value + "\n")
	}
	for _, m := range stored[:len(printed)] {
		ids.WriteString(m.ID + "\n")
	}
	requireSame(t, log[:text.Len()], text.String())
	requireSame(t, result.Stdout, ids.String())
}

func TestSIGTERMExitsZeroAndKeepsEverything(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	log, ids := produceThrough(t, server.CLI(), "t", func() {
		server.Stop()
		server.Start()
	})
	requireTopic(server.CLI(), "t", log, ids)
}
