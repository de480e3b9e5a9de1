package index

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2"

	"github.com/varve/varve/bookie/internal/entrylog"
	"github.com/varve/varve/bookie/internal/journal"
	"github.com/varve/varve/internal/disk"
)

// Options describe an index.
type Options struct {
	FS        disk.FS
	Dir       string
	CacheSize int64
	Logger    *slog.Logger
	// Failed is told when Pebble cannot write.
	Failed func(error)
}

// Checkpoint is the state that is committed with each change.
type Checkpoint struct {
	// Journal is the first generation whose entries may not be indexed. It is 0 until the index is complete.
	Journal journal.Generation
	// Doubt is the highest ledger of which entries may have been lost without trace.
	Doubt int64
}

// Usage says how much of an entry log is of use.
type Usage struct{ Size, Live int64 }

// Index may be read concurrently, also during the one Change that there may be at a time.
type Index struct {
	opts    Options
	db      *pebble.DB
	damage  atomic.Pointer[error]
	failure atomic.Pointer[error]
	wedged  bool // Pebble panicked, and may still hold its locks
	commits int64
	opening opening

	mu         sync.Mutex
	checkpoint Checkpoint
	logs       map[entrylog.ID]Usage
	logBytes   int64
}

// Open opens an index, or creates an empty one.
func Open(opts Options) (*Index, error) {
	if err := disk.MakeDir(opts.FS, opts.Dir); err != nil {
		return nil, err
	}
	if err := claimVersion(opts.FS, opts.Dir); err != nil {
		return nil, err
	}
	x := &Index{opts: opts, logs: map[entrylog.ID]Usage{}}
	if err := x.openPebble(); err != nil {
		// Pebble does not mark all that it finds wrong with its files, so we pick out what is wrong elsewhere.
		if failure := x.failure.Load(); failure != nil {
			return nil, *failure
		}
		if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.ENOENT && errno != syscall.EIO {
			return nil, fmt.Errorf("cannot open the index in %s: %w", opts.Dir, err)
		}
		return nil, x.noteDamage(err)
	}
	if err := x.load(); err != nil {
		_ = x.Close()
		return nil, err
	}
	return x, nil
}

func (x *Index) load() error {
	var begun, checkpoints int64
	if _, err := x.get(x.db, key(begunTag), &begun); err != nil {
		return err
	}
	err := x.scan(x.db, key(checkpointTag), after(key(checkpointTag)), func(k, v []byte) (bool, error) {
		var generation int64
		_, err := takeNumbers(v, &generation, &x.checkpoint.Doubt)
		x.checkpoint.Journal = journal.Generation(generation)
		checkpoints++
		return true, errors.Join(err, decodeKey(k, &x.commits))
	})
	if err != nil {
		return err
	}
	if checkpoints != min(begun, 1) {
		return fmt.Errorf("%w: some of its commits are lost", ErrDamaged)
	}
	return x.scan(x.db, key(logTag), after(key(logTag)), func(k, v []byte) (bool, error) {
		var id int64
		var u Usage
		_, err := takeNumbers(v, &u.Size, &u.Live)
		err = errors.Join(err, decodeKey(k, &id))
		x.logs[entrylog.ID(id)] = u
		x.logBytes += u.Size
		return true, err
	})
}

// Checkpoint returns the checkpoint last committed.
func (x *Index) Checkpoint() Checkpoint {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.checkpoint
}

// Logs returns the usage of each entry log.
func (x *Index) Logs() map[entrylog.ID]Usage {
	x.mu.Lock()
	defer x.mu.Unlock()
	return maps.Clone(x.logs)
}

// DiskSize returns the size of the index and of the entry logs that it knows.
func (x *Index) DiskSize() int64 {
	own := int64(x.db.Metrics().DiskSpaceUsage())
	x.mu.Lock()
	defer x.mu.Unlock()
	return own + x.logBytes
}

// Damage returns the first damage that any use of the index has met, if any.
func (x *Index) Damage() error {
	if err := x.damage.Load(); err != nil {
		return *err
	}
	return nil
}

// Close closes the index.
func (x *Index) Close() error {
	if x.wedged {
		return *x.failure.Load()
	}
	return x.db.Close()
}

func isDamage(err error) bool {
	return errors.Is(err, ErrDamaged) || pebble.IsCorruptionError(err) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EIO)
}

// check passes on the error of a read, and remembers it if it shows damage.
func (x *Index) check(err error) error {
	if err != nil && isDamage(err) {
		return x.noteDamage(err)
	}
	return err
}

func (x *Index) noteDamage(err error) error {
	if !errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	x.damage.CompareAndSwap(nil, &err)
	return err
}
