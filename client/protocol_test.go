package client_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/batch"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func TestOnlyAWholeEntryIsAcknowledgedWithoutIndexes(t *testing.T) {
	t.Parallel()
	th := newTheatre(t, 1, 0, client.ConsumerConfig{Type: client.KeyShared})
	p := th.stream()
	masked, cut := entry(2, 5), entry(3, 2)
	masked.Indexes, masked.Redeliveries, cut.Indexes = []uint32{1, 4}, []uint32{0, 7}, []uint32{0, 9}
	p.deliver(entry(1, 1), masked, cut)
	var got []string
	for _, d := range th.take(5) {
		got = append(got, fmt.Sprintf("%v=%s/%d", d.ID, d.Value, d.Redeliveries))
		th.ack(d, d)
		require.NoError(t, th.consumer.Nack(d))
		require.ErrorIs(t, th.consumer.AckThrough(d), client.ErrInvalid)
	}
	require.Equal(t, []string{"0:0:1:0=0/0", "0:0:2:1=1/0", "0:0:2:4=4/7", "0:0:3:0=0/0", "0:0:3:9=1/0"}, got)
	require.ErrorIs(t, th.consumer.Ack(client.Delivery{}), client.ErrInvalid)

	flushed := th.inBackground(th.consumer.Flush)
	p.confirmUrgent()
	require.NoError(t, await(t, flushed))
	require.Equal(t, []string{"1", "2[1]", "2[4]", "3[0]", "3[9]"}, p.acks)
	require.Empty(t, p.nacks)
}

func TestCreditFollowsWhatIsTaken(t *testing.T) {
	t.Parallel()
	th := newTheatre(t, 1, 0, client.ConsumerConfig{Type: client.Failover, QueueSize: 100})
	p := th.stream()
	require.Equal(t, 100, p.credit)
	p.deliver(entry(1, 10))
	taken := th.take(3)
	p.until(func() bool { return p.credit >= 103 }) // although nothing is acknowledged
	p.settle()
	require.Equal(t, 103, p.credit)
	require.Equal(t, 7, th.consumer.Buffered())

	require.NoError(t, p.stream.Send(&varvev1.ConsumeResponse{Status: &varvev1.ConsumeResponse_Status{Standby: true}}))
	p.until(func() bool { return p.credit == 110 })
	require.Zero(t, th.consumer.Buffered())
	th.ack(taken[0])
	p.until(func() bool { return len(p.acks) == 1 })
	p.move()
	require.Empty(t, th.stream().held, "what it held went to the active consumer")
}

func TestQueueOfOneFetchesNothingWhileItsWorkerIsBusy(t *testing.T) {
	t.Parallel()
	th := newTheatre(t, 1, 0, client.ConsumerConfig{Type: client.Shared, QueueSize: 1})
	p := th.stream()
	p.deliver(entry(1, 1))
	th.ack(th.take(1)...)
	p.until(func() bool { return len(p.acks) == 1 })
	p.settle()
	require.Equal(t, 1, p.credit)

	asked := th.inBackground(func(ctx context.Context) error { _, err := th.consumer.Next(ctx); return err })
	p.until(func() bool { return p.credit == 2 })
	p.deliver(entry(2, 1))
	require.NoError(t, await(t, asked))
}

func TestPartitionsTakeTurns(t *testing.T) {
	t.Parallel()
	th := newTheatre(t, 3, 0, client.ConsumerConfig{QueueSize: 300})
	for i := range 3 {
		p := th.stream()
		require.Equal(t, i == 0, p.open.GetPartition() == 0, "partition 0 is attached first")
		require.Equal(t, 100, p.credit)
		for id := range int64(100) {
			p.deliver(entry(id, 1))
		}
	}
	eventually(t, func() bool { return th.consumer.Buffered() == 300 })
	var next [3]int64
	for _, d := range th.take(150) {
		require.Equal(t, next[d.ID.Partition], d.ID.Entry)
		next[d.ID.Partition]++
	}
	require.Greater(t, min(next[0], next[1], next[2]), int64(20))
}

func TestAPartitionThatWaitsItsTurnHearsThatTheQueueMoves(t *testing.T) {
	t.Parallel()
	th := newTheatre(t, 2, 0, client.ConsumerConfig{})
	streams := []*puppet{th.stream(), th.stream()}
	for _, p := range streams {
		p.deliver(entry(1, 1))
	}
	eventually(t, func() bool { return th.consumer.Buffered() == 2 })
	waiting := streams[1-th.take(1)[0].ID.Partition]
	req := await(t, waiting.requests)
	require.NotNil(t, req)
	require.True(t, req.GetMoving())
	require.Zero(t, req.GetTaken())
}

