package objstore

import (
	"errors"
	"net"
	"net/http"
	"time"
)

const (
	// callTimeout bounds a request to a bucket. It lets a part of an upload through at 30 kB/s.
	callTimeout = 5 * time.Minute
	// credentialsTimeout bounds the walk along a cloud's chain of credentials.
	credentialsTimeout = 8 * time.Second
	dialTimeout        = 5 * time.Second
	// callAttempts is low since callers have a slower back-off of their own.
	callAttempts = 3
)

var errRangeIgnored = permanent{errors.New("the answer is not the range that was asked for; see that the store, and any proxy before it, honours Range headers")}

// newHTTPClient sets a transport up for a bucket, and returns a client of it that follows no redirects.
func newHTTPClient(t *http.Transport) *http.Client {
	t.DialContext = (&net.Dialer{Timeout: dialTimeout}).DialContext
	t.ResponseHeaderTimeout = 30 * time.Second
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 64, 64
	t.DisableCompression = true
	// Ranges are fetched in parallel to get the rate of many connections, which HTTP/2 would fold into one.
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	if t.TLSClientConfig != nil {
		t.TLSClientConfig.NextProtos = nil
	}
	return &http.Client{Transport: t, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}
