package server_test

import (
	"context"
	"log/slog"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/tlsconf"
	"github.com/varve/varve/internal/tlstest"
	"github.com/varve/varve/server"
)

// externalEtcd returns the address of an etcd with its own listener, as its operators would run it. With files, it asks for certificates.
func externalEtcd(t *testing.T, files tlsconf.Files) string {
	cfg, at := embed.NewConfig(), url.URL{Scheme: "http", Host: "127.0.0.1:0"}
	if files.Cert != "" {
		info := &cfg.ClientTLSInfo
		at.Scheme, info.CertFile, info.KeyFile, info.TrustedCAFile, info.ClientCertAuth = "https", files.Cert, files.Key, files.CA, true
	}
	cfg.Dir, cfg.ZapLoggerBuilder = filepath.Join(t.TempDir(), "etcd"), embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls, cfg.ListenPeerUrls = []url.URL{at}, []url.URL{at}, nil
	cfg.EnableGRPCGateway, cfg.TickMs, cfg.ElectionMs = false, 25, 125
	etcd, err := embed.StartEtcd(cfg)
	require.NoError(t, err)
	t.Cleanup(etcd.Close)
	<-etcd.Server.ReadyNotify()
	return etcd.Clients[0].Addr().String()
}

func TestExternalEtcd(t *testing.T) {
	t.Parallel()
	ours, theirs := tlstest.New(t), tlstest.New(t)
	secured, open, guest := externalEtcd(t, theirs.Node()), externalEtcd(t, tlsconf.Files{}), theirs.Client("varve")
	node, root := ours.Node(), ours.Client("root")
	configure := func(t *testing.T, given server.Config) server.StandaloneConfig {
		cfg := standalone(t, t.TempDir())
		given.Data, given.Listen, given.HTTPListen, given.Logger = cfg.Data, cfg.Listen, server.Off, cfg.Logger
		cfg.Config = given
		return cfg
	}

	for name, given := range map[string]server.Config{
		"with a CA of its own": {Meta: []string{secured}, MetaTLSCert: guest.Cert, MetaTLSKey: guest.Key, MetaTLSCA: guest.CA},
		"without TLS":          {Meta: []string{open}, MetaPlaintext: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			given.Superusers = []string{"root"}
			s, err := server.StartStandalone(t.Context(), configure(t, withTLS(node, given)))
			require.NoError(t, err)
			defer func() { require.NoError(t, s.Close()) }()
			c, err := client.New(client.Config{Servers: []string{s.Addr()}, TLS: &client.TLS{CAFile: root.CA, CertFile: root.Cert, KeyFile: root.Key}})
			require.NoError(t, err)
			defer c.Close()
			send(t, c, "stored")
		})
	}

	for cause, given := range map[string]server.Config{
		"its CA is not in":   withTLS(node, server.Config{Meta: []string{secured}}),
		"the server refused": withTLS(node, server.Config{Meta: []string{secured}, MetaTLSCA: theirs.File}),
		"without a word":     {Meta: []string{secured}},
		"--meta-plaintext":   withTLS(node, server.Config{Meta: []string{open}}),
	} {
		t.Run("waits and says "+cause, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			cfg, complaint := configure(t, given), ""
			cfg.Logger = slog.New(slog.NewTextHandler(lineFunc(func(line string) {
				if strings.Contains(line, "waiting for etcd") {
					complaint = line
					cancel()
				}
			}), nil))
			_, err := server.StartStandalone(ctx, cfg)
			require.Error(t, err)
			require.Contains(t, complaint, cause)
			require.Contains(t, complaint, "--meta-tls-ca")
		})
	}
}

// lineFunc is given each line of a log.
type lineFunc func(string)

func (f lineFunc) Write(line []byte) (int, error) {
	f(string(line))
	return len(line), nil
}
