//go:build linux && integration

package main

import (
	"bufio"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/bench"
	"github.com/varve/varve/internal/child"
)

// reportOf runs a workload that must succeed and leave nothing behind.
func reportOf[R any](t *testing.T, line string) (report R) {
	t.Helper()
	dir := t.TempDir()
	exit, stdout, stderr := runOwnCluster(t, dir, line+" -o json")
	require.Zero(t, exit, stderr)
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	requireEmpty(t, dir)
	return report
}

func TestIntegrationBenchFailover(t *testing.T) {
	t.Parallel()
	report := reportOf[bench.FailoverReport](t, "failover --rounds 1 --rate 100 --lease 2s")
	targets := map[string]float64{}
	for _, r := range report.Results {
		targets[r.Event] = r.Target
		require.Positive(t, min(r.Acknowledgements.Min, r.Deliveries.Min, r.DurableAcks.Min), r.Event)
	}
	require.Equal(t, map[string]float64{"undisturbed": 0, "unload": 500, "SIGTERM": 500, "SIGKILL": 1500, "SIGSTOP": 3500}, targets)
	require.Positive(t, report.Messages)

	var text strings.Builder
	require.NoError(t, report.WriteTable(&text))
	require.Regexp(t, `(?s)2 brokers.*lease 2 s.*\nSIGSTOP +\d+, \d+ +\d+, \d+ +\d+, \d+ +worst under 3500: (met|MISSED)\n`, text.String())
}

func TestIntegrationBenchTopics(t *testing.T) {
	t.Parallel()
	report := reportOf[bench.TopicsReport](t, "topics --partitions 25 --failover 8 --per-topic 10 --idle 100ms")
	require.Equal(t, 25, report.Serving.Partitions)
	require.Greater(t, report.Serving.Settled, int64(1<<20))
	require.GreaterOrEqual(t, report.Serving.Peak, report.Serving.Settled)
	require.GreaterOrEqual(t, report.Takeover.Partitions, 8)
	require.GreaterOrEqual(t, report.Takeover.Partitions+report.Takeover.HeirPartitions, 16)
	require.Positive(t, report.Takeover.Seconds)

	var text strings.Builder
	require.NoError(t, report.WriteTable(&text))
	require.Regexp(t, `(?s)25 partitions.*within 1024 MiB\): (met|MISSED).*idle CPU.*under 10 s\): (met|MISSED)`, text.String())
}

func TestIntegrationBenchAuth(t *testing.T) {
	t.Parallel()
	report := reportOf[bench.AuthReport](t, "auth --duration 1ms --count 64")
	var clusters []string
	for _, c := range report.Comparisons {
		require.GreaterOrEqual(t, c.Rounds, 6)
		for _, r := range c.Results {
			require.Positive(t, min(r.MessagesPerSecond, r.CPUPerByte, r.Ratio.Low, r.CPURatio.Low), r)
			require.Equal(t, r.Cluster == "tokens", r.Verdict != "", r)
			if r.Work == "calls, RSA" {
				clusters = append(clusters, r.Cluster)
			}
		}
	}
	require.Equal(t, []string{"nothing", "control", "tokens", "nothing", "tokens, TLS to clients", "nothing", "tokens, TLS everywhere"}, clusters)

	var text strings.Builder
	require.NoError(t, report.WriteTable(&text))
	require.Regexp(t, `(?s)over 97%.*\npublish +tokens +[\d,]+ +[\d.]+% \([\d.-]+\) [^\n]*(met|MISSED|unresolved)\n.*each a process`, text.String())
}

func TestIntegrationBenchServersEndWithTheCommand(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		dir := t.TempDir()
		cmd := child.Command(t.Context(), os.Args[0], "bench", "topics", "--partitions", "1", "--idle", "10m", "--dir", dir)
		stderr, err := cmd.StderrPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		_, err = bufio.NewReader(stderr).ReadString('\n') // the first step is announced once the cluster is up
		require.NoError(t, err)
		servers := childrenOf(t, cmd.Process.Pid)
		require.Len(t, servers, 5)

		require.NoError(t, cmd.Process.Signal(sig))
		require.Error(t, cmd.Wait())
		require.Eventually(t, func() bool { return !slices.ContainsFunc(servers, running) }, time.Minute, 10*time.Millisecond, sig)
		if sig == syscall.SIGINT {
			requireEmpty(t, dir)
		}
	}
}

func childrenOf(t *testing.T, pid int) []procfs.Proc {
	all, err := procfs.AllProcs()
	require.NoError(t, err)
	return slices.DeleteFunc(all, func(p procfs.Proc) bool {
		stat, err := p.Stat()
		return err != nil || stat.PPID != pid
	})
}

func running(p procfs.Proc) bool {
	stat, err := p.Stat()
	return err == nil && stat.State != "Z"
}
