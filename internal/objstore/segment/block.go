package segment

import (
	"bytes"
	"errors"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/formats"
)

// The options are constants, so the constructor cannot fail.
var decoder = sync.OnceValue(func() *zstd.Decoder {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(entry.MaxSize), zstd.WithDecodeAllCapLimit(true))
	return d
})

// Block holds checked entries. It is immutable.
type Block struct {
	data   []byte
	starts []int32 // of each entry, and then the end of the last
}

// Memory returns the bytes that the block occupies once decoded.
func (e Extent) Memory() int64 { return int64(e.Bytes) + 4*int64(e.Entries) }

// PeakMemory returns the bytes that it takes to fetch and decode the block.
func (e Extent) PeakMemory() int64 {
	if e.codec == codecNone {
		return e.Memory()
	}
	return e.Memory() + int64(e.Stored)
}

// Decode checks the stored bytes of block i and every entry in them. The result may share their memory.
func (x *Index) Decode(i int, stored []byte) (*Block, error) {
	ext := x.Blocks[i]
	if checksum(stored) != ext.sum {
		return nil, damaged("wrong checksum of block %d, at byte %d", i, ext.Offset)
	}
	b := &Block{data: stored, starts: make([]int32, 1, ext.Entries+1)}
	if ext.codec == codecZstd {
		var err error
		if b.data, err = decoder().DecodeAll(stored, make([]byte, 0, ext.Bytes)); err != nil {
			return nil, damaged("block %d does not decompress: %v", i, err)
		}
	}
	rest := b.data
	for id := ext.First; id < ext.First+int64(ext.Entries); id++ {
		e, after, err := entry.Next(rest)
		if errors.Is(err, formats.ErrNewer) {
			return nil, err
		} else if err != nil {
			return nil, damaged("entry %d in block %d: %v", id, i, err)
		}
		if e.Ledger() != x.Ledger || e.ID() != id {
			return nil, damaged("block %d has entry %d of ledger %d in place of entry %d of ledger %d", i, e.ID(), e.Ledger(), id, x.Ledger)
		}
		rest = after
		b.starts = append(b.starts, int32(len(b.data)-len(rest)))
	}
	if len(rest) > 0 || len(b.data) != int(ext.Bytes) {
		return nil, damaged("block %d is not as long as the index says", i)
	}
	return b, nil
}

// Start returns the bytes of the entries before the block's i-th.
func (b *Block) Start(i int) int { return int(b.starts[i]) }

// Append appends entries from the i-th on: one, and as many more as maxBytes allow. It also
// returns their size. Part of a block is copied, so that whoever keeps a few entries
// does not keep all.
func (b *Block) Append(dst [][]byte, i, maxBytes int) ([][]byte, int) {
	start, end := b.starts[i], i+1
	for end+1 < len(b.starts) && int(b.starts[end+1]-start) <= maxBytes {
		end++
	}
	data := b.data[start:b.starts[end]]
	if len(data) < len(b.data) {
		data = bytes.Clone(data)
	}
	for ; i < end; i++ {
		from, to := b.starts[i]-start, b.starts[i+1]-start
		dst = append(dst, data[from:to:to])
	}
	return dst, len(data)
}

// Search returns the id of the first entry at or after a time.
func (b *Block) Search(unixNano int64) (int64, error) {
	for _, start := range b.starts[:len(b.starts)-1] {
		if e := entry.Entry(b.data[start:]); e.Time() >= unixNano {
			return e.ID(), nil
		}
	}
	return 0, damaged("a block's entries are older than the index says")
}
