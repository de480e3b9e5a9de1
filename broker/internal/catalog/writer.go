package catalog

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"
	"time"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

const (
	// writeTimeout is less than the time for which etcd keeps a revision.
	writeTimeout    = 5 * time.Minute
	withdrawTimeout = 5 * time.Second
)

var errRolledBack = errors.New("etcd has been rolled back")

// writer writes the catalogs of one store.
type writer struct {
	Config
	name string
}

// outcome is how far an attempt got.
type outcome struct {
	revision etcd.Revision
	records  int
}

// listed is a catalog in the store.
type listed struct {
	name     string
	sequence int64
}

func (w *writer) key() string { return wire.CatalogPrefix + w.name }

func (w *writer) write(ctx context.Context) (outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if at, unused, err := w.unused(ctx); unused || err != nil {
		return outcome{revision: at}, err
	}
	store, err := w.Registry.Store(ctx, w.name)
	if err != nil {
		return outcome{}, err
	}
	// Whatever is listed was reserved before the record is read.
	old, err := w.list(ctx, store)
	if err != nil {
		return outcome{}, err
	}
	turn, err := w.reserve(ctx, old)
	if err != nil {
		return outcome{}, err
	}
	header := &wire.CatalogHeader{Cluster: w.ClusterID, Store: w.name, Sequence: turn.rec.GetReserved(), Time: time.Now().UnixNano()}
	name := archive.CatalogName(w.ClusterID, header.GetSequence(), archive.NewAttempt())
	s := &snapshot{etcd: w.Meta.At(turn.shows)}
	err = upload(ctx, store, name, func(out io.Writer) error { return s.encode(ctx, out, header) })
	if err == nil {
		_, err = w.Meta.Commit(ctx, turn.guard.Put(w.key(), &wire.CatalogRecord{
			Revision: int64(turn.shows), Sequence: header.GetSequence(), Reserved: header.GetSequence(), WrittenAt: header.GetTime(), Error: s.flaw,
		}))
	}
	current := turn.rec.GetSequence()
	if err != nil {
		w.withdraw(ctx, store, name)
		if current > 0 { // attempts that keep failing must not pile up
			_ = prune(ctx, store, old, func(sequence int64) bool { return sequence > current }) // the first error is the one to report
		}
		return outcome{records: s.records}, err
	}
	if err := prune(ctx, store, old, func(sequence int64) bool { return sequence != current }); err != nil && ctx.Err() == nil {
		w.Logger.Warn("an outdated catalog stays until the next is written", "store", w.name, "cause", err)
	}
	return outcome{revision: turn.shows, records: s.records}, nil
}

// unused reports whether the cluster has never had anything to rebuild. It then writes no catalog, so
// that one which was started only to restore another does not appear in the store as a second choice.
func (w *writer) unused(ctx context.Context) (etcd.Revision, bool, error) {
	if w.Registry.Catalogued(w.name) > 0 {
		return 0, false, nil
	}
	now, err := w.Meta.Now(ctx)
	if err != nil {
		return 0, false, err
	}
	for _, prefix := range []string{wire.LedgerCounterKey, wire.TopicPrefix, wire.PolicyPrefix, wire.GrantPrefix, wire.GarbagePrefix, wire.CatalogPrefix} {
		for _, err := range now.Scan(ctx, prefix) {
			return 0, false, err
		}
	}
	for _, prefix := range []string{wire.TenantPrefix, wire.NamespacePrefix} {
		for stored, err := range now.Scan(ctx, prefix) {
			if err != nil || !registry.Initial(stored) {
				return 0, false, err
			}
		}
	}
	return now.Revision(), true, nil
}

func (w *writer) list(ctx context.Context, store objstore.Store) ([]listed, error) {
	var found []listed
	for object, err := range store.List(ctx, archive.CatalogFolder(w.ClusterID)) {
		if err != nil {
			return nil, err
		}
		if _, sequence, ok := archive.ParseCatalogName(object.Name); ok {
			found = append(found, listed{name: object.Name, sequence: sequence})
		}
	}
	return found, nil
}

// turn is the right to write one catalog.
type turn struct {
	rec   *wire.CatalogRecord
	shows etcd.Revision
	// guard holds until anyone else reserves, or the store's record changes.
	guard etcd.Txn
}