func TestANewStreamIsToldEverythingBeforeCredit(t *testing.T) {
	t.Parallel()
	th := newTheatre(t, 1, 0, client.ConsumerConfig{QueueSize: 50})
	old := th.stream()
	old.deliver(entry(1, 2), entry(2, 6), entry(3, 4))
	taken := th.take(6)
	require.NoError(t, th.consumer.AckThrough(taken[1]))
	flushed := th.inBackground(th.consumer.Flush)
	old.confirmUrgent()
	require.NoError(t, await(t, flushed))
	th.ack(taken[2])
	require.NoError(t, th.consumer.Nack(taken[3]))
	old.until(func() bool { return len(old.acks) == 1 && len(old.nacks) == 1 })
	old.move()

	p := th.stream()
	want := proto.CloneOf(old.open)
	want.Resume = []byte("+")
	require.True(t, proto.Equal(want, p.open), "%v", p.open)
	require.Equal(t, "uid", p.open.GetTopicUid())
	require.Equal(t, []string{"2[0]"}, p.acks)
	require.Equal(t, []string{"2[2]", "2[3]"}, p.held)
	require.Equal(t, 50, p.credit)
	require.Zero(t, th.consumer.Buffered())

	th.ack(taken[4])
	closed := th.inBackground(th.consumer.Close)
	p.confirmUrgent()
	require.Nil(t, await(t, p.requests), "it closes the sending side")
	require.Equal(t, []string{"2[0]", "2[2]"}, p.acks)
	require.Empty(t, closed, "it waits for the end of the call")
	p.ended <- nil
	require.NoError(t, await(t, closed))
	require.ErrorIs(t, th.consumer.Ack(taken[5]), client.ErrClosed)
	require.NoError(t, th.consumer.Close(t.Context()))
}

func TestASeekVoidsEarlierDeliveries(t *testing.T) {
	t.Parallel()
	th := newTheatre(t, 1, 0, client.ConsumerConfig{})
	old := th.stream()
	old.deliver(entry(1, 4))
	taken := th.take(4)
	th.ack(taken[0])
	flushed := th.inBackground(th.consumer.Flush)
	old.until(func() bool { return old.last.GetUrgent() })
	th.epochs <- 1
	old.move()

	p := th.stream()
	require.NoError(t, await(t, flushed))
	th.ack(taken[1])
	require.NoError(t, th.consumer.Nack(taken[2]))
	require.NoError(t, th.consumer.AckThrough(taken[3]))
	require.NoError(t, th.consumer.Flush(t.Context()))
	p.settle()
	require.Empty(t, append(append(p.acks, p.held...), p.nacks...))
	require.Zero(t, p.sequence)
}

func TestFlushGivesUpAndTheConsumerGoesOn(t *testing.T) {
	t.Parallel()
	th := newTheatre(t, 1, time.Second, client.ConsumerConfig{})
	p := th.stream()
	p.deliver(entry(1, 2))
	taken := th.take(2)
	th.ack(taken[0])
	require.ErrorIs(t, th.consumer.Flush(t.Context()), client.ErrUnavailable)
	p.confirmUrgent()
	require.NoError(t, th.consumer.Flush(t.Context()))

	th.ack(taken[1])
	p.ended <- status.Error(codes.NotFound, "subscription s was deleted")
	_, err := th.consumer.Next(t.Context())
	require.EqualError(t, err, "subscription s was deleted")
	require.ErrorIs(t, th.consumer.Close(t.Context()), client.ErrNotFound, "an acknowledgement was not confirmed")
}

func TestAFullQueueIsBoundedAndStopsNoFlush(t *testing.T) {
	t.Parallel()
	th := newTheatre(t, 1, 0, client.ConsumerConfig{})
	old := th.stream()
	old.deliver(entry(0, 1))
	first := th.take(1)
	large := batch.Seal(batch.Append(nil, &batch.Message{Value: make([]byte, 1<<20)}), 1, varvev1.Compression_COMPRESSION_UNSPECIFIED)
	flood := func(p *puppet) (sent int64) {
		for ; p.stream.Send(&varvev1.ConsumeResponse{Deliveries: []*varvev1.Delivery{{Entry: sent + 1, Batch: large}}}) == nil && sent < 100; sent++ {
		}
		return sent
	}
	require.Less(t, flood(old), int64(48))

	narrow := th.stream()
	require.LessOrEqual(t, narrow.credit, 32, "the window fits the queue's bytes")
	require.Equal(t, []string{"0[0]"}, narrow.held)
	flooded := make(chan int64, 1)
	go func() { flooded <- flood(narrow) }() // as batches that overdraw the credit would
	eventually(t, func() bool { return th.consumer.Buffered() >= 32 })
	th.ack(first...)
	flushed := th.inBackground(th.consumer.Flush)
	require.Less(t, await(t, flooded), int64(48))

	p := await(t, th.streams)
	p.until(func() bool { return p.last.GetUrgent() })
	require.Zero(t, p.credit, "nothing may get before the confirmation")
	p.confirm()
	require.NoError(t, await(t, flushed))
	p.until(func() bool { return p.credit > 0 })
	require.EqualValues(t, 2, th.overlaps.Load(), "hanging up first would count as a crash")
}

