package geo

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/budget"
)

// Env is what all of a broker's replicators share.
type Env struct {
	registry *registry.Registry
	logger   *slog.Logger
	memory   int64

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu          sync.Mutex
	links       map[string]*link
	accounts    map[string]*account
	replicators map[*replicator]bool
}

// account is what a broker keeps for a remote's name, whatever becomes of its record.
type account struct {
	// memory bounds the entries that are read and not yet confirmed. Each remote has its own, so a dead one holds up no other.
	memory                   *budget.Share
	messages, bytes, trimmed atomic.Int64
	failure                  atomic.Pointer[Failure]
	complaints               rate.Sometimes
}

// Failure is a failed attempt to replicate.
type Failure struct {
	// Code is its gRPC code.
	Code string
	Time time.Time
}

// Start returns an Env in which each remote may have a number of bytes on their way.
func Start(r *registry.Registry, memory int64, logger *slog.Logger) *Env {
	env := &Env{
		registry: r, logger: logger, memory: memory,
		links: map[string]*link{}, accounts: map[string]*account{}, replicators: map[*replicator]bool{},
	}
	env.ctx, env.stop = context.WithCancel(context.Background())
	env.running.Go(func() {
		for err := error(nil); err == nil; {
			outdated := r.Remotes().Outdated()
			env.mu.Lock()
			env.dropStaleLinks()
			env.mu.Unlock()
			err = await(env.ctx, outdated)
		}
	})
	return env
}

// Close ends all connections. The logs must have ended.
func (env *Env) Close() {
	env.mu.Lock()
	env.stop()
	env.mu.Unlock()
	env.running.Wait()
	env.mu.Lock()
	for _, l := range env.links {
		l.close(&env.running)
	}
	env.mu.Unlock()
	env.running.Wait()
}

// spawn starts work that Close waits for, unless that has been called.
func (env *Env) spawn(work func()) {
	env.mu.Lock()
	defer env.mu.Unlock()
	if env.ctx.Err() == nil {
		env.running.Go(work)
	}
}

// dropStaleLinks needs mu.
func (env *Env) dropStaleLinks() {
	records := env.registry.Remotes().Records
	for name, l := range env.links {
		if records[name].Revision != l.record.Revision {
			l.close(&env.running)
			delete(env.links, name)
		}
	}
}

// link returns the way to a remote. Its calls end when the remote's record changes.
func (env *Env) link(name string) (*link, error) {
	env.mu.Lock()
	defer env.mu.Unlock()
	if env.dropStaleLinks(); env.links[name] != nil {
		return env.links[name], nil
	}
	record := env.registry.Remotes().Records[name]
	if record.Value == nil {
		return nil, registry.ErrNoRemote(name)
	}
	l, err := newLink(name, record.Value)
	if err == nil {
		l.record, env.links[name] = record, l
	}
	return l, err
}

func (env *Env) enlist(r *replicator) *account {
	env.mu.Lock()
	defer env.mu.Unlock()
	if env.replicators[r] = true; env.accounts[r.remote] == nil {
		env.accounts[r.remote] = &account{memory: budget.NewShare(env.memory), complaints: rate.Sometimes{First: 3, Interval: 10 * time.Second}}
	}
	return env.accounts[r.remote]
}

func (env *Env) discharge(r *replicator) {
	env.mu.Lock()
	defer env.mu.Unlock()
	delete(env.replicators, r)
}

// Totals sums up a broker's replication to one remote.
type Totals struct {
	// Of the partitions that it serves.
	Backlog, Failing int64
	Lag              time.Duration
	Memory           int64
	// Since it started.
	Messages, Bytes, Trimmed int64
	LastFailure              *Failure
}

// Totals returns those of each remote that the broker has replicated to.
func (env *Env) Totals() map[string]*Totals {
	env.mu.Lock()
	all, replicators := map[string]*Totals{}, slices.Collect(maps.Keys(env.replicators))
	for name, a := range env.accounts {
		all[name] = &Totals{Memory: a.memory.Used(), Messages: a.messages.Load(), Bytes: a.bytes.Load(), Trimmed: a.trimmed.Load(), LastFailure: a.failure.Load()}
	}
	env.mu.Unlock()
	for _, r := range replicators {
		r.set.mu.Lock()
		stats, t := r.stats(), all[r.remote]
		r.set.mu.Unlock()
		t.Backlog, t.Lag = t.Backlog+stats.GetBacklog(), max(t.Lag, time.Duration(stats.GetLagMillis())*time.Millisecond)
		if stats.GetError() != "" {
			t.Failing++
		}
	}
	return all
}
