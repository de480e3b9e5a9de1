// Package system says what the comparison needs of a log service. Each has an adapter in a package of its own.
package system

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/child"
)

// Replicas is how many copies of each message every system keeps.
const Replicas = 3

// Version is that of one part of a system, such as its server or its client.
type Version struct {
	Part    string `json:"part"`
	Version string `json:"version"`
}

// System is a log service with one choice of settings.
type System interface {
	// Install fetches or builds the servers, and is called once. What it puts in dir is deleted after the run.
	Install(ctx context.Context, dir string) ([]Version, error)
	// Start starts an empty cluster on loopback, with all its files in the group's folder.
	// The group kills the servers in the end.
	Start(ctx context.Context, g *launch.Group) (Cluster, error)
}

// Cluster is a running system. It is used by one goroutine.
type Cluster interface {
	// CreateLog returns a new log that is ready for messages. It keeps them all, with or without a subscription.
	CreateLog(ctx context.Context, name string, partitions int) (Log, error)
	// PIDs returns the present ids of all servers' processes.
	PIDs() []int
	// Restart empties the servers' own caches, and returns once the logs can be read again.
	// No publisher or subscriber is open meanwhile. The page cache is the caller's to drop.
	Restart(ctx context.Context) error
	// Close drops the adapter's connections.
	Close()
}

// Pace tells an adapter what a user would set a client up for.
type Pace int

const (
	// Saturating is as many messages as can be taken: throughput counts, so batches are large.
	Saturating Pace = iota
	// Steady is a fixed rate well below that: latency counts, so nothing waits long for a batch to fill.
	Steady
	// Single is one message at a time, each after the acknowledgement of the last.
	Single
)

// Log is a topic, or its like.
type Log interface {
	// Publisher returns one that spreads its messages over all partitions, with no key and no compression.
	Publisher(ctx context.Context, pace Pace) (Publisher, error)
	// Subscriber returns the only consumer of a new durable subscription, which starts at the
	// first message. It is attached to all partitions, but should fetch little before it is used.
	Subscriber(ctx context.Context, subscription string, pace Pace) (Subscriber, error)
	// Stored returns how many messages the log holds, or an error if a copy of one is missing.
	Stored(ctx context.Context) (int64, error)
}

// Publisher must copy a payload that it needs after SendAsync has returned.
type Publisher interface {
	load.Publisher
	// Window is how many unacknowledged messages the driver may leave with it. With 0, SendAsync waits by itself.
	Window() int
	Close()
}

// Subscriber acknowledges what it has delivered in the cheapest way that is usual for the system, and does not wait for that.
type Subscriber interface {
	load.Subscriber
	Close()
}

// ModuleVersion returns the version of a Go module that is part of this program.
func ModuleVersion(path string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == path {
				return module.Version
			}
		}
	}
	return "unknown"
}

// Output runs a program and returns what it prints. Its complaints go to the user.
func Output(ctx context.Context, program string, args ...string) (string, error) {
	cmd := child.Command(ctx, program, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}
