package server_test

import (
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/tlsconf"
	"github.com/varve/varve/internal/tlstest"
	"github.com/varve/varve/internal/token"
	"github.com/varve/varve/server"
)

const (
	retentionPath = "/admin/v2/namespaces/public/default/retention"
	keepNothing   = `{"retentionTimeInMinutes":0,"retentionSizeInMB":0}`
)

// sender sends a server a request, whatever its Host says. Headers are pairs of name and value.
type sender func(method, path, body string, headers ...string) (int, string)

// browse starts a standalone.
func browse(t *testing.T, cfg server.Config, scheme string, through *http.Transport) sender {
	_, send := browseServer(t, cfg, scheme, through)
	return send
}

func browseServer(t *testing.T, cfg server.Config, scheme string, through *http.Transport) (*server.Server, sender) {
	cfg.Data, cfg.Listen, cfg.HTTPListen, cfg.Memory = t.TempDir(), "127.0.0.1:0", "127.0.0.1:0", 256<<20
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	s, err := server.StartStandalone(t.Context(), server.StandaloneConfig{Config: cfg})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	through.DisableKeepAlives = true
	return s, func(method, path, body string, headers ...string) (int, string) {
		req, err := http.NewRequestWithContext(t.Context(), method, scheme+"://"+s.HTTPAddr()+path, strings.NewReader(body))
		require.NoError(t, err)
		for i := 0; i < len(headers); i += 2 {
			req.Header.Set(headers[i], headers[i+1])
		}
		req.Host = req.Header.Get("Host")
		resp, err := through.RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return resp.StatusCode, string(text)
	}
}

func TestWebPagesCannotUseAServerWithoutAuthentication(t *testing.T) {
	t.Parallel()
	send := browse(t, server.Config{}, "http", &http.Transport{})
	for name, headers := range map[string][]string{
		"a form":               {"Origin", "http://page.test"},
		"a sandboxed frame":    {"Origin", "null"},
		"an image":             {"Sec-Fetch-Site", "cross-site"},
		"another port's page":  {"Sec-Fetch-Site", "same-site"},
		"a token of no worth":  {"Origin", "http://page.test", "Authorization", "Bearer x"},
		"a rebound name":       {"Host", "page.test:8080"},
		"a name like loopback": {"Host", "localhost.page.test"},
		"all addresses":        {"Host", "0.0.0.0:8080"},
	} {
		for _, r := range [][3]string{
			{"POST", retentionPath, keepNothing}, {"GET", "/lookup/v2/topic/persistent/public/default/new"}, {"GET", "/admin/v2/tenants"}, {"GET", "/metrics"},
		} {
			code, text := send(r[0], r[1], r[2], headers...)
			assert.Equal(t, http.StatusForbidden, code, "%s, %s", name, r[1])
			assert.True(t, strings.HasPrefix(text, `{"reason":`), "%s, %s", name, r[1])
		}
		code, _ := send("GET", "/readyz", "", headers...)
		assert.Equal(t, http.StatusOK, code, name)
	}
	_, text := send("GET", retentionPath, "")
	require.Empty(t, text)
	for _, headers := range [][]string{nil, {"Host", "LocalHost:8080"}, {"Host", "[::1]:8080"}, {"Host", "[::1]"}, {"Sec-Fetch-Site", "none"}} {
		_, text := send("GET", "/admin/v2/namespaces/public/default/topics", "", headers...)
		require.JSONEq(t, "[]", text, headers)
	}
}

func TestInsecureTakesAnyHostButNoWebPage(t *testing.T) {
	t.Parallel()
	send := browse(t, server.Config{Insecure: true}, "http", &http.Transport{})
	code, _ := send("POST", retentionPath, keepNothing, "Host", "page.test", "Origin", "http://page.test")
	require.Equal(t, http.StatusForbidden, code)
	code, _ = send("POST", retentionPath, keepNothing, "Host", "varve.test")
	require.Equal(t, http.StatusNoContent, code)
}

func TestWebPagesCannotUseABrowsersCertificate(t *testing.T) {
	t.Parallel()
	ca, keys := tlstest.New(t), tokenKeys(t)
	signed, err := token.Sign(keys[0], token.Claims{Role: "root"})
	require.NoError(t, err)
	send := browse(t, withTLS(ca.Node(), server.Config{TokenKeys: keys, Superusers: []string{"root"}}), "https",
		&http.Transport{TLSClientConfig: tlstest.Load(t, ca.Client("root")).Client(tlsconf.Anyone, "127.0.0.1")})

	code, _ := send("POST", retentionPath, keepNothing, "Origin", "https://page.test")
	require.Equal(t, http.StatusForbidden, code)
	code, _ = send("POST", retentionPath, keepNothing, "Origin", "https://page.test", "Authorization", "Bearer "+signed)
	require.Equal(t, http.StatusNoContent, code, "a dashboard that has a token")
	code, _ = send("POST", retentionPath, keepNothing, "Host", "varve.test")
	require.Equal(t, http.StatusNoContent, code)
}
