package objstore

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"path"
	"strings"
)

func (s treeStore) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return listing(func(yield func(Object) bool) error {
		return s.search(ctx, prefix, checkPrefix(prefix), func(name string, info fs.FileInfo) error {
			switch {
			case !strings.HasPrefix(name, prefix) || checkName(name) != nil:
				return fs.SkipDir
			case info.Mode().IsRegular() && !yield(Object{Name: name, Size: info.Size()}):
				return fs.SkipAll
			}
			return nil
		})
	})
}

func (s treeStore) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return listing(func(yield func(string) bool) error {
		return s.search(ctx, prefix, checkFolder(prefix), func(name string, info fs.FileInfo) error {
			if info.IsDir() && checkName(name) == nil && !yield(path.Base(name)) {
				return fs.SkipAll
			}
			return fs.SkipDir
		})
	})
}

func (s treeStore) Uploads(ctx context.Context, prefix string) iter.Seq2[Upload, error] {
	return listing(func(yield func(Upload) bool) error {
		return s.search(ctx, prefix, checkPrefix(prefix), func(temp string, info fs.FileInfo) error {
			if info.IsDir() && (path.Base(temp) == uploadsDir || strings.HasPrefix(temp, prefix) && checkName(temp) == nil) {
				return nil
			}
			name := uploadOf(temp)
			if info.IsDir() || path.Base(path.Dir(temp)) != uploadsDir || !strings.HasPrefix(name, prefix) || checkName(name) != nil {
				return fs.SkipDir
			}
			abort := func(ctx context.Context) error { return s.fail("abort an upload of", name, s.abort(ctx, temp)) }
			if !yield(Upload{Name: name, Abort: abort}) {
				return fs.SkipAll
			}
			return nil
		})
	})
}

// search walks the folder that holds all names with a prefix.
func (s treeStore) search(ctx context.Context, prefix string, bad error, visit func(string, fs.FileInfo) error) error {
	return s.fail("list", prefix+"*", s.within(ctx, false, bad, func(t tree) error {
		if err := walk(ctx, t, path.Dir(prefix), visit); !errors.Is(err, fs.SkipAll) {
			return err
		}
		return nil
	}))
}

// walk visits what is below dir, reading a page of a folder at a time. It passes over what
// is deleted meanwhile, and over what is below a name for which visit returns fs.SkipDir.
func walk(ctx context.Context, t tree, dir string, visit func(string, fs.FileInfo) error) error {
	const page = 1000
	file, info, err := t.open(dir)
	if absent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	for info.IsDir() {
		children, readErr := file.Readdir(page)
		for _, child := range children {
			name := path.Join(dir, child.Name())
			if err = ctx.Err(); err == nil {
				err = visit(name, child)
			}
			if err == nil && child.IsDir() {
				err = walk(ctx, t, name, visit)
			}
			if err != nil && !errors.Is(err, fs.SkipDir) {
				return err
			}
		}
		if readErr == io.EOF || absent(readErr) { //nolint:errorlint // a wrapped EOF is a connection that was cut
			break
		} else if readErr != nil {
			return readErr
		}
	}
	return nil
}
