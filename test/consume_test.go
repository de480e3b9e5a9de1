package test

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

// queue is a topic with the subscription "s".
type queue struct {
	*testing.T
	cli   rig.CLI
	topic string
}

func (q queue) fill(text string, flags ...string) (ids []string) {
	return lines(q.cli.Feed(text).OK(append([]string{"produce", q.topic, "--print-ids"}, flags...)...))
}

func (q queue) consume(flags ...string) []string {
	return append([]string{"consume", q.topic, "--subscription", "s"}, flags...)
}

func (q queue) progress() progress { return statsOf(q.cli, q.topic).Subscriptions["s"] }

// into starts a consumer that writes to f, which it takes over.
func (q queue) into(f *os.File, flags ...string) *rig.Process {
	defer f.Close()
	command := q.cli.Command(q.consume(flags...)...)
	command.Stdout = f
	return rig.Start(q, command)
}

func (q queue) pipe() (r, w *os.File) {
	r, w, err := os.Pipe()
	require.NoError(q, err)
	q.Cleanup(func() { _ = r.Close() })
	return r, w
}

// gate returns a line of shell that waits until open is called.
func (q queue) gate() (wait string, open func()) {
	path := filepath.Join(q.TempDir(), "open")
	return "until [ -e '" + path + "' ] || ! kill -0 $PPID; do sleep 0.01; done", func() { require.NoError(q, os.WriteFile(path, nil, 0o600)) }
}

func TestConsume(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	for name, test := range map[string]func(queue){
		"limits": consumeUpToALimit, "signals": consumeUntilASignal, "closed-pipe": consumeIntoAClosedPipe,
		"stalled-pipe": consumeIntoAStalledPipe, "bad-output": consumeIntoABadFile,
		"exec": execGetsTheMessage, "exec-fails": execThatFails, "exec-missing": execThatCannotStart,
		"exec-signal": execFinishesAfterASignal, "exec-interrupted": execInterruptedWithItsConsumer,
		"exec-shares": execLeavesMessagesToOthers,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(queue{t, rig.CLI{T: t, Server: server.Addr}, name})
		})
	}
}

func consumeUpToALimit(q queue) {
	ids := q.fill("a\nb\nc\nd\n", "--key", "k")
	require.Empty(q, q.cli.OK(q.consume("--count", "0")...))
	require.Equal(q, "a\nb\n", q.cli.OK(q.consume("--count", "2", "--no-ack")...))
	require.Equal(q, "a\n", q.cli.OK(q.consume("--count", "1")...))
	m := rig.Object[message](q.cli, q.consume("--count", "1")...)
	require.Equal(q, []string{ids[1], "k", "b"}, []string{m.ID, m.Key, m.Value})
	require.Equal(q, "c\nd\n", q.cli.OK(q.consume("--count", "2", "--from", "latest")...), "--from is for a new subscription")
	require.Zero(q, q.progress().Backlog)
	require.Empty(q, q.cli.OK("consume", q.topic, "--subscription", "new", "--from", "latest", "--idle-exit", "50ms"))
}

func consumeUntilASignal(q queue) {
	var log, got string
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		more := packageLog(uint64(signal), 10_000) // many times what a pipe holds
		q.fill(more)
		log += more
		r, w := q.pipe()
		consumer, out := q.into(w), bufio.NewReader(r)
		_, err := out.Peek(1)
		require.NoError(q, err)
		consumer.Signal(signal)
		part, err := io.ReadAll(out)
		require.NoError(q, err)
		require.Zero(q, consumer.Wait().Code)
		got += string(part)
		require.Equal(q, len(lines(log))-len(lines(got)), q.progress().Backlog)
	}
	requireSame(q, log[:len(got)], got)
}

func consumeIntoAClosedPipe(q queue) {
	q.fill("a\n")
	for _, flags := range [][]string{nil, {"--exec", "cat"}} {
		r, w := q.pipe()
		require.NoError(q, r.Close())
		require.Zero(q, q.into(w, flags...).Wait().Code)
	}
	require.Equal(q, "a\n", q.cli.OK(q.consume("--count", "1")...))
}

func consumeIntoAStalledPipe(q queue) {
	const total = 20_000
	q.fill(packageLog(2, total))
	r, w := q.pipe()
	consumer := q.into(w)
	rig.Await(q, "acknowledgements", func() bool { p := q.progress(); return p.Unacknowledged > 0 && p.Backlog < total })
	consumer.Stop()
	written, err := io.ReadAll(r)
	require.NoError(q, err)
	require.LessOrEqual(q, total-q.progress().Backlog, strings.Count(string(written), "\n"))
}

func consumeIntoABadFile(q queue) {
	q.fill("a\n")
	readOnly, err := os.Open(writeFile(q.T, "out", ""))
	require.NoError(q, err)
	requireFailure(q.T, q.into(readOnly).Wait(), 1, "cannot write the output")
	require.Equal(q, 1, q.progress().Backlog)
}

