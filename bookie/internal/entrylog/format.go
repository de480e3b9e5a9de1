// Package entrylog keeps entries in append-only files, named by number from 1. A file is
//
//	 0  4    "VLOG"
//	 4  u32  version, big-endian
//	 8  u32  CRC32C of the above
//	12       entries, back to back
//
// or else it is a file that the journal has handed over, in the journal's format.
// Entries carry their own ids, lengths and checksums, so the index can be rebuilt from the files.
package entrylog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"syscall"

	"github.com/varve/varve/bookie/internal/journal"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/formats"
)

const (
	// HeaderSize is the offset of a file's first entry.
	HeaderSize = 12

	magic   = "VLOG"
	version = 1

	scanWindow = 1 << 20
)

// ID names an entry log. No log has id 0.
type ID uint64

func header(version uint32) []byte {
	b := binary.BigEndian.AppendUint32([]byte(magic), version)
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
}

// checkVersion lets a damaged header pass, since each entry is checked by itself.
func checkVersion(file io.ReaderAt) error {
	var b [HeaderSize]byte
	n, _ := file.ReadAt(b[:], 0)
	if v := binary.BigEndian.Uint32(b[4:]); slices.Equal(b[:n], header(v)) {
		return formats.Check("the entry log", v, version)
	}
	return journal.CheckVersion(file)
}

// scan passes on the valid entries between two offsets. It steps over a damaged entry by its
// length, and gives up where that leads nowhere: searching on could mistake a payload for an entry.
func scan(file io.ReaderAt, from, to int64, each func(offset int64, e entry.Entry) error) error {
	var window []byte
	start := from
	view := func(offset int64, n int) ([]byte, error) {
		if offset+int64(n) > start+int64(len(window)) {
			size := int(min(int64(max(n, scanWindow)), to-offset))
			window, start = slices.Grow(window[:0], size)[:size], offset
			if got, err := file.ReadAt(window, offset); errors.Is(err, syscall.EIO) {
				clear(window[got:])
			} else if got < size {
				return nil, err
			}
		}
		return window[offset-start:][:n], nil
	}
	for offset := from; offset+entry.HeaderSize <= to; {
		b, err := view(offset, entry.HeaderSize)
		if err != nil {
			return err
		}
		size, bad := entry.Size(b)
		if bad != nil || offset+int64(size) > to {
			break
		}
		if b, err = view(offset, size); err != nil {
			return err
		}
		if e, bad := entry.Parse(b); errors.Is(bad, formats.ErrNewer) {
			return bad
		} else if bad == nil {
			if err := each(offset, e); err != nil {
				return err
			}
		}
		offset += int64(size)
	}
	return nil
}
