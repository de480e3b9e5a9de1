package client_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/client"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

var allTypes = []client.SubscriptionType{client.Exclusive, client.Failover, client.Shared, client.KeyShared}

// newConsumer joins the subscription "s", unless cfg names another.
func newConsumer(t *testing.T, c *client.Client, topic string, cfg client.ConsumerConfig) *client.Consumer {
	if cfg.Subscription == "" {
		cfg.Subscription = "s"
	}
	consumer, err := c.NewConsumer(t.Context(), topic, cfg)
	require.NoError(t, err)
	return consumer
}

func backlog(t *testing.T, c *client.Client, topic string) (messages int64) {
	resp, err := c.Admin().GetTopicStats(t.Context(), &varvev1.GetTopicStatsRequest{Topic: topic})
	require.NoError(t, err)
	for _, p := range resp.GetPartitions() {
		for _, s := range p.GetSubscriptions() {
			messages += s.GetBacklog()
		}
	}
	return messages
}

func values(list []client.Delivery) (all []string) {
	for _, d := range list {
		all = append(all, string(d.Value))
	}
	return all
}

// crew is the consumers of one subscription, which acknowledge all that they get of a journal's messages.
type crew struct {
	kind      client.SubscriptionType
	consumers []*client.Consumer
	stop      context.CancelFunc
	working   sync.WaitGroup

	mu   sync.Mutex
	got  []client.StoredMessage
	took []int // by consumer
}

func newCrew(t *testing.T, c *client.Client, topic string, kind client.SubscriptionType) *crew {
	ctx, stop := context.WithCancel(t.Context())
	w := &crew{kind: kind, stop: stop, took: make([]int, 2)}
	t.Cleanup(w.working.Wait)
	if kind == client.Exclusive {
		w.took = w.took[:1]
	}
	for i := range w.took {
		consumer := newConsumer(t, c, topic, client.ConsumerConfig{Subscription: kind.String(), Type: kind, Name: strconv.Itoa(i)})
		w.consumers = append(w.consumers, consumer)
		w.working.Go(func() {
			for d, err := range consumer.Messages(ctx) {
				if err == nil {
					w.mu.Lock()
					w.got = append(w.got, d.StoredMessage)
					w.took[i]++
					w.mu.Unlock()
					err = consumer.Ack(d)
				}
				if err != nil && ctx.Err() == nil {
					t.Errorf("%v consumer %d: %v", kind, i, err)
				}
			}
		})
	}
	return w
}

// finish requires that each message came once, and in the order that the type promises.
func (w *crew) finish(t *testing.T, j *journal) {
	require.NoError(t, j.producer.Flush(t.Context()))
	eventually(t, func() bool { w.mu.Lock(); defer w.mu.Unlock(); return len(w.got) >= j.sent })
	w.stop()
	w.working.Wait()
	for i, consumer := range w.consumers {
		require.NoError(t, consumer.Close(t.Context()))
		require.Positive(t, w.took[i], "%v consumer %d got nothing", w.kind, i)
	}
	next := map[string]int{}
	for _, m := range w.got {
		line := map[client.SubscriptionType]string{client.Shared: m.ID.String(), client.KeyShared: m.Key}[w.kind]
		line += fmt.Sprint("/", m.ID.Partition)
		n, err := strconv.Atoi(string(m.Value))
		if err != nil || j.ids[n] != m.ID || n < next[line] {
			t.Fatalf("%v: message %q came as %v, after %d; its receipt said %v", w.kind, m.Value, m.ID, next[line]-1, j.ids[n])
		}
		next[line] = n + 1
	}
	require.Len(t, w.got, j.sent)
}

func TestEveryTypeGetsEachMessageOnceThroughPlannedMoves(t *testing.T) {
	t.Parallel()
	cluster := varvetest.Start(t, varvetest.Config{Brokers: 2})
	c := cluster.Client()
	createTopic(t, c, "t", 2)
	var crews []*crew
	for _, kind := range allTypes {
		crews = append(crews, newCrew(t, c, "t", kind))
	}
	j := newJournal(t, c, "t", 100)
	for range 2 {
		j.underLoad(t, func() {
			_, err := c.Admin().UnloadTopic(t.Context(), &varvev1.UnloadTopicRequest{Topic: "t"})
			require.NoError(t, err)
		})
	}
	for i := range 2 {
		j.underLoad(t, func() { cluster.StopBroker(i) })
		require.NoError(t, j.producer.Flush(t.Context()))
		cluster.StartBroker(i)
	}
	for _, w := range crews {
		w.finish(t, j)
	}
	require.Zero(t, backlog(t, c, "t"))
}

