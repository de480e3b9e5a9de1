// Package pace holds each namespace to its publish rate and cold-read rate, across all brokers.
//
// A broker spends its share of a limit from memory. Once a second it looks at what each limited namespace
// has wanted, and if that has changed, says so in a record under its lease. Every broker works its share
// out from the others' records. So an idle or steady cluster writes nothing, and while etcd is away
// the shares stay as they were.
package pace

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

const tellEvery = time.Second

// Pacer keeps the rates of the namespaces that a broker serves.
type Pacer struct {
	meta     *etcd.Store
	registry *registry.Registry
	address  string
	room     int64
	demands  *etcd.Mirror[*wire.DemandRecord]    // by address
	applied  atomic.Pointer[registry.LimitsView] // written under mu

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	namespaces map[names.Namespace]*Namespace
}

// Namespace is the rates of one namespace.
type Namespace struct {
	pacer             *Pacer
	name              string
	publish, coldRead *Rate
	users             int // guarded by pacer.mu
}

// Open returns the pacer of the broker at an address. It follows the limits and the other brokers, and tells them nothing until Tell.
// Room is the memory that the waiting producers of each namespace may hold.
func Open(ctx context.Context, meta *etcd.Store, reg *registry.Registry, address string, room int64) (*Pacer, error) {
	demands, err := etcd.NewMirror[*wire.DemandRecord](ctx, meta, wire.DemandPrefix)
	if err != nil {
		return nil, err
	}
	p := &Pacer{meta: meta, registry: reg, address: address, room: room, demands: demands, namespaces: map[names.Namespace]*Namespace{}}
	p.applied.Store(reg.Limits())
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.running.Go(p.follow)
	return p, nil
}

// Close stops the pacer. Its record goes with the lease.
func (p *Pacer) Close() {
	p.stop()
	p.running.Wait()
	p.demands.Close()
}

// Namespace returns a namespace's rates, for use until ctx ends.
func (p *Pacer) Namespace(ctx context.Context, name names.Namespace) *Namespace {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.namespaces[name]
	if n == nil {
		n = &Namespace{pacer: p, name: name.String(), publish: newRate(p.room), coldRead: newRate(unlimited)}
		p.namespaces[name] = n
		p.apply(p.registry.Limits(), name, n)
	}
	n.users++
	context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		n.users--
	})
	return n
}

// Publish returns the rate of what producers store, or nil while there is no limit.
func (n *Namespace) Publish() *Rate { return n.ifLimited(n.publish) }

// ColdRead returns the rate of what clients read from stores, or nil while there is no limit.
func (n *Namespace) ColdRead() *Rate { return n.ifLimited(n.coldRead) }

func (n *Namespace) ifLimited(r *Rate) *Rate {
	if n.pacer.catchUp(); !r.limited() {
		return nil
	}
	return r
}

// catchUp applies a change of policy, so that nobody who comes after it goes by the old one.
func (p *Pacer) catchUp() {
	old := p.applied.Load()
	select {
	case <-old.Outdated():
	default:
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.applied.Load() == old {
		view := p.registry.Limits()
		for name, n := range p.namespaces {
			p.apply(view, name, n)
		}
		p.applied.Store(view)
	}
}

func (p *Pacer) follow() {
	for {
		demands := p.demands.View()
		p.mu.Lock()
		for _, n := range p.namespaces {
			p.divide(n, n.publish.limit.Load(), n.coldRead.limit.Load())
		}
		p.mu.Unlock()
		select {
		case <-demands.Outdated():
		case <-p.applied.Load().Outdated():
			p.catchUp()
		case <-p.ctx.Done():
			return
		}
	}
}

// apply leaves a namespace whose policy is damaged with the limits that it had. It needs mu.
func (p *Pacer) apply(view *registry.LimitsView, name names.Namespace, n *Namespace) {
	if limits, err := view.Of(name); err == nil {
		p.divide(n, limits.PublishRate, limits.ColdReadRate)
	}
}

// divide gives a namespace this broker's shares of its limits. It needs mu.
func (p *Pacer) divide(n *Namespace, publish, coldRead int64) {
	n.publish.set(publish, p.share(publish, n.name, (*wire.DemandRecord).GetPublish))
	n.coldRead.set(coldRead, p.share(coldRead, n.name, (*wire.DemandRecord).GetColdRead))
}

func (p *Pacer) share(limit int64, namespace string, kind func(*wire.DemandRecord) map[string]int64) int64 {
	if limit == unlimited {
		return unlimited
	}
	var others []int64
	for address, rec := range p.demands.View().Records {
		if demand := kind(rec.Value)[namespace]; demand > 0 && address != p.address {
			others = append(others, demand)
		}
	}
	return shareOf(limit, others)
}

// Tell starts keeping the broker's demands under its lease.
func (p *Pacer) Tell(lease func() etcd.LeaseID) {
	p.running.Go(func() {
		for {
			began := time.Now()
			select {
			case <-time.After(tellEvery):
			case <-p.ctx.Done():
				return
			}
			// Going by what etcd holds, a write that failed or went with a lease is made again.
			stored := p.demands.View().Records[p.address]
			told, now := stored.Value, p.measure(stored.Value, time.Since(began))
			switch key := wire.DemandPrefix + p.address; {
			case len(now.GetPublish())+len(now.GetColdRead()) == 0:
				if stored.Revision != etcd.Absent {
					_, _ = p.meta.Commit(p.ctx, etcd.Txn{}.Delete(key))
				}
			case !maps.Equal(now.GetPublish(), told.GetPublish()) || !maps.Equal(now.GetColdRead(), told.GetColdRead()):
				_, _ = p.meta.Commit(p.ctx, etcd.Txn{}.PutLeased(key, now, lease()))
			}
		}
	})
}

// measure returns the demands to tell. It forgets the namespaces that have neither users nor
// debts, and no others, so that unloading a topic is no way round a limit.
func (p *Pacer) measure(told *wire.DemandRecord, elapsed time.Duration) *wire.DemandRecord {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := &wire.DemandRecord{Publish: map[string]int64{}, ColdRead: map[string]int64{}}
	for name, n := range p.namespaces {
		publish, coldRead := n.publish.demand(elapsed), n.coldRead.demand(elapsed)
		if publish > 0 {
			now.Publish[n.name] = restate(told.GetPublish()[n.name], publish)
		}
		if coldRead > 0 {
			now.ColdRead[n.name] = restate(told.GetColdRead()[n.name], coldRead)
		}
		if n.users == 0 && publish == 0 && coldRead == 0 {
			delete(p.namespaces, name)
		}
	}
	return now
}
