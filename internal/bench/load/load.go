// Package load drives publishers and subscribers, verifies what arrives, and measures both.
// It knows no system, so Varve and its peers are measured by the same code.
//
// [Run] only publishes. [Tail] publishes while subscribers keep up. [Fill] publishes a
// backlog, and [Backlog.Read] times subscribers that catch up on it.
package load

import (
	"context"
	"math"
	"time"

	"github.com/varve/varve/client"
)

// Publisher is one pipeline into a log, with the contract of [client.Producer.SendAsync].
// It may also call done before it returns.
type Publisher interface {
	SendAsync(ctx context.Context, m client.Message, done func(client.MessageID, error)) error
	// Flush is called after a phase's last message, so that none is held back for more.
	Flush(ctx context.Context) error
}

// Subscriber is one consumer. Its subscription must exist before the first message is sent.
type Subscriber interface {
	// Receive hands each message to deliver, and then acknowledges it in its system's own way,
	// until ctx ends. Then it returns nil or ctx's error; any other error fails the run.
	// deliver keeps no payload, and is safe for concurrent use.
	Receive(ctx context.Context, deliver func(partition int, payload []byte)) error
}

// Order is what a subscription promises about each publisher's messages.
type Order int

// The orders.
const (
	ByPartition Order = iota
	ByKey             // needs [Plan.Keys]
	Unordered
)

// Subscription is a group of subscribers that must get every message once between them.
type Subscription struct {
	Subscribers []Subscriber
	Order       Order
}

// Plan says what to send. Count or Duration must be set; the first reached ends the run.
type Plan struct {
	Size     int
	Count    int64 // of all publishers together
	Duration time.Duration
	Rate     float64       // messages a second of all together; 0 sends as fast as they are taken
	InFlight int           // limit on each publisher's unacknowledged messages; 0 leaves that to it
	Warmup   time.Duration // of the same load, acknowledged and consumed before the clock starts
	Keys     int           // how many keys each publisher's messages cycle through; 0 sends none
}

// Options say who consumes, and how a run is watched.
type Options struct {
	Subscriptions []Subscription
	// Patience is how long a subscription that lacks messages may get none, before they
	// count as lost. Zero means 30 seconds, and a negative value for ever.
	Patience time.Duration
	// OthersPublish lets messages pass that the run did not send. Without it they count as damaged.
	OthersPublish bool
	// Begin and End, if they are set, are called just before the clock starts and just after it stops.
	Begin, End func() error
}

// Outcome is all that a run measured.
type Outcome struct {
	// Publish runs from the first send to the last acknowledgement.
	Publish Result `json:"publish"`
	// Consume runs from the first send until all is acknowledged and every subscription has it,
	// so its rate is the sustained one. It counts a message once, however many subscriptions
	// there are, and its latency is end to end.
	Consume Result `json:"consume,omitzero"`
	// Warmup counts the messages that were sent before the measured ones.
	Warmup int64 `json:"warmup_messages"`
	// Unsent counts the messages that a fixed rate called for and that never got their turn.
	Unsent int64 `json:"unsent"`
	// Foreign counts the messages of other publishers that the first subscription passed over.
	Foreign int64 `json:"foreign"`
	// HeldBack says that publishers had to wait for a subscription that was millions of messages behind.
	HeldBack bool `json:"held_back"`
	// TimedOneIn is 1 if every message's latency was taken, and more if a sample's was.
	TimedOneIn    int        `json:"timed_one_in"`
	Series        []Interval `json:"series"`
	PublishCurve  []Quantile `json:"publish_curve,omitempty"`
	EndToEndCurve []Quantile `json:"end_to_end_curve,omitempty"`
}

// Run times a plan from its first send to its last acknowledgement.
//
// At a fixed rate, latency counts from when a message was due, so a stall is charged to
// every message that it held up, and the time includes the last message's interval. A
// run that has not caught up by twice its Duration stops, and unsent counts the messages
// that were due and never sent. At full speed, latency counts from the send.
func Run(ctx context.Context, plan Plan, publishers []Publisher) (result Result, unsent int64, err error) {
	outcome, err := Tail(ctx, plan, publishers, Options{})
	return outcome.Publish, outcome.Unsent, err
}

// Tail is [Run] with any number of subscriptions, which consume meanwhile. A message that
// is damaged, lost, repeated or out of its subscription's order fails the run.
func Tail(ctx context.Context, plan Plan, publishers []Publisher, options Options) (Outcome, error) {
	return newTraffic(plan, len(publishers)).publish(ctx, publishers, options)
}

// Backlog is what [Fill] has published.
type Backlog struct{ sent *traffic }

// Fill publishes a plan without its warm-up, to be read later.
func Fill(ctx context.Context, plan Plan, publishers []Publisher) (Backlog, Result, error) {
	plan.Warmup = 0
	sent := newTraffic(plan, len(publishers))
	outcome, err := sent.publish(ctx, publishers, Options{})
	return Backlog{sent}, outcome.Publish, err
}

// Read times subscriptions from the call of their Receive until each has the whole backlog,
// verified as by [Tail]. The outcome has no Publish and no latencies. A backlog can be read
// again by other subscriptions. Each needs a bit or two of memory for every message.
func (b Backlog) Read(ctx context.Context, options Options) (Outcome, error) {
	return b.sent.catchUp(ctx, options)
}

// total returns the most messages that the plan allows.
func (p Plan) total() int64 {
	total := int64(math.MaxInt64 / 2)
	if p.Count > 0 {
		total = min(total, p.Count)
	}
	if due := math.Ceil(p.Rate * p.Duration.Seconds()); due > 0 && due < float64(total) {
		total = int64(due)
	}
	return total
}

// deadline returns when sending stops at the latest.
func (p Plan) deadline() time.Duration {
	switch {
	case p.Duration == 0:
		return math.MaxInt64
	case p.Rate == 0:
		return p.Duration
	}
	return p.Duration + min(p.Duration, math.MaxInt64-p.Duration)
}

// due returns when message n of all publishers is to be sent, at a fixed rate.
func (p *Plan) due(n int64) time.Duration {
	return time.Duration(float64(n) / p.Rate * float64(time.Second))
}

// sampled says whether messages may come so fast that timing each would slow the run.
func (p Plan) sampled() bool {
	const many = 100_000
	if p.Size > 4<<10 || p.total() <= many || p.InFlight > 0 && p.InFlight <= 64 {
		return false
	}
	return p.Rate == 0 || p.Rate > many
}
