package objstore

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestS3ErrorInsideAnOKToComplete(t *testing.T) {
	var failures atomic.Int64
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPost && r.URL.Query().Has("uploadId") && failures.Add(-1) >= 0 {
			refuse(w, r, http.StatusOK, "InternalError")
			return
		}
		next.ServeHTTP(w, r)
	})
	data := incompressible()[:partSize+1]
	failures.Store(callAttempts)
	require.ErrorContains(t, d.store.Put(t.Context(), "a", content(data)), "InternalError")
	require.Zero(t, d.unfinished(t, "a"))
	failures.Store(1)
	put(t, d.store, "a", data)
	require.True(t, bytes.Equal(data, get(t, d.store, "a")))
}

func TestS3RetriesA429(t *testing.T) {
	var requests atomic.Int64
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if requests.Add(1) == 1 {
			refuse(w, r, http.StatusTooManyRequests, "TooMany")
			return
		}
		next.ServeHTTP(w, r)
	})
	put(t, d.store, "a", nil)
	require.EqualValues(t, 2, requests.Load())
}

func TestS3ReadsARenewedCredentialsFile(t *testing.T) {
	var valid atomic.Value
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("X-Amz-Security-Token") != valid.Load() {
			refuse(w, r, http.StatusBadRequest, "ExpiredToken")
			return
		}
		next.ServeHTTP(w, r)
	})
	file := filepath.Join(t.TempDir(), "credentials")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	issue := func(token string) {
		valid.Store(token)
		require.NoError(t, os.WriteFile(file, []byte("[default]\naws_access_key_id=a\naws_secret_access_key=b\naws_session_token="+token+"\n"), 0o600))
	}
	issue("first")
	put(t, d.store, "a", []byte("x"))
	issue("second")
	_, err := d.store.Size(t.Context(), "a")
	require.ErrorContains(t, err, "renew the AWS credentials")
	require.Equal(t, "x", string(get(t, d.store, "a")))
}

func TestS3RenewsARolesCredentialsBeforeTheyExpire(t *testing.T) {
	var token atomic.Value
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		token.Store(r.Header.Get("X-Amz-Security-Token"))
		next.ServeHTTP(w, r)
	})
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", issuer(t, func(n int64) string {
		return fmt.Sprintf(`{"AccessKeyId":"a","SecretAccessKey":"b","Token":"token-%d","Expiration":%q}`, n, inHalfAMinute())
	}))
	put(t, d.store, "a", nil)
	first := token.Load()
	put(t, d.store, "a", nil)
	require.NotEqual(t, first, token.Load())
}

func TestS3RefusalsAreNoMissingObject(t *testing.T) {
	for want, answer := range map[string]func(http.ResponseWriter, *http.Request){
		"archive class": func(w http.ResponseWriter, r *http.Request) { refuse(w, r, http.StatusForbidden, "InvalidObjectState") },
		"s3:ListBucket": func(w http.ResponseWriter, r *http.Request) { refuse(w, r, http.StatusForbidden, "AccessDenied") },
	} {
		s := fakeS3(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) { answer(w, r) }).store
		_, getErr := s.Get(t.Context(), "a", 0, 1)
		_, sizeErr := s.Size(t.Context(), "a")
		for _, err := range []error{getErr, sizeErr, s.Delete(t.Context(), "a")} {
			require.ErrorContains(t, err, want)
			require.NotErrorIs(t, err, ErrNotFound)
		}
	}
}

func TestS3ListsUploadsUnderAPolicyForOnePrefix(t *testing.T) {
	d := fakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if q := r.URL.Query(); r.Method == http.MethodGet && !strings.HasPrefix(q.Get("prefix"), "store/") {
			refuse(w, r, http.StatusForbidden, "AccessDenied")
			return
		}
		next.ServeHTTP(w, r)
	})
	d.abandon(t, "c1/a")
	require.Len(t, collect(t, d.store.Uploads(t.Context(), "c1/")), 1)
}
