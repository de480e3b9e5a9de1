package broker_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/batch"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

// limit changes the policy of the default namespace.
func (f *fixture) limit(set *varvev1.Policy, unset ...string) {
	f.Helper()
	scope := &varvev1.Scope{Scope: &varvev1.Scope_Namespace{Namespace: "public/default"}}
	_, err := f.admin.UpdatePolicy(f.Context(), &varvev1.UpdatePolicyRequest{Scope: scope, Set: set, Unset: unset})
	require.NoError(f, err)
}

// heldBy reports whether "topic why" names a limit.
func (f *fixture) heldBy(flag string) bool {
	resp, err := f.admin.ExplainTopic(f.Context(), &varvev1.ExplainTopicRequest{Topic: topic})
	require.NoError(f, err)
	return slices.ContainsFunc(resp.GetReasons(), func(r *varvev1.Reason) bool {
		return r.GetKind() == varvev1.Reason_KIND_RATE_LIMIT && strings.Contains(r.GetText(), flag)
	})
}

func (f *fixture) newProducer(name string) *client.Producer {
	p, err := f.Client().NewProducer(f.Context(), name, client.ProducerConfig{})
	require.NoError(f, err)
	return p
}

func TestMaxTopicsBindsEveryWayToATopic(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{})
	for _, req := range []*varvev1.UpdatePolicyRequest{{Set: &varvev1.Policy{MaxTopics: new(int64(2))}}, {Unset: []string{"publish_bytes_per_second"}}} {
		req.Scope = topicScope()
		_, err := f.admin.UpdatePolicy(t.Context(), req)
		f.requireCode(err, codes.InvalidArgument, "give public/default as the scope")
	}
	_, err := f.admin.UpdatePolicy(t.Context(), &varvev1.UpdatePolicyRequest{Set: &varvev1.Policy{MaxTopics: new(int64(2))}})
	require.NoError(t, err)
	f.create("second", 8)

	_, err = f.admin.CreateTopic(t.Context(), &varvev1.CreateTopicRequest{Topic: "third"})
	f.requireCode(err, codes.ResourceExhausted, "raise --max-topics")
	_, err = f.Client().NewProducer(t.Context(), "third", client.ProducerConfig{})
	require.ErrorIs(t, err, client.ErrQuota)
	settings := &varvev1.SubscriptionSettings{MaxDeliveries: new(int32(1)), DeadLetterTopic: new("third")}
	f.requireCode(f.subscribe("s", nil, settings), codes.ResourceExhausted, "limit of 2 topics")
	settings.DeadLetterTopic = new("second")
	require.NoError(t, f.subscribe("s", nil, settings))

	_, err = f.Client().Admin().CreateNamespace(t.Context(), &varvev1.CreateNamespaceRequest{Namespace: "public/default2"})
	require.NoError(t, err)
	f.create("public/default2/a", 1)
	f.create("public/default2/b", 1)
	f.remove("second")
	f.create("third", 1)
}

func TestHeldProducersLoseNothingAndHoldUpNoOtherNamespace(t *testing.T) {
	t.Parallel()
	// Together the held batches are more than the memory for publishing, and than a connection's window.
	const producers, each, size = 20, 2, 2 << 20
	f := newFixture(t, varvetest.Config{Memory: 128 << 20})
	f.limit(&varvev1.Policy{PublishBytesPerSecond: new(int64(1))})
	f.publish("more than a second's worth" + strings.Repeat(".", 10_000))
	var held []*client.Producer
	var stored atomic.Int64
	for i := range producers {
		held = append(held, f.newProducer(topic))
		for n := range each {
			m := client.Message{Key: fmt.Sprint(i), Value: append(make([]byte, size), byte(n))}
			require.NoError(t, held[i].SendAsync(t.Context(), m, func(client.MessageID, error) { stored.Add(1) }))
		}
	}
	f.await("the limit to be named", func() bool { return f.heldBy("--publish-rate") })

	_, err := f.Client().Admin().CreateNamespace(t.Context(), &varvev1.CreateNamespaceRequest{Namespace: "public/free"})
	require.NoError(t, err)
	free := f.newProducer("public/free/t")
	for range 4 {
		_, err := free.Send(t.Context(), client.Message{Value: make([]byte, size)})
		require.NoError(t, err)
	}
	stream, err := f.openProduce(t.Context(), &varvev1.ProduceRequest_Open{Topic: topic})
	require.NoError(t, err)
	require.NoError(t, stream.Send(numbered(1)))
	notice, err := stream.Recv()
	require.NoError(t, err)
	require.Contains(t, notice.GetHeld().GetReason(), "public/default has reached its limit of 1 bytes a second")
	require.False(t, notice.GetHeld().GetMoving())
	require.Zero(t, stored.Load())

	f.limit(nil, "publish_bytes_per_second")
	for _, p := range held {
		require.NoError(t, p.Close(t.Context()))
	}
	require.False(t, f.heldBy("--publish-rate"))
	reader, err := f.Client().NewReader(t.Context(), topic, client.ReaderConfig{})
	require.NoError(t, err)
	defer reader.Close()
	got := map[string][]byte{}
	for m, err := range reader.Messages(t.Context()) {
		require.NoError(t, err)
		if len(m.Value) > size {
			got[m.Key] = append(got[m.Key], m.Value[size])
		}
	}
	for i := range producers {
		require.Equal(t, []byte{0, 1}, got[fmt.Sprint(i)])
	}
}

