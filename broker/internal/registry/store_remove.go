package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

// How long a removal waits for what a migration or a deletion has just left to go, and how often it looks.
const (
	deletionPatience = 15 * time.Second
	deletionPoll     = 500 * time.Millisecond
)

var errDeleting = errors.New("objects there are yet to be deleted; try again later, and see `varve store check` if that lasts")

// RemoveStore forgets a store that nothing needs, and deletes this cluster's catalogs, and its adopted ones', from it if it answers.
//
// Whatever comes to need a store is written under the revision of its record. So the record is marked, and the
// search for users after that is final. A first search spares a store in use the mark, which fails its uploads.
func (r *Registry) RemoveStore(ctx context.Context, name string) error {
	giveUp := time.Now().Add(deletionPatience)
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < 2*deletionPatience {
		giveUp = time.Now().Add(time.Until(deadline) / 2)
	}
	for {
		err := r.removeStore(ctx, name)
		switch {
		case errors.Is(err, etcd.ErrConflict):
		case r.passes(name, err) && time.Until(giveUp) > deletionPoll:
			time.Sleep(deletionPoll)
		default:
			return err
		}
	}
}

// passes reports whether only deletions are in a removal's way, in a store that works.
func (r *Registry) passes(name string, obstacle error) bool {
	return errors.Is(obstacle, errDeleting) && r.catalogs.View().Records[name].Value.GetError() == ""
}

// CheckRemovable returns an error if there is no such store, or something needs it that RemoveStore would not wait for.
func (r *Registry) CheckRemovable(ctx context.Context, name string) error {
	set, err := r.readStores(ctx)
	if err != nil {
		return err
	}
	if store, _ := set.split(name); store.StoreRecord == nil {
		return errNoStore(fault.NotFound, name)
	}
	if err := r.checkUnused(ctx, name); !r.passes(name, err) {
		return err
	}
	return nil
}

