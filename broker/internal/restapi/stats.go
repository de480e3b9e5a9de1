package restapi

import (
	"github.com/varve/varve/internal/pulsar"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

type topicStats struct {
	MessagesIn    int64                         `json:"msgInCounter"`
	BytesIn       int64                         `json:"bytesInCounter"`
	Stored        int64                         `json:"storageSize"`
	Offloaded     int64                         `json:"offloadedStorageSize"`
	BacklogBytes  int64                         `json:"backlogSize"`
	Publishers    []publisherStats              `json:"publishers"`
	Subscriptions map[string]*subscriptionStats `json:"subscriptions"`
	Replication   map[string]replicatorStats    `json:"replication"`
	Deduplication string                        `json:"deduplicationStatus"`
	Owner         string                        `json:"ownerBroker,omitempty"`
}

type publisherStats struct {
	Name string `json:"producerName"`
}

type subscriptionStats struct {
	Type         string          `json:"type"`
	Durable      bool            `json:"isDurable"`
	Replicated   bool            `json:"isReplicated"`
	Backlog      int64           `json:"msgBacklog"`
	Due          int64           `json:"msgBacklogNoDelayed"`
	Delayed      int64           `json:"msgDelayed"`
	Unacked      int64           `json:"unackedMessages"`
	Expired      int64           `json:"totalMsgExpired"`
	BacklogBytes int64           `json:"backlogSize"`
	OldestMillis int64           `json:"earliestMsgPublishTimeInBacklog"`
	Active       string          `json:"activeConsumerName,omitempty"`
	Consumers    []consumerStats `json:"consumers"`
}

type consumerStats struct {
	Name    string `json:"consumerName"`
	Address string `json:"address"`
	Permits int64  `json:"availablePermits"`
	Unacked int64  `json:"unackedMessages"`
}

func (c *call) stats(t topic, locateBacklogs bool) ([]*varvev1.PartitionStats, error) {
	resp, err := c.admin.GetTopicStats(c.ctx, &varvev1.GetTopicStatsRequest{Topic: t.name, Partition: t.only, LocateBacklogs: locateBacklogs})
	return resp.GetPartitions(), err
}

// partitionStats returns those of the partition in the path.
func (c *call) partitionStats(locateBacklogs bool) (topic, *varvev1.PartitionStats, error) {
	t, err := c.partition()
	if err != nil {
		return t, nil, err
	}
	parts, err := c.stats(t, locateBacklogs)
	if err != nil {
		return t, nil, err
	}
	return t, parts[0], nil
}

// topicSettings are what stats show of a topic besides its partitions' figures.
type topicSettings struct {
	deduplication bool
	replicated    map[string]bool // by subscription
}

func (c *call) settingsOf(t topic) (topicSettings, error) {
	_, policy, err := c.policy()
	if err != nil {
		return topicSettings{}, err
	}
	replicated, err := c.replicated(t)
	return topicSettings{policy.GetDeduplication(), replicated}, err
}

// sum adds partitions up.
func (c *call) sum(settings topicSettings, parts ...*varvev1.PartitionStats) topicStats {
	s := topicStats{Publishers: []publisherStats{}, Subscriptions: map[string]*subscriptionStats{}, Replication: replicatorsOf(parts), Deduplication: "Disabled"}
	if settings.deduplication {
		s.Deduplication = "Enabled"
	}
	if len(parts) == 1 {
		s.Owner = parts[0].GetOwner()
	}
	publishers, consumers := !c.flag("excludePublishers"), !c.flag("excludeConsumers")
	for _, p := range parts {
		s.MessagesIn += p.GetPublishedMessages()
		s.BytesIn += p.GetPublishedBytes()
		s.Stored += p.GetBytes()
		s.Offloaded += p.GetOffloadedBytes()
		for _, name := range p.GetProducers() {
			if publishers {
				s.Publishers = append(s.Publishers, publisherStats{name})
			}
		}
		var largest int64
		for _, sub := range p.GetSubscriptions() {
			if s.Subscriptions[sub.GetName()] == nil {
				s.Subscriptions[sub.GetName()] = &subscriptionStats{Type: "None", Durable: true, Replicated: settings.replicated[sub.GetName()], Consumers: []consumerStats{}}
			}
			s.Subscriptions[sub.GetName()].add(sub, consumers)
			largest = max(largest, sub.GetBacklogBytes())
		}
		s.BacklogBytes += largest
	}
	return s
}

func (s *subscriptionStats) add(sub *varvev1.SubscriptionStats, withConsumers bool) {
	s.Backlog += sub.GetBacklog()
	s.Due += sub.GetBacklog() - sub.GetDelayed()
	s.Delayed += sub.GetDelayed()
	s.Unacked += sub.GetUnacknowledged()
	s.Expired += sub.GetExpired()
	s.BacklogBytes += sub.GetBacklogBytes()
	if millis := sub.GetOldestTime().AsTime().UnixMilli(); millis > 0 && (s.OldestMillis == 0 || millis < s.OldestMillis) {
		s.OldestMillis = millis
	}
	if name, known := pulsar.TypeNames[sub.GetType()]; known {
		s.Type = name
	}
	single := sub.GetType() == varvev1.SubscriptionType_SUBSCRIPTION_TYPE_EXCLUSIVE || sub.GetType() == varvev1.SubscriptionType_SUBSCRIPTION_TYPE_FAILOVER
	for _, c := range sub.GetConsumers() {
		if single && !c.GetStandby() {
			s.Active = c.GetName()
		}
		if withConsumers {
			s.Consumers = append(s.Consumers, consumerStats{Name: c.GetName(), Address: c.GetAddress(), Permits: c.GetCredit(), Unacked: c.GetUnacknowledged()})
		}
	}
}

func getStats(c *call) error {
	t, p, err := c.partitionStats(true)
	if err != nil {
		return err
	}
	settings, err := c.settingsOf(t)
	if err != nil {
		return err
	}
	return answer(c, c.sum(settings, p))
}

type partitionedStats struct {
	topicStats
	Metadata   partitionsData        `json:"metadata"`
	Partitions map[string]topicStats `json:"partitions"`
}

func getPartitionedStats(c *call) error {
	t, err := c.partitionedTopic()
	if err != nil {
		return err
	}
	parts, err := c.stats(t, true)
	if err != nil {
		return err
	}
	settings, err := c.settingsOf(t)
	if err != nil {
		return err
	}
	s := partitionedStats{topicStats: c.sum(settings, parts...), Metadata: partitionsData{int32(len(parts))}, Partitions: map[string]topicStats{}}
	if c.flag("perPartition") || !c.r.URL.Query().Has("perPartition") {
		for _, p := range parts {
			s.Partitions[t.nameOf(p.GetPartition())] = c.sum(settings, p)
		}
	}
	return answer(c, s)
}

func getLastID(c *call) error {
	t, p, err := c.partitionStats(false)
	if err != nil {
		return err
	}
	return answer(c, t.idOf(*t.only, p.GetLast()))
}
