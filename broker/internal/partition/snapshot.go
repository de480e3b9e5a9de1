package partition

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/metastore"
)

// A snapshot is due once the next owner would have to replay this much.
const (
	snapshotBytes   = 32 << 20
	snapshotEntries = 20_000
)

// cursorState says how much of the log the snapshot in the cursor ledger covers. Only
// the upkeep job changes record and revision.
type cursorState struct {
	record   *wire.StateRecord
	revision metastore.Revision
	// What has been acknowledged since the last snapshot was begun.
	entries, bytes int64
}

func (s *cursorState) covers() Position {
	return Position{s.record.GetCoversLedger(), s.record.GetCoversEntry()}
}

func (s *cursorState) count(e entry.Entry) {
	s.entries++
	s.bytes += int64(len(e))
}

func (s *cursorState) behind() bool { return s.entries >= snapshotEntries || s.bytes >= snapshotBytes }

func (l *Log) stateKey() string { return wire.PartitionKey(wire.StatePrefix, l.topic.UID, l.partition) }

func (l *Log) loadState(ctx context.Context) error {
	l.state.record = &wire.StateRecord{}
	stored, err := l.env.Meta.Get(ctx, l.stateKey(), l.state.record)
	if l.state.revision = stored.Revision; errors.Is(err, metastore.ErrNotFound) {
		return nil
	}
	return err
}

// loadMarks reads the snapshot, and replays the entries after it, all of which are still on bookies.
func (l *Log) loadMarks(ctx context.Context) error {
	if err := l.loadState(ctx); err != nil {
		return err
	}
	if err := l.readSnapshot(ctx); err != nil {
		return fmt.Errorf("reading its cursor ledger: %w", err)
	}
	for r := l.newReader(l.state.covers()); ; {
		entries, _, err := r.read(ctx, readBytes)
		if err != nil || len(entries) == 0 {
			return err
		}
		for _, e := range entries {
			var meta wire.EntryMeta
			if err := meta.UnmarshalVT(e.Meta()); err != nil {
				return fmt.Errorf("entry %d of ledger %d: %w", e.ID(), e.Ledger(), err)
			}
			l.marks.record(meta.GetProducer(), Receipt{Sequence: meta.GetSequence(), Position: Position{e.Ledger(), e.ID()}}, e.Time())
			l.state.count(e)
		}
	}
}

func (l *Log) readSnapshot(ctx context.Context) error {
	id := l.state.record.GetLedger()
	if id == 0 {
		return nil
	}
	record, err := l.env.Ledgers.Get(ctx, id)
	if err != nil {
		return err
	}
	reader := l.env.Ledgers.NewReader(id)
	for next := int64(0); next <= record.Last; {
		entries, err := reader.Read(ctx, next, record.Last, readBytes)
		if err != nil {
			return err
		}
		for _, e := range entries {
			var part wire.StateEntry
			if err := part.UnmarshalVT(e.Payload()); err != nil {
				return err
			}
			l.marks.restore(&part)
			next++
		}
	}
	return nil
}

// snapshot writes the marks to a new cursor ledger. One transaction then closes that
// ledger, points to it and deletes the old one, so only a whole snapshot is ever current.
func (l *Log) snapshot(ctx context.Context) error {
	l.mu.Lock()
	parts, covers, counted := l.marks.snapshot(), l.last().end(), l.state
	l.mu.Unlock()
	next := &wire.StateRecord{CoversLedger: covers.Ledger, CoversEntry: covers.Entry}

	commit := l.env.Meta.Commit
	if len(parts) > 0 {
		writer, err := l.writeSnapshot(ctx, parts)
		if err != nil {
			return err
		}
		next.Ledger, commit = writer.ID(), writer.Close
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
	l.state = cursorState{record: next, revision: revision, entries: l.state.entries - counted.entries, bytes: l.state.bytes - counted.bytes}
	return nil
}

// writeSnapshot returns the writer of a new cursor ledger, with the parts on their way.
func (l *Log) writeSnapshot(ctx context.Context, parts []*wire.StateEntry) (*ledger.Writer, error) {
	begun := proto.CloneOf(l.state.record)
	writer, err := l.env.Ledgers.Create(ctx, ledger.Spec{
		Owner: l.owner(), Quorum: l.policy().Quorum, Guard: l.guard, OnProgress: func() {},
		Also: func(txn metastore.Txn, id int64) metastore.Txn {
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
	l.state.record, l.state.revision = begun, writer.CreatedAt()
	l.mu.Unlock()
	for i, part := range parts {
		payload, _ := part.MarshalVT() // cannot fail
		writer.Add(entry.New(entry.Header{Ledger: writer.ID(), ID: int64(i), LAC: -1, Time: time.Now().UnixNano()}, nil, payload), func() {})
	}
	return writer, nil
}
