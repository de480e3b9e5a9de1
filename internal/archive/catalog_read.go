package archive

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/wire"
)

var frameDecoder = sync.OnceValue(func() *zstd.Decoder {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxFrame), zstd.WithDecoderLowmem(true)) // the options are valid
	return d
})

// CatalogReader reads a catalog, holding one frame and one partition at a time.
type CatalogReader struct {
	Header *wire.CatalogHeader

	in      io.Reader
	sum     uint32
	records []byte // what is left of the current frame
}

// NewCatalogReader reads a catalog as far as its header.
func NewCatalogReader(in io.Reader) (*CatalogReader, error) {
	r := &CatalogReader{Header: &wire.CatalogHeader{}, in: in}
	start, err := r.read(int64(len(catalogMagic)) + 4)
	if err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(start, []byte(catalogMagic)) {
		return nil, fmt.Errorf("%w: it does not begin as a catalog does", formats.ErrDamaged)
	}
	r.sum = crc32.Checksum(start, castagnoli)
	// The first checksum covers the version, and so tells a newer catalog from a damaged one.
	body, err := r.frame()
	if err != nil {
		return nil, err
	}
	if err := formats.Check("it", binary.BigEndian.Uint32(start[len(catalogMagic):]), catalogVersion); err != nil {
		return nil, err
	}
	if err := r.unpack(body); err != nil {
		return nil, err
	}
	if err := r.decode(r.Header); err != nil {
		return nil, err
	}
	return r, nil
}

// Items yields the items of known kinds, each partition in one piece. The caller may keep and change them.
// Each has been checked, but the catalog is known to be whole only when they end without an error.
func (r *CatalogReader) Items() iter.Seq2[*wire.CatalogItem, error] {
	return func(yield func(*wire.CatalogItem, error) bool) {
		var held *wire.CatalogItem // a partition that the next item may continue
		for {
			item, err := r.next()
			if err != nil {
				yield(nil, err)
				return
			}
			if p, more := held.GetPartition(), item.GetPartition(); p != nil && more != nil && p.GetPartition() == more.GetPartition() {
				extend(p, more)
				continue
			}
			if held != nil && !yield(held, nil) || item == nil {
				return
			}
			if held = nil; item.GetPartition() != nil {
				held = item
			} else if !yield(item, nil) {
				return
			}
		}
	}
}

func extend(p, more *wire.ArchivedPartition) {
	p.Spans = append(p.Spans, more.GetSpans()...)
	if more.GetTrim() != nil {
		p.Trim = more.GetTrim()
	}
	if more.GetCheckpoint() != nil {
		p.Checkpoint = &wire.CheckpointRecord{Cursors: append(p.GetCheckpoint().GetCursors(), more.GetCheckpoint().GetCursors()...)}
	}
}

// next returns nil at the end.
func (r *CatalogReader) next() (*wire.CatalogItem, error) {
	for {
		if len(r.records) == 0 {
			body, err := r.frame()
			if err != nil || len(body) == 0 {
				return nil, err
			}
			if err := r.unpack(body); err != nil {
				return nil, err
			}
		}
		item := &wire.CatalogItem{}
		if err := r.decode(item); err != nil {
			return nil, err
		}
		if item.GetItem() != nil {
			return item, nil
		}
	}
}

func (r *CatalogReader) decode(record interface{ UnmarshalVT([]byte) error }) error {
	size, n := binary.Uvarint(r.records)
	if n <= 0 || size > uint64(len(r.records)-n) {
		return fmt.Errorf("%w: a record runs past its frame", formats.ErrDamaged)
	}
	b := r.records[n:][:size]
	r.records = r.records[n+len(b):]
	if err := record.UnmarshalVT(b); err != nil {
		return fmt.Errorf("%w: %w", formats.ErrDamaged, err)
	}
	return nil
}

func (r *CatalogReader) unpack(body []byte) (err error) {
	if r.records, err = frameDecoder().DecodeAll(body, nil); err != nil {
		return fmt.Errorf("%w: %w", formats.ErrDamaged, err)
	}
	return nil
}

// frame returns the checked body of the next frame.
func (r *CatalogReader) frame() ([]byte, error) {
	length, err := r.read(4)
	if err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(length))
	if size > maxFrame {
		return nil, fmt.Errorf("%w: a frame claims %d bytes", formats.ErrDamaged, size)
	}
	rest, err := r.read(size + 4)
	if err != nil {
		return nil, err
	}
	r.sum = crc32.Update(crc32.Update(r.sum, castagnoli, length), castagnoli, rest[:size])
	if r.sum != binary.BigEndian.Uint32(rest[size:]) {
		return nil, fmt.Errorf("%w: wrong checksum", formats.ErrDamaged)
	}
	return rest[:size], nil
}

// read tells the object's end, which is damage, from a connection's, which is not.
func (r *CatalogReader) read(n int64) ([]byte, error) {
	var b bytes.Buffer
	if _, err := io.CopyN(&b, r.in, n); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w: it ends too soon", formats.ErrDamaged)
	} else if err != nil {
		return nil, err
	}
	return b.Bytes(), nil
}
