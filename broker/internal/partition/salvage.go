package partition

import (
	"context"
	"errors"
	"fmt"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// maxLosses is how many ranges of one ledger are reported one by one.
const maxLosses = 100

// Salvage makes a partition loadable and readable by giving up, for good, whatever is only
// on bookies that do not answer. An entry that is lost is replaced by one without
// messages, so all others keep their ids. It returns what was lost, also with an error.
func Salvage(ctx context.Context, env *Env, topic registry.Topic, partition int, guard etcd.Txn) ([]*varvev1.Loss, error) {
	s := &salvage{Log: newLog(env, topic, partition, guard)}
	defer s.cancel(nil)
	if err := s.run(ctx); err != nil {
		return s.losses, s.describe(err)
	}
	return s.losses, nil
}

type salvage struct {
	*Log
	losses []*varvev1.Loss
}

func (s *salvage) report(ledger int64, format string, args ...any) {
	loss := &varvev1.Loss{Partition: int32(s.partition), Ledger: ledger, What: fmt.Sprintf(format, args...)}
	s.logger.Warn("accepted a loss", "ledger", ledger, "what", loss.GetWhat())
	s.losses = append(s.losses, loss)
}

func (s *salvage) run(ctx context.Context) error {
	if err := sideBySide(ctx, s.loadSpans, s.loadState); err != nil {
		return err
	}
	for i := s.offloaded; i < len(s.spans); i++ {
		if err := s.salvageSpan(ctx, i); err != nil {
			return err
		}
	}
	return s.salvageCursorLedger(ctx)
}

func (s *salvage) salvageSpan(ctx context.Context, i int) error {
	sp := s.spans[i]
	record, doubt, err := s.env.Ledgers.RecoverAcceptingLoss(ctx, sp.ledger, s.guard)
	if err != nil {
		return err
	}
	if doubt != "" {
		s.report(sp.ledger, "any entries from %d on, of which there may be none: %s", record.Last+1, doubt)
	}
	lost, err := s.env.Ledgers.FillLosses(ctx, sp.ledger, func(id int64, previous entry.Entry) entry.Entry {
		reach := extent{after: sp.before, lastTime: s.before(i).lastTime}
		if previous != nil {
			reach = extentThrough(previous)
		}
		return entry.New(entry.Header{
			Ledger: sp.ledger, ID: id, LAC: id - 1, MessagesBefore: reach.after.messages, BytesBefore: reach.after.bytes, Time: reach.lastTime,
		}, nil, nil)
	})
	if err != nil {
		return err
	}
	for _, r := range lost[:min(len(lost), maxLosses)] {
		s.report(sp.ledger, "entries %d to %d", r.First, r.Last)
	}
	if rest := lost[min(len(lost), maxLosses):]; len(rest) > 0 {
		s.report(sp.ledger, "%d more runs of entries between %d and %d", len(rest), rest[0].First, rest[len(rest)-1].Last)
	}
	if sp.closed() {
		return nil
	}
	return s.closeRecovered(ctx, record)
}

// salvageCursorLedger gives up a cursor ledger that cannot be read. Its subscriptions start over, so that they miss nothing.
func (s *salvage) salvageCursorLedger(ctx context.Context) error {
	old := s.state.record.GetLedger()
	if old == 0 {
		return nil
	}
	closed, doubt, err := s.env.Ledgers.RecoverAcceptingLoss(ctx, old, s.guard)
	if err != nil {
		return err
	}
	if err = s.readCursorLedger(ctx, closed); err == nil && doubt != "" {
		s.report(old, "no message, but perhaps the latest acknowledgements: their messages are delivered again")
	}
	if !errors.Is(err, ledger.ErrUnavailable) && !errors.Is(err, errCutSnapshot) {
		return err
	}
	topic, err := s.env.Registry.Topic(ctx, s.topic.Name)
	if err != nil {
		return err
	}
	record := s.state.record
	record.Ledger, record.SnapshotEntries = 0, 0
	for _, sub := range topic.Subscriptions {
		record.Cursors = append(record.Cursors, &wire.CursorChange{Subscription: sub.GetId()})
	}
	if _, err := s.env.Meta.Commit(ctx, ledger.Delete(s.guard.Put(s.stateKey(), record), old)); err != nil {
		return err
	}
	s.report(old, "no message, but the deduplication marks and cursors: a batch that a producer sends again may be stored twice, and subscriptions start over")
	return nil
}
