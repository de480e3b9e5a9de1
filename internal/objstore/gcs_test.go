package objstore

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/gcstest"
)

// fakeGCS lets a test answer in place of fake-gcs-server, or hand the request on to it.
func fakeGCS(t *testing.T, serve func(w http.ResponseWriter, r *http.Request, next http.Handler)) gcstest.Server {
	return gcstest.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(w, r, next) })
	})
}

func refuseJSON(w http.ResponseWriter, r *http.Request, status int) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"error":{"code":%d,"message":%q}}`, status, http.StatusText(status))
}

// issuer starts a service that hands out credentials, and numbers its answers from 1.
func issuer(t *testing.T, answer func(n int64) string) (url string) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, answer(requests.Add(1)))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func inHalfAMinute() string { return time.Now().Add(30 * time.Second).UTC().Format(time.RFC3339) }

// useGoogleCredentials gives the process credentials whose tokens are numbered, and last some seconds.
func useGoogleCredentials(t *testing.T, seconds int) {
	url := issuer(t, func(n int64) string {
		return fmt.Sprintf(`{"access_token":"token-%d","token_type":"Bearer","expires_in":%d}`, n, seconds)
	})
	file := filepath.Join(t.TempDir(), "key.json")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil,
		`{"type":"external_account_authorized_user","client_id":"a","client_secret":"b","refresh_token":"c","token_url":%q}`, url), 0o600))
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", file)
}

func TestGCSConforms(t *testing.T) { conform(t, driver{store: open(t, gcstest.Fake(t).URL)}) }

func TestGCSChoosesCredentials(t *testing.T) {
	for _, c := range []struct {
		url, keyFile, emulator string
		anonymous              bool
	}{
		{url: "gs://logs"},
		{url: "gs://logs?anonymous=true", anonymous: true},
		{url: "gs://logs", emulator: "127.0.0.1:4443", anonymous: true},
		{url: "gs://logs?endpoint=https://127.0.0.1", anonymous: true},
		{url: "gs://logs?endpoint=https://127.0.0.1", keyFile: "key.json"},
		{url: "gs://logs?endpoint=http://127.0.0.1", keyFile: "key.json", anonymous: true},
		{url: "gs://logs?endpoint=https://127.0.0.1&anonymous=false"},
	} {
		t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", c.keyFile)
		t.Setenv("STORAGE_EMULATOR_HOST", c.emulator)
		require.Equal(t, c.anonymous, openAsItIs(t, c.url).(*gcsStore).anonymous, c)
	}
}

func TestGCSEndpointLooksForNoCredentials(t *testing.T) {
	var asked atomic.Bool
	metadata := issuer(t, func(int64) string { asked.Store(true); return "{}" })
	t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(metadata, "http://"))
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	server := fakeGCS(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		assert.Empty(t, r.Header.Get("Authorization"))
		next.ServeHTTP(w, r)
	})
	require.NoError(t, CheckStore(t.Context(), open(t, server.URL), "c1"))
	require.NoError(t, CheckStore(t.Context(), open(t, "gs://varve?endpoint="+server.Endpoint+"/storage/v1/"), "c1"))
	require.False(t, asked.Load())

	server = fakeGCS(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		refuseJSON(w, r, http.StatusUnauthorized)
	})
	require.ErrorContains(t, CheckStore(t.Context(), open(t, server.URL), "c1"), "anonymous=false")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", filepath.Join(t.TempDir(), "missing"))
	require.ErrorContains(t, CheckStore(t.Context(), open(t, server.URL+"&anonymous=false"), "c1"), "no Google credentials")
}

func TestGCSRenewsTokens(t *testing.T) {
	var last, revoked atomic.Value
	server := fakeGCS(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		token := r.Header.Get("Authorization")
		if last.Store(token); token == "" || token == revoked.Load() {
			refuseJSON(w, r, http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
	useGoogleCredentials(t, 30)
	s := open(t, server.URL+"&anonymous=false")
	put(t, s, "a", []byte("x"))
	first := last.Load()
	require.Eventually(t, func() bool {
		_, err := s.Size(t.Context(), "a")
		return err == nil && last.Load() != first
	}, 20*time.Second, 10*time.Millisecond, "a token that is about to expire is renewed")

	useGoogleCredentials(t, 3600)
	s = open(t, server.URL+"&anonymous=false")
	put(t, s, "a", []byte("x"))
	revoked.Store(last.Load())
	require.ErrorContains(t, s.Delete(t.Context(), "a"), "renew the Google credentials")
	require.NoError(t, s.Delete(t.Context(), "a"))
}

func TestGCSCheckNamesStepAndRight(t *testing.T) {
	useGoogleCredentials(t, 3600)
	for _, c := range []struct {
		step, right string
		denied      func(*http.Request) bool
	}{
		{"write", "storage.objects.create", func(r *http.Request) bool { return r.Method == http.MethodPost }},
		{"ranged read", "storage.objects.get", func(r *http.Request) bool { return r.Header.Get("Range") != "" }},
		{"list", "storage.objects.list", func(r *http.Request) bool { return r.URL.Query().Has("prefix") }},
		{"delete", "storage.objects.delete", func(r *http.Request) bool { return r.Method == http.MethodDelete }},
	} {
		server := fakeGCS(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if c.denied(r) {
				refuseJSON(w, r, http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
		err := CheckStore(t.Context(), open(t, server.URL+"&anonymous=false"), "c1")
		require.ErrorContains(t, err, "at its "+c.step+" step")
		require.ErrorContains(t, err, c.right)
	}
}

func TestGCSMissingBucket(t *testing.T) {
	server := gcstest.Fake(t)
	requireNoRoot(t, open(t, strings.Replace(server.URL, server.Bucket, "other", 1)), "there is no bucket other; create it")
}

func TestGCSIgnoredRangeIsAnError(t *testing.T) {
	s := open(t, fakeGCS(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("Range")
		next.ServeHTTP(w, r)
	}).URL)
	put(t, s, "a", []byte("abc"))
	for offset := range int64(2) {
		_, err := s.Get(t.Context(), "a", offset, 1)
		require.ErrorContains(t, err, "honours Range headers")
	}
}

func TestGCSRetriesWhenThrottled(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		var seen sync.Map
		s := open(t, fakeGCS(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if _, again := seen.LoadOrStore(r.Method+r.URL.String()+r.Header.Get("Content-Range"), true); !again {
				refuseJSON(w, r, status)
				return
			}
			next.ServeHTTP(w, r)
		}).URL)
		require.NoError(t, CheckStore(t.Context(), s, "c1"))
		data := incompressible()[:2*gcsChunk+1]
		put(t, s, "a", data)
		require.True(t, bytes.Equal(data, get(t, s, "a")))
	}
}

func TestGCSGivesUpOnAChunk(t *testing.T) {
	for _, status := range []int{http.StatusInternalServerError, http.StatusGone, http.StatusNotFound} {
		s := open(t, fakeGCS(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.HasPrefix(r.Header.Get("Content-Range"), fmt.Sprint("bytes ", gcsChunk)) {
				refuseJSON(w, r, status)
				return
			}
			next.ServeHTTP(w, r)
		}).URL)
		require.ErrorContains(t, s.Put(t.Context(), "a", content(incompressible()[:gcsChunk+1])), fmt.Sprint(status))
		require.Empty(t, list(t, s, ""))
	}
}

func TestGCSSendsAndComparesChecksums(t *testing.T) {
	var (
		sent    atomic.Value // of the last request
		corrupt atomic.Bool
	)
	s := open(t, fakeGCS(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		body, _ := io.ReadAll(r.Body)
		sent.Store(r.Header.Get("X-Goog-Hash") + string(body[:min(len(body), 1000)]))
		if corrupt.Load() {
			body = bytes.Replace(body, []byte("intact"), []byte("broken"), 1)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	}).URL)
	for _, size := range []int{10, smallObject + 1, gcsChunk + 1} {
		data := incompressible()[:size]
		put(t, s, "a", data)
		sum := base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli)))
		require.True(t, strings.Contains(sent.Load().(string), sum), size)
	}
	corrupt.Store(true)
	require.Error(t, s.Put(t.Context(), "a", content([]byte("intact"))))
}

func TestGCSListsEveryPage(t *testing.T) {
	pages := map[string]string{
		"":  `{"items":[{"name":"store/a/1","size":"1"},{"name":"store/a/","size":"0"}],"prefixes":["store/a/"],"nextPageToken":"2"}`,
		"2": `{"nextPageToken":"3"}`, // a page may be empty without being the last
		"3": `{"items":[{"name":"store/b/2","size":"2"}],"prefixes":["store/b/"]}`,
	}
	s := open(t, fakeGCS(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		fmt.Fprint(w, pages[r.URL.Query().Get("pageToken")])
	}).URL)
	require.Equal(t, []Object{{"a/1", 1}, {"b/2", 2}}, list(t, s, ""))
	require.Equal(t, []string{"a", "b"}, collect(t, s.Folders(t.Context(), "")))
}

func TestGCSGetCutMidBody(t *testing.T) {
	var gets atomic.Int64
	s := open(t, fakeGCS(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Range") != "" && gets.Add(1)%2 == 1 {
			w = cutWriter{w}
		}
		next.ServeHTTP(w, r)
	}).URL)
	l := ledger{id: 1, entries: 100, size: 10_000}
	require.NoError(t, l.replay(t.Context(), newReader(t, 8<<20).NewStream(), l.write(t, s), nil, 1<<20))
	require.Greater(t, gets.Load(), int64(3))
}

func TestGCSStaysWithinUploadMemory(t *testing.T) {
	// The server is in this process, so it must keep nothing.
	s := open(t, fakeGCS(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Location", "http://"+r.Host+"/session")
		if strings.HasSuffix(r.Header.Get("Content-Range"), "/*") {
			w.Header().Set("X-Http-Status-Code-Override", "308")
		}
		fmt.Fprint(w, "{}")
	}).URL)
	requireWithinUploadMemory(t, s, func(err error) {
		require.ErrorIs(t, err, formats.ErrDamaged, "reading back shows that the store kept nothing")
	})
}
