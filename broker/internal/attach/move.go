package attach

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/wire"
)

// moveTimeout is how long each store gets to show that it has the source's catalogs.
const moveTimeout = 15 * time.Second

// move goes on from another store if the source's catalogs are not to be had from this one, and reports whether it did.
// After a restart the source's other stores are not known, but those that its spans are in are among this cluster's.
func (s *source) move(ctx context.Context) bool {
	if time.Since(s.moved) < searchEvery {
		return false
	}
	s.moved = time.Now()
	if s.finder != nil {
		if sequence, _ := s.finder.Sequence(ctx, s.cluster); sequence > 0 {
			return false
		}
	}
	urls := slices.Clone(s.others)
	for stored, err := range s.all.env.Meta.Scan(ctx, wire.StorePrefix, "") {
		var store wire.StoreRecord
		if err == nil && stored.Decode(&store) == nil && !slices.Contains(urls, store.GetUrl()) {
			urls = append(urls, store.GetUrl())
		}
	}
	return slices.ContainsFunc(urls, func(url string) bool { return url != s.url && s.moveTo(ctx, url) })
}

func (s *source) moveTo(ctx context.Context, url string) bool {
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	finder, err := history.NewFinder(ctx, url)
	if err != nil {
		return false
	}
	defer finder.Close()
	clusters, err := finder.Clusters(ctx)
	if err != nil {
		return false
	}
	cluster := cmp.Or(clusters.HeirOf(s.cluster), s.cluster)
	catalog, err := finder.Newest(ctx, cluster)
	if err != nil || cluster == s.cluster && catalog.Header.GetSequence() < s.sequence {
		return false
	}
	local, err := s.all.env.Registry.RegisterStore(ctx, registry.ForeignStore{Catalog: catalog, Name: catalog.Home}, etcd.Txn{})
	if err != nil {
		return false
	}
	s.store, s.cluster, s.sequence, s.seen, s.searched = local.Name, cluster, catalog.Header.GetSequence(), 0, time.Time{}
	return true
}
