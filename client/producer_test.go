package client_test

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/batch"
	"github.com/varve/varve/internal/nettest"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

func createTopic(t *testing.T, c *client.Client, topic string, partitions int32) {
	_, err := c.Admin().CreateTopic(t.Context(), &varvev1.CreateTopicRequest{Topic: topic, Partitions: partitions})
	require.NoError(t, err)
}

func stats(t *testing.T, c *client.Client, topic string) (messages, size int64) {
	resp, err := c.Admin().GetTopicStats(t.Context(), &varvev1.GetTopicStatsRequest{Topic: topic})
	require.NoError(t, err)
	for _, p := range resp.GetPartitions() {
		messages, size = messages+p.GetMessages(), size+p.GetBytes()
	}
	return messages, size
}

// journal sends numbered messages from one goroutine at a time, and keeps the ids that they were given.
type journal struct {
	producer     *client.Producer
	keys         int // 0 for none
	sent         int
	acknowledged atomic.Int64

	mu  sync.Mutex
	ids map[int]client.MessageID
	err error
}

func newJournal(t *testing.T, c *client.Client, topic string, keys int) *journal {
	return &journal{producer: newProducer(t, c, topic, client.ProducerConfig{MaxBufferedBytes: 64 << 10}), keys: keys, ids: map[int]client.MessageID{}}
}

func (j *journal) send(t *testing.T, count int) {
	for range count {
		n := j.sent
		m := client.Message{Value: []byte(strconv.Itoa(n))}
		if j.keys > 0 {
			m.Key = fmt.Sprint("key-", n%j.keys)
		}
		err := j.producer.SendAsync(t.Context(), m, func(id client.MessageID, err error) {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.ids[n], j.err = id, cmp.Or(j.err, err)
			j.acknowledged.Add(1)
		})
		if err != nil {
			t.Errorf("message %d: %v", n, err)
			return
		}
		j.sent++
	}
}

// check requires that stored holds each message once, under its id, and in order within its partition.
func (j *journal) check(t *testing.T, stored []client.StoredMessage) {
	require.NoError(t, j.producer.Flush(t.Context()))
	require.NoError(t, j.err)
	require.Len(t, j.ids, j.sent)
	require.Equal(t, j.sent, len(stored))
	next := map[int]int{}
	for _, m := range stored {
		n, err := strconv.Atoi(string(m.Value))
		if err != nil || j.ids[n] != m.ID || n < next[m.ID.Partition] {
			t.Fatalf("message %q is stored as %v, after %d; its receipt said %v", m.Value, m.ID, next[m.ID.Partition]-1, j.ids[n])
		}
		next[m.ID.Partition] = n + 1
	}
}

func (j *journal) checkTopic(t *testing.T, c *client.Client, topic string) []client.StoredMessage {
	require.NoError(t, j.producer.Flush(t.Context()))
	stored := drain(t, newReader(t, c, topic, client.ReaderConfig{}))
	j.check(t, stored)
	return stored
}

func TestEveryFieldSurvivesEveryCompression(t *testing.T) {
	t.Parallel()
	c := varvetest.Start(t, varvetest.Config{}).Client()
	messages := []client.Message{
		{Value: []byte{}},
		{Key: "ключ", Value: []byte{0xff, 0, '\n'}},
		{Value: []byte("x"), Properties: map[string]string{"a": "1", "": ""}, EventTime: time.UnixMilli(1e12).UTC()},
		{Value: bytes.Repeat([]byte("varve "), 100_000)},
	}
	for _, compression := range []client.Compression{client.NoCompression, client.LZ4, client.Zstd} {
		topic := fmt.Sprint("t", compression)
		p := newProducer(t, c, topic, client.ProducerConfig{Compression: compression})
		for _, m := range messages {
			m.Value = slices.Clone(m.Value)
			require.NoError(t, p.SendAsync(t.Context(), m, nil))
			clear(m.Value) // it has been copied
		}
		require.NoError(t, p.Close(t.Context()))
		require.ErrorIs(t, p.SendAsync(t.Context(), hello, nil), client.ErrClosed)
		require.NoError(t, p.Close(t.Context()))

		stored := drain(t, newReader(t, c, topic, client.ReaderConfig{}))
		require.Len(t, stored, len(messages))
		for i, m := range stored {
			require.Equal(t, messages[i], m.Message)
			require.WithinDuration(t, time.Now(), m.Time, time.Minute)
		}
		_, size := stats(t, c, topic)
		require.Equal(t, compression != client.NoCompression, size < 100_000)
	}
}

