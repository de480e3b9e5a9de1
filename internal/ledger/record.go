package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

// MaxEntries is the most entries in a ledger.
const MaxEntries = 1 << 20

// Ledger is a ledger's record in etcd, as it was at one revision.
type Ledger struct {
	ID        int64
	Owner     Owner
	State     wire.LedgerRecord_State
	Quorum    quorum.Quorum
	Fragments quorum.Fragments
	// Last is the last entry of a closed ledger, or -1 if it is empty.
	Last     int64
	Revision etcd.Revision

	incoming []string
	barred   []string
	writer   uint64
}

// Owner is the partition that a ledger belongs to.
type Owner struct {
	TopicUID  string
	Partition int
}

// Closed reports whether the ledger's entries are final.
func (l Ledger) Closed() bool { return l.State == wire.LedgerRecord_STATE_CLOSED }

// Bookies returns the bookies that the ledger names, sorted.
func (l Ledger) Bookies() []string { return seated(l.Fragments...) }

// seated returns the bookies that have a seat in any of the fragments, sorted.
func seated(fragments ...quorum.Fragment) []string {
	var all []string
	for _, f := range fragments {
		all = append(all, f.Ensemble...)
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(b string) bool { return b == quorum.Vacant })
}

// Get reads a ledger's record. It returns ErrGone if there is none.
func (c *Client) Get(ctx context.Context, id int64) (Ledger, error) {
	var rec wire.LedgerRecord
	stored, err := c.meta.Get(ctx, wire.LedgerKey(id), &rec)
	if errors.Is(err, etcd.ErrNotFound) {
		return Ledger{}, fmt.Errorf("ledger %d: %w", id, ErrGone)
	}
	if err != nil {
		return Ledger{}, err
	}
	return decode(id, stored.Revision, &rec)
}

// Delete adds to a transaction the deletion of a closed ledger. Bookies then collect its entries.
func Delete(txn etcd.Txn, id int64) etcd.Txn { return txn.Delete(wire.LedgerKey(id)) }

// save writes l over the revision that it was read at, together with txn, and returns it with its new revision.
func (c *Client) save(ctx context.Context, txn etcd.Txn, l Ledger) (Ledger, error) {
	key := wire.LedgerKey(l.ID)
	var err error
	l.Revision, err = c.meta.Commit(ctx, txn.If(key, l.Revision).Put(key, l.encode()))
	return l, err
}

func (l Ledger) encode() *wire.LedgerRecord {
	rec := &wire.LedgerRecord{
		State: l.State, EnsembleSize: int32(l.Quorum.E), WriteQuorum: int32(l.Quorum.W), AckQuorum: int32(l.Quorum.A),
		LastEntry: l.Last, TopicUid: l.Owner.TopicUID, Partition: int32(l.Owner.Partition),
		Incoming: l.incoming, Barred: l.barred, Writer: l.writer,
	}
	for _, f := range l.Fragments {
		rec.Fragments = append(rec.Fragments, &wire.Fragment{FirstEntry: f.First, Ensemble: f.Ensemble})
	}
	return rec
}

func decode(id int64, at etcd.Revision, rec *wire.LedgerRecord) (Ledger, error) {
	l := Ledger{
		ID: id, Owner: Owner{TopicUID: rec.GetTopicUid(), Partition: int(rec.GetPartition())}, State: rec.GetState(),
		Quorum: quorum.Quorum{E: int(rec.GetEnsembleSize()), W: int(rec.GetWriteQuorum()), A: int(rec.GetAckQuorum())},
		Last:   rec.GetLastEntry(), Revision: at, incoming: rec.GetIncoming(), barred: rec.GetBarred(), writer: rec.GetWriter(),
	}
	sound := l.Quorum.Check() == nil && len(rec.GetFragments()) > 0
	for i, f := range rec.GetFragments() {
		inOrder := i == 0 && f.GetFirstEntry() == 0 || i > 0 && f.GetFirstEntry() > l.Fragments[i-1].First
		sound = sound && inOrder && len(f.GetEnsemble()) >= l.Quorum.W
		l.Fragments = append(l.Fragments, quorum.Fragment{First: f.GetFirstEntry(), Ensemble: f.GetEnsemble()})
	}
	if !sound {
		return Ledger{}, fmt.Errorf("the record of ledger %d in etcd is damaged: %v", id, rec)
	}
	return l, nil
}
