package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const (
	varveModule  = "github.com/varve/varve"
	natsModule   = "github.com/nats-io/nats-server/v2"
	natsGoModule = "github.com/nats-io/nats.go"
)

// programs are the servers, built at the versions that this module names.
type programs struct {
	varve, nats string
	versions    map[string]string
}

func build(ctx context.Context, dir string) (*programs, error) {
	p := &programs{varve: filepath.Join(dir, "varve"), nats: filepath.Join(dir, "nats-server"), versions: map[string]string{}}
	root, err := output(ctx, "go", "list", "-m", "-f", "{{.Dir}}", varveModule)
	if err != nil {
		return nil, fmt.Errorf("%w; run this in bench/peers", err)
	}
	if _, err := output(ctx, "go", "build", "-C", root, "-o", p.varve, "./cmd/varve"); err != nil {
		return nil, err
	}
	if _, err := output(ctx, "go", "build", "-o", p.nats, natsModule); err != nil {
		return nil, err
	}
	for name, command := range map[string][]string{
		"varve":       {p.varve, "version"},
		"nats-server": {"go", "list", "-m", "-f", "{{.Version}}", natsModule},
		"nats.go":     {"go", "list", "-m", "-f", "{{.Version}}", natsGoModule},
	} {
		if p.versions[name], err = output(ctx, command[0], command[1:]...); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func output(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stderr = environment(), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}

// environment leaves out the variables by which a shell's settings would change what is measured.
func environment() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "VARVE_") })
}

// group is the processes of one system, and the folder that holds their data.
type group struct {
	dir     string
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	ended   func() error
}

// newGroup's context, which start must be given, ends when any of the processes does.
func newGroup(ctx context.Context, parent string) (*group, context.Context, error) {
	dir, err := os.MkdirTemp(parent, "run-")
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	return &group{dir: dir, cancel: cancel, ended: func() error { return context.Cause(ctx) }}, ctx, nil
}

func (g *group) path(name string) string { return filepath.Join(g.dir, name) }

func (g *group) start(ctx context.Context, name, program string, args ...string) error {
	logFile, err := os.Create(g.path(name + ".log"))
	if err != nil {
		return err
	}
	defer logFile.Close()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = environment(), logFile, logFile
	if err := cmd.Start(); err != nil {
		return err
	}
	g.running.Go(func() {
		_ = cmd.Wait()                         // ProcessState says how it ended
		text, _ := os.ReadFile(logFile.Name()) // the exit is reported with or without it
		g.cancel(fmt.Errorf("process %s ended (%v); its log ends:\n%s", name, cmd.ProcessState, text[max(len(text)-2000, 0):]))
	})
	return nil
}

// stop kills the processes and deletes their data. It returns why the run failed, if it
// did, where the end of a process counts for more than the error that it caused.
func (g *group) stop(err error) error {
	if cause := g.ended(); cause != nil {
		err = cause
	}
	g.cancel(nil)
	g.running.Wait()
	return errors.Join(err, os.RemoveAll(g.dir), syncFolder(filepath.Dir(g.dir)))
}

// syncFolder commits the deletions, so that the next system's first sync does not pay for them.
func syncFolder(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// freeAddresses returns n different addresses on loopback.
func freeAddresses(ctx context.Context, n int) ([]string, error) {
	addrs := make([]string, n)
	for i := range addrs {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		addrs[i] = l.Addr().String()
	}
	return addrs, nil
}
