// Package history finds out what a cluster has left in its stores, with no help from the cluster:
// whose catalogs a store holds, which is the newest, and which segments are newer still or missing.
// It only reads. Package offload builds its History on it, and brokers restore and attach with it.
package history

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"

	"github.com/varve/varve/internal/objstore"
)

// Finder looks for history in one store, its home, and in those that catalogs there name. It is safe for concurrent use.
type Finder struct {
	url  string
	home objstore.Store

	mu     sync.Mutex
	opened map[string]objstore.Store // by URL
}

// NewFinder only checks the URL.
func NewFinder(ctx context.Context, url string) (*Finder, error) {
	home, err := objstore.OpenStore(ctx, url)
	if err != nil {
		return nil, err
	}
	return &Finder{url: url, home: home, opened: map[string]objstore.Store{url: home}}, nil
}

// Close closes the stores, and so ends the use of its catalogs.
func (f *Finder) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.opened {
		err = errors.Join(err, s.Close())
	}
	return err
}

func (f *Finder) open(ctx context.Context, url string) (objstore.Store, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s := f.opened[url]; s != nil {
		return s, nil
	}
	s, err := objstore.OpenStore(ctx, url)
	if err == nil {
		f.opened[url] = s
	}
	return s, err
}

// SameURL reports whether two stores' URLs differ at most in a final slash, in escapes and in the order of parameters.
func SameURL(a, b string) bool { return canonical(a) == canonical(b) }

func canonical(raw string) string {
	u, err := url.Parse(raw)
	if err != nil {
		return raw
	}
	u.Path, u.RawPath, u.RawQuery = strings.TrimRight(u.Path, "/"), "", u.Query().Encode()
	return u.String()
}
