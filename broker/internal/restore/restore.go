// Package restore rebuilds a cluster's records in etcd from another cluster's catalog. It copies no messages.
//
// A call claims wire.RestoreRecord, and guards all its writes with it, so an earlier call that is still running
// can change nothing more. Then come stores, tenants, grants and policies, and the ledger counter, which must reach
// this cluster's own catalog before there is a topic to write to. That catalog also announces a take-over, which
// looks for rivals only afterwards, so that of two at least one sees the other. A topic's partitions are written under its
// uid, where nobody looks until its record follows, together with the report by which a later call knows that it is
// done. Only when every topic is there does a take-over adopt the source, since that is when deletion starts.
package restore

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/history"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

type response = varvev1.RestoreClusterResponse

// tries is how many catalogs a call goes through, where a living source deletes what the one before needs.
const tries = 8

// run is a call's work with one catalog.
type run struct {
	env      *partition.Env
	takeOver bool
	without  []string // the source's stores that a take-over may do without
	lastTry  bool
	resumed  bool // an earlier call has restored topics
	send     func(*response) error

	finder  *history.Finder
	catalog *history.Catalog
	record  *wire.RestoreRecord
	guard   etcd.Txn
	// written is the revision of the last change that this cluster's catalog is to show.
	written etcd.Revision
	// The source's tenants, by when they were written here, its namespaces, and its grants that are not here yet.
	tenants    map[string]etcd.Revision
	namespaces map[names.Namespace]localNamespace
	grants     map[registry.GrantScope]*wire.GrantsRecord

	mu     sync.Mutex
	stores map[string]registry.LocalStore // by the source's names
}

// Run restores a cluster, or goes on with an unfinished restore. Send must be safe for concurrent use.
func Run(ctx context.Context, env *partition.Env, req *varvev1.RestoreClusterRequest, send func(*response) error) error {
	finder, err := history.NewFinder(ctx, req.GetUrl())
	if err != nil {
		return fault.Wrap(fault.Invalid, err)
	}
	defer finder.Close()
	for try := 1; ; try++ {
		r := &run{env: env, takeOver: req.GetTakeOver(), without: req.GetWithoutStores(), lastTry: try == tries, send: send, finder: finder, stores: map[string]registry.LocalStore{}}
		if err := r.restore(ctx, req.GetSource()); !errors.Is(err, history.ErrReplaced) || r.lastTry {
			return Classify(err)
		}
	}
}

// Classify gives an error of package history its kind.
func Classify(err error) error {
	switch {
	case err == nil || fault.KindOf(err) != fault.Internal || errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, history.ErrNoTopic):
		return fault.Wrap(fault.NotFound, err)
	case errors.Is(err, formats.ErrDamaged):
		return fault.Wrap(fault.DataLoss, err)
	}
	return fault.Wrap(fault.Refused, err)
}

func (r *run) restore(ctx context.Context, source string) error {
	before, err := r.inspect(ctx)
	if err != nil {
		return err
	}
	if rec := before.record; r.takeOver && rec.GetAdopted() && !rec.GetFinished() && (source == "" || source == rec.GetSource().GetCluster()) {
		return r.resumeAdopted(ctx, before)
	}
	if source, err = before.admit(source, r.takeOver); err != nil {
		return err
	}
	if before.finished(source, r.takeOver) {
		return r.repeat(ctx, before.record, "this restore had finished already: what follows is its report, and nothing was changed")
	}
	if err := r.find(ctx, source); err != nil {
		return err
	}
	if r.takeOver && before.topic != "" && before.record.GetSource().GetSequence() != r.catalog.Header.GetSequence() {
		return errMovedOn(source)
	}
	if err := r.claim(ctx, before); err != nil {
		return err
	}
	if err := r.send(&response{Source: describe(r.catalog.Header), Warnings: r.catalog.Warnings}); err != nil {
		return err
	}
	steps := []func(context.Context) error{r.disarm, r.clearHalfRestored, r.restoreSettings, r.raiseCounter, r.yieldToRivals, r.restoreTopics, r.finish}
	if r.resumed = before.topic != ""; r.resumed { // the policies are the source's by now
		steps = steps[1:]
	}
	return perform(ctx, steps...)
}

func perform(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); errors.Is(err, etcd.ErrConflict) {
			return errSuperseded
		} else if err != nil {
			return err
		}
	}
	return nil
}

var errSuperseded = fault.New(fault.Refused, "another restore of this cluster has begun, and goes on in place of this one")

func describe(h *wire.CatalogHeader) *varvev1.RestoreClusterResponse_Source {
	return &varvev1.RestoreClusterResponse_Source{
		Id: h.GetCluster(), Name: h.GetClusterName(), CatalogTime: timestamppb.New(time.Unix(0, h.GetTime())), Topics: h.GetTopics(),
	}
}

func (r *run) warn(text string) error { return r.send(&response{Warnings: []string{text}}) }

