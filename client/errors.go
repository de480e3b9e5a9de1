package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Kinds of error, for [errors.Is]. An error that a broker sent also keeps its gRPC
// code, for [status.Code].
var (
	// ErrNotFound says that something that the call names, such as a topic, does not exist.
	ErrNotFound = errors.New("not found")
	// ErrAlreadyExists says that the name is taken.
	ErrAlreadyExists = errors.New("already exists")
	// ErrInvalid says that a name, position, setting or message is not acceptable.
	ErrInvalid = errors.New("invalid argument")
	// ErrMessageTooLarge says that a message is over [Producer.MaxMessageSize], or that one
	// in chunks is too large to be joined. It is also an [ErrInvalid].
	ErrMessageTooLarge = errors.New("message too large")
	// ErrUnavailable says that the cluster could not be reached, or made no progress for [Config.Timeout].
	ErrUnavailable = errors.New("cluster unavailable")
	// ErrQuota says that a backlog quota refuses messages until consumers have caught up,
	// or that a namespace may have no more topics.
	ErrQuota = errors.New("quota exceeded")
	// ErrUnauthenticated says that the credentials are missing, expired or not accepted.
	ErrUnauthenticated = errors.New("not authenticated")
	// ErrDenied says that the caller's role may not do that.
	ErrDenied = errors.New("permission denied")
	// ErrClosed says that the client, producer, consumer or reader has been closed.
	ErrClosed = errors.New("closed")
	// ErrOutcomeUnknown comes with another error, and says that messages were sent and
	// not acknowledged: they may be stored all the same. Without it, a failed message is not stored.
	ErrOutcomeUnknown = errors.New("messages that were sent but not acknowledged may or may not be stored: read the topic's end before sending them again")
)

// failure is a final error whose text stands alone.
type failure struct {
	code codes.Code
	kind error // besides the one that code implies; may be nil
	text string
}

func (e *failure) Error() string { return e.text }

func (e *failure) GRPCStatus() *status.Status { return status.New(e.code, e.text) }

func (e *failure) Is(target error) bool { return target == e.kind || target == kindOfCode[e.code] }

var kindOfCode = map[codes.Code]error{
	codes.NotFound:          ErrNotFound,
	codes.AlreadyExists:     ErrAlreadyExists,
	codes.InvalidArgument:   ErrInvalid,
	codes.ResourceExhausted: ErrQuota,
	codes.Unavailable:       ErrUnavailable,
	codes.Unauthenticated:   ErrUnauthenticated,
	codes.PermissionDenied:  ErrDenied,
	codes.DeadlineExceeded:  context.DeadlineExceeded,
}

func failuref(code codes.Code, format string, args ...any) error {
	return &failure{code: code, text: fmt.Sprintf(format, args...)}
}

func invalidf(format string, args ...any) error {
	return failuref(codes.InvalidArgument, format, args...)
}

func closedError(what string) error {
	return &failure{code: codes.Canceled, kind: ErrClosed, text: "the " + what + " is closed: make a new one"}
}

func outcomeUnknown(cause error) error { return fmt.Errorf("%w; %w", cause, ErrOutcomeUnknown) }

// ended says why ctx has ended. A caller's own cause neither hides the context's error
// from [errors.Is], nor passes for the end of a reader's range.
func ended(ctx context.Context) error {
	cause := context.Cause(ctx)
	if _, ours := errors.AsType[*failure](cause); ours || errors.Is(cause, ctx.Err()) {
		return cause
	}
	if errors.Is(cause, io.EOF) {
		return fmt.Errorf("%w: %s", ctx.Err(), cause.Error())
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}

// setback is an attempt's error that is worth a retry. It never reaches the caller.
type setback struct {
	addr string
	kind setbackKind
	text string
}

type setbackKind int

const (
	unreachable setbackKind = iota // no connection could be made
	broken                         // the connection or stream was lost
	silent                         // no answer came in time
	declined                       // the broker said why it cannot serve now
	moved                          // there is a better way to the partition
	hungUp                         // the server ended the connection before its first word
	mismatched                     // the server's TLS, or its lack of it, is not what the client expects
	rejected                       // the server refused the TLS handshake
	tokenless                      // no token could be had
	renewed                        // the broker refused credentials that have been replaced since
)

const notGRPC = "it does not answer as a gRPC server"

func (s *setback) Error() string { return s.addr + ": " + s.text }

// The causes with which the client itself ends an attempt.
var (
	errSilent = errors.New("no answer")
	errMoved  = errors.New("the partition has moved")
)

// explain turns the error of a gRPC call to addr, made under ctx, into a setback or a final error.
func (c *Client) explain(ctx context.Context, addr string, err error) error {
	switch {
	case err == nil:
		c.reached.Store(true)
		return nil
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case errors.Is(context.Cause(ctx), errSilent):
		return &setback{addr, silent, errSilent.Error()}
	case errors.Is(context.Cause(ctx), errMoved):
		return &setback{addr, moved, errMoved.Error()}
	case ctx.Err() != nil:
		return ended(ctx)
	case errors.Is(err, io.EOF):
		return &setback{addr, broken, "the stream ended early"}
	}
	st := status.Convert(err)
	if s := transportSetback(addr, st); s != nil {
		return s
	}
	c.reached.Store(true)
	if st.Code() == codes.Unavailable {
		return &setback{addr, declined, st.Message()}
	}
	if st.Code() == codes.Unimplemented {
		return failuref(st.Code(), "%s is not a Varve broker, or is too old for this call (%s): give the address of a broker's --listen", addr, st.Message())
	}
	return &failure{code: st.Code(), text: st.Message()}
}

// transportSetback returns nil if the status is the broker's own. gRPC marks those
// that it makes up itself by nothing but their wording.
func transportSetback(addr string, st *status.Status) *setback {
	text := st.Message()
	startsWith := func(prefixes ...string) bool {
		for _, p := range prefixes {
			if strings.HasPrefix(text, p) {
				return true
			}
		}
		return false
	}
	unavailable := st.Code() == codes.Unavailable
	switch {
	case unavailable && startsWith(`connection error: desc = "transport: Error while dialing`):
		reason := text[strings.LastIndex(text, ": ")+2:]
		return &setback{addr, unreachable, strings.TrimSuffix(reason, `"`)}
	case unavailable && startsWith(`connection error: desc = "error reading server preface`):
		return &setback{addr, unreachable, notGRPC}
	case unavailable && startsWith("connection error", "error reading from server", "transport", "closing transport",
		"keepalive ping", "the connection is draining", "the stream is rejected", "write tcp", "read tcp"),
		st.Code() == codes.Canceled,
		startsWith("stream terminated by RST_STREAM", io.ErrUnexpectedEOF.Error()):
		return &setback{addr, broken, "the connection was lost"}
	}
	return nil
}
