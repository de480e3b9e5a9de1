package objstore

import (
	"context"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOpenStore(t *testing.T) {
	require.Equal(t, treeStore{folder{dir: "/a b/me@home"}}, openAsItIs(t, "file:///a%20b/me@home/"))
	for url, want := range map[string]s3Location{
		"s3://logs":      {bucketLocation: bucketLocation{bucket: "logs"}},
		"s3://logs/a/b/": {bucketLocation: bucketLocation{bucket: "logs", prefix: "a/b/"}},
		"s3://logs/a?endpoint=http://127.0.0.1:9000&region=r-1&path-style=true": {
			bucketLocation: bucketLocation{bucket: "logs", prefix: "a/", endpoint: "http://127.0.0.1:9000"}, region: "r-1", pathStyle: true,
		},
	} {
		require.Equal(t, want, open(t, url).(*s3Store).s3Location)
	}
}

func TestOpenStoreRefuses(t *testing.T) {
	for url, want := range map[string]string{
		"":                                      "write it as file:///dir",
		"/var/store":                            "write it as file:///dir",
		"file:store":                            "write it as file:///dir",
		"file://store":                          "three slashes",
		"file://":                               "three slashes",
		"file:///a?key=hunter2":                 "takes no parameters",
		"file:///a#b":                           "%23",
		"ftp://host/a":                          `no driver for "ftp"`,
		"s3://":                                 "bucket's name",
		"s3://127.0.0.1:9000/logs":              "endpoint=",
		"s3://logs/a/../b":                      "the prefix",
		"s3://logs?regoin=x":                    `unknown parameter "regoin"`,
		"s3://logs?hunter2":                     "unknown parameter",
		"s3://logs?region=a&region=b":           "more than once",
		"s3://logs?region=":                     "write the region",
		"s3://logs?region=a;b":                  "cannot be parsed",
		"s3://logs?path-style=yes":              "path-style=true",
		"s3://logs?endpoint=127.0.0.1:9000":     "write the endpoint",
		"s3://me:hunter2@logs":                  "credentials",
		"s3://me:hunter2/x@logs":                "credentials",
		"s3://me:hunter2":                       "cannot be parsed",
		"s3://logs?secret_key=hunter2":          "credentials",
		"s3://logs?endpoint=http://a:hunter2@h": "credentials",
		"s3://logs?endpoint=http://hunter2%40h": "credentials",

		"gs://":                       "must follow gs://",
		"gs://logs?region=a":          "gs:// takes anonymous, endpoint",
		"gs://logs?anonymous=perhaps": "anonymous=true",
		"gs://logs?keyfile=hunter2":   "credentials",
		"hdfs://a:8020":               "a directory",
		"hdfs://a:8020/x:y":           "no colon",
		"hdfs://a:8020,/x":            "write the name nodes",
		"hdfs://a:99999/x":            "write the name nodes",
		"hdfs://me:hunter2/x":         "write the name nodes",
		"hdfs://me:hunter2@a/x":       "credentials",
		"hdfs://a/x?user=":            "write the user",
		"hdfs://a/x?usr=me":           "hdfs:// takes user",

		"s3://logs/" + strings.Repeat("a/", 200): "the prefix",
	} {
		_, err := OpenStore(t.Context(), url)
		require.ErrorContains(t, err, want, url)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

type neverLists struct{ Store }

func (neverLists) List(context.Context, string) iter.Seq2[Object, error] {
	return func(func(Object, error) bool) {}
}

type neverDeletes struct{ Store }

func (neverDeletes) Delete(context.Context, string) error { return nil }

func TestCheckStoreTakesNothingOnTrust(t *testing.T) {
	s := open(t, "file://"+t.TempDir())
	require.ErrorContains(t, CheckStore(t.Context(), neverLists{s}, "c1"), "is not listed")
	require.Empty(t, list(t, s, ""))
	require.ErrorContains(t, CheckStore(t.Context(), &network{Store: s, fault: flipFirstByte(1)}, "c1"), "other bytes")
	require.ErrorContains(t, CheckStore(t.Context(), neverDeletes{s}, "c1"), "is still there")
	require.Len(t, list(t, s, "c1/"), 1)
	require.ErrorContains(t, CheckStore(t.Context(), s, ""), "bad cluster id")

	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	require.ErrorContains(t, PrepareStore(t.Context(), openAsItIs(t, "file://"+file)), "check the store's URL")
	err := CheckStore(t.Context(), openAsItIs(t, "file://"+file), "c1")
	require.ErrorContains(t, err, "at its write step")
	require.ErrorContains(t, err, "check the store's URL")
}