func TestConsumers(t *testing.T) {
	t.Parallel()
	c := varvetest.Start(t, varvetest.Config{}).Client() // with a second broker, balancing would move their partitions
	for name, test := range map[string]func(t *testing.T, c *client.Client, topic string){
		"refusals": testRefusals, "racing": testRacingExclusives, "failover": testFailover,
		"redelivery": testRedelivery, "delay": testDelay, "seek": testSeek, "deletion": testDeletion,
		"slow-worker": testSlowWorker, "large": testLargeMessages, "replaced": testReplacedStream,
		"growth": testGrowth, "quota": testQuota,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c, name)
		})
	}
}

// fill sends the values "0", "1", "2" and so on.
func fill(t *testing.T, c *client.Client, topic string, count int) {
	j := newJournal(t, c, topic, 0)
	j.send(t, count)
	require.NoError(t, j.producer.Close(t.Context()))
}

func testRefusals(t *testing.T, c *client.Client, topic string) {
	for _, cfg := range []client.ConsumerConfig{
		{}, {Subscription: "bad name"}, {Subscription: "s", Type: 4}, {Subscription: "s", QueueSize: -1},
		{Subscription: "s", Name: "\xff"}, {Subscription: "s", From: client.Ago(-1)},
	} {
		_, err := c.NewConsumer(t.Context(), topic, cfg)
		require.ErrorIs(t, err, client.ErrInvalid, "%+v", cfg)
	}
	_, err := client.ParseSubscriptionType("keyshared")
	require.ErrorIs(t, err, client.ErrInvalid)
	for _, kind := range allTypes {
		parsed, err := client.ParseSubscriptionType(kind.String())
		require.NoError(t, err)
		first := newConsumer(t, c, topic, client.ConsumerConfig{Type: parsed})
		_, err = c.NewConsumer(t.Context(), topic, client.ConsumerConfig{Subscription: "s"})
		require.Equal(t, codes.FailedPrecondition, status.Code(err))
		require.ErrorContains(t, err, kind.String())
		require.NoError(t, first.Close(t.Context()))
	}
}

func testRacingExclusives(t *testing.T, c *client.Client, topic string) {
	createTopic(t, c, topic, 8)
	for range 10 {
		var racers sync.WaitGroup
		winners := make(chan *client.Consumer, 3)
		for range cap(winners) {
			racers.Go(func() {
				if consumer, err := c.NewConsumer(t.Context(), topic, client.ConsumerConfig{Subscription: "s"}); err == nil {
					winners <- consumer
				}
			})
		}
		racers.Wait()
		require.Len(t, winners, 1)
		require.NoError(t, (<-winners).Close(t.Context()))
	}
}

func testFailover(t *testing.T, c *client.Client, topic string) {
	active := newConsumer(t, c, topic, client.ConsumerConfig{Type: client.Failover})
	standby := newConsumer(t, c, topic, client.ConsumerConfig{Type: client.Failover})
	fill(t, c, topic, 7)
	taken := consume(t, active, 5)
	require.NoError(t, active.AckThrough(taken[1]))
	require.NoError(t, active.Ack(taken[3]))
	require.ErrorIs(t, standby.Ack(taken[2]), client.ErrInvalid)
	require.NoError(t, active.Close(t.Context()))
	rest := consume(t, standby, 4)
	require.Equal(t, []string{"2", "4", "5", "6"}, values(rest))
	require.Zero(t, rest[0].Redeliveries, "leaving cleanly is no failure")
}

func TestMessagesAreHeldThroughAMove(t *testing.T) {
	t.Parallel()
	const topic = "t"
	c := varvetest.Start(t, varvetest.Config{Brokers: 2}).Client()
	fill(t, c, topic, 6)
	var consumers []*client.Consumer
	var held [][]client.Delivery
	for _, kind := range allTypes {
		consumer := newConsumer(t, c, topic, client.ConsumerConfig{Subscription: kind.String(), Type: kind})
		consumers, held = append(consumers, consumer), append(held, consume(t, consumer, 6))
		require.NoError(t, consumer.Ack(held[len(held)-1][1]))
	}
	_, err := c.Admin().UnloadTopic(t.Context(), &varvev1.UnloadTopicRequest{Topic: topic})
	require.NoError(t, err)
	fill(t, c, topic, 1)
	for i, consumer := range consumers {
		next := consume(t, consumer, 1)[0]
		require.Positive(t, next.ID.Compare(held[i][5].ID), "%v: a message came again", allTypes[i])
		for _, d := range append(held[i], next) {
			require.NoError(t, consumer.Ack(d))
		}
		require.NoError(t, consumer.Flush(t.Context()))
	}
	require.Zero(t, backlog(t, c, topic))
}

