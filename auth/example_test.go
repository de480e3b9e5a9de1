package auth_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/varve/varve/auth"
)

// frozen refuses all messages for one tenant, and leaves the rest to the built-in rules.
type frozen struct {
	tenant string
	auth.ACL
}

func (f frozen) Authorize(ctx context.Context, req auth.Request) error {
	if req.Action == auth.Produce && req.Resource.Tenant == f.tenant {
		return errors.New("the tenant is frozen: ask an operator to thaw it")
	}
	return f.ACL.Authorize(ctx, req)
}

// A server takes such a plug-in as server.Config.Authorizer.
func ExampleAuthorizer() {
	var authorizer auth.Authorizer = frozen{tenant: "acme"}
	for _, tenant := range []string{"acme", "globex"} {
		fmt.Println(tenant, authorizer.Authorize(context.Background(), auth.Request{
			Role: "shop", Action: auth.Produce,
			Resource: auth.Resource{Tenant: tenant, Namespace: "web", Topic: "orders"},
			Standing: auth.Standing{Produce: true},
		}))
	}
	// Output:
	// acme the tenant is frozen: ask an operator to thaw it
	// globex <nil>
}
