package store

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/varve/varve/bookie/internal/entrylog"
	"github.com/varve/varve/bookie/internal/index"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/pool"
)

// scrubStep is the most that Scrub reads at once, but for one large entry.
const scrubStep = 512 << 10

// recordDamage durably marks entries as damaged. It returns errMoved if some were no longer where they were read.
func (s *Store) recordDamage(ledger int64, damaged []index.Location) error {
	if len(damaged) == 0 {
		return nil
	}
	marked := 0
	err := s.write(func() error {
		return s.index.Update(func(c *index.Change) (err error) {
			marked, err = s.markDamaged(c, ledger, damaged)
			return err
		})
	})
	if marked > 0 {
		s.noteDamage()
	}
	if err == nil && marked < len(damaged) {
		return errMoved
	}
	return err
}

func (s *Store) markDamaged(c *index.Change, ledger int64, damaged []index.Location) (marked int, err error) {
	for _, l := range damaged {
		there, err := c.MarkDamaged(ledger, l)
		if err != nil {
			return 0, err
		}
		if !there {
			continue
		}
		marked++
		// Copies that heal must not go to a file that may have been removed or cut.
		if s.log != nil && s.log.ID() == l.Log {
			if err := s.closeLog(); err != nil {
				return 0, err
			}
		}
	}
	if marked > 0 {
		s.opts.Logger.Error("entries are damaged; they are unknown here until they are copied from another bookie",
			"ledger", ledger, "first_entry", damaged[0].ID, "count", marked, "file", s.logs.Path(damaged[0].Log))
	}
	return marked, nil
}

// noteDamage comes after the index shows the damage, so that whoever hears of it sees it.
func (s *Store) noteDamage() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.damages++
	nap.Wake(s.changed)
}

// Scrub reads every entry in the entry logs once, and records the damage that it finds.
// After each read it calls pace with the size, and ends if that fails.
func (s *Store) Scrub(ctx context.Context, pace func(ctx context.Context, bytes int) error) error {
	var logs map[entrylog.ID]index.Usage
	err := s.withIndex(func(x *index.Index) error {
		logs = x.Logs()
		return nil
	})
	if err != nil || len(logs) == 0 {
		return err
	}
	// A random start, so that a bookie that is often restarted still gets to every log.
	ids := slices.Sorted(maps.Keys(logs))
	start := rand.IntN(len(ids))
	ids = slices.Concat(ids[start:], ids[:start])

	// Files that are missing or cut short come first, at full speed.
	var whole []entrylog.ID
	for _, id := range ids {
		size, statErr := s.logs.Size(id)
		if errors.Is(statErr, fs.ErrNotExist) || statErr == nil && size < logs[id].Size {
			err = cmp.Or(err, s.scrubLog(ctx, id, func(ctx context.Context, _ int) error { return ctx.Err() }))
		} else {
			whole = append(whole, id)
		}
	}
	for _, id := range whole {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err = cmp.Or(err, s.scrubLog(ctx, id, pace))
	}
	return err
}

func (s *Store) scrubLog(ctx context.Context, id entrylog.ID, pace func(context.Context, int) error) error {
	for at := new(index.Cursor); ; {
		var ledger int64
		var locs []index.Location
		err := s.withIndex(func(x *index.Index) (err error) {
			ledger, locs, err = x.NextInLog(id, at, scrubStep)
			return err
		})
		if err != nil || len(locs) == 0 {
			return err
		}
		_, damaged, buf, err := s.loadAll(ledger, locs)
		size := len(*buf)
		if pool.GiveBack(buf); err == nil {
			err = s.recordDamage(ledger, damaged)
		}
		if err != nil && !errors.Is(err, errMoved) {
			return err
		}
		if err := pace(ctx, size); err != nil {
			return err
		}
	}
}
