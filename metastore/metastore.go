// Package metastore connects a bookie or a broker to the etcd that holds its cluster's metadata.
//
// Most programs that embed Varve want package server, which does this for them and can also run etcd.
package metastore

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/varve/varve/internal/etcd"
)

// Config says which etcd to use. Only Addrs is required.
type Config struct {
	// Addrs lists etcd's members as HOST:PORT.
	Addrs []string
	// Cluster is the name that the cluster must have, or gets if it is new. Default: any, and "standalone" for a new one.
	Cluster string
	// TLSCert and TLSKey name the PEM files that are shown to etcd, and TLSCA those of the CAs of its
	// certificates. All are read again when they change. With none, the connection is plain TCP.
	TLSCert, TLSKey, TLSCA string
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Store is a connection to a cluster's metadata, which any number of bookies and brokers may share.
type Store etcd.Store

// Open joins the cluster in etcd, or founds one if there is none. While etcd cannot be reached it waits, until ctx ends.
// It refuses the metadata of a later version of Varve, and should that come while it is open, refuses every change to it.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	log := cmp.Or(cfg.Logger, slog.Default())
	s, err := etcd.DialTLS(cfg.Addrs, etcd.TLS{Cert: cfg.TLSCert, Key: cfg.TLSKey, CA: cfg.TLSCA, Logger: log})
	if err != nil {
		return nil, err
	}
	if err := s.Join(ctx, cfg.Cluster, log); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return (*Store)(s), nil
}

// Close closes the connection. Close its bookies and brokers first.
func (s *Store) Close() error { return (*etcd.Store)(s).Close() }
