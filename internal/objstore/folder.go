package objstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/varve/varve/internal/durable"
	"github.com/varve/varve/internal/names"
)

// rootMark is a folder in the root of a store. It tells an empty store from a bare mount point.
const rootMark = ".varve-store"

// folder is a store's root on this machine. It is opened anew for each call, so it
// follows a file system that is mounted again, and nothing is reached outside it.
type folder struct{ dir string }

func openFolder(u *url.URL) (Store, error) {
	switch {
	case u.Host != "" || !path.IsAbs(u.Path):
		return nil, errors.New("a folder needs an absolute path after file://, so three slashes, as in file:///var/lib/varve-store")
	case u.RawQuery != "":
		return nil, errors.New(`a folder takes no parameters: leave them out, or write "?" as %3F`)
	}
	return treeStore{folder{dir: filepath.Clean(u.Path)}}, nil
}

func (f folder) fail(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		err = permanent{fmt.Errorf("%w; give the user that runs Varve the right to read and write this folder", err)}
	case errors.Is(err, syscall.EROFS):
		err = permanent{fmt.Errorf("%w; mount the folder's file system for writing", err)}
	case errors.Is(err, syscall.ENOSPC):
		err = permanent{fmt.Errorf("%w; free some space in the folder's file system", err)}
	}
	return fmt.Errorf("%s %s in folder %s: %w", verb, name, f.dir, err)
}

func (f folder) prepare(context.Context) error {
	err := durable.MakeDir(filepath.Join(f.dir, rootMark), dirMode)
	if errors.Is(err, syscall.ENOTDIR) {
		return permanent{fmt.Errorf("%w; check the store's URL", err)}
	}
	return err
}

func (f folder) enter(_ context.Context, changing bool) (tree, error) {
	root, err := os.OpenRoot(f.dir)
	if err == nil {
		// A copy of a store may have lost the mark, and can be read without it.
		if _, err = root.Lstat(rootMark); err == nil || absent(err) && !changing && holdsFolders(root) {
			return localTree{root}, nil
		}
		_ = root.Close()
	}
	if absent(err) {
		err = permanent{fmt.Errorf("there is no store in that folder; check the store's URL, and that its file system is mounted on this machine; "+
			"if the folder is the right one, run `mkdir -p %s`", filepath.Join(f.dir, rootMark))}
	}
	return nil, err
}

func holdsFolders(root *os.Root) bool {
	children, _ := fs.ReadDir(root.FS(), ".") // what cannot be read holds nothing of use
	return slices.ContainsFunc(children, func(child fs.DirEntry) bool {
		return child.IsDir() && names.CheckID("cluster id", child.Name()) == nil
	})
}

func (folder) Close() error { return nil }

func syncAndClose(file *os.File, err error) error {
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

type localTree struct{ *os.Root }

func (t localTree) open(name string) (treeFile, fs.FileInfo, error) {
	file, err := t.Open(name)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func (t localTree) create(name string) (newFile, error) {
	file, err := t.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	return localFile{file}, err
}

func (t localTree) syncDir(name string) error { return syncAndClose(t.Open(name)) }

func (t localTree) leave(error) { _ = t.Close() }

type localFile struct{ *os.File }

func (f localFile) finish(context.Context) error { return syncAndClose(f.File, nil) }

func (f localFile) drop() { _ = f.Close() }
