package registry

import (
	"context"
	"errors"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

// How long a creation waits for the deletion of a topic of the same name to let go of it, and how often it looks.
const (
	namePatience = 15 * time.Second
	namePoll     = 50 * time.Millisecond
)

// GrowTopic raises the number of a topic's partitions.
func (r *Registry) GrowTopic(ctx context.Context, t Topic, partitions int) (Topic, error) {
	if err := checkPartitions(partitions); err != nil || partitions == t.Partitions {
		return t, err
	}
	return r.updateTopic(ctx, t, func(rec *wire.TopicRecord) error {
		if have := int(rec.GetPartitions()); partitions < have {
			return fault.New(fault.Invalid, "topic %s has %d partitions, and cannot lose any: give %[2]d or more", t.Name, have)
		}
		rec.Partitions = int32(partitions)
		return nil
	})
}

// ProducerEpoch returns the epoch of the last producer to gain exclusive access to a partition. The first is 0.
func (t Topic) ProducerEpoch(partition int) int64 { return t.epochs[int32(partition)] - 1 }

// RaiseProducerEpoch records that another has.
func (r *Registry) RaiseProducerEpoch(ctx context.Context, t Topic, partition int) (Topic, error) {
	return r.updateTopic(ctx, t, func(rec *wire.TopicRecord) error {
		if rec.ProducerEpochs == nil {
			rec.ProducerEpochs = map[int32]int64{}
		}
		rec.ProducerEpochs[int32(partition)]++
		return nil
	})
}

// TerminateTopic records that a topic takes no more messages.
func (r *Registry) TerminateTopic(ctx context.Context, t Topic) (Topic, error) {
	if t.Attachment != nil {
		return t, fault.New(fault.Refused, "topic %s is attached to cluster %s, and gets its messages from there: terminate it there", t.Name, t.Attachment.GetCluster())
	}
	if t.Terminated {
		return t, nil
	}
	return r.updateTopic(ctx, t, func(rec *wire.TopicRecord) error {
		rec.Terminated = true
		return nil
	})
}

func checkPartitions(n int) error {
	if n < 1 || n > MaxPartitions {
		return fault.New(fault.Invalid, "a topic cannot have %d partitions: choose from 1 to %d", n, MaxPartitions)
	}
	return nil
}

// DeleteTopic removes a topic's record, policy, grants and schemas, and its ownership records, so that no owner can
// add or change a ledger of it again. The record that it leaves under wire.FencingPrefix keeps the
// name taken. A topic that is gone already is no error.
func (r *Registry) DeleteTopic(ctx context.Context, t Topic) error {
	at, err := r.meta.Commit(ctx, t.Exists(etcd.Txn{}).
		Delete(topicKey(t.Name)).Delete(t.scope().key()).Delete(GrantScope{Namespace: t.Name.Namespace, Topic: t.Name.Name}.key()).
		Delete(wire.SchemasKey(t.UID)).DeletePrefix(wire.OwnerPrefix+t.UID+"/").
		Put(fencingKey(t.Name), &wire.DeletionRecord{Uid: t.UID, Topic: t.Name.String(), Attached: t.Attachment != nil}))
	if err == nil {
		r.topics.sawNone(t.Name, at)
	}
	if !errors.Is(err, etcd.ErrConflict) {
		return err
	}
	if _, err := r.Topic(ctx, t.Name); fault.KindOf(err) != fault.NotFound { // so that it is Gone
		return err
	}
	return nil
}

func fencingKey(name names.Topic) string { return wire.FencingPrefix + name.String() }

// awaitName returns nil once a name is free. While a deleted topic's ledgers are open, an owner
// that has not heard of the deletion would acknowledge into them what is meant for the successor.
func (r *Registry) awaitName(ctx context.Context, name names.Topic) error {
	for giveUp := time.Now().Add(namePatience); time.Now().Before(giveUp); {
		if _, err := r.Topic(ctx, name); fault.KindOf(err) != fault.NotFound {
			return errTaken(name, err)
		}
		if _, err := r.meta.Get(ctx, fencingKey(name), &wire.DeletionRecord{}); errors.Is(err, etcd.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		if nap.For(ctx, namePoll) != nil {
			return ctx.Err()
		}
	}
	return errStillDeleting(name)
}

func errStillDeleting(name names.Topic) error {
	return fault.New(fault.Unavailable, "an earlier topic %s is still being deleted: try again", name)
}