func (r *Registry) removeStore(ctx context.Context, name string) error {
	set, err := r.readStores(ctx)
	if err != nil {
		return err
	}
	store, others := set.split(name)
	if store.StoreRecord == nil {
		return errNoStore(fault.NotFound, name)
	}
	if !store.GetRemoving() {
		if err := r.checkUnused(ctx, name); err != nil {
			return err
		}
		if err := r.mark(ctx, &store, true); err != nil {
			return err
		}
	}
	// A caller that leaves must not leave the mark behind.
	ctx = context.WithoutCancel(ctx)
	if err := r.checkUnused(ctx, name); err != nil {
		return cmp.Or(r.mark(ctx, &store, false), err)
	}
	answers := !store.GetReadOnly() && !r.RolledBack(name) && r.deleteCatalogs(ctx, store) == nil
	txn := set.turn.If(store.stored.Key, store.stored.Revision).Delete(store.stored.Key).Delete(wire.CatalogPrefix + name)
	if others = slices.DeleteFunc(others, func(s namedStore) bool { return !s.writable() }); store.GetIsDefault() && len(others) > 0 {
		heir := slices.MinFunc(others, func(a, b namedStore) int { return cmp.Compare(a.stored.Created, b.stored.Created) })
		heir.IsDefault = true
		txn = heir.put(txn)
	}
	if _, err := r.meta.Commit(ctx, txn); err != nil {
		return err
	}
	if answers {
		_ = r.deleteCatalogs(ctx, store) // one may have been on its way; its writer deletes one that lands later still
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	_ = r.syncStores(ctx) // the store is gone, however soon this broker's view shows it
	return nil
}

func (r *Registry) mark(ctx context.Context, s *namedStore, removing bool) error {
	rec := proto.CloneOf(s.StoreRecord)
	rec.Removing = removing
	at, err := r.meta.Commit(ctx, etcd.Txn{}.If(s.stored.Key, s.stored.Revision).Put(s.stored.Key, rec))
	s.StoreRecord, s.stored.Revision = rec, at
	return err
}

// deleteCatalogs spares those begun after the mark: they belong to a store that has been added again.
func (r *Registry) deleteCatalogs(ctx context.Context, marked namedStore) error {
	ctx, cancel := context.WithTimeout(ctx, 2*lookTimeout)
	defer cancel()
	s, err := r.open(ctx, marked.GetUrl())
	if err != nil {
		return err
	}
	var cluster wire.ClusterRecord
	if _, err := r.meta.Get(ctx, wire.ClusterKey, &cluster); err != nil {
		return err
	}
	// Its own go last: without them, an adopted cluster would look as if it had no heir.
	for _, id := range append(cluster.GetAdopted(), r.clusterID) {
		for object, err := range s.List(ctx, archive.CatalogFolder(id)) {
			if _, sequence, ok := archive.ParseCatalogName(object.Name); ok && (id != r.clusterID || sequence <= int64(marked.stored.Revision)) {
				err = s.Delete(ctx, object.Name)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// userSearch looks through etcd at one revision for what needs a store.
type userSearch struct {
	*Registry
	store string
	byUID map[string]Topic
}

// checkUnused fails with the first user of a store, or at a damaged record, which may be one.
func (r *Registry) checkUnused(ctx context.Context, name string) error {
	now, err := r.meta.Now(ctx)
	if err != nil {
		return err
	}
	var deleting error // which passes, and so is told only if there is nothing else
	s := userSearch{Registry: r, store: name, byUID: map[string]Topic{}}
	for _, kind := range []struct {
		prefix string
		use    func(etcd.Record) (string, error)
	}{
		{wire.TopicPrefix, s.byTopic}, {wire.SpanPrefix, s.bySpan}, {wire.PolicyPrefix, s.byPolicy},
		{wire.TenantPrefix, s.byTenant}, {wire.GarbagePrefix, s.byGarbage},
	} {
		for stored, err := range now.Scan(ctx, kind.prefix) {
			if err != nil {
				return err
			}
			if use, err := kind.use(stored); errors.Is(err, errDeleting) {
				deleting = fault.New(fault.Refused, "store %s is in use: %w", name, err)
			} else if err != nil {
				return fault.New(fault.Refused, "cannot tell whether store %s is in use: %w", name, err)
			} else if use != "" {
				return fault.New(fault.Refused, "store %s is in use: %s", name, use)
			}
		}
	}
	return deleting
}

func (s userSearch) byTopic(stored etcd.Record) (string, error) {
	name, ok := topicName(stored.Key)
	if !ok {
		return "", nil
	}
	t, err := decodeTopic(name, stored)
	if s.byUID[t.UID] = t; err != nil || t.Attachment == nil || t.Attachment.GetStore() != s.store {
		return "", err
	}
	return fmt.Sprintf("topic %s is attached through it; delete that topic first", name), nil
}

func (s userSearch) bySpan(stored etcd.Record) (string, error) {
	var span wire.SpanRecord
	if err := stored.Decode(&span); err != nil {
		return "", err
	}
	uid, _, _ := strings.Cut(strings.TrimPrefix(stored.Key, wire.SpanPrefix), "/")
	t, holds := s.byUID[uid], s.here(span.GetSegment())
	switch {
	case !holds && !s.here(span.GetUpload()):
		if ledger, _ := wire.LastNumber(stored.Key); s.awaitsMigration(t, ledger, &span) {
			return fmt.Sprintf("topic %s is being migrated to it; wait for that, or migrate the topic elsewhere", t.Name), nil
		}
		return "", nil
	case t.Name == names.Topic{}:
		return "", errDeleting
	case t.Attachment != nil:
		return fmt.Sprintf("attached topic %s has history in it; delete that topic first", t.Name), nil
	case holds:
		return fmt.Sprintf("topic %s has history in it; move that with `varve offload migrate %[1]s --from %s --to STORE`, or delete the topic", t.Name, s.store), nil
	}
	return fmt.Sprintf("topic %s has an unfinished upload to it; see `varve offload status %[1]s`", t.Name), nil
}

func (s userSearch) awaitsMigration(t Topic, ledger int64, span *wire.SpanRecord) bool {
	m := t.Migration
	if m == nil || m.GetTo() != s.store || ledger > m.GetThrough() && span.GetFold() == nil {
		return false
	}
	if span.GetSegment() == nil {
		return s.Settings(t).Store == m.GetFrom()
	}
	return span.GetSegment().GetStore() == m.GetFrom()
}

func (s userSearch) byPolicy(stored etcd.Record) (string, error) {
	policy, err := DecodePolicy(stored)
	if err != nil || policy.OffloadStore == nil || policy.GetOffloadStore() != s.store {
		return "", err
	}
	kind, scope := wire.ParsePolicyKey(stored.Key)
	whose := string(kind) + " " + scope
	switch kind {
	case wire.ClusterPolicy:
		whose, scope = "the cluster", "--default"
	case wire.TopicPolicy:
		scope = s.byUID[scope].Name.String()
		whose = "topic " + scope
	}
	return fmt.Sprintf("the policy of %s names it; change that with `varve offload policy set %s --store NAME`, or unset it", whose, scope), nil
}

func (s userSearch) byTenant(stored etcd.Record) (string, error) {
	var rec wire.TenantRecord
	if err := stored.Decode(&rec); err != nil || !slices.Contains(rec.GetStores(), s.store) {
		return "", err
	}
	return fmt.Sprintf("tenant %s lists it; change that with `varve tenant update %[1]s --stores A,B`", strings.TrimPrefix(stored.Key, wire.TenantPrefix)), nil
}

func (s userSearch) byGarbage(stored etcd.Record) (string, error) {
	var rec wire.GarbageRecord
	// The reaper drops a damaged record.
	if stored.Decode(&rec) == nil && slices.ContainsFunc(slices.Concat(rec.GetObjects(), rec.GetManifests()), s.here) {
		return "", errDeleting
	}
	return "", nil
}

func (s userSearch) here(o *wire.SpanRecord_Object) bool { return o != nil && o.GetStore() == s.store }
