package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/wire"
)

const (
	// parallel is how many requests one piece of work has under way.
	parallel = 16
	// reachTimeout is how long a store other than the home gets to list its catalogs.
	reachTimeout = 10 * time.Second
	// searches is how often in a row a living cluster may delete a catalog between its listing and its reading.
	searches = 8
)

var errUnreachable = fmt.Errorf("it gave no answer within %v", reachTimeout)

func again(search func() error) (err error) {
	for range searches {
		if err = search(); !errors.Is(err, ErrReplaced) {
			break
		}
	}
	return err
}

// Sequence returns that of a cluster's newest catalog in the home store, or 0. It takes one listing.
func (f *Finder) Sequence(ctx context.Context, cluster string) (int64, error) {
	return f.SequenceIn(ctx, f.url, cluster)
}

// SequenceIn is Sequence for the store at a URL.
func (f *Finder) SequenceIn(ctx context.Context, url, cluster string) (int64, error) {
	copies, err := f.copies(ctx, url, cluster)
	if len(copies) == 0 {
		return 0, err
	}
	return copies[0].sequence, nil
}

// HasNewer reports whether one of some stores lists a catalog of a cluster above a sequence. Those that fail do not.
func (f *Finder) HasNewer(ctx context.Context, urls []string, cluster string, sequence int64) bool {
	return slices.ContainsFunc(f.listAll(ctx, urls, cluster), func(l listing) bool { return len(l.copies) > 0 && l.copies[0].sequence > sequence })
}

func (f *Finder) listAll(ctx context.Context, urls []string, cluster string) []listing {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	found := make([]listing, len(urls))
	var group sync.WaitGroup
	for i, url := range urls {
		group.Go(func() {
			if found[i].copies, found[i].err = f.copies(ctx, url, cluster); found[i].err != nil && ctx.Err() != nil {
				found[i].err = errUnreachable
			}
		})
	}
	group.Wait()
	return found
}

// Others returns the URLs of the stores besides the home that the cluster writes to.
func (c *Catalog) Others() (urls []string) {
	for _, rec := range c.Stores {
		if !rec.GetReadOnly() && rec.GetUrl() != c.finder.url && !slices.Contains(urls, rec.GetUrl()) {
			urls = append(urls, rec.GetUrl())
		}
	}
	return urls
}

// Newest returns the newest catalog of a cluster that can be read, in the home store or in another of the cluster's.
func (f *Finder) Newest(ctx context.Context, cluster string) (c *Catalog, err error) {
	err = again(func() (err error) {
		c, err = (&search{Finder: f, cluster: cluster, listed: map[string]listing{}}).run(ctx)
		return err
	})
	return c, err
}

// search is one attempt at Newest.
type search struct {
	*Finder
	cluster string
	best    *Catalog
	// What the cluster calls the home store, and where it had it.
	homeName, homeURL string
	listed            map[string]listing // by URL
	unread            []unreadCopy
}

type listing struct {
	copies []catalogCopy
	err    error
}

type unreadCopy struct {
	sequence int64
	err      error
}

func (s *search) run(ctx context.Context) (*Catalog, error) {
	copies, err := s.copies(ctx, s.url, s.cluster)
	if err != nil {
		return nil, err
	}
	if len(copies) == 0 {
		return nil, noSource("%s holds no catalog of cluster %s", s.url, s.cluster)
	}
	// A newer catalog may name further stores.
	for s.listed[s.url] = (listing{copies: copies}); len(copies) > 0; copies = s.listOthers(ctx) {
		if err := s.improve(ctx, copies); err != nil {
			return nil, err
		}
		if s.best == nil {
			return nil, fmt.Errorf("%w; if the cluster has another store, give that one's URL", s.unread[0].err)
		}
	}
	s.conclude()
	return s.best, ctx.Err()
}

// improve takes the newest readable of some copies, if that is newer than the best so far.
func (s *search) improve(ctx context.Context, copies []catalogCopy) error {
	for _, from := range copies {
		if s.best != nil && from.sequence <= s.best.copy.sequence {
			break
		}
		c, err := s.load(ctx, from)
		switch {
		case err == nil:
			s.best = c
			s.relocate(c)
			return nil
		case errors.Is(err, ErrReplaced), errors.Is(err, formats.ErrNewer), from.url == s.url && !errors.Is(err, formats.ErrDamaged):
			return err
		}
		s.unread = append(s.unread, unreadCopy{from.sequence, err})
	}
	return nil
}

// relocate puts the home's URL in place of the recorded one, since the store may have been moved or copied.
func (s *search) relocate(c *Catalog) {
	holder := c.Header.GetStore()
	if c.Stores[holder] == nil {
		c.Stores[holder] = &wire.StoreRecord{Url: c.copy.url}
	}
	if c.copy.url == s.url {
		s.homeName, s.homeURL = holder, c.Stores[holder].GetUrl()
	}
	for name, rec := range c.Stores {
		if name == s.homeName && name != holder || SameURL(rec.GetUrl(), s.homeURL) {
			if rec.Url = s.url; c.Home != s.homeName {
				c.Home = name
			}
		}
	}
}

// listOthers returns the copies, newest first, in those of the best catalog's stores that have not been listed.
func (s *search) listOthers(ctx context.Context) (copies []catalogCopy) {
	urls := slices.DeleteFunc(s.best.Others(), func(url string) bool {
		_, done := s.listed[url]
		return done
	})
	found := s.listAll(ctx, urls, s.cluster)
	for i, url := range urls {
		s.listed[url], copies = found[i], append(copies, found[i].copies...)
	}
	slices.SortFunc(copies, newestFirst)
	return copies
}

// conclude tells the best catalog what the search has met.
func (s *search) conclude() {
	c := s.best
	for _, u := range s.unread {
		if u.sequence <= c.copy.sequence {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%v; another store's is used", u.err))
			continue
		}
		c.Newer = u.err
		c.Warnings = append(c.Warnings, fmt.Sprintf("%v; the older one of %s is used, which lacks later topics, cursors and deletions", u.err, timeOf(c.Header)))
	}
	c.Home, c.written, c.Unreached = cmp.Or(c.Home, c.Header.GetStore()), map[string]bool{}, map[string]error{}
	for _, name := range slices.Sorted(maps.Keys(c.Stores)) {
		url := c.Stores[name].GetUrl()
		switch found, listed := s.listed[url]; {
		case len(found.copies) > 0:
			c.written[name] = true
		case found.err != nil:
			c.down.Store(name, found.err)
			err := fmt.Errorf("the source's store %s, at %s, cannot be reached, and later messages and topics may be there: %s", name, url, found.err.Error())
			if c.Warnings = append(c.Warnings, err.Error()); !c.Stores[name].GetMovable() {
				c.Unreached[name] = err
			}
		case listed:
			c.Warnings = append(c.Warnings, fmt.Sprintf("the source's store %s, at %s, holds no catalog of it, and may be lost", name, url))
		}
	}
}

// Reached reports whether a store is one that the cluster writes to, and could be listed.
func (c *Catalog) Reached(store string) bool {
	_, down := c.down.Load(store)
	return c.written[store] || !down && !c.Stores[store].GetReadOnly()
}
