package registry

import (
	"cmp"
	"math"
	"time"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// MaxLedgerBytes closes a ledger, whatever the policy, while it still fits in one upload to any store.
const MaxLedgerBytes = 4 << 30

// Settings is a topic's effective policy, ready for use: no limit is the largest value of its type.
type Settings struct {
	// Err says that a policy is damaged. There is then no quorum, no store and no limit, so nothing is deleted.
	Err error

	Quorum      quorum.Quorum
	RollEntries int64
	RollBytes   int64
	RollAge     time.Duration

	// Store is empty if there is none to offload to.
	Store string
	// A closed ledger is offloaded once either of these is reached.
	OffloadAfterAge   time.Duration
	OffloadAfterBytes int64
	KeepLocal         time.Duration
	OffloadRate       int64 // bytes a second

	RetentionTime  time.Duration
	RetentionBytes int64
	TTL            time.Duration
	BacklogQuota   int64
	BacklogAction  varvev1.BacklogAction

	// Deduplication is for producers that do not always have it. It is on while the policy cannot be read.
	Deduplication bool

	// ReplicateTo has the remotes that the topic is replicated to, unless Err is set.
	ReplicateTo map[string]Replication

	sources  []source
	outdated [3]<-chan struct{}
}

type source struct {
	key string
	at  etcd.Revision
}

// Settings returns a topic's settings as this broker last saw them.
func (r *Registry) Settings(t Topic) *Settings {
	stores, tenants, policies := r.stores.View(), r.tenants.View(), r.policies.View()
	layers, err := r.layersIn(policies, t.scope())
	p := cmp.Or(layers.GetEffective(), &varvev1.Policy{})
	s := &Settings{
		Err:    err,
		Quorum: quorumOf(p), RollAge: age(p.RollAgeMillis),
		RollEntries: min(limit(p.RollEntries), ledger.MaxEntries), RollBytes: min(limit(p.RollBytes), MaxLedgerBytes),
		Store: p.GetOffloadStore(), OffloadAfterAge: age(p.OffloadAfterAgeMillis), OffloadAfterBytes: limit(p.OffloadAfterBytes),
		KeepLocal: age(p.KeepLocalMillis), OffloadRate: limit(p.OffloadBytesPerSecond),
		RetentionTime: age(p.RetentionMillis), RetentionBytes: limit(p.RetentionBytes), TTL: age(p.TtlMillis),
		BacklogQuota: limit(p.BacklogQuotaBytes), BacklogAction: p.GetBacklogAction(), Deduplication: p.GetDeduplication() || err != nil,
		outdated: [3]<-chan struct{}{stores.Outdated(), tenants.Outdated(), policies.Outdated()},
		sources:  []source{{key: tenantKey(t.Name.Namespace.Tenant), at: tenants.Records[t.Name.Namespace.Tenant].Revision}},
	}
	if p.OffloadAfterAgeMillis == nil && p.OffloadAfterBytes == nil {
		s.OffloadAfterAge = 0
	}
	if t.Attachment == nil {
		s.ReplicateTo = r.replicationOf(p, t.Name.Namespace.Tenant, tenants.Records[t.Name.Namespace.Tenant].Value)
	}
	for _, key := range t.scope().keys() {
		s.sources = append(s.sources, source{key: wire.PolicyPrefix + key, at: policies.Records[key].Revision})
	}
	return s
}

// Outdated reports whether a policy, a tenant or a store, of any topic, has changed since.
func (s *Settings) Outdated() bool {
	select {
	case <-s.outdated[0]:
	case <-s.outdated[1]:
	case <-s.outdated[2]:
	default:
		return false
	}
	return true
}

// Guard adds the condition that the policies and the tenant behind the settings are unchanged.
// What is deleted under it is not deleted under a stale policy.
func (s *Settings) Guard(txn etcd.Txn) etcd.Txn {
	for _, src := range s.sources {
		txn = txn.If(src.key, src.at)
	}
	return txn
}

func limit(v *int64) int64 {
	if v == nil || *v == unlimited {
		return math.MaxInt64
	}
	return *v
}

func age(millis *int64) time.Duration {
	if ms := limit(millis); ms < math.MaxInt64/int64(time.Millisecond) {
		return time.Duration(ms) * time.Millisecond
	}
	return math.MaxInt64
}
