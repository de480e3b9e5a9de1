package partition

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/subscription"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

const (
	// checkpointEvery leaves the catalog the rest of a minute.
	checkpointEvery = 20 * time.Second
	// checkpointBytes is about the most that a partition's holes take in etcd.
	checkpointBytes = 128 << 10
)

// checkpoints is the state of the cursors' copy in etcd, from which the catalog takes them. It is guarded by mu.
//
// The copy ends where the offloaded ledgers do. So it changes with each ledger, and not with each acknowledgement, while consumers keep up.
type checkpoints struct {
	// What the last one was made from.
	saves subscription.Ticket
	end   int64

	next     time.Time
	revision etcd.Revision
	// A checkpoint is due at once while fewer have been made than were asked for.
	asked, made int
}

// checkpointDue needs mu.
func (l *Log) checkpointDue() bool {
	c, end := l.checkpoints, l.before(l.offloaded).after.messages
	return c.made < c.asked || end > 0 && l.floor != noFloor && (end != c.end || l.saver.latest() != c.saves) && !time.Now().Before(c.next)
}

func (l *Log) checkpoint(ctx context.Context) error {
	l.mu.Lock()
	made := checkpoints{saves: l.saver.latest(), end: l.before(l.offloaded).after.messages, made: l.checkpoints.asked}
	l.mu.Unlock()
	key, record := wire.PartitionKey(wire.CheckpointPrefix, l.topic.UID, l.partition), &wire.CheckpointRecord{Cursors: l.subs.Checkpoint(made.end, checkpointBytes)}
	var old wire.CheckpointRecord
	stored, err := l.env.Meta.Get(ctx, key, &old)
	if made.revision = stored.Revision; errors.Is(err, etcd.ErrNotFound) {
		err = nil
	}
	if errors.Is(err, etcd.ErrDamaged) || err == nil && !proto.Equal(record, &old) {
		made.revision, err = l.env.Meta.Commit(ctx, l.guard.If(key, stored.Revision).Put(key, record))
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	made.asked, made.next = l.checkpoints.asked, time.Now().Add(checkpointEvery)
	l.checkpoints = made
	return nil
}
