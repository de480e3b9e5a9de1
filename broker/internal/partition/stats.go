package partition

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/ledger"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Stats returns the log's figures, all but its owner.
func (l *Log) Stats(topic registry.Topic) *varvev1.PartitionStats {
	subscriptions, remotes := l.Subscriptions(topic).Stats(), l.replication.Stats()
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := &varvev1.PartitionStats{
		Messages: l.last().after.messages - l.trim.base.after.messages, Subscriptions: subscriptions, Remotes: remotes,
		Partition: int32(l.partition), Last: l.lastID(), Producers: slices.Sorted(maps.Keys(l.roster.byName)),
		PublishedMessages: l.last().after.messages, PublishedBytes: l.last().after.bytes, CachedMessages: l.lane.Messages(),
		Bytes: l.bytesFrom(0), OffloadedBytes: l.bytesFrom(0) - l.bytesFrom(l.offloaded), LocalBytes: l.bytesFrom(l.dropped),
		Reads: &varvev1.TierReads{Cache: l.reads[Cache].Load(), Bookie: l.reads[Bookies].Load(), Store: l.reads[Store].Load()},
	}
	for _, s := range l.spans {
		stats.Ledgers += s.ledgers()
	}
	if stats.PendingLedgers = int64(len(l.spans) - l.offloaded); stats.GetPendingLedgers() > 0 {
		stats.PendingSince = timestamppb.New(time.Unix(0, cmp.Or(l.spans[l.offloaded].firstTime, l.spans[l.offloaded].lastTime)))
		stats.FirstPendingLedger = l.spans[l.offloaded].ledger
	}
	if l.offloading.run != nil {
		left, _ := l.offloading.run.left()
		stats.RunLedgersLeft = &left
	}
	stats.MigratingLedgers, stats.MigratingBytes = l.migrationLeft()
	if err := cmp.Or(l.history.err, l.uploads.err); err != nil {
		stats.OffloadError = err.Error()
	} else if stats.GetMigratingLedgers() > 0 {
		if err := l.env.Registry.CatalogFailure(l.latest.Migration.GetTo()); err != nil {
			stats.OffloadError = err.Error()
		}
	}
	return stats
}

// Gauges is what a log adds to its broker's metrics.
type Gauges struct {
	Namespace string
	// Backlog is that of all subscriptions together.
	Backlog                    int64
	LocalBytes, OffloadedBytes int64
	OffloadLag                 time.Duration
	OffloadFailing             bool
}

// Gauges returns the log's figures of the moment.
func (l *Log) Gauges() Gauges {
	backlog := l.subs.Backlog()
	l.mu.Lock()
	defer l.mu.Unlock()
	return Gauges{
		Namespace: l.topic.Name.Namespace.String(), Backlog: backlog,
		LocalBytes: l.bytesFrom(l.dropped), OffloadedBytes: l.bytesFrom(0) - l.bytesFrom(l.offloaded),
		OffloadLag: l.offloadLag(), OffloadFailing: cmp.Or(l.history.err, l.uploads.err) != nil,
	}
}

// Ledgers yields the log's ledgers, oldest first. Unless latest is 0, it begins so many before the end.
func (l *Log) Ledgers(ctx context.Context, latest int64) iter.Seq2[*varvev1.Ledger, error] {
	return func(yield func(*varvev1.Ledger, error) bool) {
		for after, surplus := l.beforeLatest(latest); ; surplus-- {
			s, _, found, err := l.first(ctx, func(s span) bool { return s.ledger > after })
			if !found && err == nil {
				return
			}
			if after = s.ledger; err == nil && surplus > 0 {
				continue
			}
			var info *varvev1.Ledger
			if err == nil {
				info, err = l.describeSpan(ctx, s)
			}
			if !yield(info, err) || err != nil {
				return
			}
		}
	}
}

// beforeLatest returns an id after which there are n ledgers and a surplus, since a manifest begins where it does.
func (l *Log) beforeLatest(n int64) (after, surplus int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := len(l.spans) - 1; n > 0 && i >= 0; i-- {
		if n -= l.spans[i].ledgers(); n <= 0 {
			return l.before(i).ledger, -n
		}
	}
	return 0, 0
}

func (l *Log) describeSpan(ctx context.Context, s span) (*varvev1.Ledger, error) {
	info := &varvev1.Ledger{
		Partition: int32(l.partition), Id: s.ledger, State: varvev1.Ledger_STATE_OPEN,
		Entries: s.entries, Messages: s.messages(), Bytes: s.bytes(), Store: s.segment.GetStore(), Object: s.segment.GetName(),
	}
	if s.closed() {
		info.State = varvev1.Ledger_STATE_CLOSED
	}
	if s.entries > 0 {
		info.LastTime = timestamppb.New(time.Unix(0, s.lastTime))
	}
	if !s.offBookies {
		record, err := l.env.Ledgers.Get(ctx, s.ledger)
		if err != nil && !errors.Is(err, ledger.ErrGone) {
			return nil, err
		}
		info.Bookies = record.Bookies()
	}
	return info, nil
}
