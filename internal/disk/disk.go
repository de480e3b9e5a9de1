// Package disk is the way to the file system for code that must survive a power loss.
// It builds on Pebble's interface, so that one simulated disk serves our files and Pebble's.
package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

type (
	// FS is a file system.
	FS = vfs.FS
	// File is an open file or folder.
	File = vfs.File
)

// Category is what FS wants to be told when a file is opened for writing.
const Category = vfs.WriteCategoryUnspecified

// ErrLocked says that a folder is locked already, by this process or another.
var ErrLocked = errors.New("the folder is in use")

type contextKey struct{}

// With returns a context under which a server that is started uses fsys. It is for tests.
func With(ctx context.Context, fsys FS) context.Context {
	return context.WithValue(ctx, contextKey{}, fsys)
}

// From returns the file system that With put in the context, or else the real one.
func From(ctx context.Context) FS {
	if fsys, ok := ctx.Value(contextKey{}).(FS); ok {
		return fsys
	}
	return vfs.Default
}

// Lock takes a folder for this caller alone. On a real disk it changes nothing in the folder.
func Lock(fsys FS, dir string) (io.Closer, error) {
	f, err := fsys.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	var lock io.Closer = f
	if f.Fd() == vfs.InvalidFd {
		_ = f.Close()
		lock, err = fsys.Lock(filepath.Join(dir, "lock"))
	} else if err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = f.Close()
	}
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return nil, ErrLocked
	case err != nil:
		return nil, fmt.Errorf("cannot lock %s: %w", dir, err)
	}
	return lock, nil
}

// Exists reports whether there is a file or folder at path.
func Exists(fsys FS, path string) (bool, error) {
	_, err := fsys.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// MakeDir creates a folder and its missing parents, durably.
func MakeDir(fsys FS, dir string) error {
	if ok, err := Exists(fsys, dir); ok || err != nil {
		return err
	}
	parent := filepath.Dir(dir)
	if err := MakeDir(fsys, parent); err != nil {
		return err
	}
	if err := fsys.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	return SyncDir(fsys, parent)
}

// SyncDir makes the creations, renamings and removals in a folder durable.
func SyncDir(fsys FS, dir string) error {
	f, err := fsys.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// ReadFile returns the first limit bytes of a file.
func ReadFile(fsys FS, path string, limit int64) ([]byte, error) {
	f, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, limit))
	return data, errors.Join(err, f.Close())
}

// WriteFile replaces a file durably, whole or not at all.
func WriteFile(fsys FS, path string, data []byte) error {
	f, err := fsys.Create(path+".tmp", Category)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return Rename(fsys, path+".tmp", path)
}

// Rename renames a file or folder within its folder, durably.
func Rename(fsys FS, from, to string) error {
	if err := fsys.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(fsys, filepath.Dir(to))
}
