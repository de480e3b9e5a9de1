package restapi

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"google.golang.org/protobuf/proto"

	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func listNamespaces(c *call) error {
	all := []string{}
	for req := (&varvev1.ListNamespacesRequest{Tenant: c.r.PathValue("tenant")}); ; {
		page, err := c.tenants.ListNamespaces(c.ctx, req)
		if err != nil {
			return err
		}
		for _, ns := range page.GetNamespaces() {
			all = append(all, ns.GetName())
		}
		if req.PageToken = page.GetNextPageToken(); req.GetPageToken() == "" {
			return answer(c, all)
		}
	}
}

// policies is all of a namespace's settings at once.
type policies struct {
	Clusters       []string          `json:"replication_clusters"`
	Retention      *retentionData    `json:"retention_policies"`
	TTL            *int64            `json:"message_ttl_in_seconds"`
	Quotas         quotas            `json:"backlog_quota_map"`
	Deduplication  *bool             `json:"deduplicationEnabled"`
	Persistence    *persistenceData  `json:"persistence"`
	AutoCreation   *autoCreationData `json:"autoTopicCreationOverride"`
	OffloadBytes   *int64            `json:"offload_threshold"`
	OffloadSeconds *int64            `json:"offload_threshold_in_seconds"`
	OffloadLag     *int64            `json:"offload_deletion_lag_ms"`
}

type shownPolicies struct {
	policies
	Auth *authPolicies `json:"auth_policies,omitempty"`
}

type authPolicies struct {
	Namespace permissions            `json:"namespace_auth"`
	Topics    map[string]permissions `json:"destination_auth"`
}

func getNamespace(c *call) error {
	own, effective, err := c.policy()
	if err != nil {
		return err
	}
	cluster := c.cfg.Cluster
	shown := shownPolicies{policies: policies{
		Clusters: replication(cluster).show(effective), Retention: retention.of(own, effective), TTL: ttl.of(own, effective), Quotas: quotas{backlogQuota.of(own, effective)},
		Deduplication: deduplication.of(own, effective), Persistence: persistence.of(own, effective), AutoCreation: autoCreation.of(own, effective),
		OffloadBytes: offloadBytes.of(own, effective), OffloadSeconds: offloadSeconds.of(own, effective), OffloadLag: offloadLag.of(own, effective),
	}}
	// Policies are for all who may view the namespace, and grants only for those who manage it.
	if shown.Auth, err = c.authPolicies(); err != nil && failureOf(err).code != http.StatusForbidden {
		return err
	}
	return answer(c, shown)
}

// givenPolicies has the fields that clients fill in unasked. Each is taken only with the value that they give it then.
type givenPolicies struct {
	policies
	AuthMode           string `json:"subscription_auth_mode"`
	Compatibility      string `json:"schema_compatibility_strategy"`
	OlderCompatibility string `json:"schema_auto_update_compatibility_strategy"`
	SchemaUpdates      *bool  `json:"is_allow_auto_update_schema"`
}

func (p givenPolicies) check() error {
	switch {
	case !slices.Contains([]string{"", "None"}, p.AuthMode):
		return unsupported("subscription_auth_mode")
	case !slices.Contains([]string{"", "UNDEFINED", "ALWAYS_COMPATIBLE"}, p.Compatibility),
		!slices.Contains([]string{"", "Full", "AlwaysCompatible"}, p.OlderCompatibility):
		return unsupported("checking schemas for compatibility")
	case p.SchemaUpdates != nil && !*p.SchemaUpdates:
		return unsupported("turning is_allow_auto_update_schema off")
	}
	return nil
}

func (p givenPolicies) policy(cluster string) (*varvev1.Policy, error) {
	// Here -1 is what clients send when they were told nothing.
	for _, threshold := range []**int64{&p.OffloadBytes, &p.OffloadSeconds} {
		if *threshold != nil && **threshold < 0 {
			*threshold = nil
		}
	}
	set := &varvev1.Policy{}
	if slices.ContainsFunc(p.Clusters, func(name string) bool { return name != cluster }) {
		if err := replication(cluster).apply(p.Clusters, set); err != nil {
			return nil, err
		}
	}
	return set, cmp.Or(
		retention.add(set, p.Retention), ttl.add(set, p.TTL), backlogQuota.add(set, p.Quotas.Size), deduplication.add(set, p.Deduplication),
		persistence.add(set, p.Persistence), autoCreation.add(set, p.AutoCreation),
		offloadBytes.add(set, p.OffloadBytes), offloadSeconds.add(set, p.OffloadSeconds), offloadLag.add(set, p.OffloadLag),
	)
}

// firstPolicy returns what a new namespace is to have set.
func (c *call) firstPolicy() (*varvev1.Policy, error) {
	given, err := optional[givenPolicies](c)
	if given == nil {
		return nil, err
	}
	if err := given.check(); err != nil {
		return nil, err
	}
	return given.policy(c.cfg.Cluster)
}

func createNamespace(c *call) error {
	set, err := c.firstPolicy()
	if err != nil {
		return err
	}
	if _, err := c.tenants.CreateNamespace(c.ctx, &varvev1.CreateNamespaceRequest{Namespace: c.namespace()}); err != nil || proto.Size(set) == 0 {
		return err
	}
	// A client that leaves now must not leave a namespace without its policies behind.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), workTime)
	defer cancel()
	c.ctx = ctx
	if err = c.updatePolicy(set, nil); err != nil && deleteNamespace(c) != nil {
		f := failureOf(err)
		return fail(f.code, "the namespace was created, but without its policies: %s", f.Reason)
	}
	return err
}

func deleteNamespace(c *call) error {
	_, err := c.tenants.DeleteNamespace(c.ctx, &varvev1.DeleteNamespaceRequest{Namespace: c.namespace()})
	return err
}
