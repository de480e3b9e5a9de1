// Package etcd keeps Varve's metadata in etcd: protobuf records that are changed
// by compare-and-swap, announced under leases, and mirrored through watches.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

// DefaultLease is how long a bookie or a broker counts as alive after it was last heard of.
const DefaultLease = 4 * time.Second

const (
	// root is the prefix of all our keys, so that an etcd can serve others too.
	root = "/varve/"
	// requestTimeout bounds one request, whatever the caller's context allows.
	requestTimeout = 5 * time.Second
	// promptTimeout is how long a caller that has something else to go on waits for etcd.
	promptTimeout = time.Second
	retryPause    = 100 * time.Millisecond
)

var (
	// ErrNotFound says that a key does not exist.
	ErrNotFound = errors.New("no such record")
	// ErrDamaged is wrapped by the error for a record that cannot be decoded.
	ErrDamaged = errors.New("damaged")
	// ErrUnavailable is wrapped by errors that say etcd gave no answer. A write that ends so may have been applied.
	ErrUnavailable = errors.New("the metadata store (etcd) is unavailable")
)

// Revision counts changes to the store. A record's revision is that of its last
// change, and a missing record has revision Absent.
type Revision int64

// Absent is the revision of a record that does not exist.
const Absent Revision = 0

// Store is a connection to etcd. It is safe for concurrent use. All reads are linearizable.
type Store struct {
	etcd *clientv3.Client
	// silentAt is when etcd last failed to answer in time, unless it has answered since.
	silentAt nap.Stamp
	// away says that a presence's renewals go unanswered. Reads then fail soon enough for the cause to reach a client.
	away    atomic.Bool
	refusal lastRefusal
	format  atomic.Pointer[formatWatch]

	reads, writes bundler
}

// New returns a store that owns the given client.
func New(etcd *clientv3.Client) *Store { return &Store{etcd: etcd} }

// Close closes the connection. Close its followers, mirrors and presences first.
func (s *Store) Close() error {
	if w := s.format.Load(); w != nil {
		w.follower.Close()
	}
	if err := s.etcd.Close(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Record is a key as it was read.
type Record struct {
	Key      string
	Revision Revision
	// Created is the revision at which the key last came to exist.
	Created Revision
	// AsOf is a revision of the store at which the key was as shown.
	AsOf Revision
	// Lease is the lease that the record lives under, or 0.
	Lease LeaseID
	value []byte
}

// Decode fills m from the record's value, and refuses a newer format.
func (r Record) Decode(m proto.Message) error {
	if err := proto.Unmarshal(r.value, m); err != nil {
		return fmt.Errorf("etcd record %s%s is %w: %w", root, r.Key, ErrDamaged, err)
	}
	if versioned, ok := m.(wire.Versioned); ok {
		return versioned.CheckFormat()
	}
	return nil
}

// Get reads a record into m. It returns ErrNotFound, and a record of revision Absent, if there is none.
func (s *Store) Get(ctx context.Context, key string, m proto.Message) (Record, error) {
	return s.read(ctx, key, m)
}

func (s *Store) read(ctx context.Context, key string, m proto.Message, opts ...clientv3.OpOption) (Record, error) {
	resp, err := s.get(ctx, root+key, opts...)
	if err != nil {
		return Record{}, err
	}
	if len(resp.Kvs) == 0 {
		return Record{Key: key, AsOf: Revision(resp.Header.GetRevision())}, ErrNotFound
	}
	r := recordOf(resp.Kvs[0], resp.Header.GetRevision())
	return r, r.Decode(m)
}

// TryGet is Get for a caller that can do without. It fails after a second, or at once if etcd has just been silent.
func (s *Store) TryGet(ctx context.Context, key string, m proto.Message) (Record, error) {
	if s.silentAt.Within(requestTimeout) {
		return Record{}, s.unavailable(ctx, errors.New("it has stopped answering"))
	}
	attempt, cancel := context.WithTimeout(ctx, promptTimeout)
	defer cancel()
	r, err := s.Get(attempt, key, m)
	if errors.Is(err, ErrUnavailable) && ctx.Err() == nil {
		if s.heard(false); attempt.Err() != nil {
			err = s.unavailable(ctx, attempt.Err())
		}
	}
	return r, err
}

// heard records whether etcd answered a request.
func (s *Store) heard(answer bool) {
	if answer {
		s.silentAt.Clear()
		s.away.Store(false)
	} else {
		s.silentAt.Set()
	}
}

// Answers reports, within a second, whether etcd answers. Work that can wait asks before it begins what it could not finish.
func (s *Store) Answers(ctx context.Context) bool {
	_, err := s.TryGet(ctx, "", &emptypb.Empty{})
	return !errors.Is(err, ErrUnavailable)
}

// Count returns how many records are under a prefix, and the revision at which that was so.
func (s *Store) Count(ctx context.Context, prefix string) (int64, Revision, error) {
	resp, err := s.get(ctx, root+prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return 0, 0, err
	}
	return resp.Count, Revision(resp.Header.GetRevision()), nil
}

// get asks again when it has no prompt answer, since requests go round etcd's members, and only one may have stalled.
func (s *Store) get(ctx context.Context, key string, opts ...clientv3.OpOption) (resp *clientv3.GetResponse, err error) {
	for _, timeout := range [...]time.Duration{promptTimeout, promptTimeout, requestTimeout - 2*promptTimeout} {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		if len(opts) == 0 {
			resp, err = s.getKey(attempt, key)
		} else {
			resp, err = s.etcd.Get(attempt, key, opts...)
		}
		late := attempt.Err() != nil
		cancel()
		if err == nil {
			s.heard(true)
			return resp, nil
		}
		if !late || ctx.Err() != nil || s.away.Load() {
			break
		}
	}
	return nil, s.unavailable(ctx, err)
}

func (s *Store) unavailable(ctx context.Context, err error) error {
	where := "in this process"
	if addrs := s.etcd.Endpoints(); len(addrs) > 0 {
		where = "at " + strings.Join(addrs, ",")
	}
	// Only the caller's own cancellation may look like one.
	cause := errors.New(err.Error())
	if ctx.Err() != nil {
		cause = ctx.Err()
	} else if errors.Is(err, context.DeadlineExceeded) {
		cause = errors.New("no answer in time")
	}
	return fmt.Errorf("%w %s (%w): %s", ErrUnavailable, where, cause, s.refusal.remedy())
}

func recordOf(kv *mvccpb.KeyValue, asOf int64) Record {
	return Record{
		Key: string(kv.Key[len(root):]), Revision: Revision(kv.ModRevision), Created: Revision(kv.CreateRevision), AsOf: Revision(asOf),
		Lease: LeaseID(kv.Lease), value: kv.Value,
	}
}

// Retry repeats a step of a process's start for as long as it fails for want of etcd, and ctx lasts.
func Retry(ctx context.Context, log *slog.Logger, step func() error) error {
	for pause := retryPause; ; pause = min(2*pause, time.Second) {
		err := step()
		if !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		log.Warn("waiting for etcd", "cause", err)
		if nap.For(ctx, pause) != nil {
			return err
		}
	}
}
