package objstore

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"syscall"
)

// uploadsDir, beside an object, holds its unfinished uploads as NAME.RANDOM. No object's
// name can lead into it, and Delete finds them without listing all of the object's neighbours.
const uploadsDir = ".uploads"

// treeStore keeps each object as a file, which is written under another name and then renamed.
type treeStore struct{ fileSystem }

// fileSystem is a local folder or a directory in HDFS.
type fileSystem interface {
	// prepare makes the root. Nothing else does.
	prepare(ctx context.Context) error
	// enter opens the root for one call. It fails if the root is gone, and not with an error that is absent.
	enter(ctx context.Context, changing bool) (tree, error)
	// fail names the store, the object and, where it can, the remedy.
	fail(verb, name string, err error) error
	Close() error
}

// tree is an open root, for one goroutine. Names are relative to the root, which is ".".
type tree interface {
	Lstat(name string) (fs.FileInfo, error)
	MkdirAll(name string, perm fs.FileMode) error
	Rename(from, to string) error
	Remove(name string) error
	open(name string) (treeFile, fs.FileInfo, error)
	create(name string) (newFile, error)
	syncDir(name string) error
	// leave ends the use of the tree, and is told how that went.
	leave(err error)
}

type treeFile interface {
	io.ReadSeekCloser
	Readdir(n int) ([]fs.FileInfo, error)
}

type newFile interface {
	io.Writer
	// finish makes the content durable and closes the file.
	finish(ctx context.Context) error
	// drop closes the file, unless finish has.
	drop()
}

const (
	dirMode  = 0o750
	fileMode = 0o640
)

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// within runs one call in the tree, unless its arguments are bad.
func (s treeStore) within(ctx context.Context, changing bool, bad error, call func(tree) error) (err error) {
	if err := errors.Join(ctx.Err(), bad); err != nil {
		return err
	}
	t, err := s.enter(ctx, changing)
	if err != nil {
		return orCancelled(ctx, err)
	}
	defer func() { t.leave(err) }()
	return orCancelled(ctx, call(t))
}

// orCancelled adds the end of the context to an error that it may have caused.
func orCancelled(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		return errors.Join(ctx.Err(), err)
	}
	return err
}

func (s treeStore) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	temp, begun := path.Join(path.Dir(name), uploadsDir, path.Base(name)+"."+rand.Text()), false
	err := s.within(ctx, true, checkName(name), func(t tree) error {
		begun = true
		if err := writeFile(ctx, t, temp, write); err != nil {
			return err
		}
		return publish(t, temp, name)
	})
	if err != nil && begun {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = s.abort(ctx, temp) // failing that, Delete removes it
	}
	return s.fail("write", name, err)
}

func writeFile(ctx context.Context, t tree, name string, write func(io.Writer) error) error {
	file, err := create(t, name)
	if err != nil {
		return err
	}
	defer file.drop()
	if err := write(contextWriter{ctx, file}); err != nil {
		return err
	}
	if err := file.finish(ctx); err != nil {
		return err
	}
	return ctx.Err()
}

