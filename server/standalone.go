package server

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"os"
	"path/filepath"

	"github.com/varve/varve/broker"
	"github.com/varve/varve/internal/objstore"
)

// maxBookies is the most bookies of a standalone.
const maxBookies = 16

// StandaloneConfig describes a whole cluster in one process. Roles is ignored, and Data defaults to ./varve-data.
type StandaloneConfig struct {
	Config
	// Bookies is how many bookies run, at least: all that the data folder holds are started.
	// The default quorum is 3/3/2 from three bookies on, and else 1/1/1. Default: 1.
	Bookies int
	// Store is the URL of the store named "default". Default: a folder under Data.
	Store string
}

// StartStandalone starts a cluster of one process. Unless MetaListen or BookieListen says
// otherwise, its etcd opens no socket and its bookies take free loopback ports. If MetaListen is
// beyond loopback they take that host, for the brokers that join. With Meta it uses that etcd and runs none.
func StartStandalone(ctx context.Context, standalone StandaloneConfig) (*Server, error) {
	cfg, lay, err := standalone.plan(ctx)
	if err != nil {
		return nil, err
	}
	return start(ctx, cfg, lay)
}

// plan returns the process that a standalone is.
func (standalone StandaloneConfig) plan(ctx context.Context) (Config, layout, error) {
	if standalone.Bookies < 0 || standalone.Bookies > maxBookies {
		return Config{}, layout{}, badConfig("a standalone cannot have %d bookies: give --bookies from 1 to %d", standalone.Bookies, maxBookies)
	}
	cfg := standalone.Config
	if cfg.Roles = []Role{Bookie, Broker}; len(cfg.Meta) == 0 {
		cfg.Roles = append(cfg.Roles, Meta)
	}
	cfg.Data = cmp.Or(cfg.Data, "varve-data")
	lay := layout{bookies: max(standalone.Bookies, 1), standalone: true, store: broker.Store{Name: "default", URL: standalone.Store}}
	lay.private = cfg.placeStandalone(ctx)
	for i := range maxBookies {
		if _, err := os.Stat(filepath.Join(cfg.Data, bookieFolder(i))); err == nil {
			lay.bookies = max(lay.bookies, i+1)
		}
	}
	if lay.store.URL == "" {
		dir, err := filepath.Abs(filepath.Join(cfg.Data, "store"))
		if err != nil {
			return cfg, lay, err
		}
		lay.store.URL, lay.store.Movable = (&url.URL{Scheme: "file", Path: dir}).String(), true
	}
	// Opening a store only checks its URL, which should not wait until the data folder has been set up.
	store, err := objstore.OpenStore(ctx, lay.store.URL)
	if err != nil {
		return cfg, lay, configError{err}
	}
	return cfg, lay, store.Close()
}

// placeStandalone fills in where a standalone's etcd and bookies listen, and reports whether the bookies are for this machine alone.
func (c *Config) placeStandalone(ctx context.Context) (private bool) {
	c.MetaListen = cmp.Or(c.MetaListen, Off)
	if c.BookieListen != "" {
		return false
	}
	if host, _, err := net.SplitHostPort(c.MetaListen); err == nil && c.has(Meta) {
		if beside := net.JoinHostPort(cmp.Or(host, c.Bind, loopback), "0"); !isLoopback(ctx, beside) {
			c.BookieListen = beside
			return false
		}
	}
	c.BookieListen = loopback + ":0"
	return true
}
