package node

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

const (
	// collectBatch ledgers are dropped in one commit.
	collectBatch = 64
	// Each this many ledgers in etcd add one period between surveys, which bounds the load on it.
	ledgersPerPeriod = 20_000
)

// doomed holds the ledgers whose collection is under way. Repair names a bookie in etcd before it
// sends a Copy or an Inventory. So if that arrives before the collection reads etcd, the read
// shows the name; if later, it takes the ledger out of this set, or waits until the drop is over.
type doomed struct {
	mu      sync.Mutex
	ledgers map[int64]struct{}
}

func (d *doomed) add(ledger int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ledgers == nil {
		d.ledgers = map[int64]struct{}{}
	}
	d.ledgers[ledger] = struct{}{}
}

func (d *doomed) spare(ledger int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.ledgers, ledger)
}

// end empties the set, after it has passed it to drop, which may be nil.
func (d *doomed) end(drop func([]int64) error) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if drop != nil && len(d.ledgers) > 0 {
		err = drop(slices.Sorted(maps.Keys(d.ledgers)))
	}
	d.ledgers = nil
	return err
}

func (n *Node) collectForever() {
	failing := false
	for rest := n.pace.Collect; n.rest(rest, nil); {
		garbage, scanned, err := n.survey()
		rest = n.pace.Collect * time.Duration(1+scanned/ledgersPerPeriod)
		for batch := range slices.Chunk(garbage, collectBatch) {
			if err == nil {
				err = n.collect(batch)
			}
		}
		if err != nil && !failing && n.ctx.Err() == nil {
			n.log.Warn("garbage collection must wait", "error", err)
		}
		failing = err != nil
	}
}

// survey returns the ledgers held that look like garbage in one scan of etcd.
// It also removes the records of ledgers that are no longer open.
func (n *Node) survey() (garbage []int64, scanned int, err error) {
	held, err := n.store.Ledgers()
	if err != nil {
		return nil, 0, err
	}
	ids := append(n.ledgers.settled(), held...)
	slices.Sort(ids)
	if ids = slices.Compact(ids); len(ids) == 0 {
		return nil, 0, nil
	}
	var finished []int64
	scanned, err = n.scanLedgers(ids, func(id int64, meta *wire.LedgerRecord) {
		if meta.GetState() != wire.LedgerRecord_STATE_OPEN {
			finished = append(finished, id)
		}
		if _, isHeld := slices.BinarySearch(held, id); isHeld && n.isGarbage(meta) {
			garbage = append(garbage, id)
		}
	})
	if err == nil {
		err = n.verifyCluster()
	}
	if err != nil {
		return nil, 0, err
	}
	for _, id := range finished {
		n.ledgers.remove(id)
	}
	return garbage, scanned, nil
}

// scanLedgers passes on the metadata of each of some ascending ledgers, or nil where there is none.
func (n *Node) scanLedgers(ids []int64, each func(id int64, meta *wire.LedgerRecord)) (scanned int, _ error) {
	for r, err := range n.cfg.Meta.Scan(n.ctx, wire.LedgerPrefix, wire.LedgerKey(ids[0]-1)) {
		if err != nil {
			return 0, err
		}
		id, err := wire.LastNumber(r.Key)
		if err != nil {
			return 0, err
		}
		scanned++
		for ; len(ids) > 0 && ids[0] < id; ids = ids[1:] {
			each(ids[0], nil)
		}
		if len(ids) > 0 && ids[0] == id {
			// A record that cannot be decoded keeps its ledger.
			if meta := new(wire.LedgerRecord); r.Decode(meta) == nil {
				each(id, meta)
			}
			ids = ids[1:]
		}
		if len(ids) == 0 {
			break
		}
	}
	for _, id := range ids {
		each(id, nil)
	}
	return scanned, nil
}

func (n *Node) isGarbage(meta *wire.LedgerRecord) bool {
	return meta == nil ||
		meta.GetState() == wire.LedgerRecord_STATE_CLOSED && !inEnsemble(meta, n.id) && !slices.Contains(meta.GetIncoming(), n.id)
}

// collect drops those of some ledgers that a read of their own confirms to be garbage.
func (n *Node) collect(ledgers []int64) error {
	if err := n.confirm(ledgers); err != nil {
		return errors.Join(err, n.doomed.end(nil))
	}
	return n.doomed.end(func(confirmed []int64) error {
		for _, id := range confirmed {
			n.ledgers.remove(id)
		}
		err := n.store.Drop(confirmed)
		n.log.Debug("collected ledgers", "ledgers", confirmed)
		nap.Wake(n.dropped)
		return err
	})
}

func (n *Node) confirm(ledgers []int64) error {
	for _, id := range ledgers {
		n.doomed.add(id)
		meta := new(wire.LedgerRecord)
		if _, err := n.cfg.Meta.Get(n.ctx, wire.LedgerKey(id), meta); errors.Is(err, etcd.ErrNotFound) {
			meta = nil
		} else if err != nil {
			return err
		}
		if !n.isGarbage(meta) {
			n.doomed.spare(id)
		}
	}
	return n.verifyCluster()
}

// verifyCluster stops the bookie if etcd is not the one that knows its ledgers.
// It comes after the reads that it vouches for.
func (n *Node) verifyCluster() error {
	highest := n.store.Highest()
	c, err := n.readCluster(n.ctx)
	if err != nil {
		return err
	}
	if err = n.checkCluster(c, highest); err != nil {
		n.stop(err)
	}
	return err
}
