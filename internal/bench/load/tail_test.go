package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
)

type record struct {
	partition int
	payload   []byte
}

// memoryLog gives every record to each of its subscriptions.
type memoryLog struct {
	partitions int
	// tamper, if it is set, says what is stored in place of the nth record.
	tamper func(n int, r record) []record

	mu     sync.Mutex
	n      int
	queues [][]queue // by subscription and subscriber
}

type queue chan record

func (q queue) Receive(ctx context.Context, deliver func(int, []byte)) error {
	for {
		select {
		case r := <-q:
			deliver(r.partition, r.payload)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *memoryLog) subscribe(order Order, subscribers int) Subscription {
	s, queues := Subscription{Order: order}, make([]queue, subscribers)
	for i := range queues {
		queues[i] = make(queue, 20_000)
		s.Subscribers = append(s.Subscribers, queues[i])
	}
	l.queues = append(l.queues, queues)
	return s
}

func (l *memoryLog) SendAsync(ctx context.Context, m client.Message, done func(client.MessageID, error)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	records := []record{{l.n % l.partitions, bytes.Clone(m.Value)}}
	if m.Key != "" {
		records[0].partition = int(crc32.ChecksumIEEE([]byte(m.Key))) % l.partitions
	}
	if l.tamper != nil {
		records = l.tamper(l.n, records[0])
	}
	l.n++
	for _, r := range records {
		for _, queues := range l.queues {
			select {
			case queues[r.partition%len(queues)] <- r:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	done(client.MessageID{}, nil)
	return nil
}

func (*memoryLog) Flush(context.Context) error { return nil }

type subscriberFunc func(context.Context, func(int, []byte)) error

func (f subscriberFunc) Receive(ctx context.Context, deliver func(int, []byte)) error {
	return f(ctx, deliver)
}

func TestEverySubscriptionGetsAllBetweenTheHooks(t *testing.T) {
	log := &memoryLog{partitions: 5}
	var begun, ended int
	outcome, err := Tail(t.Context(), Plan{Size: 50, Count: 3000, Keys: 7, Warmup: 20 * time.Millisecond}, []Publisher{log, log, log}, Options{
		Subscriptions: []Subscription{log.subscribe(ByPartition, 2), log.subscribe(ByKey, 3), log.subscribe(Unordered, 1)},
		Begin:         func() error { begun = log.n; return nil },
		End:           func() error { ended = log.n; return nil },
	})
	require.NoError(t, err)
	require.Positive(t, begun)
	require.Equal(t, 3000, ended-begun)
	require.EqualValues(t, 3000, outcome.Consume.Messages)
	require.GreaterOrEqual(t, outcome.Consume.Seconds, outcome.Publish.Seconds)
	require.Positive(t, outcome.Consume.Latency.Max)
	require.Len(t, outcome.PublishCurve, 34, "10^3.4 of the 3,000")
	require.Len(t, outcome.EndToEndCurve, 39, "10^3.9 of the 9,000")

	var published, consumed, at float64
	for _, i := range outcome.Series {
		published, consumed, at = published+i.PublishRate*(i.Seconds-at), consumed+i.ConsumeRate*(i.Seconds-at), i.Seconds
	}
	require.InDeltaSlice(t, []float64{3000, 3000}, []float64{published, consumed}, 0.1)
}

func TestEachKindOfFaultFailsTheRun(t *testing.T) {
	at := func(when int, change func(record) []record) func(int, record) []record {
		return func(n int, r record) []record {
			if n == when {
				return change(r)
			}
			return []record{r}
		}
	}
	late := func(by int) func(int, record) []record {
		var held record
		return func(n int, r record) []record {
			switch n {
			case 100:
				held = r
				return nil
			case 100 + by:
				return []record{r, held}
			}
			return []record{r}
		}
	}
	drop := func(record) []record { return nil }
	twice := func(r record) []record { return []record{r, {r.partition + 1, r.payload}} }
	flip := func(i int) func(record) []record {
		return func(r record) []record { r.payload[i] ^= 1; return []record{r} }
	}
	invent := func(r record) []record {
		label, _ := Check(r.payload)
		Label{label.Stream, 505}.Fill(r.payload)
		return []record{r}
	}
	stranger := func(r record) []record { return []record{{0, []byte("hello")}, r} }
	for _, c := range []struct {
		name   string
		order  Order
		others bool
		tamper func(int, record) []record
		want   error
	}{
		{"lost", ByPartition, false, at(100, drop), ErrLost},
		{"the last is lost", ByKey, false, at(499, drop), ErrLost},
		{"repeated", Unordered, false, at(100, twice), ErrRepeated},
		{"repeated in another partition", ByPartition, false, at(127, twice), ErrRepeated},
		{"damaged body", Unordered, true, at(100, flip(20)), ErrDamaged},
		{"damaged label", Unordered, false, at(100, flip(0)), ErrDamaged},
		{"damaged label among others' messages", Unordered, true, at(100, flip(0)), ErrLost},
		{"cut short", Unordered, false, at(100, func(r record) []record { return []record{{0, r.payload[:3]}} }), ErrDamaged},
		{"never sent", Unordered, false, at(100, invent), ErrDamaged},
		{"late in its partition", ByPartition, false, late(1), ErrMisordered},
		{"late for its key", ByKey, false, late(10), ErrMisordered},
		{"late for other keys", ByKey, false, late(9), nil},
		{"late where no order is promised", Unordered, false, late(300), nil},
		{"another's message", ByPartition, true, at(100, stranger), nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			log := &memoryLog{partitions: 1, tamper: c.tamper}
			options := Options{Subscriptions: []Subscription{log.subscribe(c.order, 1)}, OthersPublish: c.others}
			if errors.Is(c.want, ErrLost) {
				options.Patience = 50 * time.Millisecond
			}
			outcome, err := Tail(t.Context(), Plan{Size: 32, Count: 500, Keys: 10}, []Publisher{log}, options)
			require.ErrorIs(t, err, c.want)
			require.Equal(t, c.others && c.want == nil, outcome.Foreign == 1)
		})
	}
}

func TestOneSubscriptionCannotMakeUpForAnother(t *testing.T) {
	log := &memoryLog{partitions: 1}
	deaf := Subscription{Subscribers: []Subscriber{make(queue)}}
	_, err := Tail(t.Context(), Plan{Size: 8, Count: 10}, []Publisher{log}, Options{Subscriptions: []Subscription{deaf, log.subscribe(ByPartition, 1)}, Patience: 50 * time.Millisecond})
	require.ErrorIs(t, err, ErrLost)
	require.ErrorContains(t, err, "got 0 of the 10")
}

func TestASubscriberOrHookThatFailsFailsTheRun(t *testing.T) {
	broken := errors.New("broken")
	for name, change := range map[string]func(*Options, Subscriber){
		"begin": func(o *Options, _ Subscriber) { o.Begin = func() error { return broken } },
		"end":   func(o *Options, _ Subscriber) { o.End = func() error { return broken } },
		"at once": func(o *Options, _ Subscriber) {
			o.Subscriptions[0].Subscribers[0] = subscriberFunc(func(context.Context, func(int, []byte)) error { return broken })
		},
		"on leaving": func(o *Options, s Subscriber) {
			o.Subscriptions[0].Subscribers[0] = subscriberFunc(func(ctx context.Context, deliver func(int, []byte)) error {
				_ = s.Receive(ctx, deliver)
				return broken
			})
		},
	} {
		log := &memoryLog{partitions: 1}
		options := Options{Subscriptions: []Subscription{log.subscribe(ByPartition, 1)}}
		change(&options, options.Subscriptions[0].Subscribers[0])
		_, err := Tail(t.Context(), Plan{Size: 8, Count: 10}, []Publisher{log}, options)
		require.ErrorIs(t, err, broken, name)
	}
}

func TestASlowSubscriberShowsEndToEndAndInTheSustainedRate(t *testing.T) {
	for _, plan := range []Plan{{Size: 8, Count: 200}, {Size: 8, Count: 200, Rate: 4000}} {
		log := &memoryLog{partitions: 1}
		s := log.subscribe(ByPartition, 1)
		q, published := s.Subscribers[0], make(chan struct{})
		log.tamper = func(n int, r record) []record {
			if n == 199 {
				close(published)
			}
			return []record{r}
		}
		s.Subscribers[0] = subscriberFunc(func(ctx context.Context, deliver func(int, []byte)) error {
			<-published
			time.Sleep(400 * time.Millisecond) // the stall
			return q.Receive(ctx, deliver)
		})
		outcome, err := Tail(t.Context(), plan, []Publisher{log, log}, Options{Subscriptions: []Subscription{s}})
		require.NoError(t, err)
		require.Greater(t, outcome.Consume.Latency.P50, 399.0)
		require.LessOrEqual(t, outcome.Consume.Latency.Max, outcome.Consume.Seconds*1002)
		require.Less(t, outcome.Consume.MessagesPerSecond, 200/0.4)
		require.True(t, slices.ContainsFunc(outcome.Series, func(i Interval) bool { return i.Backlog == 200 && i.EndToEnd == nil }), "%+v", outcome.Series)
	}
}

func TestEndToEndCountsFromWhenAMessageWasDue(t *testing.T) {
	log := &memoryLog{partitions: 1, tamper: func(n int, r record) []record {
		if n == 0 {
			time.Sleep(300 * time.Millisecond)
		}
		return []record{r}
	}}
	outcome, err := Tail(t.Context(), Plan{Size: 8, Count: 200, Rate: 1000}, []Publisher{log, log}, Options{Subscriptions: []Subscription{log.subscribe(ByPartition, 1)}})
	require.NoError(t, err)
	require.Greater(t, outcome.Consume.Latency.P50, 190.0, "timed from the actual sends, the median would be nil")
	require.Greater(t, outcome.Consume.Latency.Max-outcome.Consume.Latency.P50, 20.0, "later messages were due later")
}

func TestABacklogIsReadAndVerifiedLater(t *testing.T) {
	synctest.Test(t, backlogIsReadAndVerifiedLater)
}

func backlogIsReadAndVerifiedLater(t *testing.T) {
	log := &memoryLog{partitions: 3}
	whole, holed := log.subscribe(ByPartition, 2), log.subscribe(ByPartition, 1)
	backlog, filled, err := Fill(t.Context(), Plan{Size: 20, Count: 1024, Warmup: time.Hour}, []Publisher{log, log})
	require.NoError(t, err)
	require.EqualValues(t, 1024, filled.Messages)

	hooks := 0
	count := func() error { hooks++; return nil }
	outcome, err := backlog.Read(t.Context(), Options{Subscriptions: []Subscription{whole}, Begin: count, End: count})
	require.NoError(t, err)
	require.EqualValues(t, 20*1024, outcome.Consume.Bytes)
	require.Equal(t, 2, hooks)

	<-log.queues[1][0]
	_, err = backlog.Read(t.Context(), Options{Subscriptions: []Subscription{holed}, Patience: 50 * time.Millisecond})
	require.ErrorContains(t, err, "got 1023 of the 1024")
}

func TestASeriesHasAStepEachSecondUnlessTheRunIsShortOrSlow(t *testing.T) {
	for plan, want := range map[Plan]time.Duration{
		{Duration: time.Hour}:                 time.Second,
		{Duration: time.Hour, Rate: 5000}:     time.Second,
		{Duration: 50 * time.Second}:          500 * time.Millisecond,
		{Duration: time.Second, Rate: 5000}:   100 * time.Millisecond,
		{Duration: time.Hour, Count: 1000}:    100 * time.Millisecond,
		{Duration: 50 * time.Second, Rate: 2}: 5 * time.Second,
	} {
		require.Equal(t, want, plan.interval(), "%+v", plan)
	}
}

// nullSystem acknowledges and delivers within the send.
type nullSystem struct {
	deliver atomic.Pointer[func(int, []byte)]
	ready   chan struct{}
	skip    int // how many of the first messages it loses
}

func (s *nullSystem) SendAsync(_ context.Context, m client.Message, done func(client.MessageID, error)) error {
	done(client.MessageID{}, nil)
	if s.skip--; s.skip < 0 {
		(*s.deliver.Load())(0, m.Value)
	}
	return nil
}

func (*nullSystem) Flush(context.Context) error { return nil }

func (s *nullSystem) Receive(ctx context.Context, deliver func(int, []byte)) error {
	s.deliver.Store(&deliver)
	close(s.ready)
	<-ctx.Done()
	return nil
}

func tailNull(ctx context.Context, plan Plan, skip int) (Outcome, error) {
	s := &nullSystem{ready: make(chan struct{}), skip: skip}
	return Tail(ctx, plan, []Publisher{s}, Options{
		Subscriptions: []Subscription{{Subscribers: []Subscriber{s}}},
		Patience:      50 * time.Millisecond,
		Begin:         func() error { <-s.ready; return nil },
	})
}

func TestPublishersStayWithinTheWindow(t *testing.T) {
	plan := Plan{Size: 8, Count: timedBacklog + 1000, InFlight: 1}
	outcome, err := tailNull(t.Context(), plan, 0)
	require.NoError(t, err)
	require.False(t, outcome.HeldBack)

	_, err = tailNull(t.Context(), plan, 1)
	require.ErrorIs(t, err, ErrLost)
	require.ErrorContains(t, err, fmt.Sprintf("of the %d that", timedBacklog-wordBits))
}

func TestAFastRunTimesASampleAndAllocatesNothingForAMessage(t *testing.T) {
	const count = 500_000
	var outcome Outcome
	allocations := testing.AllocsPerRun(1, func() {
		var err error
		outcome, err = tailNull(t.Context(), Plan{Size: 100, Count: count, Keys: 10}, 0)
		require.NoError(t, err)
	})
	require.Less(t, allocations, count/100.0)
	require.Equal(t, sampleOneIn, outcome.TimedOneIn)
	require.Len(t, outcome.EndToEndCurve, 44, "10^4.4 of the 31,250")

	sample, last := newTraffic(Plan{Size: 100, Count: count}, 1), uint64(0)
	for k := uint64(1); k < count; k++ {
		if sample.timed(k) {
			require.Greater(t, k>>sampleShift, last>>sampleShift, "two share a place for their send time")
			last = k
		}
	}
}

// BenchmarkDriver gives the cost of making, timing and verifying a message.
func BenchmarkDriver(b *testing.B) {
	for name, plan := range map[string]Plan{"100B": {Size: 100}, "100B-keys": {Size: 100, Keys: 1000}, "100B-all-timed": {Size: 100, InFlight: 1}, "1KiB": {Size: 1024}} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			plan.Count = int64(b.N)
			_, err := tailNull(b.Context(), plan, 0)
			require.NoError(b, err)
		})
	}
}
