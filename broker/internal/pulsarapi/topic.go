package pulsarapi

import (
	"context"
	"errors"
	"strings"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/pulsar"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// coordinatorTopic is what a client with transactions turned on looks for first.
var coordinatorTopic = names.Topic{Namespace: names.Namespace{Tenant: "pulsar", Name: "system"}, Name: "transaction_coordinator_assign"}

func parseName(s string) (pulsar.Name, error) {
	name, err := pulsar.ParseName(s)
	switch {
	case errors.Is(err, pulsar.ErrNonPersistent):
		return name, fault.Wrap(fault.Invalid, err)
	case err != nil:
		return name, codedError{err, pulsar.Code_CODE_BAD_TOPIC_NAME}
	case name.Topic == coordinatorTopic:
		return name, fault.Wrap(fault.Invalid, pulsar.ErrTransactions)
	}
	return name, nil
}

// target is the partition that a client calls a topic.
type target struct {
	topic     registry.Topic
	partition int
}

// resolve finds the partition of a name. Only a topic without partitions is ever created.
func (c *conn) resolve(ctx context.Context, name pulsar.Name, create bool) (target, error) {
	topic, err := c.table.Topic(ctx, name.Topic.String(), create && name.Partition == pulsar.Whole)
	switch {
	case err != nil:
		return target{}, err
	case name.Partition == pulsar.Whole && topic.Partitioned:
		return target{}, fault.New(fault.Invalid, "topic %s is partitioned: create the producer or consumer anew, so that it uses the partitions", topic.Name)
	case name.Partition != pulsar.Whole && (!topic.Partitioned || name.Partition >= topic.Partitions):
		return target{}, fault.New(fault.NotFound, "topic %s has no partition %d: see `varve topic list`", topic.Name, name.Partition)
	}
	return target{topic, max(name.Partition, 0)}, nil
}

func (c *conn) logOf(ctx context.Context, t target) (*partition.Log, error) {
	return c.table.Log(ctx, t.topic, t.partition)
}

func (t target) place(subscription string) place {
	return place{t.topic.UID, t.partition, subscription}
}

func (c *conn) countPartitions(ctx context.Context, req *pulsar.CountPartitions) {
	count, err := c.partitionsOf(ctx, req)
	answer := &pulsar.PartitionCount{Request: new(req.GetRequest()), Partitions: new(uint32(count)), Failed: new(err != nil)}
	answer.Code, answer.Text = explain(err)
	c.send(&pulsar.Command_PartitionCount{PartitionCount: answer})
}

func (c *conn) partitionsOf(ctx context.Context, req *pulsar.CountPartitions) (int, error) {
	name, err := parseName(req.GetTopic())
	if errors.Is(err, pulsar.ErrNonPersistent) {
		return 0, nil // as in ownerOf
	}
	if err == nil {
		_, err = c.check(ctx, &varvev1.LookupRequest{Topic: name.Topic.String()})
	}
	if err != nil {
		return 0, err
	}
	if name.Partition != pulsar.Whole {
		_, err := c.resolve(ctx, name, false)
		return 0, err
	}
	topic, err := c.table.Topic(ctx, name.Topic.String(), false)
	if fault.KindOf(err) == fault.NotFound && req.GetAutoCreate() {
		return 0, c.env.Registry.CheckAutoCreate(name.Topic)
	}
	if !topic.Partitioned {
		return 0, err
	}
	return topic.Partitions, err
}

func (c *conn) lookUp(ctx context.Context, req *pulsar.Lookup) {
	answer := &pulsar.Location{Request: new(req.GetRequest()), Outcome: pulsar.Location_OUTCOME_CONNECT.Enum(), Authoritative: new(true)}
	switch url, err := c.ownerOf(ctx, req.GetTopic()); {
	case err != nil:
		answer.Outcome = pulsar.Location_OUTCOME_FAILED.Enum()
		answer.Code, answer.Text = explain(err)
	case strings.HasPrefix(url, "pulsar+ssl:"):
		answer.Url, answer.TlsUrl = &url, &url // C++ reads the first, whichever it uses
	default:
		answer.Url = &url
	}
	c.send(&pulsar.Command_Location{Location: answer})
}

// ownerOf creates a missing topic, since only one that exists has an owner.
func (c *conn) ownerOf(ctx context.Context, topic string) (url string, _ error) {
	name, err := parseName(topic)
	if errors.Is(err, pulsar.ErrNonPersistent) {
		return c.url, nil // it is refused on attaching, since some clients drop the text of a lookup's error
	}
	if err == nil {
		_, err = c.check(ctx, &varvev1.LookupRequest{Topic: name.Topic.String(), Create: true})
	}
	if err != nil {
		return "", err
	}
	t, err := c.resolve(ctx, name, true)
	if fault.KindOf(err) == fault.Invalid && name.Partition == pulsar.Whole {
		name.Partition = 0 // clients look a partitioned topic up to ask for its schema
		t, err = c.resolve(ctx, name, false)
	}
	if err != nil {
		return "", err
	}
	return c.table.PulsarURL(t.topic, t.partition)
}

func (c *conn) listTopics(ctx context.Context, req *pulsar.ListTopics) {
	topics, err := c.topicsOf(ctx, req)
	if err != nil {
		c.fail(req.GetRequest(), err)
		return
	}
	c.send(&pulsar.Command_TopicList{TopicList: &pulsar.TopicList{Request: new(req.GetRequest()), Topics: topics}})
}

func (c *conn) topicsOf(ctx context.Context, req *pulsar.ListTopics) (all []string, _ error) {
	const framing = 4 // of a name in the list
	if _, err := registry.ParseNamespace(req.GetNamespace()); err != nil {
		return nil, err
	}
	if _, err := c.check(ctx, &varvev1.ListTopicsRequest{Namespace: req.GetNamespace()}); err != nil || req.GetKind() == pulsar.ListTopics_KIND_NON_PERSISTENT {
		return nil, err
	}
	size := 0
	for topic, err := range c.env.Registry.Topics(ctx, req.GetNamespace(), "") {
		if err != nil {
			return nil, err
		}
		for p := range topic.Partitions {
			name := pulsar.Name{Topic: topic.Name, Partition: p}
			if !topic.Partitioned {
				name.Partition = pulsar.Whole
			}
			all = append(all, name.String())
			if size += framing + len(all[len(all)-1]); size > c.env.MaxMessageSize {
				return nil, fault.New(fault.Invalid, "the names in namespace %s do not fit in a frame: name the topics, or raise --max-message-size", req.GetNamespace())
			}
		}
	}
	return all, nil
}
