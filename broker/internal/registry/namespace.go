package registry

// A record is created on condition that its parent exists, and a parent is deleted on condition that it has no
// members: so no topic, policy or grant outlives its namespace, nor a namespace its tenant.

import (
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

func namespaceKey(ns names.Namespace) string { return wire.NamespacePrefix + ns.String() }

// ParseNamespace parses a namespace's name from a request, into strings that do not keep the request alive.
func ParseNamespace(s string) (names.Namespace, error) {
	ns, err := names.ParseNamespace(strings.Clone(s))
	if err != nil {
		return ns, fault.Wrap(fault.Invalid, err)
	}
	return ns, nil
}

// existingNamespace parses the name of a namespace that exists.
func (r *Registry) existingNamespace(ctx context.Context, s string) (names.Namespace, error) {
	ns, err := ParseNamespace(s)
	if err == nil {
		_, err = r.guardNamespace(ctx, etcd.Txn{}, ns)
	}
	return ns, err
}

// guardNamespace adds the condition that a namespace which exists now has not been deleted. Its record holds nothing, so damage does not matter.
func (r *Registry) guardNamespace(ctx context.Context, txn etcd.Txn, ns names.Namespace) (etcd.Txn, error) {
	stored, err := r.meta.Get(ctx, namespaceKey(ns), &wire.NamespaceRecord{})
	if errors.Is(err, etcd.ErrNotFound) {
		return txn, fault.New(fault.NotFound, "namespace %s does not exist: see `varve namespace list`, or make it with `varve namespace create %[1]s`", ns)
	} else if err != nil && !errors.Is(err, etcd.ErrDamaged) {
		return txn, err
	}
	return txn.IfCreated(stored.Key, stored.Created), nil
}

// guardNewTopic returns the conditions under which a namespace takes one more topic, of a name that
// has yet to be found free. Whoever creates a topic commits under them, and asks again after a conflict.
func (r *Registry) guardNewTopic(ctx context.Context, name names.Topic) (etcd.Txn, error) {
	txn := etcd.Txn{}.If(topicKey(name), etcd.Absent).If(fencingKey(name), etcd.Absent)
	txn, err := r.guardNamespace(ctx, txn, name.Namespace)
	if err != nil {
		return txn, err
	}
	if _, txn, err = r.guardWelcome(ctx, txn, name.Namespace.Tenant); err == nil {
		return r.guardRoom(ctx, txn, name)
	}
	if _, err := r.Topic(ctx, name); fault.KindOf(err) != fault.NotFound { // those that it has go on working
		return txn, errTaken(name, err)
	}
	return txn, err
}

// CreateNamespace creates a namespace of a tenant that has room for it, and may use this cluster.
func (r *Registry) CreateNamespace(ctx context.Context, ns names.Namespace) error {
	for {
		txn, err := r.guardNewNamespace(ctx, ns)
		if err == nil {
			_, err = r.meta.Commit(ctx, txn.Put(namespaceKey(ns), &wire.NamespaceRecord{}))
		}
		if !errors.Is(err, etcd.ErrConflict) {
			return err
		}
	}
}

func (r *Registry) guardNewNamespace(ctx context.Context, ns names.Namespace) (etcd.Txn, error) {
	// The count comes first, so that a rival of the same name is taken for that, and not for a lack of room.
	txn, prefix := etcd.Txn{}.If(namespaceKey(ns), etcd.Absent), wire.NamespacePrefix+ns.Tenant+"/"
	count, asOf, err := r.meta.Count(ctx, prefix)
	if err != nil {
		return txn, err
	}
	if _, err := r.guardNamespace(ctx, txn, ns); err == nil {
		return txn, fault.New(fault.Exists, "namespace %s exists already: use it, or choose another name", ns)
	} else if fault.KindOf(err) != fault.NotFound {
		return txn, err
	}
	tenant, txn, err := r.guardWelcome(ctx, txn, ns.Tenant)
	switch most := maxNamespaces(tenant); {
	case err != nil || most == unlimited:
		return txn, err
	case count >= most:
		return txn, fault.New(fault.Exhausted, "cannot create namespace %s, since tenant %s has reached its limit of %d namespaces: "+
			"delete one, or have a superuser raise it with `varve tenant update %[2]s --max-namespaces`", ns, ns.Tenant, most)
	}
	return txn.IfAllCreatedBefore(prefix, asOf+1), nil
}

// Namespaces yields, in order, the namespaces whose full names come after the given one: those of a tenant, or all for "".
func (r *Registry) Namespaces(ctx context.Context, tenant, after string) iter.Seq2[names.Namespace, error] {
	return func(yield func(names.Namespace, error) bool) {
		prefix := wire.NamespacePrefix
		if tenant != "" {
			if _, _, err := r.readTenant(ctx, tenant); err != nil && fault.KindOf(err) != fault.DataLoss {
				yield(names.Namespace{}, err)
				return
			}
			prefix += tenant + "/"
		}
		for stored, err := range r.meta.Scan(ctx, prefix, wire.NamespacePrefix+after) {
			if err != nil {
				yield(names.Namespace{}, err)
				return
			}
			if ns, err := names.ParseNamespace(stored.Key[len(wire.NamespacePrefix):]); err == nil && !yield(ns, nil) {
				return
			}
		}
	}
}

// DeleteNamespace deletes a namespace that has no topics, with its policy and grants. Topics whose deletion is under
// way are no obstacle: that needs nothing of the namespace, and keeps their names taken in a successor too.
func (r *Registry) DeleteNamespace(ctx context.Context, ns names.Namespace) error {
	if ns == names.DefaultNamespace {
		return fault.New(fault.Refused, "namespace %s holds the topics with bare names, and cannot be deleted: to close it, revoke its grants", ns)
	}
	for {
		txn, member, err := r.guardEmpty(ctx, wire.TopicPrefix+ns.String()+"/")
		if err != nil {
			return err
		} else if member != "" {
			return fault.New(fault.Refused, "namespace %s still has topic %[1]s/%s: see `varve topic list %[1]s`, and delete its topics first", ns, member)
		}
		if txn, err = r.guardNamespace(ctx, txn, ns); err != nil {
			return err
		}
		grants := GrantScope{Namespace: ns}.key()
		txn = txn.Delete(namespaceKey(ns)).Delete(Scope{namespace: ns}.key()).Delete(grants).DeletePrefix(grants + "/")
		if _, err := r.meta.Commit(ctx, txn); !errors.Is(err, etcd.ErrConflict) {
			return err
		}
	}
}
