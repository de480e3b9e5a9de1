// Package index finds entries in the entry logs, and holds the checkpoint. It is a Pebble
// database. Numbers in keys are big-endian u64, and numbers in values are unsigned varints.
//
//	key                  value
//	'b'                  1: says that something has been committed
//	'c' COMMIT           checkpoint: first journal generation needed, doubt watermark
//	'f' LOG              size of the entry log, bytes of it that the index points to
//	'l' LEDGER           highest last add confirmed among its entries, plus 1
//	'p' LEDGER PAGE      runs of the entries from PAGE×256 to PAGE×256+255
//	'r' LOG LEDGER PAGE  nothing: says that the page points, or once pointed, into the log
//
// A run is entries that lie back to back in one log, with ascending ids:
//
//	log, offset, count, and for each entry: ids skipped since the last one in the page, size
//
// Log 0 holds the entries that are known to be damaged.
//
// Each commit deletes the checkpoint of the one before. So if Pebble silently loses
// some commits and keeps later ones, two checkpoints show, or no 'b'.
package index

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/varve/varve/bookie/internal/entrylog"
	"github.com/varve/varve/internal/entry"
)

const (
	pageSize = 256

	begunTag      = 'b'
	checkpointTag = 'c'
	logTag        = 'f'
	ledgerTag     = 'l'
	pageTag       = 'p'
	referenceTag  = 'r'
)

// ErrDamaged is wrapped by every error that says the index must be rebuilt.
var ErrDamaged = errors.New("the index is damaged")

// Location says where an entry is.
type Location struct {
	ID     int64
	Log    entrylog.ID
	Offset int64
	Size   int
}

// Damaged reports whether the entry was held once, and its bytes are lost.
func (l Location) Damaged() bool { return l.Log == 0 }

// Follows reports whether the entry starts where another ends.
func (l Location) Follows(other Location) bool {
	return l.Log == other.Log && l.Offset == other.Offset+int64(other.Size)
}

func key(tag byte, numbers ...int64) []byte {
	b := append(make([]byte, 0, 1+3*8), tag)
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	return b
}

// after returns the least key above all of ours that start with prefix.
func after(prefix []byte) []byte { return append(prefix[:len(prefix):len(prefix)], 0xff) }

func decodeKey(b []byte, numbers ...*int64) error {
	if len(b) != 1+8*len(numbers) {
		return fmt.Errorf("%w: key %x", ErrDamaged, b)
	}
	for i, n := range numbers {
		*n = int64(binary.BigEndian.Uint64(b[1+8*i:]))
	}
	return nil
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}

func takeNumbers(b []byte, numbers ...*int64) (rest []byte, err error) {
	for _, n := range numbers {
		u, size := binary.Uvarint(b)
		if size <= 0 || u > math.MaxInt64 {
			return nil, fmt.Errorf("%w: a value holds a bad number", ErrDamaged)
		}
		*n, b = int64(u), b[size:]
	}
	return b, nil
}

func encodePage(b []byte, locs []Location) []byte {
	next := int64(0)
	for len(locs) > 0 {
		n := 1
		for n < len(locs) && locs[n].Follows(locs[n-1]) {
			n++
		}
		b = appendNumbers(b, int64(locs[0].Log), locs[0].Offset, int64(n))
		for _, l := range locs[:n] {
			b = appendNumbers(b, l.ID%pageSize-next, int64(l.Size))
			next = l.ID%pageSize + 1
		}
		locs = locs[n:]
	}
	return b
}

func decodePage(locs []Location, page int64, b []byte) (_ []Location, err error) {
	for next := int64(0); len(b) > 0; {
		var log, offset, count int64
		if b, err = takeNumbers(b, &log, &offset, &count); err != nil {
			return nil, err
		}
		for range count {
			var skipped, size int64
			if b, err = takeNumbers(b, &skipped, &size); err != nil {
				return nil, err
			}
			if skipped >= pageSize-next || size > entry.MaxSize || offset > math.MaxInt64-size || log != 0 && size < entry.HeaderSize {
				return nil, fmt.Errorf("%w: page %d holds an impossible run", ErrDamaged, page)
			}
			locs = append(locs, Location{ID: page*pageSize + next + skipped, Log: entrylog.ID(log), Offset: offset, Size: int(size)})
			next += skipped + 1
			offset += size
		}
	}
	return locs, nil
}
