package nats

import (
	"context"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/launch"
)

// streams is a log. Each stream's one subject is its name.
type streams struct {
	*cluster
	names []string // by partition
}

func (c *cluster) CreateLog(ctx context.Context, name string, partitions int) (system.Log, error) {
	l := streams{cluster: c}
	for i := range partitions {
		stream := fmt.Sprintf("%s-%d", name, i)
		l.names = append(l.names, stream)
		if err := launch.Eventually(ctx, func(ctx context.Context) error {
			_, err := c.admin.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
				Name: stream, Subjects: []string{stream}, Storage: jetstream.FileStorage, Replicas: system.Replicas, AllowBatchPublish: true,
			})
			return err
		}); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// settled returns a stream's state once it has a leader and both followers have caught up.
func (c *cluster) settled(ctx context.Context, name string) (info *jetstream.StreamInfo, err error) {
	err = launch.Eventually(ctx, func(ctx context.Context) error {
		stream, err := c.admin.Stream(ctx, name)
		if err != nil {
			return err
		}
		info = stream.CachedInfo()
		if c := info.Cluster; c == nil || c.Leader == "" || len(c.Replicas) != system.Replicas-1 ||
			slices.ContainsFunc(c.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current }) {
			return fmt.Errorf("stream %s has no leader, or a follower is behind", name)
		}
		return nil
	})
	return info, err
}

func (l streams) Stored(ctx context.Context) (messages int64, _ error) {
	for _, name := range l.names {
		info, err := l.settled(ctx, name)
		if err != nil {
			return 0, err
		}
		messages += int64(info.State.Msgs)
	}
	return messages, nil
}

// connections holds one to each server, by its name. A client that talks to a leader saves NATS a hop.
type connections map[string]jetstream.JetStream

func (c *cluster) connectAll(opts ...jetstream.JetStreamOpt) (connections, error) {
	all := connections{}
	for _, s := range c.servers {
		js, err := s.connect(opts...)
		if err != nil {
			all.Close()
			return nil, err
		}
		all[s.name] = js
	}
	return all, nil
}

func (all connections) Close() {
	for _, js := range all {
		js.Conn().Close()
	}
}
