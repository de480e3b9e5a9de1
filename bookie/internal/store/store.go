// Package store is a bookie's storage engine. It knows nothing of etcd or sockets.
//
// An entry is copied into the active table of the write cache, and the journal takes
// it from there. A table and a journal generation begin and end together. A table that is
// full or old is sealed, and then checkpointed: its entries become durable in an entry log, and
// one index commit records both where they are and that the generation is no longer needed.
// Only then does the table leave the cache, so a look at the cache and then at the index
// misses nothing.
package store

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/varve/varve/bookie/internal/ballast"
	"github.com/varve/varve/bookie/internal/entrylog"
	"github.com/varve/varve/bookie/internal/index"
	"github.com/varve/varve/bookie/internal/journal"
	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/internal/disk"
)

// The folders that a store keeps in its own.
const (
	EntriesDir = "entries"
	IndexDir   = "index"
)

const (
	tick     = 500 * time.Millisecond
	maxAge   = 2 * time.Second  // of a table
	calmTime = 10 * time.Second // after which a burst is over, and what it took is given back
)

// Options describe a store.
type Options struct {
	FS              disk.FS
	Dir, JournalDir string
	Bookie          string
	// New says that the store has never taken an entry, so that finding nothing is no loss.
	New bool
	// LastLedger is at least as high as any ledger that the store may have held.
	LastLedger int64
	Memory     int64
	DiskLimit  int64
	Logger     *slog.Logger
	// Committed, if it is set, is told how long each write and sync of the journal took.
	Committed func(time.Duration)
}

// Ticket stands for a write. Passing it to Sync waits for that write and all before it.
type Ticket = journal.Ticket

// Store is safe for concurrent use. Its locks are taken in the order of their declaration.
type Store struct {
	opts    Options
	sizes   sizes
	journal *journal.Journal
	logs    *entrylog.Folder
	reads   *budget.Share
	// dataDisk and journalDisk are one if the folders share a file system.
	dataDisk, journalDisk *ballast.FS

	// turnstile is held by the add that waits for room, so that small ones cannot starve it.
	turnstile sync.Mutex

	// writing is held to change the entry logs or the index.
	writing sync.Mutex
	log     *entrylog.Writer // nil between logs
	lastLog entrylog.ID

	// swapping is held for reading to use the index without holding writing, and for writing to replace it.
	swapping sync.RWMutex
	index    *index.Index // nil if a rebuild failed

	mu         sync.Mutex
	unreadable map[entrylog.ID]time.Time // when compaction last failed to read a log
	room       sync.Cond                 // a table was released, or the store failed
	cache      cache
	space      space
	highest    int64 // ledger
	damages    uint64
	err        error

	sealed  chan struct{}
	changed chan struct{}
	failed  chan struct{}
	closing chan struct{}
	stopped chan struct{}
}

// sizes divides memory and disk.
type sizes struct {
	table, cache int
	reads, index int64
	log          int64
}

// sizesFor keeps the journal and the reserve to a modest part of a small disk. There the
// ballast, which is a log's worth, also has room to journal a whole cache and checkpoint a table.
func sizesFor(memory, capacity int64) sizes {
	cache := min(memory/4*3, capacity/24, 128<<20)
	table := max(min(cache/3, 16<<20), 16<<10)
	return sizes{
		table: int(table), cache: int(max(cache, 2*table)),
		reads: memory / 16 * 3, index: min(memory/32, 8<<20),
		log: min(capacity/16, 64<<20),
	}
}

// Sync returns once a write is durable.
func (s *Store) Sync(t Ticket) error { return s.journal.Sync(t) }

// Probe succeeds if the store takes entries, be it only into its reserve, and its journal takes a write.
func (s *Store) Probe() error {
	s.mu.Lock()
	err := s.checkSpace(0, s.space.readOnly)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return errors.Join(s.Err(), s.journal.Sync(s.journal.Touch()))
}

// Status is what a store says of itself.
type Status struct {
	ReadOnly bool
	// Used is the size of its files, and Free is what it can still take.
	Used, Free int64
	// Damages grows each time that it finds damage.
	Damages uint64
}

// Status returns the store's status.
func (s *Store) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Status{ReadOnly: s.space.readOnly, Used: s.space.used, Free: max(s.roomLeft(), 0), Damages: s.damages}
}

// Changed returns a channel that gets a value when ReadOnly or Damages has changed.
func (s *Store) Changed() <-chan struct{} { return s.changed }

// Failed returns a channel that is closed once a write or sync has failed. The store never
// writes again: what the system's cache holds after such a failure cannot be trusted.
func (s *Store) Failed() <-chan struct{} { return s.failed }

// Err returns the failure, if any.
func (s *Store) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *Store) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
		close(s.failed)
		s.room.Broadcast()
	}
}

// run checkpoints sealed tables, and does what depends on time.
func (s *Store) run() {
	defer close(s.stopped)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-s.closing:
			return
		case <-s.failed:
			return
		case <-s.sealed:
		case <-ticker.C:
			calm := s.age()
			// Any write, even of nothing, measures the disk and rebuilds a damaged index.
			_ = s.write(func() error {
				if calm {
					return s.journal.Trim()
				}
				return nil
			})
		}
		_ = s.flushSealed() // fails only with the store
	}
}

// Close checkpoints, unless the store has failed. No other call may be in progress.
func (s *Store) Close() error {
	close(s.closing)
	<-s.stopped
	if s.Err() != nil {
		_ = s.release() // what follows from the failure is no news
		return nil
	}
	return errors.Join(s.Checkpoint(), s.release())
}

func (s *Store) release() error {
	err := s.closeLog()
	if s.journal != nil {
		err = errors.Join(err, s.journal.Close())
	}
	if s.index != nil {
		err = errors.Join(err, s.index.Close())
	}
	if s.logs != nil {
		s.logs.Close()
	}
	s.cache.freeAll()
	return err
}
