package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/child"
	"github.com/varve/varve/internal/nap"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	unlimited   = -1
	offloadPoll = 20 * time.Millisecond
)

// tenant has connections of its own, and a namespace in which nothing is offloaded or leaves the bookies unasked.
type tenant struct {
	name, server string
	client       *client.Client
	namespace    string
	topics       int
}

func (t *tenant) create(ctx context.Context) error {
	admin := t.client.Admin()
	t.namespace = t.name + "/bench"
	if _, err := admin.CreateTenant(ctx, &varvev1.CreateTenantRequest{Tenant: t.name}); err != nil {
		return err
	}
	if _, err := admin.CreateNamespace(ctx, &varvev1.CreateNamespaceRequest{Namespace: t.namespace}); err != nil {
		return err
	}
	never := new(int64(unlimited))
	_, err := admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{
		Scope: &varvev1.Scope{Scope: &varvev1.Scope_Namespace{Namespace: t.namespace}},
		Set:   &varvev1.Policy{OffloadAfterAgeMillis: never, OffloadAfterBytes: never, KeepLocalMillis: never},
	})
	return err
}

// tenantTopic is a topic of one partition.
type tenantTopic struct {
	client       *client.Client
	name, server string
	producer     *client.Producer
	written      int64
}

func (t *tenant) newTopic(ctx context.Context) (*tenantTopic, error) {
	t.topics++
	name := fmt.Sprintf("%s/topic-%d", t.namespace, t.topics)
	if _, err := t.client.Admin().CreateTopic(ctx, &varvev1.CreateTopicRequest{Topic: name}); err != nil {
		return nil, err
	}
	producer, err := t.client.NewProducer(ctx, name, client.ProducerConfig{})
	return &tenantTopic{client: t.client, name: name, server: t.server, producer: producer}, err
}

func (t *tenantTopic) delete(ctx context.Context) error {
	return cmp.Or(t.producer.Close(ctx), deleteTopic(ctx, t.client.Admin(), &varvev1.Topic{Name: t.name}))
}

// publish sends at full speed.
func (t *tenantTopic) publish(ctx context.Context, count int64) (Result, error) {
	result, _, err := load.Run(ctx, load.Plan{Size: defaultSize, Count: max(count, 1)}, []load.Publisher{t.producer})
	t.written += result.Messages
	return result, err
}

// publishSteadily sends so many messages a second from a process of its own. This one serves the store
// and takes the replay, and its scheduler's and its collector's delays would count as the cluster's.
func (t *tenantTopic) publishSteadily(ctx context.Context, program string, rate float64, warmup, duration time.Duration) (NeighborTurn, error) {
	var (
		report ProduceReport
		stderr strings.Builder
	)
	cmd := child.Command(ctx, program, "bench", "produce", "--server", t.server, "--topic", t.name, "-o", "json",
		"--rate", strconv.FormatFloat(rate, 'f', -1, 64), "--warmup", warmup.String(), "--duration", duration.String())
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &report)
	}
	if err != nil {
		return NeighborTurn{}, cmp.Or(context.Cause(ctx), fmt.Errorf("the measured producer failed (%w): %s", err, stderr.String()))
	}
	t.written += report.Warmup + report.Messages
	return NeighborTurn{report.Result, report.Unsent}, nil
}

func (t *tenantTopic) set(ctx context.Context, policy *varvev1.Policy) error {
	_, err := t.client.Admin().UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: scopeOf(t.name), Set: policy})
	return err
}

func (t *tenantTopic) stats(ctx context.Context) (*varvev1.GetTopicStatsResponse, error) {
	return t.client.Admin().GetTopicStats(ctx, &varvev1.GetTopicStatsRequest{Topic: t.name})
}

// startOffload has the broker upload all that was written, at so many bytes a second.
func (t *tenantTopic) startOffload(ctx context.Context, rate int64) error {
	if err := t.set(ctx, &varvev1.Policy{OffloadBytesPerSecond: &rate}); err != nil {
		return err
	}
	for _, err := range t.client.Admin().RunOffload(ctx, &varvev1.RunOffloadRequest{Topic: t.name}) {
		if err != nil {
			return err
		}
	}
	return nil
}

// finishOffload uploads at full speed, and returns once the last segment is committed. Unlike
// [offloadAll] it does not wait for the catalog, which would lower the rate that is taken from its time.
func (t *tenantTopic) finishOffload(ctx context.Context) error {
	if err := t.startOffload(ctx, unlimited); err != nil {
		return err
	}
	var left atomic.Int64
	ctx, cancel := guard(ctx, coldPatience, &left, "ledgers are not offloaded")
	defer cancel()
	for {
		stats, err := t.stats(ctx)
		if err != nil {
			return blame(ctx, err)
		}
		p := stats.GetPartitions()[0]
		if p.GetOffloadError() != "" {
			return fmt.Errorf("cannot offload topic %s: %s", t.name, p.GetOffloadError())
		}
		if left.Store(p.GetPendingLedgers()); left.Load() == 0 {
			return nil
		}
		if err := nap.For(ctx, offloadPoll); err != nil {
			return blame(ctx, err)
		}
	}
}

// leaveBookies drops the copies on the bookies and in the broker's tail cache, so that only the store has the topic.
func (t *tenantTopic) leaveBookies(ctx context.Context) error {
	if err := t.set(ctx, &varvev1.Policy{KeepLocalMillis: new(int64(0))}); err != nil {
		return err
	}
	if err := offloadAll(ctx, t.client.Admin(), t.name); err != nil {
		return err
	}
	_, err := t.client.Admin().UnloadTopic(ctx, &varvev1.UnloadTopicRequest{Topic: t.name})
	return err
}

// verify reads the whole topic at full speed.
func (t *tenantTopic) verify(ctx context.Context) (Result, error) {
	result, _, err := measureReplay(ctx, t.client, t.name)
	if err == nil && result.Messages != t.written {
		err = fmt.Errorf("messages are missing or repeated: %d were written to topic %s, and %d were read", t.written, t.name, result.Messages)
	}
	return result, err
}

// replay reads the topic again and again at so many bytes a second, and adds them to read, until
// ctx ends. It makes up for time that it has lost.
func (t *tenantTopic) replay(ctx context.Context, rate float64, read *atomic.Int64) error {
	start := time.Now()
	pace := func(bytes int) error {
		due := time.Duration(float64(read.Add(int64(bytes))) / rate * float64(time.Second))
		if early := due - time.Since(start); early > time.Millisecond {
			return nap.For(ctx, early)
		}
		return nil
	}
	for {
		if err := t.lap(ctx, pace); err != nil {
			return err
		}
	}
}

// lap checks that a topic which was published in one go comes in order and whole.
func (t *tenantTopic) lap(ctx context.Context, pace func(bytes int) error) error {
	reader, err := t.client.NewReader(ctx, t.name, client.ReaderConfig{})
	if err != nil {
		return err
	}
	defer reader.Close()
	var next int64
	for m, err := range reader.Messages(ctx) {
		if err != nil {
			return err
		}
		if label, ok := load.Check(m.Value); !ok || label.Sequence != uint64(next) {
			return fmt.Errorf("message %v of topic %s is damaged, or came in place of number %d", m.ID, t.name, next)
		}
		next++
		if err := pace(len(m.Value)); err != nil {
			return err
		}
	}
	if next != t.written {
		return fmt.Errorf("messages are missing: %d were written to topic %s, and %d were read", t.written, t.name, next)
	}
	return nil
}
