package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/batch"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

var hello = client.Message{Value: []byte("hello")}

func TestBadConfig(t *testing.T) {
	t.Parallel()
	for _, addr := range []string{"", "host", "host:", "host:0", "host:99999", "http://host:1"} {
		_, err := client.New(client.Config{Servers: []string{addr}})
		require.ErrorIs(t, err, client.ErrInvalid, addr)
	}
	c := new(scripted).start(t, 0)
	for _, cfg := range []client.ProducerConfig{{Compression: 9}, {MaxBufferedBytes: -1}} {
		_, err := c.NewProducer(t.Context(), "t", cfg)
		require.ErrorIs(t, err, client.ErrInvalid)
	}
	in := func(partition int) client.Position { return client.AtID(client.MessageID{Partition: partition}) }
	for fault, cfg := range map[string]client.ReaderConfig{
		"is empty":             {Partitions: []int{}},
		"has no partition 1":   {Partitions: []int{0, 1}},
		"has no partition 2":   {From: in(2)},
		"different partitions": {From: in(0), Until: in(1)},
		"partition 0 only":     {Until: in(0), Partitions: []int{0, 1}},
		"is negative":          {From: client.Ago(-time.Second)},
		"out of range":         {From: in(-1)},
	} {
		_, err := c.NewReader(t.Context(), "t", cfg)
		require.ErrorIs(t, err, client.ErrInvalid)
		require.ErrorContains(t, err, fault)
	}
}

func TestServersThatAreDownAreNamedQuickly(t *testing.T) {
	t.Parallel()
	a, b := deadAddress(t), deadAddress(t)
	_, err := connect(t, time.Hour, a, b).NewProducer(briefly(t, 15*time.Second), "t", client.ProducerConfig{})
	require.ErrorIs(t, err, client.ErrUnavailable)
	for _, part := range []string{a + " (connection refused)", b + " (connection refused)", "varve standalone"} {
		require.ErrorContains(t, err, part)
	}
	require.NotContains(t, err.Error(), "rpc error")
}

