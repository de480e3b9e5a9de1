package catalog

import (
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

// spansAtOnce is how many spans are held before they are added.
const spansAtOnce = 1000

// cursor walks the records under a prefix once, so that a catalog costs a request for each page and not for each partition.
type cursor struct {
	next func() (etcd.Record, error, bool)
	stop func()
	head etcd.Record
	err  error
	more bool
}

func (s *snapshot) cursor(ctx context.Context, prefix string) *cursor {
	c := &cursor{}
	c.next, c.stop = iter.Pull2(s.etcd.Scan(ctx, prefix))
	c.advance()
	return c
}

func (c *cursor) advance() { c.head, c.err, c.more = c.next() }

// take passes over the records before a prefix, and returns the next one if it is under that prefix.
func (c *cursor) take(prefix string) (_ etcd.Record, found bool, _ error) {
	for c.more && c.err == nil && c.head.Key < prefix {
		c.advance()
	}
	if !c.more || c.err != nil || !strings.HasPrefix(c.head.Key, prefix) {
		return etcd.Record{}, false, c.err
	}
	defer c.advance()
	return c.head, true, nil
}

// history is the records of all partitions.
type history struct{ trims, checkpoints, spans *cursor }

func (s *snapshot) addTopics(ctx context.Context, topics []*wire.CatalogTopic) error {
	h := history{trims: s.cursor(ctx, wire.TrimPrefix), checkpoints: s.cursor(ctx, wire.CheckpointPrefix), spans: s.cursor(ctx, wire.SpanPrefix)}
	defer h.trims.stop()
	defer h.checkpoints.stop()
	defer h.spans.stop()
	schemas := s.cursor(ctx, wire.SchemaPrefix)
	defer schemas.stop()
	for _, t := range topics {
		if err := s.addTopic(t, schemas); err != nil {
			return err
		}
		for p := range t.GetRecord().GetPartitions() {
			part := &wire.ArchivedPartition{Partition: p}
			err := s.readStart(h, t.GetRecord().GetUid(), part)
			if err == nil && t.GetRecord().GetAttachment() != nil { // its spans are in its source's catalog
				err = s.addPiece(part)
			} else if err == nil {
				err = s.addSpans(h, t.GetRecord().GetUid(), part)
			}
			if err != nil {
				return fmt.Errorf("topic %s: %w", t.GetName(), err)
			}
		}
	}
	return nil
}

// addTopic holds a topic's schemas only while it adds them.
func (s *snapshot) addTopic(t *wire.CatalogTopic, schemas *cursor) error {
	stored, found, err := schemas.take(wire.SchemasKey(t.GetRecord().GetUid()))
	if err != nil {
		return err
	}
	if found {
		s.records++
		t.Schemas = &wire.SchemasRecord{}
		defer func() { t.Schemas = nil }()
		s.decodeOrClear(stored, t.GetSchemas(), "it has the topic without its schemas")
	}
	return s.out.Add(&wire.CatalogItem{Item: &wire.CatalogItem_Topic{Topic: t}})
}

// readStart fills in a partition's trim point and checkpoint.
func (s *snapshot) readStart(h history, uid string, part *wire.ArchivedPartition) error {
	stored, found, err := h.trims.take(wire.PartitionKey(wire.TrimPrefix, uid, int(part.GetPartition())))
	if found {
		part.Trim = &wire.TrimRecord{}
		err = stored.Decode(part.GetTrim())
	}
	if err != nil {
		return err
	}
	if stored, found, err = h.checkpoints.take(wire.PartitionKey(wire.CheckpointPrefix, uid, int(part.GetPartition()))); found {
		part.Checkpoint = &wire.CheckpointRecord{}
		s.decodeOrClear(stored, part.GetCheckpoint(), "a restore would deliver that partition's messages again")
		s.records += 1 + part.GetCheckpoint().SizeVT()>>10
	}
	return err
}

// addSpans adds a partition with its committed spans.
func (s *snapshot) addSpans(h history, uid string, part *wire.ArchivedPartition) error {
	prefix, reach := wire.PartitionKey(wire.SpanPrefix, uid, int(part.GetPartition()))+"/", part.GetTrim().GetMessages()
	for {
		stored, found, err := h.spans.take(prefix)
		if err != nil {
			return err
		}
		if !found {
			return s.addPiece(part)
		}
		a, err := decodeSpan(stored)
		if s.records++; err != nil {
			return err
		}
		span := a.GetSpan()
		if span.GetSegment() == nil {
			continue
		}
		// Ledgers are committed in order, so the record before this one is lost, or says less than it did.
		if span.GetMessagesBefore() != reach {
			return fmt.Errorf("the etcd records before /varve/%s are %w: they reach to message %d, and it begins at %d",
				stored.Key, etcd.ErrDamaged, reach, span.GetMessagesBefore())
		}
		reach, span.Upload = reach+span.GetMessages(), nil
		if part.Spans = append(part.Spans, a); len(part.GetSpans()) == spansAtOnce {
			if err := s.addPiece(part); err != nil {
				return err
			}
			part = &wire.ArchivedPartition{Partition: part.GetPartition()}
		}
	}
}

func (s *snapshot) addPiece(part *wire.ArchivedPartition) error {
	if part.GetTrim() == nil && part.GetCheckpoint() == nil && len(part.GetSpans()) == 0 {
		return nil
	}
	return s.out.Add(&wire.CatalogItem{Item: &wire.CatalogItem_Partition{Partition: part}})
}

func decodeSpan(stored etcd.Record) (*wire.ArchivedSpan, error) {
	ledger, err := wire.LastNumber(stored.Key)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", etcd.ErrDamaged, err)
	}
	span := &wire.SpanRecord{}
	if err := stored.Decode(span); err != nil {
		return nil, err
	}
	if span.GetOffBookies() && span.GetSegment() == nil {
		return nil, fmt.Errorf("etcd record /varve/%s is %w: its ledger is neither on bookies nor in a store", stored.Key, etcd.ErrDamaged)
	}
	return &wire.ArchivedSpan{Ledger: ledger, Span: span}, nil
}
