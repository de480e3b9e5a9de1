//go:build integration

package broker_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func TestIntegrationTwoBrokersShareOnePublishRate(t *testing.T) {
	t.Parallel()
	const rate, size = 100_000, 5000
	f := newEmptyFixture(t, 2)
	f.create(topic, 2)
	require.Len(t, slices.Compact(f.owners(topic)), 2)
	f.limit(&varvev1.Policy{PublishBytesPerSecond: new(int64(rate))})
	ctx, stop := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	defer sending.Wait()
	defer stop()
	var stored [2]atomic.Int64
	for i := range 8 {
		sending.Go(func() {
			req := &varvev1.PublishRequest{Topic: topic, Partition: new(int32(i % 2)), Messages: plain(strings.Repeat("x", size))}
			for {
				if _, err := f.log.Publish(ctx, req); ctx.Err() != nil || !assert.NoError(t, err) {
					return
				}
				stored[i%2].Add(size)
			}
		})
	}
	f.await("the limit to be reached", func() bool { return f.heldBy("--publish-rate") })
	total := func() int64 { return stored[0].Load() + stored[1].Load() }
	f.await("the first burst to be over", func() bool { return total() > 8*rate })

	began, first, second := time.Now(), stored[0].Load(), stored[1].Load()
	f.await("twenty seconds' worth", func() bool { return total()-first-second >= 20*rate })
	first, second = stored[0].Load()-first, stored[1].Load()-second
	require.Less(t, float64(first+second), 1.1*rate*time.Since(began).Seconds())
	require.Greater(t, min(first, second), (first+second)/4)
}
