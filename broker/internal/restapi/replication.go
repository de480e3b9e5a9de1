package restapi

import (
	"net/http"
	"slices"

	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func (c *call) remotes() (names []string, _ error) {
	resp, err := c.admin.ListRemotes(c.ctx, &varvev1.ListRemotesRequest{})
	for _, r := range resp.GetRemotes() {
		names = append(names, r.GetCluster())
	}
	return names, err
}

// replication is the list of the clusters that have a scope's messages, in which Pulsar counts this one.
func replication(here string) setting[[]string] {
	others := func(all []string) []string {
		return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == here })
	}
	return setting[[]string]{
		fields: []string{"replicate_to"},
		show: func(p *varvev1.Policy) []string {
			return append([]string{here}, others(p.GetReplicateTo().GetNames())...)
		},
		apply: func(clusters []string, p *varvev1.Policy) error {
			if !slices.Contains(clusters, here) { // with which Pulsar deletes the topics here
				return unsupported("leaving this cluster, %s, out of the replication_clusters", here)
			}
			p.ReplicateTo = &varvev1.Names{Names: others(clusters)}
			return nil
		},
	}
}

func withReplication(handle func(setting[[]string], *call) error) func(*call) error {
	return func(c *call) error {
		here := c.cfg.Cluster
		s := replication(here)
		s.alwaysShown = c.r.PathValue("topic") == ""
		return handle(s, c)
	}
}

// replicated says of each of a topic's subscriptions whether it is replicated.
func (c *call) replicated(t topic) (map[string]bool, error) {
	resp, err := c.admin.ListSubscriptions(c.ctx, &varvev1.ListSubscriptionsRequest{Topic: t.name})
	all := map[string]bool{}
	for _, s := range resp.GetSubscriptions() {
		all[s.GetName()] = s.GetSettings().GetReplicated()
	}
	return all, err
}

func getReplicated(c *call) error {
	t, err := c.topic()
	if err != nil {
		return err
	}
	all, err := c.replicated(t)
	if err != nil {
		return err
	}
	on, exists := all[c.subscription()]
	if !exists {
		return fail(http.StatusNotFound, "topic %s has no subscription %.80q", t.name, c.subscription())
	}
	byPartition := map[string]bool{}
	for p := range int32(t.partitions) {
		if t.only == nil || *t.only == p {
			byPartition[t.nameOf(p)] = on
		}
	}
	return answer(c, byPartition)
}

func setReplicated(c *call) error {
	on, err := required[bool](c)
	if err != nil {
		return err
	}
	name, err := c.wholeName()
	if err == nil {
		settings := &varvev1.SubscriptionSettings{Replicated: &on}
		_, err = c.admin.UpdateSubscription(c.ctx, &varvev1.UpdateSubscriptionRequest{Topic: name, Subscription: c.subscription(), Settings: settings})
	}
	return err
}

type replicatorStats struct {
	Connected    bool  `json:"connected"`
	Backlog      int64 `json:"replicationBacklog"`
	DelaySeconds int64 `json:"replicationDelayInSeconds"`
}

func replicatorsOf(parts []*varvev1.PartitionStats) map[string]replicatorStats {
	all := map[string]replicatorStats{}
	for _, p := range parts {
		for _, r := range p.GetRemotes() {
			s, known := all[r.GetCluster()]
			all[r.GetCluster()] = replicatorStats{
				Connected: (s.Connected || !known) && r.GetConnected(), Backlog: s.Backlog + r.GetBacklog(), DelaySeconds: max(s.DelaySeconds, r.GetLagMillis()/1000),
			}
		}
	}
	return all
}
