package etcd

import (
	"context"
	"iter"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"
)

// Snapshot reads the store as it was at one revision. Reads fail with ErrUnavailable once etcd has compacted that away.
type Snapshot struct {
	store *Store
	at    Revision
}

// At returns the snapshot of a revision that the store has reached.
func (s *Store) At(at Revision) Snapshot { return Snapshot{store: s, at: at} }

// Now returns a snapshot that shows every change so far.
func (s *Store) Now(ctx context.Context) (Snapshot, error) {
	resp, err := s.get(ctx, root)
	if err != nil {
		return Snapshot{}, err
	}
	return s.At(Revision(resp.Header.GetRevision())), nil
}

// Revision returns the revision that the snapshot shows.
func (s Snapshot) Revision() Revision { return s.at }

// Get is Store.Get.
func (s Snapshot) Get(ctx context.Context, key string, m proto.Message) (Record, error) {
	r, err := s.store.read(ctx, key, m, clientv3.WithRev(int64(s.at)))
	r.AsOf = s.at
	return r, err
}

// Scan is Store.Scan of all that is under a prefix.
func (s Snapshot) Scan(ctx context.Context, prefix string) iter.Seq2[Record, error] {
	return s.store.records(ctx, prefix, "", s.at)
}

// Changes yields every change after the snapshot, in order, and keeps nothing in memory. It ends
// with ctx, or when etcd has lost its leader or compacted what comes next: changes are then missed.
func (s Snapshot) Changes(ctx context.Context) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
		defer cancel()
		for resp := range s.store.etcd.Watch(ctx, root, clientv3.WithPrefix(), clientv3.WithRev(int64(s.at)+1)) {
			if resp.Err() != nil {
				return
			}
			for _, event := range resp.Events {
				if !yield(changeOf(event)) {
					return
				}
			}
		}
	}
}
