// Package entry frames the unit of storage. The broker frames an entry once, and
// the same bytes pass through the cache, the bookies and the store.
//
// Integers are big-endian. The first 12 bytes mean the same in every version.
//
//	 0  u32  CRC32C of all that follows
//	 4  u8   version
//	 5  u8   flags (none defined; readers refuse any)
//	 6  u16  length of meta
//	 8  u32  length of the whole entry
//	12  u32  message count
//	16  i64  ledger
//	24  i64  entry
//	32  i64  last add confirmed when it was framed, or -1
//	40  i64  messages before it in the partition
//	48  i64  bytes of the entries before it in the partition
//	56  i64  broker time, nanoseconds since 1970
//	64       meta (wire.EntryMeta), then the payload
package entry

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/varve/varve/internal/formats"
)

const (
	// HeaderSize is the size of the fixed header.
	HeaderSize = 64
	// MaxMeta is the size of the largest meta section.
	MaxMeta = math.MaxUint16
	// MaxSize is the size of the largest entry under any configuration: the ceiling
	// of the message size limit, and room for all that frames a message.
	MaxSize = highestMessageLimit + 128<<10
	// MaxFrame is the size of the largest message between Varve's own parts: the largest entry, after a few MiB of others.
	MaxFrame = MaxSize + 8<<20

	highestMessageLimit = 16 << 20

	version = 1
)

// ErrCorrupt is wrapped by every error that says bytes are not a valid entry. One for a newer version does not wrap it.
var ErrCorrupt = errors.New("corrupt entry")

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	be         = binary.BigEndian
)

// CheckMessageLimit returns an error unless an entry has room for a message of any size up to limit.
func CheckMessageLimit(limit int64) error {
	if limit < 0 || limit > highestMessageLimit {
		return fmt.Errorf("messages cannot be limited to %d bytes: give --max-message-size at most 16MiB", limit)
	}
	return nil
}

// Header holds the fields that the framer chooses.
type Header struct {
	Ledger, ID     int64
	LAC            int64
	Messages       int
	MessagesBefore int64
	BytesBefore    int64
	Time           int64
}

// Entry is one framed entry. It is immutable, so it may be shared freely. Convert
// bytes to an Entry only if Parse or Next has accepted them since they were last
// on a disk or a socket.
type Entry []byte

// New frames an entry in a new buffer. It panics past MaxMeta or MaxSize.
func New(h Header, meta, payload []byte) Entry {
	size := HeaderSize + len(meta) + len(payload)
	if len(meta) > MaxMeta || size > MaxSize {
		panic(fmt.Sprintf("entry: %d bytes of meta and %d of payload are too many", len(meta), len(payload)))
	}
	var head [HeaderSize]byte
	head[4] = version
	be.PutUint16(head[6:], uint16(len(meta)))
	be.PutUint32(head[8:], uint32(size))
	be.PutUint32(head[12:], uint32(h.Messages))
	be.PutUint64(head[16:], uint64(h.Ledger))
	be.PutUint64(head[24:], uint64(h.ID))
	be.PutUint64(head[32:], uint64(h.LAC))
	be.PutUint64(head[40:], uint64(h.MessagesBefore))
	be.PutUint64(head[48:], uint64(h.BytesBefore))
	be.PutUint64(head[56:], uint64(h.Time))
	// Unlike make, Join does not clear the buffer before filling it.
	b := bytes.Join([][]byte{head[:], meta, payload}, nil)
	be.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	return b
}

// Parse checks that b is exactly one valid entry. The result shares b's memory.
func Parse(b []byte) (Entry, error) {
	e, rest, err := Next(b)
	if err == nil && len(rest) > 0 {
		return nil, fmt.Errorf("%w: %d bytes follow it", ErrCorrupt, len(rest))
	}
	return e, err
}

// Next checks the entry at the start of b, and returns it and what follows. Both share b's memory.
func Next(b []byte) (e Entry, rest []byte, err error) {
	size, err := Size(b)
	if err != nil {
		return nil, nil, err
	}
	if size > len(b) {
		return nil, nil, fmt.Errorf("%w: %d of its %d bytes are there", ErrCorrupt, len(b), size)
	}
	e = Entry(b[:size:size])
	switch {
	case be.Uint32(e) != crc32.Checksum(e[4:], castagnoli):
		return nil, nil, fmt.Errorf("%w: wrong checksum", ErrCorrupt)
	case e[4] != version || e[5] != 0:
		return nil, nil, fmt.Errorf("an entry of version %d with flags %#x was %w", e[4], e[5], formats.ErrNewer)
	case e.Ledger() < 0 || e.ID() < 0 || e.LAC() < -1 || e.LAC() >= e.ID():
		return nil, nil, fmt.Errorf("%w: ledger %d, entry %d, last add confirmed %d", ErrCorrupt, e.Ledger(), e.ID(), e.LAC())
	}
	return e, b[size:], nil
}

// Size returns the length that a header claims for its entry, without checking the checksum.
func Size(header []byte) (int, error) {
	if len(header) < HeaderSize {
		return 0, fmt.Errorf("%w: %d bytes are less than a header", ErrCorrupt, len(header))
	}
	size := int64(be.Uint32(header[8:]))
	if size < HeaderSize+int64(be.Uint16(header[6:])) || size > MaxSize {
		return 0, fmt.Errorf("%w: impossible length %d", ErrCorrupt, size)
	}
	return int(size), nil
}

// Within returns the first of a ledger's ascending entries: none past last, and at most maxBytes unless the first alone is more.
func Within(entries []Entry, last int64, maxBytes int) []Entry {
	for i, e := range entries {
		if maxBytes -= len(e); e.ID() > last || maxBytes < 0 && i > 0 {
			return entries[:i]
		}
	}
	return entries
}

// Messages returns the number of messages in the payload.
func (e Entry) Messages() int { return int(be.Uint32(e[12:])) }

// Ledger returns the id of the entry's ledger.
func (e Entry) Ledger() int64 { return int64(be.Uint64(e[16:])) }

// ID returns the entry's id in its ledger. Ids count from 0.
func (e Entry) ID() int64 { return int64(be.Uint64(e[24:])) }

// LAC returns an id up to which the ledger was acknowledged when the entry was framed.
func (e Entry) LAC() int64 { return int64(be.Uint64(e[32:])) }

// MessagesBefore returns the number of messages that the partition took before this entry.
func (e Entry) MessagesBefore() int64 { return int64(be.Uint64(e[40:])) }

// BytesBefore returns the size of the entries that the partition took before this one.
func (e Entry) BytesBefore() int64 { return int64(be.Uint64(e[48:])) }

// Time returns the broker's time, in nanoseconds since 1970.
func (e Entry) Time() int64 { return int64(be.Uint64(e[56:])) }

// Meta returns the meta section.
func (e Entry) Meta() []byte { return e[HeaderSize:e.payloadOffset()] }

// Payload returns the batch of messages.
func (e Entry) Payload() []byte { return e[e.payloadOffset():] }

func (e Entry) payloadOffset() int { return HeaderSize + int(be.Uint16(e[6:])) }