func TestBookkeepingIsBounded(t *testing.T) {
	t.Parallel()
	const total, window = 100_000, 1000
	th := newTheatre(t, 1, 0, client.ConsumerConfig{QueueSize: window})
	old, lone := th.stream(), entry(0, 1).GetBatch()
	var taken []client.Delivery
	for len(taken) < total {
		list := make([]*varvev1.Delivery, window)
		for i := range list {
			list[i] = &varvev1.Delivery{Entry: int64(len(taken) + i), Batch: lone}
		}
		old.deliver(list...)
		taken = append(taken, th.take(window)...)
	}
	old.move()
	p := th.stream()
	require.Less(t, len(p.held), total*3/4)
	require.GreaterOrEqual(t, len(p.held), 50_000, "all that a shared consumer may hold is claimed")
	require.Equal(t, fmt.Sprintf("%d[0]", total-1), p.held[len(p.held)-1])

	th.ack(taken...)
	p.until(func() bool { return len(p.acks) == total })
	p.deliver(entry(total, 10))
	th.take(10)
	p.settle()
	require.Equal(t, window, p.credit, "too many acknowledgements are unconfirmed")
	p.confirm()
	p.until(func() bool { return p.credit == window+10 })
}

func TestAGarbledDeliveryEndsTheConsumer(t *testing.T) {
	t.Parallel()
	beyond := entry(1, 2)
	beyond.Indexes = []uint32{5}
	for _, d := range []*varvev1.Delivery{beyond, {Entry: 1}, {Entry: 1, Batch: &varvev1.Batch{MessageCount: 1, Payload: []byte("junk")}}} {
		th := newTheatre(t, 1, 0, client.ConsumerConfig{})
		th.stream().deliver(d)
		_, err := th.consumer.Next(t.Context())
		require.ErrorContains(t, err, "cannot unpack message 0:0:1:")
	}
}

func TestSkipKeepsItsTokenWhenSentAgain(t *testing.T) {
	t.Parallel()
	tokens := make(chan uint64, 2)
	c := (&scripted{skip: func(req *varvev1.SkipMessagesRequest) error {
		if tokens <- req.GetToken(); len(tokens) == 1 {
			return status.Error(codes.Unavailable, "moved")
		}
		return nil
	}}).start(t, 0)
	req := &varvev1.SkipMessagesRequest{Count: 1}
	_, err := c.Admin().SkipMessages(t.Context(), req)
	require.NoError(t, err)
	first := <-tokens
	require.NotZero(t, first)
	require.Equal(t, first, <-tokens)
	require.Zero(t, req.GetToken(), "or the request could not be used for a second skip")
}

func TestAThousandPartitionsKeepTheirBatchesPacked(t *testing.T) {
	const partitions = 1000
	live := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := live()
	large := batch.Seal(batch.Append(nil, &batch.Message{Value: make([]byte, 512<<10)}), 1, varvev1.Compression_COMPRESSION_LZ4)
	c := (&scripted{partitions: partitions, consume: func(stream varvev1.ConsumeService_ConsumeServer) error {
		_, _ = stream.Recv()
		_ = stream.Send(&varvev1.ConsumeResponse{Status: &varvev1.ConsumeResponse_Status{}})
		_, _ = stream.Recv()
		_ = stream.Send(&varvev1.ConsumeResponse{Deliveries: []*varvev1.Delivery{{Batch: large}}})
		<-stream.Context().Done()
		return nil
	}}).start(t, 0)
	consumer := newConsumer(t, c, "t", client.ConsumerConfig{})
	eventually(t, func() bool { return consumer.Buffered() == partitions })
	used := live() - before
	require.Less(t, used, int64(128<<20), "unpacked, they would be 500 MiB")
	seen := map[int]bool{}
	for range partitions {
		d := consume(t, consumer, 1)[0]
		require.Len(t, d.Value, 512<<10)
		seen[d.ID.Partition] = true
	}
	require.Len(t, seen, partitions)
}

func TestOnlyABacklogThatCannotBeReadTimesAnAttachedConsumerOut(t *testing.T) {
	t.Parallel()
	next := func(backlog int64, life, timeout, wait time.Duration) error {
		c := (&scripted{backlog: backlog, consume: func(stream varvev1.ConsumeService_ConsumeServer) error {
			_ = stream.Send(&varvev1.ConsumeResponse{Status: &varvev1.ConsumeResponse_Status{}})
			time.Sleep(life)
			return status.Error(codes.Unavailable, "not now")
		}}).start(t, timeout)
		_, err := newConsumer(t, c, "t", client.ConsumerConfig{}).Next(briefly(t, wait))
		return err
	}
	idle := make(chan error, 1)
	go func() { idle <- next(0, 100*time.Millisecond, 1500*time.Millisecond, 3*time.Second) }()
	require.ErrorContains(t, next(1, 1100*time.Millisecond, 2*time.Second, 20*time.Second), "said: not now")
	require.ErrorIs(t, await(t, idle), context.DeadlineExceeded)
}
