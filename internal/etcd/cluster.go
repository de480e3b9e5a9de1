package etcd

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/wire"
)

// Join checks that etcd holds the cluster of a name, if one is given, and founds it if there is none.
// It waits for etcd, so that a cluster's processes can be started in any order.
func (s *Store) Join(ctx context.Context, name string, log *slog.Logger) error {
	for {
		if err := Retry(ctx, log, func() error { return s.tryJoin(ctx, name) }); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

func (s *Store) tryJoin(ctx context.Context, name string) error {
	var cluster wire.ClusterRecord
	_, err := s.Get(ctx, wire.ClusterKey, &cluster)
	switch {
	case errors.Is(err, ErrNotFound):
		var id [8]byte
		_, _ = rand.Read(id[:]) // never fails
		founded := &wire.ClusterRecord{Id: hex.EncodeToString(id[:]), Name: cmp.Or(name, "standalone"), Format: wire.ClusterFormat, Secret: rand.Text()}
		_, err = s.Commit(ctx, Txn{}.If(wire.ClusterKey, Absent).Put(wire.ClusterKey, founded))
	case err == nil && name != "" && name != cluster.GetName():
		err = fmt.Errorf("this etcd holds cluster %q, not %q: correct --cluster or --meta", cluster.GetName(), name)
	}
	return err
}

// Cluster returns the record of a cluster that has been joined, and waits for etcd as Join does.
func (s *Store) Cluster(ctx context.Context, log *slog.Logger) (*wire.ClusterRecord, error) {
	cluster := &wire.ClusterRecord{}
	err := Retry(ctx, log, func() error {
		_, err := s.Get(ctx, wire.ClusterKey, cluster)
		return err
	})
	if errors.Is(err, ErrNotFound) {
		err = errors.New("etcd no longer holds the cluster: point --meta at its etcd, or restore its data")
	}
	return cluster, err
}

// OnNewerFormat calls outdated if a later release raises the format of the metadata.
func (s *Store) OnNewerFormat(ctx context.Context, outdated func(error)) (*Follower, error) {
	return s.Follow(ctx, wire.ClusterKey, func(changes []Change, _ Revision) {
		for _, c := range changes {
			if c.Key != wire.ClusterKey {
				continue
			}
			if err := c.Decode(&wire.ClusterRecord{}); errors.Is(err, formats.ErrNewer) {
				outdated(err)
			}
		}
	})
}
