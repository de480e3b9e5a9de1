// Package attach creates topics that follow another cluster's, and tells their owners what that cluster has offloaded.
package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/restore"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Create attaches a topic. One that is attached to the same source already is no error.
func Create(ctx context.Context, env *partition.Env, req *varvev1.AttachTopicRequest) (registry.Topic, error) {
	theirs, err := registry.ParseTopic(req.GetTopic())
	if err != nil {
		return registry.Topic{}, err
	}
	name, err := registry.ParseTopic(cmp.Or(req.GetLocalTopic(), req.GetTopic()))
	if err != nil {
		return registry.Topic{}, err
	}
	finder, err := history.NewFinder(ctx, req.GetUrl())
	if err != nil {
		return registry.Topic{}, fault.Wrap(fault.Invalid, err)
	}
	defer finder.Close()
	catalog, source, err := find(ctx, env, finder, req.GetSource(), theirs)
	if err != nil {
		return registry.Topic{}, restore.Classify(err)
	}
	for _, warning := range catalog.Warnings {
		env.Logger.Warn("attaching a topic", "topic", name.String(), "cause", warning)
	}
	for {
		t, err := create(ctx, env, name, catalog, source)
		if !errors.Is(err, etcd.ErrConflict) {
			return t, restore.Classify(err)
		}
	}
}

func find(ctx context.Context, env *partition.Env, finder *history.Finder, source string, name names.Topic) (*history.Catalog, *wire.CatalogTopic, error) {
	cluster, err := restore.Choose(ctx, env, finder, source)
	if err != nil {
		return nil, nil, err
	}
	catalog, err := finder.Newest(ctx, cmp.Or(cluster.Heir, cluster.ID))
	if err != nil {
		return nil, nil, err
	}
	t, err := catalog.Topic(ctx, name.String())
	if err != nil && catalog.Newer != nil {
		err = errors.Join(err, catalog.Newer)
	}
	return catalog, t.CatalogTopic, err
}

func create(ctx context.Context, env *partition.Env, name names.Topic, catalog *history.Catalog, source *wire.CatalogTopic) (registry.Topic, error) {
	switch t, err := env.Registry.Topic(ctx, name); {
	case err == nil && t.Attachment.GetUid() == source.GetRecord().GetUid():
		return t, nil
	case err == nil:
		return t, fault.New(fault.Exists, "topic %s exists already in this cluster: choose another name with --as", name)
	case fault.KindOf(err) != fault.NotFound:
		return t, err
	}
	t, err := env.Registry.CreateAttached(ctx, name, catalog, source)
	if fault.KindOf(err) == fault.NotFound {
		err = fmt.Errorf("%w; or choose another name with --as", err)
	}
	return t, err
}
