package objstore

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/s3test"
)

func s3Driver(t *testing.T, server s3test.Server) driver {
	server.Setenv(t)
	client := server.Client()
	return driver{
		store: open(t, server.URL),
		abandon: func(t *testing.T, name string) {
			_, err := client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &server.Bucket, Key: new("store/" + name)})
			require.NoError(t, err)
		},
		unfinished: func(t *testing.T, name string) (n int) {
			page, err := client.ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: &server.Bucket, Prefix: new("store/" + name)})
			if noUpload(err) {
				return 0
			}
			require.NoError(t, err)
			for _, upload := range page.Uploads {
				if *upload.Key == "store/"+name {
					n++
				}
			}
			return n
		},
	}
}

// fakeS3 lets a test answer in place of gofakes3, or hand the request on to it.
func fakeS3(t *testing.T, serve func(w http.ResponseWriter, r *http.Request, next http.Handler)) driver {
	return s3Driver(t, s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(w, r, next) })
	}))
}

func refuse(w http.ResponseWriter, r *http.Request, status int, code string) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

func TestS3Conforms(t *testing.T) { conform(t, s3Driver(t, s3test.Fake(t))) }

func TestS3OverTLSUsesTheBundleAndAConnectionEach(t *testing.T) {
	var (
		handler     http.Handler
		multiplexed atomic.Bool
	)
	server := s3test.Fake(t, func(next http.Handler) http.Handler { handler = next; return next })
	server.Setenv(t)
	secure := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		multiplexed.CompareAndSwap(false, r.ProtoMajor > 1)
		handler.ServeHTTP(w, r)
	}))
	secure.EnableHTTP2 = true
	secure.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	secure.StartTLS()
	defer secure.Close()
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", bundle)

	s := open(t, "s3://"+server.Bucket+"?path-style=true&endpoint="+secure.URL)
	require.NoError(t, CheckStore(t.Context(), s, "c1"))
	data := incompressible()[:partSize+1]
	put(t, s, "a", data)
	require.True(t, bytes.Equal(data, get(t, s, "a")))
	require.False(t, multiplexed.Load())
}

func TestS3MissingBucket(t *testing.T) { missingBucket(t, s3test.Fake(t)) }

func missingBucket(t *testing.T, server s3test.Server) {
	server.Setenv(t)
	s := open(t, strings.Replace(server.URL, server.Bucket, "other", 1))
	_, getErr := s.Get(t.Context(), "a", 0, 1)
	_, sizeErr := s.Size(t.Context(), "a")
	for _, err := range []error{getErr, sizeErr, s.Delete(t.Context(), "a"), CheckStore(t.Context(), s, "c1")} {
		require.ErrorContains(t, err, "there is no bucket other; create it")
		require.NotErrorIs(t, err, ErrNotFound, "a wrong URL is not a lost object")
	}
}

func TestS3MissingCredentials(t *testing.T) {
	var requests atomic.Int64
	d := fakeS3(t, func(http.ResponseWriter, *http.Request, http.Handler) { requests.Add(1) })
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	err := CheckStore(t.Context(), d.store, "c1")
	require.ErrorContains(t, err, "no AWS credentials")
	require.ErrorContains(t, err, "set AWS_ACCESS_KEY_ID")
	require.Zero(t, requests.Load())
}

func TestS3CheckNamesStepAndRight(t *testing.T) {
	for _, c := range []struct {
		step, right string
		denied      func(*http.Request) bool
	}{
		{"write", "s3:PutObject", func(r *http.Request) bool { return r.Method == http.MethodPut }},
		{"ranged read", "s3:GetObject", func(r *http.Request) bool { return r.Header.Get("Range") != "" }},
		{"list", "s3:ListBucket", func(r *http.Request) bool { return r.URL.Query().Has("list-type") }},
		{"delete", "s3:DeleteObject", func(r *http.Request) bool { return r.Method == http.MethodDelete }},
		{"delete", "s3:ListBucketMultipartUploads", func(r *http.Request) bool { return r.URL.Query().Has("uploads") }},
	} {
		d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if c.denied(r) {
				refuse(w, r, http.StatusForbidden, "AccessDenied")
				return
			}
			next.ServeHTTP(w, r)
		})
		err := CheckStore(t.Context(), d.store, "c1")
		require.ErrorContains(t, err, "at its "+c.step+" step")
		require.ErrorContains(t, err, c.right)
		if c.step == "ranged read" {
			require.Empty(t, list(t, d.store, ""))
		}
	}
}

func TestS3WrongRegion(t *testing.T) {
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
		refuse(w, r, http.StatusMovedPermanently, "PermanentRedirect")
	})
	require.ErrorContains(t, CheckStore(t.Context(), d.store, "c1"), "put region=eu-north-1 in the store's URL")
}

func TestS3IgnoredRangeIsAnError(t *testing.T) {
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("Range")
		next.ServeHTTP(w, r)
	})
	require.ErrorContains(t, CheckStore(t.Context(), d.store, "c1"), "honours Range headers")
}

