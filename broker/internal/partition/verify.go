package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Verify reads all that the log has in stores, past every cache, and reports each ledger. It fails only if a store does.
func (l *Log) Verify(ctx context.Context, repair bool, report func(*varvev1.VerifyOffloadResponse)) error {
	v := &verification{Log: l, repair: repair, report: report}
	l.mu.Lock()
	through := l.before(l.offloaded).ledger
	l.mu.Unlock()
	for {
		l.mu.Lock()
		i := l.spanIndex(Position{Ledger: v.done, Entry: math.MaxInt64})
		s, previous := l.before(min(i+1, l.offloaded)), l.before(min(i, l.offloaded)).ledger
		over := i >= l.offloaded || v.done >= through
		l.mu.Unlock()
		if over {
			return l.Err()
		}
		// After a change it looks the ledger up again.
		if err := v.span(ctx, s, previous); err != nil && !errors.Is(err, errMoved) {
			return l.describe(err)
		}
	}
}

func isDamage(err error) bool {
	return errors.Is(err, formats.ErrDamaged) || errors.Is(err, objstore.ErrNotFound)
}

type verification struct {
	*Log
	repair bool
	report func(*varvev1.VerifyOffloadResponse)
	done   int64 // the last ledger reported
}

func (v *verification) span(ctx context.Context, s span, previous int64) error {
	members := []span{s}
	if s.fold != nil {
		var err error
		if members, err = v.readManifest(ctx, s); err != nil {
			return v.damagedManifest(ctx, s, previous, err)
		}
	}
	for _, m := range members {
		if m.ledger > v.done {
			if err := v.ledger(ctx, m, previous); err != nil {
				return err
			}
		}
		previous = m.ledger
	}
	return nil
}

func (v *verification) ledger(ctx context.Context, s span, previous int64) error {
	err := v.checkFooter(ctx, s, previous)
	if err == nil {
		err = v.checkBlocks(ctx, s)
	}
	if err != nil {
		err = v.blameChange(ctx, s, err)
	}
	done := &varvev1.VerifyOffloadResponse{Ledgers: 1, Bytes: s.bytes()}
	switch {
	case isDamage(err):
		done.Damage = v.damage(s, err, func() error { return v.uploadAgain(ctx, s, previous) })
		if !done.GetDamage()[0].GetRepaired() && !s.offBookies {
			if err := v.markDamaged(ctx, s); err != nil && !errors.Is(err, errOvertaken) {
				return err
			}
		}
	case err != nil && !errors.Is(err, errExpired):
		return err
	}
	v.done = s.ledger
	v.report(done)
	return nil
}

func (v *verification) damagedManifest(ctx context.Context, s span, previous int64, err error) error {
	if !v.stands(s) {
		return errMoved
	}
	if !isDamage(err) {
		return err
	}
	found := &varvev1.VerifyOffloadResponse{Damage: v.damage(s, err, func() error { return v.rebuildManifest(ctx, s, previous) })}
	if !found.GetDamage()[0].GetRepaired() { // otherwise its ledgers come next
		found.Damage[0].What += fmt.Sprintf("; the segments of its %d ledgers could not be checked", s.ledgers())
		v.done, found.Ledgers, found.Bytes = s.ledger, s.ledgers(), s.bytes()
	}
	v.report(found)
	return nil
}

func (v *verification) damage(s span, what error, mend func() error) []*varvev1.Damage {
	d := &varvev1.Damage{
		Topic: v.topic.Name.String(), Partition: int32(v.partition), Ledger: s.ledger,
		Store: s.segment.GetStore(), Object: s.segment.GetName(), What: what.Error(),
	}
	if v.repair {
		err := v.whileRepairing(mend)
		if d.Repaired = err == nil; err != nil {
			d.What += "; it was not repaired: " + err.Error()
		}
	}
	v.logger.Warn("found damage in a store", "what", d.GetWhat(), "repaired", d.GetRepaired())
	return []*varvev1.Damage{d}
}