func testRedelivery(t *testing.T, c *client.Client, topic string) {
	_, err := c.Admin().CreateSubscription(t.Context(), &varvev1.CreateSubscriptionRequest{Topic: topic, Subscription: "s",
		Settings: &varvev1.SubscriptionSettings{RetryDelayMillis: new(int64(1))}})
	require.NoError(t, err)
	consumer := newConsumer(t, c, topic, client.ConsumerConfig{Type: client.Shared})
	fill(t, c, topic, 1)
	first := consume(t, consumer, 1)[0]
	require.NoError(t, consumer.Nack(first))
	second := consume(t, consumer, 1)[0]
	_, err = c.Admin().UpdateSubscription(t.Context(), &varvev1.UpdateSubscriptionRequest{Topic: topic, Subscription: "s",
		Settings: &varvev1.SubscriptionSettings{AckTimeoutMillis: new(int64(1000))}})
	require.NoError(t, err)
	for i, d := range []client.Delivery{first, second, consume(t, consumer, 1)[0]} {
		require.Equal(t, first.ID, d.ID)
		require.Equal(t, i, d.Redeliveries)
	}
	require.NoError(t, consumer.Ack(first))
	require.NoError(t, consumer.Close(t.Context()))
	require.Zero(t, backlog(t, c, topic))
}

func testDelay(t *testing.T, c *client.Client, topic string) {
	const delay = 500 * time.Millisecond
	consumer, p := newConsumer(t, c, topic, client.ConsumerConfig{Type: client.Shared}), newProducer(t, c, topic, client.ProducerConfig{})
	began := time.Now()
	for _, m := range []client.Message{{Delay: time.Hour}, {Key: "after", Delay: delay}, {Key: "at", DeliverAt: began.Add(delay)}} {
		require.NoError(t, p.SendAsync(t.Context(), m, nil))
	}
	for range 2 {
		require.NotEmpty(t, consume(t, consumer, 1)[0].Key)
		require.GreaterOrEqual(t, time.Since(began), delay-time.Millisecond) // the broker rounds its own time
	}
}

func testSeek(t *testing.T, c *client.Client, topic string) {
	fill(t, c, topic, 4)
	consumer := newConsumer(t, c, topic, client.ConsumerConfig{})
	before := consume(t, consumer, 4)
	require.NoError(t, consumer.AckThrough(before[2]))
	_, err := c.Admin().SeekSubscription(t.Context(), &varvev1.SeekSubscriptionRequest{Topic: topic, Subscription: "s", To: client.AtID(before[1].ID).Proto()})
	require.NoError(t, err)
	require.Equal(t, []string{"1", "2", "3"}, values(consume(t, consumer, 3)))
	require.NoError(t, consumer.Ack(before[3]))
	require.NoError(t, consumer.Close(t.Context()))
	require.EqualValues(t, 3, backlog(t, c, topic))

	late := newConsumer(t, c, topic, client.ConsumerConfig{Subscription: "late", From: client.Latest()})
	fill(t, c, topic, 1)
	require.Positive(t, consume(t, late, 1)[0].ID.Compare(before[3].ID))
}

func testDeletion(t *testing.T, c *client.Client, topic string) {
	ctx := briefly(t, 20*time.Second)
	gone, kept := newConsumer(t, c, topic, client.ConsumerConfig{Subscription: "gone"}), newConsumer(t, c, topic, client.ConsumerConfig{})
	p, r := newProducer(t, c, topic, client.ProducerConfig{}), newReader(t, c, topic, client.ReaderConfig{Follow: true})
	_, err := c.Admin().DeleteSubscription(ctx, &varvev1.DeleteSubscriptionRequest{Topic: topic, Subscription: "gone"})
	require.NoError(t, err)
	_, err = gone.Next(ctx)
	require.ErrorIs(t, err, client.ErrNotFound)
	require.ErrorContains(t, err, "gone")

	_, err = c.Admin().DeleteTopic(ctx, &varvev1.DeleteTopicRequest{Topic: topic})
	require.NoError(t, err)
	fill(t, c, topic, 1)
	_, err = kept.Next(ctx)
	require.ErrorIs(t, err, client.ErrNotFound)
	_, err = r.Next(ctx)
	require.ErrorIs(t, err, client.ErrNotFound)
	_, err = p.Send(ctx, hello)
	require.ErrorIs(t, err, client.ErrNotFound)
}

