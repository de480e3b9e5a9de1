package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

// ErrNoSource is matched by errors that say a store does not hold the cluster that was asked for, or leaves the choice open.
var ErrNoSource = errors.New("no source")

type sourceError struct{ error }

func (sourceError) Is(target error) bool { return target == ErrNoSource }

func noSource(format string, args ...any) error { return sourceError{fmt.Errorf(format, args...)} }

// Cluster is one that has catalogs in a store.
type Cluster struct {
	ID string
	// Header is that of its newest catalog there whose header can be read. It is nil if there is none.
	Header *wire.CatalogHeader
	// Heir is the cluster that has taken it over, if one has: the last of them, if that was taken over in turn.
	Heir string
	// Unreadable is why its folder or its catalog could not be read, if the store refused that. It may be no cluster at all.
	Unreadable error
}

func (c Cluster) String() string {
	if c.Unreadable != nil {
		return fmt.Sprintf("%s  cannot be read: %v", c.ID, c.Unreadable)
	}
	if c.Header == nil {
		return c.ID + "  its catalog is damaged"
	}
	s := fmt.Sprintf("%s  name %q, catalog of %s, topics: %d", c.ID, c.Header.GetClusterName(), timeOf(c.Header), c.Header.GetTopics())
	if c.Heir != "" {
		s += ", taken over by " + c.Heir
	}
	return s
}

func timeOf(h *wire.CatalogHeader) string {
	return time.Unix(0, h.GetTime()).UTC().Format(time.RFC3339)
}

// Clusters is those in a store, the one with the latest catalog first.
type Clusters []Cluster

// Clusters looks at the home store.
func (f *Finder) Clusters(ctx context.Context) (Clusters, error) { return f.ClustersIn(ctx, f.url) }

// ClustersIn looks at the store at a URL.
func (f *Finder) ClustersIn(ctx context.Context, url string) (Clusters, error) {
	store, err := f.open(ctx, url)
	if err != nil {
		return nil, err
	}
	var ids []string
	for id, err := range store.Folders(ctx, "") {
		if err != nil {
			return nil, err
		}
		if names.CheckID("cluster id", id) == nil {
			ids = append(ids, id)
		}
	}
	all := make(Clusters, len(ids))
	var group errgroup.Group
	group.SetLimit(parallel)
	for i, id := range ids {
		group.Go(func() error {
			err := again(func() (err error) {
				all[i], err = f.describe(ctx, url, id)
				return err
			})
			if err != nil {
				all[i] = Cluster{ID: id, Unreadable: err}
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(c Cluster) bool { return c.ID == "" })
	slices.SortFunc(all, func(a, b Cluster) int {
		return cmp.Or(cmp.Compare(b.Header.GetTime(), a.Header.GetTime()), cmp.Compare(a.ID, b.ID))
	})
	for i := range all {
		all[i].Heir = all.HeirOf(all[i].ID)
	}
	return all, nil
}

// describe returns the zero Cluster for a folder without catalogs.
func (f *Finder) describe(ctx context.Context, url, id string) (Cluster, error) {
	copies, err := f.copies(ctx, url, id)
	if err != nil || len(copies) == 0 {
		return Cluster{}, err
	}
	for _, c := range copies {
		r, err := c.open(ctx)
		if err == nil {
			return Cluster{ID: id, Header: r.Header}, nil
		}
		if !errors.Is(err, formats.ErrDamaged) {
			return Cluster{}, err
		}
	}
	return Cluster{ID: id}, nil
}

// HeirOf returns the Heir of a cluster, which need not be among them any more.
// A take-over adopts all that its source had adopted, so the last heir has the longest list.
func (all Clusters) HeirOf(id string) (heir string) {
	most := 0
	for _, c := range all {
		if adopted := c.Header.GetAdopted(); len(adopted) > most && slices.Contains(adopted, id) {
			heir, most = c.ID, len(adopted)
		}
	}
	return heir
}

// Choose returns the cluster whose id is source. Without one it returns the only cluster, besides
// self, that was not taken over and has topics, or failing that the only one that was not taken over.
func (all Clusters) Choose(source, self string) (Cluster, error) {
	if i := slices.IndexFunc(all, func(c Cluster) bool { return c.ID == source }); i >= 0 {
		return all[i], all[i].Unreadable
	}
	others := slices.DeleteFunc(slices.Clone(all), func(c Cluster) bool { return c.ID == self })
	switch {
	case len(all) == 0:
		return Cluster{}, noSource("the store holds no catalog: give its URL as `varve store list` showed it, prefix and all")
	case len(others) == 0:
		return Cluster{}, noSource("the store holds only this cluster's own history: give the URL of another cluster's store")
	case source != "":
		return Cluster{}, noSource("the store holds no catalog of cluster %.80q: give --source one of%s", source, others)
	}
	living := slices.DeleteFunc(slices.Clone(others), func(c Cluster) bool { return c.Heir != "" })
	used := slices.DeleteFunc(slices.Clone(living), func(c Cluster) bool { return c.Header != nil && c.Header.GetTopics() == 0 })
	switch {
	case len(used) == 1:
		return used[0], used[0].Unreadable
	case len(living) == 1:
		return living[0], living[0].Unreadable
	}
	return Cluster{}, noSource("the store holds several clusters: choose one with --source ID%s", others)
}

// String gives each a line of its own.
func (all Clusters) String() string {
	const most = 20
	var s strings.Builder
	for _, c := range all[:min(len(all), most)] {
		s.WriteString("\n  " + c.String())
	}
	if len(all) > most {
		fmt.Fprintf(&s, "\n  and %d older ones", len(all)-most)
	}
	return s.String()
}
