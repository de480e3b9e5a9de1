package broker_test

import (
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/internal/batch"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

// converse sends a stream's requests, each after the answer to the one before, and returns the answers.
func converse[Req, Resp any](stream grpc.BidiStreamingClient[Req, Resp], requests ...*Req) (answers []*Resp, _ error) {
	for _, req := range requests {
		_ = stream.Send(req) // a failure shows on receiving
		resp, err := stream.Recv()
		if err != nil {
			return answers, err
		}
		answers = append(answers, resp)
	}
	return answers, stream.CloseSend()
}

func (f *fixture) tryProduce(open *varvev1.ProduceRequest_Open, more ...*varvev1.ProduceRequest) error {
	stream, err := f.log.Produce(f.Context())
	require.NoError(f, err)
	_, err = converse(stream, append([]*varvev1.ProduceRequest{{Request: &varvev1.ProduceRequest_Open_{Open: open}}}, more...)...)
	return err
}

func (f *fixture) tryConsume(open *varvev1.ConsumeRequest_Open, more ...*varvev1.ConsumeRequest) error {
	stream, err := varvev1.NewConsumeServiceClient(f.conn).Consume(f.Context())
	require.NoError(f, err)
	_, err = converse(stream, append([]*varvev1.ConsumeRequest{{Open: open}}, more...)...)
	return err
}

func errOf[T any](_ T, err error) error { return err }

func TestOversizedRequestsAreRefusedByName(t *testing.T) {
	t.Parallel()
	first := newFixture(t, varvetest.Config{Brokers: 2})
	messages := slices.Repeat([]*varvev1.Message{{}}, batch.MaxMessages+1)
	properties := map[string]string{}
	for i := range batch.MaxProperties + 1 {
		properties[strconv.Itoa(i)] = ""
	}
	acks := &varvev1.ConsumeRequest{Acks: slices.Repeat([]*varvev1.Selection{{}}, 1<<16+1), Sequence: 1}
	for i := range 2 { // one of the two forwards
		f, ctx := first.through(i), t.Context()
		for words, err := range map[string]error{
			"more messages than the limit of 65536": f.tryProduce(&varvev1.ProduceRequest_Open{Topic: topic},
				&varvev1.ProduceRequest{Request: &varvev1.ProduceRequest_Messages_{Messages: &varvev1.ProduceRequest_Messages{Messages: messages}}}),
			"more properties than the limit of 512": errOf(f.log.Publish(ctx, &varvev1.PublishRequest{Topic: topic, Messages: []*varvev1.Message{{Properties: properties}}})),
			"more acks than the limit of 65536":     f.tryConsume(&varvev1.ConsumeRequest_Open{Topic: topic, Subscription: "s" + strconv.Itoa(i)}, acks),
			"the limit of 4096":                     errOf(f.admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Unset: make([]string, 4097)})),
			"over the limit of 262144":              errOf(drain(f.log.Read(ctx, &varvev1.ReadRequest{Topic: topic, TopicUid: strings.Repeat("u", 256<<10)}))),
		} {
			f.requireCode(err, codes.InvalidArgument, words)
		}
		lookup := &varvev1.LookupRequest{Topic: topic}
		f.requireCode(errOf(f.log.Lookup(ctx, lookup, grpc.UseCompressor(gzip.Name))), codes.Unimplemented, "compress batches instead")
		require.NoError(t, errOf(f.log.Lookup(metadata.AppendToOutgoingContext(ctx, "padding", strings.Repeat("p", 31<<10)), lookup)))
		require.ErrorContains(t, errOf(f.log.Lookup(metadata.AppendToOutgoingContext(ctx, "padding", strings.Repeat("p", 32<<10)), lookup)), "32768")
	}
	require.Zero(t, first.stats().GetMessages())
}

// The batch is larger than the share for reads, and its properties would make one response too large for gRPC's default.
func TestABatchThatExpandsIsReadInPlainMessages(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{Memory: 128 << 20})
	m := batch.Message{Properties: map[string]string{}}
	for i := range 128 {
		m.Properties[string(rune(i))] = ""
	}
	const small, large = 3000, 12
	var payload []byte
	for i := range small + large {
		if m.Key = strconv.Itoa(i); i == small {
			m.Value = make([]byte, 1<<20)
		}
		payload = batch.Append(payload, &m)
	}
	require.NoError(t, f.tryProduce(&varvev1.ProduceRequest_Open{Topic: topic},
		&varvev1.ProduceRequest{Request: &varvev1.ProduceRequest_Batch{Batch: batch.Seal(payload, small+large, varvev1.Compression_COMPRESSION_ZSTD)}}))
	responses, err := drain(f.log.Read(t.Context(), &varvev1.ReadRequest{Topic: topic}))
	require.NoError(t, err)
	read := 0
	for _, resp := range responses {
		require.Less(t, resp.SizeVT(), 1<<20+64<<10)
		for _, m := range resp.GetMessages() {
			require.Equal(t, strconv.Itoa(read), m.GetMessage().GetKey())
			read++
		}
	}
	require.Equal(t, small+large, read)
}

