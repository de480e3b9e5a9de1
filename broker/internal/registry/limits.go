package registry

import (
	"context"
	"math"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// limitFields are the fields of a Policy that limit a namespace as a whole.
var limitFields = []struct {
	name protoreflect.Name
	flag string
}{{"max_topics", "max-topics"}, {"publish_bytes_per_second", "publish-rate"}, {"cold_read_bytes_per_second", "cold-read-rate"}}

// touchedLimit returns the flag of the first limit that a change of policy sets or unsets, or "".
func touchedLimit(set *varvev1.Policy, unset []string) string {
	m := set.ProtoReflect()
	for _, f := range limitFields {
		if m.Has(m.Descriptor().Fields().ByName(f.name)) || slices.Contains(unset, string(f.name)) {
			return f.flag
		}
	}
	return ""
}

// TouchesLimits reports whether a change of policy sets or unsets one of a namespace's limits.
func TouchesLimits(set *varvev1.Policy, unset []string) bool { return touchedLimit(set, unset) != "" }

// checkLimitScope keeps a namespace's limits out of a topic's policy.
func checkLimitScope(s Scope, set *varvev1.Policy, unset []string) error {
	if flag := touchedLimit(set, unset); flag != "" && s.topic.UID != "" {
		return fault.New(fault.Invalid, "%s limits a whole namespace, and not one topic: give %s as the scope, or --default for every namespace", flag, s.namespace)
	}
	return nil
}

// Limits are a namespace's. No limit is math.MaxInt64.
type Limits struct {
	Topics                    int64
	PublishRate, ColdReadRate int64 // bytes a second
}

// LimitsView holds the limits of all namespaces at one moment.
type LimitsView struct {
	registry *Registry
	policies *etcd.View[*varvev1.Policy]
}

// Limits returns the limits as this broker last saw them.
func (r *Registry) Limits() *LimitsView { return &LimitsView{registry: r, policies: r.policies.View()} }

// Outdated returns a channel that is closed once a policy has changed.
func (v *LimitsView) Outdated() <-chan struct{} { return v.policies.Outdated() }

// Of fails if a policy that applies to the namespace is damaged.
func (v *LimitsView) Of(ns names.Namespace) (Limits, error) {
	layers, err := v.registry.layersIn(v.policies, Scope{namespace: ns})
	if err != nil {
		return Limits{}, err
	}
	p := layers.GetEffective()
	return Limits{Topics: limit(p.MaxTopics), PublishRate: limit(p.PublishBytesPerSecond), ColdReadRate: limit(p.ColdReadBytesPerSecond)}, nil
}

// guardRoom adds the conditions under which one more topic keeps its namespace within max-topics.
func (r *Registry) guardRoom(ctx context.Context, txn etcd.Txn, name names.Topic) (etcd.Txn, error) {
	scope, view := Scope{namespace: name.Namespace}, r.Limits()
	limits, err := view.Of(name.Namespace)
	if err != nil || limits.Topics != math.MaxInt64 { // nobody is refused under a stale policy
		if err := r.sync(ctx, scope); err != nil {
			return txn, err
		}
		view = r.Limits()
		if limits, err = view.Of(name.Namespace); err != nil {
			return txn, err
		}
	}
	for _, key := range scope.keys() {
		txn = txn.If(wire.PolicyPrefix+key, view.policies.Records[key].Revision)
	}
	if limits.Topics == math.MaxInt64 {
		return txn, nil
	}
	prefix := wire.TopicPrefix + name.Namespace.String() + "/"
	count, asOf, err := r.meta.Count(ctx, prefix)
	if err != nil {
		return txn, err
	}
	if count >= limits.Topics {
		if _, err := r.Topic(ctx, name); fault.KindOf(err) != fault.NotFound {
			return txn, errTaken(name, err)
		}
		return txn, fault.New(fault.Exhausted, "cannot create topic %s, since namespace %s has reached its limit of %d topics: "+
			"delete a topic, or have a superuser raise --max-topics with `varve policy set %[2]s`", name, name.Namespace, limits.Topics)
	}
	// Under a limit each creation takes a revision of its own. So while all topics are older than
	// asOf+room, fewer than room have come since the count, and rivals conflict only near the limit.
	room := min(limits.Topics-count, math.MaxInt32)
	return txn.IfAllCreatedBefore(prefix, asOf+etcd.Revision(room)), nil
}

// errTaken returns the error for creating a topic whose record was read with err, which is not that it is missing.
func errTaken(name names.Topic, err error) error {
	if err == nil || fault.KindOf(err) == fault.DataLoss {
		return fault.New(fault.Exists, "topic %s exists already: use it, or choose another name", name)
	}
	return err
}
