package restapi_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/rest"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

// TestPulsarAdmin has one cluster for all, in which each has a tenant of its own.
func TestPulsarAdmin(t *testing.T) {
	t.Parallel()
	cluster := varvetest.Start(t, varvetest.Config{Brokers: 2, Tokens: true})
	for name, test := range map[string]func(*fixture){
		"tenants": testTenants, "namespaces": testNamespaces, "permissions": testPermissions, "topics": testTopics, "refusals": testRefusals,
		"policies": testPolicies, "enforcement": testEnforcement, "offload": testOffload, "schemas": testSchemas,
		"subscriptions": testSubscriptions, "stats": testStats, "entries": testEntries, "terminate": testTerminate,
		"lookup": testLookup, "producers": testPulsarProducers, "load": testTerminateUnderLoad, "parts": testSchemasOfPartitions,
		"replicated": testReplicatedSubscriptions,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, cluster, name))
		})
	}
}

// fixture acts as the admin of a tenant, which has one namespace.
type fixture struct {
	*testing.T
	pulsaradmin.Client
	cluster    *varvetest.Cluster
	root       pulsaradmin.Client
	sdk        *client.Client
	tenant, ns string
	nsName     utils.NameSpaceName
}

func newFixture(t *testing.T, cluster *varvetest.Cluster, tenant string) *fixture {
	f := &fixture{T: t, cluster: cluster, sdk: cluster.Client(), tenant: tenant, ns: tenant + "/ns"}
	f.root, f.Client = f.as(varvetest.Superuser, 1), f.as(f.role(), 0)
	f.ok(f.root.Tenants().Create(utils.TenantData{Name: tenant, AdminRoles: []string{f.role()}}))
	f.ok(f.Namespaces().CreateNamespace(f.ns))
	f.nsName = *must(utils.GetNamespaceName(f.ns))(f)
	return f
}

func (f *fixture) role() string { return f.tenant + "-admin" }

func (f *fixture) token(role string) string { return f.cluster.Token(role, time.Time{}) }

func (f *fixture) as(role string, broker int) pulsaradmin.Client {
	return must(pulsaradmin.NewClient(&pulsaradmin.Config{WebServiceURL: f.cluster.HTTPURL(broker), Token: f.token(role)}))(f)
}

func (f *fixture) ok(err error) {
	f.Helper()
	require.NoError(f, err)
}

func must[T any](v T, err error) func(*fixture) T {
	return func(f *fixture) T {
		f.Helper()
		f.ok(err)
		return v
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (f *fixture) refused(err error, code int, words string) {
	f.Helper()
	var answer rest.Error
	require.ErrorAs(f, err, &answer)
	require.Equal(f, code, answer.Code, answer.Reason)
	require.Contains(f, answer.Reason, words)
}

func (f *fixture) await(what string, done func() bool) {
	f.Helper()
	for giveUp := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(f, time.Now().Before(giveUp), "waiting for %s", what)
	}
}

func (f *fixture) topic(name string) utils.TopicName {
	return *must(utils.GetTopicName("persistent://" + f.ns + "/" + name))(f)
}

func (f *fixture) create(name string, partitions int) utils.TopicName {
	f.Helper()
	f.ok(f.Topics().Create(f.topic(name), partitions))
	return f.topic(name)
}

func (f *fixture) producer(topic utils.TopicName, cfg client.ProducerConfig) *client.Producer {
	p := must(f.sdk.NewProducer(f.Context(), topic.String(), cfg))(f)
	f.Cleanup(func() { _ = p.Close(context.Background()) })
	return p
}

// produce stores each value as an entry, with itself as its key.
func (f *fixture) produce(topic utils.TopicName, values ...string) (ids []client.MessageID) {
	f.Helper()
	p := f.producer(topic, client.ProducerConfig{})
	for _, v := range values {
		ids = append(ids, must(p.Send(f.Context(), client.Message{Key: v, Value: []byte(v)}))(f))
	}
	return ids
}

func (f *fixture) consumer(topic utils.TopicName, cfg client.ConsumerConfig) *client.Consumer {
	c := must(f.sdk.NewConsumer(f.Context(), topic.String(), cfg))(f)
	f.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

func (f *fixture) backlog(topic utils.TopicName, subscription string) int {
	f.Helper()
	return int(must(f.Topics().GetStats(topic))(f).Subscriptions[subscription].MsgBacklog)
}

// policy returns what holds for a topic, as our own API has it.
func (f *fixture) policy(topic utils.TopicName) *varvev1.Policy {
	scope := &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: topic.String()}}
	return must(f.sdk.Admin().GetPolicy(f.Context(), &varvev1.GetPolicyRequest{Scope: scope}))(f).GetEffective()
}

