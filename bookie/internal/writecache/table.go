// Package writecache holds entries from their arrival until they are in an entry log.
package writecache

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/varve/varve/bookie/internal/offheap"
	"github.com/varve/varve/internal/entry"
)

// What the lists that find an entry take on the heap, with their slack.
const (
	itemCost   = 32
	ledgerCost = 96
)

type item struct {
	id           int64
	offset, size uint32
}

// Table holds entries back to back in order of arrival, each after some headroom, so that
// the journal can write a group straight from it. It is not safe for concurrent use, but
// the entries that it returns stay as they are until Reset or Free.
type Table struct {
	buf      []byte
	headroom int
	used     int
	count    int
	overhead int
	ledgers  map[int64][]item // ascending, each id once
}

// New returns a table that takes up to size bytes of memory, as it fills.
func New(size, headroom int) (*Table, error) {
	buf, err := offheap.Alloc(size)
	if err != nil {
		return nil, err
	}
	return &Table{buf: buf, headroom: headroom, ledgers: map[int64][]item{}}, nil
}

// Size returns the size that the table was made with.
func (t *Table) Size() int { return len(t.buf) }

// Used returns the bytes of the entries and their headroom.
func (t *Table) Used() int { return t.used }

// Count returns how many entries were put.
func (t *Table) Count() int { return t.count }

// Fits reports whether Put has room for an entry.
func (t *Table) Fits(e entry.Entry) bool {
	return t.used+t.overhead+t.headroom+len(e) <= len(t.buf)
}

// Put copies an entry in, in place of any with its id. It returns the copy, headroom first.
func (t *Table) Put(e entry.Entry) (record []byte) {
	record = t.buf[t.used : t.used+t.headroom+len(e)]
	copy(record[t.headroom:], e)
	it := item{id: e.ID(), offset: uint32(t.used + t.headroom), size: uint32(len(e))}
	t.used += len(record)
	t.count++
	t.overhead += itemCost

	items := t.ledgers[e.Ledger()]
	if len(items) == 0 {
		t.overhead += ledgerCost
	}
	if len(items) == 0 || items[len(items)-1].id < it.id {
		items = append(items, it)
	} else if i, found := search(items, it.id); found {
		items[i] = it
	} else {
		items = slices.Insert(items, i, it)
	}
	t.ledgers[e.Ledger()] = items
	return record
}

func search(items []item, id int64) (int, bool) {
	return slices.BinarySearchFunc(items, id, func(it item, id int64) int { return cmp.Compare(it.id, id) })
}

func (t *Table) entry(it item) entry.Entry {
	return entry.Entry(t.buf[it.offset : it.offset+it.size : it.offset+it.size])
}

// Range yields a ledger's entries from first to last, with their ids, ascending.
func (t *Table) Range(ledger, first, last int64) iter.Seq2[int64, entry.Entry] {
	return func(yield func(int64, entry.Entry) bool) {
		items := t.ledgers[ledger]
		i, _ := search(items, first)
		for _, it := range items[i:] {
			if it.id > last || !yield(it.id, t.entry(it)) {
				return
			}
		}
	}
}

// LAC returns the last add confirmed that a ledger's highest entry carries, or -1.
func (t *Table) LAC(ledger int64) int64 {
	items := t.ledgers[ledger]
	if len(items) == 0 {
		return -1
	}
	return t.entry(items[len(items)-1]).LAC()
}

// Sorted yields all entries by ledger, then id, with their offsets in the table.
func (t *Table) Sorted() iter.Seq2[int, entry.Entry] {
	return func(yield func(int, entry.Entry) bool) {
		for _, ledger := range slices.Sorted(maps.Keys(t.ledgers)) {
			for _, it := range t.ledgers[ledger] {
				if !yield(int(it.offset), t.entry(it)) {
					return
				}
			}
		}
	}
}

// Reset empties the table, and keeps its memory.
func (t *Table) Reset() {
	t.used, t.count, t.overhead = 0, 0, 0
	clear(t.ledgers)
}

// Free gives the table's memory back to the system.
func (t *Table) Free() {
	offheap.Free(t.buf)
	t.buf, t.ledgers = nil, nil
}
