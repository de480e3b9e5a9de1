package partition

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// offloading is what a log remembers between uploads. It needs the log's mu.
type offloading struct {
	run          *OffloadRun   // the one that reaches furthest
	forceThrough int64         // ledgers up to this id are offloaded whatever the policy says
	attempt      attempt       // of the last upload
	committedAt  etcd.Revision // of the last segment
	rechecked    string        // the last segment to pass the look before its bookie copy goes
}

// dueUpload returns the oldest ledger that is in no store, if it should be. It needs mu.
func (l *Log) dueUpload(policy *registry.Settings) (_ span, due bool) {
	if policy.Store == "" || l.offloaded == len(l.spans) || !l.spans[l.offloaded].closed() {
		return span{}, false
	}
	s := l.spans[l.offloaded]
	if s.ledger <= l.trim.through || l.offloaded < l.expired(policy, l.needed) {
		return span{}, false
	}
	oldEnough := max(time.Since(s.closedAt), 0) >= policy.OffloadAfterAge
	return s, s.ledger <= l.offloading.forceThrough || oldEnough || l.bytesFrom(l.offloaded) > policy.OffloadAfterBytes
}

// offloadLag returns for how long an upload has been due. Of one that its age did not make due, only the tries tell. It needs mu.
func (l *Log) offloadLag() (lag time.Duration) {
	policy := l.policy()
	s, due := l.dueUpload(policy)
	if !due {
		return 0
	}
	if l.offloading.attempt.ledger == s.ledger {
		lag = time.Since(l.offloading.attempt.began)
	}
	return max(lag, max(time.Since(s.closedAt), 0)-policy.OffloadAfterAge)
}

// nextUpload needs mu.
func (l *Log) nextUpload() step {
	policy := l.policy()
	s, due := l.dueUpload(policy)
	if !due {
		return nil
	}
	// Tries share a name, and write the same bytes, so that a store which keeps failing causes no growing garbage.
	if l.offloading.attempt.ledger != s.ledger || l.offloading.attempt.store != policy.Store {
		l.offloading.attempt = attempt{ledger: s.ledger, store: policy.Store, id: archive.NewAttempt(), began: time.Now()}
	}
	info := l.segmentInfo(s.ledger, l.before(l.offloaded).ledger, l.offloading.attempt.id)
	return func(ctx context.Context) error {
		if err := l.upload(ctx, s, info, policy.Store); err != nil {
			if ctx.Err() == nil && !voided(err) && !endsLog(err) {
				l.env.Totals.OffloadFailures.Add(1)
			}
			return fmt.Errorf("offloading ledger %d to store %s: %w", s.ledger, policy.Store, err)
		}
		l.env.Totals.OffloadedBytes.Add(s.bytes())
		return nil
	}
}

type attempt struct {
	ledger    int64
	store, id string
	began     time.Time
}

// upload records the intent, uploads and verifies the segment, and commits it. An earlier intent becomes garbage.
// Each step compares the span's revision, so that cannot happen to one whose commit got through unconfirmed.
func (l *Log) upload(ctx context.Context, s span, info objstore.SegmentInfo, storeName string) error {
	store, err := l.env.Registry.Store(ctx, storeName)
	if err != nil {
		return err
	}
	txn, err := l.env.Registry.StoreGuard(l.guard, storeName)
	if err != nil {
		return err
	}
	again := s.upload.GetName() == info.ObjectName()
	if !again {
		txn = l.discard(txn, s.ledger, &wire.GarbageRecord{Objects: []*wire.SpanRecord_Object{s.upload}})
	}
	s.upload = &wire.SpanRecord_Object{Store: storeName, Name: info.ObjectName()}
	if err := l.saveSpan(ctx, txn, &s); errors.Is(err, etcd.ErrConflict) {
		return l.afterConflict(ctx, s)
	} else if err != nil {
		return err
	}
	if again {
		l.abortUploads(ctx, store, info.ObjectName())
	}
	size, err := l.writeSegment(ctx, store, storeName, info, s)
	if err != nil {
		return err
	}
	s.upload, s.segment, s.offloadedAt = nil, &wire.SpanRecord_Object{Store: storeName, Name: info.ObjectName(), Size: size}, time.Now()
	return l.saveSpan(ctx, l.guard, &s)
}

// abortUploads clears away what earlier tries at an object have left unfinished, as far as the store lets it.
func (l *Log) abortUploads(ctx context.Context, store objstore.Store, name string) {
	for upload, err := range store.Uploads(ctx, name) {
		if err == nil {
			err = upload.Abort(ctx)
		}
		if err != nil {
			l.logger.Debug("cannot clear an unfinished upload away", "object", name, "cause", err)
		}
	}
}

// writeSegment writes and verifies a ledger's segment, from whichever tier has its entries.
func (l *Log) writeSegment(ctx context.Context, store objstore.Store, storeName string, info objstore.SegmentInfo, s span) (int64, error) {
	end, err := l.env.Transfers.begin(ctx, transferKind{store: storeName, paced: l.policy().OffloadRate != math.MaxInt64})
	if err != nil {
		return 0, err
	}
	defer end()
	if s.segment == nil {
		defer l.uploaded.Store(0)
	}
	origins, _ := s.origins.MarshalVT() // cannot fail
	info.Origins = string(origins)
	return objstore.WriteSegment(ctx, store, info, l.pacedEntries(ctx, s))
}

// pacedEntries yields a closed span's entries, no faster than the policy allows at the time.
func (l *Log) pacedEntries(ctx context.Context, s span) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		pace := rate.NewLimiter(rate.Inf, 0)
		for r := l.newReader(Position{Ledger: s.ledger, Entry: 0}); r.next != s.end(); {
			entries, _, err := r.read(ctx, readBytes)
			if err == nil && (len(entries) == 0 || entries[0].Ledger() != s.ledger) {
				err = errExpired
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for _, e := range entries {
				if err := l.pace(ctx, pace, len(e)); err != nil {
					yield(nil, err)
					return
				}
				if !yield(e, nil) {
					return
				}
				if s.segment == nil {
					l.uploaded.Add(int64(len(e)))
				}
			}
		}
	}
}

// pace waits until n more bytes may be sent, a little at a time, so that a change of the rate takes effect soon.
func (l *Log) pace(ctx context.Context, limiter *rate.Limiter, n int) error {
	for perSecond := l.policy().OffloadRate; n > 0 && perSecond != math.MaxInt64; perSecond = l.policy().OffloadRate {
		burst := int(min(perSecond/10+1, readBytes))
		limiter.SetLimit(rate.Limit(perSecond))
		limiter.SetBurst(burst)
		if err := limiter.WaitN(ctx, min(n, burst)); err != nil {
			return err
		}
		n -= burst
	}
	return nil
}
