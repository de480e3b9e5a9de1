package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/varve/varve/bookie/internal/index"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/pool"
)

const (
	maxAnswer    = 4 << 20
	readAheadGap = 4 << 10 // is fetched rather than skipped
)

// errMoved says that compaction or collection took an entry away between its lookup and its reading.
var errMoved = errors.New("the entry has moved")

// Answer speaks for each id from the first one asked for to Through.
type Answer struct {
	// Entries are ascending and checked. They are valid until Release.
	Entries [][]byte
	Through int64
	// RestAbsent says that the ids left out were never synced. Otherwise they are unknown.
	RestAbsent bool

	store  *Store
	tables []*table
	buffer *[]byte
	taken  int64 // from the share for reads
}

// Release gives back the memory that the entries are in.
func (a *Answer) Release() {
	a.store.mu.Lock()
	for _, t := range a.tables {
		a.store.unpin(t)
	}
	a.store.mu.Unlock()
	pool.GiveBack(a.buffer)
	if a.taken > 0 {
		a.store.reads.Release(a.taken)
	}
	*a = Answer{store: a.store}
}

// candidate is an entry that the store holds, or held.
type candidate struct {
	index.Location
	data []byte // nil until it is read, and if it is damaged
}

// selection gathers the candidates for one answer, from sources that are each ascending.
type selection struct {
	last       int64 // every source has been seen up to here
	maxBytes   int
	bytes      int // from the current source
	candidates []candidate
}

func (sel *selection) offer(c candidate) (more bool) {
	size := max(c.Size, entry.HeaderSize)
	if sel.bytes > 0 && sel.bytes+size > sel.maxBytes {
		sel.last = min(sel.last, c.ID-1)
		return false
	}
	sel.bytes += size
	sel.candidates = append(sel.candidates, c)
	return true
}

// merge leaves one candidate for each id, from the earliest source, and no more than fit.
func (sel *selection) merge() {
	all := sel.candidates
	slices.SortStableFunc(all, func(a, b candidate) int { return cmp.Compare(a.ID, b.ID) })
	all = slices.CompactFunc(all, func(a, b candidate) bool { return a.ID == b.ID })
	sel.candidates, sel.bytes = all[:0], 0
	for _, c := range all {
		if c.ID > sel.last || !sel.offer(c) {
			break
		}
	}
	sel.bytes = 0
}

// Read returns a ledger's entries from first to last, 0 ≤ first ≤ last, or as many as fit in
// maxBytes, but one in any case. The caller must release the answer soon.
func (s *Store) Read(ctx context.Context, ledger, first, last int64, maxBytes int) (*Answer, error) {
	a := &Answer{store: s}
	for {
		sel := selection{last: last, maxBytes: min(maxBytes, maxAnswer, int(s.sizes.reads/2))}
		err := s.read(ctx, a, ledger, first, &sel)
		if err == nil {
			return a, nil
		}
		if a.Release(); !errors.Is(err, errMoved) {
			return nil, err
		}
	}
}

func (s *Store) read(ctx context.Context, a *Answer, ledger, first int64, sel *selection) error {
	asked := sel.last
	a.tables = s.selectCached(sel, ledger, first)
	sel.merge()
	doubt := true
	if int64(len(sel.candidates))-1 != sel.last-first {
		err := s.withIndex(func(x *index.Index) error {
			doubt = ledger <= x.Checkpoint().Doubt
			return x.Locate(ledger, first, sel.last, func(l index.Location) bool { return sel.offer(candidate{Location: l}) })
		})
		if err != nil {
			return err
		}
		sel.merge()
	}
	for i, c := range sel.candidates {
		if c.data != nil && checkEntry(c.data, ledger, c.ID) != nil {
			sel.candidates[i].data = nil
		}
	}
	if err := s.readLogs(ctx, a, ledger, sel.candidates); err != nil {
		return err
	}
	if a.taken > 0 && (sel.last < asked || len(sel.candidates) > 1) && sel.last < math.MaxInt64 {
		s.readAhead(ledger, sel.last+1, a.taken)
	}
	a.conclude(sel.candidates, first, sel.last, doubt)
	return nil
}

// selectCached offers the cached entries, newest table first, and pins the tables that have any.
func (s *Store) selectCached(sel *selection, ledger, first int64) (pinned []*table) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range slices.Backward(s.cache.tables) {
		for id, e := range t.Range(ledger, first, sel.last) {
			if !sel.offer(candidate{Location: index.Location{ID: id, Size: len(e)}, data: e}) {
				break
			}
		}
		if sel.bytes > 0 {
			t.users++
			pinned = append(pinned, t)
		}
		sel.bytes = 0
	}
	return pinned
}

