package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// strayEntries is how many of a ledger's entries are looked for where none should be.
const strayEntries = 4096

// audit compares etcd's records with what the bookies and the store hold. It goes past the proxies and the brokers.
type audit struct {
	*Cluster
	etcd    etcd.Snapshot
	bookies map[string]wire.BookieServiceClient // those that run, by id
	ledgers map[int64]*wire.LedgerRecord
}

// Audit returns an error unless every closed ledger has all its copies, and nothing is kept that the given topics, which are all there are, do not need.
func (c *Cluster) Audit(ctx context.Context, topics []string) error {
	var addrs []string
	for _, m := range c.metas {
		addrs = append(addrs, m.settings.MetaListen)
	}
	store, err := etcd.Dial(addrs)
	if err != nil {
		return err
	}
	defer store.Close()
	a := &audit{Cluster: c, bookies: map[string]wire.BookieServiceClient{}, ledgers: map[int64]*wire.LedgerRecord{}}
	if a.etcd, err = store.Now(ctx); err != nil {
		return err
	}
	var cluster wire.ClusterRecord
	if _, err := a.etcd.Get(ctx, wire.ClusterKey, &cluster); err != nil {
		return err
	}
	for rec, err := range a.etcd.Scan(ctx, wire.BookieLeasePrefix) {
		var lease wire.BookieLease
		if err != nil || rec.Decode(&lease) != nil {
			return fmt.Errorf("cannot list the bookies: %w", err)
		}
		conn, err := mesh.Peering{Secret: cluster.GetSecret()}.Dial(inner(lease.GetAddress()))
		if err != nil {
			return err
		}
		defer conn.Close()
		a.bookies[strings.TrimPrefix(rec.Key, wire.BookieLeasePrefix)] = wire.NewBookieServiceClient(conn)
	}
	if err := a.checkRecords(ctx, len(topics) == 0); err != nil {
		return err
	}
	if err := a.checkBookies(ctx); err != nil {
		return err
	}
	return a.checkTopics(ctx, topics)
}

// checkRecords looks for work that is left undone, and for ledgers that no partition has.
func (a *audit) checkRecords(ctx context.Context, empty bool) error {
	unwanted := []string{wire.RepairPrefix, wire.GarbagePrefix, wire.FencingPrefix, wire.DeletionPrefix}
	if empty {
		unwanted = append(unwanted, wire.LedgerPrefix, wire.SpanPrefix, wire.StatePrefix, wire.TrimPrefix, wire.CheckpointPrefix, wire.OwnerPrefix,
			wire.TopicPrefix, wire.PolicyPrefix+"topic/")
	}
	used := map[int64]bool{}
	for rec, err := range a.etcd.Scan(ctx, "") {
		id, _ := wire.LastNumber(rec.Key) // for the keys that have one
		switch under := func(prefix string) bool { return strings.HasPrefix(rec.Key, prefix) }; {
		case err != nil:
		case slices.ContainsFunc(unwanted, under):
			err = fmt.Errorf("etcd still has %s", rec.Key)
		case under(wire.LedgerPrefix):
			a.ledgers[id] = &wire.LedgerRecord{}
			err = rec.Decode(a.ledgers[id])
		case under(wire.SpanPrefix):
			var span wire.SpanRecord
			if err = rec.Decode(&span); !span.GetOffBookies() {
				used[id] = true
			}
		case under(wire.StatePrefix):
			var state wire.StateRecord
			if err = rec.Decode(&state); state.GetLedger() != 0 {
				used[state.GetLedger()] = true
			}
		}
		if err != nil {
			return err
		}
	}
	for id := range used {
		if a.ledgers[id] == nil {
			return fmt.Errorf("a partition needs ledger %d, which has no record", id)
		}
	}
	for id, l := range a.ledgers {
		if !used[id] || l.GetState() == wire.LedgerRecord_STATE_IN_RECOVERY {
			return fmt.Errorf("ledger %d is orphaned, or left in recovery: %v", id, l)
		}
	}
	return nil
}