func testSlowWorker(t *testing.T, c *client.Client, topic string) {
	fill(t, c, topic, 50)
	cfg := client.ConsumerConfig{Type: client.Shared, QueueSize: 1}
	consume(t, newConsumer(t, c, topic, cfg), 1)
	consume(t, newConsumer(t, c, topic, cfg), 49)
}

func testLargeMessages(t *testing.T, c *client.Client, topic string) {
	const count = 80 // more than a queue holds
	p := newProducer(t, c, topic, client.ProducerConfig{Compression: client.Zstd})
	for i := range count {
		require.NoError(t, p.SendAsync(t.Context(), client.Message{Key: strconv.Itoa(i), Value: make([]byte, 1<<20)}, nil))
	}
	require.NoError(t, p.Close(t.Context()))
	consumer := newConsumer(t, c, topic, client.ConsumerConfig{})
	for i := range count {
		d := consume(t, consumer, 1)[0]
		require.Equal(t, strconv.Itoa(i), d.Key)
		require.Zero(t, d.Redeliveries)
		require.NoError(t, consumer.Ack(d))
		require.NoError(t, consumer.Flush(t.Context()))
	}
}

// A stream is replaced when large messages fill its queue, which must not hand on what the application holds.
func testReplacedStream(t *testing.T, c *client.Client, topic string) {
	const count = 60
	cfg := client.ConsumerConfig{Type: client.Shared}
	busy, p := newConsumer(t, c, topic, cfg), newProducer(t, c, topic, client.ProducerConfig{Compression: client.Zstd})
	fill(t, c, topic, 1)
	held := consume(t, busy, 1)[0]
	cfg.QueueSize = 1
	other := newConsumer(t, c, topic, cfg)
	for range count {
		_, err := p.Send(t.Context(), client.Message{Value: make([]byte, 1<<20)})
		require.NoError(t, err)
	}
	// More than are left unless the busy consumer has narrowed its window.
	for _, d := range consume(t, other, count-20) {
		require.NotEqual(t, held.ID, d.ID)
		require.Zero(t, d.Redeliveries)
	}
}

func testGrowth(t *testing.T, c *client.Client, topic string) {
	consumer := newConsumer(t, c, topic, client.ConsumerConfig{From: client.Latest()})
	follower := newReader(t, c, topic, client.ReaderConfig{From: client.Latest(), Follow: true})
	old := newProducer(t, c, topic, client.ProducerConfig{})
	_, err := c.Admin().GrowTopic(t.Context(), &varvev1.GrowTopicRequest{Topic: topic, Partitions: 3})
	require.NoError(t, err)
	var sent []client.MessageID
	for _, p := range []*client.Producer{newProducer(t, c, topic, client.ProducerConfig{}), old} {
		eventually(t, func() bool {
			id, err := p.Send(t.Context(), client.Message{Key: keyIn(2, 3)})
			sent = append(sent, id)
			time.Sleep(50 * time.Millisecond)
			return err == nil && id.Partition == 2
		})
	}
	var consumed, read []client.MessageID
	for _, m := range take(t, follower, len(sent)) {
		read = append(read, m.ID)
		consumed = append(consumed, consume(t, consumer, 1)[0].ID)
	}
	require.ElementsMatch(t, sent, read)
	require.ElementsMatch(t, sent, consumed)
}

func testQuota(t *testing.T, c *client.Client, topic string) {
	consumer := newConsumer(t, c, topic, client.ConsumerConfig{})
	_, err := c.Admin().UpdatePolicy(t.Context(), &varvev1.UpdatePolicyRequest{
		Scope: &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: topic}},
		Set:   &varvev1.Policy{BacklogQuotaBytes: new(int64(10_000)), BacklogAction: varvev1.BacklogAction_BACKLOG_ACTION_REFUSE.Enum()},
	})
	require.NoError(t, err)
	p, stored := newProducer(t, c, topic, client.ProducerConfig{}), 0
	send := func() (err error) {
		if _, err = p.Send(t.Context(), client.Message{Value: make([]byte, 1000)}); err == nil {
			stored++
		}
		return err
	}
	eventually(t, func() bool { return send() != nil })
	require.ErrorIs(t, send(), client.ErrQuota)
	require.NoError(t, consumer.AckThrough(consume(t, consumer, stored)[stored-1]))
	eventually(t, func() bool { return send() == nil })
	require.NoError(t, p.Close(t.Context()))
	messages, _ := stats(t, c, topic)
	require.EqualValues(t, stored, messages)
}
