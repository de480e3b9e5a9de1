// Package restapi serves Pulsar's admin REST API and its HTTP lookup. It translates each request into calls
// of the broker's own gRPC services, made with the sender's credentials. Those check, log and route them.
package restapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	"github.com/varve/varve/internal/access"
	"github.com/varve/varve/internal/lobby"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// maxBody leaves room for the largest schema, with the escapes of JSON.
	maxBody = 512 << 10
	// transferTime is what a client has to send its body, and to take the answer.
	transferTime = 10 * time.Second
	// workTime ends a request that the cluster cannot answer.
	workTime = time.Minute
	// openEntries bounds the entries that are held decompressed, each of up to 64 MiB.
	openEntries = 2
)

// Config is what a broker lends to the API.
type Config struct {
	// Conn leads to the broker's services. Calls on it are a request's sender's in the context from AsSender.
	Conn     grpc.ClientConnInterface
	AsSender func(*http.Request) context.Context
	// Gate only turns strangers away before their requests are read. It is not asked for rights.
	Gate *access.Gate
	// Cluster is the cluster's name.
	Cluster string
	// PulsarURL is this broker's, or empty.
	PulsarURL string
}

// API serves all under /admin/ and /lookup/.
type API struct {
	cfg     Config
	mux     *http.ServeMux
	logs    varvev1.LogServiceClient
	admin   varvev1.AdminServiceClient
	tenants varvev1.TenantServiceClient
	entries *semaphore.Weighted
}

// New returns a broker's API.
func New(cfg Config) *API {
	a := &API{
		cfg: cfg, mux: http.NewServeMux(), entries: semaphore.NewWeighted(openEntries),
		logs: varvev1.NewLogServiceClient(cfg.Conn), admin: varvev1.NewAdminServiceClient(cfg.Conn), tenants: varvev1.NewTenantServiceClient(cfg.Conn),
	}
	for _, route := range append(routes(), at("/", unknownRoute)) {
		a.mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) { a.serve(route, w, r) })
	}
	return a
}

// Patterns returns the method and path of each route.
func (*API) Patterns() (patterns []string) {
	for _, route := range routes() {
		patterns = append(patterns, route.pattern)
	}
	return patterns
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The server would otherwise wait without end for a body that it has to discard.
	_ = http.NewResponseController(w).SetReadDeadline(deadlineFor(r)) // fails only on a connection that is gone
	if _, err := a.cfg.Gate.IdentifyHTTP(r); err != nil {
		refuse(w, err)
		return
	}
	lobby.Admit(lobby.Remote(r.Context())) // if the connection is gone, so is the answer
	a.mux.ServeHTTP(w, r)
}

// deadlineFor has none for a request without a body, whose context would end with it. At a body's end the server lifts it.
func deadlineFor(r *http.Request) time.Time {
	if r.ContentLength == 0 {
		return time.Time{}
	}
	return time.Now().Add(transferTime)
}

// call is one request. A handler that neither answers nor fails has answered 204.
type call struct {
	*API
	ctx      context.Context
	w        http.ResponseWriter
	r        *http.Request
	body     []byte
	answered bool
}

func (a *API) serve(route route, w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(a.cfg.AsSender(r), workTime)
	defer cancel()
	c := &call{API: a, ctx: ctx, w: w, r: r}
	err := c.read(route)
	if err == nil {
		err = route.handle(c)
	}
	if err != nil {
		refuse(w, err)
	} else if !c.answered {
		w.WriteHeader(http.StatusNoContent)
	}
}

func (c *call) read(route route) (err error) {
	for name, values := range c.r.URL.Query() {
		// No request is redirected, so it makes no difference whether one says that it was.
		known := name == "authoritative" || slices.Contains(route.params, name) || route.pattern == "/"
		if !known && slices.ContainsFunc(values, func(v string) bool { return v != "" && v != "false" && v != "0" }) {
			return unsupported("the parameter %.80q", name)
		}
	}
	c.body, err = io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxBody))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return fail(http.StatusRequestEntityTooLarge, "the request's body is over the limit of %d bytes", maxBody)
	} else if err != nil {
		return fail(http.StatusBadRequest, "cannot read the request's body: %v", err)
	}
	return nil
}

func unknownRoute(c *call) error {
	return unsupported("%.20s %.400s", c.r.Method, c.r.URL.EscapedPath())
}

func (c *call) flag(name string) bool {
	on, _ := strconv.ParseBool(c.r.URL.Query().Get(name)) // whatever else is false, as for Pulsar
	return on
}

// number returns a part of the path.
func (c *call) number(name string) (int64, error) {
	n, err := strconv.ParseInt(c.r.PathValue(name), 10, 64)
	if err != nil {
		return 0, fail(http.StatusBadRequest, "the %s in the path must be a whole number, not %.40q", name, c.r.PathValue(name))
	}
	return n, nil
}

func answer[T any](c *call, v T) error {
	text, err := json.Marshal(v)
	if err == nil {
		c.send("application/json", text)
	}
	return err
}

func (c *call) send(contentType string, body []byte) {
	c.answered = true
	write(c.w, http.StatusOK, contentType, body)
}

func write(w http.ResponseWriter, code int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTime)) // these fail only once the client is gone
	w.WriteHeader(code)
	_, _ = w.Write(body)
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
