// Package auth decides who a caller is, and what it may do. A broker turns each call's
// [Credentials] into a role with its [Authenticator] plug-ins, and then asks its [Authorizer].
// For a stream it asks both again every two seconds, and ends it once either refuses.
//
// The package has the built-in plug-ins too: tokens, client certificates and the [ACL].
package auth

import (
	"context"
	"crypto/x509"
	"errors"
	"time"
)

var (
	// ErrNoCredentials is an Authenticator's answer to a caller that has shown nothing of its kind. The next one is then asked.
	ErrNoCredentials = errors.New("no credentials")
	// ErrUnavailable is wrapped by a plug-in that cannot decide at the moment. The call fails, and clients try again.
	ErrUnavailable = errors.New("access cannot be checked at the moment")
)

// Credentials are what a caller has shown.
type Credentials struct {
	// Token is the call's bearer token, or empty.
	Token string
	// Certificate is the connection's client certificate, which the server's CA has signed, or nil.
	Certificate *x509.Certificate
}

// Identity is who a caller is.
type Identity struct {
	// Role has 1 to 255 bytes of UTF-8, and no control characters.
	Role string
	// Expires is when the caller's open streams end. The zero time is never.
	Expires time.Time
}

// Authenticator turns credentials into a role. It must be safe for concurrent use, and
// has two seconds to answer. The caller sees its errors, which must hold no secret.
type Authenticator interface {
	Authenticate(ctx context.Context, shown Credentials) (Identity, error)
}

// Action is a kind of thing that callers do. There may be more in later versions: refuse those that you do not know.
type Action string

// The actions.
const (
	// View is looking a resource up, listing what is in it, and reading its statistics and settings.
	View Action = "view"
	// Produce is storing messages.
	Produce Action = "produce"
	// Consume is reading messages, and creating, moving and deleting subscriptions.
	Consume Action = "consume"
	// Replicate is what another cluster does: storing copies of its messages, and creating and growing their topics.
	// Whoever may do it is believed about where a message comes from, and so about which of any cluster's are duplicates.
	Replicate Action = "replicate"
	// Manage is what a tenant's admins do: changing its namespaces, topics, policies and grants.
	Manage Action = "manage"
	// Operate is what reaches beyond a tenant: changing tenants, limits, stores and bookies, restoring and attaching.
	// Whoever may do it can have a broker open any path or address.
	Operate Action = "operate"
)

// Resource is the cluster, a tenant, a namespace or a topic: the first none to three of its fields are set. It need not exist.
type Resource struct{ Tenant, Namespace, Topic string }

// String returns words such as "namespace acme/orders".
func (r Resource) String() string {
	switch {
	case r.Tenant == "":
		return "the cluster"
	case r.Namespace == "":
		return "tenant " + r.Tenant
	case r.Topic == "":
		return "namespace " + r.Tenant + "/" + r.Namespace
	}
	return "topic " + r.Tenant + "/" + r.Namespace + "/" + r.Topic
}

// Standing is what the cluster has on record about a role and a resource.
type Standing struct {
	// Admin says that the role is an admin of the resource's tenant.
	Admin bool
	// Produce, Consume and Replicate say that it has that grant on the resource, or on the namespace that holds it.
	Produce, Consume, Replicate bool
}

// Request asks whether a role may do something.
type Request struct {
	// Role is the one that an Authenticator has returned.
	Role     string
	Action   Action
	Resource Resource
	// Standing is for the Authorizer to use or to ignore.
	Standing Standing
}

// Authorizer allows a request by returning nil. It must be safe for concurrent use, and has
// two seconds to answer. The caller sees its errors, which should say how to get the right.
type Authorizer interface {
	Authorize(ctx context.Context, req Request) error
}
