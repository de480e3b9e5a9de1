package metastore

import (
	"cmp"
	"context"
	"maps"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"
)

// Mirror follows the records under a prefix. It suits sets that are small or seldom
// change, since each change copies the set. While etcd is away it keeps its last view.
type Mirror[M proto.Message] struct {
	store  *Store
	prefix string
	view   atomic.Pointer[View[M]]
	stop   context.CancelFunc
	done   chan struct{}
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
}

// Outdated returns a channel that is closed once there is a newer view.
func (v *View[M]) Outdated() <-chan struct{} { return v.outdated }

// NewMirror reads the records under a prefix, and follows them until it is closed.
func NewMirror[M proto.Message](ctx context.Context, s *Store, prefix string) (*Mirror[M], error) {
	m := &Mirror[M]{store: s, prefix: prefix, done: make(chan struct{})}
	if err := m.load(ctx); err != nil {
		return nil, err
	}
	ctx, m.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(m.done)
		// A watch ends when etcd has compacted its history or lost its leader.
		for m.watch(ctx); pause(ctx, retryPause); {
			if m.load(ctx) == nil {
				m.watch(ctx)
			}
		}
	}()
	return m, nil
}

// View returns the latest view.
func (m *Mirror[M]) View() *View[M] { return m.view.Load() }

// Await returns once the mirror shows the change under its prefix that was made at the given revision.
func (m *Mirror[M]) Await(ctx context.Context, at Revision) error {
	for v := m.View(); v.revision < at; v = m.View() {
		select {
		case <-v.outdated:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Close stops following.
func (m *Mirror[M]) Close() {
	m.stop()
	<-m.done
}

func (m *Mirror[M]) load(ctx context.Context) error {
	records := map[string]Versioned[M]{}
	var damage error
	at, err := m.store.scan(ctx, m.prefix, "", func(r Record) bool {
		damage = m.put(records, r)
		return damage == nil
	})
	if err := cmp.Or(err, damage); err != nil {
		return err
	}
	m.publish(records, at)
	return nil
}

func (m *Mirror[M]) watch(ctx context.Context) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	from := clientv3.WithRev(int64(m.View().revision) + 1)
	for resp := range m.store.etcd.Watch(ctx, root+m.prefix, clientv3.WithPrefix(), from) {
		if resp.Err() != nil {
			return
		}
		if len(resp.Events) == 0 {
			continue
		}
		records := maps.Clone(m.View().Records)
		var r Record
		for _, event := range resp.Events {
			r = recordOf(event.Kv)
			if event.Type == clientv3.EventTypeDelete {
				delete(records, r.Key[len(m.prefix):])
			} else if m.put(records, r) != nil {
				return
			}
		}
		m.publish(records, r.Revision)
	}
}

func (m *Mirror[M]) put(records map[string]Versioned[M], r Record) error {
	var kind M
	value, _ := kind.ProtoReflect().New().Interface().(M)
	records[r.Key[len(m.prefix):]] = Versioned[M]{Value: value, Revision: r.Revision}
	return r.Decode(value)
}

func (m *Mirror[M]) publish(records map[string]Versioned[M], at Revision) {
	if old := m.view.Swap(&View[M]{Records: records, revision: at, outdated: make(chan struct{})}); old != nil {
		close(old.outdated)
	}
}
