package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/child"
)

// Command is a program to run.
type Command struct {
	Program string // default: varve
	Args    []string
	Env     []string  // added to the test's own, less its VARVE_ and AWS_ settings
	Stdin   io.Reader // default: empty
	Stdout  io.Writer // default: kept for Process.Stdout
}

// Result is how a process ended.
type Result struct {
	Code           int // -1 after a signal
	Stdout, Stderr string
}

// Process is a running or finished Command.
type Process struct {
	t              testing.TB
	name           string
	cmd            *exec.Cmd
	stdout, stderr transcript
	exited         chan struct{}
}

// Start starts a command, which is killed at the end of the test at the latest.
func Start(t testing.TB, c Command) *Process {
	t.Helper()
	if c.Program == "" {
		c.Program = Binary()
	}
	p := &Process{t: t, name: strings.Join(c.Args, " "), cmd: child.Command(context.Background(), c.Program, c.Args...), exited: make(chan struct{})}
	p.cmd.Env = slices.Concat(p.cmd.Env, []string{"GORACE=atexit_sleep_ms=0"}, c.Env)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = c.Stdin, c.Stdout, &p.stderr
	if c.Stdout == nil {
		p.cmd.Stdout = &p.stdout
	}
	require.NoError(t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // the exit code tells
	}()
	t.Cleanup(p.cleanUp)
	return p
}

func (p *Process) cleanUp() {
	p.Kill()
	log := p.Stderr()
	for _, sign := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: "} {
		if at := strings.Index("\n"+log, sign); at >= 0 {
			p.t.Errorf("%q crashed or raced:\n%.12000s", p.name, log[max(at-1, 0):])
			return
		}
	}
	if p.t.Failed() && log != "" {
		p.t.Logf("stderr of %q ends:\n%s", p.name, log[max(len(log)-6000, 0):])
	}
}

// Stdout returns what the process has written there so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the process has written there so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// ID returns the process's id.
func (p *Process) ID() int { return p.cmd.Process.Pid }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// AwaitLines waits until the process has written n lines to stdout.
func (p *Process) AwaitLines(n int) {
	p.t.Helper()
	Await(p.t, "the output of "+p.name, func() bool {
		exited, lines := p.Exited(), strings.Count(p.Stdout(), "\n")
		if exited && lines < n {
			p.t.Fatalf("%q exited with code %d after %d of %d lines", p.name, p.cmd.ProcessState.ExitCode(), lines, n)
		}
		return lines >= n
	})
}

// Wait waits for the process to end by itself.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%q did not end", p.name)
	}
	return Result{Code: p.cmd.ProcessState.ExitCode(), Stdout: p.Stdout(), Stderr: p.Stderr()}
}

// Signal sends a signal to the process, which must still be running.
func (p *Process) Signal(sig syscall.Signal) {
	p.t.Helper()
	err := p.cmd.Process.Signal(sig)
	if errors.Is(err, os.ErrProcessDone) {
		<-p.exited
		p.t.Fatalf("%q cannot be sent %v, since it has ended: %v", p.name, sig, p.cmd.ProcessState)
	}
	require.NoError(p.t, err, "%q", p.name)
}

// Pause freezes the process, as a long stall would. Its threads can run on for a moment
// after the signal, so where /proc shows them it waits until all have stopped.
func (p *Process) Pause() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	Await(p.t, p.name+" to stop", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.ID())) // the pattern is good
		return !slices.ContainsFunc(threads, func(path string) bool {
			status, err := os.ReadFile(path) // fails for one that has ended
			return err == nil && !strings.Contains(string(status), "State:\tT")
		})
	})
}

// Resume undoes Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Kill is kill -9, and returns once the process is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

// Stop sends SIGTERM, and requires an exit code of 0.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	require.Zero(p.t, p.Wait().Code, "exit code of %q after SIGTERM", p.name)
}

// transcript is a stream's content so far.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
