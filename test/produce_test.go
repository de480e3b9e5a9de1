package test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

// onOneStandalone runs checks that each keep to a topic of their own, named for them.
func onOneStandalone(t *testing.T, checks map[string]func(t *testing.T, cli rig.CLI, topic string)) {
	server := rig.Standalone(t)
	for name, check := range checks {
		t.Run(name, func(t *testing.T) { check(t, rig.CLI{T: t, Server: server.Addr}, name) })
	}
}

func TestProduce(t *testing.T) {
	t.Parallel()
	onOneStandalone(t, map[string]func(*testing.T, rig.CLI, string){
		"untidy-files": checkUntidyFiles,
		"utf-16":       checkUTF16,
		"raw":          checkRaw,
		"oversized":    checkOversized,
		"bad-json":     checkBadJSON,
		"missing-file": checkMissingFile,
		"keys":         checkKeys,
		"interrupt":    checkInterrupt,
	})
}

func checkUntidyFiles(t *testing.T, cli rig.CLI, topic string) {
	result := cli.Feed("\ufeffpiped").Run("produce", topic,
		writeFile(t, "windows.log", "\ufeffone\r\n\r\n two \r\nno newline"), "-", writeFile(t, "empty.log", ""),
		writeFile(t, "latin1.log", "\ufeff\n\ncaf\xe9\n\x00\xff\r1%\r2%\n"))
	require.Equal(t, rig.Result{Stderr: "6 messages stored in public/default/" + topic + "\n"}, result)
	require.Equal(t, "one\n two \nno newline\npiped\ncaf\xe9\n\x00\xff\r1%\r2%\n", cli.OK("read", topic))
	latin1 := rig.JSON[message](cli, "read", topic)[4]
	require.Equal(t, []byte("caf\xe9"), latin1.ValueBase64)
	require.Empty(t, latin1.Value)
}

func checkUTF16(t *testing.T, cli rig.CLI, topic string) {
	const little, big = "h\x00\xe9\x00\r\x00\n\x00o\x00k\x00", "\x00h\x00\xe9\x00\n\x00o\x00k"
	cli.OK("produce", topic, writeFile(t, "le.txt", "\xff\xfe"+little), writeFile(t, "be.txt", "\xfe\xff"+big))
	requireFailure(t, cli.Feed(little).Run("produce", topic), 1, "UTF-16LE", "--encoding utf-16le", "0 messages stored")
	cli.Feed(little).OK("produce", topic, "--encoding", "utf-16le")
	require.Equal(t, strings.Repeat("hé\nok\n", 3), cli.OK("read", topic))
}

func checkRaw(t *testing.T, cli rig.CLI, topic string) {
	const content = "\xff\xfea\x00\r\n\n"
	cli.OK("produce", topic, "--format", "raw", "--key", "k", writeFile(t, "blob", content), writeFile(t, "empty", ""))
	got := rig.JSON[message](cli, "read", topic)
	require.Len(t, got, 2)
	require.Equal(t, []byte(content), got[0].ValueBase64)
	require.Equal(t, message{ID: got[1].ID, Time: got[1].Time, Key: "k", Properties: map[string]string{}}, got[1])
}

func checkOversized(t *testing.T, cli rig.CLI, topic string) {
	largest := strings.Repeat("x", 5<<20)
	before := "first\n" + largest + "\n"
	path := writeFile(t, "big.log", before+"\n"+largest+"x\nlast\n")

	failed := cli.Run("produce", topic, path, "--print-ids")
	requireFailure(t, failed, 1, "big.log, line 4", "5MiB", "--on-oversize skip", "2 messages stored")
	requireTopic(cli, topic, before, failed.Stdout)

	type summary struct{ Messages, Skipped int }
	skipped := cli.Run("produce", topic, path, "--on-oversize", "skip", "-o", "json")
	requireFailure(t, skipped, 0, "big.log, line 4: skipped")
	require.Equal(t, []summary{{Messages: 3, Skipped: 1}}, rig.Decode[summary](t, skipped.Stdout))

	requireFailure(t, cli.Run("produce", topic, path, "--format", "raw"), 1, "big.log: larger than", "0 messages stored")
	requireSame(t, before+before+"last\n", cli.OK("read", topic))
}

func checkBadJSON(t *testing.T, cli rig.CLI, topic string) {
	result := cli.Feed("{\"k\": 1}\n\n{\"k\": \n{}\n").Run("produce", topic, "--format", "jsonl", "-o", "json")
	requireFailure(t, result, 1, "stdin, line 3: not JSON", "1 message stored")
	require.Contains(t, result.Stdout, `"messages":1,`)
	requireFailure(t, cli.Feed("{\"k\": 2}\n{\"j\": 3}\n").Run("produce", topic, "--key-field", "k"), 1, `line 2: it has no field "k"`)
	require.Equal(t, "{\"k\": 1}\n{\"k\": 2}\n", cli.OK("read", topic))
}

