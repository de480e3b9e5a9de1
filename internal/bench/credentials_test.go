package bench_test

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench"
	"github.com/varve/varve/internal/tlstest"
	"github.com/varve/varve/internal/token"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/server"
)

func TestATenantRunsWorkloadsWithItsOwnTokensOverTLS(t *testing.T) {
	ctx, node, key := t.Context(), tlstest.New(t).Node(), filepath.Join(t.TempDir(), "token.key")
	require.NoError(t, token.Generate(key, token.HMAC))
	s, err := server.StartStandalone(ctx, server.StandaloneConfig{Config: server.Config{
		Data: t.TempDir(), Listen: "127.0.0.1:0", HTTPListen: server.Off, Memory: 256 << 20, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		TLSCert: node.Cert, TLSKey: node.Key, TokenKeys: []string{key}, Superusers: []string{"root"},
	}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	config := func(role string) client.Config {
		signed, err := token.Sign(key, token.Claims{Role: role})
		require.NoError(t, err)
		return client.Config{Servers: []string{s.Addr()}, Token: signed, TLS: &client.TLS{CAFile: node.CA}}
	}
	as := func(role string) *client.Client {
		c, err := client.New(config(role))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, c.Close()) })
		return c
	}
	_, err = as("root").Admin().CreateTenant(ctx, &varvev1.CreateTenantRequest{Tenant: "acme", Settings: &varvev1.TenantSettings{Admins: &varvev1.Names{Names: []string{"alice"}}}})
	require.NoError(t, err)
	admin := as("alice").Admin()
	_, err = admin.CreateNamespace(ctx, &varvev1.CreateNamespaceRequest{Namespace: "acme/a"})
	require.NoError(t, err)

	_, err = bench.Consume(ctx, config("alice"), bench.ConsumeConfig{Namespace: "acme/a", Count: 500, Size: 16, Consumers: 2, Rounds: 1})
	require.NoError(t, err)

	const topic = "acme/a/t"
	for role, permission := range map[string]varvev1.Permission{"writer": varvev1.Permission_PERMISSION_PRODUCE, "reader": varvev1.Permission_PERMISSION_CONSUME} {
		_, err = admin.Grant(ctx, &varvev1.GrantRequest{Scope: &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: topic}}, Role: role, Permissions: []varvev1.Permission{permission}})
		require.NoError(t, err)
	}
	_, err = bench.Produce(ctx, as("writer"), bench.ProduceConfig{Topic: topic, Count: 100})
	require.ErrorIs(t, err, client.ErrDenied, "it could not delete a topic that it had made")
	_, err = admin.CreateTopic(ctx, &varvev1.CreateTopicRequest{Topic: topic})
	require.NoError(t, err)
	_, err = bench.Produce(ctx, as("writer"), bench.ProduceConfig{Topic: topic, Count: 100})
	require.NoError(t, err)
	report, err := bench.Replay(ctx, as("reader"), bench.ReplayConfig{Topic: topic})
	require.NoError(t, err)
	require.EqualValues(t, 100, report.Messages)
}
