package dispatch

import (
	"math"
	"time"

	"github.com/varve/varve/broker/internal/cursor"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/nap"
)

const (
	// MaxUnacked is the most unacknowledged messages that are on record for a consumer.
	MaxUnacked = 50_000
	// outboxBytes is how much may wait for a consumer's socket.
	outboxBytes = 1 << 20

	// The same while memory is short.
	leanFlights     = 128
	leanOutboxBytes = 16 << 10

	deliverySize = 96
)

// Consumer is one consumer's place in a dispatcher.
type Consumer struct {
	Applicant
	Lane *Lane
	// Ready is raised when its outbox or its standing has changed.
	Ready Signal

	credit, window int64     // the balance, and its highest so far
	sent, taken    int64     // messages, and those of them that have left the client's queue
	movedAt        time.Time // when that queue last moved
	stuck          bool      // messages have timed out in it since

	oldest, newest *flight // in the order of sending
	queued         *flight // the oldest that is not known to be taken
	flights        int
	unacked        int
	forgotten      cursor.Set // offsets that an ordered consumer holds without a record
	trialEnds      time.Time  // if it is set, the consumer has a suspect, and gets nothing else until then

	outbox     []Delivery
	outboxSize int // with what was collected and is not sent yet
	collected  int
	roomy      bool // its outbox may hold outboxBytes
	slots      int  // of the key table
	left       bool
}

// Delivery is messages of one entry, for one consumer.
type Delivery struct {
	Data entry.Entry
	// Indexes rise. They must not be changed.
	Indexes []uint32
	// Redeliveries goes with Indexes, and is nil if all would be 0.
	Redeliveries []uint32
	// Trial says that it is one suspect, on its last delivery.
	Trial bool
}

// Credit returns how many more messages the consumer has asked for.
func (c *Consumer) Credit() int64 { return c.credit }

// Grant adds to a consumer's credit.
func (d *Dispatcher) Grant(c *Consumer, n uint32) {
	if c.window == 0 && c.Peers > 0 && d.expected > 0 {
		d.expected--
		d.wakeLanes()
	}
	c.credit = min(c.credit+int64(n), math.MaxUint32)
	c.window = max(c.window, c.credit)
	nap.Wake(c.Lane.Changed)
}

// Take notes that a consumer's queue moves, and that n more of this dispatcher's messages have left it.
func (d *Dispatcher) Take(c *Consumer, n uint32, now time.Time) {
	if c.stuck {
		nap.Wake(c.Lane.Changed)
	}
	c.taken, c.movedAt, c.stuck = min(c.taken+int64(n), c.sent), now, false
	for ; c.queued != nil && c.queued.through <= c.taken; c.queued = c.queued.newer {
		c.queued.since = now
	}
}

func (d Delivery) size() int { return deliverySize + len(d.Data) }

// HasMail reports whether there is anything to collect.
func (c *Consumer) HasMail() bool { return len(c.outbox) > 0 }

// MailSize returns the size of the entries in the outbox.
func (c *Consumer) MailSize() int { return c.outboxSize }

// Sent says that what was collected is on its way, and makes room for more.
func (c *Consumer) Sent() {
	if c.collected > 0 {
		c.outboxSize, c.collected = c.outboxSize-c.collected, 0
		nap.Wake(c.Lane.Changed)
	}
}

// Collect empties the consumer's outbox. Unless there is room in memory it takes only a little, and the outbox is kept small.
func (c *Consumer) Collect(roomy bool) []Delivery {
	n := 0
	for size := 0; n < len(c.outbox) && (roomy || size < leanOutboxBytes); n++ {
		size += c.outbox[n].size()
		c.collected += c.outbox[n].size()
	}
	deliveries := c.outbox[:n]
	c.outbox, c.roomy = append([]Delivery(nil), c.outbox[n:]...), roomy
	return deliveries
}

// Hindrance is why a consumer gets no messages now.
type Hindrance int

// The hindrances.
const (
	Unhindered Hindrance = iota
	NotActive
	NotReading // its outbox is full
	NoCredit
	HoldsTooMany
	OnTrial
)

// Hindrance returns why a consumer gets no messages now.
func (d *Dispatcher) Hindrance(c *Consumer) Hindrance {
	switch {
	case d.ordered() && (c != d.election.active || !d.election.deadline.IsZero()):
		return NotActive
	case c.outboxSize >= outboxBytes, !c.roomy && c.outboxSize >= leanOutboxBytes:
		return NotReading
	case c.credit <= 0, c.stuck:
		return NoCredit
	case d.holdsTooMany(c) && !d.mayForget():
		return HoldsTooMany
	case !c.trialEnds.IsZero():
		return OnTrial
	}
	return Unhindered
}

func (d *Dispatcher) holdsTooMany(c *Consumer) bool {
	return c.unacked >= MaxUnacked || d.pressure == FullySpent && c.flights >= leanFlights
}

// mayForget reports whether flights can do without a record: nothing times out, and they come back all at once.
func (d *Dispatcher) mayForget() bool { return d.ordered() && d.settings.AckTimeout == 0 }

// send puts available messages of an entry in a consumer's outbox.
func (d *Dispatcher) send(c *Consumer, e *Entry, indexes []uint32, trial bool, now time.Time) {
	delivery := Delivery{Data: e.Data, Indexes: indexes, Trial: trial}
	for i := 0; len(d.tries) > 0 && i < len(indexes); i++ {
		if n := d.tries[e.First+int64(indexes[i])].total(); n > 0 {
			if delivery.Redeliveries == nil {
				delivery.Redeliveries = make([]uint32, len(indexes))
			}
			delivery.Redeliveries[i] = uint32(n)
		}
	}
	c.outbox, c.outboxSize = append(c.outbox, delivery), c.outboxSize+delivery.size()
	c.credit -= int64(len(indexes))
	c.sent += int64(len(indexes))
	f := d.launch(c, e, indexes, now)
	if f.through, f.indexes = c.sent, indexes; c.queued == nil {
		c.queued = f
	}
	if f.trial = trial; trial {
		c.trialEnds = now.Add(trialTime)
	}
	nap.Wake(c.Ready)
}

// Claim records that a consumer still holds messages of an entry that an earlier stream brought
// it: those of the rising indexes that are available.
func (d *Dispatcher) Claim(c *Consumer, e *Entry, indexes []uint32, now time.Time) {
	if active := d.election.active; d.ordered() && active != c {
		if active != nil && active.sent+int64(active.unacked) > 0 {
			return
		}
		d.election.active = c
	}
	var available []uint32
	for _, i := range indexes {
		if !d.taken.Has(e.First + int64(i)) {
			available = append(available, i)
		}
	}
	if len(available) > 0 && (d.mayForget() || !d.holdsTooMany(c)) {
		d.keys.holdForeign(d.launch(c, e, available, now))
		d.frontier = max(d.frontier, e.End())
	}
}
