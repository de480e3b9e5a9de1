package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/varve/varve/bookie/internal/entrylog"
	"github.com/varve/varve/bookie/internal/index"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/pool"
)

const (
	// A log is compacted once one part in this many is garbage.
	garbageAtLeisure = 3
	garbageInNeed    = 20

	compactStep = 512 << 10 // read at once
	compactTurn = 4 << 20   // moved before checkpoints get a turn

	// unreadableRest is how long a log that could not be read leaves the turn to others.
	unreadableRest = time.Minute
)

// Ledgers returns the ledgers that have entries in the entry logs, ascending.
func (s *Store) Ledgers() (ledgers []int64, err error) {
	err = s.withIndex(func(x *index.Index) (err error) {
		ledgers, err = x.Ledgers()
		return err
	})
	return ledgers, err
}

// Highest returns the highest ledger that the store has held since it was opened, or 0.
func (s *Store) Highest() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.highest
}

// Drop durably forgets the entries of some ledgers that are in the entry logs. Entries in the
// write cache stay, just as they would in a replay, and reach the logs with the next checkpoint.
func (s *Store) Drop(ledgers []int64) error {
	return s.write(func() error {
		return s.index.Update(func(c *index.Change) error {
			for _, ledger := range ledgers {
				if err := c.DropLedger(ledger); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// Compact removes the entry logs in which nothing is live, and empties the one with the least
// to move among those that are worth it. It reports whether another call has more to do.
func (s *Store) Compact(ctx context.Context) (more bool, err error) {
	var victim entrylog.ID
	err = s.write(func() error {
		if victim = s.chooseVictim(); s.log != nil && s.log.ID() == victim {
			if err := s.closeLog(); err != nil {
				return err
			}
		}
		return s.removeEmptyLogs()
	})
	if err != nil || victim == 0 {
		return false, err
	}
	m := &move{Store: s, from: victim}
	for !m.done {
		if err := cmp.Or(s.write(m.takeTurn), ctx.Err()); err != nil {
			return false, err
		}
	}
	if m.unreadable != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.unreadable[victim] = time.Now()
		return false, m.unreadable
	}
	return m.moved > 0, nil
}

func (s *Store) chooseVictim() (victim entrylog.ID) {
	s.mu.Lock()
	available, worth := s.space.available-s.cache.bytes, int64(garbageAtLeisure)
	if s.roomLeft() < s.space.reserve {
		worth = garbageInNeed
	}
	maps.DeleteFunc(s.unreadable, func(_ entrylog.ID, at time.Time) bool { return time.Since(at) > unreadableRest })
	unreadable := maps.Clone(s.unreadable)
	s.mu.Unlock()
	least := available - s.sizes.log/4 // some is left for the index
	for id, u := range s.index.Logs() {
		if _, ok := unreadable[id]; ok {
			continue
		}
		if garbage := u.Size - entrylog.HeaderSize - u.Live; u.Live > 0 && u.Live < least && garbage*worth >= u.Size {
			victim, least = id, u.Live
		}
	}
	return victim
}

// removeEmptyLogs removes the files first: one that the index had forgotten would be salvaged.
func (s *Store) removeEmptyLogs() error {
	logs := s.index.Logs()
	maps.DeleteFunc(logs, func(_ entrylog.ID, u index.Usage) bool { return u.Live > 0 })
	if len(logs) == 0 {
		return nil
	}
	ids := slices.Collect(maps.Keys(logs))
	if s.log != nil && slices.Contains(ids, s.log.ID()) {
		if err := s.closeLog(); err != nil {
			return err
		}
	}
	if err := s.logs.Remove(ids); err != nil {
		return err
	}
	return s.index.Update(func(c *index.Change) (err error) {
		for _, id := range ids {
			err = errors.Join(err, c.DropLog(id))
		}
		return err
	})
}

// move appends the live entries of a log to the current one, just as a checkpoint would.
type move struct {
	*Store
	from       entrylog.ID
	at         index.Cursor
	moved      int // bytes
	marked     int // entries found damaged
	unreadable error
	done       bool
}

func (m *move) takeTurn() error {
	goal, marked := m.moved+min(compactTurn, m.sizes.table), m.marked
	err := m.index.Update(func(c *index.Change) error {
		for !m.done && m.moved < goal {
			if err := m.step(c); err != nil {
				return err
			}
		}
		return m.syncLog(c)
	})
	if m.marked > marked {
		m.noteDamage()
	}
	return err
}

func (m *move) step(c *index.Change) error {
	ledger, locs, err := m.index.NextInLog(m.from, &m.at, compactStep)
	if m.done = len(locs) == 0; m.done {
		return err
	}
	candidates, damaged, buf, err := m.loadAll(ledger, locs)
	defer pool.GiveBack(buf)
	if err != nil {
		m.done, m.unreadable = true, err // no reason to stop the store
		return nil
	}
	for _, found := range candidates {
		if found.data == nil {
			continue
		}
		if err := m.appendOne(c, entry.Entry(found.data)); err != nil {
			return err
		}
	}
	marked, err := m.markDamaged(c, ledger, damaged)
	m.moved, m.marked = m.moved+len(*buf), m.marked+marked
	return err
}
