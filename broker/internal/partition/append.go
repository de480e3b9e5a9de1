package partition

import (
	"cmp"
	"context"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/wire"
)

// pendingAppend is a batch that awaits its receipt. A resend has no entry of its own: it
// queues behind the original, and is answered from the marks when its turn comes.
type pendingAppend struct {
	producer *Producer
	name     string // of its mark, or empty
	sequence int64
	origin   *wire.Origin
	entry    entry.Entry
	sentAt   time.Time
}

// append frames a valid batch and sends it to the bookies. Release is called, in every case, when its memory is free.
func (l *Log) append(ctx context.Context, p *Producer, d *draft, release func()) error {
	if ctx.Err() != nil || !l.turn.TryAcquire(1) {
		d.mayWait()
		if err := l.turn.Acquire(ctx, 1); err != nil {
			release()
			return err
		}
	}
	defer l.turn.Release(1)
	resend, err := l.takeResend(p, d)
	if err == nil && !resend && l.open == nil {
		d.mayWait()
		err = l.openLedger()
	}
	if err != nil || resend {
		release()
		return err
	}

	open := l.open
	lac, _ := open.writer.Confirmed()
	now := time.Now()
	meta, _ := d.metaAt(now).MarshalVT() // encoding it cannot fail
	e := entry.New(entry.Header{
		Ledger: open.writer.ID(), ID: open.framed.entries, LAC: lac, Messages: d.messages,
		MessagesBefore: open.framed.after.messages, BytesBefore: open.framed.after.bytes,
		Time: max(now.UnixNano(), open.framed.lastTime),
	}, meta, d.payload)
	open.framed = extentThrough(e)

	l.mu.Lock()
	l.pending.PushBack(pendingAppend{producer: p, name: markName(&d.meta), sequence: d.meta.Sequence, origin: d.meta.Origin, entry: e, sentAt: now})
	p.owed++
	l.marks.begin(markName(&d.meta), d.meta.Sequence)
	l.origins.begin(d.meta.Origin)
	before := l.last().before
	l.framedBytes = open.framed.after.bytes
	l.mu.Unlock()
	open.writer.Add(e, release)
	l.rollIfFull(before, d)
	return nil
}

// takeResend queues a batch for its original's receipt, if the log has had it before.
func (l *Log) takeResend(p *Producer, d *draft) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := cmp.Or(p.finished, l.Err(), l.terminated(), l.excludes(p)); err != nil {
		return false, err
	}
	switch verdict := l.verdictOn(d); {
	case verdict == fresh:
		return false, nil
	case verdict == forgotten && p.claim == nil:
		return false, errSequence(p.name, d.meta.Sequence)
	}
	l.pending.PushBack(pendingAppend{producer: p, name: markName(&d.meta), sequence: d.meta.Sequence})
	p.owed++
	l.deliver(-1)
	return true, nil
}

// verdictOn needs mu. Marks are kept without deduplication too, so that none is stale when it is turned on.
func (l *Log) verdictOn(d *draft) verdict {
	if origin := d.meta.Origin; origin != nil && l.origins.has(origin.GetTopicUid(), origin.GetEnd()) {
		return repeated
	} else if origin != nil || !d.deduplicate {
		return fresh
	}
	return l.marks.check(d.meta.Producer, d.meta.Sequence)
}

// markName returns the producer that an entry counts for. Another cluster's may share a name with one of this.
func markName(meta *wire.EntryMeta) string {
	if meta.GetOrigin() != nil {
		return ""
	}
	return meta.GetProducer()
}

func errSequence(producer string, sequence int64) error {
	return fault.New(fault.Invalid, "producer %q is past sequence %d, and has no recent batch with it: "+
		"give each new producer a name of its own, and number its batches upwards", producer, sequence)
}

// confirm makes the entries that the bookies have acknowledged readable, and answers their producers.
func (l *Log) confirm() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil || l.Err() != nil {
		return
	}
	lac, err := l.open.writer.Confirmed()
	l.deliver(lac)
	if err != nil {
		l.logger.Warn("a write failed, so the partition will be recovered", "cause", err)
		l.endLocked(err)
	}
}

// deliver answers the pending appends up to the entry lac. It needs mu.
func (l *Log) deliver(lac int64) {
	for l.pending.Len() > 0 {
		a := l.pending.Front()
		if a.entry != nil && a.entry.ID() > lac {
			break
		}
		l.pending.PopFront()
		if a.entry == nil {
			at, known := l.marks.find(a.name, a.sequence)
			a.producer.answer(Receipt{Sequence: a.sequence, Position: at}, known)
			continue
		}
		at := a.entry.Position()
		l.writtenAt = a.sentAt
		l.lane.Add(a.entry)
		l.spans[len(l.spans)-1].extent = extentThrough(a.entry)
		l.marks.record(a.name, Receipt{Sequence: a.sequence, Position: at}, a.entry.Time())
		l.origins.durable.record(a.origin)
		l.uncovered.count(a.entry)
		l.endOffset.Store(l.last().after.messages)
		l.traffic.Add(int64(len(a.entry)))
		l.env.Totals.Messages.Add(int64(a.entry.Messages()))
		l.env.Totals.Bytes.Add(int64(len(a.entry)))
		l.env.Totals.Publishes.Observe(time.Since(a.sentAt).Seconds())
		a.producer.answer(Receipt{Sequence: a.sequence, Position: at}, true)
		l.changed.Announce()
	}
}
