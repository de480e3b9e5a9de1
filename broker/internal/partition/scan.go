package partition

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/stored"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

var errRangeOver = errors.New("the range's time is over")

// messagePosition is the place of a message.
type messagePosition struct {
	Position
	index int
}

var (
	beforeAll = messagePosition{Position: Position{Ledger: 0, Entry: -1}}
	afterAll  = messagePosition{Position: Position{Ledger: math.MaxInt64, Entry: math.MaxInt64}}
)

func (p messagePosition) compare(q messagePosition) int {
	return cmp.Or(p.Compare(q.Position), cmp.Compare(p.index, q.index))
}

// justBefore returns the place of the last message that could come before an entry.
func justBefore(p Position) messagePosition {
	return messagePosition{Position{Ledger: p.Ledger, Entry: p.Entry - 1}, math.MaxInt32}
}

// Scan reads a range of a log for a client. Both ends are inclusive. A time that has
// passed is turned into a position at once; one to come is compared with each entry's.
type Scan struct {
	reader              *reader
	from, until         messagePosition
	notBefore, notAfter int64
	over                bool
}

// NewScan starts a scan. Without follow it ends, at the latest, where the log does now.
func (l *Log) NewScan(ctx context.Context, from, until *varvev1.Position, follow bool) (*Scan, error) {
	l.mu.Lock()
	end, err := l.last().end(), l.current()
	l.mu.Unlock()
	if err != nil {
		return nil, err
	}
	s := &Scan{until: afterAll, notAfter: math.MaxInt64}
	if err := s.setFrom(ctx, l, from, end); err != nil {
		return nil, err
	}
	if err := s.setUntil(ctx, l, until, end); err != nil {
		return nil, err
	}
	if !follow {
		if s.notAfter != math.MaxInt64 || s.until.compare(justBefore(end)) > 0 {
			s.until, s.notAfter = justBefore(end), math.MaxInt64
		}
	}
	s.reader = &reader{log: l, next: s.from.Position, toll: &toll{}}
	return s, nil
}

func (s *Scan) setFrom(ctx context.Context, l *Log, p *varvev1.Position, end Position) (err error) {
	switch p.GetAt().(type) {
	case *varvev1.Position_Edge_:
		if p.GetEdge() == varvev1.Position_EDGE_LATEST {
			s.from.Position = end
		}
	case *varvev1.Position_Id:
		s.from, err = l.positionOf(p.GetId())
	case *varvev1.Position_Time, *varvev1.Position_Age:
		if s.notBefore, err = timeOf(p); err == nil {
			s.from.Position, err = l.search(ctx, s.notBefore)
		}
	}
	return err
}

func (s *Scan) setUntil(ctx context.Context, l *Log, p *varvev1.Position, end Position) (err error) {
	switch p.GetAt().(type) {
	case *varvev1.Position_Edge_:
		if s.until = justBefore(end); p.GetEdge() == varvev1.Position_EDGE_EARLIEST {
			s.until = beforeAll
		}
	case *varvev1.Position_Id:
		s.until, err = l.positionOf(p.GetId())
	case *varvev1.Position_Time, *varvev1.Position_Age:
		if s.notAfter, err = timeOf(p); err != nil {
			return err
		}
		var after Position
		if after, err = l.search(ctx, s.notAfter+1); after.Compare(end) < 0 {
			s.until, s.notAfter = justBefore(after), math.MaxInt64
		}
	}
	return err
}

func (l *Log) positionOf(id *varvev1.MessageId) (messagePosition, error) {
	if int(id.GetPartition()) != l.partition {
		return messagePosition{}, fault.New(fault.Invalid, "the id is of partition %d, and the request for partition %d: ask the id's partition", id.GetPartition(), l.partition)
	}
	return messagePosition{Position{Ledger: id.GetLedger(), Entry: id.GetEntry()}, max(int(id.GetIndex()), 0)}, nil
}

// timeOf returns a position's time, brought into the range that nanoseconds since 1970 can hold.
func timeOf(p *varvev1.Position) (int64, error) {
	t, err := p.GetTime().AsTime(), p.GetTime().CheckValid()
	if age := p.GetAge(); age != nil {
		t, err = time.Now().Add(-age.AsDuration()), age.CheckValid()
	}
	if err != nil {
		return 0, fault.New(fault.Invalid, "bad time in a position: %w", err)
	}
	return min(max(int64(t.Sub(time.Unix(0, 0))), 0), math.MaxInt64-1), nil
}

