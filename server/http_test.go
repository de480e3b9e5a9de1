package server_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/tlsconf"
	"github.com/varve/varve/internal/tlstest"
	"github.com/varve/varve/internal/token"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/server"
)

func TestEveryRouteButHealthAnswersOnlySuperusers(t *testing.T) {
	t.Parallel()
	ca, key := tlstest.New(t), filepath.Join(t.TempDir(), "key")
	require.NoError(t, token.Generate(key, token.HMAC))
	tokenOf := func(role string) string {
		signed, err := token.Sign(key, token.Claims{Role: role})
		require.NoError(t, err)
		return signed
	}
	node := ca.Node()
	s, err := server.StartStandalone(t.Context(), server.StandaloneConfig{Config: server.Config{
		Data: t.TempDir(), Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		TLSCert: node.Cert, TLSKey: node.Key, TLSCA: node.CA, TokenKeys: []string{key}, Superusers: []string{"root"},
	}})
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	c, err := client.New(client.Config{Servers: []string{s.Addr()}, Token: tokenOf("root"), TLS: &client.TLS{CAFile: node.CA}})
	require.NoError(t, err)
	defer c.Close()
	_, err = c.Admin().UpdateTenant(t.Context(), &varvev1.UpdateTenantRequest{
		Tenant: "public", Settings: &varvev1.TenantSettings{Admins: &varvev1.Names{Names: []string{"admin"}}},
	})
	require.NoError(t, err)

	require.Contains(t, s.Routes(), "/metrics")
	for _, path := range s.Routes() {
		for name, caller := range map[string]struct {
			files tlsconf.Files
			token string
			want  int
		}{
			"a stranger":                 {ca.Anonymous(), "", http.StatusUnauthorized},
			"a forged token":             {ca.Anonymous(), tokenOf("root") + "x", http.StatusUnauthorized},
			"a tenant admin's token":     {ca.Anonymous(), tokenOf("admin"), http.StatusForbidden},
			"a tenant admin's cert":      {ca.Client("admin"), "", http.StatusForbidden},
			"a superuser's token":        {ca.Anonymous(), tokenOf("root"), http.StatusOK},
			"a superuser's certificate ": {ca.Client("root"), "", http.StatusOK},
		} {
			if path == "/healthz" || path == "/readyz" {
				caller.want = http.StatusOK
			}
			config := tlstest.Load(t, caller.files).Client(tlsconf.Anyone, "127.0.0.1")
			code := fetch(t.Context(), t, &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}, "https://"+s.HTTPAddr()+path+"?seconds=1", caller.token)
			require.Equal(t, caller.want, code, "%s for %s", path, name)
		}
	}
	t.Run("and Pulsar's only those with the right", func(t *testing.T) { walkPulsarRoutes(t, s, ca, tokenOf) })
}

func fetch(ctx context.Context, t *testing.T, through *http.Transport, url, token string) int {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	require.NoError(t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := through.RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	require.NoError(t, err)
	return resp.StatusCode
}