// create makes a file and the folders above it. Until the file is there, others may prune them.
func create(t tree, name string) (file newFile, err error) {
	for range 100 {
		if err = t.MkdirAll(path.Dir(name), dirMode); err == nil {
			file, err = t.create(name)
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	return file, err
}

func publish(t tree, temp, name string) error {
	if err := t.Rename(temp, name); err != nil {
		return err
	}
	// Any folder on the way may be new, and whoever made it may not have synced it yet.
	for dir := name; dir != "."; {
		dir = path.Dir(dir)
		if err := t.syncDir(dir); err != nil {
			return err
		}
	}
	prune(t, path.Dir(temp))
	return nil
}

func (s treeStore) abort(ctx context.Context, temp string) error {
	return s.within(ctx, true, nil, func(t tree) error {
		defer prune(t, path.Dir(temp))
		return removeFile(t, temp)
	})
}

// prune removes dir and the folders above it, as far as they are empty.
func prune(t tree, dir string) {
	for ; dir != "."; dir = path.Dir(dir) {
		info, err := t.Lstat(dir)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil || !info.IsDir() || t.Remove(dir) != nil {
			return
		}
	}
}

// removeFile durably removes a file, if there is one.
func removeFile(t tree, name string) error {
	info, err := t.Lstat(name)
	if err == nil && !info.IsDir() {
		if err = t.Remove(name); err == nil {
			err = t.syncDir(path.Dir(name))
		}
	}
	if absent(err) {
		return nil
	}
	return err
}

func openObject(t tree, name string) (treeFile, int64, error) {
	file, info, err := t.open(name)
	switch {
	case absent(err):
		return nil, 0, ErrNotFound
	case err != nil:
		return nil, 0, err
	case !info.Mode().IsRegular():
		_ = file.Close()
		return nil, 0, ErrNotFound
	}
	return file, info.Size(), nil
}

func (s treeStore) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	body, err := s.get(ctx, name, offset, length)
	return body, s.fail("read", name, orCancelled(ctx, err))
}

func (s treeStore) get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if err := errors.Join(ctx.Err(), checkRange(name, offset, length)); err != nil {
		return nil, err
	}
	t, err := s.enter(ctx, false)
	if err != nil {
		return nil, err
	}
	file, size, err := openObject(t, name)
	if err != nil {
		t.leave(err)
		return nil, err
	}
	body := &fileRange{ctx: ctx, rest: io.LimitReader(file, length), file: file, tree: t}
	if offset+length > size {
		err = errTooShort(offset + length)
	} else {
		_, err = file.Seek(offset, io.SeekStart)
	}
	if err != nil {
		_ = body.Close()
		return nil, err
	}
	return body, nil
}

func (s treeStore) Size(ctx context.Context, name string) (size int64, err error) {
	err = s.within(ctx, false, checkName(name), func(t tree) error {
		file, n, err := openObject(t, name)
		if err != nil {
			return err
		}
		size = n
		return file.Close()
	})
	return size, s.fail("find", name, err)
}

func (s treeStore) Delete(ctx context.Context, name string) error {
	return s.fail("delete", name, s.within(ctx, true, checkName(name), func(t tree) error {
		// Uploads go first: one that is still running then cannot finish after the object has gone.
		uploads := path.Join(path.Dir(name), uploadsDir)
		defer prune(t, uploads)
		err := walk(ctx, t, uploads, func(temp string, _ fs.FileInfo) error {
			if uploadOf(temp) == name {
				return removeFile(t, temp)
			}
			return nil
		})
		if err != nil {
			return err
		}
		return removeFile(t, name)
	}))
}

// uploadOf returns the name of the object that a file in an uploadsDir is to become.
func uploadOf(temp string) string {
	return path.Join(path.Dir(path.Dir(temp)), strings.TrimSuffix(path.Base(temp), path.Ext(temp)))
}

type contextWriter struct {
	ctx context.Context
	w   io.Writer
}

func (c contextWriter) Write(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.w.Write(p)
}

// fileRange is the body of a Get. It holds its tree until it is closed.
type fileRange struct {
	ctx     context.Context
	rest    io.Reader
	file    io.Closer
	tree    tree // nil once closed
	failure error
}

func (f *fileRange) Read(p []byte) (int, error) {
	if err := f.ctx.Err(); err != nil {
		return 0, err
	}
	if f.tree == nil {
		return 0, fs.ErrClosed
	}
	n, err := f.rest.Read(p)
	if err != nil && err != io.EOF {
		f.failure = err
		return n, orCancelled(f.ctx, err)
	}
	return n, err
}

func (f *fileRange) Close() error {
	if f.tree == nil {
		return nil
	}
	err := f.file.Close()
	f.tree.leave(f.failure)
	f.tree = nil
	return err
}
