package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/bucket"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/bench/past"
	"github.com/varve/varve/internal/nap"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	fewLedgers = 10
	// quickRepeats is how often a round measures what takes only milliseconds.
	quickRepeats = 3
	// rest lets what one step has set going end before the next is timed.
	rest = 250 * time.Millisecond
)

func ledgersHistory(cfg ColdConfig) []*past.Topic {
	return []*past.Topic{{Name: "long", Messages: int64(cfg.Ledgers), PerLedger: 1}, {Name: "short", Messages: fewLedgers, PerLedger: 1}}
}

// continued is a restored topic that is written to.
type continued struct {
	*past.Topic
	producer *client.Producer
	sent     int64
}

func (t *continued) send(ctx context.Context) error {
	payload := make([]byte, past.MessageSize)
	load.Label{Sequence: uint64(t.Messages + t.sent)}.Fill(payload)
	t.sent++
	_, err := t.producer.Send(ctx, client.Message{Value: payload})
	return err
}

// upset is something after which a topic's next message has to wait.
type upset struct {
	name    string
	repeats int
	cause   func(ctx context.Context, admin *client.Admin, topic string, owner *launch.Server) error
	moves   bool
	kills   bool
}

var upsets = []upset{
	{name: "roll", repeats: quickRepeats, cause: func(ctx context.Context, admin *client.Admin, topic string, _ *launch.Server) error {
		_, err := admin.RollTopic(ctx, &varvev1.RollTopicRequest{Topic: topic})
		return err
	}},
	{name: "hand_over", repeats: quickRepeats, moves: true, cause: func(ctx context.Context, admin *client.Admin, topic string, _ *launch.Server) error {
		_, err := admin.UnloadTopic(ctx, &varvev1.UnloadTopicRequest{Topic: topic})
		return err
	}},
	{name: "take_over", repeats: 1, moves: true, kills: true, cause: func(ctx context.Context, _ *client.Admin, _ string, owner *launch.Server) error {
		return owner.End(ctx, syscall.SIGKILL)
	}},
}

func (r *coldRun) ledgers(ctx context.Context) error {
	r.result.Load = fmt.Sprintf("a partition of %s offloaded ledgers, beside one of %d", humanize.Comma(int64(r.Ledgers)), fewLedgers)
	if err := r.compactEtcd(ctx); err != nil {
		return err
	}
	return r.withClient(func(c *client.Client) (err error) {
		pair := [2]*continued{{Topic: r.topics[0]}, {Topic: r.topics[1]}}
		for _, t := range pair {
			if t.producer, err = c.NewProducer(ctx, t.Name, client.ProducerConfig{}); err != nil {
				return err
			}
		}
		for _, u := range upsets {
			if err := r.compare(ctx, c.Admin(), pair, u); err != nil {
				return fmt.Errorf("%s: %w", u.name, err)
			}
		}
		for _, t := range pair {
			if err := t.verify(ctx, c); err != nil {
				return err
			}
		}
		keys, size, err := r.etcdSize(ctx)
		r.result.add(atMost("etcd", float64(size)/1e6, "MB", 1), plain("etcd_keys", float64(keys), "keys"))
		return err
	})
}

// compare takes the long topic and the short in turn.
func (r *coldRun) compare(ctx context.Context, admin *client.Admin, pair [2]*continued, u upset) error {
	var times [2][]float64
	before := r.store.Traffic(bucket.Traffic{})
	for range r.Rounds * u.repeats {
		for i, t := range pair {
			took, err := r.timeUpset(ctx, admin, t, pair[1-i], u)
			for again := 0; errors.Is(err, errUnmoved) && again < 3; again++ {
				took, err = r.timeUpset(ctx, admin, t, pair[1-i], u)
			}
			if err != nil {
				return err
			}
			times[i] = append(times[i], millis(took))
		}
	}
	long, short := spreadOf(times[0]).Median, spreadOf(times[1]).Median
	r.result.add(atMost(u.name, long/short, "× short", 2), plain(u.name+"_long", long, "ms"), plain(u.name+"_short", short, "ms"))
	r.result.add(plain(u.name+"_gets", float64(r.store.Traffic(before).GETs), "GETs"))
	return nil
}

// errUnmoved comes where balancing has moved a topic just before its upset, which then moves it back.
var errUnmoved = errors.New("the round does not count")

