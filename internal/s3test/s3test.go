// Package s3test starts S3 servers for tests, on loopback. Each ends with its test.
package s3test

import (
	"context"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const (
	bucket    = "varve"
	region    = "us-east-1"
	accessKey = "varve-test"
	secretKey = "varve-test-secret"
)

// Server is a running S3 server.
type Server struct {
	// URL is a store URL for a bucket that exists and is empty.
	URL string
	// Endpoint and Bucket are the parts of URL.
	Endpoint, Bucket string
	// Env holds the KEY=VALUE pairs that a process needs to use the store. Put last, they
	// also keep it from the machine's own AWS configuration and from metadata addresses.
	Env []string
}

// At describes the server at an endpoint, once that has the bucket.
func At(endpoint string) Server {
	return Server{
		URL:      "s3://" + bucket + "/store?endpoint=" + url.QueryEscape(endpoint) + "&region=" + region + "&path-style=true",
		Endpoint: endpoint,
		Bucket:   bucket,
		Env: []string{
			"AWS_ACCESS_KEY_ID=" + accessKey,
			"AWS_SECRET_ACCESS_KEY=" + secretKey,
			"AWS_EC2_METADATA_DISABLED=true",
			"AWS_CONFIG_FILE=" + os.DevNull,
			"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
			"AWS_SESSION_TOKEN=",
			"AWS_PROFILE=",
			"AWS_DEFAULT_PROFILE=",
			"AWS_WEB_IDENTITY_TOKEN_FILE=",
			"AWS_CONTAINER_CREDENTIALS_FULL_URI=",
			"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=",
		},
	}
}

// Setenv gives the test's own process the server's Env. The test cannot be parallel.
func (s Server) Setenv(t testing.TB) {
	t.Helper()
	for _, pair := range s.Env {
		key, value, _ := strings.Cut(pair, "=")
		t.Setenv(key, value)
	}
}

// Export is Setenv for as long as the process lives, and for parallel tests too: Env is the same for all servers.
func (s Server) Export() {
	for _, pair := range s.Env {
		key, value, _ := strings.Cut(pair, "=")
		_ = os.Setenv(key, value) // the keys are good
	}
}

// Client returns a plain S3 client of the server, for looking behind a store.
func (s Server) Client() *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: &s.Endpoint,
		Region:       region,
		UsePathStyle: true,
		Retryer:      aws.NopRetryer{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: accessKey, SecretAccessKey: secretKey}, nil
		}),
	})
}
