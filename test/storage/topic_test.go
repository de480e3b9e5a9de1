package storage

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/enum"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

const (
	// clientTimeout outlasts every fault that a producer is to ride out.
	clientTimeout = 60 * time.Second
	// A steady flow ends after maxFlow messages at the latest.
	maxFlow, flowPause = 100_000, time.Millisecond
	// unacknowledged is the value of the writes that are to fail. Those may be stored all the same.
	unacknowledged = "never acknowledged"
)

var noise = func() []byte {
	b := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// topic is a topic of one partition that remembers what was acknowledged in it.
type topic struct {
	c       *cluster
	name    string
	size    int // of a message, roughly
	refused int // writes that failed

	mu       sync.Mutex
	numbered int
	receipts []receipt
}

type receipt struct {
	id     client.MessageID
	number int
	at     time.Time
}

// newTopic creates a topic, with the flags of "policy set" if there are any.
func (c *cluster) newTopic(name string, policy ...string) *topic {
	c.t.Helper()
	_, err := c.admin.CreateTopic(c.t.Context(), &varvev1.CreateTopicRequest{Topic: name, Partitions: 1})
	require.NoError(c.t, err)
	t := &topic{c: c, name: name, size: 256}
	if len(policy) > 0 {
		t.setPolicy(policy...)
	}
	return t
}

func (t *topic) setPolicy(flags ...string) {
	t.c.t.Helper()
	t.c.cli.OK(append([]string{"policy", "set", t.name}, flags...)...)
}

// value returns the content of a message, which no other has.
func (t *topic) value(number int) []byte {
	return append(fmt.Appendf(nil, "<%s %d>", t.name, number), noise[number*4099%(len(noise)-t.size):][:t.size]...)
}

func (t *topic) acknowledged() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.receipts)
}

func (t *topic) roll() {
	t.c.t.Helper()
	_, err := t.c.admin.RollTopic(t.c.t.Context(), &varvev1.RollTopicRequest{Topic: t.name})
	require.NoError(t.c.t, err)
}

func (t *topic) ledgers() (all []ledger) {
	t.c.t.Helper()
	for resp, err := range t.c.admin.ListLedgers(t.c.t.Context(), &varvev1.ListLedgersRequest{Topic: t.name}) {
		require.NoError(t.c.t, err)
		for _, l := range resp.GetLedgers() {
			all = append(all, ledger{Ledger: l.GetId(), Entries: l.GetEntries(), State: enum.Word(l.GetState(), "STATE_"), Bookies: l.GetBookies(), Store: l.GetStore()})
		}
	}
	return all
}

func (t *topic) owner() string {
	t.c.t.Helper()
	resp, err := t.c.admin.GetTopicStats(t.c.t.Context(), &varvev1.GetTopicStatsRequest{Topic: t.name})
	require.NoError(t.c.t, err)
	return resp.GetPartitions()[0].GetOwner()
}

func (t *topic) lastLedger() ledger {
	t.c.t.Helper()
	ledgers := t.ledgers()
	require.NotEmpty(t.c.t, ledgers)
	return ledgers[len(ledgers)-1]
}

// flow is a producer that sends in the background.
type flow struct {
	conn  *client.Client
	topic *topic
	halt  context.CancelFunc
	ended chan struct{}
	err   error // set before ended is closed
}

// start sends count messages by way of some servers, and calls pace after each.
func (t *topic) start(servers string, count int, pace func(*client.Producer) error) *flow {
	t.c.t.Helper()
	conn := t.c.connect(servers)
	t.c.t.Cleanup(func() { _ = conn.Close() })
	producer, err := conn.NewProducer(t.c.t.Context(), t.name, client.ProducerConfig{})
	require.NoError(t.c.t, err)
	running, halt := context.WithCancel(t.c.t.Context())
	f := &flow{topic: t, halt: halt, conn: conn, ended: make(chan struct{})}
	go func() {
		defer close(f.ended)
		defer conn.Close()
		order := &sendOrder{}
		for i := 0; i < count && running.Err() == nil && f.err == nil; i++ {
			if f.err = t.send(producer, order); f.err == nil {
				f.err = pace(producer)
			}
		}
		if f.err == nil {
			f.err = producer.Close(t.c.t.Context())
		}
		if f.err == nil {
			f.err = order.broken
		}
	}()
	return f
}

