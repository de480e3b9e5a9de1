package store

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/varve/varve/bookie/internal/ballast"
	"github.com/varve/varve/bookie/internal/entrylog"
	"github.com/varve/varve/bookie/internal/index"
	"github.com/varve/varve/bookie/internal/journal"
	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/entry"
)

// Open brings a store back to where its last sync left it. The caller has locked its folders.
func Open(opts Options) (*Store, error) {
	usage, err := opts.FS.GetDiskUsage(opts.Dir)
	if err != nil {
		return nil, err
	}
	capacity := int64(min(usage.TotalBytes, math.MaxInt64))
	s := &Store{
		opts:       opts,
		unreadable: map[entrylog.ID]time.Time{},
		sizes:      sizesFor(opts.Memory, min(capacity, cmp.Or(opts.DiskLimit, capacity))),
		sealed:     make(chan struct{}, 1),
		changed:    make(chan struct{}, 1),
		failed:     make(chan struct{}),
		closing:    make(chan struct{}),
		stopped:    make(chan struct{}),
	}
	s.room.L = &s.mu
	s.reads = budget.NewShare(s.sizes.reads)
	if err := s.open(); err != nil {
		if _ = s.release(); ballast.IsFull(err) {
			err = fmt.Errorf("%w; free some space on that disk, then start the bookie again", err)
		}
		return nil, err
	}
	go s.run()
	return s, nil
}

func (s *Store) open() (err error) {
	if err := s.openDisks(); err != nil {
		return err
	}
	s.journal, err = journal.Open(journal.Options{
		FS: s.journalDisk, Dir: s.opts.JournalDir, Bookie: s.opts.Bookie, GenerationSize: s.sizes.table, Failed: s.fail, Committed: s.opts.Committed,
	})
	if err != nil {
		return err
	}
	if s.logs, err = entrylog.Open(s.dataDisk, filepath.Join(s.opts.Dir, EntriesDir)); err != nil {
		return err
	}
	if err = s.openIndex(); err == nil {
		err = s.recover()
	}
	if errors.Is(err, index.ErrDamaged) {
		s.opts.Logger.Error("the index is damaged; discarding it", "error", err)
		if err = s.resetIndex(); err == nil {
			err = s.recover()
		}
	}
	if err != nil {
		return err
	}
	generation, err := s.journal.Start()
	if err != nil {
		return fmt.Errorf("cannot write the journal in %s: %w", s.opts.JournalDir, err)
	}
	err = s.index.Update(func(c *index.Change) error {
		c.Checkpoint.Journal = generation
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.journal.Release(generation); err != nil {
		return err
	}
	return s.measure()
}

// recover indexes whatever the entry logs and the journal hold beyond the checkpoint.
func (s *Store) recover() error {
	from := s.index.Checkpoint().Journal
	indexLost := from == 0 && !s.opts.New
	if indexLost {
		s.opts.Logger.Error("the index is lost; rebuilding it from the entry logs", "folder", s.opts.Dir)
	}
	if err := s.salvageLogs(); err != nil {
		return err
	}
	damage, err := s.journal.Replay(from, func(entries []entry.Entry) error {
		// Stable, so that the last copy of an entry wins, as it did in the write cache.
		slices.SortStableFunc(entries, func(a, b entry.Entry) int {
			return cmp.Or(cmp.Compare(a.Ledger(), b.Ledger()), cmp.Compare(a.ID(), b.ID()))
		})
		return s.index.Update(func(c *index.Change) error { return s.append(c, slices.All(entries)) })
	})
	if err != nil {
		return err
	}
	if s.highest, err = s.index.Highest(); err != nil {
		return err
	}
	journalDamaged := from != 0 && len(damage) > 0
	if journalDamaged {
		s.opts.Logger.Error("the journal is damaged where it was synced", "folder", s.opts.JournalDir, "damage", damage)
	}
	if !indexLost && !journalDamaged {
		return nil
	}
	return s.index.Update(func(c *index.Change) error {
		c.Checkpoint.Doubt = max(c.Checkpoint.Doubt, s.opts.LastLedger, s.highest)
		s.opts.Logger.Warn("entries may be lost: a miss in these ledgers will be answered as unknown", "up_to_ledger", c.Checkpoint.Doubt)
		return nil
	})
}

// salvageLogs indexes the logs that the index does not know, and the tail of the last one
// that it does. After a crash that is one table at most; for a new index it is everything.
func (s *Store) salvageLogs() error {
	ids, err := s.logs.List()
	if err != nil {
		return err
	}
	known := s.index.Logs()
	var lastKnown entrylog.ID
	for id := range known {
		lastKnown = max(lastKnown, id)
	}
	s.lastLog = max(s.lastLog, lastKnown)
	for _, id := range ids {
		s.lastLog = max(s.lastLog, id)
		usage, ok := known[id]
		if ok && id != lastKnown {
			continue
		}
		err := s.index.Update(func(c *index.Change) error {
			size, err := s.logs.Salvage(id, usage.Size, func(offset int64, e entry.Entry) error {
				return c.Put(e.Ledger(), index.Location{ID: e.ID(), Log: id, Offset: offset, Size: len(e)}, e.LAC())
			})
			c.SetLogSize(id, max(size, usage.Size))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) openIndex() (err error) {
	s.index, err = index.Open(index.Options{
		FS: s.dataDisk, Dir: filepath.Join(s.opts.Dir, IndexDir), CacheSize: s.sizes.index, Logger: s.opts.Logger, Failed: s.fail,
	})
	return err
}

// resetIndex replaces the index with an empty one.
func (s *Store) resetIndex() error {
	if s.index != nil {
		_ = s.index.Close() // it may well repeat the damage
		s.index = nil
	}
	// The renaming makes it vanish at once: half of an index might pass for a whole one.
	fsys, dir := s.dataDisk, filepath.Join(s.opts.Dir, IndexDir)
	discarded := dir + ".damaged"
	if err := cmp.Or(s.closeLog(), fsys.RemoveAll(discarded)); err != nil {
		return err
	}
	if err := disk.Rename(fsys, dir, discarded); err != nil {
		return err
	}
	if err := fsys.RemoveAll(discarded); err != nil {
		return err
	}
	return s.openIndex()
}

// replaceIndex rebuilds the index of a running store. Lookups wait meanwhile.
func (s *Store) replaceIndex(cause error) error {
	s.opts.Logger.Error("the index is damaged; rebuilding it from the entry logs", "error", cause)
	s.swapping.Lock()
	defer s.swapping.Unlock()
	checkpoint := s.index.Checkpoint()
	s.mu.Lock()
	checkpoint.Doubt = max(checkpoint.Doubt, s.highest)
	s.mu.Unlock()

	err := s.resetIndex()
	if err == nil {
		err = s.salvageLogs()
	}
	if err == nil {
		err = s.index.Update(func(c *index.Change) error {
			c.Checkpoint = checkpoint
			return nil
		})
	}
	if err != nil && s.index != nil {
		// Half of an index would call entries absent.
		_ = s.index.Close()
		s.index = nil
	}
	s.noteDamage()
	return err
}
