package grpcapi

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/permit"
	"github.com/varve/varve/internal/lobby"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/rpc"
)

// guard stands before every handler. It identifies the caller before a byte of the request is decoded,
// and has the first request checked before the handler gets it. So no handler has a check to forget.
type guard struct {
	desk    permit.Desk
	peering mesh.Peering
	audit   *permit.Audit
}

var healthMethods = "/" + grpc_health_v1.Health_ServiceDesc.ServiceName + "/"

func (g *guard) intercept(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	ctx := stream.Context()
	from := remoteAddr(ctx)
	examined, ok := lobby.Knock(from)
	if !ok {
		return errKnocking
	}
	who, err := g.identify(ctx)
	examined()
	health := strings.HasPrefix(info.FullMethod, healthMethods)
	switch {
	case err == nil:
		ok = lobby.Admit(from)
	case health:
		var leave func()
		leave, ok = lobby.Visit(from)
		defer leave()
	default:
		return toStatus(err)
	}
	if !ok {
		return errLobby
	}
	abort, ok := rpc.Aborter(ctx)
	if !ok && !who.Trusted() {
		return errNoAbort
	}
	first := &awaited{stream, g.desk.Gate.Await(who.Caller, func(why error) { abort(toStatus(why)) })}
	defer first.over()
	if health {
		return handle(srv, first)
	}
	call := &guarded{ServerStream: first, guard: g, who: who, lasting: info.IsServerStream, abort: abort}
	call.ctx, call.end = context.WithCancelCause(context.WithValue(ctx, callerKey{}, who))
	return call.finish(handle(srv, call))
}

var (
	errLobby    = toStatus(fault.New(fault.Unavailable, "the connection has gone without credentials for too long, or for too many calls: connect again"))
	errKnocking = toStatus(fault.New(fault.Unavailable, "too many calls on this connection wait for their credentials to be checked: try again"))
	errNoAbort  = toStatus(errors.New("this broker could not end a call that loses its right: build it with the version of gRPC that Varve's go.mod names"))
)

// awaited is a call that tells the gate when its first request has arrived.
type awaited struct {
	grpc.ServerStream
	arrived func()
}

func (a *awaited) RecvMsg(m any) error {
	defer a.over()
	return a.ServerStream.RecvMsg(m)
}

func (a *awaited) over() {
	if a.arrived != nil {
		a.arrived()
		a.arrived = nil
	}
}

// guarded is a call that can neither receive nor send unless its first request was allowed, and for as long as that holds.
// Its handler receives that request before it starts any goroutine.
type guarded struct {
	grpc.ServerStream
	guard   *guard
	who     caller
	lasting bool
	ctx     context.Context
	end     context.CancelCauseFunc
	abort   func(error)

	received, allowed bool
	answered          bool // a unary call's work is done, whether or not its client hears of that
	release           func()
	logged            proto.Message // the request, if it is an administrative one
}

func (g *guarded) Context() context.Context { return g.ctx }

var errUnchecked = errors.New("the call was answered before its request was checked")

func (g *guarded) RecvMsg(m any) error {
	if err := g.ServerStream.RecvMsg(m); err != nil {
		return err
	}
	if g.received {
		return g.check()
	}
	g.received = true
	req, ok := m.(proto.Message)
	if !ok {
		return errUnchecked
	}
	if !g.who.node && permit.Administrative(req) {
		g.logged = proto.Clone(req) // as it was sent, since the check may add to it
	}
	need, err := g.guard.desk.Check(g.ctx, g.who.Caller, req)
	if g.allowed = err == nil; !g.allowed {
		return err
	}
	if need != nil {
		g.release = g.guard.desk.Gate.Hold(g.who.Caller, *need, g.dismiss)
	}
	if g.lasting {
		g.log(permit.Begun)
	}
	return nil
}

// dismiss ends the context first, so that a handler whose receive or send fails can tell why.
func (g *guarded) dismiss(why error) {
	g.end(dismissed{why})
	g.abort(toStatus(why))
}

func (g *guarded) SendMsg(m any) error {
	if !g.lasting {
		g.answered = g.allowed
	}
	if err := g.check(); err != nil {
		return err
	}
	return g.ServerStream.SendMsg(m)
}

func (g *guarded) check() error {
	if !g.allowed {
		return errUnchecked
	}
	return dismissal(g.ctx)
}

// finish returns the call's status.
func (g *guarded) finish(err error) error {
	if why := dismissal(g.ctx); why != nil && toStatus(err) != nil {
		err = why
	}
	err = blameOwner(g.ctx, toStatus(err))
	if g.end(nil); g.release != nil {
		g.release()
	}
	if err == nil || g.answered {
		g.log(permit.Done)
	} else {
		g.log(permit.Outcome(status.Code(err).String()))
	}
	return err
}

func (g *guarded) log(outcome permit.Outcome) {
	switch {
	case g.logged == nil:
	case g.allowed:
		g.guard.audit.Allowed(g.who.Caller, clientAddress(g.ctx), g.logged, outcome)
	default:
		g.guard.audit.Refused(g.who.Caller, clientAddress(g.ctx), g.logged, outcome)
	}
}

// dismissed is the cause of a context whose call has lost its right.
type dismissed struct{ error }

// dismissal returns why a call has lost its right, or nil.
func dismissal(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	d, _ := errors.AsType[dismissed](context.Cause(ctx))
	return d.error
}
