//go:build integration

package manual

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/s3test"
)

// These are the pages with several machines, which offload to MinIO, and those with Python, grpcurl or curl.
func TestIntegrationExamplesRun(t *testing.T) {
	require.NotEmpty(t, os.Getenv("PULSAR_PYTHONPATH"),
		"this test needs grpcio-tools: run .ci/run integration, or put the packages of test/pulsar/testdata/requirements.txt in $PULSAR_PYTHONPATH")
	runPages(t, true, s3test.MinIO, "docs/operations.md", "docs/sdk.md", "docs/pulsar.md")
}
