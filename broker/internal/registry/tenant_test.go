package registry

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/auth"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

var (
	produce = []varvev1.Permission{varvev1.Permission_PERMISSION_PRODUCE}
	consume = []varvev1.Permission{varvev1.Permission_PERMISSION_CONSUME}
)

func list(items ...string) *varvev1.Names { return &varvev1.Names{Names: items} }

func scopeOf(s string) GrantScope {
	scope, _ := ParseGrantScope(s)
	return scope
}

func spaceOf(s string) names.Namespace { return scopeOf(s).Namespace }

// found creates namespaces, and their tenants if they are missing.
func (p *peer) found(namespaces ...string) {
	for _, name := range namespaces {
		if _, err := p.CreateTenant(p.t.Context(), spaceOf(name).Tenant, nil); fault.KindOf(err) != fault.Exists {
			require.NoError(p.t, err)
		}
		require.NoError(p.t, p.CreateNamespace(p.t.Context(), spaceOf(name)))
	}
}

func (p *peer) set(tenant string, s *varvev1.TenantSettings) {
	_, err := p.UpdateTenant(p.t.Context(), tenant, s)
	require.NoError(p.t, err)
}

func (p *peer) grant(scope, role string, list []varvev1.Permission) {
	require.NoError(p.t, p.Grant(p.t.Context(), scopeOf(scope), role, list))
}

func (p *peer) keys(prefix string) (keys []string) {
	for stored, err := range p.meta.Scan(p.t.Context(), prefix, "") {
		require.NoError(p.t, err)
		keys = append(keys, stored.Key[len(prefix):])
	}
	return keys
}

func (p *peer) standing(role string, res auth.Resource) auth.Standing {
	require.NoError(p.t, p.SyncStanding(p.t.Context(), res))
	return p.Standing(role, res)
}

func (p *peer) refused(err error, kind fault.Kind, words string) {
	p.t.Helper()
	require.ErrorContains(p.t, err, words)
	require.Equal(p.t, kind, fault.KindOf(err))
}

func errOf[T any](_ T, err error) error { return err }

func TestStandingEndsWhereItsNameDoes(t *testing.T) {
	addr := startEtcd(t)
	a, b := newPeer(t, addr), newPeer(t, addr)
	a.found("acme/b", "acme/b2", "acme2/b")
	release := b.holdWatches()
	a.set("acme", &varvev1.TenantSettings{Admins: list("boss")})
	a.grant("acme/b", "../r", produce)
	a.grant("acme/b/t", "../r", consume)
	topic := auth.Resource{Tenant: "acme", Namespace: "b", Topic: "t"}
	impatient, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, b.SyncStanding(impatient, topic), context.DeadlineExceeded)
	release()

	for res, want := range map[auth.Resource]auth.Standing{
		topic: {Produce: true, Consume: true},
		{Tenant: "acme", Namespace: "b", Topic: "t2"}: {Produce: true},
		{Tenant: "acme", Namespace: "b"}:              {Produce: true},
		{Tenant: "acme", Namespace: "b2", Topic: "t"}: {},
		{Tenant: "acme2", Namespace: "b", Topic: "t"}: {},
		{Tenant: "acme"}: {},
		{}:               {},
	} {
		require.Equal(t, want, b.standing("../r", res), res)
		require.Equal(t, auth.Standing{Admin: res.Tenant == "acme"}, b.standing("boss", res), res)
	}

	a.overwrite("grants/acme/b/t", "\xff")
	a.overwrite("tenants/acme", "\xff")
	require.Equal(t, auth.Standing{Produce: true}, b.standing("../r", topic))
	require.Zero(t, b.standing("boss", topic))
	a.refused(errOf(a.CreateTopic(t.Context(), named("acme/b/t"), 1)), fault.DataLoss, "varve tenant update")
	a.refused(errOf(a.UpdateTenant(t.Context(), "acme", &varvev1.TenantSettings{Admins: list("boss")})), fault.DataLoss, "all its settings")
	a.set("acme", &varvev1.TenantSettings{Admins: list("boss"), Clusters: list(), Stores: list(), MaxNamespaces: new(int64(5))})
	a.grant("acme/b/t", "boss", consume)
	require.Equal(t, auth.Standing{Admin: true, Consume: true}, b.standing("boss", topic))
}