func checkMissingFile(t *testing.T, cli rig.CLI, topic string) {
	path := writeFile(t, "there.log", "a\nb\n")
	requireFailure(t, cli.Run("produce", topic, path, path+".1", path), 1, "there.log.1", "no such file", "2 messages stored")
	require.Equal(t, "a\nb\n", cli.OK("read", topic))
}

func checkKeys(t *testing.T, cli rig.CLI, topic string) {
	cli.OK("topic", "create", topic, "--partitions", "4")
	var events strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&events, `{"n":%d,"user":"u%d"}`+"\n", i, i%37)
	}
	ids := lines(cli.Feed(events.String()).OK("produce", topic, "--format", "jsonl", "--key-field", "user", "--print-ids"))

	byID, partitionOf := map[string]message{}, map[string]int{}
	for partition := range 4 {
		messages := rig.JSON[message](cli, "read", topic, "--partition", fmt.Sprint(partition))
		require.NotEmpty(t, messages)
		for _, m := range messages {
			if earlier, ok := partitionOf[m.Key]; ok {
				require.Equal(t, earlier, partition, "key %s", m.Key)
			}
			byID[m.ID], partitionOf[m.Key] = m, partition
		}
	}
	require.Len(t, ids, 5000)
	for i, line := range lines(events.String()) {
		require.Equal(t, line, byID[ids[i]].Value)
		require.Equal(t, fmt.Sprint("u", i%37), byID[ids[i]].Key)
	}
	require.Len(t, lines(cli.OK("read", topic)), 5000)
	requireFailure(t, cli.Run("read", topic, "--partition", "4"), 2, "partition")
}

func checkInterrupt(t *testing.T, cli rig.CLI, topic string) {
	producer, stdin := cli.StartPiped("produce", topic, "--print-ids")
	_, err := io.WriteString(stdin, "a\nb\nunfinish")
	require.NoError(t, err)
	producer.AwaitLines(2) // while the pipe is still open
	producer.Signal(syscall.SIGINT)
	result := producer.Wait()
	requireFailure(t, result, 1, "line 3: interrupt", "2 messages stored")
	requireTopic(cli, topic, "a\nb\n", result.Stdout)
}

func TestRead(t *testing.T) {
	t.Parallel()
	onOneStandalone(t, map[string]func(*testing.T, rig.CLI, string){
		"head":          checkHead,
		"early-start":   checkFollowBeforeTheTopicExists,
		"missing-topic": checkMissingTopic,
	})
}

func checkHead(t *testing.T, cli rig.CLI, topic string) {
	log := packageLog(1, 20_000)
	cli.Feed(log).OK("produce", topic)
	cli.Feed(log[:40]).OK("produce", "quiet")
	for _, args := range [][]string{{topic}, {topic, "--follow"}, {"quiet", "--follow"}} {
		r, w, err := os.Pipe()
		require.NoError(t, err)
		command := cli.Command(append([]string{"read"}, args...)...)
		command.Stdout = w
		reader := rig.Start(t, command)
		require.NoError(t, w.Close())
		head := make([]byte, 40)
		_, err = io.ReadFull(r, head)
		require.NoError(t, err)
		require.Equal(t, log[:40], string(head))
		require.NoError(t, r.Close())
		require.Equal(t, rig.Result{}, reader.Wait(), args)
	}
}

func checkFollowBeforeTheTopicExists(t *testing.T, cli rig.CLI, topic string) {
	follower := cli.Start("read", topic, "--follow", "--from", "latest", "--count", "2")
	rig.Await(t, "the follower to wait", func() bool { return strings.Contains(follower.Stderr(), "waiting") })
	cli.Feed("a\nb\nc\n").OK("produce", topic)
	result := follower.Wait()
	require.Zero(t, result.Code)
	require.Equal(t, "a\nb\n", result.Stdout)
}

func checkMissingTopic(t *testing.T, cli rig.CLI, topic string) {
	for _, args := range [][]string{{"read"}, {"read", "--follow", "--timeout", "1s"}, {"topic", "stats"}, {"offload", "run"}} {
		result := cli.Run(append(args, topic)...)
		requireFailure(t, result, 1, topic)
		require.Empty(t, result.Stdout)
	}
	require.NotContains(t, cli.OK("topic", "list"), topic)
}
