package load

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/nap"
)

// driver feeds one publisher. A message that is not timed costs it no lock and no reading of the clock.
type driver struct {
	*run
	index     int
	publisher Publisher
	untimed   func(client.MessageID, error)
	freed     chan struct{} // acked may have risen
	// sendTimes is a ring for the timed messages that a subscription may still lack. It is
	// nil at a fixed rate, where a message's time follows from its number.
	sendTimes []atomic.Int64

	_       cpu.CacheLinePad // what follows is for drive alone
	label   Label            // of the next message
	payload []byte
	limit   uint64 // the sequence at which to look at the subscriptions again

	_       cpu.CacheLinePad
	acked   atomic.Uint64
	lastAck time.Duration // guarded by the phase's gauge
	mu      sync.Mutex
	spare   []*ticket
}

// ticket follows a timed message. It is reused with its closure, so the driver allocates nothing per message.
type ticket struct {
	phase *phase
	from  time.Duration
	done  func(client.MessageID, error)
}

func newDriver(r *run, index int, publisher Publisher) *driver {
	d := &driver{run: r, index: index, publisher: publisher, freed: make(chan struct{}, 1)}
	d.label, d.payload = Label{Stream: r.firstStream + uint64(index)}, make([]byte, r.plan.Size)
	d.untimed = d.settle
	if len(r.checkers) > 0 && r.plan.Rate == 0 {
		d.sendTimes = make([]atomic.Int64, r.window>>r.shift)
	}
	return d
}

// drive sends this driver's part of a phase: of all its messages, index, index+drivers and so on.
func (d *driver) drive(ctx context.Context, p *phase) error {
	d.lastAck = 0
	var now time.Duration // when the clock was last read
	total, deadline, step := p.total(), p.deadline(), int64(len(d.drivers))
	for k, n := uint64(0), int64(d.index); n < total; k, n = k+1, n+step {
		var due time.Duration
		if p.Rate > 0 {
			if due = p.due(n); due > now {
				if err := sleepUntil(ctx, p.start.Add(due)); err != nil {
					return err
				}
				now = time.Since(p.start)
			}
		}
		d.label.Fill(d.payload)
		if err := d.awaitRoom(ctx, p.InFlight); err != nil {
			return err
		}
		done := d.untimed
		if d.timed(k) {
			if now = time.Since(p.start); k > 0 && now >= deadline || ctx.Err() != nil { // one that starts late still has a figure
				break
			}
			if p.Rate == 0 {
				due = now
			}
			done = d.follow(p, k, due)
		}
		m := client.Message{Value: d.payload}
		if len(d.keys) > 0 {
			m.Key = d.keys[d.label.Sequence%uint64(len(d.keys))]
		}
		d.label.Sequence++
		if err := d.publisher.SendAsync(ctx, m, done); err != nil {
			return err
		}
	}
	if err := d.publisher.Flush(ctx); err != nil {
		return err
	}
	return d.awaitFewer(ctx, 1)
}

// follow returns the callback for the kth message of a phase, whose latency counts from a given time.
func (d *driver) follow(p *phase, k uint64, from time.Duration) func(client.MessageID, error) {
	if d.sendTimes != nil {
		d.sendTime(k).Store(int64(from))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.spare) == 0 {
		t := new(ticket)
		t.done = func(id client.MessageID, err error) {
			t.phase.publish.record(&d.lastAck, t.from, time.Since(t.phase.start))
			d.mu.Lock()
			d.spare = append(d.spare, t)
			d.mu.Unlock()
			d.settle(id, err)
		}
		d.spare = append(d.spare, t)
	}
	t := d.spare[len(d.spare)-1]
	d.spare = d.spare[:len(d.spare)-1]
	t.phase, t.from = p, from
	return t.done
}

func (d *driver) sendTime(k uint64) *atomic.Int64 {
	return &d.sendTimes[k>>d.shift&uint64(len(d.sendTimes)-1)]
}

// startOf returns the time from which the latency of the kth message of a phase counts.
func (d *driver) startOf(p *phase, k uint64) time.Duration {
	if d.sendTimes != nil {
		return time.Duration(d.sendTime(k).Load())
	}
	return p.due(int64(k)*int64(len(d.drivers)) + int64(d.index))
}

func (d *driver) settle(_ client.MessageID, err error) {
	if err != nil {
		d.fail(err)
		return
	}
	d.acked.Add(1)
	nap.Wake(d.freed)
}

// awaitRoom waits until the next message is within the limit in flight, and every subscription's window.
func (d *driver) awaitRoom(ctx context.Context, inFlight int) error {
	if d.label.Sequence >= d.limit {
		d.limit = math.MaxUint64
		for _, c := range d.checkers {
			d.limit = min(d.limit, c.awaitWindow(ctx, d.index, d.label.Sequence))
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if inFlight == 0 {
		return nil
	}
	return d.awaitFewer(ctx, uint64(inFlight))
}

// awaitFewer waits until fewer than limit messages are in flight.
func (d *driver) awaitFewer(ctx context.Context, limit uint64) error {
	for d.label.Sequence-d.acked.Load() >= limit {
		select {
		case <-d.freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
