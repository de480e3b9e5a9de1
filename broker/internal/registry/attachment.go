package registry

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

// CreateAttached creates a topic that follows one in another cluster's catalog. It fails with etcd.ErrConflict if it is to be tried again.
// It checks all that it can before it adds the store, so that a refusal leaves nothing behind.
func (r *Registry) CreateAttached(ctx context.Context, name names.Topic, catalog *history.Catalog, source *wire.CatalogTopic) (Topic, error) {
	txn, err := r.guardNewTopic(ctx, name)
	if err != nil {
		return Topic{}, err
	}
	if _, err := r.meta.Get(ctx, fencingKey(name), &wire.DeletionRecord{}); !errors.Is(err, etcd.ErrNotFound) {
		return Topic{}, cmp.Or(err, errStillDeleting(name))
	}
	local, err := r.RegisterStore(ctx, ForeignStore{Catalog: catalog, Name: catalog.Home}, etcd.Txn{})
	if err == nil {
		txn, err = r.GuardReadable(ctx, txn, local.Name)
	}
	if err != nil {
		return Topic{}, err
	}
	theirs := source.GetRecord()
	rec := &wire.TopicRecord{
		Uid: newUID(), Partitions: min(max(theirs.GetPartitions(), 1), MaxPartitions), Partitioned: theirs.GetPartitioned(),
		Attachment: &wire.Attachment{Store: local.Name, Cluster: catalog.Header.GetCluster(), Topic: source.GetName(), Uid: theirs.GetUid()},
	}
	if schemas := source.GetSchemas(); schemas != nil {
		txn = txn.Put(wire.SchemasKey(rec.GetUid()), schemas)
	}
	at, err := r.meta.Commit(ctx, txn.Put(topicKey(name), rec))
	if err != nil {
		return Topic{}, err
	}
	return r.topics.saw(topicOf(name, rec, at, at)), nil
}

// MoveAttachment records where a topic's source is found now. It does nothing if the attachment has changed meanwhile, or the store is going.
func (r *Registry) MoveAttachment(ctx context.Context, t Topic, store, cluster string) error {
	_, err := r.changeTopic(ctx, t, func(rec *wire.TopicRecord) (etcd.Txn, error) {
		if !proto.Equal(rec.GetAttachment(), t.Attachment) {
			return etcd.Txn{}, etcd.ErrConflict
		}
		rec.Attachment.Store, rec.Attachment.Cluster = store, cluster
		return r.GuardReadable(ctx, etcd.Txn{}, store)
	})
	if errors.Is(err, etcd.ErrConflict) {
		return nil
	}
	return err
}

// GuardReadable adds the condition that a store stays. It fails with etcd.ErrConflict if that is gone or going.
func (r *Registry) GuardReadable(ctx context.Context, txn etcd.Txn, name string) (etcd.Txn, error) {
	var store wire.StoreRecord
	stored, err := r.meta.Get(ctx, wire.StorePrefix+name, &store)
	if errors.Is(err, etcd.ErrNotFound) || store.GetRemoving() {
		err = etcd.ErrConflict
	}
	return txn.If(stored.Key, stored.Revision), err
}
