package reaper

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

const (
	// parallelFences leaves some of the broker's recoveries to partitions that are being taken over.
	parallelFences = 4
	// fencePatience is how long a topic's fencing goes on after one of its ledgers could not be fenced.
	fencePatience = 5 * time.Second
)

// Delete deletes the topic of a name, if uid is empty or that topic's, and returns once the name is free.
// Space is freed afterwards. A call that is repeated while the first is still at work joins in.
func Delete(ctx context.Context, env *partition.Env, name names.Topic, uid string) error {
	key := wire.FencingPrefix + name.String()
	topic, err := env.Registry.Topic(ctx, name)
	switch {
	case fault.KindOf(err) == fault.NotFound:
		var begun wire.DeletionRecord
		if _, unread := env.Meta.Get(ctx, key, &begun); unread == nil && (uid == "" || uid == begun.GetUid()) {
			err = nil
		}
	case err == nil && uid != "" && uid != topic.UID:
		err = fault.New(fault.NotFound, "topic %s with uid %.40q does not exist: the name is now that of another topic", name, uid)
	case err == nil:
		err = env.Registry.DeleteTopic(ctx, topic)
	}
	if err != nil {
		return err
	}
	// The topic is deleted whatever happens now, and any broker can do the rest.
	if err := freeName(ctx, env, key); err != nil && ctx.Err() == nil {
		env.Logger.Warn("a deleted topic's name stays taken until its ledgers are fenced", "topic", name.String(), "cause", err)
	}
	return nil
}

// fencer finishes what a broker began in Delete. Every broker has one, so that no name waits for an election.
type fencer struct {
	env  *partition.Env
	seen map[string]etcd.Revision // in the last pass
}

func (f *fencer) pass(ctx context.Context) error {
	seen := map[string]etcd.Revision{}
	var failure error
	for stored, err := range f.env.Meta.Scan(ctx, wire.FencingPrefix, "") {
		if err != nil {
			return err
		}
		// A record that is new is most likely being seen to.
		if seen[stored.Key] = stored.Revision; f.seen[stored.Key] == stored.Revision {
			if err := freeName(ctx, f.env, stored.Key); err != nil {
				failure = err
			}
		}
	}
	f.seen = seen
	return failure
}

// freeName takes the deletion under a key, if it is still there, from its first stage to the second.
func freeName(ctx context.Context, env *partition.Env, key string) error {
	var deletion wire.DeletionRecord
	stored, err := env.Meta.Get(ctx, key, &deletion)
	if errors.Is(err, etcd.ErrNotFound) {
		return nil
	}
	if err == nil && !deletion.GetAttached() {
		err = fence(ctx, env, &deletion)
	}
	if err != nil {
		return err
	}
	_, err = env.Meta.Commit(ctx, etcd.Txn{}.If(key, stored.Revision).Delete(key).Put(wire.DeletionPrefix+deletion.GetUid(), &deletion))
	if errors.Is(err, etcd.ErrConflict) {
		return nil
	}
	return err
}

// fence keeps a deleted topic's owners from acknowledging more messages, as far as bookies answer: a topic must be
// deletable when they are gone. One that does not answer stops taking the entries once it restarts or hears from etcd.
func fence(ctx context.Context, env *partition.Env, deletion *wire.DeletionRecord) error {
	open, err := openLedgers(ctx, env, deletion.GetUid())
	if err != nil {
		return err
	}
	// Brokers that join in then share the work, and do not get in each other's way.
	rand.Shuffle(len(open), func(i, j int) { open[i], open[j] = open[j], open[i] })
	trying, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var (
		fences    errgroup.Group
		complaint sync.Once
	)
	fences.SetLimit(parallelFences)
	for _, id := range open {
		fences.Go(func() error {
			_, err := env.Ledgers.Recover(trying, id, etcd.Txn{})
			switch {
			case err == nil, errors.Is(err, ledger.ErrGone), trying.Err() != nil:
				return ctx.Err()
			case errors.Is(err, etcd.ErrUnavailable):
				giveUp()
				return err
			}
			complaint.Do(func() {
				env.Logger.Warn("deleting a topic with a ledger that cannot be closed", "topic", deletion.GetTopic(), "ledger", id)
				time.AfterFunc(fencePatience, giveUp)
			})
			return nil
		})
	}
	return fences.Wait()
}

// openLedgers returns the ledgers of a topic's messages that may be open.
func openLedgers(ctx context.Context, env *partition.Env, uid string) ([]int64, error) {
	var open []int64
	for stored, err := range env.Meta.Scan(ctx, wire.SpanPrefix+uid+"/", "") {
		if err != nil {
			return nil, err
		}
		var span wire.SpanRecord
		if id, err := wire.LastNumber(stored.Key); err == nil && (stored.Decode(&span) != nil || span.GetClosedAt() == 0) {
			open = append(open, id)
		}
	}
	return open, nil
}
