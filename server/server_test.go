package server_test

import (
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/suite"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/server"
)

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

func standalone(t *testing.T, data string) server.StandaloneConfig {
	return server.StandaloneConfig{Config: server.Config{
		Data: data, Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}
}

// with runs a standalone for as long as use does.
func with(t *testing.T, cfg server.StandaloneConfig, use func(*server.Server, *client.Client)) {
	t.Helper()
	s, err := server.StartStandalone(t.Context(), cfg)
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	c, err := client.New(client.Config{Servers: []string{s.Addr()}})
	require.NoError(t, err)
	defer c.Close()
	use(s, c)
}

func send(t *testing.T, c *client.Client, value string) {
	t.Helper()
	p, err := c.NewProducer(t.Context(), "t", client.ProducerConfig{})
	require.NoError(t, err)
	_, err = p.Send(t.Context(), client.Message{Value: []byte(value)})
	require.NoError(t, err)
	require.NoError(t, p.Close(t.Context()))
}

func TestMovedDataFolderKeepsItsBookiesAndItsStore(t *testing.T) {
	t.Parallel()
	before, after := filepath.Join(t.TempDir(), "here"), filepath.Join(t.TempDir(), "a place with % and ?")
	cfg := standalone(t, before)
	cfg.Bookies = 3
	with(t, cfg, func(_ *server.Server, c *client.Client) {
		send(t, c, "in the store")
		_, err := c.Admin().UpdatePolicy(t.Context(), &varvev1.UpdatePolicyRequest{Set: &varvev1.Policy{KeepLocalMillis: new(int64(0))}})
		require.NoError(t, err)
		for _, err := range c.Admin().RunOffload(t.Context(), &varvev1.RunOffloadRequest{Topic: "t", Wait: true}) {
			require.NoError(t, err)
		}
		send(t, c, "on the bookies")
	})
	require.NoError(t, os.Rename(before, after))

	with(t, standalone(t, after), func(s *server.Server, c *client.Client) {
		require.Len(t, s.BookieAddrs(), 3)
		r, err := c.NewReader(t.Context(), "t", client.ReaderConfig{})
		require.NoError(t, err)
		defer r.Close()
		var got []string
		for m, err := range r.Messages(t.Context()) {
			require.NoError(t, err)
			got = append(got, string(m.Value))
		}
		require.Equal(t, []string{"in the store", "on the bookies"}, got)
	})
	require.NoDirExists(t, before)
}

func TestRestartMustAgreeWithWhatIsStored(t *testing.T) {
	t.Parallel()
	cfg := standalone(t, t.TempDir())
	cfg.Cluster = "east"
	with(t, cfg, func(*server.Server, *client.Client) {})

	renamed, moved := cfg, cfg
	renamed.Cluster, moved.Store = "west", "file://"+t.TempDir()
	_, err := server.StartStandalone(t.Context(), renamed)
	require.ErrorContains(t, err, `holds cluster "east", not "west"`)
	_, err = server.StartStandalone(t.Context(), moved)
	require.ErrorContains(t, err, "may hold history")
	with(t, cfg, func(_ *server.Server, c *client.Client) { send(t, c, "the refusals left it usable") })
}

func TestHTTPReportsReadinessAndMetrics(t *testing.T) {
	t.Parallel()
	with(t, standalone(t, t.TempDir()), func(s *server.Server, c *client.Client) {
		send(t, c, "one")
		web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
		for path, want := range map[string]string{"/healthz": "ok", "/readyz": "ok", "/metrics": "\nvarve_published_messages_total 1\n"} {
			resp, err := web.Get("http://" + s.HTTPAddr() + path)
			require.NoError(t, err)
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			require.Equal(t, http.StatusOK, resp.StatusCode)
			require.Contains(t, string(body), want)
		}
	})
}

func TestBadConfigurationTouchesNothing(t *testing.T) {
	for want, spoil := range map[string]func(*server.StandaloneConfig){
		"--advertise HOST":    func(c *server.StandaloneConfig) { c.Bind, c.Listen = "0.0.0.0", ":0" },
		"has a port":          func(c *server.StandaloneConfig) { c.Advertise = "127.0.0.1:1" },
		"--listen cannot be":  func(c *server.StandaloneConfig) { c.Listen = server.Off },
		"HOST:PORT":           func(c *server.StandaloneConfig) { c.HTTPListen = "8080" },
		"--memory 128MiB":     func(c *server.StandaloneConfig) { c.Memory = 1 << 20 },
		"at most 16MiB":       func(c *server.StandaloneConfig) { c.MaxMessageSize = 17 << 20 },
		"--bookies from 1 to": func(c *server.StandaloneConfig) { c.Bookies = 99 },
		"bad cluster name":    func(c *server.StandaloneConfig) { c.Cluster = "a/b" },
		"ftp":                 func(c *server.StandaloneConfig) { c.Store = "ftp://host/dir" },
		"not among":           func(c *server.StandaloneConfig) { c.MetaPeers = map[string]string{"a": "127.0.0.1:1"} },
	} {
		cfg := standalone(t, filepath.Join(t.TempDir(), "data"))
		spoil(&cfg)
		_, err := server.StartStandalone(t.Context(), cfg)
		require.ErrorIs(t, err, server.ErrConfig, want)
		require.ErrorContains(t, err, want)
		require.NoDirExists(t, cfg.Data)
	}
}
