package kafka

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/launch"
)

type topic struct {
	*cluster
	name       string
	partitions int
}

func (c *cluster) CreateLog(ctx context.Context, name string, partitions int) (system.Log, error) {
	if _, err := c.admin.CreateTopic(ctx, int32(partitions), system.Replicas, nil, name); err != nil {
		return nil, err
	}
	t := topic{c, name, partitions}
	if _, err := t.Stored(ctx); err != nil {
		return nil, err
	}
	return t, launch.Eventually(ctx, t.checkSync)
}

// checkSync asks whether the topic took the setting on which the comparison rests.
func (t topic) checkSync(ctx context.Context) error {
	described, err := t.admin.DescribeTopicConfigs(ctx, t.name)
	if err != nil {
		return err
	}
	settings, err := described.On(t.name, func(r *kadm.ResourceConfig) error { return r.Err })
	if err != nil {
		return err
	}
	if slices.ContainsFunc(settings.Configs, func(c kadm.Config) bool { return c.Key == "flush.messages" && c.MaybeValue() == "1" }) != t.sync {
		return fmt.Errorf("topic %s has the wrong flush.messages", t.name)
	}
	return nil
}

// checkCopies returns an error unless every broker holds as many bytes of each partition as the others.
func (t topic) checkCopies(ctx context.Context) error {
	dirs, err := t.admin.DescribeAllLogDirs(ctx, nil)
	if err != nil {
		return err
	}
	sizes := make([][]int64, t.partitions)
	dirs.Each(func(dir kadm.DescribedLogDir) {
		for partition, replica := range dir.Topics[t.name] {
			sizes[partition] = append(sizes[partition], replica.Size)
		}
	})
	for partition, copies := range sizes {
		if len(copies) != system.Replicas || slices.Min(copies) != slices.Max(copies) {
			return fmt.Errorf("the copies of partition %d of topic %s have %v bytes", partition, t.name, copies)
		}
	}
	return nil
}

func (t topic) Stored(ctx context.Context) (messages int64, err error) {
	err = launch.Eventually(ctx, func(ctx context.Context) error {
		if err := t.checkCopies(ctx); err != nil {
			return err
		}
		ends, err := t.admin.ListEndOffsets(ctx, t.name)
		if err != nil {
			return err
		}
		messages = 0
		ends.Each(func(end kadm.ListedOffset) { messages += end.Offset })
		return ends.Error()
	})
	return messages, err
}
