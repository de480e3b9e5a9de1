package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// memberSize is about the memory of one ledger of a manifest, besides its object's name.
const memberSize = 320

// Manifests is a broker's cache of the manifests that it has read.
type Manifests struct {
	limit int64
	room  *semaphore.Weighted // for reads, which take about a megabyte each
	reads singleflight.Group
	mu    sync.Mutex
	held  []heldManifest // least recently used first
	size  int64
}

// NewManifests returns a cache of a size in bytes. It holds one manifest in any case.
func NewManifests(limit int64) *Manifests {
	return &Manifests{limit: limit, room: semaphore.NewWeighted(max(limit>>20, 4))}
}

type heldManifest struct {
	key     string
	members []span
	size    int64
}

// manifestKey changes when a folded span loses members, or its manifest is replaced.
func manifestKey(s span) string {
	return fmt.Sprint(s.segment.GetStore(), " ", s.segment.GetName(), " ", s.ledgers())
}

func (m *Manifests) get(key string) []span {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, held := range slices.Backward(m.held) {
		if held.key == key {
			m.held = append(slices.Delete(m.held, i, i+1), held)
			return held.members
		}
	}
	return nil
}

func (m *Manifests) put(key string, members []span) {
	held := heldManifest{key: key, members: members, size: int64(len(members) * (memberSize + len(members[0].segment.GetName())))}
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.size += held.size; m.size > m.limit && len(m.held) > 0; m.held = slices.Delete(m.held, 0, 1) {
		m.size -= m.held[0].size
	}
	m.held = append(m.held, held)
}

// members returns the ledgers that a span stands for: itself, unless it is folded. The slice must not be changed.
func (l *Log) members(ctx context.Context, s span) ([]span, error) {
	if s.fold == nil {
		return []span{s}, nil
	}
	cache, key := l.env.Manifests, manifestKey(s)
	if members := cache.get(key); members != nil {
		return members, nil
	}
	shared := l.shareRead(&cache.reads, fmt.Sprintf("%p %s", l, key), func() (any, error) {
		if err := cache.room.Acquire(l.ctx, 1); err != nil {
			return nil, l.Err()
		}
		defer cache.room.Release(1)
		members, err := l.readManifest(l.ctx, s)
		if err == nil {
			cache.put(key, members)
		}
		return members, cmp.Or(l.Err(), err)
	})
	select {
	case result := <-shared:
		members, _ := result.Val.([]span)
		return members, result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// readManifest asks the store.
func (l *Log) readManifest(ctx context.Context, s span) ([]span, error) {
	store, err := l.env.Registry.Store(ctx, s.segment.GetStore())
	if err != nil {
		return nil, err
	}
	object, err := objstore.ReadRange(ctx, store, s.segment.GetName(), 0, min(s.segment.GetSize(), archive.MaxManifest))
	var archived []*wire.ArchivedSpan
	if err == nil {
		archived, err = archive.Unfold(&wire.ArchivedSpan{Ledger: s.ledger, Span: s.encode()}, object)
	}
	if err != nil {
		return nil, l.storeFault(s.segment, err)
	}
	members := make([]span, len(archived))
	for i, a := range archived {
		members[i] = spanOf(a.GetLedger(), a.GetSpan())
	}
	return members, nil
}

// errMoved says that a span's object was replaced while it was being read.
var errMoved = fault.New(fault.Unavailable, "the ledger has been moved")

// first returns the first ledger for which a test holds, which must then hold for all later ones, and the
// ledger after it if that is known without a read. If there is none, it returns the last span and false.
func (l *Log) first(ctx context.Context, holds func(span) bool) (s, following span, found bool, err error) {
	for {
		l.mu.Lock()
		i := sort.Search(len(l.spans), func(i int) bool { return holds(l.spans[i]) })
		if s, following, found = l.before(min(i+1, len(l.spans))), (span{}), i < len(l.spans); i+1 < len(l.spans) {
			following = l.spans[i+1]
		}
		l.mu.Unlock()
		if following.fold != nil {
			if members := l.env.Manifests.get(manifestKey(following)); members != nil {
				following = members[0]
			} else {
				following = span{}
			}
		}
		if !found || s.fold == nil {
			return s, following, found, nil
		}
		members, err := l.members(ctx, s)
		if err == nil {
			if i = sort.Search(len(members)-1, func(i int) bool { return holds(members[i]) }); i+1 < len(members) {
				following = members[i+1]
			}
			return members[i], following, true, nil
		}
		if ctx.Err() != nil || l.stands(s) {
			return span{}, span{}, false, err
		}
	}
}

// stands reports whether the log still has a span with the same object.
func (l *Log) stands(s span) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := l.spanIndex(Position{Ledger: s.ledger})
	return i < len(l.spans) && l.spans[i].segment.GetName() == s.segment.GetName() && l.spans[i].ledgers() == s.ledgers()
}

// blameChange replaces the failure to read a ledger by errExpired or errMoved, if either may be its cause.
func (l *Log) blameChange(ctx context.Context, s span, err error) error {
	if err = l.unlessTrimmed(s, err); errors.Is(err, errExpired) || s.segment == nil || ctx.Err() != nil {
		return err
	}
	if now, _, ok, _ := l.locate(ctx, Position{Ledger: s.ledger}); ok && now.ledger == s.ledger && now.segment.GetName() != s.segment.GetName() {
		return errMoved
	}
	return err
}
