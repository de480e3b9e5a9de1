//go:build integration

package objstore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/s3test"
)

func TestIntegrationMinIOConforms(t *testing.T) { conform(t, s3Driver(t, s3test.MinIO(t))) }

func TestIntegrationMinIOMissingBucket(t *testing.T) { missingBucket(t, s3test.MinIO(t)) }

func TestIntegrationMinIOWrongCredentials(t *testing.T) {
	server := s3test.MinIO(t)
	for _, variable := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} {
		server.Setenv(t)
		t.Setenv(variable, "mistyped")
		require.ErrorContains(t, CheckStore(t.Context(), open(t, server.URL), "c1"), "correct or renew the AWS credentials")
	}
}
