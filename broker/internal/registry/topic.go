package registry

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

// MaxPartitions is the most partitions of a topic.
const MaxPartitions = 4096

// Topic is a topic as it was at one revision. Nothing in it may be changed.
type Topic struct {
	Name          names.Topic
	UID           string
	Partitions    int
	Partitioned   bool // in Pulsar's sense
	Terminated    bool
	Subscriptions map[string]*wire.SubscriptionRecord
	Migration     *wire.Migration
	Attachment    *wire.Attachment // nil unless it follows another cluster's topic
	Revision      etcd.Revision

	created etcd.Revision
	epochs  map[int32]int64
}

// Guard adds the condition that the topic has not changed since.
func (t Topic) Guard(txn etcd.Txn) etcd.Txn { return txn.If(topicKey(t.Name), t.Revision) }

// Exists adds the condition that the topic has not been deleted, however else it has changed.
func (t Topic) Exists(txn etcd.Txn) etcd.Txn {
	return txn.IfCreated(topicKey(t.Name), t.created)
}

// ErrDeleted returns the error for a client of a topic that is gone.
func (t Topic) ErrDeleted() error { return fault.New(fault.NotFound, "topic %s was deleted", t.Name) }

func topicOf(name names.Topic, rec *wire.TopicRecord, created, at etcd.Revision) Topic {
	return Topic{
		Name: name, UID: rec.GetUid(), Partitions: int(rec.GetPartitions()), Subscriptions: rec.GetSubscriptions(),
		Partitioned: rec.GetPartitioned() || rec.GetPartitions() > 1, Migration: rec.GetMigration(), Attachment: rec.GetAttachment(),
		Terminated: rec.GetTerminated(), Revision: at, created: created, epochs: rec.GetProducerEpochs(),
	}
}

// updateTopic applies a change to the record of a topic, and returns the topic as it then is. Change may be called again after a conflict.
func (r *Registry) updateTopic(ctx context.Context, t Topic, change func(*wire.TopicRecord) error) (Topic, error) {
	return r.changeTopic(ctx, t, func(rec *wire.TopicRecord) (etcd.Txn, error) { return etcd.Txn{}, change(rec) })
}

// changeTopic is updateTopic for a change that has conditions of its own.
func (r *Registry) changeTopic(ctx context.Context, t Topic, change func(*wire.TopicRecord) (etcd.Txn, error)) (Topic, error) {
	for {
		var rec wire.TopicRecord
		stored, err := r.meta.Get(ctx, topicKey(t.Name), &rec)
		now, err := r.learn(t.Name, stored, err)
		if err != nil && fault.KindOf(err) != fault.NotFound {
			return Topic{}, err
		}
		if now.UID != t.UID {
			return Topic{}, t.ErrDeleted()
		}
		txn, err := change(&rec)
		if err != nil {
			return Topic{}, err
		}
		at, err := r.meta.Commit(ctx, now.Guard(txn).Put(stored.Key, &rec))
		if err == nil {
			return r.topics.saw(topicOf(t.Name, &rec, now.created, at)), nil
		}
		if !errors.Is(err, etcd.ErrConflict) {
			return Topic{}, err
		}
	}
}

// CheckPartition returns an error if the topic has no such partition.
func (t Topic) CheckPartition(p int) error {
	if p < 0 || p >= t.Partitions {
		return fault.New(fault.Invalid, "topic %s has no partition %d: choose one from 0 to %d", t.Name, p, t.Partitions-1)
	}
	return nil
}

func topicKey(t names.Topic) string { return wire.TopicPrefix + t.String() }

// ParseTopic parses a topic's name from a request, into strings that do not keep the request alive.
func ParseTopic(s string) (names.Topic, error) {
	name, err := names.ParseTopic(strings.Clone(s))
	if err != nil {
		return names.Topic{}, fault.Wrap(fault.Invalid, err)
	}
	return name, nil
}

// Topic reads the topic of a name from etcd.
func (r *Registry) Topic(ctx context.Context, name names.Topic) (Topic, error) {
	stored, err := r.meta.Get(ctx, topicKey(name), &wire.TopicRecord{})
	return r.learn(name, stored, err)
}

// Current is Topic while etcd answers. Otherwise it promptly returns the topic as last known, so that open partitions keep serving.
func (r *Registry) Current(ctx context.Context, name names.Topic) (Topic, error) {
	if _, known := r.Known(name); !known {
		return r.Topic(ctx, name)
	}
	stored, err := r.meta.TryGet(ctx, topicKey(name), &wire.TopicRecord{})
	if errors.Is(err, etcd.ErrUnavailable) && ctx.Err() == nil {
		if t, known := r.Known(name); known {
			return t, nil
		}
	}
	return r.learn(name, stored, err)
}

// learn turns the outcome of reading a topic's record into the topic, and brings memory up to it.
func (r *Registry) learn(name names.Topic, stored etcd.Record, err error) (Topic, error) {
	if errors.Is(err, etcd.ErrNotFound) {
		r.topics.sawNone(name, stored.AsOf)
		return Topic{}, fault.New(fault.NotFound, "topic %s does not exist: see `varve topic list`, or make it with `varve topic create`", name)
	}
	if err != nil && !errors.Is(err, etcd.ErrDamaged) {
		return Topic{}, err
	}
	t, err := decodeTopic(name, stored)
	if err != nil {
		return Topic{}, err
	}
	return r.topics.saw(t), nil
}

