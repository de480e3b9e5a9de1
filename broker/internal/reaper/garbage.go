package reaper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

const (
	// collectBatch records are worked on at a time.
	collectBatch     = 16
	deletesPerRecord = 4
	requestTimeout   = 30 * time.Second
	// lingerLeases is how many leases' lengths an unfinished upload is given to land. By then its owner has
	// heard of the deletion, or else the bookies have, and no longer give it the entries.
	lingerLeases = 5
	// A collector rests this many times as long as it spent on reading past other stores' garbage.
	skipDuty = 10
)

type object = wire.SpanRecord_Object

// collector deletes the garbage of one store. That of a read-only store it only takes off the record.
type collector struct {
	env      *partition.Env
	store    string
	readOnly bool
	// after is the key at which the last pass failed. The next goes on from there, so objects that cannot be deleted block no others.
	after     string
	restUntil time.Time
	// lingering holds, by key, the time from which a record's unfinished uploads are deleted for the last time.
	lingering map[string]time.Time
}

// garbage is a record with objects in the collector's store.
type garbage struct {
	stored       etcd.Record
	mine, others *wire.GarbageRecord
	lingers      bool
	err          error
}

func newCollector(env *partition.Env, store string, readOnly bool) *collector {
	return &collector{env: env, store: store, readOnly: readOnly, lingering: map[string]time.Time{}}
}

// pass fails only if it met failures and got nothing done, so that a few bad objects do not slow the rest down.
func (c *collector) pass(ctx context.Context) error {
	if time.Now().Before(c.restUntil) {
		return nil
	}
	var (
		batch   []garbage
		failure error
		done    int
		read    int
	)
	// Read before the garbage is, so that a take-over meanwhile cannot make ours what a trial has filed.
	own, err := ownIDs(ctx, c.env)
	if err != nil {
		return err
	}
	began, working := time.Now(), time.Duration(0)
	flush := func() (stuck bool) {
		started := time.Now()
		n, err := c.collect(ctx, own, batch)
		if working, batch, done = working+time.Since(started), nil, done+n; err != nil {
			failure = err
		}
		return n == 0
	}
	for stored, err := range c.env.Meta.Scan(ctx, wire.GarbagePrefix, c.after) {
		if err != nil {
			return err
		}
		read++
		if g, due := c.examine(stored); due {
			batch = append(batch, g)
		}
		if len(batch) == collectBatch && flush() {
			c.after = stored.Key
			return failure
		}
	}
	flush()
	if c.after != "" && done == 0 && failure == nil { // nothing was tried, which must not pass for success
		c.after = ""
		return c.pass(ctx)
	}
	// What is left this long was finished by another broker, or will be deleted twice more.
	maps.DeleteFunc(c.lingering, func(_ string, due time.Time) bool { return time.Since(due) > time.Hour })
	c.after, c.restUntil = "", time.Now().Add(min(skipDuty*nap.Work(time.Since(began)-working, read)-lookEvery, lastRetry))
	if done > 0 {
		return nil
	}
	return failure
}

// examine reports whether a record has work for this collector now.
func (c *collector) examine(stored etcd.Record) (_ garbage, due bool) {
	g := garbage{stored: stored, mine: &wire.GarbageRecord{}, others: &wire.GarbageRecord{}}
	var rec wire.GarbageRecord
	if err := stored.Decode(&rec); err != nil {
		c.env.Logger.Warn("a deleted ledger's objects are left to the orphan sweep", "cause", err)
		return g, true
	}
	g.mine.Objects, g.others.Objects = c.split(rec.GetObjects())
	g.mine.Manifests, g.others.Manifests = c.split(rec.GetManifests())
	if empty(g.mine) || c.readOnly {
		return g, !empty(g.mine) || empty(g.others)
	}
	lastTime, deletedOnce := c.lingering[stored.Key]
	// An object without a size was never committed, so its upload may land after it has been deleted.
	g.lingers = !deletedOnce && slices.ContainsFunc(g.mine.GetObjects(), func(o *object) bool { return o.GetSize() == 0 })
	registry := c.env.Registry
	catalogued := stored.Revision <= registry.Catalogued(c.store) && !registry.RolledBack(c.store)
	if g.others.Successor = rec.GetSuccessor(); registry.Writes(rec.GetSuccessor()) {
		catalogued = catalogued && stored.Revision <= registry.Catalogued(rec.GetSuccessor())
	}
	return g, catalogued && !time.Now().Before(lastTime)
}

func (c *collector) split(objects []*object) (mine, others []*object) {
	for _, o := range objects {
		if o.GetStore() == c.store {
			mine = append(mine, o)
		} else {
			others = append(others, o)
		}
	}
	return mine, others
}

