package index

import (
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/varve/varve/bookie/internal/entrylog"
)

// Locate passes on the locations of a ledger's entries from first to last, until each returns false.
func (x *Index) Locate(ledger, first, last int64, each func(Location) bool) error {
	return x.pages(x.db, ledger, first/pageSize, last/pageSize, func(_ []byte, locs []Location) (bool, error) {
		for _, l := range locs {
			if l.ID > last || l.ID >= first && !each(l) {
				return false, nil
			}
		}
		return true, nil
	})
}

// LAC returns the highest last add confirmed among a ledger's entries, or -1.
func (x *Index) LAC(ledger int64) (int64, error) {
	var next int64
	_, err := x.get(x.db, key(ledgerTag, ledger), &next)
	return next - 1, err
}

// Ledgers returns the ledgers that have entries, ascending.
func (x *Index) Ledgers() (ledgers []int64, err error) {
	err = x.scan(x.db, key(ledgerTag), after(key(ledgerTag)), func(k, _ []byte) (bool, error) {
		ledgers = append(ledgers, 0)
		return true, decodeKey(k, &ledgers[len(ledgers)-1])
	})
	return ledgers, err
}

// Highest returns the highest ledger that has entries, or 0.
func (x *Index) Highest() (ledger int64, err error) {
	it, err := x.db.NewIter(&pebble.IterOptions{LowerBound: key(ledgerTag), UpperBound: after(key(ledgerTag))})
	if err != nil {
		return 0, x.check(err)
	}
	if it.Last() {
		err = decodeKey(it.Key(), &ledger)
	}
	return ledger, x.check(errors.Join(err, it.Close()))
}

// Cursor is a place among the entries of one log. Its zero value is the start.
type Cursor struct{ Ledger, ID int64 }

// NextInLog returns some entries of one ledger that are in a log, from the cursor on, and moves the
// cursor past them. They are one entry or at most maxBytes. At the end of the log there are none.
func (x *Index) NextInLog(log entrylog.ID, at *Cursor, maxBytes int) (ledger int64, found []Location, err error) {
	from := key(referenceTag, int64(log), at.Ledger, at.ID/pageSize)
	err = x.scan(x.db, from, after(key(referenceTag, int64(log))), func(k, _ []byte) (bool, error) {
		var page int64
		if err := decodeKey(k, new(int64), &ledger, &page); err != nil {
			return false, err
		}
		locs, err := x.page(x.db, nil, ledger, page)
		found = slices.DeleteFunc(locs, func(l Location) bool { return l.Log != log || ledger == at.Ledger && l.ID < at.ID })
		return len(found) == 0, err
	})
	if err != nil || len(found) == 0 {
		return 0, nil, err
	}
	n := 1
	for size := found[0].Size; n < len(found) && size+found[n].Size <= maxBytes; n++ {
		size += found[n].Size
	}
	if *at = (Cursor{Ledger: ledger, ID: found[n-1].ID + 1}); at.ID < 0 {
		*at = Cursor{Ledger: ledger + 1}
	}
	return ledger, found[:n], nil
}

func (x *Index) pages(r pebble.Reader, ledger, first, last int64, each func(key []byte, locs []Location) (bool, error)) error {
	var locs []Location
	return x.scan(r, key(pageTag, ledger, first), after(key(pageTag, ledger, last)), func(k, v []byte) (_ bool, err error) {
		var page int64
		if err := decodeKey(k, new(int64), &page); err != nil {
			return false, err
		}
		if locs, err = decodePage(locs[:0], page, v); err != nil {
			return false, err
		}
		return each(k, locs)
	})
}

// page appends the locations in one page to locs.
func (x *Index) page(r pebble.Reader, locs []Location, ledger, page int64) ([]Location, error) {
	v, closer, err := r.Get(key(pageTag, ledger, page))
	if errors.Is(err, pebble.ErrNotFound) {
		return locs, nil
	} else if err != nil {
		return nil, x.check(err)
	}
	defer closer.Close()
	locs, err = decodePage(locs, page, v)
	return locs, x.check(err)
}

// get reads a value that is one number.
func (x *Index) get(r pebble.Reader, key []byte, number *int64) (found bool, err error) {
	v, closer, err := r.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, x.check(err)
	}
	defer closer.Close()
	_, err = takeNumbers(v, number)
	return true, x.check(err)
}

func (x *Index) scan(r pebble.Reader, from, to []byte, each func(key, value []byte) (more bool, err error)) error {
	it, err := r.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return x.check(err)
	}
	for more := it.First(); more; {
		var v []byte
		if v, err = it.ValueAndErr(); err == nil {
			more, err = each(it.Key(), v)
		}
		more = more && err == nil && it.Next()
	}
	return x.check(errors.Join(err, it.Close()))
}
