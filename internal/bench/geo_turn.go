package bench

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/bench/wan"
)

// live publishes at full speed while the topic is replicated, and returns the time from the first send until the remote has all.
func (p *geoPair) live(ctx context.Context, roundTrip time.Duration) (took time.Duration, err error) {
	err = p.withTopic(ctx, roundTrip, func(t *geoTopic) error {
		if err := t.replicate(ctx); err != nil {
			return err
		}
		start := time.Now()
		if _, err := t.publish(ctx); err != nil {
			return err
		}
		if err := t.awaitCopies(ctx); err != nil {
			return err
		}
		took = time.Since(start)
		return t.verify(ctx, p.remote)
	})
	return took, err
}

// catchUp publishes while the link is frozen, and times that and then the sending of the backlog.
func (p *geoPair) catchUp(ctx context.Context, roundTrip time.Duration) (publishing, sending time.Duration, err error) {
	err = p.withTopic(ctx, roundTrip, func(t *geoTopic) (err error) {
		if publishing, err = t.publishCutOff(ctx, wan.Frozen); err != nil {
			return err
		}
		start := time.Now()
		p.link.Set(wan.Open)
		if err := t.awaitCopies(ctx); err != nil {
			return err
		}
		sending = time.Since(start)
		return t.verify(ctx, p.remote)
	})
	return publishing, sending, err
}

func (p *geoPair) publishAlone(ctx context.Context) (took time.Duration, err error) {
	err = p.withTopic(ctx, 0, func(t *geoTopic) (err error) {
		if took, err = t.publish(ctx); err != nil {
			return err
		}
		return t.verify(ctx, p.source)
	})
	return took, err
}

func (p *geoPair) publishToDead(ctx context.Context) (took time.Duration, err error) {
	err = p.withTopic(ctx, 0, func(t *geoTopic) (err error) {
		if took, err = t.publishCutOff(ctx, wan.Dead); err != nil {
			return err
		}
		return t.verify(ctx, p.source)
	})
	return took, err
}

// publishCutOff times publishing once the remote has gone away.
func (t *geoTopic) publishCutOff(ctx context.Context, state wan.State) (time.Duration, error) {
	if err := t.replicate(ctx); err != nil {
		return 0, err
	}
	t.link.Set(state)
	took, err := t.publish(ctx)
	if err != nil {
		return 0, err
	}
	return took, t.checkCutOff(ctx)
}

// lag publishes at a steady rate. The result has that of publishing, and as its latency the times
// from a message's acknowledgement in the source to its receipt by a reader in the remote.
func (p *geoPair) lag(ctx context.Context, roundTrip time.Duration) (result Result, err error) {
	err = p.withTopic(ctx, roundTrip, func(t *geoTopic) error {
		if err := t.replicate(ctx); err != nil {
			return err
		}
		reader, err := p.remote.NewReader(ctx, t.name, client.ReaderConfig{Follow: true})
		if err != nil {
			return err
		}
		defer reader.Close()
		t.written = p.cfg.lagMessages()
		w := &stopwatch{Producer: t.producer, start: time.Now(), acknowledged: make([]time.Duration, t.written), received: make([]time.Duration, t.written)}
		group, running := errgroup.WithContext(ctx)
		group.Go(func() error { return w.receive(running, reader) })
		group.Go(func() (err error) {
			result, _, err = load.Run(running, load.Plan{Size: defaultSize, Count: t.written, Rate: float64(p.cfg.Rate)}, []load.Publisher{w})
			return err
		})
		if err := group.Wait(); err != nil {
			return err
		}
		meter := load.NewMeter()
		for n, at := range w.received {
			meter.Record(w.acknowledged[n], at)
		}
		result.Latency = meter.Result(0, 0, 0).Latency
		return t.verify(ctx, p.remote)
	})
	return result, err
}

// stopwatch is a [load.Publisher] that notes when each message was acknowledged, and when it was received.
type stopwatch struct {
	*client.Producer
	start                  time.Time
	sent                   int
	acknowledged, received []time.Duration // by sequence
}

func (w *stopwatch) SendAsync(ctx context.Context, m client.Message, done func(client.MessageID, error)) error {
	n := w.sent
	w.sent++
	return w.Producer.SendAsync(ctx, m, func(id client.MessageID, err error) {
		w.acknowledged[n] = time.Since(w.start)
		done(id, err)
	})
}

func (w *stopwatch) receive(ctx context.Context, reader *client.Reader) error {
	var left atomic.Int64
	left.Store(int64(len(w.received)))
	ctx, cancel := guard(ctx, geoPatience, &left, "messages have not reached the remote")
	defer cancel()
	for ; left.Load() > 0; left.Add(-1) {
		m, err := reader.Next(ctx)
		if err != nil {
			return blame(ctx, err)
		}
		at := time.Since(w.start)
		label, ok := load.Check(m.Value)
		if !ok || label.Sequence >= uint64(len(w.received)) || w.received[label.Sequence] != 0 {
			return fmt.Errorf("message %v is damaged or repeated", m.ID)
		}
		w.received[label.Sequence] = cmp.Or(at, 1)
	}
	return nil
}
