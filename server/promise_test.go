package server_test

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/promise"
	"github.com/varve/varve/server"
)

// The console's paths are for people, and are not promised.
func TestPromisedRoutes(t *testing.T) {
	t.Parallel()
	s, err := server.StartStandalone(t.Context(), server.StandaloneConfig{Config: server.Config{
		Data: t.TempDir(), Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler),
	}})
	require.NoError(t, err)
	defer s.Close()
	promise.Keep(t, "../api/http.txt", slices.Concat(s.Routes(), s.PulsarRoutes()))
}
