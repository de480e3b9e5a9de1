package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/wire"
)

func errTakenOver(source, heir string) error {
	return fault.New(fault.Refused, "cluster %s was taken over by cluster %s, which owns its objects: use --source %[2]s, with the URL of one of its stores, or leave --take-over out", source, heir)
}

func errUnreached(name string, cause error) error {
	return fault.New(fault.Refused, "%w; a take-over would lose what only that store holds: bring it back, or give it up for good with --without-store %s", cause, name)
}

// admitTakeOver refuses what it can before anything is written.
func (r *run) admitTakeOver(ctx context.Context) error {
	for _, name := range r.without {
		if r.catalog.Stores[name] == nil {
			return fault.New(fault.Invalid, "the source has no store %.80q: give --without-store one of %v", name, slices.Sorted(maps.Keys(r.catalog.Stores)))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.catalog.Unreached)) {
		if !slices.Contains(r.without, name) {
			return errUnreached(name, r.catalog.Unreached[name])
		}
	}
	_, err := r.neighbours(ctx)
	return err
}

// eachStore calls look with the URL of each store that the source wrote to, but for those that are done without.
func (r *run) eachStore(ctx context.Context, look func(ctx context.Context, url string) error) error {
	for _, name := range slices.Sorted(maps.Keys(r.catalog.Stores)) {
		givenUp := slices.Contains(r.without, name) || r.catalog.Stores[name].GetMovable()
		if givenUp && !r.catalog.Reached(name) || r.catalog.Stores[name].GetReadOnly() {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, catalogPatience)
		err := look(limited, r.catalog.Stores[name].GetUrl())
		cancel()
		if err != nil && !slices.Contains(r.without, name) {
			return errUnreached(name, fmt.Errorf("the source's store %s cannot be read: %w", name, err))
		}
	}
	return ctx.Err()
}

// neighbours returns the other clusters in all of the source's stores, each with its newest header. It fails if one is the source's heir.
func (r *run) neighbours(ctx context.Context) (history.Clusters, error) {
	byID := map[string]history.Cluster{}
	var newer error
	err := r.eachStore(ctx, func(ctx context.Context, url string) error {
		found, err := r.finder.ClustersIn(ctx, url)
		for _, c := range found {
			if errors.Is(c.Unreadable, formats.ErrNewer) {
				newer = fault.New(fault.Refused, "cluster %s may have taken the source over, and its catalog cannot be read: %w", c.ID, c.Unreadable)
			}
			if c.ID != r.env.ClusterID && c.Header.GetSequence() >= byID[c.ID].Header.GetSequence() {
				byID[c.ID] = c
			}
		}
		return err
	})
	if err = cmp.Or(err, newer); err != nil {
		return nil, err
	}
	all, source := history.Clusters(slices.Collect(maps.Values(byID))), r.catalog.Header.GetCluster()
	if heir := all.HeirOf(source); heir != "" {
		return nil, errTakenOver(source, heir)
	}
	return all, nil
}

// yieldToRivals comes once this cluster's announcement is in a store. It withdraws that if
// another has announced the same, so two that have both given way can try again.
func (r *run) yieldToRivals(ctx context.Context) error {
	if !r.takeOver {
		return nil
	}
	source := r.catalog.Header.GetCluster()
	all, err := r.neighbours(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(all, func(c history.Cluster) bool { return c.Header.GetTakingOver() == source }); i >= 0 {
		if err := r.withdraw(ctx); err != nil {
			return err
		}
		return fault.New(fault.Refused, "cluster %s is taking cluster %s over too: run the restore again in just one of them, "+
			"or, if that cluster is gone for good, delete %[1]s/catalog/ from the stores", all[i].ID, source)
	}
	if unread := slices.DeleteFunc(all, func(c history.Cluster) bool { return c.Header != nil }); len(unread) > 0 {
		return r.warn(fmt.Sprintf("make sure that none of these is a cluster that has taken %s over already:%s", source, unread))
	}
	return nil
}

func (r *run) withdraw(ctx context.Context) (err error) {
	r.written, err = updateAt(ctx, r.env.Meta, r.guard, func() (etcd.Txn, error) {
		var cluster wire.ClusterRecord
		stored, err := r.env.Meta.Get(ctx, wire.ClusterKey, &cluster)
		cluster.TakingOver = ""
		return r.guard.If(stored.Key, stored.Revision).Put(stored.Key, &cluster), err
	})
	if err != nil {
		return err
	}
	return r.awaitCatalog(ctx)
}

// checkAbandoned fails if any of the source's stores shows that it lives, or has an heir.
func (r *run) checkAbandoned(ctx context.Context) error {
	source, newest := r.catalog.Header, int64(0)
	err := r.eachStore(ctx, func(ctx context.Context, url string) error {
		sequence, err := r.finder.SequenceIn(ctx, url, source.GetCluster())
		newest = max(newest, sequence)
		return err
	})
	if err != nil {
		return err
	}
	if newest > source.GetSequence() {
		return errMovedOn(source.GetCluster())
	}
	_, err = r.neighbours(ctx)
	return err
}

// resumeAdopted ends a take-over that was cut off after the adoption. It restores no topic again, since retention has begun.
func (r *run) resumeAdopted(ctx context.Context, before state) (err error) {
	if r.catalog, err = r.finder.Newest(ctx, before.record.GetSource().GetCluster()); err != nil {
		return err
	}
	if r.catalog.Header.GetSequence() > before.record.GetSource().GetSequence() {
		return errMovedOn(r.catalog.Header.GetCluster())
	}
	r.record, r.guard = before.record, before.unchanged
	if err := r.repeat(ctx, r.record); err != nil {
		return err
	}
	return perform(ctx, r.restoreStores, r.finish)
}
