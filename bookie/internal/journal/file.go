package journal

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/varve/varve/internal/disk"
)

const (
	// A small write into a block that the file does not have yet would make its sync wait for
	// the file system's own journal. So one such write in many brings zeros for the next ones.
	// For a large write that wait matters less than writing everything twice.
	smallWrite = 32 << 10
	fillAhead  = 256 << 10

	initialSize = 8 << 10
)

var zeros [fillAhead]byte

// slot is a file, used by one generation after another.
type slot struct {
	path   string
	header fileHeader // generation 0 if it has no valid one
	size   atomic.Int64
	filled int // blocks up to here are known to exist
	// retired says that the file is to be removed, never overwritten: it may be an entry log by another
	// name. That goes for all that an earlier process left, which may have died handing one over.
	retired bool
}

// writer writes one generation. It belongs to whoever leads the journal at the time.
type writer struct {
	*slot
	file     disk.File
	fullSize int // what a generation takes at most, unless it is one huge entry
	offset   int
	synced   int
	dirty    bool
	scratch  [Headroom]byte
}

// begin durably starts a generation in the writer's slot, which it makes at least size long.
func (w *writer) begin(size int) error {
	w.offset, w.synced = HeaderSize, HeaderSize
	b := w.header.encode()
	if w.size.Load() < initialSize {
		b = append(b, zeros[:initialSize-len(b)]...)
		w.size.Store(initialSize)
	}
	w.filled = max(w.filled, initialSize)
	if _, err := w.file.WriteAt(b, 0); err != nil {
		return err
	}
	if size > int(w.size.Load()) {
		return w.lengthen(size)
	}
	return w.file.SyncData()
}

// write stamps and writes adjacent records.
func (w *writer) write(records []byte) error {
	if err := w.prepare(len(records)); err != nil {
		return err
	}
	for at := 0; at < len(records); {
		length := binary.BigEndian.Uint32(records[at+Headroom+8:]) // from the entry's header
		w.header.stamp(records[at:], length, w.offset+at, w.synced)
		at += Headroom + int(length)
	}
	_, err := w.file.WriteAt(records, int64(w.offset))
	w.offset += len(records)
	w.filled = max(w.filled, w.offset)
	w.dirty = true
	return err
}

// prepare readies the file for n more bytes and the seal or end after them.
func (w *writer) prepare(n int) error {
	end, size := w.offset+n+Headroom, int(w.size.Load())
	grown := size
	if end > size {
		grown = max(end, min(2*end, w.fullSize))
	}
	if n <= smallWrite && end > w.filled {
		filled := max(end, min(2*end, w.filled+fillAhead, w.fullSize))
		if _, err := w.file.WriteAt(zeros[:filled-w.filled], int64(w.filled)); err != nil {
			return err
		}
		w.filled, grown = filled, max(grown, filled)
	}
	if grown == size {
		return nil
	}
	return w.lengthen(grown)
}

func (w *writer) lengthen(size int) error {
	if _, err := w.file.WriteAt(zeros[:1], int64(size-1)); err != nil {
		return err
	}
	w.size.Store(int64(size))
	return w.file.SyncData()
}

// mark writes a seal or an end.
func (w *writer) mark(length uint32) error {
	w.header.stamp(w.scratch[:], length, w.offset, w.synced)
	_, err := w.file.WriteAt(w.scratch[:], int64(w.offset))
	w.dirty = true
	return err
}

func (w *writer) sync() error {
	if !w.dirty {
		return nil
	}
	if err := w.file.SyncData(); err != nil {
		return err
	}
	w.synced, w.dirty = w.offset, false
	return nil
}
