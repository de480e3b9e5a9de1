package load

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A sample is the messages whose number times the golden ratio has a fraction below
	// 1/sampleOneIn. They are 8, 13 or 21 apart, and so in step with no cycle of keys or partitions.
	sampleOneIn = 16
	sampleShift = 3 // no two of a sample are the same when shifted by this

	// timedBacklog is how many send times are kept, for all publishers together.
	timedBacklog = 1 << 21

	defaultPatience = 30 * time.Second
)

// traffic is the messages of one plan. Publisher i sends stream firstStream+i.
type traffic struct {
	plan        Plan
	firstStream uint64
	sent        []uint64 // by publisher, in the phases that have ended
	shift       int      // 0, or sampleShift
	cutoff      uint64
}

func newTraffic(plan Plan, publishers int) *traffic {
	noise() // made before any clock starts
	t := &traffic{plan: plan, sent: make([]uint64, publishers), cutoff: math.MaxUint64}
	t.firstStream = rand.Uint64N(1<<(64-sequenceBits) - uint64(publishers))
	if plan.sampled() {
		t.shift, t.cutoff = sampleShift, math.MaxUint64/sampleOneIn
	}
	return t
}

// timed says whether the latency of a publisher's kth message of a phase is taken.
func (t *traffic) timed(k uint64) bool { return k*multiplier <= t.cutoff }

func (t *traffic) messages() (n int64) {
	for _, sent := range t.sent {
		n += int64(sent)
	}
	return n
}

// phase is a warm-up, or what is measured. It begins when the one before is wholly consumed.
type phase struct {
	Plan
	start             time.Time
	origins           []uint64 // by publisher, the sequence of its first message
	publish, endToEnd *gauge
}

// run is the publishers and subscribers at work. The first failure ends its context, as the cause.
type run struct {
	*traffic
	Options
	fail      context.CancelCauseFunc
	keys      []string
	drivers   []*driver
	checkers  []*checker
	receiving sync.WaitGroup
	heldBack  atomic.Bool
	// window is how far a publisher may be ahead of a subscription. It is a power of two.
	window uint64
}

func (t *traffic) newRun(ctx context.Context, options Options, window uint64) (context.Context, *run) {
	options.Patience = cmp.Or(options.Patience, defaultPatience)
	r := &run{traffic: t, Options: options, window: 1 << bits.Len64(max(window, 2*wordBits)-1)}
	ctx, r.fail = context.WithCancelCause(ctx)
	for i, s := range options.Subscriptions {
		switch {
		case len(s.Subscribers) == 0:
			r.fail(errors.New("a subscription has no subscriber: give it one"))
		case s.Order == ByKey && t.plan.Keys == 0:
			r.fail(errors.New("messages without keys have no order by key: give the plan keys"))
		}
		r.checkers = append(r.checkers, newChecker(r, i, s.Order))
	}
	return ctx, r
}

func (t *traffic) publish(ctx context.Context, publishers []Publisher, options Options) (outcome Outcome, err error) {
	if len(publishers) == 0 {
		return outcome, errors.New("there is no publisher: give one")
	}
	ctx, r := t.newRun(ctx, options, timedBacklog/uint64(len(publishers))<<t.shift)
	for key := range t.plan.Keys {
		r.keys = append(r.keys, "key-"+strconv.Itoa(key))
	}
	for i, p := range publishers {
		r.drivers = append(r.drivers, newDriver(r, i, p))
	}
	stop := r.receive(ctx)
	if t.plan.Warmup > 0 {
		warmup := t.plan
		warmup.Count, warmup.Duration = 0, t.plan.Warmup
		r.runPhase(ctx, warmup)
	}
	if r.call(ctx, r.Begin) {
		outcome = r.runPhase(ctx, t.plan)
		r.call(ctx, r.End)
	}
	return stop(outcome)
}

