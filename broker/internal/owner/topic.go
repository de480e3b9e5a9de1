package owner

import (
	"context"
	"sync"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

// Topic returns the topic that a request names, as it is now. With create, a missing one is created if the policy allows that.
func (t *Table) Topic(ctx context.Context, requested string, create bool) (registry.Topic, error) {
	name, err := registry.ParseTopic(requested)
	if err != nil {
		return registry.Topic{}, err
	}
	read := t.reads.join(name, t.readTopic)
	select {
	case <-read.done:
	case <-ctx.Done():
		return registry.Topic{}, ctx.Err()
	}
	if create && fault.KindOf(read.err) == fault.NotFound {
		return t.env.Registry.AutoCreate(ctx, name)
	}
	return read.topic, read.err
}

// PinnedTopic is Topic for a request that may name its uid, and must then not create it.
func (t *Table) PinnedTopic(ctx context.Context, name, uid string, create bool) (registry.Topic, error) {
	topic, err := t.Topic(ctx, name, create && uid == "")
	if err == nil && uid != "" && uid != topic.UID {
		return registry.Topic{}, fault.New(fault.NotFound, "topic %s was deleted, and another has its name: start again to use the new one", topic.Name)
	}
	return topic, err
}

// ReplicaTopic returns the topic that another cluster's stream is for, which it creates or grows to match the sender's if need be.
func (t *Table) ReplicaTopic(ctx context.Context, open *wire.ReplicateRequest_Open) (registry.Topic, error) {
	name, err := registry.ParseTopic(open.GetTopic())
	if err != nil {
		return registry.Topic{}, err
	}
	if err := t.env.Registry.StandsFor(ctx, open.GetToClusterId()); err != nil {
		return registry.Topic{}, err
	}
	topic, err := t.PinnedTopic(ctx, open.GetTopic(), open.GetToTopicUid(), false)
	switch missing := fault.KindOf(err) == fault.NotFound; {
	case missing && open.GetMet() == t.env.ClusterID:
		return topic, fault.New(fault.NotFound, "topic %s has been deleted in cluster %s, and comes back with the next message: "+
			"to be rid of it, delete it in each cluster that replicates it", name, t.env.Registry.Cluster().GetName())
	case missing && open.GetToTopicUid() == "", err == nil && topic.Partitions < int(open.GetPartitions()):
		return t.env.Registry.MatchTopic(ctx, name, int(open.GetPartitions()), open.GetPartitioned())
	}
	return topic, err
}

func (t *Table) readTopic(name names.Topic) (registry.Topic, error) {
	topic, err := t.env.Registry.Current(t.ctx, name)
	if t.ctx.Err() != nil {
		return registry.Topic{}, errStopping
	}
	return topic, err
}

// topicReads lets the many streams that open after a fail-over share reads of their topic.
// A caller joins only a read that has yet to begin, so none gets an answer from before its call.
type topicReads struct {
	mu sync.Mutex
	// next has a key for each name that is being read, and under it the read to follow, if anybody waits for one.
	next map[names.Topic]*topicRead
}

type topicRead struct {
	done  chan struct{}
	topic registry.Topic
	err   error
}

func (r *topicReads) join(name names.Topic, fetch func(names.Topic) (registry.Topic, error)) *topicRead {
	r.mu.Lock()
	defer r.mu.Unlock()
	read, running := r.next[name]
	if read == nil {
		read = &topicRead{done: make(chan struct{})}
		r.next[name] = read
	}
	if !running {
		go func() {
			for read := r.take(name); read != nil; read = r.take(name) {
				read.topic, read.err = fetch(name)
				close(read.done)
			}
		}()
	}
	return read
}

func (r *topicReads) take(name names.Topic) *topicRead {
	r.mu.Lock()
	defer r.mu.Unlock()
	read := r.next[name]
	if r.next[name] = nil; read == nil {
		delete(r.next, name)
	}
	return read
}
