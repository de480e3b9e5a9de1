// Package launch runs the servers of a benchmark as processes on loopback, with their
// data in a folder that goes with them.
package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/varve/varve/internal/child"
	"github.com/varve/varve/internal/nap"
)

// Grace bounds a server's start and its stop.
const Grace = time.Minute

// Group is the processes of one system, and the folder that holds their data.
type Group struct {
	// Env is added to the environment of the processes that start from now on.
	Env []string

	dir     string
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
}

// Run calls use with a group in a new folder under parent, which defaults to the folder
// for temporary files. Then it kills the processes and deletes their data. The context
// of use ends when a process does so unasked, which counts for more than the error it causes.
func Run(ctx context.Context, parent string, use func(context.Context, *Group) error) error {
	dir, err := os.MkdirTemp(parent, "varve-bench-")
	if err != nil {
		return fmt.Errorf("%w: give --dir a folder that can be written to", err)
	}
	g := &Group{dir: dir}
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	err = use(g.ctx, g)
	// An interrupt from a terminal reaches the processes too, so it comes first.
	for _, ctx := range []context.Context{g.ctx, ctx} {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}
	g.cancel(nil)
	g.running.Wait()
	return errors.Join(err, os.RemoveAll(dir), syncFolder(filepath.Dir(dir)))
}

// syncFolder commits the deletions, so that the next system's first sync does not pay for them.
func syncFolder(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Path returns the path of a file in the group's folder.
func (g *Group) Path(name string) string { return filepath.Join(g.dir, name) }

// Process is a member of a group.
type Process struct {
	name    string
	cmd     *exec.Cmd
	spoke   firstWrite
	exited  chan struct{}
	stopped atomic.Bool // it was asked to end
	log     string
}

// Start starts a process, and does not wait for it to be ready.
func (g *Group) Start(name, program string, args ...string) (*Process, error) {
	p := &Process{name: name, cmd: child.Command(g.ctx, program, args...), exited: make(chan struct{}), log: g.Path(name + ".log")}
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	p.spoke.done, p.spoke.to = make(chan struct{}), log
	p.cmd.Env = append(p.cmd.Env, g.Env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.spoke, log
	if err := p.cmd.Start(); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	g.running.Go(func() {
		defer close(p.exited)
		defer log.Close()
		_ = p.cmd.Wait() // ProcessState says how it ended
		if !p.stopped.Load() {
			g.cancel(p.failure(fmt.Sprintf("ended (%v)", p.cmd.ProcessState)))
		}
	})
	return p, nil
}

func (p *Process) failure(what string) error {
	text, _ := os.ReadFile(p.log) // the failure is reported with or without it
	return fmt.Errorf("process %s %s; its log ends:\n%s", p.name, what, text[max(len(text)-2000, 0):])
}

func (p *Process) await(ctx context.Context, event <-chan struct{}, what string) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(Grace):
		return p.failure(fmt.Sprintf("did not %s in %v", what, Grace))
	}
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal that the process outlives.
func (p *Process) Signal(sig syscall.Signal) error { return p.cmd.Process.Signal(sig) }

// End sends SIGTERM or SIGKILL, and waits until the process is gone. After SIGTERM it must
// exit with 0, or with 128 plus the signal's number, as a JVM does.
func (p *Process) End(ctx context.Context, sig syscall.Signal) error {
	p.stopped.Store(true)
	if err := p.Signal(sig); err != nil {
		return err
	}
	if err := p.await(ctx, p.exited, "stop"); err != nil {
		return err
	}
	if code := p.cmd.ProcessState.ExitCode(); sig != syscall.SIGKILL && code != 0 && code != 128+int(sig) {
		return p.failure(fmt.Sprintf("stopped badly (%v)", p.cmd.ProcessState))
	}
	return nil
}

// firstWrite passes on what is written, and closes done at the first write.
type firstWrite struct {
	to   io.Writer
	once sync.Once
	done chan struct{}
}

func (w *firstWrite) Write(p []byte) (int, error) {
	w.once.Do(func() { close(w.done) })
	return w.to.Write(p)
}

// Eventually retries until a system that is starting lets try succeed.
func Eventually(ctx context.Context, try func(context.Context) error) error {
	for deadline := time.Now().Add(Grace); ; {
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
		err := try(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("it is not ready after %v: %w", Grace, err)
		}
		if err := nap.For(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}