func (w *writer) reserve(ctx context.Context, old []listed) (turn, error) {
	rec, stored, store, err := w.read(ctx)
	if err != nil {
		return turn{}, err
	}
	// A store that was removed while out of reach, and added again, still has the catalogs from before.
	accounted := max(rec.GetReserved(), int64(store.Created))
	if stored.Revision != etcd.Absent && stored.Decode(&wire.CatalogRecord{}) != nil {
		accounted = int64(stored.Revision)
	}
	for _, c := range old {
		if c.sequence > accounted {
			return turn{}, fmt.Errorf("%w, as by restoring a snapshot of it: the store holds catalog %s, which is later than any that etcd knows of, "+
				"so nothing is written there or deleted. Stop this cluster and run `varve offload restore URL --take-over` in an empty one; "+
				"or, to give up all that etcd has forgotten, move the objects under %s out of the store", errRolledBack, c.name, archive.CatalogFolder(w.ClusterID))
		}
	}
	rec.Reserved, rec.RolledBack = max(int64(stored.AsOf), rec.GetReserved()+1), false
	guard := etcd.Txn{}.If(store.Key, store.Revision)
	at, err := w.Meta.Commit(ctx, guard.If(w.key(), stored.Revision).Put(w.key(), rec))
	return turn{rec: rec, shows: stored.AsOf, guard: guard.If(w.key(), at)}, err
}

// read returns the catalog's record, empty if it is missing or damaged, and that of the store, which must be writable.
func (w *writer) read(ctx context.Context) (rec *wire.CatalogRecord, stored, store etcd.Record, err error) {
	var s wire.StoreRecord
	store, err = w.Meta.Get(ctx, wire.StorePrefix+w.name, &s)
	if errors.Is(err, etcd.ErrNotFound) || s.GetRemoving() || s.GetReadOnly() {
		err = etcd.ErrConflict
	}
	if err != nil {
		return nil, stored, store, err
	}
	rec = &wire.CatalogRecord{}
	if stored, err = w.Meta.Get(ctx, w.key(), rec); errors.Is(err, etcd.ErrNotFound) || errors.Is(err, etcd.ErrDamaged) {
		rec, err = &wire.CatalogRecord{}, nil
	}
	return rec, stored, store, err
}

// report records why an attempt failed. If that fails too, the next attempt's cause is recorded.
func (w *writer) report(ctx context.Context, cause error) {
	rec, stored, store, err := w.read(ctx)
	if text := strings.ToValidUTF8(cause.Error(), "?"); err == nil && rec.GetError() != text && stored.Decode(&wire.CatalogRecord{}) == nil {
		rec.Error, rec.RolledBack = text, rec.GetRolledBack() || errors.Is(cause, errRolledBack)
		_, _ = w.Meta.Commit(ctx, etcd.Txn{}.If(store.Key, store.Revision).If(w.key(), stored.Revision).Put(w.key(), rec))
	}
}

// withdraw deletes a catalog that may have landed after its store's removal had deleted the others.
func (w *writer) withdraw(ctx context.Context, store objstore.Store, name string) {
	if _, err := w.Registry.StoreGuard(etcd.Txn{}, w.name); err == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
	defer cancel()
	if _, err := w.Meta.Get(ctx, w.key(), &wire.CatalogRecord{}); errors.Is(err, etcd.ErrNotFound) {
		_ = store.Delete(ctx, name) // the cluster has no further business with the store
	}
}

func prune(ctx context.Context, store objstore.Store, old []listed, outdated func(sequence int64) bool) error {
	for _, c := range old {
		if !outdated(c.sequence) {
			continue
		}
		if err := store.Delete(ctx, c.name); err != nil {
			return err
		}
	}
	return nil
}

// digest sums up and counts what is written to it.
type digest struct {
	hash hash.Hash
	size int64
}

func (d *digest) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.hash.Write(p)
}

// upload stores an object, and checks that all of it reads back.
func upload(ctx context.Context, store objstore.Store, name string, write func(io.Writer) error) error {
	written, read := &digest{hash: sha256.New()}, sha256.New()
	var cause error
	err := store.Put(ctx, name, func(out io.Writer) error {
		cause = write(io.MultiWriter(out, written))
		return cause
	})
	if errors.Is(cause, etcd.ErrDamaged) { // which is not the store's doing
		return cause
	}
	if err != nil {
		return err
	}
	body, err := store.Get(ctx, name, 0, written.size)
	if err != nil {
		return err
	}
	_, err = io.Copy(read, body)
	if err = errors.Join(err, body.Close()); err == nil && !bytes.Equal(read.Sum(nil), written.hash.Sum(nil)) {
		return fmt.Errorf("catalog %s is %w: it reads back as other bytes than were written", name, formats.ErrDamaged)
	}
	return err
}
