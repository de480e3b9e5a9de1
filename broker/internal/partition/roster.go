package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/nap"
)

// Access is what a producer demands of the others.
type Access int

// The kinds of access.
const (
	Shared    Access = iota // it is refused while another has exclusive access, or waits for it
	Exclusive               // it is refused while there is any other
	Patient                 // it waits for exclusive access
	Fencing                 // it takes exclusive access, and ends all others
)

var (
	// ErrBusy is wrapped by the error for a producer whose name is in use, or that another's exclusive access keeps out.
	ErrBusy = errors.New("another producer is in the way")
	// ErrFenced is wrapped by the error for a producer that cannot have exclusive access, or has lost it.
	ErrFenced = errors.New("the producer is fenced")
)

// Claim describes a producer that others must reckon with, as Pulsar's are.
type Claim struct {
	Name   string
	Access Access
	// Epoch is that of the exclusive access that it has had, if any.
	Epoch *int64
}

// roster is the producers with claims. Those without are not listed, and can store nothing while one has
// exclusive access. A producer leaves it by being finished. It needs the log's mu.
type roster struct {
	byName    map[string]*Producer // with those that wait
	waiting   []*Producer
	exclusive *Producer
	// oldestEpoch keeps those that were fenced out while the new epoch is on its way to etcd.
	oldestEpoch int64
}

func (r *roster) remove(p *Producer) {
	if r.byName[p.name] != p {
		return
	}
	delete(r.byName, p.name)
	r.waiting = slices.DeleteFunc(r.waiting, func(other *Producer) bool { return other == p })
	if r.exclusive == p {
		r.exclusive = nil
	}
	r.promote()
}

func (r *roster) add(p *Producer) {
	if r.byName == nil {
		r.byName = map[string]*Producer{}
	}
	if r.byName[p.name] = p; p.claim.Access != Shared {
		r.waiting = append(r.waiting, p)
		r.promote()
	}
}

// promote gives exclusive access to the first that waits, once all others wait too.
func (r *roster) promote() {
	if len(r.waiting) > 0 && len(r.waiting) == len(r.byName) {
		r.exclusive, r.waiting = r.waiting[0], r.waiting[1:]
		nap.Wake(r.exclusive.ready)
	}
}

// Enrol attaches a producer, which must be finished in the end. It reports whether Enter will have to wait for others to leave.
func (l *Log) Enrol(ctx context.Context, claim Claim) (_ *Producer, waits bool, _ error) {
	p, err := l.NewProducer(claim.Name)
	if err != nil {
		return nil, false, err
	}
	claim.Name, p.claim = p.name, &claim
	if err := l.checkQuota(ctx); err != nil {
		return nil, false, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.Err(); err != nil {
		return nil, false, err
	}
	if err := l.seat(p); err != nil {
		return nil, false, err
	}
	return p, claim.Access != Shared && l.roster.exclusive != p, nil
}

// seat puts a producer on the roster and finishes those that it displaces, or says why not. It needs mu.
func (l *Log) seat(p *Producer) error {
	r, claim := &l.roster, p.claim
	refuse := func(kind error, format string, args ...any) error {
		return fault.Wrap(fault.Refused, l.describe(fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))))
	}
	epoch := l.latest.ProducerEpoch(l.partition)
	if claim.Access != Shared && claim.Epoch != nil && *claim.Epoch < max(epoch, r.oldestEpoch) {
		return refuse(ErrFenced, "another has had exclusive access since: create it anew")
	}
	switch {
	case claim.Access != Fencing && r.byName[claim.Name] != nil:
		return refuse(ErrBusy, "the name %q is in use: close that one, or choose another name", claim.Name)
	case claim.Access == Shared && (r.exclusive != nil || len(r.waiting) > 0):
		return refuse(ErrBusy, "it has exclusive access, or waits for it: close that one first")
	case claim.Access == Exclusive && len(r.byName) > 0:
		return refuse(ErrFenced, "the topic has other producers: close them, or wait for exclusive access")
	case claim.Access == Fencing:
		if claim.Epoch == nil {
			r.oldestEpoch = epoch + 1
		}
		r.waiting = nil
		for _, other := range r.byName {
			other.finish(refuse(ErrFenced, "producer %q has taken exclusive access", claim.Name))
		}
	}
	r.add(p)
	return nil
}

// excludes returns an error while another than p has exclusive access, which binds only this cluster's producers,
// or if p has no claim to its origin. It needs mu.
func (l *Log) excludes(p *Producer) error {
	if p.sender != nil {
		if err := l.origins.admit(p.sender.Origin, p.sender.ancestors); err != nil {
			return l.describe(err)
		}
		return nil
	}
	if holder := l.roster.exclusive; holder != nil && holder != p {
		return fault.Wrap(fault.Refused, l.describe(fmt.Errorf("%w: producer %q has exclusive access: close that one first", ErrBusy, holder.name)))
	}
	return nil
}

// Standing says where an enrolled producer stands once it may send.
type Standing struct {
	// Epoch is that of its exclusive access, or nil.
	Epoch *int64
	// LastSequence is the mark that its sends are judged by while deduplication is on, or -1. It is
	// told also while that is off, or it would count from 0 again, and lose messages once it is turned on.
	LastSequence int64
}

// Enter waits until an enrolled producer may send. Call it once, before Append and Receipts.
func (p *Producer) Enter(ctx context.Context) (Standing, error) {
	l, entered := p.log, Standing{}
	// A predecessor of its name, though finished, may be in the middle of an append.
	if err := l.turn.Acquire(ctx, 1); err != nil {
		return entered, err
	}
	l.turn.Release(1)
	for {
		l.mu.Lock()
		// What a predecessor has in flight may yet be stored, or not.
		last, settled := l.marks.last(p.name)
		var change <-chan struct{}
		if !settled {
			change = l.changed.Next()
		}
		err, inTurn, topic := cmp.Or(p.finished, l.Err()), p.claim.Access == Shared || l.roster.exclusive == p, l.latest
		l.mu.Unlock()
		if err != nil {
			return entered, err
		}
		if inTurn && settled {
			if entered.LastSequence = last; p.claim.Access == Shared {
				return entered, nil
			}
			epoch, err := p.epoch(ctx, topic)
			entered.Epoch = &epoch
			return entered, err
		}
		select {
		case <-p.ready:
		case <-change:
		case <-l.Done():
		case <-ctx.Done():
			return entered, ctx.Err()
		}
	}
}

// epoch keeps the epoch of a producer that comes back, and makes a new one durable for any other.
func (p *Producer) epoch(ctx context.Context, topic registry.Topic) (int64, error) {
	l := p.log
	if had := p.claim.Epoch; had != nil && *had == topic.ProducerEpoch(l.partition) {
		return *had, nil
	}
	topic, err := l.env.Registry.RaiseProducerEpoch(ctx, topic, l.partition)
	if err == nil {
		l.Observe(topic)
	}
	return topic.ProducerEpoch(l.partition), err
}