func TestNegativeTimeoutWaitsForAServer(t *testing.T) {
	t.Parallel()
	_, err := connect(t, -1, deadAddress(t)).NewReader(briefly(t, 3*time.Second), "t", client.ReaderConfig{})
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestCancellingKeepsItsCause(t *testing.T) {
	t.Parallel()
	cause := errors.New("shutting down")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	_, err := new(scripted).start(t, 0).NewProducer(ctx, "t", client.ProducerConfig{})
	require.ErrorIs(t, err, cause)
	require.ErrorIs(t, err, context.Canceled)
}

func TestSilentStreamIsReplaced(t *testing.T) {
	t.Parallel()
	var streams, lookups atomic.Int64
	c := (&scripted{
		uid: func() string { lookups.Add(1); return "" },
		produce: func(stream produceStream) error {
			if streams.Add(1) == 1 {
				return staySilent(stream)
			}
			return acknowledgeAfter(func(*varvev1.ProduceRequest) {})(stream)
		},
	}).start(t, 0)
	id, err := newProducer(t, c, "t", client.ProducerConfig{}).Send(t.Context(), hello)
	require.NoError(t, err)
	require.Equal(t, client.MessageID{Ledger: 1}, id)
	require.GreaterOrEqual(t, lookups.Load(), int64(2))
}

func TestTimeoutCarriesTheBrokersExplanation(t *testing.T) {
	t.Parallel()
	c := (&scripted{produce: func(stream produceStream) error {
		_, _ = stream.Recv()
		return status.Error(codes.Unavailable, "only 1 bookie is up")
	}}).start(t, time.Second)
	p := newProducer(t, c, "t", client.ProducerConfig{})
	_, err := p.Send(t.Context(), hello)
	require.ErrorIs(t, err, client.ErrUnavailable)
	require.ErrorIs(t, err, client.ErrOutcomeUnknown)
	require.ErrorContains(t, err, "said: only 1 bookie is up")

	err = p.SendAsync(t.Context(), hello, func(client.MessageID, error) { t.Error("callback of a refused message") })
	require.ErrorIs(t, err, client.ErrUnavailable)
	require.NotErrorIs(t, err, client.ErrOutcomeUnknown)
	require.ErrorIs(t, p.Close(t.Context()), client.ErrOutcomeUnknown)
}

func TestRefusalFailsWhatFollowsInOrder(t *testing.T) {
	t.Parallel()
	const total = batch.Window + 6
	queued := make(chan struct{})
	c := (&scripted{produce: func(stream produceStream) error {
		<-queued
		_, _ = stream.Recv()
		_ = receipt(stream, 1)
		_, _ = stream.Recv()
		return status.Error(codes.PermissionDenied, "not allowed")
	}}).start(t, 0)
	p := newProducer(t, c, "t", client.ProducerConfig{})
	var errs []error
	for i := range total {
		require.NoError(t, p.SendAsync(t.Context(), client.Message{Value: make([]byte, 130<<10)}, func(_ client.MessageID, err error) {
			if len(errs) != i {
				t.Errorf("callback %d ran in place %d", i, len(errs))
			}
			errs = append(errs, err)
		}))
	}
	close(queued)
	require.Equal(t, codes.PermissionDenied, status.Code(p.Flush(t.Context())))
	require.Len(t, errs, total)
	require.NoError(t, errs[0])
	require.ErrorIs(t, errs[1], client.ErrOutcomeUnknown)
	require.EqualError(t, errs[total-1], "not allowed", "it was never sent")
	require.EqualError(t, p.SendAsync(t.Context(), hello, nil), "not allowed")
}

func TestReceiptOutOfTurnIsNotBelieved(t *testing.T) {
	t.Parallel()
	c := (&scripted{produce: func(stream produceStream) error {
		_, _ = stream.Recv()
		_ = receipt(stream, 2)
		return staySilent(stream)
	}}).start(t, 0)
	_, err := newProducer(t, c, "t", client.ProducerConfig{}).Send(t.Context(), hello)
	require.ErrorContains(t, err, "out of turn")
}

func TestProducerDoesNotFollowANameToAnotherTopic(t *testing.T) {
	t.Parallel()
	var lookups atomic.Int64
	c := (&scripted{
		uid:     func() string { return fmt.Sprint(lookups.Add(1)) },
		produce: func(produceStream) error { return status.Error(codes.Unavailable, "moved") },
	}).start(t, 0)
	_, err := newProducer(t, c, "t", client.ProducerConfig{}).Send(t.Context(), hello)
	require.ErrorIs(t, err, client.ErrNotFound)
}

func TestSlowCallbackIsNoTimeout(t *testing.T) {
	t.Parallel()
	c := (&scripted{produce: acknowledgeAfter(func(*varvev1.ProduceRequest) {})}).start(t, time.Second)
	p := newProducer(t, c, "t", client.ProducerConfig{})
	entered, returned := make(chan struct{}), false
	require.NoError(t, p.SendAsync(t.Context(), hello, func(client.MessageID, error) {
		close(entered)
		time.Sleep(1500 * time.Millisecond)
		returned = true
	}))
	<-entered
	require.NoError(t, p.SendAsync(t.Context(), hello, nil))
	require.NoError(t, p.Flush(t.Context()))
	require.True(t, returned)
}

func TestClosingEndsWhatIsPending(t *testing.T) {
	t.Parallel()
	c := (&scripted{produce: staySilent, read: func(_ *varvev1.ReadRequest, stream varvev1.LogService_ReadServer) error {
		<-stream.Context().Done()
		return nil
	}}).start(t, -1)
	outcome := make(chan error, 1)
	pending := func() *client.Producer {
		p := newProducer(t, c, "t", client.ProducerConfig{})
		require.NoError(t, p.SendAsync(t.Context(), hello, func(_ client.MessageID, err error) { outcome <- err }))
		return p
	}
	require.ErrorIs(t, pending().Close(briefly(t, 50*time.Millisecond)), context.DeadlineExceeded)
	require.ErrorIs(t, <-outcome, client.ErrClosed)

	r := newReader(t, c, "t", client.ReaderConfig{Follow: true})
	time.AfterFunc(50*time.Millisecond, func() { _ = r.Close() })
	_, err := r.Next(t.Context())
	require.ErrorIs(t, err, client.ErrClosed)

	p, r := pending(), newReader(t, c, "t", client.ReaderConfig{Follow: true})
	require.NoError(t, c.Close())
	require.ErrorIs(t, <-outcome, client.ErrClosed)
	require.ErrorIs(t, p.Flush(t.Context()), client.ErrClosed)
	_, err = r.Next(t.Context())
	require.ErrorIs(t, err, client.ErrClosed)
	_, err = c.Admin().ListStores(t.Context(), &varvev1.ListStoresRequest{})
	require.ErrorIs(t, err, client.ErrClosed)
}

func storedBatch(entry int64, payload []byte) *varvev1.ReadResponse {
	return &varvev1.ReadResponse{Batches: []*varvev1.StoredBatch{{Entry: entry, EndIndex: 1, Batch: &varvev1.Batch{MessageCount: 1, Payload: payload}}}}
}

func TestPrefetchIsBounded(t *testing.T) {
	t.Parallel()
	var sent atomic.Int64
	payload := batch.Append(nil, &batch.Message{Value: make([]byte, 1<<20)})
	c := (&scripted{read: func(_ *varvev1.ReadRequest, stream varvev1.LogService_ReadServer) error {
		for sent.Load() < 100 && stream.Send(storedBatch(sent.Add(1), payload)) == nil {
		}
		return nil
	}}).start(t, 0)
	r := newReader(t, c, "t", client.ReaderConfig{})
	eventually(t, func() bool { return r.Buffered() >= 4 })
	require.Never(t, func() bool { return sent.Load() > 20 }, 500*time.Millisecond, time.Millisecond)
	got := len(drain(t, r)) // Len would print them all
	require.Equal(t, 100, got)
}

func TestReaderFailsAfterWhatItReceived(t *testing.T) {
	t.Parallel()
	type stream = varvev1.LogService_ReadServer
	for fault, then := range map[string]func(stream) error{
		"no answer":             func(s stream) error { <-s.Context().Done(); return s.Context().Err() },
		"said: store is away":   func(stream) error { return status.Error(codes.Unavailable, "store is away") },
		"segment is missing":    func(stream) error { return status.Error(codes.DataLoss, "segment is missing") },
		"unpack message 0:0:1:": func(s stream) error { return s.Send(storedBatch(1, []byte("junk"))) },
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			c := (&scripted{read: func(req *varvev1.ReadRequest, s stream) error {
				if req.GetFrom() == nil {
					_ = s.Send(storedBatch(0, batch.Append(nil, &batch.Message{Key: "first"})))
				}
				return then(s)
			}}).start(t, time.Second)
			r := newReader(t, c, "t", client.ReaderConfig{})
			m, err := r.Next(t.Context())
			require.NoError(t, err)
			require.Equal(t, "first", m.Key)
			for range 2 {
				_, err = r.Next(t.Context())
				require.ErrorContains(t, err, fault)
			}
		})
	}
}

