// Package fault sorts the broker's errors into the kinds that front ends have codes for.
package fault

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"

	"github.com/varve/varve/auth"
	"github.com/varve/varve/internal/access"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/objstore"
)

// Kind says what a caller can do about an error.
type Kind int

// The kinds of error.
const (
	Internal        Kind = iota
	Invalid              // the request is wrong in itself
	NotFound             // the topic does not exist
	Exists               // what was to be created exists
	Refused              // the request does not fit the cluster's state
	Unavailable          // look the owner up and try again
	Exhausted            // a quota is spent
	DataLoss             // stored data is damaged or missing
	Unauthenticated      // the caller's credentials are missing, wrong or expired
	Denied               // the caller's role lacks a right
)

type kindError struct {
	error
	kind Kind
}

func (e kindError) Unwrap() error { return e.error }

// New formats an error of a kind.
func New(kind Kind, format string, args ...any) error {
	return Wrap(kind, fmt.Errorf(format, args...))
}

// Wrap gives an error a kind and keeps its words.
func Wrap(kind Kind, err error) error { return kindError{error: err, kind: kind} }

// Damaged returns the error for a stored entry that cannot be decoded.
func Damaged(at entry.Position, err error) error {
	return New(DataLoss, "entry %d of ledger %d: %w", at.Entry, at.Ledger, err)
}

// KindOf returns the outermost kind of an error.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[kindError](err); ok {
		return e.kind
	}
	switch {
	case errors.Is(err, access.ErrUnauthenticated):
		return Unauthenticated
	case errors.Is(err, access.ErrDenied):
		return Denied
	case errors.Is(err, auth.ErrUnavailable), errors.Is(err, ledger.ErrUnavailable), errors.Is(err, ledger.ErrFenced), errors.Is(err, etcd.ErrUnavailable):
		return Unavailable
	case errors.Is(err, formats.ErrDamaged), errors.Is(err, objstore.ErrNotFound):
		return DataLoss
	case errors.Is(err, etcd.ErrRefused):
		return Refused
	}
	return Internal
}

var codeOfKind = map[Kind]codes.Code{
	Internal:        codes.Internal,
	Invalid:         codes.InvalidArgument,
	NotFound:        codes.NotFound,
	Exists:          codes.AlreadyExists,
	Refused:         codes.FailedPrecondition,
	Unavailable:     codes.Unavailable,
	Exhausted:       codes.ResourceExhausted,
	DataLoss:        codes.DataLoss,
	Unauthenticated: codes.Unauthenticated,
	Denied:          codes.PermissionDenied,
}

// CodeOf returns gRPC's code for a kind.
func CodeOf(kind Kind) codes.Code { return codeOfKind[kind] }
