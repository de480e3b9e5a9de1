package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// defaultFill is more than a broker caches under its default memory budget.
const defaultFill = 512 << 20

// Tier says where a run's data is put first. A broker still serves what it has in
// its cache, so [ReplayReport.Reads] tells what happened.
type Tier string

// The tiers that can be arranged.
const (
	// AnyTier, for [Replay], reads the topic as it lies.
	AnyTier Tier = "any"
	// CacheTier, for [Consume], reads what was just written, which must fit the broker's cache.
	CacheTier Tier = "cache"
	// BookieTier keeps the topic on the bookies, and fails if part of it has left them.
	BookieTier Tier = "bookie"
	// StoreTier offloads the topic and drops its copies on the bookies.
	StoreTier Tier = "store"
)

// ReplayConfig says what [Replay] reads.
type ReplayConfig struct {
	// Topic, Keep, Partitions, Size and Compression are as in [ProduceConfig], and apply to filling.
	Topic       string
	Keep        bool
	Partitions  int
	Size        int
	Compression client.Compression
	// Count is the least number of messages that the topic must hold; it is filled up to
	// that. Zero fills only an empty topic, with 512 MiB.
	Count int64
	// Tier defaults to AnyTier. The others change the topic's keep-local policy for the length of the run.
	Tier Tier
}

func (cfg ReplayConfig) fill(count int64) ProduceConfig {
	return ProduceConfig{Partitions: cfg.Partitions, Size: cfg.Size, Compression: cfg.Compression, Count: count}
}

// Validate returns an error if a setting is out of range.
func (cfg ReplayConfig) Validate() error {
	if t := cmp.Or(cfg.Tier, AnyTier); t != AnyTier && t != BookieTier && t != StoreTier {
		return fmt.Errorf("unknown tier %q: give --tier any, bookie or store", t)
	}
	return cfg.fill(cfg.Count).Validate()
}

// Replay reads a whole topic from its start, verifies every message, and measures
// throughput. It leaves a topic that [Produce] did not write untouched.
func Replay(ctx context.Context, c *client.Client, cfg ReplayConfig) (report ReplayReport, err error) {
	if err := cfg.Validate(); err != nil {
		return report, err
	}
	topic := topicUse{cmp.Or(cfg.Topic, defaultTopic), cfg.Partitions, cfg.Keep}
	err = topic.run(ctx, c.Admin(), func(stats *varvev1.GetTopicStatsResponse) (err error) {
		report, err = replay(ctx, c, cfg, stats)
		return err
	})
	return report, err
}

func replay(ctx context.Context, c *client.Client, cfg ReplayConfig, stats *varvev1.GetTopicStatsResponse) (report ReplayReport, err error) {
	report.Topic, report.Partitions = stats.GetTopic().GetName(), len(stats.GetPartitions())
	if err := checkOwnership(ctx, c, report.Topic); err != nil {
		return report, err
	}
	if cfg.Tier == BookieTier || cfg.Tier == StoreTier {
		restore, holdErr := holdTier(ctx, c.Admin(), stats, cfg.Tier)
		if holdErr != nil {
			return report, holdErr
		}
		defer func() { err = errors.Join(err, restore()) }()
	}
	held, _ := totals(stats)
	if report.Filled = max(cfg.Count-held, 0); held == 0 && cfg.Count == 0 {
		report.Filled = defaultFill / int64(cmp.Or(cfg.Size, defaultSize))
	}
	if report.Filled > 0 {
		if _, err := produce(ctx, c, cfg.fill(report.Filled), stats); err != nil {
			return report, err
		}
	}
	if cfg.Tier == StoreTier {
		if err := offloadAll(ctx, c.Admin(), report.Topic); err != nil {
			return report, err
		}
	}
	report.Result, report.Reads, err = measureReplay(ctx, c, report.Topic)
	return report, err
}

