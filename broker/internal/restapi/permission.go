package restapi

import (
	"slices"

	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

var actions = []struct {
	name       string
	permission varvev1.Permission
}{{"produce", varvev1.Permission_PERMISSION_PRODUCE}, {"consume", varvev1.Permission_PERMISSION_CONSUME}}

// permissions has the names of each role's actions.
type permissions map[string][]string

func (p permissions) add(g *varvev1.Grant) {
	for _, a := range actions {
		if role := g.GetRole(); slices.Contains(g.GetPermissions(), a.permission) && !slices.Contains(p[role], a.name) {
			p[role] = append(p[role], a.name)
		}
	}
}

// authPolicies returns the grants that bear on the scope in the path.
func (c *call) authPolicies() (*authPolicies, error) {
	scope, err := c.scope()
	if err != nil {
		return nil, err
	}
	stream, err := c.tenants.ListGrants(c.ctx, &varvev1.ListGrantsRequest{Scope: scope})
	if err != nil {
		return nil, err
	}
	all := &authPolicies{Namespace: permissions{}, Topics: map[string]permissions{}}
	err = rpc.Relay(stream, func(page *varvev1.ListGrantsResponse) error {
		for _, g := range page.GetGrants() {
			// A topic has what its namespace gives too.
			if scope.GetTopic() != "" || g.GetScope().GetTopic() == "" {
				all.Namespace.add(g)
				continue
			}
			name := "persistent://" + g.GetScope().GetTopic()
			if all.Topics[name] == nil {
				all.Topics[name] = permissions{}
			}
			all.Topics[name].add(g)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

func listPermissions(c *call) error {
	all, err := c.authPolicies()
	if err != nil {
		return err
	}
	return answer(c, all.Namespace)
}

func grant(c *call) error {
	wanted, err := required[[]string](c)
	if err != nil {
		return err
	}
	return c.setActions(wanted)
}

func revoke(c *call) error { return c.setActions(nil) }

// setActions leaves a role with just the given actions.
func (c *call) setActions(wanted []string) error {
	scope, err := c.scope()
	if err != nil {
		return err
	}
	var given, taken []varvev1.Permission
	for _, a := range actions {
		if slices.Contains(wanted, a.name) {
			given = append(given, a.permission)
		} else {
			taken = append(taken, a.permission)
		}
		wanted = slices.DeleteFunc(wanted, func(name string) bool { return name == a.name })
	}
	if len(wanted) > 0 {
		return unsupported("the action %.40q", wanted[0])
	}
	if len(given) == 0 { // Pulsar has no word for this one, but a role that is shut out must not keep it
		taken = append(taken, varvev1.Permission_PERMISSION_REPLICATE)
	}
	role := c.r.PathValue("role")
	if len(given) > 0 {
		_, err = c.tenants.Grant(c.ctx, &varvev1.GrantRequest{Scope: scope, Role: role, Permissions: given})
	}
	if len(taken) > 0 && err == nil {
		_, err = c.tenants.Revoke(c.ctx, &varvev1.RevokeRequest{Scope: scope, Role: role, Permissions: taken})
	}
	return err
}
