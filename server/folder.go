package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/varve/varve/internal/durable"
	"github.com/varve/varve/internal/formats"
)

// A data folder holds:
//
//	FORMAT      "varve-data 1", the version of this layout
//	LOCK        locked by the process that uses the folder
//	meta/       etcd
//	bookie/     a bookie; standalone's further ones are bookie-2/, bookie-3/, ...
//	store/      standalone's default store
const (
	folderFormat = 1
	formatLine   = "varve-data %d\n"
)

// claimFolder makes a data folder this process's. A folder that it refuses is left untouched.
func claimFolder(dir string) (release func() error, err error) {
	formatFile := filepath.Join(dir, "FORMAT")
	content, err := os.ReadFile(formatFile)
	fresh := errors.Is(err, fs.ErrNotExist)
	if fresh {
		err = durable.MakeDir(dir, 0o750)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use data folder %s: %w; give --data a folder that this user can write", dir, err)
	}
	if !fresh {
		var format int
		if _, err := fmt.Sscanf(string(content), formatLine, &format); err != nil {
			return nil, fmt.Errorf("%s is not Varve's, or is damaged: give --data another folder", formatFile)
		}
		if err := formats.Check("data folder "+dir, format, folderFormat); err != nil {
			return nil, err
		}
	}

	lock := flock.New(filepath.Join(dir, "LOCK"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("cannot lock data folder %s: %w; give --data a folder that this user can write", dir, err)
	}
	if !locked {
		return nil, fmt.Errorf("data folder %s is in use by another Varve process: stop that one, or give --data another folder", dir)
	}
	if fresh {
		if err := writeFormat(formatFile); err != nil {
			return nil, errors.Join(fmt.Errorf("cannot set up data folder %s: %w", dir, err), lock.Unlock())
		}
	}
	return lock.Unlock, nil
}

// writeFormat also syncs the folder into its parent, since it may be new too.
func writeFormat(path string) error {
	err := durable.Write(path, 0o640, func(f *os.File) error {
		_, err := fmt.Fprintf(f, formatLine, folderFormat)
		return err
	})
	return errors.Join(err, durable.Sync(filepath.Join(filepath.Dir(path), "..")))
}

// bookieFolder returns the name of the folder of a process's i-th bookie, counting from 0.
func bookieFolder(i int) string {
	if i == 0 {
		return "bookie"
	}
	return fmt.Sprintf("bookie-%d", i+1)
}
