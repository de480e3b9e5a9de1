package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/launch"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// cleanupTime is how long a step of cleaning up may go on after an interrupt.
const cleanupTime = 5 * time.Second

// cleanupContext ends cleanupTime after ctx has.
func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	cleanup, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(cleanupTime, cancel) })
	return cleanup, func() { stop(); cancel() }
}

func scopeOf(topic string) *varvev1.Scope {
	return &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: topic}}
}

// topicUse is a run's use of a topic on the user's cluster.
type topicUse struct {
	name       string
	partitions int // 0 takes it as it is, or makes it with one
	keep       bool
}

// run calls use with the topic's statistics, asking for which also loads its partitions.
// It creates a missing topic, and unless keep is set deletes that again, however use ends.
func (t topicUse) run(ctx context.Context, admin *client.Admin, use func(*varvev1.GetTopicStatsResponse) error) (err error) {
	// An interrupt must not leave it unknown whether the topic was created.
	creating, cancel := cleanupContext(ctx)
	created, err := admin.CreateTopic(creating, &varvev1.CreateTopicRequest{Topic: t.name, Partitions: int32(t.partitions)})
	cancel()
	var denied error
	switch {
	case err == nil && !t.keep:
		defer func() { err = errors.Join(err, deleteTopic(ctx, admin, created.GetTopic())) }()
	case errors.Is(err, client.ErrDenied): // a role that may not create topics may still use one that exists
		denied = err
	case err != nil && !errors.Is(err, client.ErrAlreadyExists):
		return err
	}
	stats, err := admin.GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: t.name})
	if err != nil {
		return cmp.Or(denied, err)
	}
	if has := len(stats.GetPartitions()); t.partitions > 0 && has != t.partitions {
		return fmt.Errorf("the number of partitions of topic %s is %d, not %d: name a new topic with --topic", stats.GetTopic().GetName(), has, t.partitions)
	}
	return use(stats)
}

func deleteTopic(ctx context.Context, admin *client.Admin, topic *varvev1.Topic) error {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	_, err := admin.DeleteTopic(ctx, &varvev1.DeleteTopicRequest{Topic: topic.GetName(), Uid: topic.GetUid()})
	if err != nil && !errors.Is(err, client.ErrNotFound) {
		return fmt.Errorf("cannot delete topic %s; do so with `varve topic delete`: %w", topic.GetName(), err)
	}
	return nil
}

func quorumOf(ctx context.Context, admin *client.Admin, topic string) (string, error) {
	policy, err := admin.GetPolicy(ctx, &varvev1.GetPolicyRequest{Scope: scopeOf(topic)})
	return launch.QuorumOf(policy), err
}

func offloadAll(ctx context.Context, admin *client.Admin, topic string) error {
	for _, err := range admin.RunOffload(ctx, &varvev1.RunOffloadRequest{Topic: topic, Wait: true}) {
		if err != nil {
			return err
		}
	}
	return nil
}

func totals(stats *varvev1.GetTopicStatsResponse) (messages int64, reads TierReads) {
	for _, p := range stats.GetPartitions() {
		messages += p.GetMessages()
		reads.Cache += p.GetReads().GetCache()
		reads.Bookie += p.GetReads().GetBookie()
		reads.Store += p.GetReads().GetStore()
	}
	return messages, reads
}

// since allows for a partition that moved meanwhile, which counts from zero again.
func (r TierReads) since(before TierReads) TierReads {
	return TierReads{max(r.Cache-before.Cache, 0), max(r.Bookie-before.Bookie, 0), max(r.Store-before.Store, 0)}
}

// checkDrained returns an error unless each partition holds so many messages, and the
// subscription has acknowledged them all.
func checkDrained(stats *varvev1.GetTopicStatsResponse, subscription string, messages int64) error {
	for _, p := range stats.GetPartitions() {
		where := fmt.Sprintf("partition %d of topic %s", p.GetPartition(), stats.GetTopic().GetName())
		at := slices.IndexFunc(p.GetSubscriptions(), func(s *varvev1.SubscriptionStats) bool { return s.GetName() == subscription })
		switch {
		case p.GetMessages() != messages:
			return fmt.Errorf("%s holds %d messages, and %d were written", where, p.GetMessages(), messages)
		case at < 0:
			return fmt.Errorf("%s has lost subscription %s", where, subscription)
		case p.GetSubscriptions()[at].GetBacklog() != 0:
			return fmt.Errorf("%s has a backlog of %d, though every message was acknowledged", where, p.GetSubscriptions()[at].GetBacklog())
		}
	}
	return nil
}
