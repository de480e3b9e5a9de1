package broker_test

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/internal/batch"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

func numbered(sequence int64) *varvev1.ProduceRequest {
	messages := &varvev1.ProduceRequest_Messages{Messages: plain(strconv.FormatInt(sequence, 10))}
	return &varvev1.ProduceRequest{Sequence: sequence, Request: &varvev1.ProduceRequest_Messages_{Messages: messages}}
}

func sequences(first, last int64) (requests []*varvev1.ProduceRequest) {
	for ; first <= last; first++ {
		requests = append(requests, numbered(first))
	}
	return requests
}

// produce sends requests down one stream without waiting, and returns the receipts as "sequence@ledger:entry".
func (f *fixture) produce(producer string, requests ...*varvev1.ProduceRequest) ([]string, error) {
	stream, err := f.log.Produce(f.Context())
	require.NoError(f, err)
	open := &varvev1.ProduceRequest{Request: &varvev1.ProduceRequest_Open_{Open: &varvev1.ProduceRequest_Open{Topic: topic, Producer: producer}}}
	for _, req := range append([]*varvev1.ProduceRequest{open}, requests...) {
		if err := stream.Send(req); err != nil {
			require.ErrorIs(f, err, io.EOF)
		}
	}
	require.NoError(f, stream.CloseSend())
	responses, err := drain[varvev1.ProduceResponse](stream, nil)
	var receipts []string
	for _, resp := range responses {
		for _, r := range resp.GetReceipts() {
			receipts = append(receipts, fmt.Sprintf("%d@%d:%d", r.GetSequence(), r.GetLedger(), r.GetEntry()))
		}
	}
	return receipts, err
}

func TestPlainMessagesComeBackWhole(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{MaxMessageSize: 10_000})
	sent := []*varvev1.Message{
		{Key: "k", Value: []byte{0, 0xff}, Properties: map[string]string{"a": "b"}, EventTime: timestamppb.New(time.UnixMilli(1234))},
		{},
		{Value: make([]byte, 10_000)},
		{Value: make([]byte, 10_000)}, // these two cannot share an entry
	}
	resp, err := f.log.Publish(t.Context(), &varvev1.PublishRequest{Topic: topic, Messages: sent})
	require.NoError(t, err)
	got := f.read(nil, nil)
	require.Len(t, got, len(sent))
	for i, want := range []string{"0:1:0:0", "0:1:0:1", "0:1:0:2", "0:1:1:0"} {
		require.True(t, proto.Equal(sent[i], got[i].GetMessage()), "message %d", i)
		require.Equal(t, want, idString(resp.GetIds()[i]))
		require.Equal(t, want, idString(got[i].GetId()))
	}

	_, err = f.log.Publish(t.Context(), &varvev1.PublishRequest{Topic: topic, Messages: plain("fine", strings.Repeat("x", 10_001))})
	f.requireCode(err, codes.InvalidArgument, "message 2 of 2: 10001 bytes are more than the limit of 10000")
	_, err = f.log.Publish(t.Context(), &varvev1.PublishRequest{Topic: topic, Messages: plain(make([]string, batch.MaxMessages+1)...)})
	f.requireCode(err, codes.InvalidArgument, "send several requests")
	require.EqualValues(t, len(sent), f.stats().GetMessages())
}

func TestNothingIsStoredPastARefusedBatch(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{Bookies: 3, MaxMessageSize: 1000})
	bomb := batch.Seal(batch.Append(nil, &batch.Message{Value: make([]byte, 100_000)}), 1, varvev1.Compression_COMPRESSION_ZSTD)
	want := []string{}
	for words, bad := range map[string]*varvev1.Batch{
		"malformed batch":        {MessageCount: 1, Payload: []byte("garbage")},
		"over the limit of 1000": {MessageCount: 1, Payload: make([]byte, 20_000)},
		"100000 bytes are more":  bomb,
		"must hold a batch":      nil,
	} {
		refused := &varvev1.ProduceRequest{Sequence: 3}
		if bad != nil {
			refused.Request = &varvev1.ProduceRequest_Batch{Batch: bad}
		}
		receipts, err := f.produce(words, numbered(1), numbered(2), refused, numbered(4))
		f.requireCode(err, codes.InvalidArgument, words)
		require.Len(t, receipts, 2)
		want = append(want, "1", "2")
		require.Equal(t, want, values(f.read(nil, nil)))
	}
}

func TestResendGetsItsFirstReceipt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{Bookies: 3})
	f.setPolicy(&varvev1.Policy{RollEntries: new(int64(30)), OffloadAfterAgeMillis: new(int64(-1))})
	// The second 100 is sent while the first is in flight.
	receipts, err := f.produce("p", append(sequences(1, 100), numbered(100))...)
	require.NoError(t, err)
	require.Equal(t, receipts[99], receipts[100])

	requireDeduplicated := func() {
		t.Helper()
		again, err := f.produce("p", sequences(100-batch.Window+1, 100)...)
		require.NoError(t, err)
		require.Equal(t, receipts[100-batch.Window:100], again)
		_, err = f.produce("p", numbered(100-batch.Window), numbered(101))
		f.requireCode(err, codes.InvalidArgument, "is past sequence 36")
		require.EqualValues(t, 100, f.stats().GetMessages())
	}
	requireDeduplicated()
	f.restart() // the marks come from a replay
	requireDeduplicated()
	f.moveToStore() // and now from the snapshot
	requireDeduplicated()
	require.Zero(t, f.stats().GetReads().GetStore())

	for _, name := range []string{"q", "", ""} {
		_, err = f.produce(name, numbered(100))
		require.NoError(t, err)
	}
	require.EqualValues(t, 103, f.stats().GetMessages())
}

func TestTooFewBookiesRefuseWritesAndLaterTakeThem(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{Bookies: 3})
	first, err := f.produce("p", numbered(1))
	require.NoError(t, err)
	f.StopBookie(0)
	f.StopBookie(1)
	// The one bookie left stores these, and recovery will keep them: a failed write may have been stored.
	receipts, err := f.produce("p", sequences(2, 3)...)
	f.requireCode(err, codes.Unavailable, "too few bookies are available")
	require.Empty(t, receipts)

	f.StartBookie(0)
	f.await("the partition's return", func() bool {
		receipts, err = f.produce("p", sequences(1, 4)...)
		return err == nil
	})
	require.Equal(t, first[0], receipts[0])
	require.Equal(t, []string{"1", "2", "3", "4"}, values(f.read(nil, nil)))
}

func TestRollByEntriesSizeAndAge(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{})
	shape := func() (entries []int64) {
		for _, l := range f.ledgers() {
			if l.GetState() == varvev1.Ledger_STATE_CLOSED {
				entries = append(entries, l.GetEntries())
			}
		}
		return entries
	}
	f.setPolicy(&varvev1.Policy{RollEntries: new(int64(3)), RollBytes: new(int64(1000))})
	for _, size := range []int{1, 1, 1, 500, 500, 1} {
		f.publish(strings.Repeat("x", size))
	}
	require.Equal(t, []int64{3, 2}, shape())
	f.setPolicy(&varvev1.Policy{RollAgeMillis: new(int64(50))})
	f.await("the idle ledger's roll", func() bool { return len(shape()) == 3 })
	f.roll()
	require.Len(t, f.ledgers(), 3, "no empty ledger is opened")
}
