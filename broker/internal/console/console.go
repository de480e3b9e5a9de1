// Package console serves the read-only web console. Each page is rendered from calls of the
// broker's own gRPC services, made with the visitor's credentials, so it shows what the CLI would show them.
package console

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"html/template"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/internal/access"
	"github.com/varve/varve/internal/lobby"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	// callTime ends a call, so that a partition that is stuck does not hide the rest of its page.
	callTime = 4 * time.Second
	// pageTime ends a page, and transferTime is what a browser has to take it.
	pageTime, transferTime = 15 * time.Second, 10 * time.Second
	// openPages are rendered at a time, each with up to parallelCalls.
	openPages, parallelCalls = 8, 4

	// policy lets no text that slips into a page run, or reach another host.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

var (
	//go:embed pages assets
	files embed.FS
	pages = sync.OnceValue(func() *template.Template {
		return template.Must(template.New("").Funcs(formats).ParseFS(files, "pages/*"))
	})
)

// Config is what a broker lends to the console.
type Config struct {
	// Conn leads to the broker's services. Calls on it are a request's sender's in the context from AsSender.
	Conn     grpc.ClientConnInterface
	AsSender func(*http.Request) context.Context
	// Gate only turns strangers away. It is not asked for rights.
	Gate *access.Gate
}

// Console serves / and all under /console/.
type Console struct {
	cfg    Config
	admin  varvev1.AdminServiceClient
	routes map[string]http.Handler
	open   *semaphore.Weighted
}

// New returns a broker's console.
func New(cfg Config) *Console {
	c := &Console{cfg: cfg, admin: varvev1.NewAdminServiceClient(cfg.Conn), open: semaphore.NewWeighted(openPages)}
	c.routes = map[string]http.Handler{
		"/":              http.RedirectHandler("console/", http.StatusFound),
		"/console/":      page(c, "overview.html", c.overview),
		"/console/topic": page(c, "topic.html", c.topic),
	}
	assets, _ := fs.Glob(files, "assets/*") // the pattern is good
	for _, name := range assets {
		c.routes["/console/"+name] = http.StripPrefix("/console", http.FileServerFS(files))
	}
	return c
}

// Paths returns each path that is served.
func (c *Console) Paths() []string { return slices.Sorted(maps.Keys(c.routes)) }

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "Cross-Origin-Resource-Policy": "same-origin", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
	} {
		w.Header().Set(name, value)
	}
	// A browser has no way to ask for a token but as a password. It then sends that unasked, which is why only the console takes one.
	if _, password, ok := r.BasicAuth(); ok {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+password)
	}
	site, route := r.Header.Get("Sec-Fetch-Site"), c.routes[r.URL.Path]
	if (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document" {
		http.Error(w, "another site may only link to the console", http.StatusForbidden)
		return
	}
	switch _, err := c.cfg.Gate.IdentifyHTTP(r); {
	case errors.Is(err, access.ErrUnauthenticated):
		w.Header().Set("WWW-Authenticate", `Basic realm="Varve"`)
		http.Error(w, err.Error()+"\nTo sign in, reload this page, and give any user name with a token as the password.", http.StatusUnauthorized)
	case err != nil:
		access.RefuseHTTP(w, err)
	case route == nil:
		http.NotFound(w, r)
	default:
		lobby.Admit(lobby.Remote(r.Context())) // if the connection is gone, so is the answer
		route.ServeHTTP(w, r)
	}
}

// frame is what every page has.
type frame struct {
	Title string
	// At is when the page's totals were read, in milliseconds. The script takes rates from those of two pages.
	At int64
}

func newFrame(title string) frame { return frame{Title: title, At: time.Now().UnixMilli()} }

// failure is a page that could not be had.
type failure struct {
	frame
	Problem string
}

var httpCodes = map[codes.Code]int{
	codes.InvalidArgument: http.StatusBadRequest, codes.PermissionDenied: http.StatusForbidden, codes.NotFound: http.StatusNotFound,
}

func page[View any](c *Console, name string, load func(context.Context, *http.Request) (View, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(c.cfg.AsSender(r), pageTime)
		defer cancel()
		var view View
		err := c.open.Acquire(ctx, 1)
		if err == nil {
			defer c.open.Release(1)
			view, err = load(ctx, r)
		}
		if code, known := httpCodes[status.Code(err)]; known {
			render(w, code, "failure.html", failure{newFrame(http.StatusText(code)), problem(err)})
		} else if err != nil {
			render(w, http.StatusServiceUnavailable, "failure.html", failure{newFrame("Unavailable"), problem(err)})
		} else {
			render(w, http.StatusOK, name, view)
		}
	})
}

func render[View any](w http.ResponseWriter, code int, name string, view View) {
	var text bytes.Buffer
	if err := pages().ExecuteTemplate(&text, name, view); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTime)) // these fail only once the browser is gone
	w.WriteHeader(code)
	_, _ = text.WriteTo(w)
}

// problem words an error for a page, and is empty for nil.
func problem(err error) string {
	if errors.Is(err, context.DeadlineExceeded) || status.Code(err) == codes.DeadlineExceeded {
		return "no answer in time"
	}
	return status.Convert(err).Message()
}

func (c *Console) stats(ctx context.Context, topic string, partition *int32) (*varvev1.GetTopicStatsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	return c.admin.GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: topic, Partition: partition})
}
