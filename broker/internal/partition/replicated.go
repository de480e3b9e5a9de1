package partition

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varve/varve/broker/internal/geo"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/broker/internal/subscription"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// FollowProgress takes in how far another cluster has come with some subscriptions, and creates those that the topic lacks.
func (l *Log) FollowProgress(ctx context.Context, topic registry.Topic, all []*wire.Progress) (_ *wire.ShareProgressResponse, err error) {
	resp := &wire.ShareProgressResponse{}
	for _, progress := range all {
		if topic, err = l.env.Registry.ReplicateSubscription(ctx, topic, progress.GetSubscription(), progress.GetOriginal()); err != nil {
			return nil, err
		}
		l.Observe(topic)
		overtaken, err := l.replication.Follow(ctx, progress)
		if err != nil {
			return nil, err
		}
		if overtaken {
			resp.Overtaken = append(resp.Overtaken, progress.GetSubscription())
		}
	}
	return resp, nil
}

// retentionFloor returns the offset from which on subscriptions or a policy's remotes need the log, and the topic whose subscriptions those are.
func (l *Log) retentionFloor(policy *registry.Settings) (int64, registry.Topic) {
	floor := l.subs.Floor()
	return min(floor.Offset, l.replication.Floor(policy)), floor.Topic
}

func (l *Log) explainReplication() (texts []string) {
	for _, r := range l.replication.Stats() {
		switch lag := (time.Duration(r.GetLagMillis()) * time.Millisecond).Round(time.Second); {
		case r.GetError() != "":
			texts = append(texts, fmt.Sprintf("replication to %s fails, with a backlog of %d that is kept, and will be tried again: %s", r.GetCluster(), r.GetBacklog(), r.GetError()))
		case lag > 0:
			texts = append(texts, fmt.Sprintf("remote %s is %v behind, and its backlog of %d is kept until it has caught up", r.GetCluster(), lag, r.GetBacklog()))
		}
	}
	return texts
}

// replicated is the log as its replication sees it.
type replicated struct{ subscribed }

func (s span) endPlace() geo.Place { return geo.Place{Position: s.end(), Offset: s.after.messages} }

func (l replicated) Ends() (start, end geo.Place) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.trim.base.endPlace(), l.tail().endPlace()
}

// tail returns the last span that has or had an entry. An empty one would be deleted by a recovery. It needs mu.
func (l *Log) tail() span {
	if n := len(l.spans); n > 0 && l.spans[n-1].entries == 0 {
		return l.before(n - 1)
	}
	return l.last()
}

func (l replicated) Milestones() (all []geo.Milestone) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.spans) == 0 || l.spans[0].fold == nil { // a ledger that was trimmed out of a manifest has no marks
		all = append(all, geo.Milestone{Place: l.trim.base.endPlace(), Marks: l.trim.base.origins.GetMarks()})
	}
	for _, s := range l.spans {
		if s.closed() {
			all = append(all, geo.Milestone{Place: s.endPlace(), Marks: s.origins.GetMarks(), Folded: s.fold != nil})
		}
	}
	return append(all, geo.Milestone{Place: l.tail().endPlace(), Marks: l.origins.durable.encode().GetMarks()})
}

func (l replicated) PlaceOf(ctx context.Context, p entry.Position) (geo.Place, error) {
	offset, err := l.offsetAt(ctx, messagePosition{Position: p})
	return geo.Place{Position: p, Offset: offset}, err
}

func (l replicated) PlaceWith(ctx context.Context, offset int64) (geo.Place, error) {
	start, end := l.Ends()
	switch {
	case offset <= start.Offset:
		return start, nil
	case offset >= end.Offset:
		return end, nil
	}
	e, err := l.EntryWith(ctx, offset)
	if e == nil {
		return end, err
	}
	return geo.Place{Position: e.Position(), Offset: e.MessagesBefore()}, nil
}

func (l replicated) PlaceAfter(ctx context.Context, turnedOn *varvev1.ReplicationStart) (geo.Place, error) {
	p, err := l.search(ctx, turnedOn.GetTime().AsTime().UnixNano())
	if err != nil {
		return geo.Place{}, err
	}
	if later := (Position{Ledger: turnedOn.GetAfterLedger() + 1}); later.Compare(p) < 0 {
		p = later
	}
	if start, _ := l.Ends(); p.Compare(start.Position) < 0 {
		return start, nil
	}
	return l.PlaceOf(ctx, p)
}

func (l replicated) Saved(t subscription.Ticket) bool { return l.saver.has(t) }

func (l replicated) NewReader() geo.Reader { return &replicaReader{reader{log: l.Log, toll: &toll{}}} }

type replicaReader struct{ reader }

func (r *replicaReader) Read(ctx context.Context, from entry.Position, maxBytes int) ([]entry.Entry, <-chan struct{}, error) {
	r.next = from
	entries, _, err := r.read(ctx, maxBytes)
	if errors.Is(err, errHeld) {
		return nil, r.toll.turn.Done(), nil
	} else if err != nil {
		return nil, nil, r.log.describe(err)
	}
	for _, e := range entries {
		r.log.traffic.Add(int64(len(e)))
	}
	return entries, nil, nil
}
