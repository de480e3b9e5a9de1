package restapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/broker/internal/fault"
)

// failure is an error as it is sent.
type failure struct {
	code   int
	Reason string `json:"reason"`
}

func (f failure) Error() string { return f.Reason }

func fail(code int, format string, args ...any) error {
	return failure{code, fmt.Sprintf(format, args...)}
}

// invalid has the code with which Pulsar refuses a name or a value.
func invalid(format string, args ...any) error {
	return fail(http.StatusPreconditionFailed, format, args...)
}

func unsupported(format string, args ...any) error {
	return fail(http.StatusNotImplemented, "%s is not supported by Varve: docs/pulsar.md lists what is", fmt.Sprintf(format, args...))
}

var statusOfCode = map[codes.Code]int{
	codes.InvalidArgument:    http.StatusPreconditionFailed,
	codes.ResourceExhausted:  http.StatusPreconditionFailed,
	codes.NotFound:           http.StatusNotFound,
	codes.AlreadyExists:      http.StatusConflict,
	codes.FailedPrecondition: http.StatusConflict,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.Unavailable:        http.StatusServiceUnavailable,
}

func failureOf(err error) failure {
	if f, ok := errors.AsType[failure](err); ok {
		return f
	}
	s := status.Convert(err)
	switch code, known := statusOfCode[s.Code()]; {
	case known:
		return failure{code, s.Message()}
	case fault.KindOf(err) == fault.Unauthenticated:
		return failure{http.StatusUnauthorized, err.Error()}
	case fault.KindOf(err) == fault.Unavailable:
		return failure{http.StatusServiceUnavailable, err.Error()}
	case errors.Is(err, context.DeadlineExceeded), s.Code() == codes.DeadlineExceeded:
		return failure{http.StatusServiceUnavailable, fmt.Sprintf("the cluster has not answered within %v, and may yet carry the request out", workTime)}
	}
	return failure{http.StatusInternalServerError, s.Message()}
}

func refuse(w http.ResponseWriter, err error) {
	f := failureOf(err)
	if f.code == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	text, _ := json.Marshal(f) // a string always encodes
	write(w, f.code, "application/json", text)
}
