package permit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/access"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// loggedBytes is how much of a request goes into the log.
const loggedBytes = 2 << 10

// Administrative reports whether a request is logged. One that is added and not listed here is.
func Administrative(req proto.Message) bool {
	switch req := req.(type) {
	case *varvev1.LookupRequest, *varvev1.PublishRequest, *varvev1.ProduceRequest, *varvev1.ReadRequest, *varvev1.ConsumeRequest,
		*varvev1.ListTopicsRequest, *varvev1.ExplainTopicRequest, *varvev1.GetTopicStatsRequest, *varvev1.ListLedgersRequest,
		*varvev1.ListSubscriptionsRequest, *varvev1.GetPolicyRequest, *varvev1.ListStoresRequest, *varvev1.CheckStoreRequest,
		*varvev1.GetOffloadStatusRequest, *varvev1.GetClusterStatusRequest, *varvev1.GetSchemaRequest, *varvev1.ListSchemasRequest,
		*varvev1.ListTenantsRequest, *varvev1.ListNamespacesRequest, *varvev1.ListGrantsRequest, *varvev1.GetEntryRequest,
		*varvev1.ListRemotesRequest, *varvev1.ListMetaMembersRequest:
		return false
	case *varvev1.VerifyOffloadRequest:
		return req.GetRepair()
	}
	return req.ProtoReflect().Descriptor().ParentFile().Package() == varvev1.File_varve_v1_admin_proto.Package()
}

// Outcome is how far an administrative call has come: Begun, Done, or gRPC's code for its failure.
type Outcome string

// The outcomes that are no failures.
const (
	Begun Outcome = "begun"
	Done  Outcome = "done"
)

// OutcomeOf returns the outcome of a call that has ended with an error, or with nil.
func OutcomeOf(err error) Outcome {
	kind := fault.KindOf(err)
	switch {
	case err == nil:
		return Done
	case kind == fault.Internal && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)):
		return Outcome(status.FromContextError(err).Code().String())
	}
	return Outcome(fault.CodeOf(kind).String())
}

// Any role can be refused without end, so only so many refusals are logged at once, and then so many a second.
const refusalBurst, refusalRate = 100, 1

// Audit is a broker's log of administrative calls. It is safe for concurrent use.
type Audit struct {
	to       *slog.Logger
	refusals *rate.Limiter
	leftOut  atomic.Int64
}

// NewAudit returns an Audit that writes to a logger.
func NewAudit(to *slog.Logger) *Audit {
	return &Audit{to: to, refusals: rate.NewLimiter(refusalRate, refusalBurst)}
}

// Allowed logs a call that has passed its check, whatever its outcome. It leaves out
// only the creation of a subscription that exists, which every consumer tries when it starts.
func (a *Audit) Allowed(c access.Caller, from string, req proto.Message, outcome Outcome) {
	if _, subscribes := req.(*varvev1.CreateSubscriptionRequest); !subscribes || outcome != Outcome(codes.AlreadyExists.String()) {
		a.write(c, from, req, outcome)
	}
}

// Refused logs a call that has not, or counts it.
func (a *Audit) Refused(c access.Caller, from string, req proto.Message, outcome Outcome) {
	if a.refusals.Allow() {
		a.write(c, from, req, outcome)
	} else {
		a.leftOut.Add(1)
	}
}

func (a *Audit) write(c access.Caller, from string, req proto.Message, outcome Outcome) {
	if n := a.leftOut.Swap(0); n > 0 {
		a.to.Warn("refused administrative calls were left out of the log", "count", n)
	}
	Log(a.to, c, from, req, outcome)
}

// Log writes the line for an administrative call.
func Log(to *slog.Logger, c access.Caller, from string, req proto.Message, outcome Outcome) {
	fields := req.ProtoReflect().Descriptor()
	// Only a URL that was accepted is known to hold no credentials.
	if url := fields.Fields().ByName("url"); url != nil && outcome != Done {
		req = proto.Clone(req)
		req.ProtoReflect().Clear(url)
	}
	if remote, ok := req.(*varvev1.AddRemoteRequest); ok { // any of its other fields may hold a secret, if only by mistake
		shown := &varvev1.AddRemoteRequest{Cluster: remote.GetCluster()}
		if req = shown; outcome == Done {
			shown.Addresses = remote.GetAddresses()
		}
	}
	text, _ := protojson.MarshalOptions{UseProtoNames: true, AllowPartial: true}.Marshal(req) // one that is not UTF-8 goes without its fields
	to.Info("admin", "call", strings.TrimSuffix(string(fields.Name()), "Request"), "role", cmp.Or(c.Role(), "-"), "from", from,
		"outcome", outcome, "request", string(text[:min(len(text), loggedBytes)]))
}
