package etcd

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// Requests are bundled only while crowd others are under way, and then wait at most bundleTime for company.
	crowd      = 6
	bundleTime = 5 * time.Millisecond
	// These keep a bundle within etcd's default limits of 128 operations, nested ones included, and 1.5 MiB.
	bundleRequests = 64
	bundledOps     = 32
	bundledBytes   = 8 << 10
)

// bundler sends requests that come at the same time, as when a broker takes a thousand partitions over,
// in one etcd transaction. That costs both sides little more than one of them would.
//
// etcd checks the conditions of all before it applies any. So no two requests of a
// bundle may have a key in common that either writes: then it is as if they had come one by one.
type bundler struct {
	mu       sync.Mutex
	underWay int
	open     *bundle
}

type bundle struct {
	ops     []clientv3.Op
	written map[string]bool // the keys that its requests name, and whether one writes it

	done chan struct{}
	resp *clientv3.TxnResponse
	err  error
}

// enter counts a request as under way until leave, and returns its bundle and its place in that, or nil if it should go alone.
func (b *bundler) enter(etcd *clientv3.Client, op clientv3.Op, reads, writes []string) (*bundle, int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.underWay++; b.underWay <= crowd {
		return nil, 0
	}
	if b.open == nil {
		next := &bundle{written: map[string]bool{}, done: make(chan struct{})}
		b.open = next
		time.AfterFunc(bundleTime, func() { b.send(etcd, next) })
	}
	open := b.open
	if slices.ContainsFunc(reads, func(key string) bool { return open.written[key] }) ||
		slices.ContainsFunc(writes, func(key string) bool { _, named := open.written[key]; return named }) {
		return nil, 0
	}
	for _, key := range reads {
		open.written[key] = false
	}
	for _, key := range writes {
		open.written[key] = true
	}
	if open.ops = append(open.ops, op); len(open.ops) == bundleRequests {
		b.open = nil
	}
	return open, len(open.ops) - 1
}

func (b *bundler) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.underWay--
}

func (b *bundler) send(etcd *clientv3.Client, full *bundle) {
	b.mu.Lock()
	if b.open == full {
		b.open = nil
	}
	b.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	full.resp, full.err = etcd.Txn(ctx).Then(full.ops...).Commit()
	close(full.done)
}

// await returns a request's answer, and the header that goes with it.
func (b *bundle) await(ctx context.Context, place int) (*etcdserverpb.ResponseOp, *etcdserverpb.ResponseHeader, error) {
	select {
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	case <-b.done:
	}
	if b.err != nil {
		return nil, nil, b.err
	}
	return b.resp.Responses[place], b.resp.Header, nil
}

// getKey makes one attempt at reading a key.
func (s *Store) getKey(ctx context.Context, key string) (*clientv3.GetResponse, error) {
	bundle, place := s.reads.enter(s.etcd, clientv3.OpGet(key), nil, nil)
	defer s.reads.leave()
	if bundle == nil {
		return s.etcd.Get(ctx, key)
	}
	answer, header, err := bundle.await(ctx, place)
	return &clientv3.GetResponse{Header: header, Kvs: answer.GetResponseRange().GetKvs()}, err
}

// bundles reports whether a transaction is fit to go in a bundle.
func (t Txn) bundles(ops []clientv3.Op) bool {
	for _, condition := range t.conditions {
		if len(condition.GetCompare().GetRangeEnd()) > 0 {
			return false
		}
	}
	size := 0
	for i, w := range t.writes {
		if size += len(ops[i].ValueBytes()); w.end != "" {
			return false
		}
	}
	return len(ops) > 0 && max(len(ops), len(t.conditions)) <= bundledOps && size <= bundledBytes
}

// commitFirst makes the first attempt at a transaction. If its bundle fails, that
// need not be its fault, and so the error says only that the outcome is unknown.
func (s *Store) commitFirst(ctx context.Context, t Txn, ops []clientv3.Op) (*clientv3.TxnResponse, error) {
	if t.bundles(ops) {
		var reads, writes []string
		for _, condition := range t.conditions {
			reads = append(reads, string(condition.KeyBytes()))
		}
		for _, w := range t.writes {
			writes = append(writes, w.key)
		}
		bundle, place := s.writes.enter(s.etcd, clientv3.OpTxn(t.conditions, ops, nil), reads, writes)
		defer s.writes.leave()
		if bundle != nil {
			answer, header, err := bundle.await(ctx, place)
			if err != nil {
				return nil, errors.New(err.Error())
			}
			return &clientv3.TxnResponse{Header: header, Succeeded: answer.GetResponseTxn().GetSucceeded()}, nil
		}
	}
	return s.etcd.Txn(ctx).If(t.conditions...).Then(ops...).Commit()
}
