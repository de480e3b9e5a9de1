package index

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/varve/varve/internal/disk"
)

const memTableSize = 512 << 10

// opening is decided by what comes first: pebble.Open returns, or one of its writes fails.
type opening struct {
	decide  sync.Once
	outcome chan error
	givenUp bool
}

// giveUp does nothing once the database is open. Until then it never returns: that is the only
// way to stop Pebble, whose Open tries a failed flush again for ever, as on a full disk.
func (o *opening) giveUp(err error) {
	o.decide.Do(func() {
		o.givenUp = true
		o.outcome <- err
	})
	if o.givenUp {
		select {}
	}
}

func (x *Index) openPebble() error {
	x.opening.outcome = make(chan error, 1)
	go func() {
		db, err := pebble.Open(x.opts.Dir, &pebble.Options{
			FS:                 pebbleFS{x.opts.FS, x},
			CacheSize:          x.opts.CacheSize + 2*memTableSize, // Pebble charges its memtables to the cache
			MemTableSize:       memTableSize,
			MaxOpenFiles:       128,
			FormatMajorVersion: pebble.FormatTableFormatV6,
			Logger:             pebbleLog{x},
			EventListener: &pebble.EventListener{
				DataCorruption:  func(info pebble.DataCorruptionInfo) { _ = x.noteDamage(info.Details) },
				BackgroundError: x.backgroundError,
			},
		})
		x.opening.decide.Do(func() {
			x.db = db
			x.opening.outcome <- err
		})
	}()
	return <-x.opening.outcome
}

func (x *Index) backgroundError(err error) {
	switch {
	case pebble.IsCorruptionError(err) || errors.Is(err, fs.ErrNotExist):
		_ = x.noteDamage(err)
	case x.Damage() == nil:
		x.fail(err)
	}
}

func (x *Index) fail(err error) {
	err = fmt.Errorf("cannot write the index in %s: %w", x.opts.Dir, err)
	if x.failure.CompareAndSwap(nil, &err) {
		x.opts.Failed(err)
	}
	x.opening.giveUp(err)
}

// pebbleLog keeps Pebble from ending the process, in which other roles may run.
type pebbleLog struct{ x *Index }

func (pebbleLog) Infof(string, ...any) {}

func (l pebbleLog) Errorf(format string, args ...any) {
	l.x.opts.Logger.Warn("index: " + fmt.Sprintf(format, args...))
}

func (l pebbleLog) Fatalf(format string, args ...any) { l.x.fail(fmt.Errorf(format, args...)) }

// pebbleFS is the file system as Pebble sees it.
type pebbleFS struct {
	disk.FS
	x *Index
}

// Lock leaves locking to the bookie, which holds its whole folder. Pebble's lock would
// outlive a database that cannot be closed, and the next start would take that for damage.
func (pebbleFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// Create refuses all after a failure, since Pebble would try again. It also syncs the folder before a marker:
// Pebble would sync the names of a new manifest and of its marker together, and a power loss may keep only the marker.
func (p pebbleFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := p.x.failure.Load(); err != nil {
		return nil, *err
	}
	if strings.HasPrefix(filepath.Base(path), "marker.manifest.") {
		if err := disk.SyncDir(p.FS, filepath.Dir(path)); err != nil {
			return nil, err
		}
	}
	return p.FS.Create(path, category)
}
