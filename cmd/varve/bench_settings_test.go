//go:build linux

package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/suite"
)

// TestMain lets the test binary stand in for varve, since workloads start servers from their own executable.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && slices.Contains([]string{"serve", "standalone", "bench"}, os.Args[1]) {
		main()
	}
	os.Exit(suite.Run(m))
}

func runOwnCluster(t *testing.T, dir, line string) (exit int, stdout, stderr string) {
	var out, errOut strings.Builder
	root := newRoot()
	root.SetOut(&out)
	root.SetErr(&errOut)
	exit = execute(t.Context(), root, append(strings.Fields("bench "+line), "--dir", dir))
	return exit, out.String(), errOut.String()
}

func requireEmpty(t *testing.T, dir string) {
	t.Helper()
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestBenchRefusesBadClusterSettings(t *testing.T) {
	for line, flag := range map[string]string{
		"failover --brokers 1": "--brokers", "failover --lease 0s": "--lease", "failover --lease 10ms": "--lease", "failover --rounds -1": "--rounds",
		"topics --partitions 0": "--partitions", "topics --per-topic 5000": "--per-topic", "auth --count 31": "--count", "auth --duration 0s": "--duration",
		"geo --round-trip 0s": "--round-trip", "geo --partitions 257": "--partitions", "geo --rate 100000 --duration 1h": "--rate",
	} {
		exit, _, stderr := runOwnCluster(t, t.TempDir(), line)
		require.Equal(t, exitUsage, exit, line)
		require.Contains(t, stderr, flag)
	}
	exit, _, stderr := runOwnCluster(t, t.TempDir()+"/missing", "failover")
	require.Equal(t, exitFailure, exit)
	require.Contains(t, stderr, "--dir")
}

func TestBenchRefusesBadColdSettings(t *testing.T) {
	for line, cause := range map[string]string{
		"--cold fast": `"fast"`, "--cold all --history 1KiB": "--history", "--cold all --readers 0": "--readers",
		"--cold all --tier store": "--tier", "--ledgers 20": "--cold",
	} {
		exit, _, stderr := runOwnCluster(t, t.TempDir(), "replay "+line)
		require.Equal(t, exitUsage, exit, line)
		require.Contains(t, stderr, cause)
	}
}

func TestBenchRefusesBadScaleSettings(t *testing.T) {
	for line, flag := range map[string]string{
		"neighbor --rate 0": "--rate", "neighbor --history 1KiB": "--history", "neighbor --duration 0s": "--duration", "neighbor --memory 1MiB": "--memory",
		"scale --data 0": "--data", "scale --partitions 410": "--partitions", "scale --consumers 0": "--consumers", "scale --rounds -1": "--rounds",
	} {
		exit, _, stderr := runOwnCluster(t, t.TempDir(), line)
		require.Equal(t, exitUsage, exit, line)
		require.Contains(t, stderr, flag)
	}
}
