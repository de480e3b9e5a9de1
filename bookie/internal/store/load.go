package store

import (
	"errors"

	"github.com/varve/varve/bookie/internal/entrylog"
	"github.com/varve/varve/bookie/internal/index"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/pool"
)

// load reads into buf those candidates that are in entry logs, one read for each run,
// and checks them. It returns the locations that do not hold what they should.
func (s *Store) load(ledger int64, candidates []candidate, buf []byte) (damaged []index.Location, err error) {
	for len(candidates) > 0 {
		if candidates[0].Log == 0 {
			candidates = candidates[1:]
			continue
		}
		n, size := 1, candidates[0].Size
		for ; n < len(candidates) && candidates[n].Follows(candidates[n-1].Location); n++ {
			size += candidates[n].Size
		}
		runErr := s.logs.ReadAt(candidates[0].Log, buf[:size], candidates[0].Offset)
		for i, c := range candidates[:n] {
			data, err := buf[:c.Size], runErr
			buf = buf[c.Size:]
			if entrylog.IsLoss(err) && n > 1 {
				err = s.logs.ReadAt(c.Log, data, c.Offset) // the loss may be of part of the run only
			}
			if err == nil {
				err = checkEntry(data, ledger, c.ID)
			}
			switch {
			case err == nil:
				candidates[i].data = data
			case errors.Is(err, entry.ErrCorrupt) || entrylog.IsLoss(err):
				damaged = append(damaged, c.Location)
			default:
				return nil, err
			}
		}
		candidates = candidates[n:]
	}
	return damaged, nil
}

func checkEntry(data []byte, ledger, id int64) error {
	e, err := entry.Parse(data)
	if err == nil && (e.Ledger() != ledger || e.ID() != id) {
		return entry.ErrCorrupt
	}
	return err
}

// loadAll is load for entries that are all in logs. The caller releases the buffer, also after an error.
func (s *Store) loadAll(ledger int64, locs []index.Location) ([]candidate, []index.Location, *[]byte, error) {
	candidates, size := make([]candidate, len(locs)), 0
	for i, l := range locs {
		candidates[i].Location = l
		size += l.Size
	}
	buf := pool.Borrow(size)
	damaged, err := s.load(ledger, candidates, *buf)
	return candidates, damaged, buf, err
}
