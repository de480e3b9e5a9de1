//go:build integration

package test

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/s3test"
	"github.com/varve/varve/test/internal/rig"
)

func TestIntegrationOffloadToMinIO(t *testing.T) {
	t.Parallel()
	checkOffloadToS3(t, s3test.MinIO(t))
}

func TestIntegrationGrpcurl(t *testing.T) {
	t.Parallel()
	program, err := exec.LookPath("grpcurl")
	require.NoError(t, err, "this test needs grpcurl in PATH")
	server := rig.Standalone(t)
	grpcurl := func(args ...string) string {
		result := rig.Start(t, rig.Command{Program: program, Args: append([]string{"-plaintext", "-emit-defaults"}, args...)}).Wait()
		require.Zero(t, result.Code, result.Stderr)
		return result.Stdout
	}
	require.Subset(t, lines(grpcurl(server.Addr, "list")), []string{"varve.v1.LogService", "varve.v1.AdminService", "grpc.health.v1.Health"})
	require.JSONEq(t, `{"status": "SERVING"}`, grpcurl(server.Addr, "grpc.health.v1.Health/Check"))

	type messageID struct {
		Partition, Index int
		Ledger, Entry    string
	}
	const hello = `{"key": "k", "value": "aGVsbG8=", "properties": {"p": "q"}, "event_time": "2025-01-02T03:04:05.006Z"}`
	published := rig.Decode[struct{ IDs []messageID }](t, grpcurl("-d", `{"topic": "t", "messages": [`+hello+`]}`, server.Addr, "varve.v1.LogService/Publish"))
	id := published[0].IDs[0]
	cli := server.CLI()
	m := rig.Object[message](cli, "read", "t")
	require.Equal(t, message{
		ID: fmt.Sprintf("%d:%s:%s:%d", id.Partition, id.Ledger, id.Entry, id.Index), Time: m.Time,
		Key: "k", Value: "hello", Properties: map[string]string{"p": "q"},
	}, m)
	require.Contains(t, cli.OK("read", "t", "-o", "json"), `"event_time":"2025-01-02T03:04:05.006Z"`)

	log := packageLog(1, 100)
	cli.Feed(log).OK("produce", "t", "--compression", "zstd")
	type readResponse struct {
		Messages []struct{ Message struct{ Value []byte } }
	}
	var text string
	for _, resp := range rig.Decode[readResponse](t, grpcurl("-d", `{"topic": "t"}`, server.Addr, "varve.v1.LogService/Read")) {
		for _, m := range resp.Messages {
			text += string(m.Message.Value) + "\n"
		}
	}
	requireSame(t, "hello\n"+log, text)
}