func TestAProducerOutwaitsABatchThatTakesLongerThanItsTimeout(t *testing.T) {
	t.Parallel()
	const rate, timeout = 10_000, 2 * time.Second
	f := newFixture(t, varvetest.Config{})
	f.publish("")
	f.limit(&varvev1.Policy{PublishBytesPerSecond: new(int64(rate))})
	c, err := client.New(client.Config{Servers: f.Addrs(), Timeout: timeout})
	require.NoError(t, err)
	defer c.Close()
	p, err := c.NewProducer(t.Context(), topic, client.ProducerConfig{})
	require.NoError(t, err)
	began := time.Now()
	for _, size := range []int{4 * rate, 1} {
		_, err := p.Send(t.Context(), client.Message{Value: make([]byte, size)})
		require.NoError(t, err)
	}
	require.Greater(t, time.Since(began), timeout)
}

func TestEmptyMessagesCostTheirEntries(t *testing.T) {
	t.Parallel()
	const rate, entries = 1000, 25
	f := newFixture(t, varvetest.Config{})
	f.publish("")
	before, began := f.stats().GetBytes(), time.Now()
	f.limit(&varvev1.Policy{PublishBytesPerSecond: new(int64(rate))})
	for range entries + 1 {
		f.publish("")
	}
	require.Greater(t, before*entries, int64(rate*3/2))
	require.GreaterOrEqual(t, time.Since(began).Seconds(), float64(before*entries-rate)/rate)
}

func TestColdReadRatePacesOnlyClientsReadsFromStores(t *testing.T) {
	t.Parallel()
	const entries, size = 12, 250_000
	f := newFixture(t, varvetest.Config{})
	var history []string
	for i := range entries {
		history = append(history, rand.Text()+strings.Repeat("x", size))
		f.publish(history[i])
	}
	f.limit(&varvev1.Policy{ColdReadBytesPerSecond: new(int64(1))})
	f.moveToStore()

	behind := f.attach("behind", exclusive)
	behind.send(&varvev1.ConsumeRequest{Credit: 100})
	require.Equal(t, history[:1], delivered(behind.take(1)))
	f.await("the limit to be named", func() bool { return f.heldBy("--cold-read-rate") })
	stream, err := f.log.Read(t.Context(), &varvev1.ReadRequest{Topic: topic})
	require.NoError(t, err)
	var resp *varvev1.ReadResponse
	for resp.GetHeld() == nil {
		resp, err = stream.Recv()
		require.NoError(t, err)
		require.Empty(t, resp.GetMessages())
	}
	require.Contains(t, resp.GetHeld().GetReason(), "--cold-read-rate")

	latest := &varvev1.Position{At: &varvev1.Position_Edge_{Edge: varvev1.Position_EDGE_LATEST}}
	require.NoError(t, f.subscribe("tail", latest, nil))
	tail := f.attach("tail", exclusive)
	tail.send(&varvev1.ConsumeRequest{Credit: 1})
	f.publish("new")
	require.Equal(t, []string{"new"}, delivered(tail.take(1)))
	require.EqualValues(t, 1, f.stats().GetReads().GetStore())

	f.limit(nil, "cold_read_bytes_per_second")
	require.Equal(t, history[1:], delivered(behind.take(entries-1)))
	rest, err := drain(stream, nil)
	require.NoError(t, err)
	require.NotEmpty(t, rest)

	// A second's worth and one read, with what it reads ahead, need no wait.
	const rate = 1_500_000
	least := (entries*size - rate - rate/4 - 2*size) * time.Second / rate
	for _, read := range []func(){
		func() { require.Equal(t, history, values(f.read(nil, nil))[:entries]) },
		func() {
			_, err := drain(f.admin.VerifyOffload(t.Context(), &varvev1.VerifyOffloadRequest{Scope: topicScope()}))
			require.NoError(t, err)
		},
	} {
		f.limit(&varvev1.Policy{ColdReadBytesPerSecond: new(int64(rate))})
		began := time.Now()
		read()
		require.Greater(t, time.Since(began), least)
	}
}

func TestABatchPaysForWhatItExpandsTo(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{})
	limit := &varvev1.UpdatePolicyRequest{Scope: inNamespace("public/default"), Set: &varvev1.Policy{PublishBytesPerSecond: new(int64(100 << 10))}}
	require.NoError(t, errOf(f.admin.UpdatePolicy(t.Context(), limit)))
	var payload []byte
	for range 8 {
		payload = batch.Append(payload, &batch.Message{Value: make([]byte, 4<<20)})
	}
	small := batch.Seal(payload, 8, varvev1.Compression_COMPRESSION_ZSTD)
	require.Less(t, len(small.GetPayload()), 10<<10)

	stream, err := f.openProduce(t.Context(), &varvev1.ProduceRequest_Open{Topic: topic})
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, stream.Send(&varvev1.ProduceRequest{Request: &varvev1.ProduceRequest_Batch{Batch: small}}))
	}
	for receipts := 0; ; {
		resp, err := stream.Recv()
		require.NoError(t, err)
		receipts += len(resp.GetReceipts())
		require.Less(t, receipts, 2, "64 MiB were unpacked at 100 KiB a second")
		if resp.GetHeld() != nil {
			return
		}
	}
}
