package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/bench"
	"github.com/varve/varve/varvetest"
)

func TestBenchRun(t *testing.T) {
	addr, file := varvetest.Start(t, varvetest.Config{}).Addr(), filepath.Join(t.TempDir(), "report.html")
	run := func(wantExit int, line string) string {
		t.Helper()
		var stdout, stderr strings.Builder
		root := newRoot()
		root.SetOut(&stdout)
		root.SetErr(&stderr)
		exit := execute(t.Context(), root, append([]string{"bench", "run", "--server", addr, "--html", file}, strings.Fields(line)...))
		require.Equal(t, wantExit, exit, "%s: %s", line, &stderr)
		if exit != 0 {
			return stderr.String()
		}
		return stdout.String()
	}

	for line, flag := range map[string]string{
		"--size 7": "--size", "--rate -1": "--rate", "--consumers 0": "--consumers", "--consumers 1000": "--consumers",
		"--producers 0": "--producers", "--type fanout": "--type", "--html .": "--html", "--html no/such/folder": "--html",
		"--topic a/b/c/d": "topic", "--size 6MiB": "limit",
	} {
		require.Contains(t, run(exitUsage, line), flag)
	}
	require.NoFileExists(t, file)

	var r bench.RunReport
	out := run(0, "--size 100 --rate 1000 --duration 250ms --warmup 20ms --partitions 2 --producers 3 --consumers 4 --type key-shared -o json")
	require.NoError(t, json.Unmarshal([]byte(out), &r))
	require.Equal(t, bench.RunReport{
		Started: r.Started, Topic: r.Topic, Partitions: 2, Quorum: "1/1/1", Producers: 3, Size: 100, Rate: 1000, WarmupSeconds: 0.02,
		Type: "key-shared", Subscriptions: 1, Consumers: 4, Outcome: r.Outcome,
	}, r)
	require.EqualValues(t, 250, r.Consume.Messages+r.Unsent)

	require.Regexp(t, `(?s)messages +25 .*partition's order.*p99\.9.*\npublish +\d.*\nend to end +\d`, run(0, "--count 25 --in-flight 1 --warmup 0s"))
	run(exitUsage, "--size 6MiB")
	page, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Regexp(t, `(?s)<dd>25 .*Throughput over time.*Latency over time.*Latency by percentile`, string(page), "the last good run's report")
	require.NotRegexp(t, `<script|src=|href=|url\(`, string(page))
}
