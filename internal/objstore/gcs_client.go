package objstore

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	"cloud.google.com/go/storage"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/option"

	"github.com/varve/varve/internal/redact"
)

const gcsAPIPath = "/storage/v1"

// gcsLocation is what a gs:// URL and the environment say.
type gcsLocation struct {
	bucketLocation
	anonymous bool
}

func openGCS(u *url.URL) (Store, error) {
	s := new(gcsStore)
	if err := s.parse(u); err != nil {
		return nil, err
	}
	if err := (parameters{"endpoint": s.setEndpoint, "anonymous": boolParameter("anonymous", &s.anonymous)}).parse(u); err != nil {
		return nil, err
	}
	if emulator := os.Getenv("STORAGE_EMULATOR_HOST"); emulator != "" && s.endpoint == "" {
		if s.endpoint = emulator; !strings.Contains(emulator, "://") {
			s.endpoint = "http://" + emulator
		}
	}
	// An endpoint is mostly an emulator. Unless the URL asks for it, the metadata server is
	// not searched for credentials on its behalf, and no token is sent in the clear.
	if s.endpoint != "" && !u.Query().Has("anonymous") {
		s.anonymous = os.Getenv("GOOGLE_APPLICATION_CREDENTIALS") == "" || !strings.HasPrefix(s.endpoint, "https:")
	}
	return s, nil
}

func (s *gcsStore) connect(ctx context.Context) (*storage.BucketHandle, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handle != nil {
		return s.handle, nil
	}
	if s.transport == nil {
		s.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 90 * time.Second}
		s.plain = newHTTPClient(s.transport)
		s.plain.Timeout = callTimeout
	}
	client := *s.plain
	if !s.anonymous {
		if err := authorize(&client); err != nil {
			return nil, permanent{fmt.Errorf("no Google credentials (%w); set GOOGLE_APPLICATION_CREDENTIALS where Varve runs, or give the machine a service account", err)}
		}
	}
	// The HTTP client adds the token, so the library must not look for credentials of its own.
	options := []option.ClientOption{option.WithHTTPClient(&client), option.WithoutAuthentication(), storage.WithJSONReads(), storage.WithDisabledClientMetrics()}
	if s.endpoint != "" {
		options = append(options, option.WithEndpoint(strings.TrimSuffix(strings.TrimRight(s.endpoint, "/"), gcsAPIPath)+gcsAPIPath+"/"))
	}
	gcs, err := storage.NewClient(context.WithoutCancel(ctx), options...)
	if err != nil {
		return nil, err
	}
	// Writes and deletes are safe to repeat, since a name is only ever given one content.
	s.handle = gcs.Bucket(s.bucket).Retryer(storage.WithPolicy(storage.RetryAlways), storage.WithMaxAttempts(callAttempts),
		storage.WithBackoff(gax.Backoff{Initial: 100 * time.Millisecond, Max: 2 * time.Second, Multiplier: 4}))
	return s.handle, nil
}

// authorize makes a client send tokens, which the library renews before they expire.
func authorize(client *http.Client) error {
	creds, err := credentials.DetectDefault(&credentials.DetectOptions{
		Scopes: []string{storage.ScopeReadWrite},
		Client: &http.Client{Transport: client.Transport, Timeout: credentialsTimeout},
	})
	if err != nil {
		return err
	}
	creds.TokenProvider = explainedTokens{creds.TokenProvider}
	return httptransport.AddAuthorizationMiddleware(client, creds)
}

type explainedTokens struct{ source auth.TokenProvider }

func (e explainedTokens) Token(ctx context.Context) (*auth.Token, error) {
	token, err := e.source.Token(ctx)
	if err != nil && ctx.Err() == nil {
		err = tokenError{redact.Error(err)}
	}
	return token, err
}

// tokenError says that credentials were found, and gave no token.
type tokenError struct{ error }

func (t tokenError) Unwrap() error { return t.error }

// forgetCredentials makes the next call read them again, since their file may have been replaced.
func (s *gcsStore) forgetCredentials() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handle = nil
}

func (s *gcsStore) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transport != nil {
		s.transport.CloseIdleConnections()
	}
	return nil
}
