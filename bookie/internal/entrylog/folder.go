package entrylog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/varve/varve/bookie/internal/journal"
	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/formats"
)

const (
	suffix  = ".log"
	maxOpen = 64
)

// Folder is the entry logs of one bookie. It is safe for concurrent use.
type Folder struct {
	fs  disk.FS
	dir string

	mu   sync.Mutex
	open []*handle // most recently used last
}

// handle is a file open for reading. Being in Folder.open counts as one user.
type handle struct {
	id    ID
	file  disk.File
	users int
}

// Open returns the folder, which it creates if need be. It refuses one whose latest log has a newer format.
// There may be too many to look at all now, so each of the others is checked when it is first read.
func Open(fsys disk.FS, dir string) (*Folder, error) {
	if err := disk.MakeDir(fsys, dir); err != nil {
		return nil, err
	}
	f := &Folder{fs: fsys, dir: dir}
	ids, err := f.List()
	if err != nil || len(ids) == 0 {
		return f, err
	}
	defer f.Close()
	if err := f.ReadAt(ids[len(ids)-1], nil, 0); errors.Is(err, formats.ErrNewer) {
		return nil, err
	}
	return f, nil
}

// IsLoss reports whether an error from a read means that the bytes are gone, and not just out of reach for now.
func IsLoss(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || errors.Is(err, syscall.EIO)
}

// Path returns the path of a log.
func (f *Folder) Path(id ID) string { return filepath.Join(f.dir, fmt.Sprintf("%010d%s", id, suffix)) }

// List returns the logs that exist, ascending.
func (f *Folder) List() ([]ID, error) {
	names, err := f.fs.List(f.dir)
	var ids []ID
	for _, name := range names {
		if id, err := strconv.ParseUint(strings.TrimSuffix(name, suffix), 10, 63); err == nil && id > 0 && filepath.Base(f.Path(ID(id))) == name {
			ids = append(ids, ID(id))
		}
	}
	slices.Sort(ids)
	return ids, err
}

// Size returns the size of a log's file. It also makes the next read open the file
// anew, so that reads do not go on seeing a file that was removed or replaced.
func (f *Folder) Size(id ID) (int64, error) {
	f.forget(id)
	info, err := f.fs.Stat(f.Path(id))
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// ReadAt fills b from a log.
func (f *Folder) ReadAt(id ID, b []byte, offset int64) error {
	h, err := f.acquire(id)
	if err != nil {
		return err
	}
	defer f.release(h)
	if n, err := h.file.ReadAt(b, offset); n < len(b) {
		return err
	}
	return nil
}

// ReadAhead asks the system to bring part of a log into its cache. It is only a hint.
func (f *Folder) ReadAhead(id ID, offset, length int64) {
	if h, err := f.acquire(id); err == nil {
		_ = h.file.Prefetch(offset, length)
		f.release(h)
	}
}

// Salvage makes a log durable as it is, and passes on its valid entries from an offset. It returns the log's size.
func (f *Folder) Salvage(id ID, from int64, each func(offset int64, e entry.Entry) error) (int64, error) {
	size, err := f.Size(id)
	if from = max(from, HeaderSize); err != nil || size <= from {
		return size, err
	}
	file, err := f.fs.OpenReadWrite(f.Path(id), disk.Category)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if err := checkVersion(file); err != nil {
		return 0, fmt.Errorf("cannot use %s: %w", f.Path(id), err)
	}
	if err := errors.Join(file.SyncData(), f.Sync()); err != nil {
		return 0, err
	}
	if isJournal, err := journal.Scan(file, size, each); isJournal {
		return size, err
	}
	return size, scan(file, from, size, each)
}

// Remove removes logs durably. One that is gone already is no error.
func (f *Folder) Remove(ids []ID) error {
	for _, id := range ids {
		if err := f.fs.Remove(f.Path(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		f.forget(id)
	}
	return f.Sync()
}

// Sync makes the names of the logs durable.
func (f *Folder) Sync() error { return disk.SyncDir(f.fs, f.dir) }

// Close closes the files that are open for reading.
func (f *Folder) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, h := range f.open {
		h.drop()
	}
	f.open = nil
}

func (f *Folder) acquire(id ID) (*handle, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.take(id)
	if h == nil {
		file, err := f.fs.Open(f.Path(id))
		if err != nil {
			return nil, err
		}
		if err := checkVersion(file); err != nil {
			return nil, errors.Join(fmt.Errorf("cannot use %s: %w", f.Path(id), err), file.Close())
		}
		if len(f.open) == maxOpen {
			f.take(f.open[0].id).drop()
		}
		h = &handle{id: id, file: file, users: 1}
	}
	h.users++
	f.open = append(f.open, h)
	return h, nil
}

func (f *Folder) take(id ID) *handle {
	for i, h := range slices.Backward(f.open) {
		if h.id == id {
			f.open = slices.Delete(f.open, i, i+1)
			return h
		}
	}
	return nil
}

func (f *Folder) release(h *handle) {
	f.mu.Lock()
	defer f.mu.Unlock()
	h.drop()
}

func (f *Folder) forget(id ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if h := f.take(id); h != nil {
		h.drop()
	}
}

func (h *handle) drop() {
	if h.users--; h.users == 0 {
		_ = h.file.Close() // nothing was written through it
	}
}