// markDamaged keeps a ledger on the bookies until its segment is replaced.
func (l *Log) markDamaged(ctx context.Context, s span) error {
	return l.rewrite(ctx, []span{s}, func(now []span) (span, etcd.Txn, error) {
		now[0].damaged = !now[0].offBookies
		return now[0], l.guard, nil
	})
}

// whileRepairing keeps a repair's intent from being cleared away as a leftover.
func (l *Log) whileRepairing(mend func() error) error {
	if l.topic.Attachment != nil {
		return errors.New("the topic is attached, so repair it in the cluster that it follows")
	}
	count := func(n int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.tidying.repairs, l.tidying.settled = l.tidying.repairs+n, false
	}
	count(1)
	defer count(-1)
	return mend()
}

// checkFooter compares what a ledger's segment says of itself with the ledger's record.
func (l *Log) checkFooter(ctx context.Context, s span, previous int64) error {
	segment, err := l.segmentOf(ctx, s)
	if err != nil {
		return err
	}
	size, err := segment.Store.Size(ctx, segment.Object)
	if err == nil && size != segment.Size {
		err = fmt.Errorf("segment %s: %w: it has %d bytes, and %d were written", segment.Object, formats.ErrDamaged, size, segment.Size)
	}
	var got objstore.Summary
	if err == nil {
		got, err = objstore.Summarize(ctx, segment)
	}
	switch {
	case err != nil:
	case got.PreviousLedger != previous:
		err = fmt.Errorf("segment %s: %w: it follows ledger %d, and the one before it here is %d", segment.Object, formats.ErrDamaged, got.PreviousLedger, previous)
	case got.Partition != l.partition || got.Entries != s.entries || (totals{got.MessagesBefore, got.BytesBefore}) != s.before && got.Messages > 0:
		err = fmt.Errorf("segment %s: %w: it does not hold the entries that ledger %d has", segment.Object, formats.ErrDamaged, s.ledger)
	default:
		return nil
	}
	return l.storeFault(s.segment, err)
}

func (l *Log) checkBlocks(ctx context.Context, s span) error {
	segment, err := l.segmentOf(ctx, s)
	if err != nil {
		return err
	}
	// Paying first, it holds none of the memory for transfers while it waits.
	if err := l.payColdReads(ctx, s.bytes()); err != nil {
		return err
	}
	end, err := l.env.Transfers.begin(ctx, transferKind{store: s.segment.GetStore(), verifying: true})
	if err != nil {
		return err
	}
	defer end()
	cold := objstore.NewColdReader(objstore.UploadMemory)
	defer cold.Close()
	for stream, next := cold.NewStream(), int64(0); next < s.entries; {
		entries, err := stream.Read(ctx, segment, nil, next, readBytes)
		if err != nil {
			return l.storeFault(s.segment, err)
		}
		next += int64(len(entries))
	}
	return nil
}

// uploadAgain replaces a ledger's segment by a new one from the bookies.
func (l *Log) uploadAgain(ctx context.Context, s span, previous int64) error {
	if s.offBookies {
		return errors.New("the ledger has left the bookies, so put the object back from a backup or an earlier version")
	}
	info, next := l.segmentInfo(s.ledger, previous, archive.NewAttempt()), s
	next.segment, next.offloadedAt = &wire.SpanRecord_Object{Store: s.segment.GetStore(), Name: info.ObjectName()}, time.Now()
	store, err := l.env.Registry.Store(ctx, s.segment.GetStore())
	if err == nil {
		err = l.intend(ctx, s, &wire.SpanRecord_Object{Store: s.segment.GetStore(), Name: info.ObjectName()})
	}
	if err == nil {
		next.segment.Size, err = l.writeSegment(ctx, store, s.segment.GetStore(), info, s)
	}
	if err != nil {
		return err
	}
	return l.fulfil(ctx, l.guard, []span{s}, next, &wire.GarbageRecord{Objects: []*wire.SpanRecord_Object{s.segment}})
}
