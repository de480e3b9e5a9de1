package etcd

import (
	"cmp"
	"context"
	"iter"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// A scan starts with a short page, and sizes the next by the largest record that it has met.
const (
	firstPage   = 64
	longestPage = 1000
	pageBytes   = 2 << 20
)

// Scan yields the records under a prefix whose keys are greater than after, in key
// order and as they all were at one moment. It holds one page in memory at a time.
func (s *Store) Scan(ctx context.Context, prefix, after string) iter.Seq2[Record, error] {
	return s.records(ctx, prefix, after, 0)
}

func (s *Store) records(ctx context.Context, prefix, after string, at Revision) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if _, err := s.scan(ctx, prefix, after, at, func(r Record) bool { return yield(r, nil) }); err != nil {
			yield(Record{}, err)
		}
	}
}

// scan reads at a revision, or for 0 at the present one, and returns which that was.
func (s *Store) scan(ctx context.Context, prefix, after string, at Revision, each func(Record) bool) (Revision, error) {
	from, end := max(root+prefix, root+after+"\x00"), clientv3.GetPrefixRangeEnd(root+prefix)
	for page, largest := firstPage, 1; ; page = min(pageBytes/largest+1, longestPage) {
		resp, err := s.get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(int64(page)), clientv3.WithRev(int64(at)))
		if err != nil {
			return 0, err
		}
		at = cmp.Or(at, Revision(resp.Header.GetRevision()))
		for _, kv := range resp.Kvs {
			if !each(recordOf(kv, int64(at))) {
				return at, nil
			}
			from, largest = string(kv.Key)+"\x00", max(largest, len(kv.Value))
		}
		if !resp.More {
			return at, nil
		}
	}
}