func TestNameMadeAgainInheritsNothing(t *testing.T) {
	addr := startEtcd(t)
	p, ctx := newPeer(t, addr), t.Context()
	p.found("a/b", "a/b2", "a2/b")
	topic := p.create("a/b/t")
	p.create("a/b2/t")
	for _, scope := range []string{"a/b", "a/b/t", "a/b/t2", "a/b2", "a/b2/t"} {
		p.grant(scope, "r", produce)
	}
	p.retain(Scope{namespace: spaceOf("a/b")}, 1)
	p.retain(Scope{namespace: spaceOf("a/b2")}, 1)

	p.refused(p.DeleteNamespace(ctx, spaceOf("a/b")), fault.Refused, "still has topic a/b/t")
	p.refused(p.DeleteTenant(ctx, "a"), fault.Refused, "still has namespace a/b")
	require.NoError(t, p.DeleteTopic(ctx, topic))
	require.Equal(t, []string{"a/b", "a/b/t2", "a/b2", "a/b2/t"}, p.keys(wire.GrantPrefix))
	require.NoError(t, p.DeleteNamespace(ctx, spaceOf("a/b")))
	require.Equal(t, []string{"a/b2", "a/b2/t"}, p.keys(wire.GrantPrefix))
	require.Equal(t, []string{"namespace/a/b2"}, p.keys(wire.PolicyPrefix))
	require.Equal(t, []string{"a/b/t"}, p.keys(wire.FencingPrefix), "the topic's deletion goes on")
	p.refused(p.DeleteNamespace(ctx, spaceOf("a/b")), fault.NotFound, "varve namespace create a/b")

	p.refused(p.DeleteTenant(ctx, "public"), fault.Refused, "cannot be deleted")
	p.refused(p.DeleteNamespace(ctx, names.DefaultNamespace), fault.Refused, "cannot be deleted")
	p.set("public", &varvev1.TenantSettings{Admins: list("boss")})
	require.True(t, newPeer(t, addr).Standing("boss", auth.Resource{Tenant: "public"}).Admin, "a broker that starts leaves the settings alone")
}

// In each case the rival's whole call comes between the other's last read and its write.
func TestNothingOutlivesItsParent(t *testing.T) {
	addr := startEtcd(t)
	p, rival, ctx := newPeer(t, addr), newPeer(t, addr), t.Context()
	type call func(*peer, names.Namespace) error
	var (
		dropNamespace call = func(p *peer, ns names.Namespace) error { return p.DeleteNamespace(ctx, ns) }
		dropTenant    call = func(p *peer, ns names.Namespace) error { return p.DeleteTenant(ctx, ns.Tenant) }
		addNamespace  call = func(p *peer, ns names.Namespace) error { return p.CreateNamespace(ctx, ns) }
		addGrant      call = func(p *peer, ns names.Namespace) error { return p.Grant(ctx, GrantScope{ns, "t"}, "r", produce) }
		addTopic      call = func(p *peer, ns names.Namespace) error { return errOf(p.CreateTopic(ctx, named(ns.String()+"/t"), 1)) }
		addPolicy     call = func(p *peer, ns names.Namespace) error {
			return p.UpdatePolicy(ctx, Scope{namespace: ns}, &varvev1.Policy{AutoCreate: new(false)}, nil)
		}
		fill call = func(p *peer, ns names.Namespace) error {
			return p.CreateNamespace(ctx, names.Namespace{Tenant: ns.Tenant, Name: "other"})
		}
	)
	for i, c := range []struct {
		setUp, slow, quick call
		words              string
	}{
		{addNamespace, dropNamespace, addTopic, "still has topic"},
		{addNamespace, addTopic, dropNamespace, "does not exist"},
		{addNamespace, addGrant, dropNamespace, "does not exist"},
		{addNamespace, addPolicy, dropNamespace, "does not exist"},
		{addNamespace, dropNamespace, addGrant, ""},
		{addNamespace, dropNamespace, addPolicy, ""},
		{nil, dropTenant, addNamespace, "still has namespace"},
		{nil, addNamespace, dropTenant, "does not exist"},
		{nil, addNamespace, addNamespace, "exists already"},
		{nil, addNamespace, fill, "limit of 1 namespaces"},
	} {
		ns := names.Namespace{Tenant: fmt.Sprint("t", i), Name: "n"}
		require.NoError(t, errOf(p.CreateTenant(ctx, ns.Tenant, &varvev1.TenantSettings{MaxNamespaces: new(int64(1))})))
		if c.setUp != nil {
			require.NoError(t, c.setUp(p, ns))
		}
		p.beforeWrite.Store(new(func() { require.NoError(t, c.quick(rival, ns), i) }))
		if err := c.slow(p, ns); c.words == "" {
			require.NoError(t, err, i)
		} else {
			require.ErrorContains(t, err, c.words, i)
		}
	}
	require.Equal(t, []string{"public/default", "t0/n", "t6/n", "t8/n", "t9/other"}, p.keys(wire.NamespacePrefix))
	require.Equal(t, []string{"t0/n/t"}, p.keys(wire.TopicPrefix))
	require.Empty(t, p.keys(wire.GrantPrefix))
	require.Empty(t, p.keys(wire.PolicyPrefix))
}

