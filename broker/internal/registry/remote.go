package registry

import (
	"context"
	"errors"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Cluster returns this cluster's record, which must not be changed.
func (r *Registry) Cluster() *wire.ClusterRecord { return r.cluster.View().Records[""].Value }

// StandsFor returns an error unless this cluster has an id, or has been restored from the one that had it.
// So a sender creates no topic in an empty cluster that has taken another's address in order to restore it.
func (r *Registry) StandsFor(ctx context.Context, id string) error {
	if id == r.clusterID {
		return nil
	}
	var restore wire.RestoreRecord
	if _, err := r.meta.Get(ctx, wire.RestoreKey, &restore); err != nil && !errors.Is(err, etcd.ErrNotFound) {
		return err
	}
	switch source := restore.GetSource(); {
	case source != nil && !restore.GetFinished():
		return fault.New(fault.Unavailable, "the cluster is being restored, and takes messages once that is finished")
	case source != nil && source.GetCluster() == id, slices.Contains(source.GetAdopted(), id), slices.Contains(r.Cluster().GetAdopted(), id):
		return nil
	}
	return fault.New(fault.Refused, "its address leads to cluster %s with id %s, and not to %.64q: "+
		"restore that one there, or run `varve remote add` again to fill the new one", r.Cluster().GetName(), r.clusterID, id)
}

// Remotes returns the remotes as this broker last saw them.
func (r *Registry) Remotes() *etcd.View[*wire.RemoteRecord] { return r.remotes.View() }

// ErrNoRemote returns the error for a remote that has not been added.
func ErrNoRemote(name string) error {
	return fault.New(fault.NotFound, "there is no remote %s: see `varve remote list`, or have a superuser run `varve remote add %[1]s ADDR`", name)
}

// CheckRemoteName returns an error if a remote cannot have a name.
func (r *Registry) CheckRemoteName(name string) error {
	if err := names.Check("cluster name", name); err != nil {
		return fault.Wrap(fault.Invalid, err)
	}
	if name == r.Cluster().GetName() {
		return fault.New(fault.Invalid, "%s is the name of this cluster: give that of the other one", name)
	}
	return nil
}

// DescribeRemote leaves the secrets out.
func DescribeRemote(name string, rec *wire.RemoteRecord) *varvev1.Remote {
	return &varvev1.Remote{
		Cluster: name, Addresses: rec.GetAddresses(), ClusterId: rec.GetClusterId(),
		Tls: rec.GetTls(), HasToken: rec.GetToken() != "", HasCertificate: rec.GetTlsCert() != "",
	}
}

// PutRemote records a remote, in place of any of that name. One without an id keeps that of its predecessor.
func (r *Registry) PutRemote(ctx context.Context, name string, given *wire.RemoteRecord) (*varvev1.Remote, error) {
	for {
		old, rec := &wire.RemoteRecord{}, proto.CloneOf(given)
		stored, err := r.meta.Get(ctx, wire.RemotePrefix+name, old)
		if err != nil && !errors.Is(err, etcd.ErrNotFound) && !errors.Is(err, etcd.ErrDamaged) {
			return nil, err
		}
		if rec.GetClusterId() == "" && err == nil {
			rec.ClusterId = old.GetClusterId()
		}
		at, err := r.meta.Commit(ctx, etcd.Txn{}.If(wire.RemotePrefix+name, stored.Revision).Put(wire.RemotePrefix+name, rec))
		if err == nil {
			return DescribeRemote(name, rec), r.remotes.Await(ctx, at)
		}
		if !errors.Is(err, etcd.ErrConflict) {
			return nil, err
		}
	}
}

// PinRemote records the id of a remote that has been reached for the first time, unless its record has changed meanwhile.
func (r *Registry) PinRemote(ctx context.Context, name string, seen etcd.Versioned[*wire.RemoteRecord], id string) error {
	key, rec := wire.RemotePrefix+name, proto.CloneOf(seen.Value)
	rec.ClusterId = id
	if _, err := r.meta.Commit(ctx, etcd.Txn{}.If(key, seen.Revision).Put(key, rec)); err != nil && !errors.Is(err, etcd.ErrConflict) {
		return err
	}
	return catchUp(ctx, r.meta, r.remotes, key)
}

// ListRemotes lists the remotes by name. One whose record is damaged has only its name.
func (r *Registry) ListRemotes(ctx context.Context) (remotes []*varvev1.Remote, _ error) {
	for stored, err := range r.meta.Scan(ctx, wire.RemotePrefix, "") {
		if err != nil {
			return nil, err
		}
		rec := &wire.RemoteRecord{}
		if stored.Decode(rec) != nil {
			rec = nil
		}
		remotes = append(remotes, DescribeRemote(strings.TrimPrefix(stored.Key, wire.RemotePrefix), rec))
	}
	return remotes, nil
}

// RemoveRemote forgets a remote that no policy names.
func (r *Registry) RemoveRemote(ctx context.Context, name string) error {
	if err := r.CheckRemoteName(name); err != nil {
		return err
	}
	for {
		stored, err := r.meta.Get(ctx, wire.RemotePrefix+name, &wire.RemoteRecord{})
		if errors.Is(err, etcd.ErrNotFound) {
			return ErrNoRemote(name)
		} else if err != nil && !errors.Is(err, etcd.ErrDamaged) {
			return err
		}
		if err := r.checkUnreplicated(ctx, name); err != nil {
			return err
		}
		_, err = r.meta.Commit(ctx, etcd.Txn{}.If(stored.Key, stored.Revision).IfAllWrittenBefore(wire.PolicyPrefix, stored.AsOf+1).Delete(stored.Key))
		if err == nil {
			return catchUp(ctx, r.meta, r.remotes, stored.Key)
		}
		if !errors.Is(err, etcd.ErrConflict) {
			return err
		}
	}
}

func (r *Registry) checkUnreplicated(ctx context.Context, remote string) error {
	for stored, err := range r.meta.Scan(ctx, wire.PolicyPrefix, "") {
		var policy *varvev1.Policy
		if err == nil {
			policy, err = DecodePolicy(stored)
		}
		if err != nil {
			return err
		}
		if !slices.Contains(policy.GetReplicateTo().GetNames(), remote) {
			continue
		}
		_, scope := wire.ParsePolicyKey(stored.Key)
		for _, t := range r.KnownTopics() {
			if t.UID == scope {
				scope = t.Name.String()
			}
		}
		return fault.New(fault.Refused, "%s is still replicated to %s: take that out of its --replicate-to with `varve policy set %[1]s` first", scope, remote)
	}
	return nil
}
