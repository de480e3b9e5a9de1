package offload

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/chunked"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/history"
)

// joinError is a failure to join a message that says nothing against the segment of its last chunk.
type joinError struct{ error }

func (e joinError) Unwrap() error { return e.error }

// absorb takes an entry that is a chunk. It returns the payload of the message that this ends, or nil.
func (s *historyScan) absorb(ctx context.Context, e entry.Entry, p chunked.Piece) ([]byte, error) {
	id := MessageID{Partition: s.partition, Ledger: e.Ledger(), Entry: e.ID()}
	if id.compare(s.next) < 0 {
		return nil, nil
	}
	if id.compare(s.until) > 0 {
		return nil, errScanDone
	}
	switch {
	case s.yieldPiece != nil:
		if !s.yieldPiece(p) {
			return nil, errScanDone
		}
	case !p.Last():
		s.assembler.Add(p)
	default:
		name := fmt.Sprintf("%d:%d:%d:0", id.Partition, id.Ledger, id.Entry)
		switch payload, err := s.assembler.End(p).Join(ctx, s.scanPieces); {
		case err == nil, errors.Is(err, batch.ErrMalformed):
			return payload, err
		case errors.Is(err, chunked.ErrIncomplete):
			s.h.log.Warn("passing over a message that cannot be joined", "topic", s.name, "id", name, "cause", err)
		case !errors.Is(err, chunked.ErrRepeat):
			return nil, joinError{fmt.Errorf("cannot join message %s of %s (%w): to go on, read from the next entry", name, s.name, err)}
		}
	}
	s.pass(e, id)
	return nil, nil
}

// scanPieces is a chunked.Scan of the same partition.
func (s *historyScan) scanPieces(ctx context.Context, from, until time.Time, yield func(chunked.Piece) bool) error {
	other := &historyScan{
		h: s.h, stream: s.h.cold.NewStream(), name: s.name, uid: s.uid, partition: s.partition, yieldPiece: yield,
		until: MessageID{Ledger: math.MaxInt64}, fromTime: from.UnixNano(), untilTime: until.UnixNano(),
	}
	if err := s.h.withCatalog(ctx, func(c *history.Catalog) error { return other.run(ctx, c) }); !errors.Is(err, errScanDone) {
		return err
	}
	return nil
}
