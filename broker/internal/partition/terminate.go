package partition

import (
	"context"
	"errors"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// ErrTerminated is wrapped by the error for a producer of a terminated topic.
var ErrTerminated = errors.New("the topic is terminated, and takes no more messages: use another")

// terminated needs mu.
func (l *Log) terminated() error {
	if !l.latest.Terminated {
		return nil
	}
	return fault.Wrap(fault.Refused, l.describe(ErrTerminated))
}

// Terminate takes in a topic that is recorded as terminated, and returns the entry that stays the log's last, or nil.
// A later owner reads that record as it loads.
func (l *Log) Terminate(ctx context.Context, topic registry.Topic) (*varvev1.MessageId, error) {
	l.Observe(topic)
	if err := l.Roll(ctx); err != nil { // which settles the writes in flight
		return nil, err
	}
	l.subs.Seal()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.roster.byName {
		p.finish(l.terminated())
	}
	return l.lastID(), l.current()
}

// lastID returns the id of the last entry that is kept, or nil. It needs mu.
func (l *Log) lastID() *varvev1.MessageId {
	for i := len(l.spans) - 1; i >= 0; i-- {
		if s := l.spans[i]; s.entries > 0 {
			return &varvev1.MessageId{Partition: int32(l.partition), Ledger: s.ledger, Entry: s.entries - 1}
		}
	}
	return nil
}