// readLogs reads the candidates that are in entry logs.
func (s *Store) readLogs(ctx context.Context, a *Answer, ledger int64, candidates []candidate) error {
	size := 0
	for _, c := range candidates {
		if c.Log != 0 {
			size += c.Size
		}
	}
	if size == 0 {
		return nil
	}
	if err := s.reads.Acquire(ctx, int64(size)); err != nil {
		return err
	}
	a.taken, a.buffer = int64(size), pool.Borrow(size)
	damaged, err := s.load(ledger, candidates, *a.buffer)
	if err != nil {
		return err
	}
	return s.recordDamage(ledger, damaged)
}

// readAhead has the system fetch about size bytes of a ledger's next entries, wherever they lie.
func (s *Store) readAhead(ledger, first, size int64) {
	var span index.Location
	fetch := func() {
		if span.Log != 0 {
			s.logs.ReadAhead(span.Log, span.Offset, int64(span.Size))
		}
	}
	// The read of those entries will meet any error again.
	_ = s.withIndex(func(x *index.Index) error {
		return x.Locate(ledger, first, math.MaxInt64, func(l index.Location) bool {
			if gap := l.Offset - span.Offset - int64(span.Size); l.Log == span.Log && gap >= 0 && gap <= readAheadGap {
				span.Size += int(gap) + l.Size
			} else {
				fetch()
				span = l
			}
			size -= int64(max(l.Size, entry.HeaderSize))
			return size > 0
		})
	})
	fetch()
}

// conclude fills in the answer. One answer cannot call some ids absent and
// others unknown, so it ends before the first miss of a second kind.
func (a *Answer) conclude(candidates []candidate, first, last int64, doubt bool) {
	a.Entries, a.Through = make([][]byte, 0, len(candidates)), last
	absent, unknown := false, false
	miss := func(id int64, sure bool) bool {
		if sure && unknown || !sure && absent {
			a.Through = id - 1
			return false
		}
		absent, unknown = sure, !sure
		return true
	}
	defer func() { a.RestAbsent = !unknown }()
	seen := first - 1
	for _, c := range candidates {
		if c.ID-1 > seen && !miss(seen+1, !doubt) || c.data == nil && !miss(c.ID, false) {
			return
		}
		if seen = c.ID; c.data != nil {
			a.Entries = append(a.Entries, c.data)
		}
	}
	if seen < last {
		miss(seen+1, !doubt)
	}
}

// LAC returns the highest last add confirmed that a ledger's entries carry, or -1.
func (s *Store) LAC(ledger int64) (int64, error) {
	lac := int64(-1)
	s.mu.Lock()
	for _, t := range s.cache.tables {
		lac = max(lac, t.LAC(ledger))
	}
	s.mu.Unlock()
	err := s.withIndex(func(x *index.Index) error {
		indexed, err := x.LAC(ledger)
		lac = max(lac, indexed)
		return err
	})
	return lac, err
}

// Inventory returns a bit for each id from first to last, set if
// the entry is synced and not known to be damaged. It reads no entry.
func (s *Store) Inventory(ledger, first, last int64) ([]byte, error) {
	held := make([]byte, (last-first)/8+1)
	set := func(id int64) { held[(id-first)/8] |= 1 << ((id - first) % 8) }
	var seen Ticket
	s.mu.Lock()
	for _, t := range s.cache.tables {
		for id := range t.Range(ledger, first, last) {
			set(id)
			if seen == 0 {
				seen = s.journal.Last()
			}
		}
	}
	s.mu.Unlock()
	err := s.withIndex(func(x *index.Index) error {
		return x.Locate(ledger, first, last, func(l index.Location) bool {
			if !l.Damaged() {
				set(l.ID)
			}
			return true
		})
	})
	return held, errors.Join(err, s.journal.Sync(seen))
}

// Has reports whether the store has synced this very entry, and reads it back whole.
func (s *Store) Has(ctx context.Context, e entry.Entry) bool {
	if synced, err := s.Inventory(e.Ledger(), e.ID(), e.ID()); err != nil || synced[0] == 0 {
		return false
	}
	answer, err := s.Read(ctx, e.Ledger(), e.ID(), e.ID(), len(e))
	if err != nil {
		return false
	}
	defer answer.Release()
	return len(answer.Entries) == 1 && bytes.Equal(answer.Entries[0], e)
}
