package partition

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

const (
	// A snapshot is due once the next owner would have to replay this much of the log,
	snapshotBytes   = 32 << 20
	snapshotEntries = 20_000
	// or this much of the cursor ledger, and more than the snapshot itself.
	changesBytes   = 1 << 20
	changesEntries = 10_000
	// stateEntryBytes is the size from which cursor changes go into another entry.
	stateEntryBytes = 256 << 10
)

// cursorState is what etcd says about the cursor ledger. It is read with mu or the saver's turn held, and changed with both.
type cursorState struct {
	record   *wire.StateRecord
	revision etcd.Revision
	// open is nil while the cursor ledger takes no changes: the next one then brings a snapshot.
	open *stateWriter
	// leftover says that an earlier owner left an unfinished ledger, which a snapshot deletes.
	leftover bool
}

// uncovered is what has been acknowledged since the last snapshot was begun.
type uncovered struct{ entries, bytes int64 }

func (u *uncovered) count(e entry.Entry) {
	u.entries++
	u.bytes += int64(len(e))
}

func coveredBy(record *wire.StateRecord) Position {
	return Position{Ledger: record.GetCoversLedger(), Entry: record.GetCoversEntry()}
}

// covered reports whether the marks can be rebuilt without a span. It needs mu.
func (l *Log) covered(s span) bool {
	return l.topic.Attachment != nil || coveredBy(l.state.record).Compare(s.end()) >= 0
}

// snapshotDue needs mu.
func (l *Log) snapshotDue() bool {
	return l.uncovered.entries >= snapshotEntries || l.uncovered.bytes >= snapshotBytes || l.state.leftover ||
		l.state.open != nil && (l.state.open.long.Load() || l.state.open.writer.WantsRepair())
}

func (l *Log) stateKey() string { return wire.PartitionKey(wire.StatePrefix, l.topic.UID, l.partition) }

func (l *Log) loadState(ctx context.Context) error {
	l.state.record = &wire.StateRecord{Format: wire.CursorFormat}
	stored, err := l.env.Meta.Get(ctx, l.stateKey(), l.state.record)
	if l.state.revision = stored.Revision; errors.Is(err, etcd.ErrNotFound) {
		return nil
	}
	l.state.leftover = l.state.record.GetUnfinished() != 0
	return err
}

// loadCursorLedger fences the cursor ledger, and restores the marks and cursors from it.
func (l *Log) loadCursorLedger(ctx context.Context) error {
	for _, origin := range l.state.record.GetOrigins().GetMarks() {
		l.origins.restore(origin)
	}
	for _, change := range l.state.record.GetCursors() {
		if err := l.subs.Restore(change); err != nil {
			return err
		}
	}
	if l.state.record.GetLedger() == 0 {
		return nil
	}
	closed, err := l.env.Ledgers.Recover(ctx, l.state.record.GetLedger(), l.guard)
	if err == nil {
		err = l.readCursorLedger(ctx, closed)
	}
	if err != nil {
		return fmt.Errorf("its cursor ledger: %w", err)
	}
	return nil
}

var errCutSnapshot = errors.New("it ends inside its snapshot; `varve topic recover --accept-loss` starts the subscriptions over")

func (l *Log) readCursorLedger(ctx context.Context, closed ledger.Ledger) error {
	if closed.Last+1 < l.state.record.GetSnapshotEntries() {
		return errCutSnapshot
	}
	reader := l.env.Ledgers.ReaderOf(closed)
	for next := int64(0); next <= closed.Last; {
		entries, err := reader.Read(ctx, next, closed.Last, readBytes)
		if err != nil {
			return err
		}
		for _, e := range entries {
			var part wire.StateEntry
			if err := part.UnmarshalVT(e.Payload()); err != nil {
				return err
			}
			l.marks.restore(&part)
			for _, c := range part.GetReplicators() {
				l.replication.Restore(c)
			}
			for _, change := range part.GetCursors() {
				if err := l.subs.Restore(change); err != nil {
					return err
				}
			}
			next++
		}
	}
	return nil
}

// replayMarks brings the marks up to date from the entries after the snapshot, all of which are still on bookies.
func (l *Log) replayMarks(ctx context.Context) error {
	for r := l.newReader(coveredBy(l.state.record)); ; {
		entries, _, err := r.read(ctx, readBytes)
		if err != nil || len(entries) == 0 {
			return err
		}
		for _, e := range entries {
			var meta wire.EntryMeta
			if err := meta.UnmarshalVT(e.Meta()); err != nil {
				return fault.Damaged(e.Position(), err)
			}
			l.origins.restore(meta.GetOrigin())
			l.marks.record(markName(&meta), Receipt{Sequence: meta.GetSequence(), Position: e.Position()}, e.Time())
			l.uncovered.count(e)
		}
	}
}

// snapshot is rollCursorLedger as a step of upkeep.
func (l *Log) snapshot(ctx context.Context) error {
	if err := l.saver.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.saver.turn.Release(1)
	return l.rollCursorLedger(ctx)
}

