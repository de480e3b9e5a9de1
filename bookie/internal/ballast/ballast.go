// Package ballast sets room aside on a disk that other programs may fill. The room is held by
// empty files with preallocated blocks, named N.ballast, which a write removes when it finds the
// disk full. So the room stays ours until the moment that it is needed, also between two runs.
package ballast

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/varve/varve/internal/disk"
)

const (
	pieces = 16
	// Refill leaves this many pieces' worth free, so that it does not itself fill the disk.
	slack = 4
)

// FS is a file system on which a write that finds no room drops ballast and is tried again.
// A sync never is: what it failed to write may be gone from the system's cache.
type FS struct {
	disk.FS
	dir       string
	pieceSize int64
	onFull    func()

	mu      sync.Mutex
	held    [pieces]int64 // bytes
	useless bool          // the file system cannot preallocate
}

// New takes over the ballast that a folder has, and changes nothing. Refill brings it to size.
// onFull is called whenever a write finds the disk full.
func New(fsys disk.FS, dir string, size int64, onFull func()) *FS {
	b := &FS{FS: fsys, dir: dir, pieceSize: size / pieces, onFull: onFull}
	for i := range b.held {
		b.held[i] = b.weigh(i)
	}
	return b
}

func (b *FS) path(piece int) string { return filepath.Join(b.dir, fmt.Sprintf("%d.ballast", piece)) }

// weigh returns the room that a piece really takes.
func (b *FS) weigh(piece int) int64 {
	if info, err := b.Stat(b.path(piece)); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			return stat.Blocks * 512
		}
	}
	return 0
}

// Refill replaces the pieces that are missing, as far as there is room.
func (b *FS) Refill() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, held := range b.held {
		if held > 0 || b.useless {
			continue
		}
		if usage, err := b.FS.GetDiskUsage(b.dir); err != nil || usage.AvailBytes < uint64((slack+1)*b.pieceSize) {
			return
		}
		f, err := b.FS.Create(b.path(i), disk.Category)
		if err != nil {
			return
		}
		err = errors.Join(f.Preallocate(0, b.pieceSize), f.Close())
		if b.held[i] = b.weigh(i); b.held[i] == 0 {
			b.useless = !IsFull(err)
			_ = b.Remove(b.path(i)) // it takes no room
			return
		}
	}
}

// GetDiskUsage counts the ballast as available.
func (b *FS) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	usage, err := b.FS.GetDiskUsage(path)
	for _, held := range b.held {
		usage.AvailBytes += uint64(held)
	}
	return usage, err
}

// IsFull reports whether an error says that there is no room.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// retry runs write until it finds room, or the ballast is spent.
func (b *FS) retry(write func() error) error {
	for {
		err := write()
		if !IsFull(err) {
			return err
		}
		if b.onFull(); !b.drop() {
			return err
		}
	}
}

func (b *FS) drop() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, held := range b.held {
		if held > 0 {
			b.held[i] = 0
			_ = b.Remove(b.path(i)) // if that fails, so does the write, and the next piece goes
			return true
		}
	}
	return false
}

func (b *FS) open(open func() (disk.File, error)) (disk.File, error) {
	f := &file{fs: b}
	err := b.retry(func() (err error) {
		f.File, err = open()
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Create implements disk.FS.
func (b *FS) Create(path string, c vfs.DiskWriteCategory) (disk.File, error) {
	return b.open(func() (disk.File, error) { return b.FS.Create(path, c) })
}

// OpenReadWrite implements disk.FS.
func (b *FS) OpenReadWrite(path string, c vfs.DiskWriteCategory, opts ...vfs.OpenOption) (disk.File, error) {
	return b.open(func() (disk.File, error) { return b.FS.OpenReadWrite(path, c, opts...) })
}

// ReuseForWrite implements disk.FS.
func (b *FS) ReuseForWrite(from, to string, c vfs.DiskWriteCategory) (disk.File, error) {
	return b.open(func() (disk.File, error) { return b.FS.ReuseForWrite(from, to, c) })
}

// Rename implements disk.FS.
func (b *FS) Rename(from, to string) error {
	return b.retry(func() error { return b.FS.Rename(from, to) })
}

type file struct {
	disk.File
	fs *FS
}

func (f *file) Write(p []byte) (n int, err error) {
	err = f.fs.retry(func() error {
		written, err := f.File.Write(p[n:])
		n += written
		return err
	})
	return n, err
}

func (f *file) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.fs.retry(func() (err error) {
		n, err = f.File.WriteAt(p, offset)
		return err
	})
	return n, err
}
