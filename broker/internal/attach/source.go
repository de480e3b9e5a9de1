package attach

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/restore"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/wire"
)

// lookTimeout keeps a store that hangs from passing for one without news.
const lookTimeout = time.Minute

// source is a cluster that topics are attached to.
type source struct {
	all    *Sources
	key    sourceKey
	topics map[string]*followed // by their uid there
	wake   chan struct{}

	// The rest is run's alone.
	url    string
	finder *history.Finder
	// store and cluster are those in the key, until the cluster leaves that store or has an heir.
	store, cluster string
	// sequence is that of the catalog that the views are from, and seen the highest that the store has listed.
	sequence, seen  int64
	searched, moved time.Time
	others          []string // the URLs of the cluster's other stores
}

func (s *source) run(ctx context.Context) {
	defer s.closeFinder()
	for {
		select {
		case <-s.wake:
		case <-time.After(lookEvery):
		case <-ctx.Done():
			return
		}
		old := s.wanted()
		if len(old) == 0 {
			return
		}
		look, cancel := context.WithTimeout(ctx, lookTimeout)
		views, err := s.look(look, old)
		if err != nil && s.move(look) {
			views, err = s.look(look, old)
		}
		cancel()
		if err != nil {
			s.seen, views = 0, map[string]*view{}
			for uid, v := range old {
				views[uid] = v.failed(err)
			}
		}
		s.publish(views)
	}
}

// failed keeps the partitions, so that they are the same pointers when the store is back.
func (v *view) failed(err error) *view {
	if v == nil {
		return &view{err: err}
	}
	return &view{partitions: v.partitions, size: v.size, err: err}
}

// wanted returns the views, which may be nil, of the topics that are still asked for. If there are none, the source has ended.
func (s *source) wanted() map[string]*view {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	views := map[string]*view{}
	for uid, f := range s.topics {
		if f.view != nil && time.Since(f.asked) > forgetAfter {
			s.all.held.Add(-f.view.size)
			delete(s.topics, uid)
		} else {
			views[uid] = f.view
		}
	}
	if len(views) == 0 {
		delete(s.all.sources, s.key)
	}
	return views
}

func (s *source) publish(views map[string]*view) {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	for uid, v := range views {
		f := s.topics[uid]
		if f.view == nil {
			close(f.ready)
		} else {
			s.all.held.Add(-f.view.size)
		}
		f.view = v
		s.all.held.Add(v.size)
	}
}

func (s *source) closeFinder() {
	if s.finder != nil {
		_ = s.finder.Close() // it has only read
		s.finder = nil
	}
}

// look returns new views, or none if the old ones stand.
func (s *source) look(ctx context.Context, old map[string]*view) (map[string]*view, error) {
	news, err := s.poll(ctx)
	for _, v := range old {
		news = news || v == nil
	}
	if err != nil || !news {
		return nil, err
	}
	catalog, err := s.finder.Newest(ctx, s.cluster)
	switch {
	case err != nil:
		s.searched = time.Time{} // an heir may have cleared the catalogs away
		return nil, err
	case catalog.Newer != nil:
		return nil, catalog.Newer
	case catalog.Header.GetSequence() < s.sequence:
		return nil, fmt.Errorf("the catalogs in %s are older than one that has been followed already", s.url)
	}
	s.sequence, s.others = catalog.Header.GetSequence(), catalog.Others()
	return s.read(ctx, catalog, old)
}

// poll reports whether there may be a new catalog.
func (s *source) poll(ctx context.Context) (news bool, err error) {
	if time.Since(s.searched) >= searchEvery {
		if err := s.search(ctx); err != nil {
			return false, err
		}
		news = s.finder.HasNewer(ctx, s.others, s.cluster, s.sequence)
	}
	before := s.seen
	s.seen, err = s.finder.Sequence(ctx, s.cluster)
	return news || s.seen != before || s.seen == 0, err
}

// search opens the store, and looks there for a cluster that has taken the source over.
func (s *source) search(ctx context.Context) error {
	var store wire.StoreRecord
	if _, err := s.all.env.Meta.Get(ctx, wire.StorePrefix+s.store, &store); err != nil {
		return fmt.Errorf("store %s: %w", s.store, err)
	}
	if s.finder == nil || s.url != store.GetUrl() {
		finder, err := history.NewFinder(ctx, store.GetUrl())
		if err != nil {
			return err
		}
		s.closeFinder()
		s.finder, s.url = finder, store.GetUrl()
	}
	clusters, err := s.finder.Clusters(ctx)
	if err != nil {
		return err
	}
	if heir := clusters.HeirOf(s.cluster); heir != "" {
		s.cluster, s.sequence, s.seen, s.others = heir, 0, 0, nil
	}
	s.searched = time.Now()
	return nil
}

// read makes a view of each topic in one pass through a catalog.
func (s *source) read(ctx context.Context, catalog *history.Catalog, old map[string]*view) (map[string]*view, error) {
	views, stores, room := map[string]*view{}, map[string]string{}, maxHeld-s.all.held.Load()
	for uid, v := range old {
		if views[uid] = (&view{deleted: true}); v != nil {
			room += v.size
		}
	}
	for t, err := range catalog.Topics(ctx, func(t *wire.CatalogTopic) bool { return views[t.GetRecord().GetUid()] != nil }) {
		if err != nil {
			return nil, err
		}
		uid, v := t.GetRecord().GetUid(), &view{at: sourceKey{s.store, s.cluster}, schemas: t.GetSchemas(), size: int64(t.GetSchemas().SizeVT())}
		for n := range min(int(t.GetRecord().GetPartitions()), registry.MaxPartitions) {
			p := &wire.ArchivedPartition{Partition: int32(n), Trim: t.Partitions[n].GetTrim(), Spans: t.Partitions[n].GetSpans()}
			if err := s.localize(ctx, catalog, stores, p); err != nil {
				return nil, err
			}
			if before := old[uid]; before != nil && n < len(before.partitions) && proto.Equal(before.partitions[n], p) {
				p = before.partitions[n]
			}
			v.partitions, v.size = append(v.partitions, p), v.size+int64(p.SizeVT())
		}
		if v.size > room {
			v = &view{err: fmt.Errorf("the records of the topics that this broker follows exceed %d MiB: attach fewer, or add brokers", maxHeld>>20)}
		}
		views[uid], room = v, room-v.size
	}
	return views, nil
}

// localize gives the spans this cluster's names for their stores, which it remembers in stores.
func (s *source) localize(ctx context.Context, catalog *history.Catalog, stores map[string]string, p *wire.ArchivedPartition) error {
	for _, a := range p.GetSpans() {
		name := a.GetSpan().GetSegment().GetStore()
		if stores[name] == "" {
			local, err := s.all.env.Registry.RegisterStore(ctx, registry.ForeignStore{Catalog: catalog, Name: name}, etcd.Txn{})
			if err != nil {
				return err
			}
			stores[name] = local.Name
		}
		restore.Localize(a, stores[name])
	}
	return nil
}