// timeUpset returns the time from an upset of a topic with an open ledger until its next message is acknowledged.
func (r *coldRun) timeUpset(ctx context.Context, admin *client.Admin, t, other *continued, u upset) (time.Duration, error) {
	owner, err := r.ownerOf(ctx, admin, t.Name)
	if err == nil && u.kills {
		err = r.moveOff(ctx, admin, other.Name, owner)
	}
	if err == nil {
		err = t.send(ctx)
	}
	if err == nil {
		err = nap.For(ctx, rest)
	}
	if err != nil {
		return 0, err
	}
	start := time.Now()
	if err := u.cause(ctx, admin, t.Name, owner); err != nil {
		return 0, err
	}
	if err := t.send(ctx); err != nil {
		return 0, err
	}
	took := time.Since(start)
	if heir, err := r.ownerOf(ctx, admin, t.Name); err != nil {
		return 0, err
	} else if u.moves && heir == owner {
		return 0, fmt.Errorf("topic %s is still with broker %s, so %w", t.Name, owner.Addr, errUnmoved)
	}
	if u.kills {
		if err := owner.Start(ctx); err != nil {
			return 0, err
		}
	}
	return took, r.brokers.AwaitWhole(ctx)
}

// moveOff keeps one topic's take-over out of the other's time.
func (r *coldRun) moveOff(ctx context.Context, admin *client.Admin, topic string, victim *launch.Server) error {
	owner, err := r.ownerOf(ctx, admin, topic)
	if err == nil && owner == victim {
		_, err = admin.UnloadTopic(ctx, &varvev1.UnloadTopicRequest{Topic: topic})
	}
	return err
}

func (r *coldRun) ownerOf(ctx context.Context, admin *client.Admin, topic string) (*launch.Server, error) {
	stats, err := admin.GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: topic})
	if err != nil {
		return nil, err
	}
	addr := stats.GetPartitions()[0].GetOwner()
	i := slices.Index(r.brokers.Addrs(), addr)
	if i < 0 {
		return nil, fmt.Errorf("the owner of topic %s, %q, is none of the brokers", topic, addr)
	}
	return r.brokers[i], nil
}

// verify reads samples of the history, and all from its last message on.
func (t *continued) verify(ctx context.Context, c *client.Client) error {
	for _, first := range []int64{0, rand.N(t.Messages - 2), rand.N(t.Messages - 2)} {
		if err := readRange(ctx, c, t.Topic, first, first+2); err != nil {
			return err
		}
	}
	last, _, _ := t.Locate(t.Messages - 1)
	reader, err := c.NewReader(ctx, t.Name, client.ReaderConfig{From: client.AtID(last)})
	if err != nil {
		return err
	}
	defer reader.Close()
	next := t.Messages - 1
	for m, err := range reader.Messages(ctx) {
		if err != nil {
			return err
		}
		if label, ok := load.Check(m.Value); !ok || label.Sequence != uint64(next) {
			return fmt.Errorf("message %v of topic %s is damaged, or came in place of number %d", m.ID, t.Name, next)
		}
		next++
	}
	if next != t.Messages+t.sent {
		return fmt.Errorf("%d messages of topic %s were acknowledged, and %d can be read", t.sent, t.Name, next-t.Messages)
	}
	return nil
}

// compactEtcd does now what etcd does every ten minutes. Until then it steps over every record that folding
// has deleted, and a history that was made in a minute has them all, where one that grew has a few.
func (r *coldRun) compactEtcd(ctx context.Context) error {
	now, err := r.etcd.Get(ctx, "\x00")
	if err == nil {
		_, err = r.etcd.Compact(ctx, now.Header.GetRevision(), clientv3.WithCompactPhysical())
	}
	return err
}

// etcdSize counts every key that etcd holds now, and the bytes of those and their values.
func (r *coldRun) etcdSize(ctx context.Context) (keys, size int64, err error) {
	for from := "\x00"; ; {
		page, err := r.etcd.Get(ctx, from, clientv3.WithFromKey(), clientv3.WithLimit(1000))
		if err != nil {
			return 0, 0, err
		}
		for _, kv := range page.Kvs {
			keys, size, from = keys+1, size+int64(len(kv.Key)+len(kv.Value)), string(kv.Key)+"\x00"
		}
		if !page.More {
			return keys, size, nil
		}
	}
}