func empty(rec *wire.GarbageRecord) bool { return len(rec.GetObjects())+len(rec.GetManifests()) == 0 }

// collect returns how many of the records it got done with, and the error of one of the others.
func (c *collector) collect(ctx context.Context, own []string, batch []garbage) (done int, failure error) {
	if len(batch) == 0 {
		return 0, nil
	}
	e, err := c.eraser(ctx, own)
	if err != nil {
		return 0, err
	}
	var deletions sync.WaitGroup
	for i, g := range batch {
		deletions.Go(func() {
			if batch[i].err = e.erase(ctx, g.mine); batch[i].err == nil && !g.lingers {
				batch[i].err = c.strikeOff(ctx, g)
			}
		})
	}
	deletions.Wait()
	for _, g := range batch {
		if g.err != nil {
			failure = g.err
			continue
		}
		if done++; g.lingers {
			c.lingering[g.stored.Key] = time.Now().Add(lingerLeases * c.env.Lease)
		} else {
			delete(c.lingering, g.stored.Key)
		}
	}
	return done, failure
}

// ownIDs returns the ids of the clusters whose objects this one may delete: its own, and then the adopted ones.
func ownIDs(ctx context.Context, env *partition.Env) ([]string, error) {
	var cluster wire.ClusterRecord
	_, err := env.Meta.Get(ctx, wire.ClusterKey, &cluster)
	return append([]string{env.ClusterID}, cluster.GetAdopted()...), err
}

// eraser deletes objects from a store, and passes over those of other clusters.
type eraser struct {
	store  objstore.Store
	own    []string
	logger *slog.Logger
}

func (c *collector) eraser(ctx context.Context, own []string) (e eraser, err error) {
	if e.logger = c.env.Logger; c.readOnly {
		return e, nil
	}
	e.own = own
	e.store, err = c.env.Registry.Store(ctx, c.store)
	return e, err
}

func (e eraser) owns(name string) bool {
	id, _, found := strings.Cut(name, "/")
	return found && slices.Contains(e.own, id)
}

func (e eraser) erase(ctx context.Context, rec *wire.GarbageRecord) error {
	if err := e.delete(ctx, rec.GetObjects()...); err != nil {
		return err
	}
	for _, manifest := range rec.GetManifests() {
		segments, err := e.members(ctx, manifest)
		if err == nil {
			err = e.delete(ctx, segments...)
		}
		if err == nil {
			err = e.delete(ctx, manifest)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// members returns the segments that may have to go before a manifest. One that is gone went after them.
func (e eraser) members(ctx context.Context, manifest *object) ([]*object, error) {
	if !e.owns(manifest.GetName()) {
		return nil, nil
	}
	m, err := readManifest(ctx, e.store, manifest)
	switch {
	case errors.Is(err, formats.ErrDamaged):
		e.logger.Warn("a deleted manifest's segments are left to the orphan sweep", "manifest", manifest.GetName(), "cause", err)
	case err != nil && !errors.Is(err, objstore.ErrNotFound):
		return nil, err
	}
	var segments []*object
	for _, a := range m.GetSpans() {
		segments = append(segments, a.GetSpan().GetSegment())
	}
	return segments, nil
}

func readManifest(ctx context.Context, store objstore.Store, manifest *object) (*wire.Manifest, error) {
	if size := manifest.GetSize(); size < 1 || size > archive.MaxManifest {
		return nil, fmt.Errorf("%w: it is on record with %d bytes", formats.ErrDamaged, size)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	b, err := objstore.ReadRange(ctx, store, manifest.GetName(), 0, manifest.GetSize())
	if err != nil {
		return nil, err
	}
	return archive.DecodeManifest(b)
}

func (e eraser) delete(ctx context.Context, objects ...*object) error {
	deletions, ctx := errgroup.WithContext(ctx)
	deletions.SetLimit(deletesPerRecord)
	for _, o := range objects {
		if !e.owns(o.GetName()) {
			continue
		}
		deletions.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			if err := ctx.Err(); err != nil {
				return err
			}
			return e.store.Delete(ctx, o.GetName())
		})
	}
	return deletions.Wait()
}

// strikeOff takes this store's objects off their record. After a conflict the next pass sees what is left.
func (c *collector) strikeOff(ctx context.Context, g garbage) error {
	txn := etcd.Txn{}.If(g.stored.Key, g.stored.Revision)
	if empty(g.others) {
		txn = txn.Delete(g.stored.Key)
	} else {
		txn = txn.Put(g.stored.Key, g.others)
	}
	if _, err := c.env.Meta.Commit(ctx, txn); !errors.Is(err, etcd.ErrConflict) {
		return err
	}
	return nil
}
