package partition

import (
	"cmp"
	"maps"
	"slices"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/geo"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

// maxOrigins bounds the encoded marks of a partition, which each of its ledgers records. That is about 400 of them.
const maxOrigins = 32 << 10

// origins are the marks of other clusters' topics: for each, by uid, the origin of its last entry here. They never expire.
//
// They are a function of the entries. Each snapshot has them, and so does each closed ledger, in its record and in its
// segment: wherever a restore finds the history to end, it finds the marks of just that history. They are guarded by mu.
type origins struct {
	durable marksByUID
	framed  marksByUID // with the entries in flight
	moved   nap.Change // of framed
}

// marksByUID holds origins that are never changed.
type marksByUID map[string]*wire.Origin

func (m *marksByUID) record(origin *wire.Origin) {
	if origin == nil {
		return
	}
	if *m == nil {
		*m = marksByUID{}
	}
	(*m)[origin.GetTopicUid()] = origin
}

// encode returns nil if there are none.
func (m marksByUID) encode() *wire.Origins {
	if len(m) == 0 {
		return nil
	}
	return &wire.Origins{Marks: slices.SortedFunc(maps.Values(m), func(a, b *wire.Origin) int { return cmp.Compare(a.GetTopicUid(), b.GetTopicUid()) })}
}

// restore takes in the origin, if any, of an entry that is stored.
func (o *origins) restore(origin *wire.Origin) {
	o.durable.record(origin)
	o.framed.record(origin)
}

// begin notes the origin, if any, of an entry that is on its way to the bookies.
func (o *origins) begin(origin *wire.Origin) {
	if o.framed.record(origin); origin != nil {
		o.moved.Announce()
	}
}

// has reports whether what ends at a place of a topic is stored or in flight.
func (o *origins) has(uid string, end *wire.Place) bool {
	return !geo.Decode(o.framed[uid].GetEnd()).Before(geo.Decode(end))
}

// admit returns an error unless a topic's mark can be moved by a cluster, which has taken over some others.
// A trial restore has the same topics as its source, with higher ledger ids, and would make the source's messages pass for duplicates.
func (o *origins) admit(from *wire.Origin, ancestors []string) error {
	switch mark := o.framed[from.GetTopicUid()]; {
	case mark == nil && o.framed.encode().SizeVT()+from.SizeVT() > maxOrigins:
		return fault.New(fault.Refused, "it has had messages from %d topics of other clusters, and has no room to remember another: delete it here, to have it filled anew", len(o.framed))
	case mark != nil && mark.GetClusterId() != from.GetClusterId() && !slices.Contains(ancestors, mark.GetClusterId()):
		return fault.New(fault.Refused, "it gets that topic's messages from cluster %s, and takes them only from that one or its heir by `varve offload restore --take-over`", mark.GetClusterId())
	}
	return nil
}
