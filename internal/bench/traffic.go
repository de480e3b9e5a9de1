package bench

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/nap"
)

// pulse follows something that a client sees again and again. It is safe for concurrent use.
type pulse struct {
	mu       sync.Mutex
	messages int64 // that have come this far
	last     time.Time
	longest  time.Duration
}

func (p *pulse) beat(now time.Time, messages int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.longest = max(p.longest, now.Sub(p.last))
	p.messages, p.last = messages, now
}

func (p *pulse) count() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.messages
}

// takeGap returns the longest gap since the last call, in milliseconds. One that still lasts counts too.
func (p *pulse) takeGap(now time.Time) float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	gap := max(p.longest, now.Sub(p.last))
	p.longest = 0
	return millis(gap)
}

// traffic is a steady producer and a consumer on one partition. Each of produce, consume
// and confirm runs in a goroutine of its own, until its context ends.
type traffic struct {
	producer *client.Producer
	consumer *client.Consumer
	verifier *verifier     // consume's
	unsynced chan struct{} // there may be acknowledgements to confirm

	sent                             atomic.Int64
	acknowledged, delivered, durable pulse
}

func (t *traffic) produce(ctx context.Context, rate int, limit time.Duration) error {
	_, _, err := load.Run(ctx, load.Plan{Size: defaultSize, Rate: float64(rate), Duration: limit}, []load.Publisher{t})
	return cmp.Or(err, fmt.Errorf("the rounds did not finish in %v", limit))
}

// SendAsync and Flush make traffic a [load.Publisher].
func (t *traffic) SendAsync(ctx context.Context, m client.Message, done func(client.MessageID, error)) error {
	n := t.sent.Load() + 1
	err := t.producer.SendAsync(ctx, m, func(id client.MessageID, err error) {
		if err == nil {
			t.acknowledged.beat(time.Now(), n)
		}
		done(id, err)
	})
	if err == nil {
		t.sent.Store(n)
	}
	return err
}

func (t *traffic) Flush(ctx context.Context) error { return t.producer.Flush(ctx) }

func (t *traffic) consume(ctx context.Context) error {
	for n := int64(1); ; n++ {
		d, err := t.consumer.Next(ctx)
		if err != nil {
			return err
		}
		if err := cmp.Or(t.verifier.add(d.ID, d.Value), t.verifier.finish()); err != nil {
			return err
		}
		if err := t.consumer.Ack(d); err != nil {
			return err
		}
		t.delivered.beat(time.Now(), n)
		nap.Wake(t.unsynced)
	}
}

func (t *traffic) confirm(ctx context.Context) error {
	for {
		select {
		case <-t.unsynced:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if n := t.delivered.count(); n > t.durable.count() {
			if err := t.consumer.Flush(ctx); err != nil {
				return err
			}
			t.durable.beat(time.Now(), n)
		}
	}
}

// await waits until so many messages have been acknowledged, delivered and durably consumed.
func (t *traffic) await(ctx context.Context, messages int64, limit time.Duration) error {
	for deadline := time.Now().Add(limit); min(t.acknowledged.count(), t.durable.count()) < messages; {
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up after %v: of the first %d messages, %d were acknowledged, %d delivered and %d durably consumed",
				limit, messages, t.acknowledged.count(), t.delivered.count(), t.durable.count())
		}
		if err := nap.For(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// gaps are the longest of one round, in milliseconds.
type gaps struct{ acknowledged, delivered, durable float64 }

func (t *traffic) takeGaps() gaps {
	now := time.Now()
	return gaps{t.acknowledged.takeGap(now), t.delivered.takeGap(now), t.durable.takeGap(now)}
}