func TestACrowdKeepsToMaxNamespaces(t *testing.T) {
	p := newPeer(t, startEtcd(t))
	p.found("a/first", "a2/other")
	p.set("a", &varvev1.TenantSettings{MaxNamespaces: new(int64(5))})
	errs := make([]error, 24)
	var crowd sync.WaitGroup
	for i := range errs {
		crowd.Go(func() { errs[i] = p.CreateNamespace(t.Context(), spaceOf(fmt.Sprint("a/n", i))) })
	}
	crowd.Wait()
	require.Len(t, p.keys(wire.NamespacePrefix+"a/"), 5)
	require.Len(t, slices.DeleteFunc(errs, func(err error) bool { return fault.KindOf(err) != fault.Exhausted }), 20)
}

func TestRecordsAreBounded(t *testing.T) {
	addr := startEtcd(t)
	p, rival, ctx := newPeer(t, addr), newPeer(t, addr), t.Context()
	p.found("a/roles", "a/bytes", "a/topics")
	for words, s := range map[string]*varvev1.TenantSettings{
		"101 admins": {Admins: list(slices.Repeat([]string{"r"}, 101)...)}, "bad role": {Admins: list("a\nb")},
		"bad cluster name": {Clusters: list("a/b")}, "bad store name": {Stores: list("..")}, "cannot be -2": {MaxNamespaces: new(int64(-2))},
	} {
		p.refused(errOf(p.UpdateTenant(ctx, "a", s)), fault.Invalid, words)
	}
	p.refused(errOf(p.CreateTenant(ctx, "a/roles", nil)), fault.Invalid, "bad tenant name")
	p.refused(p.Grant(ctx, scopeOf("a/roles"), "", produce), fault.Invalid, "bad role")
	p.refused(p.Grant(ctx, scopeOf("a/roles"), "r", []varvev1.Permission{7}), fault.Invalid, "produce, consume and replicate")

	full := &wire.GrantsRecord{Roles: map[string]*permissions{}}
	for i := range maxRoles {
		full.Roles[fmt.Sprintf("%0252d", i)] = &permissions{Produce: true}
	}
	first, long := fmt.Sprintf("%0252d", 0), strings.Repeat("r", 255)
	p.put("grants/a/roles", full)
	p.refused(p.Grant(ctx, scopeOf("a/roles"), "r", produce), fault.Refused, "1000 roles")
	p.grant("a/roles", first, consume)

	for role := range full.GetRoles() { // leave room for one long role, and not for two
		if full.SizeVT() > maxGrantedBytes-300 {
			delete(full.Roles, role)
		}
	}
	p.put("grants/a/bytes/big", full)
	p.grant("a/bytes/small", "r", produce)
	p.beforeWrite.Store(new(func() { rival.grant("a/bytes/small", long, produce) }))
	p.refused(p.Grant(ctx, scopeOf("a/bytes/t"), long, produce), fault.Refused, "256 KiB")

	for hundred := range maxGrantedTopics / 100 {
		var txn etcd.Txn
		for i := range 100 {
			txn = txn.Put(fmt.Sprint("grants/a/topics/", hundred*100+i), &wire.GrantsRecord{Roles: map[string]*permissions{"r": {Consume: true}}})
		}
		require.NoError(t, p.commit(txn))
	}
	p.refused(p.Grant(ctx, scopeOf("a/topics/t"), "r", produce), fault.Refused, "1000 topics")
	require.NoError(t, errOf(p.Revoke(ctx, scopeOf("a/topics/0"), "r", consume)))
	p.grant("a/topics/t", "r", produce)
}