// checkOwnership looks at the topic's first message, and reads no other entry.
func checkOwnership(ctx context.Context, c *client.Client, topic string) error {
	for resp, err := range c.Admin().ListLedgers(ctx, &varvev1.ListLedgersRequest{Topic: topic}) {
		if err != nil {
			return err
		}
		for _, l := range resp.GetLedgers() {
			if l.GetMessages() > 0 {
				first := client.AtID(client.MessageID{Partition: int(l.GetPartition()), Ledger: l.GetId()})
				_, err := readAll(ctx, c, topic, client.ReaderConfig{From: first, Until: first}, newVerifier())
				return err
			}
		}
	}
	return nil
}

// holdTier sets the topic's keep-local policy so that its data ends up in tier.
func holdTier(ctx context.Context, admin *client.Admin, stats *varvev1.GetTopicStatsResponse, tier Tier) (restore func() error, err error) {
	topic, keep := stats.GetTopic().GetName(), int64(0)
	if tier == BookieTier {
		keep = -1
		for _, p := range stats.GetPartitions() {
			if p.GetLocalBytes() < p.GetBytes() {
				return nil, fmt.Errorf("part of topic %s has left the bookies: name a new topic with --topic", topic)
			}
		}
	}
	before, err := admin.GetPolicy(ctx, &varvev1.GetPolicyRequest{Scope: scopeOf(topic)})
	if err != nil {
		return nil, err
	}
	undo := &varvev1.UpdatePolicyRequest{Scope: scopeOf(topic), Unset: []string{"keep_local_millis"}}
	if own := before.GetTopic(); own != nil && own.KeepLocalMillis != nil {
		undo.Set, undo.Unset = &varvev1.Policy{KeepLocalMillis: own.KeepLocalMillis}, nil
	}
	if _, err := admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: scopeOf(topic), Set: &varvev1.Policy{KeepLocalMillis: &keep}}); err != nil {
		return nil, err
	}
	return func() error {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		if _, err := admin.UpdatePolicy(ctx, undo); err != nil {
			return fmt.Errorf("cannot put the keep-local policy of %s back; do so with `varve offload policy`: %w", topic, err)
		}
		return nil
	}, nil
}

func measureReplay(ctx context.Context, c *client.Client, topic string) (Result, TierReads, error) {
	request := &varvev1.GetTopicStatsRequest{Topic: topic}
	stats, err := c.Admin().GetTopicStats(ctx, request)
	if err != nil {
		return Result{}, TierReads{}, err
	}
	held, before := totals(stats)
	v := newVerifier()
	result, err := readAll(ctx, c, topic, client.ReaderConfig{}, v)
	if err = cmp.Or(err, v.finish()); err != nil {
		return Result{}, TierReads{}, err
	}
	if result.Messages < held {
		return Result{}, TierReads{}, fmt.Errorf("messages are missing: topic %s holds %d, and %d were read", topic, held, result.Messages)
	}
	if stats, err = c.Admin().GetTopicStats(ctx, request); err != nil {
		return Result{}, TierReads{}, err
	}
	_, after := totals(stats)
	return result, after.since(before), nil
}

func readAll(ctx context.Context, c *client.Client, topic string, cfg client.ReaderConfig, v *verifier) (Result, error) {
	var (
		meter           = load.NewMeter()
		messages, bytes int64
		previous        time.Duration
		start           = time.Now()
	)
	r, err := c.NewReader(ctx, topic, cfg)
	if err != nil {
		return Result{}, err
	}
	defer r.Close()
	for m, err := range r.Messages(ctx) {
		if err != nil {
			return Result{}, err
		}
		if m.ID.Index == 0 {
			now := time.Since(start)
			meter.Record(previous, now)
			previous = now
		}
		if err := v.add(m.ID, m.Value); err != nil {
			return Result{}, err
		}
		messages++
		bytes += int64(len(m.Value))
	}
	return meter.Result(messages, bytes, time.Since(start)), nil
}