// CreateTopic creates a topic in a namespace that exists.
func (r *Registry) CreateTopic(ctx context.Context, name names.Topic, partitions int) (Topic, error) {
	return r.createTopic(ctx, name, partitions, false)
}

// CreatePartitionedTopic is CreateTopic for one that Pulsar's clients see as partitioned, even with one partition.
func (r *Registry) CreatePartitionedTopic(ctx context.Context, name names.Topic, partitions int) (Topic, error) {
	return r.createTopic(ctx, name, partitions, true)
}

func (r *Registry) createTopic(ctx context.Context, name names.Topic, partitions int, partitioned bool) (Topic, error) {
	if err := checkPartitions(partitions); err != nil {
		return Topic{}, err
	}
	rec := &wire.TopicRecord{Uid: newUID(), Partitions: int32(partitions), Partitioned: partitioned}
	for {
		txn, err := r.guardNewTopic(ctx, name)
		if err != nil {
			return Topic{}, err
		}
		at, err := r.meta.Commit(ctx, txn.Put(topicKey(name), rec))
		if err == nil {
			return r.topics.saw(topicOf(name, rec, at, at)), nil
		}
		if errors.Is(err, etcd.ErrConflict) {
			err = r.awaitName(ctx, name)
		}
		if err != nil {
			return Topic{}, err
		}
	}
}

func newUID() string {
	var uid [8]byte
	_, _ = rand.Read(uid[:]) // never fails
	return hex.EncodeToString(uid[:])
}

// AutoCreate returns the Current topic of a name, and creates it if it is missing and the policy allows that.
func (r *Registry) AutoCreate(ctx context.Context, name names.Topic) (Topic, error) {
	t, err := r.Current(ctx, name)
	if fault.KindOf(err) != fault.NotFound {
		return t, err
	}
	if err := r.CheckAutoCreate(name); err != nil {
		return Topic{}, err
	}
	if t, err = r.CreateTopic(ctx, name, 1); fault.KindOf(err) == fault.Exists {
		return r.Topic(ctx, name)
	}
	return t, err
}

// CheckAutoCreate returns an error unless the policy lets AutoCreate make a topic.
func (r *Registry) CheckAutoCreate(name names.Topic) error {
	policy, err := r.layersIn(r.policies.View(), Scope{namespace: name.Namespace})
	if err == nil && !policy.GetEffective().GetAutoCreate() {
		return fault.New(fault.NotFound, "topic %s does not exist, and auto-create is off: make it with `varve topic create`", name)
	}
	return err
}

// ExistsOrAutoCreates reports whether there is a topic of a name, or the policy lets AutoCreate make it.
func (r *Registry) ExistsOrAutoCreates(ctx context.Context, name names.Topic) (bool, error) {
	if _, err := r.Topic(ctx, name); fault.KindOf(err) != fault.NotFound {
		return err == nil, err
	}
	policy, err := r.Policy(ctx, Scope{namespace: name.Namespace})
	return policy.GetEffective().GetAutoCreate(), err
}

// Topics yields, in order, the topics whose full names come after the given one: those of a namespace, or all for "".
// One whose record is damaged has only its name.
func (r *Registry) Topics(ctx context.Context, namespace, after string) iter.Seq2[Topic, error] {
	return func(yield func(Topic, error) bool) {
		prefix := wire.TopicPrefix
		if namespace != "" {
			ns, err := r.existingNamespace(ctx, namespace)
			if err != nil {
				yield(Topic{}, err)
				return
			}
			prefix += ns.String() + "/"
		}
		for stored, err := range r.meta.Scan(ctx, prefix, wire.TopicPrefix+after) {
			if err != nil {
				yield(Topic{}, err)
				return
			}
			name, ok := topicName(stored.Key)
			if !ok {
				continue
			}
			t, _ := r.learn(name, stored, nil) // whoever uses the topic is told of the damage
			if t.Name = name; !yield(t, nil) {
				return
			}
		}
	}
}

// topicName returns the name in a topic's key. A key that holds none is nobody's topic.
func topicName(key string) (names.Topic, bool) {
	name, err := names.ParseTopic(strings.TrimPrefix(key, wire.TopicPrefix))
	return name, err == nil && topicKey(name) == key
}

// IsTopicKey reports whether a key under wire.TopicPrefix is a topic's.
func IsTopicKey(key string) bool {
	_, ok := topicName(key)
	return ok
}

// DecodeTopicRecord fails with etcd.ErrDamaged for a record that cannot be a topic's.
func DecodeTopicRecord(stored etcd.Record) (*wire.TopicRecord, error) {
	rec := &wire.TopicRecord{}
	err := stored.Decode(rec)
	if err == nil && (rec.GetUid() == "" || rec.GetPartitions() < 1 || rec.GetPartitions() > MaxPartitions) {
		err = fmt.Errorf("etcd record /varve/%s is %w: it lacks a uid or partitions", stored.Key, etcd.ErrDamaged)
	}
	return rec, err
}

func decodeTopic(name names.Topic, stored etcd.Record) (Topic, error) {
	rec, err := DecodeTopicRecord(stored)
	if err != nil {
		return Topic{}, fault.New(fault.DataLoss, "cannot read topic %s: %w; put the record back from a snapshot of etcd", name, err)
	}
	return topicOf(name, rec, stored.Created, stored.Revision), nil
}
