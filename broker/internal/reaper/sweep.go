package reaper

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

const (
	sweepEvery = time.Hour
	// sweepAgainLeases is how many leases' lengths pass before a sweep that left something open is followed
	// by another. The first after a broker's end is such a one: that broker's uploads may land later.
	sweepAgainLeases = 8
	// sweepDuty is how many times as long as a sweep took it rests at least.
	sweepDuty = 10
	// sweepBatch names are judged at a time, with a pause of batchPause after each full batch.
	sweepBatch = 5000
	batchPause = time.Second
	// orphansPerSweep and orphansPerRecord bound what a sweep adds to etcd.
	orphansPerSweep  = 10_000
	orphansPerRecord = 100
	probesPerSweep   = 1000
)

var checkProbe = regexp.MustCompile(`^[^/]+/checks/[A-Z2-7]{26}$`)

// suspect is a listed object, or an unfinished upload, with the name of a segment or a manifest.
type suspect struct {
	partition.ObjectName
	name  string
	size  int64
	abort func(context.Context) error // of an upload
}

// sweepStores looks for orphans in each writable store until ctx ends.
func (r *Reaper) sweepStores(ctx context.Context) {
	var ended atomic.Int64 // counts the brokers whose leases have ended
	leases := map[string]etcd.LeaseID{}
	count := func(changes []etcd.Change, _ etcd.Revision) {
		for _, c := range changes {
			if was, known := leases[c.Key]; known && (c.Deleted || was != c.Lease) {
				ended.Add(1)
			}
			if leases[c.Key] = c.Lease; c.Deleted {
				delete(leases, c.Key)
			}
		}
	}
	r.repeat(ctx, "cannot follow the brokers' leases", func(ctx context.Context) error {
		brokers, err := r.env.Meta.Follow(ctx, wire.BrokerLeasePrefix, count)
		if err != nil {
			return err
		}
		defer brokers.Close()
		r.env.Registry.EachStore(ctx, func(ctx context.Context, name string, rec *wire.StoreRecord) {
			if !rec.GetReadOnly() && !rec.GetRemoving() {
				s := &sweeper{env: r.env, name: name, ended: &ended, heeded: -1}
				r.repeat(ctx, "cannot look for orphans in store "+name, s.pass)
			}
		})
		return nil
	})
}

// sweeper files the orphans of one store as garbage. It judges a name only by what etcd says after
// the name was listed: whoever wrote the object had put it on record before.
type sweeper struct {
	env  *partition.Env
	name string

	ended            *atomic.Int64
	heeded           int64 // the value of ended at the last sweep
	due, restedUntil time.Time
	// probes holds when each object of a store check was first seen. No record tells whether its check still runs.
	probes map[string]time.Time
}

// sweep is one walk through a store.
type sweep struct {
	*sweeper
	store         objstore.Store
	batch         []suspect
	seenProbes    map[string]time.Time
	listed, filed int
	// open says that something could not be judged yet.
	open bool
}

func (s *sweeper) pass(ctx context.Context) error {
	began, ended := time.Now(), s.ended.Load()
	if began.Before(s.restedUntil) || ended == s.heeded && began.Before(s.due) || s.env.Registry.RolledBack(s.name) {
		return nil
	}
	w := &sweep{sweeper: s, seenProbes: map[string]time.Time{}}
	err := w.run(ctx)
	s.restedUntil = time.Now().Add(min(sweepDuty*nap.Work(time.Since(began), w.listed), sweepEvery))
	if err != nil {
		return err
	}
	if s.due = began.Add(sweepEvery); w.open || ended != s.heeded {
		s.due = time.Now().Add(sweepAgainLeases * s.env.Lease)
	}
	s.heeded = ended
	return nil
}

func (w *sweep) run(ctx context.Context) error {
	ids, err := ownIDs(ctx, w.env)
	if err != nil {
		return err
	}
	if w.store, err = w.env.Registry.Store(ctx, w.name); err != nil {
		return err
	}
	for _, id := range ids {
		if err := w.walk(ctx, id+"/"); err != nil {
			return err
		}
	}
	if err := w.judgeBatch(ctx); err != nil {
		return err
	}
	return w.fileProbes(ctx)
}

func (w *sweep) walk(ctx context.Context, prefix string) error {
	for o, err := range w.store.List(ctx, prefix) {
		if err == nil {
			err = w.consider(ctx, o.Name, max(o.Size, 1), nil)
		}
		if err != nil {
			return err
		}
	}
	for u, err := range w.store.Uploads(ctx, prefix) {
		if err != nil { // it takes a right of its own, and the lack of that is no reason to list the store over and over
			w.env.Logger.Warn("cannot look for unfinished uploads", "store", w.name, "cause", err)
			return ctx.Err()
		}
		if err := w.consider(ctx, u.Name, 0, u.Abort); err != nil {
			return err
		}
	}
	return nil
}

func (w *sweep) consider(ctx context.Context, name string, size int64, abort func(context.Context) error) error {
	if w.listed++; checkProbe.MatchString(name) && len(w.seenProbes) < probesPerSweep {
		w.seenProbes[name] = time.Now()
	}
	// A catalog that began before the current one can never become current.
	if cluster, sequence, ok := archive.ParseCatalogName(name); ok && abort != nil {
		if cluster != w.env.ClusterID || etcd.Revision(sequence) < w.env.Registry.Catalogued(w.name) {
			return abort(ctx)
		}
		w.open = true
	}
	parsed, ok := partition.ParseObjectName(name)
	if !ok {
		return nil
	}
	s := suspect{ObjectName: parsed, name: name, size: size, abort: abort}
	if w.batch = append(w.batch, s); len(w.batch) < sweepBatch {
		return nil
	}
	defer func() { _ = nap.For(ctx, batchPause) }()
	return w.judgeBatch(ctx)
}

func (w *sweep) fileProbes(ctx context.Context) error {
	seen := w.seenProbes
	var stale []*object
	for name := range seen {
		if first, known := w.probes[name]; known && seen[name].Sub(first) > registry.CheckLifetime {
			stale = append(stale, &object{Store: w.name, Name: name, Size: 1})
			delete(seen, name)
		} else if w.open = true; known {
			seen[name] = first
		}
	}
	w.probes = seen
	return w.file(ctx, wire.GarbagePrefix+"checks", stale)
}

// file records orphans under new keys that begin with a prefix.
func (w *sweep) file(ctx context.Context, prefix string, orphans []*object) error {
	for objects := range slices.Chunk(orphans, orphansPerRecord) {
		if w.filed >= orphansPerSweep {
			w.open = true
			return nil
		}
		key := prefix + "/orphans-" + archive.NewAttempt()
		txn, err := w.env.Registry.StoreGuard(etcd.Txn{}, w.name)
		if err == nil {
			_, err = w.env.Meta.Commit(ctx, txn.If(key, etcd.Absent).Put(key, &wire.GarbageRecord{Objects: objects}))
		}
		if errors.Is(err, etcd.ErrConflict) {
			w.open = true
			return nil
		}
		if err != nil {
			return err
		}
		w.filed += len(objects)
		w.env.Logger.Info("deleting objects that nothing refers to", "store", w.name, "objects", len(objects), "first", objects[0].GetName())
	}
	return nil
}