func TestListLedgersResumesWithoutRepeats(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	c := (&scripted{ledgers: func(stream varvev1.AdminService_ListLedgersServer) error {
		_ = stream.Send(&varvev1.ListLedgersResponse{Ledgers: []*varvev1.Ledger{{Id: 0}, {Id: 7}}})
		if calls.Add(1) < 3 {
			return status.Error(codes.Unavailable, "moved")
		}
		return stream.Send(&varvev1.ListLedgersResponse{Ledgers: []*varvev1.Ledger{{Partition: 1, Id: 3}}})
	}}).start(t, 0)
	var ids []int64
	for resp, err := range c.Admin().ListLedgers(t.Context(), &varvev1.ListLedgersRequest{Topic: "t"}) {
		require.NoError(t, err)
		for _, l := range resp.GetLedgers() {
			ids = append(ids, l.GetId())
		}
	}
	require.Equal(t, []int64{0, 7, 3}, ids)
}

func drain(t *testing.T, r *client.Reader) []client.StoredMessage {
	t.Helper()
	var all []client.StoredMessage
	for m, err := range r.Messages(t.Context()) {
		require.NoError(t, err)
		all = append(all, m)
	}
	return all
}

func TestFollowerGivesUpOnHistoryThatCannotBeRead(t *testing.T) {
	t.Parallel()
	c := (&scripted{read: func(*varvev1.ReadRequest, varvev1.LogService_ReadServer) error {
		time.Sleep(300 * time.Millisecond) // as a broker tries its store a few times
		return status.Error(codes.Unavailable, "store is away")
	}}).start(t, time.Second)
	_, err := newReader(t, c, "t", client.ReaderConfig{Follow: true}).Next(briefly(t, 10*time.Second))
	require.ErrorIs(t, err, client.ErrUnavailable)
	require.ErrorContains(t, err, "store is away")
}

func TestIdleFollowerOutlastsAnyNumberOfMoves(t *testing.T) {
	t.Parallel()
	var moves atomic.Int64
	c := (&scripted{read: func(req *varvev1.ReadRequest, s varvev1.LogService_ReadServer) error {
		switch {
		case !req.GetFollow():
			return nil
		case moves.Add(1) > 35:
			return s.Send(storedBatch(0, batch.Append(nil, &batch.Message{})))
		}
		time.Sleep(100 * time.Millisecond)
		return status.Error(codes.Unavailable, "moved")
	}}).start(t, 3*time.Second)
	require.Len(t, drain(t, newReader(t, c, "t", client.ReaderConfig{Follow: true})), 1)
}

func TestCancellingNeverLooksLikeTheEnd(t *testing.T) {
	t.Parallel()
	r := newReader(t, (&scripted{read: func(_ *varvev1.ReadRequest, s varvev1.LogService_ReadServer) error {
		return s.Send(storedBatch(0, batch.Append(nil, &batch.Message{})))
	}}).start(t, 0), "t", client.ReaderConfig{})
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(fmt.Errorf("a sibling in an errgroup: %w", io.EOF))
	var last error
	for _, last = range r.Messages(ctx) {
	}
	require.ErrorIs(t, last, context.Canceled)
	require.NotErrorIs(t, last, io.EOF)
}