func (a *audit) checkBookies(ctx context.Context) error {
	var counter wire.LedgerCounter
	_, err := a.etcd.Get(ctx, wire.LedgerCounterKey, &counter)
	closed := func(id int64) bool { return a.ledgers[id].GetState() == wire.LedgerRecord_STATE_CLOSED }
	for id := int64(1); id <= counter.GetLast() && err == nil; id++ {
		if a.ledgers[id] == nil || closed(id) {
			err = a.checkStrays(ctx, id)
		}
	}
	for id := range a.ledgers {
		if err == nil && closed(id) {
			err = a.checkCopies(ctx, id)
		}
	}
	return err
}

// checkStrays looks for a ledger on the bookies that its record, if there is one, does not name.
func (a *audit) checkStrays(ctx context.Context, id int64) error {
	for bookie, client := range a.bookies {
		if slices.ContainsFunc(a.ledgers[id].GetFragments(), func(f *wire.Fragment) bool { return slices.Contains(f.GetEnsemble(), bookie) }) {
			continue
		}
		resp, err := client.Inventory(ctx, &wire.InventoryRequest{Bookie: bookie, Ledger: id, Last: strayEntries})
		if err != nil {
			return fmt.Errorf("bookie %s has no inventory of ledger %d: %w", bookie, id, err)
		}
		if slices.ContainsFunc(resp.GetHeld(), func(b byte) bool { return b != 0 }) {
			return fmt.Errorf("bookie %s still holds ledger %d, which does not name it", bookie, id)
		}
	}
	return nil
}

// checkCopies reads every copy, since an inventory knows only of the damage that has been found.
func (a *audit) checkCopies(ctx context.Context, id int64) error {
	l := a.ledgers[id]
	copies := make([]int32, l.GetLastEntry()+1)
	for bookie, client := range a.bookies {
		for next := int64(0); next <= l.GetLastEntry(); {
			resp, err := client.Read(ctx, &wire.ReadRequest{Bookie: bookie, Ledger: id, First: next, Last: l.GetLastEntry(), MaxBytes: 1 << 20})
			if err != nil {
				return fmt.Errorf("bookie %s cannot read ledger %d: %w", bookie, id, err)
			}
			for _, b := range resp.GetEntries() {
				if e, err := entry.Parse(b); err == nil && e.Ledger() == id && writesTo(l, e.ID(), bookie) {
					copies[e.ID()]++
				}
			}
			next = resp.GetThrough() + 1
		}
	}
	if short := slices.IndexFunc(copies, func(n int32) bool { return n < l.GetWriteQuorum() }); short >= 0 {
		return fmt.Errorf("entry %d of ledger %d has %d copies: %v", short, id, copies[short], l)
	}
	return nil
}

// writesTo reports whether a bookie is among those where readers look for an entry.
func writesTo(l *wire.LedgerRecord, id int64, bookie string) bool {
	var ensemble []string
	for _, f := range l.GetFragments() {
		if f.GetFirstEntry() <= id {
			ensemble = f.GetEnsemble()
		}
	}
	seat, size := int64(slices.Index(ensemble, bookie)), int64(len(ensemble))
	return seat >= 0 && (seat-id%size+size)%size < int64(l.GetWriteQuorum())
}

// checkTopics holds the brokers' own account against the store.
func (a *audit) checkTopics(ctx context.Context, topics []string) error {
	status, err := a.Admin.GetClusterStatus(ctx, &varvev1.GetClusterStatusRequest{})
	if err != nil {
		return err
	}
	if n := status.GetUnderReplicated(); n > 0 {
		return fmt.Errorf("%d ledgers are under-replicated", n)
	}
	objects, err := a.Store.objects()
	if err != nil {
		return err
	}
	var needed []string
	for _, topic := range topics {
		for resp, err := range a.Admin.ListLedgers(ctx, &varvev1.ListLedgersRequest{Topic: topic}) {
			if err != nil {
				return err
			}
			for _, l := range resp.GetLedgers() {
				needed = append(needed, l.GetObject())
			}
		}
	}
	for rec, err := range a.etcd.Scan(ctx, wire.SpanPrefix) {
		var span wire.SpanRecord
		if err != nil || rec.Decode(&span) != nil {
			return fmt.Errorf("cannot list the manifests: %w", err)
		}
		needed = append(needed, span.GetSegment().GetName())
	}
	for _, object := range objects {
		if _, name, _ := strings.Cut(object, "/"); !slices.Contains(needed, name) && !strings.HasSuffix(name, ".cat") {
			return fmt.Errorf("the store has the orphan %s", object)
		}
	}
	return nil
}