// sendOrder checks that one producer's ids rise in the order of its sends.
type sendOrder struct {
	last   *receipt
	broken error
}

func (t *topic) send(producer *client.Producer, order *sendOrder) error {
	t.mu.Lock()
	number := t.numbered
	t.numbered++
	t.mu.Unlock()
	return producer.SendAsync(t.c.t.Context(), client.Message{Value: t.value(number)}, func(id client.MessageID, err error) {
		if err != nil {
			return // Close reports it
		}
		r := receipt{id, number, time.Now()}
		if last := order.last; last != nil && (last.number >= number || last.id.Compare(id) >= 0) {
			order.broken = fmt.Errorf("message %d got id %v after message %d got %v", number, id, last.number, last.id)
		}
		order.last = &r
		t.mu.Lock()
		defer t.mu.Unlock()
		t.receipts = append(t.receipts, r)
	})
}

func steadily(*client.Producer) error {
	time.Sleep(flowPause)
	return nil
}

func atFullSpeed(*client.Producer) error { return nil }

func (t *topic) oneByOne(p *client.Producer) error { return p.Flush(t.c.t.Context()) }

// flow starts a steady load, and returns once it is under way.
func (t *topic) flow() *flow {
	t.c.t.Helper()
	f := t.start(t.c.cli.Server, maxFlow, steadily)
	f.advance()
	return f
}

// write stores n messages, each as an entry of its own.
func (t *topic) write(n int) {
	t.c.t.Helper()
	t.start(t.c.cli.Server, n, t.oneByOne).wait()
}

// advance waits until messages that have yet to be sent are acknowledged.
func (f *flow) advance() {
	t := f.topic
	t.c.t.Helper()
	t.mu.Lock()
	goal := t.numbered + 100
	t.mu.Unlock()
	rig.Await(t.c.t, "more acknowledgements", func() bool {
		require.False(t.c.t, f.over(), "the producer has ended")
		return t.acknowledged() >= goal
	})
}

// over reports whether the flow has ended, which it must do without an error.
func (f *flow) over() bool {
	f.topic.c.t.Helper()
	select {
	case <-f.ended:
		require.NoError(f.topic.c.t, f.err)
		return true
	default:
		return false
	}
}

func (f *flow) wait() {
	f.topic.c.t.Helper()
	rig.Await(f.topic.c.t, "the producer to end", f.over)
}

func (f *flow) stop() {
	f.topic.c.t.Helper()
	f.halt()
	f.wait()
}

// requireRefusal requires that a write fails with an error that has each of the phrases.
func (t *topic) requireRefusal(timeout time.Duration, phrases ...string) {
	t.c.t.Helper()
	result, runs := t.c.cli.Feed(unacknowledged).GivenUp(timeout, phrases, "produce", t.name, "--print-ids")
	t.refused += runs
	requireFailure(t.c.t, result, 1, phrases...)
	require.Empty(t.c.t, result.Stdout)
}

// verify requires that the topic holds each acknowledged message once, in order, under its id, and no other.
func (t *topic) verify() {
	tb := t.c.t
	tb.Helper()
	want := slices.SortedFunc(slices.Values(t.receipts), func(a, b receipt) int { return a.id.Compare(b.id) })
	require.NotEmpty(tb, want)
	conn := t.c.connect(t.c.cli.Server)
	defer conn.Close()
	reader, err := conn.NewReader(tb.Context(), t.name, client.ReaderConfig{})
	require.NoError(tb, err)
	strays := 0
	for m, err := range reader.Messages(tb.Context()) {
		require.NoError(tb, err)
		if string(m.Value) == unacknowledged {
			strays++
			continue
		}
		require.NotZero(tb, len(want), "%v is past all that was acknowledged", m.ID)
		require.Equal(tb, want[0].id, m.ID)
		require.True(tb, bytes.Equal(t.value(want[0].number), m.Value), "%v should be message %d, and is %.30q", m.ID, want[0].number, m.Value)
		want = want[1:]
	}
	require.Zero(tb, len(want), "acknowledged messages are missing at the end")
	require.LessOrEqual(tb, strays, t.refused)
}
