package bench

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
)

func TestChecklist(t *testing.T) {
	for name, c := range map[string]struct {
		stride    int64
		stream    uint64
		sequences []uint64
		complete  bool
		fault     string
	}{
		"in order":          {stride: 1, sequences: []uint64{0, 1, 2, 3}, complete: true},
		"swapped":           {stride: 1, sequences: []uint64{0, 2}, fault: "out of order"},
		"keys overtake":     {stride: 2, sequences: []uint64{1, 3, 0, 2}, complete: true},
		"a key is swapped":  {stride: 2, sequences: []uint64{0, 3}, fault: "out of order"},
		"any order":         {sequences: []uint64{3, 0, 2, 1}, complete: true},
		"one is missing":    {sequences: []uint64{3, 0, 2}},
		"repeated":          {sequences: []uint64{3, 0, 3}, fault: "repeated"},
		"an earlier stream": {stream: 1, sequences: []uint64{0}, fault: "repeated"},
		"never sent":        {sequences: []uint64{4}, fault: "not written by this run"},
	} {
		t.Run(name, func(t *testing.T) {
			list, payload := newChecklist(0, 4, c.stride), make([]byte, 64)
			var complete bool
			var err error
			for _, n := range c.sequences {
				require.NoError(t, err)
				require.False(t, complete)
				load.Label{Stream: c.stream, Sequence: n}.Fill(payload)
				complete, err = list.tick(client.MessageID{}, payload)
			}
			require.Equal(t, c.complete, complete)
			if c.fault == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.fault)
			}
		})
	}
}

func TestGuardEndsAWaitForLostMessages(t *testing.T) {
	var left atomic.Int64
	left.Store(3)
	ctx, cancel := guard(t.Context(), time.Millisecond, &left, "messages are missing")
	defer cancel()
	<-ctx.Done()
	require.ErrorContains(t, blame(ctx, context.Canceled), "3 messages are missing")
}