func TestRouting(t *testing.T) {
	t.Parallel()
	c := varvetest.Start(t, varvetest.Config{Brokers: 2}).Client()
	const partitions = 10 // enough for the reader to narrow its windows
	createTopic(t, c, "keyed", partitions)
	keyed := newJournal(t, c, "keyed", 100)
	keyed.send(t, 5000)
	for _, m := range keyed.checkTopic(t, c, "keyed") {
		require.Equal(t, batch.Partition(m.Key, partitions), m.ID.Partition)
	}

	createTopic(t, c, "keyless", 3)
	p, counts := newProducer(t, c, "keyless", client.ProducerConfig{}), map[int]int{}
	for range 9 {
		id, err := p.Send(t.Context(), hello)
		require.NoError(t, err)
		counts[id.Partition]++
	}
	require.Equal(t, map[int]int{0: 3, 1: 3, 2: 3}, counts)
}

func TestConcurrentSendersGetTheirOwnIDs(t *testing.T) {
	t.Parallel()
	c := varvetest.Start(t, varvetest.Config{}).Client()
	createTopic(t, c, "t", 3)
	p := newProducer(t, c, "t", client.ProducerConfig{MaxBufferedBytes: 2000})
	var (
		senders sync.WaitGroup
		mu      sync.Mutex
		sent    = map[client.MessageID]string{}
	)
	for s := range 16 {
		senders.Go(func() {
			for i := range 20 {
				value := fmt.Sprint(s, "/", i)
				id, err := p.Send(t.Context(), client.Message{Key: value[:i%2], Value: []byte(value)})
				if err != nil {
					t.Error(err)
				}
				mu.Lock()
				sent[id] = value
				mu.Unlock()
			}
		})
	}
	senders.Wait()
	stored := map[client.MessageID]string{}
	for _, m := range drain(t, newReader(t, c, "t", client.ReaderConfig{})) {
		stored[m.ID] = string(m.Value)
	}
	require.Len(t, stored, 16*20)
	require.Equal(t, sent, stored)
}

func TestBadMessageHarmsNothing(t *testing.T) {
	t.Parallel()
	const limit = 4096
	c := varvetest.Start(t, varvetest.Config{MaxMessageSize: limit}).Client()
	p := newProducer(t, c, "t", client.ProducerConfig{})
	require.Equal(t, limit, p.MaxMessageSize())

	largest := client.Message{Key: "k", Properties: map[string]string{}, EventTime: time.Now()}
	for i := range batch.MaxProperties {
		largest.Properties[fmt.Sprintf("%03d", i)] = ""
	}
	largest.Value = make([]byte, limit-1-3*batch.MaxProperties)
	for range 50 { // together far more than the broker takes in a batch
		require.NoError(t, p.SendAsync(t.Context(), largest, nil))
		require.NoError(t, p.SendAsync(t.Context(), client.Message{Value: make([]byte, limit)}, nil))
		require.ErrorIs(t, p.SendAsync(t.Context(), client.Message{Key: "k", Value: make([]byte, limit)}, nil), client.ErrMessageTooLarge)
		err := p.SendAsync(t.Context(), client.Message{Key: "\xff"}, nil)
		require.ErrorIs(t, err, client.ErrInvalid)
		require.NotErrorIs(t, err, client.ErrMessageTooLarge)
	}
	require.NoError(t, p.Close(t.Context()))
	require.Len(t, drain(t, newReader(t, c, "t", client.ReaderConfig{})), 100)
}

