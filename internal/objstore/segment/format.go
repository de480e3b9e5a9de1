// Package segment encodes and decodes the object that holds one closed ledger. It does
// no I/O of its own.
//
// Integers are big-endian, checksums are CRC32C, and every byte is under one.
//
//	blocks   whole entries back to back, as they are or as one or more zstd frames
//	index    one record a block, in order
//	   0  u32  stored length
//	   4  u32  length of the entries
//	   8  u32  number of entries
//	  12  u32  checksum of the stored bytes
//	  16  i64  latest broker time in this block or before it
//	  24  u8   codec: 0 none, 1 zstd
//	footer
//	   0  i64  ledger
//	   8  i64  the non-empty ledger before it, or 0
//	  16  i64  entries
//	  24  i64  messages
//	  32  i64  bytes of the entries
//	  40  i64  messages before it in the partition
//	  48  i64  bytes before it in the partition
//	  56  i64  broker time of the first entry
//	  64  i64  latest broker time
//	  72  u32  partition
//	  76       cluster, topic, topic uid, attempt and origins, each a u16 length and the bytes
//	trailer  the same in every version, so that a newer segment is not taken for a damaged one
//	   0  u32  length of the index
//	   4  u32  length of the footer
//	   8  u32  checksum of index and footer
//	  12  u32  version
//	  16  u32  checksum of the 16 bytes before
//	  20       "VARVESEG"
package segment

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/varve/varve/internal/formats"
)

const (
	// BlockSize is the most bytes of entries in a block, unless it has only one entry.
	BlockSize = 256 << 10

	// maxBlocks bounds the index, which writer and reader hold whole. Any two
	// neighbours exceed BlockSize, so a ledger of 8 GiB always fits.
	maxBlocks = 1 << 16

	version     = 1
	magic       = "VARVESEG"
	recordSize  = 25
	footerFixed = 76
	maxFooter   = 64 << 10
	trailerSize = 28

	codecNone = 0
	codecZstd = 1
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	be         = binary.BigEndian
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", formats.ErrDamaged, fmt.Sprintf(format, args...))
}

// Identity says which ledger a segment holds, and who wrote it.
type Identity struct {
	Cluster, Topic, TopicUID string
	Partition                int
	Ledger, PreviousLedger   int64
	Attempt                  string
	Origins                  string
}

// Footer describes a whole segment.
type Footer struct {
	Identity
	Entries, Messages, Bytes    int64
	MessagesBefore, BytesBefore int64
	FirstTime, LastTime         int64
}

func (f *Footer) numbers() []*int64 {
	return []*int64{
		&f.Ledger, &f.PreviousLedger, &f.Entries, &f.Messages, &f.Bytes,
		&f.MessagesBefore, &f.BytesBefore, &f.FirstTime, &f.LastTime,
	}
}

func (f *Footer) texts() []*string {
	return []*string{&f.Cluster, &f.Topic, &f.TopicUID, &f.Attempt, &f.Origins}
}

func (f *Footer) append(b []byte) []byte {
	for _, n := range f.numbers() {
		b = be.AppendUint64(b, uint64(*n))
	}
	b = be.AppendUint32(b, uint32(f.Partition))
	for _, s := range f.texts() {
		b = append(be.AppendUint16(b, uint16(len(*s))), *s...)
	}
	return b
}

func (f *Footer) parse(b []byte) error {
	if len(b) < footerFixed {
		return damaged("the footer has only %d bytes", len(b))
	}
	for _, n := range f.numbers() {
		*n, b = int64(be.Uint64(b)), b[8:]
	}
	f.Partition, b = int(be.Uint32(b)), b[4:]
	for _, s := range f.texts() {
		if len(b) < 2 || len(b) < 2+int(be.Uint16(b)) {
			return damaged("the footer ends inside a name")
		}
		end := 2 + int(be.Uint16(b))
		*s, b = string(b[2:end]), b[end:]
	}
	if len(b) > 0 {
		return damaged("%d bytes follow the footer", len(b))
	}
	return nil
}

type trailer struct {
	indexLen, footerLen int
	sum                 uint32
}

func (t trailer) append(b []byte) []byte {
	b = be.AppendUint32(b, uint32(t.indexLen))
	b = be.AppendUint32(b, uint32(t.footerLen))
	b = be.AppendUint32(b, t.sum)
	b = be.AppendUint32(b, version)
	b = be.AppendUint32(b, checksum(b[len(b)-16:]))
	return append(b, magic...)
}

// parseTrailer parses the trailer at the end of tail.
func parseTrailer(tail []byte) (trailer, error) {
	if len(tail) < trailerSize || string(tail[len(tail)-len(magic):]) != magic {
		return trailer{}, damaged("it does not end as a segment does")
	}
	b := tail[len(tail)-trailerSize:]
	if be.Uint32(b[16:]) != checksum(b[:16]) {
		return trailer{}, damaged("wrong checksum of the trailer")
	}
	if err := formats.Check("it", be.Uint32(b[12:]), version); err != nil {
		return trailer{}, err
	}
	indexLen, footerLen := be.Uint32(b), be.Uint32(b[4:])
	if indexLen == 0 || indexLen%recordSize != 0 || indexLen > maxBlocks*recordSize || footerLen > maxFooter {
		return trailer{}, damaged("impossible lengths of index and footer, %d and %d", indexLen, footerLen)
	}
	return trailer{indexLen: int(indexLen), footerLen: int(footerLen), sum: be.Uint32(b[8:])}, nil
}
