package etcd

import (
	"context"
	"iter"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"
)

// A snapshot's scan starts with a short page, and sizes the next by the largest record that it has met.
const (
	firstPage = 64
	pageBytes = 2 << 20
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
	resp, err := s.store.get(ctx, root+key, clientv3.WithRev(int64(s.at)))
	if err != nil {
		return Record{}, err
	}
	if len(resp.Kvs) == 0 {
		return Record{Key: key, AsOf: s.at}, ErrNotFound
	}
	r := recordOf(resp.Kvs[0], int64(s.at))
	return r, r.Decode(m)
}

// Scan yields the records under a prefix in key order. It holds one page in memory at a time.
func (s Snapshot) Scan(ctx context.Context, prefix string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		from, end := root+prefix, clientv3.GetPrefixRangeEnd(root+prefix)
		for page, largest := firstPage, 1; ; page = min(pageBytes/largest+1, scanPage) {
			resp, err := s.store.get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(int64(page)), clientv3.WithRev(int64(s.at)))
			if err != nil {
				yield(Record{}, err)
				return
			}
			for _, kv := range resp.Kvs {
				if !yield(recordOf(kv, int64(s.at)), nil) {
					return
				}
				from, largest = string(kv.Key)+"\x00", max(largest, len(kv.Value))
			}
			if !resp.More {
				return
			}
		}
	}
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