// rollCursorLedger writes the marks and the cursors to a new cursor ledger. Once they are
// durable, one transaction points to it and deletes the old one, so only a whole snapshot is
// ever current. The ledger stays open if there are cursors to change. It needs the saver's turn.
func (l *Log) rollCursorLedger(ctx context.Context) error {
	if err := l.env.Snapshots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.env.Snapshots.Release(1)
	l.mu.Lock()
	parts, covers, counted := l.marks.snapshot(), l.last().end(), l.uncovered
	next := &wire.StateRecord{Format: wire.CursorFormat, CoversLedger: covers.Ledger, CoversEntry: covers.Entry, Origins: l.origins.durable.encode()}
	l.mu.Unlock()
	commit, subscribed := l.env.Meta.Commit, !l.subs.Empty() || !l.replication.Empty()

	var w *stateWriter
	if len(parts) > 0 || subscribed {
		var err error
		if w, err = l.beginCursorLedger(ctx); err != nil {
			return err // the old ledger goes on
		}
	}
	// From here on the old ledger lacks changes, and so must take no later ones.
	l.dropStateWriter()
	if w != nil {
		if err := w.write(ctx, append(parts, l.cursorChanges(true)...)); err != nil {
			w.writer.Abandon()
			return err
		}
		w.snapshotBytes, w.snapshotEntries = w.bytes, w.entries
		if next.Ledger, next.SnapshotEntries = w.writer.ID(), w.entries; !subscribed {
			commit, w = w.writer.Close, nil
		}
	}
	txn := l.guard.If(l.stateKey(), l.state.revision).Put(l.stateKey(), next)
	for _, old := range []int64{l.state.record.GetLedger(), l.state.record.GetUnfinished()} {
		if old != 0 && old != next.GetLedger() {
			txn = ledger.Delete(txn, old)
		}
	}
	revision, err := commit(ctx, txn)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state, l.saver.behind = cursorState{record: next, revision: revision, open: w}, false
	l.uncovered = uncovered{entries: l.uncovered.entries - counted.entries, bytes: l.uncovered.bytes - counted.bytes}
	return nil
}

// beginCursorLedger creates a ledger that is on record as unfinished, in place of any other such.
func (l *Log) beginCursorLedger(ctx context.Context) (*stateWriter, error) {
	policy := l.policy()
	if policy.Err != nil {
		return nil, policy.Err
	}
	begun, w := proto.CloneOf(l.state.record), &stateWriter{progress: make(chan struct{}, 1)}
	var err error
	w.writer, err = l.env.Ledgers.Create(ctx, ledger.Spec{
		Owner: l.owner(), Quorum: policy.Quorum, Guard: l.guard, OnProgress: w.signal, Bookkeeping: true,
		Also: func(txn etcd.Txn, id int64) etcd.Txn {
			if old := l.state.record.GetUnfinished(); old != 0 {
				txn = ledger.Delete(txn, old)
			}
			begun.Unfinished = id
			return txn.If(l.stateKey(), l.state.revision).Put(l.stateKey(), begun)
		},
	})
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state.record, l.state.revision = begun, w.writer.CreatedAt()
	return w, nil
}

// dropStateWriter leaves it to a snapshot to save the cursors. It needs the saver's turn.
func (l *Log) dropStateWriter() {
	l.saver.behind = true
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state.open != nil {
		l.state.open.writer.Abandon()
		l.state.open = nil
	}
}

// cursorChanges returns what has changed in the subscriptions' and replicators' cursors since the last call, or with whole all that they hold.
func (l *Log) cursorChanges(whole bool) (parts []*wire.StateEntry) {
	size := stateEntryBytes
	if replicators := l.replication.Changes(whole); len(replicators) > 0 {
		parts, size = append(parts, &wire.StateEntry{Replicators: replicators}), 0
	}
	for _, change := range l.subs.Changes(whole) {
		if size >= stateEntryBytes {
			parts, size = append(parts, &wire.StateEntry{}), 0
		}
		part := parts[len(parts)-1]
		part.Cursors, size = append(part.Cursors, change), size+change.SizeVT()
	}
	return parts
}

// stateWriter appends to an open cursor ledger, for whoever has the saver's turn.
type stateWriter struct {
	writer   *ledger.Writer
	progress chan struct{}

	entries, bytes                 int64
	snapshotEntries, snapshotBytes int64
	long                           atomic.Bool // it should be rolled
}

func (w *stateWriter) signal() { nap.Wake(w.progress) }

// write returns once the parts are durable.
func (w *stateWriter) write(ctx context.Context, parts []*wire.StateEntry) error {
	lac := w.entries - 1
	for _, part := range parts {
		payload, _ := part.MarshalVT() // cannot fail
		e := entry.New(entry.Header{Ledger: w.writer.ID(), ID: w.entries, LAC: lac, Time: time.Now().UnixNano()}, nil, payload)
		w.writer.Add(e, func() {})
		w.entries, w.bytes = w.entries+1, w.bytes+int64(len(e))
	}
	for {
		if lac, err := w.writer.Confirmed(); err != nil || lac == w.entries-1 {
			return err
		}
		select {
		case <-w.progress:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// append is write for changes after the snapshot.
func (w *stateWriter) append(ctx context.Context, changes []*wire.StateEntry) error {
	err := w.write(ctx, changes)
	w.long.Store(w.entries-w.snapshotEntries >= changesEntries || w.bytes-w.snapshotBytes >= max(changesBytes, w.snapshotBytes))
	return err
}
