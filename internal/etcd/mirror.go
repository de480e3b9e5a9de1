package etcd

import (
	"context"
	"maps"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
)

// Mirror follows the records under a prefix. It suits sets that are small or seldom
// change, since each change copies the set. While etcd is away it keeps its last view.
type Mirror[M proto.Message] struct {
	prefix   string
	follower *Follower
	view     atomic.Pointer[View[M]]
}

// View is the records under a prefix at one revision. Nothing in it may be changed.
type View[M proto.Message] struct {
	// Records is keyed by what follows the prefix.
	Records  map[string]Versioned[M]
	revision Revision
	outdated chan struct{}
}

// Versioned is a decoded record. Its zero value stands for a missing one.
type Versioned[M proto.Message] struct {
	Value    M
	Revision Revision
	// Err says that the record is damaged. Value is then nil.
	Err error
}

// Outdated returns a channel that is closed once there is a newer view.
func (v *View[M]) Outdated() <-chan struct{} { return v.outdated }

// NewMirror reads the records under a prefix, and follows them until it is closed.
func NewMirror[M proto.Message](ctx context.Context, s *Store, prefix string) (*Mirror[M], error) {
	m := &Mirror[M]{prefix: prefix}
	m.view.Store(&View[M]{Records: map[string]Versioned[M]{}, outdated: make(chan struct{})})
	var err error
	if m.follower, err = s.Follow(ctx, prefix, m.apply); err != nil {
		return nil, err
	}
	return m, nil
}

// View returns the latest view.
func (m *Mirror[M]) View() *View[M] { return m.view.Load() }

// Await returns once the mirror shows the change under its prefix that was made at the given revision.
func (m *Mirror[M]) Await(ctx context.Context, at Revision) error {
	return m.await(ctx, func(v *View[M]) bool { return v.revision >= at })
}

// AwaitRecord returns once the mirror shows a key under its prefix as a read found it, present or absent, or as it was later.
func (m *Mirror[M]) AwaitRecord(ctx context.Context, read Record) error {
	return m.await(ctx, func(v *View[M]) bool {
		if read.Revision != Absent {
			return v.revision >= read.Revision
		}
		shown := v.Records[read.Key[len(m.prefix):]].Revision
		return shown == Absent || shown > read.AsOf
	})
}

func (m *Mirror[M]) await(ctx context.Context, reached func(*View[M]) bool) error {
	for v := m.View(); !reached(v); v = m.View() {
		select {
		case <-v.outdated:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Close stops following.
func (m *Mirror[M]) Close() { m.follower.Close() }

func (m *Mirror[M]) apply(changes []Change, at Revision) {
	old := m.View()
	records := maps.Clone(old.Records)
	for _, c := range changes {
		if name := c.Key[len(m.prefix):]; c.Deleted {
			delete(records, name)
		} else {
			records[name] = decodeAs[M](c.Record)
		}
	}
	m.view.Store(&View[M]{Records: records, revision: at, outdated: make(chan struct{})})
	close(old.outdated)
}

func decodeAs[M proto.Message](r Record) Versioned[M] {
	var kind M
	value, _ := kind.ProtoReflect().New().Interface().(M)
	if err := r.Decode(value); err != nil {
		return Versioned[M]{Revision: r.Revision, Err: err}
	}
	return Versioned[M]{Value: value, Revision: r.Revision}
}