func TestNoNameEscapesItsPlace(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t, varvetest.Config{}), t.Context()
	dir := t.TempDir()
	inNamespace := func(name string) string { return "public/" + name + "/t" }
	scope := func(namespace string) *varvev1.Scope {
		return &varvev1.Scope{Scope: &varvev1.Scope_Namespace{Namespace: namespace}}
	}
	uses := map[string]func(name string) error{
		"topic": func(n string) error { return errOf(f.admin.CreateTopic(ctx, &varvev1.CreateTopicRequest{Topic: n})) },
		"namespace": func(n string) error {
			return errOf(f.log.Lookup(ctx, &varvev1.LookupRequest{Topic: inNamespace(n), Create: true}))
		},
		"tenant": func(n string) error {
			return errOf(f.log.Publish(ctx, &varvev1.PublishRequest{Topic: n + "/default/t", Messages: plain("x")}))
		},
		"deletion": func(n string) error { return errOf(f.admin.DeleteTopic(ctx, &varvev1.DeleteTopicRequest{Topic: n})) },
		"listing": func(n string) error {
			return errOf(f.admin.ListTopics(ctx, &varvev1.ListTopicsRequest{Namespace: "public/" + n}))
		},
		"policy": func(n string) error {
			return errOf(f.admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: scope("public/" + n), Set: &varvev1.Policy{AutoCreate: new(true)}}))
		},
		"subscription": func(n string) error { return f.tryConsume(&varvev1.ConsumeRequest_Open{Topic: topic, Subscription: n}) },
		"dead letters": func(n string) error {
			return errOf(f.admin.CreateSubscription(ctx, &varvev1.CreateSubscriptionRequest{Topic: topic, Subscription: "s", Settings: &varvev1.SubscriptionSettings{DeadLetterTopic: &n}}))
		},
		"store": func(n string) error {
			return errOf(f.admin.AddStore(ctx, &varvev1.AddStoreRequest{Name: n, Url: "file://" + dir}))
		},
		"attached topic": func(n string) error {
			return errOf(f.admin.AttachTopic(ctx, &varvev1.AttachTopicRequest{Url: "file://" + dir, Topic: topic, LocalTopic: n}))
		},
	}
	// These only look a name up.
	lookups := map[string]func(name string) error{
		"removed store": func(n string) error { return errOf(f.admin.RemoveStore(ctx, &varvev1.RemoveStoreRequest{Name: n})) },
		"chosen store": func(n string) error {
			return errOf(f.admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: topicScope(), Set: &varvev1.Policy{OffloadStore: &n}}))
		},
		"bookie": func(n string) error {
			return errOf(drain(f.admin.DrainBookie(ctx, &varvev1.DrainBookieRequest{Id: n})))
		},
		"uid": func(n string) error { return f.tryProduce(&varvev1.ProduceRequest_Open{Topic: topic, TopicUid: n}) },
	}
	controls := []string{"a\x00", "a\nlevel=ERROR", "\x1b[2J", "\u009b2J", strings.Repeat("n", 256)}
	for _, name := range append([]string{".", "..", "../default", "../stores/default", "a/b", "/", "%2F", "..%2F..", `a\b`, "a b", "\u202e"}, controls...) {
		for use, try := range uses {
			err := try(name)
			require.Equal(t, codes.InvalidArgument, status.Code(err), "%s %q: %v", use, name, err)
			require.NotRegexp(t, `\p{Cc}`, err.Error(), use)
		}
		for use, try := range lookups {
			err := try(name)
			require.Contains(t, []codes.Code{codes.InvalidArgument, codes.NotFound, codes.FailedPrecondition}, status.Code(err), "%s %q: %v", use, name, err)
			require.NotRegexp(t, `\p{Cc}`, err.Error(), use)
		}
		page, err := f.admin.ListTopics(ctx, &varvev1.ListTopicsRequest{Namespace: "public/default", PageToken: name})
		require.NoError(t, err)
		require.LessOrEqual(t, len(page.GetTopics()), 1)
	}
	for _, name := range controls {
		f.requireCode(f.tryConsume(&varvev1.ConsumeRequest_Open{Topic: topic, Subscription: "s", Consumer: name}), codes.InvalidArgument, "name")
		f.requireCode(f.tryProduce(&varvev1.ProduceRequest_Open{Topic: topic, Producer: name}), codes.InvalidArgument, "producer name")
	}

	// Good names that lie close to one another stay apart, in etcd and in a folder, also when one of them is deleted.
	long := strings.Repeat("n", 254)
	near := []string{"a", "A", "a.b", "ab", ".a", "..a", "...", "a:b", "a=b", "a-b", long + "1", long + "2"}
	require.NoError(t, errOf(f.admin.AddStore(ctx, &varvev1.AddStoreRequest{Name: long, Url: "file://" + filepath.Join(dir, "store")})))
	require.NoError(t, errOf(f.admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{
		Scope: scope("public/default"), Set: &varvev1.Policy{OffloadStore: &long, KeepLocalMillis: new(int64(0))},
	})))
	for _, name := range near {
		require.NoError(t, errors.Join(
			errOf(f.log.Publish(ctx, &varvev1.PublishRequest{Topic: name, Messages: plain(name)})),
			errOf(drain(f.admin.RunOffload(ctx, &varvev1.RunOffloadRequest{Topic: name, Wait: true}))),
		))
	}
	segments := func() (n int) {
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			if matched, _ := filepath.Match(dir+"/store/*/segments/public/default/*/*/0/*.seg", path); matched {
				n++
			} else if strings.HasSuffix(path, ".seg") {
				n = math.MinInt
			}
			return nil
		})
		return n
	}
	require.Equal(t, len(near), segments())
	require.NoError(t, errOf(f.admin.DeleteTopic(ctx, &varvev1.DeleteTopicRequest{Topic: near[0]})))
	f.await("the deleted topic's segment to go", func() bool { return segments() == len(near)-1 })
	f.restart()
	for _, name := range near[1:] {
		responses, err := drain(f.log.Read(ctx, &varvev1.ReadRequest{Topic: name}))
		require.NoError(t, err)
		require.Equal(t, []string{name}, values(responses[1].GetMessages()))
	}
}