func execGetsTheMessage(q queue) {
	ids := q.fill("two\nlines", "--format", "raw", "--key", "a key")
	ids = append(ids, q.fill(`{"k":"\u0000"}`, "--key-field", "k")...)
	const command = `echo "$VARVE_MESSAGE_ID|${VARVE_MESSAGE_KEY-unset}|$VARVE_MESSAGE_TOPIC|$VARVE_MESSAGE_REDELIVERIES"; `
	result := q.cli.Run(q.consume("--count", "2", "--exec", command+"'"+rig.Binary()+"' produce exec-out --format raw")...)
	requireFailure(q.T, result, 0, "VARVE_MESSAGE_KEY is not set")
	require.Equal(q, []string{ids[0] + "|a key|public/default/exec|0", ids[1] + "|unset|public/default/exec|0"}, lines(result.Stdout))
	copied := rig.JSON[message](q.cli, "read", "exec-out")
	require.Len(q, copied, 2)
	require.Equal(q, []string{"", "two\nlines"}, []string{copied[0].Key, copied[0].Value})
	require.Zero(q, q.progress().Backlog)
}

func execThatFails(q queue) {
	q.cli.OK("subscription", "create", q.topic, "s", "--retry-delay", "1h")
	ids := q.fill("bad\ngood\n")
	require.Equal(q, "badgood", q.cli.OK(q.consume("--count", "2", "--no-ack", "--exec", "cat")...))
	require.Equal(q, 2, q.progress().Backlog)
	result := q.cli.Run(q.consume("--type", "shared", "--count", "2", "--exec", "grep good || exit 3")...)
	requireFailure(q.T, result, 0, ids[0], "exit status 3")
	require.Equal(q, "good\n", result.Stdout)
	require.Equal(q, 1, q.progress().Backlog)
}

func execThatCannotStart(q queue) {
	q.cli.OK("subscription", "create", q.topic, "s", "--max-deliveries", "1")
	q.fill("a\nb\n")
	for _, command := range []string{"./no-such-program", writeFile(q.T, "not-executable", "true")} {
		requireFailure(q.T, q.cli.Run(q.consume("--exec", command)...), 1, "cannot run", command)
	}
	requireFailure(q.T, q.cli.Run(q.consume("--exec", "echo 'unclosed")...), 2, "--exec")
	require.Zero(q, q.progress().DeadLettered)
	require.Equal(q, 2, q.progress().Backlog)
	require.Equal(q, "a\nb\n", q.cli.OK(q.consume("--count", "2")...))
}

func execFinishesAfterASignal(q queue) {
	q.fill("a\nb\n")
	wait, open := q.gate()
	worker := q.cli.Start(q.consume("--exec", "cat; echo; "+wait)...)
	worker.AwaitLines(1)
	worker.Signal(syscall.SIGTERM)
	rig.Await(q, "the notice", func() bool { return strings.Contains(worker.Stderr(), "waiting for the command") })
	open()
	result := worker.Wait()
	require.Equal(q, []string{"a"}, lines(result.Stdout))
	require.Zero(q, result.Code)
	require.Equal(q, "b\n", q.cli.OK(q.consume("--count", "1")...))
}

func execInterruptedWithItsConsumer(q queue) {
	q.cli.OK("subscription", "create", q.topic, "s", "--max-deliveries", "1")
	q.fill("a\n")
	// The command is dead by the time that the consumer has the signal.
	result := q.cli.Run(q.consume("--exec", `(while kill -0 $$; do :; done 2>/dev/null; kill $PPID) & kill $$`)...)
	require.Equal(q, rig.Result{}, result)
	require.Equal(q, progress{Backlog: 1}, q.progress())
}

func execLeavesMessagesToOthers(q queue) {
	log := packageLog(3, 100)
	q.fill(log)
	wait, open := q.gate()
	slow := q.cli.Start(q.consume("--type", "shared", "--exec", "cat; echo; "+wait)...)
	slow.AwaitLines(1)
	require.Equal(q, 1, q.progress().Unacknowledged)
	rest := q.cli.OK(q.consume("--type", "shared", "--count", "99")...)
	open()
	slow.Stop()
	require.ElementsMatch(q, lines(log), slices.Concat(lines(slow.Stdout()), lines(rest)))
}

func TestAnOutageIsNotAnIdleSubscription(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	q := queue{t, server.CLI(), "t"}
	q.fill("a\n")
	consumer := q.cli.Start(q.consume("--idle-exit", "4s", "--timeout", "5s", "--no-ack")...)
	consumer.AwaitLines(1)
	server.Kill()
	requireFailure(t, consumer.Wait(), 1, server.Addr)
}