func TestTenantKeepsToItsClusters(t *testing.T) {
	p, ctx := newPeer(t, startEtcd(t)), t.Context()
	p.put(wire.ClusterKey, &wire.ClusterRecord{Id: "c", Name: "east"})
	require.Eventually(t, func() bool { return p.Cluster() != nil }, time.Minute, time.Millisecond)
	p.found("a/n")
	topic := p.create("a/n/t")
	p.create("a/n/dead")
	p.set("a", &varvev1.TenantSettings{Clusters: list("east2")})
	p.refused(p.CreateNamespace(ctx, spaceOf("a/m")), fault.Refused, "may not use cluster east")
	p.refused(errOf(p.AutoCreate(ctx, named("a/n/new"))), fault.Refused, "may not use cluster east")

	subscribe := func(deadLetter string) error {
		_, _, err := p.CreateSubscription(ctx, topic, "s", nil, &varvev1.SubscriptionSettings{MaxDeliveries: new(int32(1)), DeadLetterTopic: &deadLetter})
		return err
	}
	p.refused(subscribe("dead"), fault.Invalid, "such as a/n/dead")
	require.NoError(t, subscribe("a/n/dead"))

	for i, allowed := range []*varvev1.Names{list("west", "east"), list("*"), list()} {
		p.set("a", &varvev1.TenantSettings{Clusters: allowed})
		p.create(fmt.Sprint("a/n/", i))
	}
}

func TestTenantKeepsToItsStores(t *testing.T) {
	addr := startEtcd(t)
	p, other, ctx := newPeer(t, addr), newPeer(t, addr), t.Context()
	p.withStores("common", "own", "spare")
	p.put(wire.StorePrefix+"foreign", &wire.StoreRecord{Url: "file://" + t.TempDir(), ReadOnly: true})
	p.found("a/n")
	topic := p.create("a/n/t")
	expect := func(store string, choices ...string) {
		t.Helper()
		for _, name := range []string{"common", "own", "spare"} {
			may, err := other.TenantMayChoose(ctx, "a", name)
			require.NoError(t, err)
			require.Equal(t, slices.Contains(choices, name), may, name)
		}
		require.NoError(t, other.Sync(ctx, topic))
		require.Equal(t, store, other.Settings(topic).Store)
	}
	expect("common", "common")
	p.refused(errOf(p.UpdateTenant(ctx, "a", &varvev1.TenantSettings{Stores: list("absent")})), fault.Refused, "does not exist")
	p.refused(errOf(p.UpdateTenant(ctx, "a", &varvev1.TenantSettings{Stores: list("foreign")})), fault.Refused, "only read")

	before := other.Settings(topic)
	p.set("a", &varvev1.TenantSettings{Stores: list("own", "spare")})
	expect("own", "own", "spare")
	require.True(t, before.Outdated())
	require.ErrorIs(t, p.commit(before.Guard(etcd.Txn{})), etcd.ErrConflict)
	p.refused(p.RemoveStore(ctx, "spare"), fault.Refused, "tenant a lists it")
	require.NoError(t, p.UpdatePolicy(ctx, Scope{}, &varvev1.Policy{OffloadStore: new("spare")}, nil))
	expect("spare", "own", "spare")
	p.set("a", &varvev1.TenantSettings{Stores: list()})
	expect("spare", "spare")

	p.beforeWrite.Store(new(func() { require.NoError(t, other.RemoveStore(ctx, "own")) }))
	p.refused(errOf(p.UpdateTenant(ctx, "a", &varvev1.TenantSettings{Stores: list("own")})), fault.Refused, "does not exist")

	p.overwrite("tenants/a", "\xff")
	expect("")
	require.NoError(t, p.UpdatePolicy(ctx, Scope{namespace: spaceOf("a/n")}, &varvev1.Policy{OffloadStore: new("common")}, nil))
	expect("common")
}

// It is not parallel, since allocations are counted for the whole process.
func TestStandingAllocatesNothing(t *testing.T) {
	long := strings.Repeat("n", names.MaxPart)
	p := newPeer(t, startLoneEtcd(t))
	p.found(long + "/" + long)
	p.grant(long+"/"+long+"/"+long, "r", produce)
	var got auth.Standing
	require.Zero(t, testing.AllocsPerRun(10_000, func() { got = p.Standing("r", auth.Resource{Tenant: long, Namespace: long, Topic: long}) }))
	require.True(t, got.Produce)
}