// state is the cluster as a call finds it.
type state struct {
	record *wire.RestoreRecord
	// unchanged holds for as long as no other call has begun or has restored a topic.
	unchanged etcd.Txn
	topic     string // one of its topics, if it has any
}

func (r *run) inspect(ctx context.Context) (state, error) {
	s := state{record: &wire.RestoreRecord{}}
	for key, into := range map[string]*wire.RestoreRecord{wire.RestoreKey: s.record, wire.RestoreTurnKey: {}} {
		stored, err := r.env.Meta.Get(ctx, key, into)
		if err != nil && !errors.Is(err, etcd.ErrNotFound) {
			return s, err
		}
		s.unchanged = s.unchanged.If(key, stored.Revision)
	}
	for stored, err := range r.env.Meta.Scan(ctx, wire.TopicPrefix, "") {
		if err == nil {
			s.topic = stored.Key[len(wire.TopicPrefix):]
		}
		return s, err
	}
	return s, nil
}

// finished reports whether a call repeats one that has ended, as after a lost reply.
func (s state) finished(source string, takeOver bool) bool {
	return s.record.GetFinished() && source == s.record.GetSource().GetCluster() && takeOver == s.record.GetTakeOver() && (takeOver || s.topic != "")
}

// admit returns the source that a call is to use, which may still be open.
func (s state) admit(source string, takeOver bool) (string, error) {
	earlier := s.record.GetSource().GetCluster()
	switch {
	case s.topic == "" || s.finished(source, takeOver):
		return source, nil
	case earlier == "":
		return "", fault.New(fault.Refused, "this cluster is not empty, since it has topic %s: restore into a cluster without topics, or use `varve offload attach`", s.topic)
	case s.record.GetFinished():
		return "", fault.New(fault.Refused, "this cluster is not empty, since it has been restored from cluster %s already: restore into a cluster without topics", earlier)
	case source != "" && source != earlier || takeOver != s.record.GetTakeOver():
		flag := "without"
		if s.record.GetTakeOver() {
			flag = "with"
		}
		return "", fault.New(fault.Refused, "a restore from cluster %s is unfinished: run it again with --source %[1]s and %s --take-over, or use a cluster without topics", earlier, flag)
	}
	return earlier, nil
}

// repeat sends the reports of a restore whose topics are all done.
func (r *run) repeat(ctx context.Context, record *wire.RestoreRecord, warnings ...string) error {
	first := &response{Source: describe(record.GetSource()), Warnings: warnings}
	if err := r.send(first); err != nil {
		return err
	}
	for stored, err := range r.env.Meta.Scan(ctx, wire.RestoredPrefix, "") {
		var report response
		if err == nil {
			err = stored.Decode(&report)
		}
		if err == nil {
			err = r.send(&report)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Choose returns the cluster in a store that a request means. It is never this one, nor one that this one has adopted.
func Choose(ctx context.Context, env *partition.Env, finder *history.Finder, source string) (history.Cluster, error) {
	var self wire.ClusterRecord
	if _, err := env.Meta.Get(ctx, wire.ClusterKey, &self); err != nil {
		return history.Cluster{}, err
	}
	clusters, err := finder.Clusters(ctx)
	if err != nil {
		return history.Cluster{}, err
	}
	chosen, err := clusters.Choose(source, self.GetId())
	if err == nil && (chosen.ID == self.GetId() || slices.Contains(self.GetAdopted(), chosen.ID)) {
		err = fault.New(fault.Refused, "cluster %s is this one, or one that it has taken over, so its history is here already: name another with --source", chosen.ID)
	}
	return chosen, err
}

func (r *run) find(ctx context.Context, source string) error {
	cluster, err := Choose(ctx, r.env, r.finder, source)
	if err != nil {
		return err
	}
	if r.takeOver && cluster.Heir != "" {
		return errTakenOver(cluster.ID, cluster.Heir)
	}
	if r.catalog, err = r.finder.Newest(ctx, cluster.ID); err != nil {
		return err
	}
	if r.takeOver && r.catalog.Newer != nil {
		return fault.New(fault.DataLoss, "%w; a take-over from an older one would delete what only this one lists: "+
			"restore without --take-over, or remove that object to accept the loss", r.catalog.Newer)
	}
	if r.takeOver {
		return r.admitTakeOver(ctx)
	}
	return nil
}

func (r *run) claim(ctx context.Context, before state) error {
	record := &wire.RestoreRecord{Source: r.catalog.Header, TakeOver: r.takeOver, Call: rand.Uint64()}
	txn := before.unchanged.Put(wire.RestoreKey, record)
	if before.topic == "" {
		txn = txn.DeletePrefix(wire.RestoredPrefix)
	}
	at, err := r.env.Meta.Commit(ctx, txn)
	if errors.Is(err, etcd.ErrConflict) {
		return fault.New(fault.Refused, "another restore of this cluster is running: let it finish")
	}
	if err == nil {
		r.record, r.guard = record, etcd.Txn{}.If(wire.RestoreKey, at)
	}
	return err
}
