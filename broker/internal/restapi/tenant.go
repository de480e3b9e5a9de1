package restapi

import (
	"net/http"
	"slices"
	"strings"

	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func listClusters(c *call) error {
	remotes, err := c.remotes()
	if err != nil {
		return err
	}
	return answer(c, append([]string{c.cfg.Cluster}, remotes...))
}

type clusterData struct {
	HTTP      string `json:"serviceUrl,omitempty"`
	HTTPS     string `json:"serviceUrlTls,omitempty"`
	Pulsar    string `json:"brokerServiceUrl,omitempty"`
	PulsarTLS string `json:"brokerServiceUrlTls,omitempty"`
}

// urls returns a broker's URL and the one that the request came by, each as what it is.
func (c *call) urls(broker string) (urls clusterData) {
	if strings.HasPrefix(broker, "pulsar+ssl:") {
		urls.PulsarTLS = broker
	} else {
		urls.Pulsar = broker
	}
	if c.r.TLS != nil {
		urls.HTTPS = "https://" + c.r.Host
	} else {
		urls.HTTP = "http://" + c.r.Host
	}
	return urls
}

func getCluster(c *call) error {
	remotes, err := c.remotes() // which also checks the caller's right
	if err != nil {
		return err
	}
	name := c.r.PathValue("cluster")
	if name == c.cfg.Cluster {
		return answer(c, c.urls(c.cfg.PulsarURL))
	}
	if !slices.Contains(remotes, name) {
		return fail(http.StatusNotFound, "there is no cluster %.80q: this one is called %s, and `varve remote add` names others", name, c.cfg.Cluster)
	}
	return answer(c, clusterData{}) // only its gRPC addresses are known
}

type tenantData struct {
	Admins   []string `json:"adminRoles"`
	Clusters []string `json:"allowedClusters"`
}

func (t tenantData) settings() *varvev1.TenantSettings {
	return &varvev1.TenantSettings{Admins: &varvev1.Names{Names: t.Admins}, Clusters: &varvev1.Names{Names: t.Clusters}}
}

// eachTenant goes through those that the caller may view, until use returns false.
func (c *call) eachTenant(use func(*varvev1.Tenant) bool) error {
	for req := (&varvev1.ListTenantsRequest{}); ; {
		page, err := c.tenants.ListTenants(c.ctx, req)
		for _, t := range page.GetTenants() {
			if !use(t) {
				return nil
			}
		}
		if req.PageToken = page.GetNextPageToken(); req.GetPageToken() == "" {
			return err
		}
	}
}

func listTenants(c *call) error {
	all := []string{}
	err := c.eachTenant(func(t *varvev1.Tenant) bool {
		all = append(all, t.GetName())
		return true
	})
	if err != nil {
		return err
	}
	return answer(c, all)
}

func getTenant(c *call) error {
	name := c.r.PathValue("tenant")
	// The list of tenants would not tell a refusal from a tenant that is missing.
	if _, err := c.tenants.ListNamespaces(c.ctx, &varvev1.ListNamespacesRequest{Tenant: name}); err != nil {
		return err
	}
	var found *varvev1.TenantSettings
	err := c.eachTenant(func(t *varvev1.Tenant) bool {
		if t.GetName() == name {
			found = t.GetSettings()
		}
		return found == nil
	})
	if err != nil {
		return err
	}
	if found == nil {
		return fail(http.StatusNotFound, "tenant %s does not exist", name)
	}
	clusters, err := c.spellOut(found.GetClusters().GetNames())
	if err != nil {
		return err
	}
	return answer(c, tenantData{Admins: orEmpty(found.GetAdmins().GetNames()), Clusters: clusters})
}

// spellOut returns the clusters that a tenant's list stands for, since Pulsar has no word for this one or for any.
// A superuser who writes the answer back must not take the remotes from a tenant that may use any.
func (c *call) spellOut(clusters []string) ([]string, error) {
	if len(clusters) > 0 && !slices.Equal(clusters, []string{"*"}) {
		return clusters, nil
	}
	here := c.cfg.Cluster
	if len(clusters) == 0 {
		return []string{here}, nil
	}
	remotes, err := c.remotes()
	if err != nil && failureOf(err).code != http.StatusForbidden {
		return nil, err
	}
	return append([]string{here}, remotes...), nil
}

func createTenant(c *call) error {
	data, err := optional[tenantData](c)
	if err != nil {
		return err
	}
	req := &varvev1.CreateTenantRequest{Tenant: c.r.PathValue("tenant")}
	if data != nil {
		req.Settings = data.settings()
	}
	_, err = c.tenants.CreateTenant(c.ctx, req)
	return err
}

func updateTenant(c *call) error {
	data, err := required[tenantData](c)
	if err == nil {
		_, err = c.tenants.UpdateTenant(c.ctx, &varvev1.UpdateTenantRequest{Tenant: c.r.PathValue("tenant"), Settings: data.settings()})
	}
	return err
}

func deleteTenant(c *call) error {
	_, err := c.tenants.DeleteTenant(c.ctx, &varvev1.DeleteTenantRequest{Tenant: c.r.PathValue("tenant")})
	return err
}
