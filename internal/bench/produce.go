package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/bench/load"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	defaultTopic    = "bench"
	defaultSize     = 1 << 10
	defaultDuration = 10 * time.Second
	maxProducers    = 1024
	minRate         = 0.001
)

// ProduceConfig says what [Produce] sends.
type ProduceConfig struct {
	// Topic keeps what is written if it exists. A missing one is created, and deleted
	// at the end unless Keep is set. Default: "bench".
	Topic string
	Keep  bool
	// Partitions is the number that the topic must have. Zero takes it as it is, or makes it with one.
	Partitions int
	// Size is that of each payload, at least 8 bytes. Default: 1 KiB.
	Size int
	// The run ends at Count messages or after Duration, whichever is first. With neither, after 10 seconds.
	Count    int64
	Duration time.Duration
	// Rate is in messages a second, of all producers together. Zero sends as fast as the cluster takes them.
	Rate float64
	// Producers is how many send at once. Default: 1.
	Producers int
	// InFlight limits each producer's unacknowledged messages: 1 sends one at a time.
	// Zero leaves the limit to the producer's buffer.
	InFlight    int
	Compression client.Compression
	// Warmup is how long the same load is sent before measuring. Its messages come on top of Count.
	Warmup time.Duration
}

// Validate returns an error if a setting is out of range.
func (cfg ProduceConfig) Validate() error {
	switch {
	case cfg.Size != 0 && (cfg.Size < load.MinSize || cfg.Size > batch.MaxUncompressed):
		return fmt.Errorf("a message size of %d bytes is out of range: give --size from %d, which a message needs to be verified, to the broker's limit", cfg.Size, load.MinSize)
	case cfg.Producers < 0 || cfg.Producers > maxProducers:
		return fmt.Errorf("%d producers are out of range: give --producers from 1 to %d", cfg.Producers, maxProducers)
	case cfg.Partitions < 0 || cfg.Partitions > math.MaxInt32:
		return fmt.Errorf("%d partitions are out of range: give --partitions 1 or more, up to the broker's limit", cfg.Partitions)
	case cfg.Rate != 0 && (cfg.Rate < minRate || math.IsInf(cfg.Rate, 0) || math.IsNaN(cfg.Rate)):
		return fmt.Errorf("a rate of %v is out of range: give --rate %v or more, or leave it out for full speed", cfg.Rate, minRate)
	case cfg.Count < 0 || cfg.InFlight < 0 || cfg.Duration < 0 || cfg.Warmup < 0:
		return errors.New("--count, --in-flight, --duration and --warmup cannot be negative: give 0 or more")
	}
	return nil
}

// Produce publishes to a topic and measures throughput and latency.
func Produce(ctx context.Context, c *client.Client, cfg ProduceConfig) (report ProduceReport, err error) {
	if err := cfg.Validate(); err != nil {
		return ProduceReport{}, err
	}
	topic := topicUse{cmp.Or(cfg.Topic, defaultTopic), cfg.Partitions, cfg.Keep}
	err = topic.run(ctx, c.Admin(), func(stats *varvev1.GetTopicStatsResponse) (err error) {
		report, err = produce(ctx, c, cfg, stats)
		return err
	})
	return report, err
}

func produce(ctx context.Context, c *client.Client, cfg ProduceConfig, stats *varvev1.GetTopicStatsResponse) (ProduceReport, error) {
	r, err := publish(ctx, c, RunConfig{ProduceConfig: cfg}, stats, load.Options{})
	return ProduceReport{
		Topic: r.Topic, Partitions: r.Partitions, Producers: r.Producers, Size: r.Size, Quorum: r.Quorum,
		Result: r.Publish, Warmup: r.Warmup, Unsent: r.Unsent,
	}, err
}

// publish drives the producers of [Produce] and of [Run], and reports all but who consumed.
func publish(ctx context.Context, c *client.Client, cfg RunConfig, stats *varvev1.GetTopicStatsResponse, options load.Options) (RunReport, error) {
	topic, plan := stats.GetTopic().GetName(), cfg.plan()
	quorum, err := quorumOf(ctx, c.Admin(), topic)
	if err != nil {
		return RunReport{}, err
	}
	publishers := make([]load.Publisher, cmp.Or(cfg.Producers, 1))
	for i := range publishers {
		p, err := c.NewProducer(ctx, topic, client.ProducerConfig{Compression: cfg.Compression})
		if err != nil {
			return RunReport{}, err
		}
		defer release(ctx, p)
		publishers[i] = p
	}
	report := RunReport{
		Topic: topic, Partitions: len(stats.GetPartitions()), Quorum: quorum, Producers: len(publishers),
		Size: plan.Size, Rate: plan.Rate, InFlight: plan.InFlight, WarmupSeconds: plan.Warmup.Seconds(), Started: time.Now().UTC(),
	}
	report.Outcome, err = load.Tail(ctx, plan, publishers, options)
	return report, err
}

// release flushes even after an interrupt, which would otherwise leave holes for a
// later replay to find. The run has already reported any message that failed.
func release(ctx context.Context, p *client.Producer) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	_ = p.Close(ctx)
}
