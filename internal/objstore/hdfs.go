package objstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/colinmarc/hdfs/v2"

	"github.com/varve/varve/internal/nap"
)

// maxIdleSessions is low since each session renews its lease every second.
const maxIdleSessions = 8

// hdfsDir is a store's root in HDFS. Each call has a session to itself: the library's client
// is not safe for concurrent use, and can be interrupted only by cutting its connections.
type hdfsDir struct {
	hdfsLocation

	mu     sync.Mutex
	idle   []*hdfsSession
	closed bool
	active string // the name node that answered last, which a new session tries first
}

func hdfsException(err error) (class, message string) {
	var remote hdfs.Error
	if errors.As(err, &remote) {
		class = remote.Exception()
		message, _, _ = strings.Cut(remote.Message(), "\n") // a stack trace follows
	}
	return class[strings.LastIndex(class, ".")+1:], message
}

func (h *hdfsDir) fail(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	class, message := hdfsException(err)
	if message != "" {
		err = fmt.Errorf("%w: %s", err, message)
	}
	switch {
	case errors.Is(err, fs.ErrPermission) || class == "AccessControlException":
		user, _ := h.userName() // it was found when the session began
		err = permanent{fmt.Errorf("%w; give the HDFS user %[2]s read, write and execute permission on the directory, as `hdfs dfs -mkdir -p %[3]s && hdfs dfs -chown -R %[2]s %[3]s` does, or put another user= in the store's URL", err, user, h.dir)}
	case strings.HasSuffix(class, "QuotaExceededException"):
		err = permanent{fmt.Errorf("%w; raise the quota with `hdfs dfsadmin -setQuota` or `-setSpaceQuota`", err)}
	case errors.Is(err, io.EOF): // a connection that was cut must not pass for the end of the data
		err = errors.New(err.Error())
	}
	return fmt.Errorf("%s %s in hdfs://%s%s: %w", verb, name, h.nameNodes, h.dir, err)
}

func (h *hdfsDir) prepare(ctx context.Context) error {
	s, err := h.begin(ctx, func(s *hdfsSession) error { return s.MkdirAll(".", dirMode) })
	if err == nil {
		s.leave(nil)
	}
	return err
}

func (h *hdfsDir) enter(ctx context.Context, _ bool) (tree, error) {
	s, err := h.begin(ctx, func(s *hdfsSession) error {
		info, err := s.Lstat(".")
		if absent(err) || err == nil && !info.IsDir() {
			return permanent{fmt.Errorf("there is no such directory; check the store's URL; if it is right, run `hdfs dfs -mkdir -p %s`", h.dir)}
		}
		if err == nil && erasureCoded(info) {
			return permanent{fmt.Errorf("the directory is erasure-coded, which Varve can neither write nor read; run `hdfs ec -setPolicy -replicate -path %s`", h.dir)}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func erasureCoded(info fs.FileInfo) bool {
	status, ok := info.Sys().(*hdfs.FileStatus)
	return ok && status.GetEcPolicy() != nil
}

// begin returns a session in which a first call has succeeded. The library passes over name nodes
// that refuse a connection or stand by, but not over one that hangs, nor over a connection that has died.
func (h *hdfsDir) begin(ctx context.Context, first func(*hdfsSession) error) (*hdfsSession, error) {
	var suspects []string
	for attempt := 1; ; attempt++ {
		s, err := h.take(attempt == 1, suspects)
		if err != nil {
			return nil, err
		}
		if err = s.begin(ctx); err == nil {
			err = first(s)
		}
		dialled, silent := s.nameNodes()
		if err == nil {
			h.mu.Lock()
			h.active = dialled
			h.mu.Unlock()
			return s, nil
		}
		suspects = append(suspects, silent)
		s.leave(err)
		if answered(err) || ctx.Err() != nil {
			return nil, err
		}
		if attempt >= max(callAttempts, len(s.options.Addresses)) {
			return nil, fmt.Errorf("no active name node at %s: %w", strings.Join(s.options.Addresses, ", "), err)
		}
		if nap.For(ctx, backoff(attempt)) != nil {
			return nil, err
		}
	}
}

// answered reports whether an error is a name node's verdict, which leaves a session fit for use.
func answered(err error) bool {
	class, _ := hdfsException(err)
	return class != "" && class != "RetriableException" || absent(err) || errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrExist) ||
		errors.Is(err, ErrNotFound) || errors.As(err, new(permanent))
}

// take returns an idle session if it may, or else a new one that tries the suspects last.
func (h *hdfsDir) take(reuse bool, suspects []string) (*hdfsSession, error) {
	h.mu.Lock()
	active := h.active
	if n := len(h.idle) - 1; reuse && n >= 0 {
		s := h.idle[n]
		h.idle = slices.Delete(h.idle, n, n+1)
		h.mu.Unlock()
		return s, nil
	}
	h.mu.Unlock()

	options, err := h.options()
	if err != nil {
		return nil, permanent{err}
	}
	rank := func(address string) int {
		if address == active && !slices.Contains(suspects, address) {
			return -2
		}
		return slices.Index(suspects, address)
	}
	slices.SortStableFunc(options.Addresses, func(a, b string) int { return rank(a) - rank(b) })
	return newHDFSSession(h, options), nil
}

// keep takes a session back, unless there are enough.
func (h *hdfsDir) keep(s *hdfsSession) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed || len(h.idle) == maxIdleSessions {
		return false
	}
	h.idle = append(h.idle, s)
	return true
}

func (h *hdfsDir) Close() error {
	h.mu.Lock()
	idle := h.idle
	h.idle, h.closed = nil, true
	h.mu.Unlock()
	for _, s := range idle {
		s.close()
	}
	return nil
}
