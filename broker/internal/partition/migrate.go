package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// migrated is the first ledgers of a folded span, as they are in the store that it is moving to.
type migrated struct {
	manifest, attempt string
	members           []span
}

// awaitsMigration needs mu.
func (l *Log) awaitsMigration(s span) bool {
	m := l.latest.Migration
	return m != nil && s.segment != nil && s.segment.GetStore() == m.GetFrom() && s.ledger <= m.GetThrough()
}

// migrationLeft also counts what has moved and is not yet in its new store's catalog. It needs mu.
func (l *Log) migrationLeft() (ledgers, bytes int64) {
	for _, s := range l.spans[:l.offloaded] {
		if m := l.latest.Migration; s.ledger <= m.GetThrough() && s.segment.GetStore() == m.GetTo() && !l.catalogued(s) {
			ledgers++
		}
		if !l.awaitsMigration(s) {
			continue
		}
		ledgers, bytes = ledgers+s.ledgers(), bytes+s.bytes()
		if done := l.tidying.migrated; done != nil && done.manifest == s.segment.GetName() && len(done.members) > 0 {
			// The last one counts until the manifest is committed.
			ledgers -= min(int64(len(done.members)), s.ledgers()-1)
			bytes -= min(max(done.members[len(done.members)-1].after.bytes-s.before.bytes, 0), s.bytes()-1)
		}
	}
	return ledgers, bytes
}

// nextMigration returns the moving of one more ledger, if a migration wants that. It needs mu.
func (l *Log) nextMigration() step {
	i := slices.IndexFunc(l.spans[:l.offloaded], func(s span) bool { return l.awaitsMigration(s) && l.tidying.unmovable[s.ledger] == nil })
	if i < 0 {
		for _, err := range l.tidying.unmovable { // all the rest has moved, so these are tried again after a pause
			l.tidying.unmovable = nil
			return func(context.Context) error { return err }
		}
		return nil
	}
	s, previous, topic := l.spans[i], l.before(i).ledger, l.latest
	return func(ctx context.Context) error {
		move := l.migrateLedger
		if s.fold != nil {
			move = l.migrateMember
		}
		err := move(ctx, topic, s, previous)
		if err == nil {
			return nil
		}
		if err = fmt.Errorf("migrating from store %s to %s: %w", topic.Migration.GetFrom(), topic.Migration.GetTo(), err); !isDamage(err) {
			return err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.tidying.unmovable == nil {
			l.tidying.unmovable = map[int64]error{}
		}
		l.tidying.unmovable[s.ledger] = err
		return nil
	}
}

// migrationGuard holds while the migration is still the topic's, since the sweep takes the objects of any other for orphans.
func (l *Log) migrationGuard(began registry.Topic) (etcd.Txn, error) {
	topic, _ := l.env.Registry.Known(began.Name)
	if topic.Migration.GetAttempt() != began.Migration.GetAttempt() {
		return etcd.Txn{}, errOvertaken
	}
	return l.env.Registry.StoreGuard(topic.Guard(l.guard), topic.Migration.GetTo())
}

func (l *Log) migrateLedger(ctx context.Context, topic registry.Topic, s span, previous int64) error {
	moved, err := l.copyLedger(ctx, topic, s, previous)
	if err != nil {
		return err
	}
	return l.rewrite(ctx, []span{s}, func(now []span) (span, etcd.Txn, error) {
		txn, err := l.migrationGuard(topic)
		next := now[0]
		next.segment, next.damaged = moved, false
		return next, l.discard(txn, s.ledger, &wire.GarbageRecord{Objects: []*wire.SpanRecord_Object{s.segment}, Successor: moved.GetStore()}), err
	})
}

// migrateMember copies the next ledger of a folded span, or after the last one commits them all with a new manifest.
func (l *Log) migrateMember(ctx context.Context, topic registry.Topic, s span, previous int64) error {
	members, err := l.members(ctx, s)
	if err != nil {
		return err
	}
	next := &migrated{manifest: s.segment.GetName(), attempt: topic.Migration.GetAttempt()}
	l.mu.Lock()
	if done := l.tidying.migrated; done != nil && done.manifest == next.manifest && done.attempt == next.attempt {
		next.members = slices.DeleteFunc(slices.Clone(done.members), func(m span) bool { return m.ledger < members[0].ledger })
	}
	l.mu.Unlock()
	if n := len(next.members); n < len(members) {
		m := members[n]
		if n > 0 {
			previous = members[n-1].ledger
		}
		if m.segment, err = l.copyLedger(ctx, topic, m, previous); err == nil {
			next.members = append(next.members, m)
			l.mu.Lock()
			l.tidying.migrated = next
			l.mu.Unlock()
		}
		return err
	}
	folded, err := l.writeManifest(ctx, s, next.members)
	if err != nil {
		return err
	}
	txn, err := l.migrationGuard(topic)
	if err != nil {
		return err
	}
	return l.fulfil(ctx, txn, []span{s}, folded, &wire.GarbageRecord{Manifests: []*wire.SpanRecord_Object{s.segment}, Successor: topic.Migration.GetTo()})
}

// copyLedger writes a ledger anew to a migration's store, checking each entry, unless an earlier try has. The name depends
// only on the migration, so nothing here may delete it: an owner that was frozen could take away what its successor has committed.
func (l *Log) copyLedger(ctx context.Context, topic registry.Topic, s span, previous int64) (*wire.SpanRecord_Object, error) {
	if _, err := l.migrationGuard(topic); err != nil {
		return nil, err
	}
	info := l.segmentInfo(s.ledger, previous, topic.Migration.GetAttempt())
	moved := &wire.SpanRecord_Object{Store: topic.Migration.GetTo(), Name: info.ObjectName()}
	store, err := l.env.Registry.Store(ctx, moved.GetStore())
	if err != nil {
		return nil, err
	}
	if moved.Size, err = store.Size(ctx, moved.GetName()); err == nil {
		copied := s
		copied.segment = moved
		if err := l.checkFooter(ctx, copied, previous); !isDamage(err) {
			return moved, err
		}
	} else if !errors.Is(err, objstore.ErrNotFound) {
		return nil, err
	}
	l.abortUploads(ctx, store, moved.GetName())
	moved.Size, err = l.writeSegment(ctx, store, moved.GetStore(), info, s)
	return moved, err
}
