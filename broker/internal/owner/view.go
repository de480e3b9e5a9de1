package owner

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varve/varve/broker/internal/owner/balance"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

// view is the brokers' and the owners' records as the watches last showed them. Either may be a moment ahead of the other.
type view struct {
	members   map[string]*member // by key
	takers    []*member          // those that are not leaving, by address
	regrouped time.Time          // when takers last changed

	holders    map[slotKey]holder
	counts     map[etcd.LeaseID]int
	former     map[slotKey]string // the last owner of each partition that has lost it, for a lease's length
	orphanedAt time.Time          // when the last one did
	changed    nap.Change         // of holders or takers
}

// member is a broker under one lease.
type member struct {
	address string
	lease   etcd.LeaseID
	leaving bool
	traffic int64

	pulsarURL string

	ctx    context.Context // ends with the lease
	depart context.CancelFunc

	// promised has the traffic of each slot that this broker is handing it, which its records may not show yet.
	promised map[*slot]int64
	// sluggishAt is when it last failed to claim in time what it was handed.
	sluggishAt time.Time
}

// holder is an ownership record.
type holder struct {
	address  string
	lease    etcd.LeaseID
	revision etcd.Revision
}

func newView() view {
	return view{
		members: map[string]*member{}, holders: map[slotKey]holder{}, counts: map[etcd.LeaseID]int{},
		former: map[slotKey]string{},
	}
}

func (t *Table) follow(ctx context.Context) error {
	for prefix, apply := range map[string]func([]etcd.Change, etcd.Revision){
		wire.BrokerLeasePrefix: t.brokersChanged, wire.OwnerPrefix: t.ownersChanged,
	} {
		f, err := t.env.Meta.Follow(ctx, prefix, apply)
		if err != nil {
			return err
		}
		t.followers = append(t.followers, f)
	}
	return nil
}

func (t *Table) brokersChanged(changes []etcd.Change, _ etcd.Revision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range changes {
		var rec wire.BrokerRecord
		gone := c.Deleted || c.Decode(&rec) != nil
		m := t.members[c.Key]
		if m != nil && (gone || m.lease != c.Lease) {
			m.depart()
			delete(t.members, c.Key)
			m = nil
		}
		if gone {
			continue
		}
		if m == nil {
			m = t.join(rec.GetAddress(), c.Lease)
			t.members[c.Key] = m
		}
		m.leaving, m.traffic, m.pulsarURL = rec.GetLeaving(), rec.GetTraffic(), rec.GetPulsarUrl()
	}
	takers := slices.DeleteFunc(slices.Collect(maps.Values(t.members)), func(m *member) bool { return m.leaving })
	slices.SortFunc(takers, func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(a.lease, b.lease))
	})
	if !slices.Equal(takers, t.takers) {
		t.takers, t.regrouped = takers, time.Now()
		t.changed.Announce()
		t.wantSurvey()
	}
}

func (t *Table) join(address string, lease etcd.LeaseID) *member {
	m := &member{address: address, lease: lease, promised: map[*slot]int64{}}
	m.ctx, m.depart = context.WithCancel(t.ctx)
	if address != t.address {
		t.running.Go(func() { t.watchOver(m) })
	}
	return m
}

func (t *Table) ownersChanged(changes []etcd.Change, _ etcd.Revision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.changed.Announce()
	for _, c := range changes {
		key, ok := parseKey(c.Key)
		if !ok {
			continue
		}
		old, held := t.holders[key]
		if held {
			delete(t.holders, key)
			if t.counts[old.lease]--; t.counts[old.lease] == 0 {
				delete(t.counts, old.lease)
			}
		}
		var rec wire.OwnerRecord
		if c.Deleted || c.Decode(&rec) != nil {
			if held {
				t.former[key], t.orphanedAt = old.address, time.Now()
			}
			t.wantSurvey()
			continue
		}
		t.holders[key] = holder{address: rec.GetAddress(), lease: c.Lease, revision: c.Revision}
		t.counts[c.Lease]++
		delete(t.former, key)
		if s := t.slots[key]; rec.GetAddress() != t.address && s != nil && s.busy == nil && s.claimed < c.Revision {
			t.drop(s, s.belongsTo(rec.GetAddress()))
		} else if rec.GetAddress() == t.address && rec.GetFromLease() != 0 {
			t.want(key)
		}
	}
}

func (k slotKey) record() string { return wire.PartitionKey(wire.OwnerPrefix, k.uid, k.partition) }

func parseKey(record string) (slotKey, bool) {
	uid, number, _ := strings.Cut(strings.TrimPrefix(record, wire.OwnerPrefix), "/")
	p, err := strconv.Atoi(number)
	return slotKey{uid, p}, err == nil
}

// ownerOf returns the address of a partition's owner, or of the broker that is to take it. It needs mu.
func (t *Table) ownerOf(key slotKey) string {
	if h, held := t.holders[key]; held {
		return h.address
	}
	// An owner that only lost its lease gets its partitions back, so an outage of etcd moves nothing.
	if address, ok := t.former[key]; ok && (t.shaken() || slices.ContainsFunc(t.takers, func(m *member) bool { return m.address == address })) {
		return address
	}
	if len(t.takers) == 0 {
		return t.address
	}
	return t.takers[balance.Home(key.uid, key.partition, len(t.takers))].address
}