func TestLostReceiptsStoreNothingTwice(t *testing.T) {
	t.Parallel()
	cluster := varvetest.Start(t, varvetest.Config{})
	direct, proxy := cluster.Client(), nettest.NewProxy(t, cluster.Addr())
	createTopic(t, direct, "t", 1)
	j := newJournal(t, connect(t, 0, proxy.Addr()), "t", 0)
	for range 5 {
		j.send(t, 10)
		require.NoError(t, j.producer.Flush(t.Context()))

		proxy.Mute()
		for range 3 { // three batches are stored, and their receipts lost
			j.send(t, 10)
			require.Error(t, j.producer.Flush(briefly(t, time.Millisecond)))
		}
		eventually(t, func() bool { messages, _ := stats(t, direct, "t"); return messages == int64(j.sent) })
		proxy.Cut()
	}
	j.checkTopic(t, direct, "t")
	require.GreaterOrEqual(t, proxy.Accepted(), 6)
}

// underLoad keeps sending while disturb runs, and a little longer.
func (j *journal) underLoad(t *testing.T, disturb func()) {
	var sender sync.WaitGroup
	defer sender.Wait()
	over := make(chan struct{})
	defer close(over)
	started := make(chan struct{})
	sender.Go(func() {
		j.send(t, 2000)
		close(started)
		for range 300 {
			select {
			case <-over:
				j.send(t, 1000)
				return
			case <-time.After(3 * time.Millisecond):
				j.send(t, 100)
			}
		}
	})
	<-started
	disturb()
}

func TestBrokerRestartsUnderLoad(t *testing.T) {
	t.Parallel()
	cluster := varvetest.Start(t, varvetest.Config{Bookies: 3})
	c := connect(t, 0, cluster.Addr())
	createTopic(t, c, "t", 3)
	follower := newReader(t, c, "t", client.ReaderConfig{Follow: true})
	j := newJournal(t, c, "t", 20)
	for range 3 {
		j.underLoad(t, func() { cluster.StopBroker(0); cluster.StartBroker(0) })
	}
	j.checkTopic(t, c, "t")
	j.check(t, take(t, follower, j.sent))
}

func TestFailoverToAnotherBroker(t *testing.T) {
	t.Parallel()
	cluster := varvetest.Start(t, varvetest.Config{Bookies: 3, Brokers: 2})
	c := connect(t, 0, append([]string{deadAddress(t)}, cluster.Addrs()...)...)
	createTopic(t, c, "t", 4)
	follower := newReader(t, c, "t", client.ReaderConfig{Follow: true})
	j := newJournal(t, c, "t", 0)
	for i := range 2 {
		j.underLoad(t, func() { cluster.StopBroker(i) })
		j.checkTopic(t, c, "t")
		cluster.StartBroker(i)
	}
	j.check(t, take(t, follower, j.sent))
}

func TestTooFewBookies(t *testing.T) {
	t.Parallel()
	cluster := varvetest.Start(t, varvetest.Config{Bookies: 3})
	patient := newJournal(t, connect(t, 0, cluster.Addr()), "t", 0)
	hasty := newProducer(t, connect(t, 2*time.Second, cluster.Addr()), "other", client.ProducerConfig{})
	patient.send(t, 10)
	require.NoError(t, patient.producer.Flush(t.Context()))
	cluster.StopBookie(0)
	cluster.StopBookie(1)

	patient.send(t, 10)
	_, err := hasty.Send(t.Context(), hello)
	require.ErrorIs(t, err, client.ErrUnavailable)
	require.ErrorContains(t, err, "bookie")
	require.EqualValues(t, 10, patient.acknowledged.Load())

	cluster.StartBookie(0)
	cluster.StartBookie(1)
	patient.checkTopic(t, cluster.Client(), "t")
}
