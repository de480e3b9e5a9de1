package geo

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const flightCost = 16 << 10

// fill sends all that there is room for, and has it land after the given time.
func (w *window) fill(took time.Duration) {
	for w.room() > 0 {
		w.sent(flightCost)
	}
	for w.underWay > 0 {
		w.landed(flightCost, took)
	}
}

func TestAWindowInUseDoublesWithEachRoundTrip(t *testing.T) {
	w := newWindow(1 << 20)
	for _, want := range []int64{128 << 10, 256 << 10, 512 << 10, 1 << 20, 1 << 20} {
		w.fill(100 * time.Millisecond)
		require.Equal(t, want, w.room())
	}
}

func TestATrickleDoesNotWidenTheWindow(t *testing.T) {
	w := newWindow(64 << 20)
	for range 1000 {
		w.sent(flightCost)
		w.landed(flightCost, time.Millisecond)
	}
	require.EqualValues(t, firstWindow, w.room())
}

func TestLateFlightsNarrowTheWindow(t *testing.T) {
	w := newWindow(64 << 20)
	for range 3 {
		w.fill(time.Millisecond)
	}
	for _, want := range []int64{256 << 10, 128 << 10, firstWindow, firstWindow} {
		w.fill(time.Millisecond + queueTime)
		require.Equal(t, want, w.room())
	}
}
