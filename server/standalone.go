package server

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"path/filepath"

	"github.com/varve/varve/broker"
	"github.com/varve/varve/offload"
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
// otherwise, its etcd opens no socket and its bookies take free loopback ports. With Meta
// it uses that etcd and runs none.
func StartStandalone(ctx context.Context, standalone StandaloneConfig) (*Server, error) {
	if standalone.Bookies < 0 || standalone.Bookies > maxBookies {
		return nil, badConfig("a standalone cannot have %d bookies: give --bookies from 1 to %d", standalone.Bookies, maxBookies)
	}
	cfg := standalone.Config
	if cfg.Roles = []Role{Bookie, Broker}; len(cfg.Meta) == 0 {
		cfg.Roles = append(cfg.Roles, Meta)
	}
	cfg.Data = cmp.Or(cfg.Data, "varve-data")
	cfg.MetaListen, cfg.BookieListen = cmp.Or(cfg.MetaListen, Off), cmp.Or(cfg.BookieListen, loopback+":0")

	lay := layout{bookies: max(standalone.Bookies, 1), private: true, store: broker.Store{Name: "default", URL: standalone.Store}}
	for i := range maxBookies {
		if _, err := os.Stat(filepath.Join(cfg.Data, bookieFolder(i))); err == nil {
			lay.bookies = max(lay.bookies, i+1)
		}
	}
	if lay.store.URL == "" {
		dir, err := filepath.Abs(filepath.Join(cfg.Data, "store"))
		if err != nil {
			return nil, err
		}
		lay.store.URL, lay.store.Movable = (&url.URL{Scheme: "file", Path: dir}).String(), true
	}
	// Opening a store only checks its URL, which should not wait until the data folder has been set up.
	store, err := offload.OpenStore(ctx, lay.store.URL)
	if err != nil {
		return nil, configError{err}
	}
	if err := store.Close(); err != nil {
		return nil, err
	}
	return start(ctx, cfg, lay)
}
