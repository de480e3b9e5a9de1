// Package journal makes entries durable in the order of their arrival.
//
// The journal is a sequence of generations, each in one file. Once a checkpoint has passed a
// generation, its file is overwritten by a later one under the same name: a sync that changes
// no metadata is much the fastest. The exception is a file that was handed over, to live on as
// an entry log. Integers are little-endian. A file starts with a header that is laid out alike in every version,
//
//	 0  u32  CRC32C of the rest of this header
//	 4  4    "VJNL"
//	 8  u32  version
//	12  u32  salt, random
//	16  u64  generation
//	24  u32  CRC32C of the bookie's id
//	28  u32  zero
//
// and goes on with records:
//
//	 0  u32  CRC32C of the rest of this header, starting from the salt XOR the record's offset
//	 4  u32  length of the entry; 0 in a seal; 2^32-1 in an end
//	 8  u64  generation
//	16  u32  offset up to which the file was synced before this record was written
//	20  u32  the entry's own checksum
//	24       the entry
//
// The salt keeps leftovers, and payloads that look like records, from being taken for records.
// A seal only vouches for what precedes it, and the next record overwrites it. An end says that
// the next generation exists. A file is lengthened, durably, before a record would reach its end.
//
// So a bad record is a torn write unless a later one says that it had been synced, and
// a missing generation or a file cut short is always damage.
package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/formats"
)

const (
	// Headroom is the size of a record's header.
	Headroom = 24
	// HeaderSize is the offset of a file's first record.
	HeaderSize = 32

	magic   = "VJNL"
	version = 1

	sealLength = 0
	endLength  = math.MaxUint32
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errBadHeader = errors.New("no valid journal header")
)

// Generation numbers the journal's files in the order of their use, from 1.
type Generation uint64

type fileHeader struct {
	generation Generation
	salt       uint32
	owner      uint32
}

func (h fileHeader) encode() []byte {
	b := make([]byte, HeaderSize)
	copy(b[4:], magic)
	le.PutUint32(b[8:], version)
	le.PutUint32(b[12:], h.salt)
	le.PutUint64(b[16:], uint64(h.generation))
	le.PutUint32(b[24:], h.owner)
	le.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	return b
}

func decodeFileHeader(b []byte) (fileHeader, error) {
	if len(b) < HeaderSize || string(b[4:8]) != magic || le.Uint32(b) != crc32.Checksum(b[4:HeaderSize], castagnoli) {
		return fileHeader{}, errBadHeader
	}
	if err := formats.Check("the journal", le.Uint32(b[8:]), version); err != nil {
		return fileHeader{}, err
	}
	return fileHeader{salt: le.Uint32(b[12:]), generation: Generation(le.Uint64(b[16:])), owner: le.Uint32(b[24:])}, nil
}

// stamp fills in the header of the record that starts b and will be written at offset.
func (h fileHeader) stamp(b []byte, length uint32, offset, synced int) {
	le.PutUint32(b[4:], length)
	le.PutUint64(b[8:], uint64(h.generation))
	le.PutUint32(b[16:], uint32(synced))
	le.PutUint32(b[20:], 0)
	if length != sealLength && length != endLength {
		copy(b[20:24], b[Headroom:])
	}
	le.PutUint32(b, h.recordChecksum(b, offset))
}

func (h fileHeader) recordChecksum(b []byte, offset int) uint32 {
	return crc32.Update(h.salt^uint32(offset), castagnoli, b[4:Headroom])
}

// contents is what a file holds of its generation.
type contents struct {
	entries []entry.Entry
	offsets []int64 // of each entry
	ended   bool
	cut     bool  // the file ends where a record should be
	lostAt  int   // if not 0, the offset of a bad record that had been synced
	newer   error // about an entry that is whole, but not for this version to read
}

// parse finds every valid record in a whole file, also those after a bad one.
func (h fileHeader) parse(file []byte) contents {
	var c contents
	firstBad, synced := 0, 0
	tag := le.AppendUint64(nil, uint64(h.generation))
	for offset := HeaderSize; !c.ended; {
		b := file[offset:]
		if len(b) < Headroom {
			c.cut = c.cut || firstBad == 0
			break
		}
		if le.Uint64(b[8:]) == uint64(h.generation) && le.Uint32(b) == h.recordChecksum(b, offset) {
			synced = max(synced, int(le.Uint32(b[16:])))
			switch length := int64(le.Uint32(b[4:])); {
			case length == endLength:
				c.ended = true
				continue
			case length > int64(len(b)-Headroom):
				c.cut = true
			default:
				e, err := entry.Parse(b[Headroom : Headroom+length])
				if errors.Is(err, formats.ErrNewer) {
					c.newer = err
					return c
				}
				if err == nil && bytes.Equal(e[:4], b[20:24]) {
					c.entries, c.offsets = append(c.entries, e), append(c.offsets, int64(offset+Headroom))
					offset += Headroom + len(e)
					continue
				}
			}
		}
		if firstBad == 0 {
			firstBad = offset
		}
		skip := bytes.Index(b[9:], tag)
		if skip < 0 {
			break
		}
		offset += skip + 1
	}
	if firstBad != 0 && synced > firstBad {
		c.lostAt = firstBad
	}
	return c
}
