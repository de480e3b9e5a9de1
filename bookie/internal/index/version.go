package index

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/formats"
)

// The version is in the name of an empty file, where it can be read before Pebble has opened, and so changed, the folder.
const (
	version       = 1
	versionPrefix = "varve-index-"
)

// claimVersion refuses a folder of a newer version, and marks any other as ours.
func claimVersion(fsys disk.FS, dir string) error {
	names, err := fsys.List(dir)
	if err != nil {
		return err
	}
	marked := false
	for _, name := range names {
		number, isMark := strings.CutPrefix(name, versionPrefix)
		if found, err := strconv.Atoi(number); isMark && err == nil {
			if err := formats.Check("the index in "+dir, found, version); err != nil {
				return err
			}
			marked = true
		}
	}
	if marked {
		return nil
	}
	f, err := fsys.Create(filepath.Join(dir, fmt.Sprint(versionPrefix, version)), disk.Category)
	if err != nil {
		return err
	}
	return errors.Join(f.Close(), disk.SyncDir(fsys, dir))
}
