package index

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/varve/varve/bookie/internal/entrylog"
)

// Change is a set of edits that become durable and visible together.
// Edits are fastest in order of ledger and id.
type Change struct {
	// Checkpoint starts as the current one, and may be set.
	Checkpoint Checkpoint

	x     *Index
	batch *pebble.Batch
	logs  map[entrylog.ID]*Usage // nil for one that is dropped

	// The page being edited, if editing.
	editing      bool
	ledger, page int64
	locs         []Location
	lac          int64
	referred     []entrylog.ID
	encoded      []byte
}

// Update commits the edits that edit makes, unless it fails.
func (x *Index) Update(edit func(*Change) error) error {
	if err := x.failure.Load(); err != nil {
		return *err
	}
	c := &Change{Checkpoint: x.Checkpoint(), x: x, batch: x.db.NewIndexedBatch(), logs: map[entrylog.ID]*Usage{}}
	err := edit(c)
	if err == nil {
		err = c.commit()
	}
	if x.failure.Load() == nil {
		_ = c.batch.Close()
	}
	return err
}

// Put records where an entry is, in place of any other copy. lac is what the entry carries, or -1.
func (c *Change) Put(ledger int64, l Location, lac int64) error {
	i, found, err := c.find(ledger, l.ID)
	if err != nil {
		return err
	}
	if found {
		c.addLive(c.locs[i], -1)
		c.locs[i] = l
	} else {
		c.locs = slices.Insert(c.locs, i, l)
	}
	c.addLive(l, +1)
	c.lac = max(c.lac, lac)
	if !l.Damaged() && !slices.Contains(c.referred, l.Log) {
		c.referred = append(c.referred, l.Log)
	}
	return nil
}

// MarkDamaged records that the bytes at a location are lost, and reports whether the entry was still there.
func (c *Change) MarkDamaged(ledger int64, l Location) (bool, error) {
	i, found, err := c.find(ledger, l.ID)
	if err != nil || !found || c.locs[i] != l {
		return false, err
	}
	return true, c.Put(ledger, Location{ID: l.ID}, -1)
}

// DropLedger forgets a ledger's entries.
func (c *Change) DropLedger(ledger int64) error {
	if err := c.closePage(); err != nil {
		return err
	}
	err := c.x.pages(c.batch, ledger, 0, math.MaxInt64/pageSize, func(k []byte, locs []Location) (bool, error) {
		for _, l := range locs {
			c.addLive(l, -1)
		}
		return true, c.batch.Delete(k, nil)
	})
	return errors.Join(err, c.batch.Delete(key(ledgerTag, ledger), nil))
}

// SetLogSize records that a log exists, and how much of it has been indexed.
func (c *Change) SetLogSize(log entrylog.ID, size int64) { c.usage(log).Size = size }

// DropLog forgets a log in which nothing is live.
func (c *Change) DropLog(log entrylog.ID) error {
	c.logs[log] = nil
	prefix := key(referenceTag, int64(log))
	return c.batch.DeleteRange(prefix, after(prefix), nil)
}

func (c *Change) usage(log entrylog.ID) *Usage {
	if c.logs[log] == nil {
		u := c.x.logs[log] // only a Change writes to that map
		c.logs[log] = &u
	}
	return c.logs[log]
}

func (c *Change) addLive(l Location, sign int64) {
	if !l.Damaged() {
		c.usage(l.Log).Live += sign * int64(l.Size)
	}
}

// find opens an entry's page, and returns its place there.
func (c *Change) find(ledger, id int64) (i int, found bool, err error) {
	if !c.editing || ledger != c.ledger || id/pageSize != c.page {
		if err := c.closePage(); err != nil {
			return 0, false, err
		}
		if c.locs, err = c.x.page(c.batch, c.locs[:0], ledger, id/pageSize); err != nil {
			return 0, false, err
		}
		c.editing, c.ledger, c.page, c.lac, c.referred = true, ledger, id/pageSize, -1, c.referred[:0]
	}
	i, found = slices.BinarySearchFunc(c.locs, id, func(l Location, id int64) int { return cmp.Compare(l.ID, id) })
	return i, found, nil
}

func (c *Change) closePage() error {
	wasEditing := c.editing
	if c.editing = false; !wasEditing || len(c.locs) == 0 {
		return nil
	}
	var next int64
	known, err := c.x.get(c.batch, key(ledgerTag, c.ledger), &next)
	if err == nil && (!known || c.lac >= next) {
		err = c.batch.Set(key(ledgerTag, c.ledger), appendNumbers(nil, c.lac+1), nil)
	}
	for _, log := range c.referred {
		err = errors.Join(err, c.batch.Set(key(referenceTag, int64(log), c.ledger, c.page), nil, nil))
	}
	c.encoded = encodePage(c.encoded[:0], c.locs)
	return errors.Join(err, c.batch.Set(key(pageTag, c.ledger, c.page), c.encoded, nil))
}

func (c *Change) commit() error {
	x, err := c.x, c.closePage()
	for id, u := range c.logs {
		if u == nil {
			err = errors.Join(err, c.batch.Delete(key(logTag, int64(id)), nil))
		} else {
			err = errors.Join(err, c.batch.Set(key(logTag, int64(id)), appendNumbers(nil, u.Size, u.Live), nil))
		}
	}
	if x.commits == 0 {
		err = errors.Join(err, c.batch.Set(key(begunTag), appendNumbers(nil, 1), nil))
	}
	err = errors.Join(err,
		c.batch.Delete(key(checkpointTag, x.commits), nil),
		c.batch.Set(key(checkpointTag, x.commits+1), appendNumbers(nil, int64(c.Checkpoint.Journal), c.Checkpoint.Doubt), nil))
	if err != nil {
		return err
	}
	c.apply()
	if err := x.failure.Load(); err != nil {
		return *err
	}
	x.commits++
	x.mu.Lock()
	defer x.mu.Unlock()
	x.checkpoint = c.Checkpoint
	for id, u := range c.logs {
		x.logBytes -= x.logs[id].Size
		if u == nil {
			delete(x.logs, id)
		} else {
			x.logs[id] = *u
			x.logBytes += u.Size
		}
	}
	return nil
}

// apply leaves its outcome in the index's failure, since Pebble has three ways to report
// that it could not write its log: an error, a call to Fatalf, and a panic.
func (c *Change) apply() {
	defer func() {
		if r := recover(); r != nil {
			c.x.wedged = true
			c.x.fail(fmt.Errorf("%v", r))
		}
	}()
	if err := c.batch.Commit(pebble.Sync); err != nil {
		c.x.fail(err)
	}
}
