package segment

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/varve/varve/internal/entry"
)

// Writer streams a segment. It holds one block and the index.
type Writer struct {
	w       io.Writer
	footer  Footer
	size    int64
	index   []byte
	pending []byte // entries of the block being filled
	count   int    // how many they are
	packer  packer
}

// NewWriter starts a segment.
func NewWriter(w io.Writer, id Identity) *Writer {
	return &Writer{w: w, footer: Footer{Identity: id}}
}

// Add checks and appends the ledger's next entry. It does not keep b.
func (w *Writer) Add(b []byte) error {
	f := &w.footer
	e, err := entry.Parse(b)
	if err != nil {
		return fmt.Errorf("entry %d of ledger %d: %w", f.Entries, f.Ledger, err)
	}
	if e.Ledger() != f.Ledger || e.ID() != f.Entries {
		return fmt.Errorf("got entry %d of ledger %d in place of entry %d of ledger %d", e.ID(), e.Ledger(), f.Entries, f.Ledger)
	}
	if len(w.pending)+len(e) > BlockSize {
		if err := w.flush(); err != nil {
			return err
		}
	}
	if f.Entries == 0 {
		f.MessagesBefore, f.BytesBefore = e.MessagesBefore(), e.BytesBefore()
		f.FirstTime, f.LastTime = e.Time(), e.Time()
	}
	f.Entries++
	f.Messages += int64(e.Messages())
	f.Bytes += int64(len(e))
	f.LastTime = max(f.LastTime, e.Time())
	if len(e) >= BlockSize {
		return w.writeBlock(e, 1)
	}
	w.pending = append(w.pending, e...)
	w.count++
	return nil
}

// Finish writes what follows the entries, and returns the footer and the segment's size.
func (w *Writer) Finish() (Footer, int64, error) {
	if w.footer.Entries == 0 {
		return Footer{}, 0, errors.New("a segment needs at least one entry")
	}
	if err := w.flush(); err != nil {
		return Footer{}, 0, err
	}
	tail := w.footer.append(w.index)
	tail = trailer{indexLen: len(w.index), footerLen: len(tail) - len(w.index), sum: checksum(tail)}.append(tail)
	if _, err := w.w.Write(tail); err != nil {
		return Footer{}, 0, err
	}
	return w.footer, w.size + int64(len(tail)), nil
}

func (w *Writer) flush() error {
	if w.count == 0 {
		return nil
	}
	err := w.writeBlock(w.pending, w.count)
	w.pending, w.count = w.pending[:0], 0
	return err
}

// writeBlock takes a large entry a frame at a time, so that it needs no second copy of it.
func (w *Writer) writeBlock(raw []byte, count int) error {
	if len(w.index) == maxBlocks*recordSize {
		return fmt.Errorf("the ledger needs more than the %d blocks of a segment: keep the roll size under 8GiB", maxBlocks)
	}
	var (
		codec  byte = codecNone
		stored int
		sum    uint32
	)
	for piece := range slices.Chunk(raw, BlockSize) {
		if stored == 0 {
			if frame, pays := w.packer.try(piece); pays {
				codec, piece = codecZstd, frame
			}
		} else if codec == codecZstd {
			piece = w.packer.pack(piece)
		}
		if _, err := w.w.Write(piece); err != nil {
			return err
		}
		stored += len(piece)
		sum = crc32.Update(sum, castagnoli, piece)
	}
	w.size += int64(stored)
	for _, n := range []uint32{uint32(stored), uint32(len(raw)), uint32(count), sum} {
		w.index = be.AppendUint32(w.index, n)
	}
	w.index = append(be.AppendUint64(w.index, uint64(w.footer.LastTime)), codec)
	return nil
}

// packer compresses blocks. Producers often have done so already, so after each try
// that does not pay it lets twice as many blocks pass untried.
type packer struct {
	encoder     *zstd.Encoder
	frame       []byte
	skip, pause int
}

const (
	longestPause = 32
	// A smaller block could save too little to pay for making an encoder.
	minPacked = 2 << 10
)

// try compresses b, and says whether that saved an eighth.
func (p *packer) try(b []byte) (frame []byte, pays bool) {
	if len(b) < minPacked {
		return nil, false
	}
	if p.skip > 0 {
		p.skip--
		return nil, false
	}
	if frame = p.pack(b); len(frame) <= len(b)-len(b)/8 {
		p.pause = 0
		return frame, true
	}
	p.pause = min(max(1, 2*p.pause), longestPause)
	p.skip = p.pause
	return nil, false
}

// pack returns a frame that is valid until the next call.
func (p *packer) pack(b []byte) []byte {
	if p.encoder == nil {
		// The options are constants, so this cannot fail.
		p.encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(BlockSize), zstd.WithLowerEncoderMem(true))
	}
	p.frame = p.encoder.EncodeAll(b, p.frame[:0])
	return p.frame
}
