package entrylog

import (
	"sync"

	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/entry"
)

const (
	// Entries below largeEntry are gathered into fewer writes. The others are not worth a copy.
	largeEntry = 32 << 10
	gatherSize = 256 << 10
	// writeBackStep bounds what the disk has queued of ours when a journal sync comes along.
	writeBackStep = 1 << 20
)

var gatherBuffers = sync.Pool{New: func() any { return new([gatherSize]byte) }}

// Writer appends to one log. It is not safe for concurrent use, and must not be used after an error.
type Writer struct {
	folder      *Folder
	id          ID
	file        disk.File
	written     int64
	writtenBack int64
	named       bool // the file's name is durable
	gather      *[gatherSize]byte
	gathered    int
}

// Create starts a log.
func (f *Folder) Create(id ID) (*Writer, error) {
	file, err := f.fs.Create(f.Path(id), disk.Category)
	if err != nil {
		return nil, err
	}
	w := &Writer{folder: f, id: id, file: file}
	w.buffer(header(version))
	return w, nil
}

// ID returns the log's id.
func (w *Writer) ID() ID { return w.id }

// Size returns the log's size, with all that was appended.
func (w *Writer) Size() int64 { return w.written + int64(w.gathered) }

// Append adds an entry, which can be read after the next Sync, and returns its offset.
func (w *Writer) Append(e entry.Entry) (offset int64, err error) {
	offset = w.Size()
	if len(e) >= largeEntry || w.gathered+len(e) > gatherSize {
		if err := w.drain(); err != nil {
			return 0, err
		}
	}
	if len(e) >= largeEntry {
		return offset, w.write(e)
	}
	w.buffer(e)
	return offset, nil
}

func (w *Writer) buffer(b []byte) {
	if w.gather == nil {
		w.gather, _ = gatherBuffers.Get().(*[gatherSize]byte)
	}
	w.gathered += copy(w.gather[w.gathered:], b)
}

func (w *Writer) drain() error {
	if w.gather == nil {
		return nil
	}
	err := w.write(w.gather[:w.gathered])
	gatherBuffers.Put(w.gather)
	w.gather, w.gathered = nil, 0
	return err
}

func (w *Writer) write(b []byte) error {
	if _, err := w.file.WriteAt(b, w.written); err != nil {
		return err
	}
	w.written += int64(len(b))
	if w.written-w.writtenBack < writeBackStep {
		return nil
	}
	// Whole steps only, so that no page is written twice.
	w.writtenBack = w.written - w.written%writeBackStep
	_, err := w.file.SyncTo(w.writtenBack)
	return err
}

// Sync makes all that was appended durable.
func (w *Writer) Sync() error {
	if err := w.drain(); err != nil {
		return err
	}
	if err := w.file.SyncData(); err != nil || w.named {
		return err
	}
	w.named = true
	return w.folder.Sync()
}

// Close closes the log without syncing it.
func (w *Writer) Close() error { return w.file.Close() }
