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
// If a later release raises the format afterwards, no write of the store is applied from then on.
func (s *Store) Join(ctx context.Context, name string, log *slog.Logger) error {
	err := ErrConflict
	for errors.Is(err, ErrConflict) {
		err = Retry(ctx, log, func() error { return s.tryJoin(ctx, name) })
	}
	if err != nil {
		return err
	}
	return Retry(ctx, log, func() error { return s.followFormat(ctx) })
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

// formatWatch is a joined store's watch on the cluster's record.
type formatWatch struct {
	follower *Follower
	outdated context.Context
}

func (s *Store) followFormat(ctx context.Context) error {
	outdated, end := context.WithCancelCause(context.Background())
	follower, err := s.Follow(ctx, wire.ClusterKey, func(changes []Change, _ Revision) {
		for _, c := range changes {
			if err := c.Decode(&wire.ClusterRecord{}); c.Key == wire.ClusterKey && errors.Is(err, formats.ErrNewer) {
				end(err)
			}
		}
	})
	if err == nil {
		s.format.Store(&formatWatch{follower, outdated})
	}
	return err
}

// Outdated returns a context that ends, with the cause, once the cluster that was joined has a newer format.
func (s *Store) Outdated() context.Context {
	if w := s.format.Load(); w != nil {
		return w.outdated
	}
	return context.Background()
}
