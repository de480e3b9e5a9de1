package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

// manifestsAtOnce bounds the memory that manifests take while they are checked.
const manifestsAtOnce = 4

// Gap is a run of ledgers that cannot be read.
type Gap struct {
	// After is the ledger before the run, or 0, and Through its last.
	After, Through int64
	Messages       int64
	// Cause is what is wrong with the first of them.
	Cause error
}

func (g Gap) String() string {
	return fmt.Sprintf("%d messages, after ledger %d and up to ledger %d: %v", g.Messages, g.After, g.Through, g.Cause)
}

func folderOf(name string) string { return name[:strings.LastIndexByte(name, '/')+1] }

// Gaps checks that the spans, which go on from the partition's trim point, follow from one another, and
// that each object they refer to is listed with its size. It reads manifests, and no segments.
func (s *Survey) Gaps(ctx context.Context, spans []*wire.ArchivedSpan) ([]Gap, error) {
	var gaps []Gap
	end := s.partition.GetTrim()
	note := func(a *wire.ArchivedSpan, cause error) {
		if cause != nil {
			if len(gaps) == 0 || gaps[len(gaps)-1].Through != end.GetLedger() {
				gaps = append(gaps, Gap{After: end.GetLedger(), Cause: cause})
			}
			g := &gaps[len(gaps)-1]
			g.Through, g.Messages = a.GetLedger(), g.Messages+EndOf(a).GetMessages()-end.GetMessages()
		}
		end = EndOf(a)
	}
	for some := range slices.Chunk(spans, manifestsAtOnce) {
		opened, err := s.unfoldAll(ctx, some)
		if err != nil {
			return nil, err
		}
		for i, o := range opened {
			if o.damage != nil {
				note(some[i], o.damage)
			}
			for _, a := range o.spans {
				cause := CheckFollows(end, a)
				if cause == nil {
					cause = s.check(ctx, a.GetSpan().GetSegment())
				}
				note(a, cause)
			}
		}
	}
	return gaps, ctx.Err()
}

// unfolded is the ledgers of a span, or why they are not known.
type unfolded struct {
	spans  []*wire.ArchivedSpan
	damage error
}

func (s *Survey) unfoldAll(ctx context.Context, spans []*wire.ArchivedSpan) ([]unfolded, error) {
	all := make([]unfolded, len(spans))
	var group errgroup.Group
	for i, a := range spans {
		if a.GetSpan().GetFold() == nil {
			all[i].spans = spans[i : i+1]
		} else if all[i].damage = s.check(ctx, a.GetSpan().GetSegment()); all[i].damage == nil {
			group.Go(func() (err error) {
				if all[i].spans, err = s.catalog.Unfold(ctx, a); errors.Is(err, formats.ErrDamaged) || errors.Is(err, objstore.ErrNotFound) {
					all[i].damage, err = err, nil
				}
				return err
			})
		}
	}
	err := group.Wait()
	return all, err
}

// check returns what is wrong with an object. A store that fails to list is not asked again, or each partition would wait for it.
func (s *Survey) check(ctx context.Context, o *wire.SpanRecord_Object) error {
	if folder := (place{o.GetStore(), folderOf(o.GetName())}); !s.listed[folder] {
		cause, down := s.catalog.down.Load(folder.store)
		if !down {
			if err := s.list(ctx, folder, func(objstore.Object) {}); err != nil {
				cause, down = err, true
				s.catalog.down.Store(folder.store, err)
			}
		}
		if down {
			return fmt.Errorf("store %s cannot be reached: %v", folder.store, cause)
		}
	}
	switch size, ok := s.sizes[place{o.GetStore(), o.GetName()}.hash()]; {
	case IsMissing(o):
		return fmt.Errorf("no readable segment in %s holds them", folderOf(o.GetName()))
	case !ok:
		return fmt.Errorf("%s is missing from %s", o.GetName(), s.catalog.Stores[o.GetStore()].GetUrl())
	case size != o.GetSize():
		return fmt.Errorf("%s has %d bytes, and should have %d", o.GetName(), size, o.GetSize())
	}
	return nil
}

// IsMissing reports whether a span's segment is one that a Tail has put in place of missing ledgers.
func IsMissing(o *wire.SpanRecord_Object) bool {
	return strings.HasSuffix(o.GetName(), "-"+missingAttempt+".seg")
}