// Range returns the range in a form that means the same whenever it is asked for again.
func (s *Scan) Range() *varvev1.ReadResponse_Range {
	r := &varvev1.ReadResponse_Range{From: s.describe(s.from)}
	if s.notBefore > 0 {
		r.From = describeTime(s.notBefore)
	}
	if s.notAfter != math.MaxInt64 {
		r.Until = describeTime(s.notAfter)
	} else if s.until != afterAll {
		r.Until = s.describe(s.until)
	}
	return r
}

func (s *Scan) describe(p messagePosition) *varvev1.Position {
	id := &varvev1.MessageId{Partition: int32(s.reader.log.partition), Ledger: p.Ledger, Entry: p.Entry, Index: int32(p.index)}
	return &varvev1.Position{At: &varvev1.Position_Id{Id: id}}
}

func describeTime(unixNano int64) *varvev1.Position {
	return &varvev1.Position{At: &varvev1.Position_Time{Time: timestamppb.New(time.Unix(0, unixNano))}}
}

// Next waits for more of the range, and hands it to use. The batches count against
// the memory for reads until use returns. At the range's end Next returns io.EOF.
// While it waits for the cold-read rate it holds none of that memory, and gives notices to tell.
func (s *Scan) Next(ctx context.Context, use func([]*varvev1.StoredBatch) error, tell func(*varvev1.Held) error) error {
	for l := s.reader.log; ; {
		err := s.next(ctx, use)
		if !errors.Is(err, errHeld) {
			return err
		}
		if err := l.awaitTurn(&l.coldReads, s.reader.toll.turn, tell); err != nil {
			return err
		}
	}
}

func (s *Scan) next(ctx context.Context, use func([]*varvev1.StoredBatch) error) error {
	l := s.reader.log
	if s.over || s.reader.next.Compare(s.until.Position) > 0 {
		return io.EOF
	}
	if err := s.awaitEntry(ctx); errors.Is(err, errRangeOver) {
		return io.EOF
	} else if err != nil {
		return err
	}
	size, release := l.readAllowance()
	defer release()
	entries, tier, err := s.reader.read(ctx, size)
	if err != nil {
		return l.describe(err)
	}
	batches, err := s.selectBatches(entries)
	if len(batches) == 0 || err != nil {
		return err
	}
	l.countRead(tier, entries[:len(batches)])
	return use(batches)
}

// awaitEntry waits until there is an entry to read, or until no more can come within the range's time.
func (s *Scan) awaitEntry(ctx context.Context) error {
	l := s.reader.log
	for l.Err() == nil {
		l.mu.Lock()
		i := l.spanIndex(s.reader.next)
		if i < len(l.spans) && l.spans[i].entries > 0 {
			l.mu.Unlock()
			return nil
		}
		change, settled, end, err := l.changed.Next(), l.pending.Len() == 0, l.last().end(), l.current()
		l.mu.Unlock()
		if err != nil {
			return err
		}
		left := time.Until(time.Unix(0, s.notAfter))
		if settled && left < 0 || end.Compare(s.until.Position) > 0 {
			return errRangeOver
		}
		var deadline <-chan time.Time
		if s.notAfter != math.MaxInt64 && left >= 0 {
			deadline = time.After(left + time.Millisecond)
		}
		select {
		case <-change:
		case <-deadline:
		case <-l.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return l.Err()
}

// selectBatches returns the parts of entries that are within the range.
func (s *Scan) selectBatches(entries []entry.Entry) ([]*varvev1.StoredBatch, error) {
	batches := make([]*varvev1.StoredBatch, 0, len(entries))
	for _, e := range entries {
		at := e.Position()
		if s.over = at.Compare(s.until.Position) > 0 || e.Time() > s.notAfter; s.over {
			break
		}
		first, end := 0, e.Messages()
		if at == s.from.Position {
			first = s.from.index
		}
		if at == s.until.Position {
			end = min(end-1, s.until.index) + 1
		}
		if first >= end || e.Time() < s.notBefore {
			continue
		}
		b, err := stored.Batch(e)
		if err != nil {
			return nil, fault.Damaged(e.Position(), err)
		}
		batches = append(batches, &varvev1.StoredBatch{
			Ledger: e.Ledger(), Entry: e.ID(), TimeUnixNano: e.Time(), FirstIndex: uint32(first), EndIndex: uint32(end), Batch: b,
		})
	}
	return batches, nil
}
