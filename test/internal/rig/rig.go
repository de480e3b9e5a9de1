// Package rig runs the real varve binary for black-box tests: servers that can be
// killed, paused and restarted, and client commands against them. Every process ends
// with its test, and a failed test shows what each one logged.
package rig

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/varve/varve/internal/child"
	"github.com/varve/varve/internal/suite"
)

// patience bounds every wait. It is generous, since only a failing test uses it up.
const patience = 90 * time.Second

// longestPause is between two looks at a condition, most of which start a process.
const longestPause = 300 * time.Millisecond

var binary, moduleDir string

// Main builds the binary, with the race detector if the tests have it, and runs the tests.
// If $TEST_VARVE_BINARY names one, it uses that.
func Main(m *testing.M) int {
	dir, err := os.MkdirTemp("", "varve-test-")
	if err == nil {
		defer func() { _ = os.RemoveAll(dir) }()
		err = build(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "build varve:", err)
		return 1
	}
	return suite.Run(m)
}

func build(dir string) error {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return err
	}
	binary, moduleDir = filepath.Join(dir, "varve"), filepath.Dir(string(goMod))
	if given := os.Getenv("TEST_VARVE_BINARY"); given != "" {
		binary = given
		_, err := os.Stat(binary)
		return err
	}
	// Unlike "go build", "go run" keeps what it has linked in Go's cache, for the next package of tests.
	// The tag is that of a release's binary, which starts sooner for it.
	args := []string{"run", "-exec", "cp", "-buildvcs=false", "-ldflags=-s -w", "-tags=disable_grpc_modules"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	cmd := exec.Command("go", append(args, "./cmd/varve", binary)...)
	cmd.Dir, cmd.Stderr = moduleDir, os.Stderr
	return cmd.Run()
}

// Binary returns the path of the varve binary.
func Binary() string {
	noteSources()
	return binary
}

// noteSources keeps "go test" from reusing a result once the binary's sources have
// changed: it knows only of the files and folders that a running test has opened.
var noteSources = sync.OnceFunc(func() {
	_ = filepath.WalkDir(moduleDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != moduleDir && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return nil
	})
})

// FreeAddr returns a loopback address that is not in use, and that no other test here gets.
func FreeAddr(t testing.TB) string {
	t.Helper()
	addrs, err := child.FreeAddrs(1)
	if err != nil {
		t.Fatal(err)
	}
	return addrs[0]
}

// Await returns once done does, and fails the test if that takes too long.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, longestPause) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}