func (t *traffic) catchUp(ctx context.Context, options Options) (Outcome, error) {
	if len(options.Subscriptions) == 0 {
		return Outcome{}, errors.New("there is no subscription to read the backlog: give one")
	}
	ctx, r := t.newRun(ctx, options, slices.Max(t.sent))
	if !r.call(ctx, r.Begin) {
		return Outcome{}, context.Cause(ctx)
	}
	p := r.newPhase(Plan{})
	series := r.watch(p)
	stop := r.receive(ctx)
	r.awaitConsumed(ctx)
	elapsed := time.Since(p.start)
	outcome := Outcome{Series: series()}
	r.call(ctx, r.End)
	outcome.Consume = p.endToEnd.total.Result(t.messages(), t.messages()*int64(t.plan.Size), elapsed)
	return stop(outcome)
}

// call calls a hook unless the run has failed, and returns whether it goes on.
func (r *run) call(ctx context.Context, hook func() error) bool {
	if hook != nil && ctx.Err() == nil {
		if err := hook(); err != nil {
			r.fail(err)
		}
	}
	return ctx.Err() == nil
}

// receive starts the subscribers. stop ends the run, and withholds the outcome if that has failed.
func (r *run) receive(ctx context.Context) (stop func(Outcome) (Outcome, error)) {
	receiving, cancel := context.WithCancel(ctx)
	for i, s := range r.Subscriptions {
		for _, subscriber := range s.Subscribers {
			r.receiving.Go(func() {
				err := subscriber.Receive(receiving, r.checkers[i].deliver)
				if receiving.Err() == nil || err != nil && !errors.Is(err, context.Canceled) {
					r.fail(cmp.Or(err, errors.New("a subscriber stopped before the run's end")))
				}
			})
		}
	}
	return func(outcome Outcome) (Outcome, error) {
		defer r.fail(nil)
		cancel()
		r.receiving.Wait()
		for _, c := range r.checkers {
			c.checkNoneInvented()
		}
		if ctx.Err() != nil {
			return Outcome{}, context.Cause(ctx)
		}
		if len(r.checkers) > 0 {
			outcome.Foreign = r.checkers[0].progress().foreign
		}
		return outcome, nil
	}
}

func (r *run) newPhase(plan Plan) *phase {
	return &phase{Plan: plan, origins: slices.Clone(r.sent), publish: newGauge(), endToEnd: newGauge(), start: time.Now()}
}

// runPhase returns an outcome that means nothing if the run has failed.
func (r *run) runPhase(ctx context.Context, plan Plan) Outcome {
	before, p := r.messages(), r.newPhase(plan)
	r.heldBack.Store(false)
	for _, c := range r.checkers {
		c.enter(p)
	}
	series := r.watch(p)
	var driving sync.WaitGroup
	for _, d := range r.drivers {
		driving.Go(func() {
			if err := d.drive(ctx, p); err != nil {
				r.fail(err)
			}
		})
	}
	driving.Wait()
	published := time.Since(p.start)
	for i, d := range r.drivers {
		r.sent[i] = d.label.Sequence
	}
	r.awaitConsumed(ctx)
	consumed := time.Since(p.start)

	sent := r.messages() - before
	outcome := Outcome{Series: series(), Warmup: before, HeldBack: r.heldBack.Load(), TimedOneIn: 1}
	if r.shift > 0 {
		outcome.TimedOneIn = sampleOneIn
	}
	if plan.Rate > 0 {
		outcome.Unsent = plan.total() - sent
		// The first message is due at once, so n of them span only n-1 intervals.
		published = max(published, plan.due(sent))
	}
	outcome.Publish, outcome.PublishCurve = p.publish.sum(sent, plan.Size, published)
	if len(r.checkers) > 0 {
		outcome.Consume, outcome.EndToEndCurve = p.endToEnd.sum(sent, plan.Size, max(consumed, published))
	}
	return outcome
}

// awaitConsumed waits until every subscription has all that was sent, or the run has failed.
func (r *run) awaitConsumed(ctx context.Context) {
	for _, c := range r.checkers {
		c.awaitCount(ctx, r.messages())
	}
}
