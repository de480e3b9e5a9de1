package etcd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

// commitPatience is how long Commit goes on trying to learn a write's outcome.
const commitPatience = 10 * time.Second

// ErrConflict says that a condition did not hold.
var ErrConflict = errors.New("the record was changed by someone else")

// Txn is a set of writes that are applied together, if all of its conditions hold.
// The zero Txn is empty. Its methods return a longer copy, so one Txn can be the base of many.
type Txn struct {
	conditions []clientv3.Cmp
	writes     []write
}

type write struct {
	key     string
	message proto.Message // nil to delete
	lease   LeaseID
	end     string // if set, key stands for all from it up to this one
}

// If adds the condition that key is at the given revision, which may be Absent.
func (t Txn) If(key string, at Revision) Txn {
	t.conditions = append(slices.Clip(t.conditions), clientv3.Compare(clientv3.ModRevision(root+key), "=", int64(at)))
	return t
}

// IfCreated adds the condition that key has existed ever since it was created at the given revision.
func (t Txn) IfCreated(key string, at Revision) Txn {
	t.conditions = append(slices.Clip(t.conditions), clientv3.Compare(clientv3.CreateRevision(root+key), "=", int64(at)))
	return t
}

// IfAllCreatedBefore adds the condition that no record under a prefix was created at the given revision or later.
// A transaction with it shares its revision with no other.
func (t Txn) IfAllCreatedBefore(prefix string, at Revision) Txn {
	t.conditions = append(slices.Clip(t.conditions), clientv3.Compare(clientv3.CreateRevision(root+prefix), "<", int64(at)).WithPrefix())
	return t
}

// IfAllWrittenBefore is IfAllCreatedBefore for the records' last changes.
func (t Txn) IfAllWrittenBefore(prefix string, at Revision) Txn {
	t.conditions = append(slices.Clip(t.conditions), clientv3.Compare(clientv3.ModRevision(root+prefix), "<", int64(at)).WithPrefix())
	return t
}

// Put adds a write. The message must not change until Commit returns.
func (t Txn) Put(key string, m proto.Message) Txn { return t.PutLeased(key, m, 0) }

// PutLeased adds a write of a record that vanishes with a lease.
func (t Txn) PutLeased(key string, m proto.Message, lease LeaseID) Txn {
	t.writes = append(slices.Clip(t.writes), write{key: root + key, message: m, lease: lease})
	return t
}

// Delete adds a deletion.
func (t Txn) Delete(key string) Txn {
	t.writes = append(slices.Clip(t.writes), write{key: root + key})
	return t
}

// DeletePrefix adds the deletion of every record under a prefix.
func (t Txn) DeletePrefix(prefix string) Txn {
	t.writes = append(slices.Clip(t.writes), write{key: root + prefix, end: clientv3.GetPrefixRangeEnd(root + prefix)})
	return t
}

// DeleteRange adds the deletion of the records from one key up to, but not including, another.
func (t Txn) DeleteRange(from, to string) Txn {
	if from < to {
		t.writes = append(slices.Clip(t.writes), write{key: root + from, end: root + to})
	}
	return t
}

// Commit applies a transaction, and returns the new revision of the records written. Other transactions may have the same.
//
// When a reply is lost it sends the transaction again. If that meets a conflict, and
// every key holds what the transaction writes, the first attempt got through and
// Commit succeeds. So a transaction should have a condition on a key that it writes,
// and a value that no rival would write too. ErrConflict means that the writes are not
// in force, though after a lost reply they may have been for a while. After
// ErrUnavailable the outcome is unknown.
func (s *Store) Commit(ctx context.Context, t Txn) (Revision, error) {
	ops, checks, err := t.encode()
	if err = cmp.Or(err, context.Cause(s.Outdated())); err != nil {
		return 0, err
	}
	if s.format.Load() != nil { // its watch may lag, and this cannot
		t = t.If(wire.RetiredKey, Absent)
	}
	giveUp := time.Now().Add(commitPatience)
	var otherwise []clientv3.Op
	for {
		var resp *clientv3.TxnResponse
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		if otherwise == nil {
			resp, err = s.commitFirst(attempt, t, ops)
		} else {
			resp, err = s.etcd.Txn(attempt).If(t.conditions...).Then(ops...).Else(otherwise...).Commit()
		}
		cancel()
		switch {
		case err == nil && resp.Succeeded:
			return Revision(resp.Header.GetRevision()), nil
		case err == nil && otherwise == nil:
			return 0, ErrConflict
		case err == nil:
			return t.applied(ops, resp)
		case errors.Is(err, rpctypes.ErrLeaseNotFound):
			return 0, fmt.Errorf("%w: its lease has run out", ErrConflict)
		case refused(err):
			return 0, fmt.Errorf("etcd refused a write: %w", err)
		case time.Now().After(giveUp) || nap.For(ctx, retryPause) != nil:
			return 0, s.unavailable(ctx, err)
		}
		otherwise = checks
	}
}

// refused reports whether etcd answered with an error that a retry would meet again.
func refused(err error) bool {
	e, ok := errors.AsType[rpctypes.EtcdError](err)
	return ok && (errors.Is(err, rpctypes.ErrNoSpace) ||
		slices.Contains([]codes.Code{codes.InvalidArgument, codes.PermissionDenied, codes.Unauthenticated}, e.Code()))
}

// encode returns the writes, and a read of each one's key.
func (t Txn) encode() (ops, checks []clientv3.Op, err error) {
	for _, w := range t.writes {
		if w.end != "" {
			ops = append(ops, clientv3.OpDelete(w.key, clientv3.WithRange(w.end)))
			checks = append(checks, clientv3.OpGet(w.key, clientv3.WithRange(w.end), clientv3.WithLimit(1)))
			continue
		}
		checks = append(checks, clientv3.OpGet(w.key))
		if w.message == nil {
			ops = append(ops, clientv3.OpDelete(w.key))
			continue
		}
		value, err := proto.Marshal(w.message)
		if err != nil {
			return nil, nil, fmt.Errorf("encoding %s: %w", w.key, err)
		}
		ops = append(ops, clientv3.OpPut(w.key, string(value), clientv3.WithLease(clientv3.LeaseID(w.lease))))
	}
	return ops, checks, nil
}

// applied decides, from the keys as a failed retry read them, whether an earlier attempt got through.
func (t Txn) applied(ops []clientv3.Op, resp *clientv3.TxnResponse) (Revision, error) {
	var written Revision
	for i, w := range t.writes {
		kvs := resp.Responses[i].GetResponseRange().GetKvs()
		if w.message == nil {
			if len(kvs) > 0 {
				return 0, ErrConflict
			}
			continue
		}
		if len(kvs) == 0 || !bytes.Equal(kvs[0].Value, ops[i].ValueBytes()) || LeaseID(kvs[0].Lease) != w.lease {
			return 0, ErrConflict
		}
		if written != 0 && written != Revision(kvs[0].ModRevision) {
			return 0, ErrConflict
		}
		written = Revision(kvs[0].ModRevision)
	}
	if written == 0 {
		written = Revision(resp.Header.GetRevision())
	}
	return written, nil
}
