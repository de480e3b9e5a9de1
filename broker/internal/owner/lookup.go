package owner

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/wire"
)

// Owners returns the address of each partition's owner, from memory. A partition
// that has none is answered with the broker that is to take it.
func (t *Table) Owners(topic registry.Topic) ([]string, error) {
	if t.ctx.Err() != nil {
		return nil, errStopping
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	owners := make([]string, topic.Partitions)
	for p := range owners {
		owners[p] = t.ownerOf(slotKey{topic.UID, p})
	}
	return owners, nil
}

// Owner is Owners for one partition.
func (t *Table) Owner(topic registry.Topic, p int) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ownerOf(slotKey{topic.UID, p})
}

// PulsarURL returns where Pulsar's clients reach the broker that Owner names.
func (t *Table) PulsarURL(topic registry.Topic, p int) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	address := t.ownerOf(slotKey{topic.UID, p})
	url, known := t.pulsarURL, address == t.address
	for _, m := range t.members {
		if !known && m.address == address {
			url, known = m.pulsarURL, true
		}
	}
	switch {
	case !known:
		return "", fault.New(fault.Unavailable, "partition %d of %s is changing its owner: try again", p, topic.Name)
	case url == "":
		return "", fault.New(fault.Refused, "partition %d of %s is with broker %s, whose --pulsar-listen is off: turn it on at every broker", p, topic.Name, address)
	}
	return url, nil
}

// Tenure returns a context that ends with the lease of the broker at an address, or nil if none is known there.
func (t *Table) Tenure(address string) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.members {
		if m.address == address {
			return m.ctx
		}
	}
	return nil
}

// SomeBrokers returns the addresses of up to n brokers that are not leaving, from memory.
func (t *Table) SomeBrokers(n int) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	addresses := make([]string, min(n, len(t.takers)))
	first := 0
	if len(t.takers) > n {
		first = rand.IntN(len(t.takers))
	}
	for i := range addresses {
		addresses[i] = t.takers[(first+i)%len(t.takers)].address
	}
	return addresses
}

// Brokers returns the running brokers as etcd has them, by address.
func (t *Table) Brokers(ctx context.Context) ([]*wire.BrokerRecord, error) {
	byAddress := map[string]*wire.BrokerRecord{} // one that has restarted may have two leases
	for stored, err := range t.env.Meta.Scan(ctx, wire.BrokerLeasePrefix, "") {
		rec := &wire.BrokerRecord{}
		if err == nil {
			err = stored.Decode(rec)
		}
		if err != nil {
			return nil, err
		}
		if other := byAddress[rec.GetAddress()]; other == nil || other.GetLeaving() {
			byAddress[rec.GetAddress()] = rec
		}
	}
	return slices.SortedFunc(maps.Values(byAddress), func(a, b *wire.BrokerRecord) int { return cmp.Compare(a.GetAddress(), b.GetAddress()) }), nil
}
