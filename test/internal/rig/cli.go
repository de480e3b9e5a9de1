package rig

import (
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// CLI runs client commands against one cluster.
type CLI struct {
	T      testing.TB
	Server string
	stdin  string
}

// Command returns a command for the caller to adjust and start.
func (c CLI) Command(args ...string) Command {
	return Command{Args: args, Env: []string{"VARVE_SERVER=" + c.Server}, Stdin: strings.NewReader(c.stdin)}
}

// Feed returns a CLI whose commands get text on stdin.
func (c CLI) Feed(text string) CLI {
	c.stdin = text
	return c
}

// Start starts a command in the background.
func (c CLI) Start(args ...string) *Process {
	c.T.Helper()
	return Start(c.T, c.Command(args...))
}

// StartPiped starts a command in the background, and returns the pipe to its stdin.
func (c CLI) StartPiped(args ...string) (*Process, io.WriteCloser) {
	c.T.Helper()
	r, w, err := os.Pipe()
	require.NoError(c.T, err)
	defer r.Close()
	c.T.Cleanup(func() { _ = w.Close() })
	command := c.Command(args...)
	command.Stdin = r
	return Start(c.T, command), w
}

// Run runs a command to its end.
func (c CLI) Run(args ...string) Result {
	c.T.Helper()
	command := c.Command(args...)
	command.Env = append(command.Env, "GOGC=400") // a quarter of a short command's work is collecting while its packages start
	return Start(c.T, command).Wait()
}

// GivenUp runs a command that is to fail by its --timeout, and to say the phrases. One that gives up before it has heard
// the cause is run again with more time. It returns the last result, and how often the command ran.
func (c CLI) GivenUp(timeout time.Duration, phrases []string, args ...string) (result Result, runs int) {
	c.T.Helper()
	for ; ; timeout *= 2 {
		result, runs = c.Run(slices.Concat(args, []string{"--timeout", timeout.String()})...), runs+1
		unsaid := slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(result.Stderr, phrase) })
		if result.Code != 1 || !unsaid || timeout > patience/4 {
			return result, runs
		}
	}
}

// OK runs a command that must succeed, and returns its stdout.
func (c CLI) OK(args ...string) string {
	c.T.Helper()
	result := c.Run(args...)
	require.Zero(c.T, result.Code, "varve %s\n%s", strings.Join(args, " "), result.Stderr)
	return result.Stdout
}

// JSON runs a command with -o json, and decodes each value that it prints.
func JSON[T any](c CLI, args ...string) []T {
	c.T.Helper()
	return Decode[T](c.T, c.OK(slices.Concat(args, []string{"-o", "json"})...))
}

// Object is JSON for a command that prints one value.
func Object[T any](c CLI, args ...string) T {
	c.T.Helper()
	values := JSON[T](c, args...)
	require.Len(c.T, values, 1)
	return values[0]
}

// Decode decodes a sequence of JSON values.
func Decode[T any](t testing.TB, text string) []T {
	t.Helper()
	var values []T
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var value T
		require.NoError(t, decoder.Decode(&value))
		values = append(values, value)
	}
	return values
}
