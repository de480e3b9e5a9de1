package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// restoreRemote leaves a remote that has been added here as it is. A trial gets none.
func (r *run) restoreRemote(ctx context.Context, remote *wire.CatalogRemote) error {
	name, restored := remote.GetName(), false
	if !r.takeOver || r.env.Registry.CheckRemoteName(name) != nil {
		return nil
	}
	err := update(ctx, r.env.Meta, r.guard, func() (etcd.Txn, error) {
		_, err := r.env.Meta.Get(ctx, wire.RemotePrefix+name, &wire.RemoteRecord{})
		if restored = errors.Is(err, etcd.ErrNotFound); restored {
			return r.guard.If(wire.RemotePrefix+name, etcd.Absent).Put(wire.RemotePrefix+name, remote.GetRecord()), nil
		} else if err == nil {
			err = errUnchanged
		}
		return r.guard, err
	})
	if err != nil || !restored || !remote.GetHadCredentials() {
		return err
	}
	return r.warn(fmt.Sprintf("no store holds the credentials of remote %s: replication to it resumes once `varve remote add %[1]s` has given them again", name))
}

// fitReplication keeps a trial from sending anything under the source's topic uids.
func (r *run) fitReplication(scope string, p *varvev1.Policy) error {
	to, source := p.GetReplicateTo(), r.catalog.Header.GetClusterName()
	if to == nil {
		return nil
	}
	if r.takeOver && source == r.env.Registry.Cluster().GetName() {
		return nil
	}
	to.Names = slices.DeleteFunc(to.GetNames(), func(name string) bool { return name == source })
	if delete(p.ReplicationStarts, source); r.takeOver || len(to.GetNames()) == 0 {
		return nil
	}
	p.ReplicateTo, p.ReplicationStarts = nil, nil
	return r.warn(fmt.Sprintf("%s is not replicated from here, since only --take-over resumes replication", scope))
}
