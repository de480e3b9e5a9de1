package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

// snapshot turns etcd, as it was at one revision, into a catalog. It holds the topics and their
// policies, as every broker does anyway, and a page of whatever grows with partitions or history.
//
// Damage to a record that history depends on fails the catalog, so that the last good one stays.
// Any other damaged record gives way to a stand-in under which a restored cluster loses no message.
type snapshot struct {
	etcd    etcd.Snapshot
	out     *archive.CatalogWriter
	records int
	// flaw describes the first thing that is not in the catalog as it should be.
	flaw string
}

func (s *snapshot) note(err error, consequence string) {
	s.flaw = cmp.Or(s.flaw, strings.ToValidUTF8(err.Error(), "?")+"; the catalog is current, but "+consequence)
}

func fatal(err error) error {
	if !errors.Is(err, etcd.ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w; a catalog without it would lose history, so the last one stays: put the record back from a snapshot of etcd, or delete its topic", err)
}

func (s *snapshot) encode(ctx context.Context, out io.Writer, header *wire.CatalogHeader) error {
	var (
		cluster wire.ClusterRecord
		counter wire.LedgerCounter
	)
	if _, err := s.etcd.Get(ctx, wire.ClusterKey, &cluster); err != nil {
		return fatal(err)
	}
	if _, err := s.etcd.Get(ctx, wire.LedgerCounterKey, &counter); err != nil && !errors.Is(err, etcd.ErrNotFound) {
		return fatal(err)
	}
	topics, err := s.topics(ctx)
	if err != nil {
		return fatal(err)
	}
	header.ClusterName, header.Adopted, header.LedgerCounter, header.Topics = cluster.GetName(), cluster.GetAdopted(), counter.GetLast(), int64(len(topics))
	header.TakingOver = cluster.GetTakingOver()
	s.out = archive.NewCatalogWriter(out, header)
	err = s.addDefinitions(ctx, topics)
	if err == nil {
		err = s.addTopics(ctx, topics)
	}
	if err == nil {
		err = s.addGarbage(ctx)
	}
	if err != nil {
		return fatal(err)
	}
	return s.out.Close()
}

// each calls add for the records under a prefix, with what follows the prefix in their keys.
func (s *snapshot) each(ctx context.Context, prefix string, add func(name string, stored etcd.Record) error) error {
	for stored, err := range s.etcd.Scan(ctx, prefix) {
		if s.records++; err == nil {
			err = add(stored.Key[len(prefix):], stored)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// topics returns the topics in the order of the keys that begin with their uids.
func (s *snapshot) topics(ctx context.Context) ([]*wire.CatalogTopic, error) {
	var topics []*wire.CatalogTopic
	err := s.each(ctx, wire.TopicPrefix, func(name string, stored etcd.Record) error {
		if !registry.IsTopicKey(stored.Key) {
			return nil
		}
		rec, err := registry.DecodeTopicRecord(stored)
		topics = append(topics, &wire.CatalogTopic{Name: name, Record: rec})
		return err
	})
	slices.SortFunc(topics, func(a, b *wire.CatalogTopic) int {
		return cmp.Compare(a.GetRecord().GetUid()+"/", b.GetRecord().GetUid()+"/")
	})
	return topics, err
}

// addDefinitions adds all that comes before the topics, and gives those their policies.
func (s *snapshot) addDefinitions(ctx context.Context, topics []*wire.CatalogTopic) error {
	err := s.each(ctx, wire.StorePrefix, func(name string, stored etcd.Record) error {
		store := &wire.CatalogStore{Name: name, Record: &wire.StoreRecord{}}
		if err := stored.Decode(store.GetRecord()); err != nil {
			return err
		}
		return s.out.Add(&wire.CatalogItem{Item: &wire.CatalogItem_Store{Store: store}})
	})
	if err != nil {
		return err
	}
	if err := s.each(ctx, wire.RemotePrefix, s.addRemote); err != nil {
		return err
	}
	err = s.each(ctx, wire.TenantPrefix, func(name string, stored etcd.Record) error {
		tenant := &wire.CatalogTenant{Name: name, Record: &wire.TenantRecord{}}
		tenant.Damaged = s.decodeOrClear(stored, tenant.GetRecord(), "it marks the tenant as damaged")
		return s.out.Add(&wire.CatalogItem{Item: &wire.CatalogItem_Tenant{Tenant: tenant}})
	})
	if err != nil {
		return err
	}
	err = s.each(ctx, wire.NamespacePrefix, func(name string, stored etcd.Record) error {
		namespace := &wire.CatalogNamespace{Name: name, Record: &wire.NamespaceRecord{}}
		s.decodeOrClear(stored, namespace.GetRecord(), "it has the namespace without its settings")
		return s.out.Add(&wire.CatalogItem{Item: &wire.CatalogItem_Namespace{Namespace: namespace}})
	})
	if err != nil {
		return err
	}
	err = s.each(ctx, wire.GrantPrefix, func(scope string, stored etcd.Record) error {
		grants := &wire.CatalogGrants{Scope: scope, Record: &wire.GrantsRecord{}}
		s.decodeOrClear(stored, grants.GetRecord(), "it lacks those grants")
		return s.out.Add(&wire.CatalogItem{Item: &wire.CatalogItem_Grants{Grants: grants}})
	})
	if err != nil {
		return err
	}
	return s.addPolicies(ctx, topics)
}

// addRemote names the fields that it copies, so that no secret gets into a store.
func (s *snapshot) addRemote(name string, stored etcd.Record) error {
	var rec wire.RemoteRecord
	if s.decodeOrClear(stored, &rec, "it lacks that remote") {
		return nil
	}
	return s.out.Add(&wire.CatalogItem{Item: &wire.CatalogItem_Remote{Remote: &wire.CatalogRemote{
		Name: name, HadCredentials: rec.GetToken() != "" || rec.GetTlsKey() != "",
		Record: &wire.RemoteRecord{Addresses: rec.GetAddresses(), ClusterId: rec.GetClusterId(), Tls: rec.GetTls(), TlsCa: rec.GetTlsCa()},
	}}})
}

func (s *snapshot) decodeOrClear(stored etcd.Record, m proto.Message, consequence string) (cleared bool) {
	err := stored.Decode(m)
	if err != nil {
		s.note(err, consequence)
		proto.Reset(m)
	}
	return err != nil
}

func (s *snapshot) addPolicies(ctx context.Context, topics []*wire.CatalogTopic) error {
	byUID := make(map[string]*wire.CatalogTopic, len(topics))
	for _, t := range topics {
		byUID[t.GetRecord().GetUid()] = t
	}
	return s.each(ctx, wire.PolicyPrefix, func(_ string, stored etcd.Record) error {
		policy, err := registry.DecodePolicy(stored)
		if err != nil {
			s.note(err, "it has a policy that keeps everything in its place")
		}
		encoded, err := proto.Marshal(policy)
		if err != nil {
			return err
		}
		switch kind, name := wire.ParsePolicyKey(stored.Key); {
		case kind == wire.ClusterPolicy, kind == wire.NamespacePolicy:
			return s.out.Add(&wire.CatalogItem{Item: &wire.CatalogItem_Policy{Policy: &wire.CatalogPolicy{Namespace: name, Policy: encoded}}})
		case kind == wire.TopicPolicy && byUID[name] != nil:
			byUID[name].Policy = encoded
		}
		return nil
	})
}

// addGarbage adds the deletions that are on record, and those that a deleted topic's spans are about to become.
func (s *snapshot) addGarbage(ctx context.Context) error {
	add := func(key string, rec *wire.GarbageRecord) error {
		if len(rec.GetObjects())+len(rec.GetManifests()) == 0 {
			return nil
		}
		garbage := &wire.CatalogGarbage{Key: strings.TrimPrefix(key, wire.GarbagePrefix), Record: rec}
		return s.out.Add(&wire.CatalogItem{Item: &wire.CatalogItem_Garbage{Garbage: garbage}})
	}
	addDeletion := func(_ string, stored etcd.Record) error {
		var deletion wire.DeletionRecord
		if known := stored.Decode(&deletion) == nil; !known || deletion.GetAttached() {
			return nil
		}
		return s.each(ctx, wire.SpanPrefix+deletion.GetUid()+"/", func(_ string, stored etcd.Record) error {
			var span wire.SpanRecord
			s.decodeOrClear(stored, &span, "it lacks the objects of that deleted ledger")
			return add(Remains(stored.Key, &span))
		})
	}
	for _, prefix := range []string{wire.FencingPrefix, wire.DeletionPrefix} {
		if err := s.each(ctx, prefix, addDeletion); err != nil {
			return err
		}
	}
	return s.each(ctx, wire.GarbagePrefix, func(_ string, stored etcd.Record) error {
		var rec wire.GarbageRecord
		s.decodeOrClear(stored, &rec, "it lacks that deletion")
		return add(stored.Key, &rec)
	})
}

// Remains returns the garbage that a span of a deleted topic leaves, under a key that no owner's garbage has.
func Remains(spanKey string, span *wire.SpanRecord) (key string, _ *wire.GarbageRecord) {
	return wire.GarbagePrefix + strings.TrimPrefix(spanKey, wire.SpanPrefix) + "-deleted", span.AsGarbage()
}
