package segment

import (
	"sort"
	"unsafe"

	"github.com/varve/varve/internal/entry"
)

// Extent is what the index says of one block.
type Extent struct {
	Offset   int64 // in the object
	Position int64 // bytes of the entries before the block
	First    int64 // id of its first entry
	LastTime int64

	Stored, Bytes, Entries int32
	sum                    uint32
	codec                  byte
}

// End returns the position after the block's last entry.
func (e Extent) End() int64 { return e.Position + int64(e.Bytes) }

// Index is all of a segment but its blocks. It is immutable.
type Index struct {
	Footer
	Blocks []Extent
}

// TailSize returns how many bytes from a segment's end ParseIndex needs, given at least its trailer.
func TailSize(tail []byte) (int64, error) {
	t, err := parseTrailer(tail)
	return int64(t.indexLen + t.footerLen + trailerSize), err
}

// ParseIndex parses the tail of a segment of the given size. It does not keep tail.
func ParseIndex(tail []byte, size int64) (*Index, error) {
	t, err := parseTrailer(tail)
	if err != nil {
		return nil, err
	}
	length := t.indexLen + t.footerLen + trailerSize
	if length > len(tail) {
		return nil, damaged("index and footer need %d bytes, and %d are there", length, len(tail))
	}
	b := tail[len(tail)-length : len(tail)-trailerSize]
	if checksum(b) != t.sum {
		return nil, damaged("wrong checksum of index and footer")
	}
	x := &Index{Blocks: make([]Extent, t.indexLen/recordSize)}
	if err := x.parse(b[t.indexLen:]); err != nil {
		return nil, err
	}
	e := Extent{LastTime: x.FirstTime}
	for i := range x.Blocks {
		before := e.LastTime
		if !e.parse(b[i*recordSize:]) || e.LastTime < before {
			return nil, damaged("impossible index record of block %d", i)
		}
		x.Blocks[i] = e
		e.Offset += int64(e.Stored)
		e.Position += int64(e.Bytes)
		e.First += int64(e.Entries)
	}
	if e.Offset != size-int64(length) || e.Position != x.Bytes || e.First != x.Entries || e.LastTime != x.LastTime {
		return nil, damaged("the index does not add up to the footer and the object's size")
	}
	return x, nil
}

// parse reads an index record, and says whether a writer can have made it.
func (e *Extent) parse(b []byte) bool {
	e.Stored, e.Bytes, e.Entries = int32(be.Uint32(b)), int32(be.Uint32(b[4:])), int32(be.Uint32(b[8:]))
	e.sum, e.LastTime, e.codec = be.Uint32(b[12:]), int64(be.Uint64(b[16:])), b[24]
	if e.Entries < 1 || e.Entries > e.Bytes/entry.HeaderSize || e.Bytes > entry.MaxSize {
		return false
	}
	// The first frame saves more than the framing of all the others costs.
	return e.codec == codecNone && e.Stored == e.Bytes || e.codec == codecZstd && 0 < e.Stored && e.Stored < e.Bytes
}

// Memory returns the bytes that the index occupies.
func (x *Index) Memory() int64 {
	return int64(len(x.Blocks))*int64(unsafe.Sizeof(Extent{})) + int64(len(x.Topic)+len(x.Origins)) + 256
}

// ByEntry returns the block that holds an entry, or len(x.Blocks) past the end.
func (x *Index) ByEntry(id int64) int {
	return sort.Search(len(x.Blocks), func(i int) bool { return x.Blocks[i].First+int64(x.Blocks[i].Entries) > id })
}

// ByPosition returns the block that holds a position, or len(x.Blocks) past the end.
func (x *Index) ByPosition(position int64) int {
	return sort.Search(len(x.Blocks), func(i int) bool { return x.Blocks[i].End() > position })
}

// ByTime returns the first block with an entry at or after a time, or len(x.Blocks) if none has.
func (x *Index) ByTime(unixNano int64) int {
	return sort.Search(len(x.Blocks), func(i int) bool { return x.Blocks[i].LastTime >= unixNano })
}
