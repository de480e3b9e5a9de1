package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/bench"
	"github.com/varve/varve/varvetest"
)

func TestBenchCommands(t *testing.T) {
	addr := varvetest.Start(t, varvetest.Config{}).Addr()
	run := func(wantExit int, line string) string {
		t.Helper()
		var stdout, stderr strings.Builder
		root := newRoot()
		root.SetOut(&stdout)
		root.SetErr(&stderr)
		exit := execute(t.Context(), root, strings.Fields("bench "+line+" --server "+addr))
		require.Equal(t, wantExit, exit, "%s: %s", line, &stderr)
		if exit != 0 {
			return stderr.String()
		}
		return stdout.String()
	}

	var produced bench.ProduceReport
	out := run(0, "produce --topic b --keep --partitions 2 --producers 3 --size 2KiB --count 300 --warmup 0s --compression zstd -o json")
	require.NoError(t, json.Unmarshal([]byte(out), &produced))
	require.Equal(t, bench.ProduceReport{Topic: "public/default/b", Partitions: 2, Producers: 3, Size: 2048, Quorum: "1/1/1", Result: produced.Result}, produced)
	require.EqualValues(t, 300*2048, produced.Bytes)
	require.Positive(t, produced.Latency.P999)

	require.Regexp(t, `(?s)messages +25 .*messages/s.*p99\.9.*longest gap`, run(0, "produce --topic b --rate 200 --count 25 --in-flight 1 --warmup 0s"))

	var replayed bench.ReplayReport
	require.NoError(t, json.Unmarshal([]byte(run(0, "replay --topic b --count 400 --tier store -o json")), &replayed))
	require.Equal(t, []int64{75, 400}, []int64{replayed.Filled, replayed.Messages})
	require.Regexp(t, `entries read +cache \d+, bookie 0, store \d+`, run(0, "replay --topic b"))

	require.Regexp(t, `(?s)500 messages of 100 B in batches of 100.*70% of the reader.*\nreader +1 .*\nkey-shared +2 .*(met|MISSED)\n$`,
		run(0, "consume --count 500 --size 100 --consumers 2 --rounds 1"))

	require.Contains(t, run(exitFailure, "replay --topic b --partitions 5"), "--topic")
	for line, flag := range map[string]string{
		"produce --size 0": "--size", "replay --size 7": "--size", "produce --rate -1": "--rate", "produce --rate NaN": "--rate",
		"produce --producers 5000": "--producers", "produce --count -1": "--count", "replay --tier tape": "--tier",
		"consume --rounds 0": "--rounds", "consume --consumers -1": "--consumers", "consume --size 1MiB": "--size",
	} {
		require.Contains(t, run(exitUsage, line), flag)
	}
}
