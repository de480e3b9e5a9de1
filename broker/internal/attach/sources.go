package attach

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

const (
	// lookEvery is how often a source's store is asked for a new catalog,
	lookEvery = time.Second
	// and searchEvery how often it is asked for an heir, and the source's other stores for theirs.
	searchEvery = 5 * time.Second
	// forgetAfter is how long a topic is followed after an owner has last asked for it.
	forgetAfter = time.Minute
	// maxHeld bounds the records, in their encoded size, of all the topics that a broker follows.
	maxHeld = 64 << 20
)

// Sources follows the clusters whose topics this broker's partitions are attached to. It is safe for concurrent use.
//
// Each source has a goroutine, which alone reads its catalogs. It starts when a topic is asked
// for, and ends when none has been for a while. So an owner waits for no store, but the first time.
type Sources struct {
	env    *partition.Env
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup
	held   atomic.Int64

	mu      sync.Mutex // also guards each source's topics
	sources map[sourceKey]*source
}

type sourceKey struct{ store, cluster string }

// followed is a topic of a source.
type followed struct {
	asked time.Time
	// ready is closed once there is a view.
	ready chan struct{}
	view  *view
}

// view is what a source's catalog said of a topic, or why that is not known. Only given changes.
type view struct {
	at         sourceKey // where the catalog was found
	partitions []*wire.ArchivedPartition
	schemas    *wire.SchemasRecord
	size       int64
	deleted    bool
	err        error
	// given has the uids of the topics here that have been given the schemas.
	given sync.Map
}

// NewSources returns a Sources that follows nothing yet.
func NewSources(env *partition.Env) *Sources {
	s := &Sources{env: env, sources: map[sourceKey]*source{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Close stops following.
func (s *Sources) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.work.Wait()
}

// Partition is partition.Env.Upstream. It also grows the topic when its source has grown,
// and gives it the source's schemas before any message that may name them.
func (s *Sources) Partition(ctx context.Context, topic registry.Topic, n int) (*wire.ArchivedPartition, error) {
	if now, ok := s.env.Registry.Known(topic.Name); ok && now.UID == topic.UID {
		topic = now
	}
	a := topic.Attachment
	v, err := s.view(ctx, a)
	switch {
	case err != nil:
		return nil, err
	case v.err != nil:
		return nil, fault.New(fault.Refused, "cannot follow topic %s of cluster %s: %w", a.GetTopic(), a.GetCluster(), v.err)
	case v.deleted:
		return nil, fault.New(fault.Refused, "topic %s was deleted in cluster %s, and its messages go with it: delete %s here too", a.GetTopic(), a.GetCluster(), topic.Name)
	}
	if v.at != (sourceKey{a.GetStore(), a.GetCluster()}) {
		if err := s.env.Registry.MoveAttachment(ctx, topic, v.at.store, v.at.cluster); err != nil {
			return nil, err
		}
	}
	if now, ok := s.env.Registry.Known(topic.Name); ok && now.UID == topic.UID && now.Partitions < len(v.partitions) {
		if _, err := s.env.Registry.GrowTopic(ctx, now, len(v.partitions)); err != nil {
			return nil, err
		}
	}
	if _, given := v.given.Load(topic.UID); !given && v.schemas != nil {
		if err := s.env.Registry.FollowSchemas(ctx, topic, v.schemas); err != nil {
			return nil, err
		}
		v.given.Store(topic.UID, true)
	}
	if n >= len(v.partitions) {
		return nil, fault.New(fault.Refused, "topic %s of cluster %s has no partition %d", a.GetTopic(), a.GetCluster(), n)
	}
	return v.partitions[n], nil
}

var errClosed = fault.Wrap(fault.Unavailable, errors.New("the broker is stopping"))

func (s *Sources) view(ctx context.Context, a *wire.Attachment) (*view, error) {
	f := s.follow(a)
	if f == nil {
		return nil, errClosed
	}
	select {
	case <-f.ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-s.ctx.Done():
		return nil, errClosed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return f.view, nil
}

// follow returns nil after Close.
func (s *Sources) follow(a *wire.Attachment) *followed {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil
	}
	key := sourceKey{a.GetStore(), a.GetCluster()}
	src := s.sources[key]
	if src == nil {
		src = &source{all: s, key: key, store: key.store, cluster: key.cluster, topics: map[string]*followed{}, wake: make(chan struct{}, 1)}
		s.sources[key] = src
		s.work.Go(func() { src.run(s.ctx) })
	}
	f := src.topics[a.GetUid()]
	if f == nil {
		f = &followed{ready: make(chan struct{})}
		src.topics[a.GetUid()] = f
		nap.Wake(src.wake)
	}
	f.asked = time.Now()
	return f
}
