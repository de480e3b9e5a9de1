package partition

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/geo"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/subscription"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/wire"
)

// Load opens a partition that the caller owns for as long as guard holds. It fences and
// closes the ledgers that an earlier owner left open, and rebuilds the deduplication
// marks and the cursors. It needs no store.
func Load(ctx context.Context, env *Env, topic registry.Topic, partition int, guard etcd.Txn) (*Log, error) {
	l := newLog(env, topic, partition, guard)
	if err := l.load(ctx); err != nil {
		return nil, l.end(err)
	}
	return l, nil
}

func newLog(env *Env, topic registry.Topic, partition int, guard etcd.Txn) *Log {
	l := &Log{
		env: env, topic: topic, partition: partition, guard: guard,
		logger: env.Logger.With("topic", topic.Name.String(), "partition", partition),
		lane:   env.Cache.NewLane(), turn: semaphore.NewWeighted(1), marks: newMarks(),
		pin: semaphore.NewWeighted(1), resubscribing: semaphore.NewWeighted(1),
		saver:  saver{turn: semaphore.NewWeighted(1), hurry: make(chan struct{}, 1)},
		expiry: job{rest: expiryRest},

		publishes: holdUp{who: "producers", flag: "publish-rate"}, coldReads: holdUp{who: "reads from stores", flag: "cold-read-rate"},
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.rates = env.Pacer.Namespace(l.ctx, topic.Name.Namespace)
	l.subs = subscription.NewSet(l.ctx, env.Subscriptions, subscribed{l}, partition, l.logger)
	l.replication = geo.NewSet(l.ctx, env.Replication, replicated{subscribed{l}}, l.subs, topic, partition, l.logger)
	return l
}

func (l *Log) load(ctx context.Context) error {
	// Both records are read, and so their formats checked, before anything is written.
	if err := sideBySide(ctx, l.loadSpans, l.loadState); err != nil {
		return err
	}
	if err := sideBySide(ctx, l.recoverLast, l.loadCursorLedger); err != nil {
		return err
	}
	if l.topic.Attachment == nil {
		if err := l.replayMarks(ctx); err != nil {
			return err
		}
		if err := l.stampRecovered(ctx); err != nil {
			return err
		}
	} else if err := l.followFirst(ctx); err != nil {
		return err
	}
	l.startOffset.Store(l.trim.base.after.messages)
	l.endOffset.Store(l.last().after.messages)
	truncated := l.subs.Truncate(l.last().after.messages)
	if err := l.syncTopic(ctx); err != nil {
		return err
	}
	if l.latest.Terminated {
		l.subs.Seal()
	}
	if truncated {
		if err := l.snapshot(ctx); err != nil {
			return err
		}
	}
	l.replication.Tend()
	return nil
}

func sideBySide(ctx context.Context, steps ...step) error {
	var group errgroup.Group
	for _, do := range steps {
		group.Go(func() error { return do(ctx) })
	}
	return group.Wait()
}

// stampRecovered gives the last ledger its origins, which were not known yet if a recovery has closed it.
func (l *Log) stampRecovered(ctx context.Context) (err error) {
	origins := l.origins.durable.encode()
	if len(l.spans) == l.offloaded || proto.Equal(l.last().origins, origins) {
		return nil
	}
	s := &l.spans[len(l.spans)-1]
	s.origins = origins
	s.revision, err = l.env.Meta.Commit(ctx, l.putSpan(l.guard, *s))
	return err
}

// syncTopic reads the topic's subscriptions from etcd.
func (l *Log) syncTopic(ctx context.Context) error {
	topic, err := l.env.Registry.Topic(ctx, l.topic.Name)
	switch {
	case err != nil:
		return err
	case topic.UID != l.topic.UID:
		return l.topic.ErrDeleted()
	}
	l.Observe(topic)
	return nil
}

func (l *Log) recoverLast(ctx context.Context) error {
	if len(l.spans) == 0 || l.last().closed() {
		return nil
	}
	recovered, err := l.env.Ledgers.Recover(ctx, l.last().ledger, l.guard)
	if err != nil {
		return err
	}
	return l.closeRecovered(ctx, recovered)
}

func (l *Log) loadSpans(ctx context.Context) error {
	if err := l.loadTrim(ctx); err != nil {
		return err
	}
	prefix := wire.PartitionKey(wire.SpanPrefix, l.topic.UID, l.partition) + "/"
	for stored, err := range l.env.Meta.Scan(ctx, prefix, "") {
		if err != nil {
			return err
		}
		s, err := l.decodeSpan(stored)
		if err != nil {
			return err
		}
		if previous := l.last(); len(l.spans) > 0 && !previous.closed() || previous.after != s.before {
			return fmt.Errorf("its records in etcd are damaged: ledger %d does not follow from ledger %d", s.ledger, previous.ledger)
		}
		l.spans = append(l.spans, s)
	}
	l.countTiers()
	l.offloading.committedAt = l.before(l.offloaded).revision
	return nil
}

// closeRecovered closes the last span, whose ledger recovery has closed. An empty one is deleted.
func (l *Log) closeRecovered(ctx context.Context, recovered ledger.Ledger) error {
	s := &l.spans[len(l.spans)-1]
	if recovered.Last < 0 {
		key := l.spanKey(s.ledger)
		l.spans = l.spans[:len(l.spans)-1]
		_, err := l.env.Meta.Commit(ctx, ledger.Delete(l.guard.If(key, s.revision).Delete(key), s.ledger))
		return err
	}
	s.bookies = l.env.Ledgers.ReaderOf(recovered)
	last, err := s.bookies.Read(ctx, recovered.Last, recovered.Last, 1)
	if err != nil {
		return err
	}
	s.extent, s.closedAt = extentThrough(last[0]), time.Now()
	s.revision, err = l.env.Meta.Commit(ctx, l.putSpan(l.guard, *s))
	return err
}
