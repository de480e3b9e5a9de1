package load

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varve/varve/client"
)

type publisherFunc func(payload []byte, done func(error))

func (f publisherFunc) SendAsync(_ context.Context, m client.Message, done func(client.MessageID, error)) error {
	f(m.Value, func(err error) { done(client.MessageID{}, err) })
	return nil
}

func (publisherFunc) Flush(context.Context) error { return nil }

func TestPayloadsVerifyAndDamageShows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		label := Label{rapid.Uint64Range(0, 1<<28-1).Draw(t, "stream"), rapid.Uint64Range(0, 1<<36-1).Draw(t, "sequence")}
		payload := make([]byte, rapid.IntRange(32, 5000).Draw(t, "size"))
		label.Fill(payload)
		got, ok := Check(payload)
		require.True(t, ok)
		require.Equal(t, label, got)
		_, ok = Check(payload[:len(payload)-1])
		require.False(t, ok, "a shortened payload passed")
		payload[rapid.IntRange(0, len(payload)-1).Draw(t, "at")] ^= rapid.ByteRange(1, 255).Draw(t, "flip")
		_, ok = Check(payload)
		require.False(t, ok, "a damaged payload passed")
	})
	huge := make([]byte, 2*noiseSize+100)
	Label{1, 2}.Fill(huge)
	_, ok := Check(huge)
	require.True(t, ok)
}

func TestPayloadsDoNotCompress(t *testing.T) {
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	for _, size := range []int{MinSize, 100, 1024} {
		all := make([]byte, 1<<20/size*size)
		for i := range len(all) / size {
			Label{7, uint64(i)}.Fill(all[i*size:][:size])
		}
		require.GreaterOrEqual(t, len(encoder.EncodeAll(all, nil)), len(all), "size %d", size)
	}
}

func TestCountIsSplitAndInFlightIsKept(t *testing.T) {
	var sent, over atomic.Int64
	publishers := make([]Publisher, 3)
	for i := range publishers {
		var inFlight atomic.Int64
		publishers[i] = publisherFunc(func(_ []byte, done func(error)) {
			sent.Add(1)
			if inFlight.Add(1) > 4 {
				over.Add(1)
			}
			time.AfterFunc(100*time.Microsecond, func() { inFlight.Add(-1); done(nil) })
		})
	}
	result, _, err := Run(t.Context(), Plan{Size: 10, Count: 1000, InFlight: 4}, publishers)
	require.NoError(t, err)
	require.EqualValues(t, 1000, sent.Load())
	require.EqualValues(t, 1000, result.Messages)
	require.EqualValues(t, 10_000, result.Bytes)
	require.Zero(t, over.Load())
}

func TestWarmupIsNotMeasured(t *testing.T) {
	sent := 0
	p := publisherFunc(func(_ []byte, done func(error)) { sent++; done(nil) })
	result, _, err := Run(t.Context(), Plan{Size: 8, Count: 5, Warmup: 200 * time.Millisecond}, []Publisher{p})
	require.NoError(t, err)
	require.EqualValues(t, 5, result.Messages)
	require.Greater(t, sent, 5)
}

func TestFixedRateChargesAStallToEveryMessageItHeldUp(t *testing.T) {
	sent := 0
	p := publisherFunc(func(_ []byte, done func(error)) {
		if sent++; sent == 1 {
			time.Sleep(300 * time.Millisecond)
		}
		done(nil)
	})
	result, unsent, err := Run(t.Context(), Plan{Size: 8, Count: 200, Rate: 1000}, []Publisher{p})
	require.NoError(t, err)
	require.Zero(t, unsent)
	require.Greater(t, result.Latency.P50, 190.0, "timed from the actual sends, the median would be nil")
	require.GreaterOrEqual(t, result.LongestGap, 300.0)
}

func TestFixedRateIsNotExceededAndAShortfallIsReported(t *testing.T) {
	quick := publisherFunc(func(_ []byte, done func(error)) { done(nil) })
	result, _, err := Run(t.Context(), Plan{Size: 8, Count: 101, Rate: 1000}, []Publisher{quick, quick})
	require.NoError(t, err)
	require.GreaterOrEqual(t, result.Seconds, 0.1)
	result, _, err = Run(t.Context(), Plan{Size: 8, Duration: 200 * time.Millisecond, Rate: 10}, []Publisher{quick})
	require.NoError(t, err)
	require.Less(t, result.MessagesPerSecond, 10.001)

	slow := publisherFunc(func(_ []byte, done func(error)) { time.Sleep(10 * time.Millisecond); done(nil) })
	result, unsent, err := Run(t.Context(), Plan{Size: 8, Duration: 125 * time.Millisecond, Rate: 8000}, []Publisher{slow})
	require.NoError(t, err)
	require.Greater(t, unsent, int64(900))
	require.EqualValues(t, 1000, result.Messages+unsent)
}

func TestAFailedMessageFailsTheRun(t *testing.T) {
	lost := errors.New("lost")
	p := publisherFunc(func(_ []byte, done func(error)) { go done(lost) })
	for _, count := range []int64{1, 1 << 30} {
		_, _, err := Run(t.Context(), Plan{Size: 8, Count: count}, []Publisher{p})
		require.ErrorIs(t, err, lost)
	}
}

func TestMeter(t *testing.T) {
	m := NewMeter()
	for i := range time.Duration(1000) { // all sent at once; one acknowledged each millisecond
		m.Record(0, (i+1)*time.Millisecond)
	}
	result := m.Result(1000, 4e6, 2*time.Second)
	l := result.Latency
	require.InEpsilonSlice(t, []float64{500, 900, 990, 999, 1000}, []float64{l.P50, l.P90, l.P99, l.P999, l.Max}, 0.002)
	require.InEpsilonSlice(t, []float64{1, 500, 2}, []float64{result.LongestGap, result.MessagesPerSecond, result.MBPerSecond}, 1e-9)

	m.Record(time.Hour, time.Hour+5*time.Millisecond)
	require.InEpsilon(t, 5, m.Result(0, 0, 0).LongestGap, 1e-9, "an idle hour is no gap")
}
