package partition

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/varve/varve/broker/internal/registry"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Explain says what keeps the log's oldest data, and what holds up its producers and subscriptions.
func (l *Log) Explain(ctx context.Context, topic registry.Topic) []*varvev1.Reason {
	stale := l.env.Registry.Sync(ctx, topic)
	l.Observe(topic)
	var reasons []*varvev1.Reason
	add := func(kind varvev1.Reason_Kind, subscription, text string) {
		reasons = append(reasons, &varvev1.Reason{Partition: int32(l.partition), Kind: kind, Subscription: subscription, Text: text})
	}
	policy, floor := l.policy(), l.subs.BacklogFloor()
	replication, unsent, stepping := l.explainReplication(), l.replication.Floor(policy), l.replication.Failure()
	l.mu.Lock()
	kept := l.explainRetention(policy, min(floor.Offset, unsent))
	failures := []struct {
		doing string
		err   error
	}{
		{"reading the policy", cmp.Or(policy.Err, stale)}, {"saving acknowledgements", l.saver.failure()},
		{"rolling or deleting ledgers", l.upkeep.err}, {"offloading", l.uploads.err},
		{"work on offloaded ledgers", l.history.err}, {"moving cursors", cmp.Or(l.starts.err, l.expiry.err)},
		{"keeping replicated subscriptions in step", stepping},
	}
	l.mu.Unlock()
	if kept != "" {
		add(varvev1.Reason_KIND_RETENTION, "", kept)
	}
	for _, text := range replication {
		add(varvev1.Reason_KIND_REPLICATION, "", text)
	}
	if limitsProducers(policy) {
		verb := "held"
		if policy.BacklogAction == varvev1.BacklogAction_BACKLOG_ACTION_REFUSE {
			verb = "refused"
		}
		if err := l.overQuota(ctx, policy.BacklogQuota); err != nil {
			add(varvev1.Reason_KIND_BACKLOG_QUOTA, floor.Holder, fmt.Sprintf("producers are %s, since %v", verb, err))
		}
	}
	for _, h := range []*holdUp{&l.publishes, &l.coldReads} {
		if turn := h.last.Load(); turn.HoldsUp() {
			add(varvev1.Reason_KIND_RATE_LIMIT, "", l.reason(h, turn))
		}
	}
	for _, f := range failures {
		if f.err != nil {
			add(varvev1.Reason_KIND_FAILURE, "", fmt.Sprintf("%s fails, and will be tried again: %v", f.doing, f.err))
		}
	}
	return append(reasons, l.subs.Explain(ctx)...)
}

// explainRetention says why acknowledged messages are still there, if any are. It needs mu.
func (l *Log) explainRetention(p *registry.Settings, floor int64) string {
	if len(l.spans) == 0 || l.spans[0].entries == 0 || floor <= l.spans[0].before.messages || p.Err != nil {
		return ""
	}
	oldest := l.spans[0]
	switch {
	case l.topic.Attachment != nil:
		return "the topic is attached, so it keeps what the cluster that it follows keeps"
	case oldest.fold != nil && !keepsAll(p):
		return "the oldest ledger is in a store, and stays until it is wholly acknowledged and past --retention-time or --retention-size"
	case keepsAll(p):
		return "there is no retention policy, so acknowledged messages are kept for ever: `varve policy set` takes --retention-time and --retention-size"
	case floor < oldest.after.messages:
		return fmt.Sprintf("retention deletes whole ledgers, and the oldest, %d, still has messages that a subscription or a remote needs", oldest.ledger)
	case l.expired(p, floor) > 0:
		return fmt.Sprintf("the oldest ledger, %d, is past retention and about to be deleted", oldest.ledger)
	}
	var limits []string
	if p.RetentionTime != math.MaxInt64 {
		limits = append(limits, "until "+time.Unix(0, oldest.lastTime).Add(p.RetentionTime).UTC().Format(time.RFC3339)+" (--retention-time)")
	}
	if p.RetentionBytes != math.MaxInt64 {
		limits = append(limits, fmt.Sprintf("until %d bytes after it are acknowledged (--retention-size)", p.RetentionBytes))
	}
	return fmt.Sprintf("the retention policy keeps the oldest ledger, %d, %s", oldest.ledger, strings.Join(limits, ", or "))
}
