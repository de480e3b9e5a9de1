package etcd

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/varve/varve/internal/nap"
)

// Change is a record that was written or deleted. Of a deleted one it has only the key and a revision at which it was gone.
type Change struct {
	Record
	Deleted bool
}

func changeOf(event *clientv3.Event) Change {
	return Change{Record: recordOf(event.Kv, event.Kv.ModRevision), Deleted: event.Type == clientv3.EventTypeDelete}
}

// Follower reports the changes under a prefix until it is closed.
type Follower struct {
	store  *Store
	prefix string
	apply  func([]Change, Revision)
	stop   context.CancelFunc
	done   chan struct{}

	// What apply has been told: each key's revision, as of at.
	told map[string]Revision
	at   Revision
}

// Follow calls apply with all records under a prefix before it returns, and afterwards with each change.
// Calls come one at a time, and each brings its receiver up to the revision that it is given, so a
// transaction is never split. While etcd is away there are none. If etcd has compacted its history
// meanwhile, the next call has the net changes, in no order, and there may be none.
func (s *Store) Follow(ctx context.Context, prefix string, apply func(changes []Change, at Revision)) (*Follower, error) {
	f := &Follower{store: s, prefix: prefix, apply: apply, done: make(chan struct{})}
	if err := f.load(ctx); err != nil {
		return nil, err
	}
	ctx, f.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(f.done)
		// A watch ends when etcd has compacted its history or lost its leader.
		for f.watch(ctx); nap.For(ctx, retryPause) == nil; {
			if f.load(ctx) == nil {
				f.watch(ctx)
			}
		}
	}()
	return f, nil
}

// Close returns after the last call of apply.
func (f *Follower) Close() {
	f.stop()
	<-f.done
}

func (f *Follower) load(ctx context.Context) error {
	var changes []Change
	present := make(map[string]Revision, len(f.told))
	at, err := f.store.scan(ctx, f.prefix, "", 0, func(r Record) bool {
		present[r.Key] = r.Revision
		if f.told[r.Key] != r.Revision {
			changes = append(changes, Change{Record: r})
		}
		return true
	})
	if err != nil {
		return err
	}
	for key := range f.told {
		if present[key] == Absent {
			changes = append(changes, Change{Record: Record{Key: key, Revision: at, AsOf: at}, Deleted: true})
		}
	}
	f.told, f.at = present, at
	f.apply(changes, at)
	return nil
}

func (f *Follower) watch(ctx context.Context) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	for resp := range f.store.etcd.Watch(ctx, root+f.prefix, clientv3.WithPrefix(), clientv3.WithRev(int64(f.at)+1)) {
		if resp.Err() != nil {
			return
		}
		if len(resp.Events) == 0 {
			continue
		}
		changes := make([]Change, len(resp.Events))
		for i, event := range resp.Events {
			c := changeOf(event)
			changes[i], f.at = c, c.Revision
			if c.Deleted {
				delete(f.told, c.Key)
			} else {
				f.told[c.Key] = c.Revision
			}
		}
		f.apply(changes, f.at)
	}
}
