package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	partitionsAtOnce = 8
	deletionPoll     = 200 * time.Millisecond
	// gapBytes is how much of a topic's report may be descriptions of gaps.
	gapBytes = 128 << 10
)

// topicJob is a topic on its way.
type topicJob struct {
	*wire.CatalogTopic
	namespace names.Namespace
	report    *response
	// restored says that an earlier call has done it.
	restored bool
	begun    int32 // partitions
	work     errgroup.Group
}

// restoreTopics works on several partitions at a time, whichever topics they are of, and finishes the topics in order.
func (r *run) restoreTopics(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	jobs := make(chan *topicJob, partitionsAtOnce)
	go func() {
		defer close(jobs)
		(&feeder{run: r, jobs: jobs, slots: semaphore.NewWeighted(partitionsAtOnce), fail: cancel}).feed(ctx)
	}()
	for job := range jobs {
		err := job.work.Wait()
		if err == nil && ctx.Err() == nil {
			err = r.finishTopic(ctx, job)
		}
		if err != nil {
			cancel(err)
		}
	}
	return context.Cause(ctx)
}

// feeder begins the topics. It hands on each job that it has begun, after fail if it could not begin all of it.
type feeder struct {
	*run
	jobs  chan<- *topicJob
	slots *semaphore.Weighted
	fail  func(error)
	job   *topicJob
}

func (f *feeder) feed(ctx context.Context) {
	for item, err := range f.catalog.Items(ctx) {
		switch {
		case err != nil:
		case item.GetTopic() != nil:
			if err = f.endJob(ctx); err == nil {
				f.job, err = f.beginTopic(ctx, item.GetTopic())
			}
		case item.GetPartition() != nil:
			err = f.beginPartition(ctx, item.GetPartition())
		}
		if err != nil {
			f.fail(err)
			break
		}
	}
	_ = f.endJob(ctx) // it has called fail
}

func (f *feeder) endJob(ctx context.Context) error {
	if f.job == nil {
		return nil
	}
	err := f.beginEmpty(ctx, f.job.GetRecord().GetPartitions())
	if err != nil {
		f.fail(err)
	}
	f.jobs <- f.job
	f.job = nil
	return err
}

// beginEmpty begins the partitions before a number that the catalog leaves out. They may have newer segments.
func (f *feeder) beginEmpty(ctx context.Context, before int32) error {
	for !f.job.restored && f.job.begun < before {
		if err := f.start(ctx, &wire.ArchivedPartition{Partition: f.job.begun}); err != nil {
			return err
		}
	}
	return nil
}

func (f *feeder) beginPartition(ctx context.Context, p *wire.ArchivedPartition) error {
	switch n := p.GetPartition(); {
	case f.job == nil || n < f.job.begun || n >= f.job.GetRecord().GetPartitions():
		return errBadRecord(fmt.Errorf("partition %d is out of place", n))
	case f.job.restored:
		return nil
	}
	if err := f.beginEmpty(ctx, p.GetPartition()); err != nil {
		return err
	}
	return f.start(ctx, p)
}

func (f *feeder) start(ctx context.Context, p *wire.ArchivedPartition) error {
	if err := f.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	job := f.job
	job.begun++
	job.work.Go(func() (err error) {
		defer f.slots.Release(1)
		if job.report.Partitions[p.GetPartition()], err = f.restorePartition(ctx, job.CatalogTopic, p); err != nil {
			return fmt.Errorf("restoring partition %d of topic %s: %w", p.GetPartition(), job.GetName(), err)
		}
		return nil
	})
	return nil
}

// beginTopic clears away what an earlier call has left of a topic, unless that call finished it.
func (r *run) beginTopic(ctx context.Context, t *wire.CatalogTopic) (*topicJob, error) {
	rec := t.GetRecord()
	name, err := names.ParseTopic(t.GetName())
	if err = cmp.Or(history.CheckTopic(t), err); err != nil {
		return nil, errBadRecord(err)
	}
	if n := rec.GetPartitions(); n < 1 || n > registry.MaxPartitions {
		return nil, errBadRecord(fmt.Errorf("topic %s cannot have %d partitions", t.GetName(), n))
	}
	if !r.hasNamespace(name.Namespace) {
		return nil, errBadRecord(fmt.Errorf("topic %s has no namespace", name))
	}
	job := &topicJob{CatalogTopic: t, namespace: name.Namespace, report: &response{}}
	if _, err := r.env.Meta.Get(ctx, wire.RestoredPrefix+t.GetName(), job.report); !errors.Is(err, etcd.ErrNotFound) {
		job.restored = true
		return job, err
	}
	job.report.Topic = &varvev1.Topic{Name: t.GetName(), Uid: rec.GetUid(), Partitions: rec.GetPartitions(), AttachedTo: rec.GetAttachment().GetCluster()}
	job.report.Partitions = make([]*varvev1.RestoredPartition, rec.GetPartitions())
	if _, err := r.commitTopic(ctx, job, clearPartitions(r.vacant(t), rec.GetUid()).Put(wire.RestoringPrefix+rec.GetUid(), &wire.RestoreRecord{})); err != nil {
		return nil, err
	}
	if err := r.awaitDeletion(ctx, t); err != nil {
		return nil, err
	}
	return job, nil
}

func clearPartitions(txn etcd.Txn, uid string) etcd.Txn {
	for _, prefix := range []string{wire.SpanPrefix, wire.TrimPrefix, wire.StatePrefix, wire.CheckpointPrefix, wire.SchemaPrefix} {
		txn = txn.DeletePrefix(prefix + uid + "/")
	}
	return txn
}

