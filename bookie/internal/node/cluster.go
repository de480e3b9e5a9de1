package node

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/varve/varve/bookie/internal/store"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

// cluster is what etcd says of itself.
type cluster struct {
	id         string // empty if it has no record
	secret     string
	lastLedger int64
}

func (n *Node) readCluster(ctx context.Context) (cluster, error) {
	var record wire.ClusterRecord
	var counter wire.LedgerCounter
	if _, err := n.cfg.Meta.Get(ctx, wire.ClusterKey, &record); err != nil && !errors.Is(err, etcd.ErrNotFound) {
		return cluster{}, err
	}
	if _, err := n.cfg.Meta.Get(ctx, wire.LedgerCounterKey, &counter); err != nil && !errors.Is(err, etcd.ErrNotFound) {
		return cluster{}, err
	}
	return cluster{id: record.GetId(), secret: record.GetSecret(), lastLedger: counter.GetLast()}, nil
}

func (n *Node) awaitCluster(ctx context.Context) (c cluster, err error) {
	err = etcd.Retry(ctx, n.cfg.Logger, func() (err error) {
		c, err = n.readCluster(ctx)
		return err
	})
	return c, err
}

// checkCluster fails if etcd cannot be the one that knows our ledgers, so that its silence about
// one would not mean that it was deleted. highest is a ledger held since before etcd was read, or 0.
func (n *Node) checkCluster(c cluster, highest int64) error {
	switch {
	case c.id != "" && c.id != n.cfg.ClusterID:
		return fmt.Errorf("etcd belongs to another cluster (%s, not %s): point --meta at this bookie's own etcd", c.id, n.cfg.ClusterID)
	case c.id == "" && highest > 0:
		return fmt.Errorf("etcd has no record of cluster %s, whose ledgers this bookie holds: "+
			"point --meta at that cluster's etcd, or restore its data", n.cfg.ClusterID)
	case highest > c.lastLedger:
		return fmt.Errorf("this bookie holds ledger %d, but etcd has issued ids only up to %d, so etcd was rolled back: "+
			"restore its latest data, or empty %s to join as a new bookie", highest, c.lastLedger, n.cfg.Dir)
	}
	return nil
}

// announce registers the bookie, and keeps its lease's record current from then on.
func (n *Node) announce(ctx context.Context) (err error) {
	record := &wire.BookieRecord{Address: n.cfg.Advertise, Rack: n.cfg.Rack}
	if _, err := n.cfg.Meta.Commit(ctx, etcd.Txn{}.Put(wire.BookiePrefix+n.id, record)); err != nil {
		return err
	}
	epoch := rand.Uint64()>>1 + 1
	lease := func(s store.Status) *wire.BookieLease {
		return &wire.BookieLease{
			Address: n.cfg.Advertise, Rack: n.cfg.Rack, Tls: n.peering.TLS != nil,
			ReadOnly: s.ReadOnly, UsedBytes: s.Used, FreeBytes: s.Free, HoldingsEpoch: epoch + s.Damages,
		}
	}
	told := n.store.Status()
	if n.presence, err = n.cfg.Meta.Announce(ctx, wire.BookieLeasePrefix+n.id, lease(told), n.cfg.Lease, nil); err != nil {
		return err
	}
	n.background.Go(func() {
		for failed := false; n.rest(n.pace.Report, n.store.Changed()); {
			if now := n.store.Status(); failed || isNews(told, now) {
				told, failed = now, n.presence.Update(n.ctx, lease(now)) != nil
				// A run of damage makes one change now and one later, not one for each entry.
				n.rest(n.pace.Report/8, nil)
			}
		}
	})
	return nil
}

// isNews overlooks small changes in size, such as others make to a shared disk all the time.
func isNews(told, now store.Status) bool {
	differ := func(a, b int64) bool { return max(a-b, b-a) > max(a, b)/50+(16<<10) }
	return told.ReadOnly != now.ReadOnly || told.Damages != now.Damages || differ(told.Used, now.Used) || differ(told.Free, now.Free)
}
