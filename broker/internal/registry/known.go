package registry

import (
	"maps"
	"slices"
	"sync"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/nap"
)

// knownTopics is the topics as this broker last saw them. The watch keeps followed, and what reads and
// writes have shown since lies over it in ahead, until the watch gets there. So no name goes back in time.
type knownTopics struct {
	mu       sync.RWMutex
	followed map[names.Topic]Topic
	at       etcd.Revision // of followed
	// A Topic without a uid says that the name was free at its Revision.
	ahead map[names.Topic]Topic
	feeds []*TopicFeed
}

func newKnownTopics() *knownTopics {
	return &knownTopics{followed: map[names.Topic]Topic{}, ahead: map[names.Topic]Topic{}}
}

// get returns a Topic without a uid for a free name. It needs mu.
func (k *knownTopics) get(name names.Topic) Topic {
	if t, ok := k.ahead[name]; ok {
		return t
	}
	return k.followed[name]
}

// apply takes in what the watch reports. A damaged record leaves its topic as it was, with a Guard that fails.
func (k *knownTopics) apply(changes []etcd.Change, at etcd.Revision) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := map[names.Topic]Topic{}
	for name, t := range k.ahead {
		if before[name] = t; t.Revision <= at {
			delete(k.ahead, name)
		}
	}
	for _, c := range changes {
		name, ok := topicName(c.Key)
		if !ok {
			continue
		}
		if _, noted := before[name]; !noted {
			before[name] = k.followed[name]
		}
		if c.Deleted {
			delete(k.followed, name)
		} else if t, err := decodeTopic(name, c.Record); err == nil {
			k.followed[name] = t
		}
	}
	k.at = at
	for name, was := range before {
		k.tell(was, k.get(name))
	}
}

// saw takes in a topic that was read or written, and returns it.
func (k *knownTopics) saw(t Topic) Topic {
	k.mu.Lock()
	defer k.mu.Unlock()
	// A free name that was not known as a topic's is not kept, since clients can ask for any number of them.
	if was := k.get(t.Name); t.Revision > max(k.at, was.Revision) && (t.UID != "" || was.UID != "") {
		k.ahead[t.Name] = t
		k.tell(was, t)
	}
	return t
}

// sawNone takes in that a name was free at a revision.
func (k *knownTopics) sawNone(name names.Topic, at etcd.Revision) {
	k.saw(Topic{Name: name, Revision: at})
}

// tell needs mu.
func (k *knownTopics) tell(was, now Topic) {
	for _, feed := range k.feeds {
		if was.UID != "" && was.UID != now.UID {
			feed.add(was)
		}
		if now.UID != "" && now.Revision != was.Revision {
			feed.add(now)
		}
	}
}

// all needs mu.
func (k *knownTopics) all() []Topic {
	topics := make([]Topic, 0, len(k.followed)+len(k.ahead))
	for name, t := range k.followed {
		if _, overlaid := k.ahead[name]; !overlaid {
			topics = append(topics, t)
		}
	}
	for _, t := range k.ahead {
		if t.UID != "" {
			topics = append(topics, t)
		}
	}
	return topics
}

// Known returns a topic as this broker last saw it, without asking etcd. It shows all that the registry has read or written.
func (r *Registry) Known(name names.Topic) (Topic, bool) {
	r.topics.mu.RLock()
	defer r.topics.mu.RUnlock()
	if t := r.topics.get(name); t.UID != "" {
		return t, true
	}
	return Topic{}, false
}

// Gone reports whether a topic that came from this registry is known to be deleted. Its name may be another's by now.
func (r *Registry) Gone(t Topic) bool {
	now, _ := r.Known(t.Name)
	return now.UID != t.UID
}

// KnownTopics returns every Known topic, in no order.
func (r *Registry) KnownTopics() []Topic {
	r.topics.mu.RLock()
	defer r.topics.mu.RUnlock()
	return r.topics.all()
}

// TopicFeed gathers the topics that are created, changed or deleted, each uid once, until they are taken.
type TopicFeed struct {
	ready chan struct{}

	mu      sync.Mutex
	pending map[string]Topic // by uid
}

// FollowTopics returns a feed that starts with every Known topic, and lasts as long as the registry.
func (r *Registry) FollowTopics() *TopicFeed {
	feed := &TopicFeed{ready: make(chan struct{}, 1), pending: map[string]Topic{}}
	r.topics.mu.Lock()
	defer r.topics.mu.Unlock()
	for _, t := range r.topics.all() {
		feed.add(t)
	}
	r.topics.feeds = append(r.topics.feeds, feed)
	return feed
}

// Ready returns a channel that yields when there may be something to take.
func (f *TopicFeed) Ready() <-chan struct{} { return f.ready }

// Take returns the topics gathered so far, each as last known. Registry.Gone tells the deleted ones.
func (f *TopicFeed) Take() []Topic {
	f.mu.Lock()
	defer f.mu.Unlock()
	topics := slices.Collect(maps.Values(f.pending))
	f.pending = map[string]Topic{}
	return topics
}

func (f *TopicFeed) add(t Topic) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pending[t.UID] = t
	nap.Wake(f.ready)
}