// clearHalfRestored deletes the partitions of the topics that an earlier call did not finish, which this call's catalog may lack.
func (r *run) clearHalfRestored(ctx context.Context) error {
	for stored, err := range r.env.Meta.Scan(ctx, wire.RestoringPrefix, "") {
		if err == nil {
			_, err = r.env.Meta.Commit(ctx, clearPartitions(r.guard, stored.Key[len(wire.RestoringPrefix):]).Delete(stored.Key))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitDeletion waits until an earlier trial has left no garbage under a topic's uid. That names the source's objects,
// which are about to be needed again, and this cluster's own, which would pass for the topic's newest if they stayed.
func (r *run) awaitDeletion(ctx context.Context, t *wire.CatalogTopic) error {
	for giveUp := time.Now().Add(catalogPatience); time.Now().Before(giveUp); time.Sleep(deletionPoll) {
		pending := false
		for _, err := range r.env.Meta.Scan(ctx, wire.GarbagePrefix+t.GetRecord().GetUid()+"/", "") {
			if err != nil {
				return err
			}
			pending = true
			break
		}
		if !pending {
			return nil
		}
	}
	return fault.New(fault.Refused, "an earlier topic %s is still being deleted: try again, and see `varve store check` if that lasts", t.GetName())
}

// vacant returns the guard, with the conditions that nothing in this cluster has a topic's name or uid.
func (r *run) vacant(t *wire.CatalogTopic) etcd.Txn {
	return r.guard.If(wire.TopicPrefix+t.GetName(), etcd.Absent).
		If(wire.FencingPrefix+t.GetName(), etcd.Absent).If(wire.DeletionPrefix+t.GetRecord().GetUid(), etcd.Absent)
}

// commitTopic commits a transaction that begins with vacant while the topic's namespace lasts, and explains a conflict.
func (r *run) commitTopic(ctx context.Context, t *topicJob, txn etcd.Txn) (etcd.Revision, error) {
	txn = txn.IfCreated(wire.NamespacePrefix+t.namespace.String(), r.namespaces[t.namespace].created)
	at, err := r.env.Meta.Commit(ctx, txn)
	if !errors.Is(err, etcd.ErrConflict) {
		return at, err
	}
	if _, err := r.env.Meta.Commit(ctx, r.guard); err != nil {
		return 0, err
	}
	if _, err := r.guardNamespace(ctx, txn, t.namespace); err != nil {
		return 0, err
	}
	if _, err := r.env.Meta.Get(ctx, wire.TopicPrefix+t.GetName(), &wire.TopicRecord{}); errors.Is(err, etcd.ErrNotFound) {
		return 0, fault.New(fault.Unavailable, "an earlier topic %s is still being deleted: try again", t.GetName())
	} else if err != nil {
		return 0, err
	}
	return 0, fault.New(fault.Exists, "topic %s was created in this cluster before the restore got to it, and is left as it is: "+
		"stop its clients, delete it with `varve topic delete`, and run the restore again", t.GetName())
}

func (r *run) finishTopic(ctx context.Context, job *topicJob) error {
	if job.restored {
		return r.send(job.report)
	}
	rec := job.GetRecord()
	if err := r.adapt(ctx, rec); err != nil {
		return err
	}
	if schemas := job.GetSchemas(); schemas != nil { // with the rest, they could be more than etcd takes at once
		if _, err := r.commitTopic(ctx, job, r.vacant(job.CatalogTopic).Put(wire.SchemasKey(rec.GetUid()), schemas)); err != nil {
			return err
		}
	}
	abridge(job.report)
	txn := r.vacant(job.CatalogTopic).Put(wire.TopicPrefix+job.GetName(), rec).Delete(wire.RestoringPrefix+rec.GetUid()).
		Put(wire.RestoredPrefix+job.GetName(), job.report).Put(wire.RestoreTurnKey, &wire.RestoreRecord{Call: r.record.GetCall()})
	if len(job.GetPolicy()) > 0 {
		policy, err := r.policy(ctx, "topic "+job.GetName(), job.GetPolicy())
		if err != nil {
			return err
		}
		txn = txn.Put(wire.PolicyKey(wire.TopicPolicy, rec.GetUid()), policy)
	}
	at, err := r.commitTopic(ctx, job, txn)
	if err != nil {
		return err
	}
	r.written = at
	return r.send(job.report)
}

// adapt makes the source's record of a topic one of this cluster.
func (r *run) adapt(ctx context.Context, rec *wire.TopicRecord) error {
	// A start such as "latest" would be resolved anew where there is no cursor, and so skip what was never read.
	for _, sub := range rec.GetSubscriptions() {
		sub.Start, sub.StartPartitions = nil, 0
	}
	var stores []*string
	if a := rec.GetAttachment(); a != nil {
		stores = append(stores, &a.Store)
	}
	// A trial copies nothing, and a migration that is done may name a store that has been removed since.
	if m := rec.GetMigration(); r.takeOver && m != nil && r.catalog.Stores[m.GetFrom()] != nil && r.catalog.Stores[m.GetTo()] != nil {
		stores = append(stores, &m.From, &m.To)
	} else {
		rec.Migration = nil
	}
	for _, name := range stores {
		local, err := r.store(ctx, *name)
		if err != nil {
			return err
		}
		*name = local.Name
	}
	if m := rec.GetMigration(); m.GetFrom() == m.GetTo() {
		rec.Migration = nil
	}
	return nil
}

// abridge keeps a report small enough for etcd.
func abridge(report *response) {
	room := gapBytes
	for _, p := range report.GetPartitions() {
		for i, gap := range p.GetGaps() {
			if room -= len(gap); room < 0 {
				p.Gaps = append(p.Gaps[:i], fmt.Sprintf("%d not listed: see `varve offload verify`", len(p.GetGaps())-i))
				break
			}
		}
	}
}