// send makes a request that pulsaradmin cannot. In its path, NS stands for the namespace.
func (f *fixture) send(method, path, body string) (http.Header, string, error) {
	url := f.cluster.HTTPURL(0) + "/admin/v2/" + strings.ReplaceAll(path, "NS", f.ns)
	req := must(http.NewRequestWithContext(f.Context(), method, url, strings.NewReader(body)))(f)
	req.Header.Set("Authorization", "Bearer "+f.token(f.role()))
	resp, err := http.DefaultClient.Do(req)
	f.ok(err)
	defer resp.Body.Close()
	text := must(io.ReadAll(resp.Body))(f)
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp.Header, string(text), nil
	}
	refusal := rest.Error{Code: resp.StatusCode}
	f.ok(json.Unmarshal(text, &refusal))
	return nil, "", refusal
}

func testRefusals(f *fixture) {
	topic := f.create("t", 0)
	f.refused(errorOf(f.Topics().GetMaxProducers(topic)), 501, "maxProducers is not supported")
	f.refused(f.Topics().Compact(topic), 501, "not supported")
	f.refused(f.root.Clusters().Create(utils.ClusterData{Name: "far"}), 501, "not supported")
	f.refused(f.Topics().Create(*must(utils.GetTopicName("non-persistent://" + f.ns + "/t"))(f), 0), 501, "not supported")
	f.refused(f.Topics().CreateWithProperties(f.topic("u"), 0, map[string]string{"k": "v"}), 501, `".k"`)
	f.refused(f.Topics().CreateWithProperties(f.topic("u"), 2, map[string]string{"k": "v"}), 501, `".properties"`)
	f.refused(f.Topics().SetPersistence(topic, utils.PersistenceData{ManagedLedgerMaxMarkDeleteRate: 1}), 501, "MarkDeleteRate")
	f.refused(f.Topics().SetOffloadPolicies(topic, utils.OffloadPolicies{S3ManagedLedgerOffloadBucket: "b"}), 501, "Bucket")

	for _, bad := range []struct {
		method, path, body string
		code               int
		words              string
	}{
		{"PATCH", "namespaces/NS", "", 501, "PATCH /admin/v2/namespaces"},
		{"DELETE", "namespaces/NS?force=true", "", 501, `"force"`},
		{"POST", "persistent/NS/t/deduplicationEnabled?isGlobal=true", "true", 501, `"isGlobal"`},
		{"PUT", "namespaces/NS2", `{"backlog_quota_map":{"message_age":{"limitTime":5}}}`, 501, ".backlog_quota_map.message_age"},
		{"PUT", "namespaces/NS2", `{"a":{"b":{},"c":[],"d":null,"e":{"f":0,"g":[0]}}}`, 501, `".a"`},
		{"PUT", "namespaces/NS2", `{"is_allow_auto_update_schema":false}`, 501, "is_allow"},
		{"POST", "namespaces/NS/retention", "", 400, "needs a body"},
		{"POST", "namespaces/NS/retention", "{}", 412, "needs both"},
		{"POST", "persistent/NS/t/retention", `{"retentionTimeInMinutes":null,"retentionSizeInMB":0}`, 412, "needs both"},
		{"PUT", "namespaces/NS2", `{"retention_policies":{}}`, 412, "needs both"},
		{"POST", "namespaces/NS/retention", "{", 400, "cannot decode"},
		{"POST", "namespaces/NS/messageTTL", `"soon"`, 400, "cannot decode"},
		{"POST", "persistent/NS/t/messageTTL", "", 400, "messageTTL"},
		{"POST", "namespaces/NS/messageTTL", strings.Repeat(" ", 512<<10) + "1", 413, "over the limit"},
		{"PUT", "persistent/NS/a%2Fb", "", 412, ""},
		{"PUT", "persistent/NS/u/partitions", "0", 406, "1 or more"},
		{"PUT", "persistent/NS/u/partitions", "5000", 412, "4096"},
		{"POST", "persistent/NS/t/subscription/s/skip/x", "", 400, "whole number"},
		{"GET", "persistent/NS/t/subscription/s/position/1001", "", 412, "1 to 1000"},
	} {
		_, _, err := f.send(bad.method, bad.path, bad.body)
		f.refused(err, bad.code, bad.words)
	}
	require.Equal(f, []string{f.ns}, must(f.Namespaces().GetNamespaces(f.tenant))(f))
	require.Equal(f, []string{topic.String()}, must(f.Namespaces().GetTopics(f.ns))(f))
}