func TestS3RequestsOfAPut(t *testing.T) {
	var requests, unchecked atomic.Int64
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		requests.Add(1)
		if r.Method == http.MethodPut && r.Header.Get("Content-MD5") == "" {
			unchecked.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	put(t, d.store, "one", make([]byte, partSize))
	require.EqualValues(t, 1, requests.Swap(0))
	put(t, d.store, "two", make([]byte, 2*partSize))
	require.EqualValues(t, 4, requests.Load(), "create, two parts, complete")
	require.Zero(t, unchecked.Load())
}

func TestS3RetriesWhenThrottled(t *testing.T) {
	var seen sync.Map
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if _, again := seen.LoadOrStore(r.Method+r.URL.String(), true); !again {
			refuse(w, r, http.StatusServiceUnavailable, "SlowDown")
			return
		}
		next.ServeHTTP(w, r)
	})
	data := incompressible()[:2*partSize+1]
	put(t, d.store, "a", data)
	require.True(t, bytes.Equal(data, get(t, d.store, "a")))
}

func TestS3AbortsWhenAPartFails(t *testing.T) {
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Get("partNumber") == "2" {
			refuse(w, r, http.StatusInternalServerError, "InternalError")
			return
		}
		next.ServeHTTP(w, r)
	})
	for _, size := range []int{partSize + 1, 3*partSize + 1} {
		require.ErrorContains(t, d.store.Put(t.Context(), "a", content(incompressible()[:size])), "InternalError")
		require.Zero(t, d.unfinished(t, "a"))
		require.Empty(t, list(t, d.store, ""))
	}
}

func TestS3ListsEveryPage(t *testing.T) {
	var pages atomic.Int64
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Has("list-type") {
			pages.Add(1)
			r.URL.RawQuery += "&max-keys=2"
		}
		if r.URL.Query().Has("uploads") && r.URL.Query().Has("prefix") {
			r.URL.RawQuery += "&max-uploads=2"
		}
		next.ServeHTTP(w, r)
	})
	for i := range 5 {
		put(t, d.store, fmt.Sprint("a/", i), nil)
		d.abandon(t, "b")
	}
	require.Len(t, list(t, d.store, "a/"), 5)
	require.EqualValues(t, 3, pages.Load())
	require.NoError(t, d.store.Delete(t.Context(), "b"))
	require.Zero(t, d.unfinished(t, "b"))
}

// cutWriter drops the connection in the middle of a body.
type cutWriter struct{ http.ResponseWriter }

func (c cutWriter) Write(p []byte) (int, error) {
	_, _ = c.ResponseWriter.Write(p[:len(p)/2])
	_ = http.NewResponseController(c.ResponseWriter).Flush()
	panic(http.ErrAbortHandler)
}

func TestS3GetCutMidBody(t *testing.T) {
	var gets atomic.Int64
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Range") != "" && gets.Add(1)%2 == 1 {
			w = cutWriter{w}
		}
		next.ServeHTTP(w, r)
	})
	l := ledger{id: 1, entries: 100, size: 10_000}
	require.NoError(t, l.replay(t.Context(), newReader(t, 8<<20).NewStream(), l.write(t, d.store), nil, 1<<20))
	require.Greater(t, gets.Load(), int64(4))
}

func TestWriteSegmentStaysWithinUploadMemory(t *testing.T) {
	// The server is in this process, so it must keep nothing.
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, "<Result><UploadId>1</UploadId></Result>")
	})
	requireWithinUploadMemory(t, d.store, func(err error) {
		require.ErrorIs(t, err, formats.ErrDamaged, "reading back shows that the store kept nothing")
	})
}

func requireWithinUploadMemory(t *testing.T, s Store, outcome func(error)) {
	put(t, s, "connect", nil)
	for _, l := range []ledger{{id: 1, entries: 640, size: 64 << 10}, {id: 2, entries: 3, size: 16 << 20}, {id: 3, entries: 2, size: 16 << 20, text: true}} {
		l.payload(0)
		base, peak := liveHeap(), int64(0)
		_, err := WriteSegment(t.Context(), s, l.info(), func(yield func([]byte, error) bool) {
			for id := range l.entries {
				if !yield(l.entry(id), nil) {
					return
				}
				if id%40 == 0 || l.size > 1<<20 {
					peak = max(peak, liveHeap()-base)
				}
			}
		})
		outcome(err)
		// The rest is for the index of the largest ledger, while it grows.
		require.Less(t, peak, int64(UploadMemory-4<<20))
	}
}

func TestS3HangingUpIsNoEndOfFile(t *testing.T) {
	s := fakeS3(t, func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }).store
	_, err := s.Get(t.Context(), "a", 0, 1)
	require.ErrorContains(t, err, "EOF")
	require.NotErrorIs(t, err, io.EOF)
}
