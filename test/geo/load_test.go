//go:build integration

package geo

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	patience = 90 * time.Second
	// producerName is that of every producer, in every cluster.
	producerName = "the same everywhere"
	perBatch     = 3
	// A steady load sends a batch to each partition, pauses, and ends after maxSteady batches at the latest.
	steadyPause, maxSteady = 20 * time.Millisecond, 10_000
)

// book says what the producers of a topic have had acknowledged. Batch n of a site and partition has sequence number n+1.
type book struct {
	topic   string
	padding string
	batches map[*site]*[partitions]atomic.Int64
}

// create makes a topic in a site, and waits until it is in the others too.
func (m *mesh) create(t *testing.T, at *site, topic string, messageSize int) *book {
	b := &book{topic: topic, padding: strings.Repeat("x", messageSize), batches: map[*site]*[partitions]atomic.Int64{m.east: {}, m.west: {}}}
	m.books[topic] = b
	at.ok(t, "topic", "create", topic, "--partitions", strconv.Itoa(partitions))
	b.write(t, at, 1)
	at.awaitDrained(t, topic, m.others(at)...)
	return b
}

func (b *book) value(origin string, partition int, number int64) string {
	return fmt.Sprintf("%s %d %d %s", origin, partition, number, b.padding)
}

func parse(t *testing.T, value string) (origin string, number int64) {
	var partition int
	_, err := fmt.Sscanf(value, "%s %d %d", &origin, &partition, &number)
	require.NoError(t, err, "%.64q", value)
	return origin, number
}

func (b *book) messages(s *site, partition int) int64 {
	return b.batches[s][partition].Load() * perBatch
}

// write returns once so many more batches are durable in each partition of a site.
func (b *book) write(t *testing.T, s *site, batches int) {
	t.Helper()
	require.NoError(t, b.produce(t.Context(), s, func(sent int) bool { return sent < batches }))
}

// steady writes to some sites until the function that it returns is called.
func (b *book) steady(t *testing.T, sites ...*site) (stop func()) {
	sending, halt := context.WithCancel(t.Context())
	var group errgroup.Group
	for _, s := range sites {
		group.Go(func() error {
			return b.produce(t.Context(), s, func(sent int) bool { return sent < maxSteady && nap.For(sending, steadyPause) == nil })
		})
	}
	t.Cleanup(func() { _ = group.Wait() })
	return func() {
		halt()
		require.NoError(t, group.Wait())
	}
}

// produce speaks gRPC itself, since the SDK chooses its own names. It has disconnected when it returns.
func (b *book) produce(ctx context.Context, s *site, more func(sent int) bool) error {
	var brokers []varvev1.LogServiceClient
	for _, addr := range s.addrs() {
		conn, err := rpc.Dial(addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		brokers = append(brokers, varvev1.NewLogServiceClient(conn))
	}
	group, ctx := errgroup.WithContext(ctx)
	for partition := range partitions {
		group.Go(func() error {
			p := producer{brokers: brokers, open: &varvev1.ProduceRequest_Open{Topic: b.topic, Partition: int32(partition), Producer: producerName}}
			for sent, count := 0, &b.batches[s][partition]; more(sent); sent++ {
				batch := &varvev1.ProduceRequest_Messages{}
				for i := range int64(perBatch) {
					batch.Messages = append(batch.Messages, &varvev1.Message{Value: []byte(b.value(s.name, partition, count.Load()*perBatch+i))})
				}
				if err := p.store(ctx, &varvev1.ProduceRequest{Sequence: count.Load() + 1, Request: &varvev1.ProduceRequest_Messages_{Messages: batch}}); err != nil {
					return fmt.Errorf("partition %d in %s: %w", partition, s.name, err)
				}
				count.Add(1)
			}
			return nil
		})
	}
	return group.Wait()
}

// producer is a named one, with one batch on its way.
type producer struct {
	brokers  []varvev1.LogServiceClient
	open     *varvev1.ProduceRequest_Open
	stream   grpc.BidiStreamingClient[varvev1.ProduceRequest, varvev1.ProduceResponse]
	attempts int
}

// store sends a batch until it has a receipt, through one broker after the other.
func (p *producer) store(ctx context.Context, req *varvev1.ProduceRequest) (err error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); p.stream = nil {
		if err = p.try(ctx, req); err == nil || nap.For(ctx, steadyPause) != nil {
			break
		}
	}
	return err
}

func (p *producer) try(ctx context.Context, req *varvev1.ProduceRequest) (err error) {
	if p.stream == nil {
		p.attempts++
		if p.stream, err = p.brokers[p.attempts%len(p.brokers)].Produce(ctx); err != nil {
			return err
		}
		_ = p.stream.Send(&varvev1.ProduceRequest{Request: &varvev1.ProduceRequest_Open_{Open: p.open}}) // a failure shows on receiving
	}
	_ = p.stream.Send(req)
	for {
		if resp, err := p.stream.Recv(); err != nil || len(resp.GetReceipts()) > 0 {
			return err
		}
	}
}

// awaitFlow waits, under a steady load, until a site gets in each partition a message that each origin has yet to publish.
func (b *book) awaitFlow(t *testing.T, to *site, origins ...*site) {
	t.Helper()
	type stream struct {
		origin    string
		partition int
	}
	awaited := map[stream]int64{}
	for _, s := range origins {
		for partition := range partitions {
			awaited[stream{s.name, partition}] = b.messages(s, partition) + perBatch
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	reader, err := to.connect(t).NewReader(ctx, b.topic, client.ReaderConfig{From: client.Latest(), Follow: true})
	require.NoError(t, err)
	defer reader.Close()
	for len(awaited) > 0 {
		m, err := reader.Next(ctx)
		require.NoError(t, err, "%s still awaits %v", to.name, awaited)
		if origin, number := parse(t, string(m.Value)); number >= awaited[stream{origin, m.ID.Partition}] {
			delete(awaited, stream{origin, m.ID.Partition})
		}
	}
}

// requireHeld requires that a site has each message that was acknowledged anywhere, once, in order and marked, and no other.
func (b *book) requireHeld(t *testing.T, at *site) {
	t.Helper()
	want, got := map[string][]int64{}, map[string][]int64{}
	for s := range b.batches {
		got[s.name] = make([]int64, partitions)
		for partition := range partitions {
			want[s.name] = append(want[s.name], b.messages(s, partition))
		}
	}
	reader, err := at.connect(t).NewReader(t.Context(), b.topic, client.ReaderConfig{})
	require.NoError(t, err)
	defer reader.Close()
	for m, err := range reader.Messages(t.Context()) {
		require.NoError(t, err)
		origin, number := parse(t, string(m.Value))
		next := &got[origin][m.ID.Partition]
		if string(m.Value) != b.value(origin, m.ID.Partition, *next) {
			t.Fatalf("%v of %s in %s is number %d from %s, or is damaged; number %d was due", m.ID, b.topic, at.name, number, origin, *next)
		}
		*next++
		if origin == at.name {
			origin = ""
		}
		require.Equal(t, origin, m.Origin, "the mark of %v of %s in %s", m.ID, b.topic, at.name)
	}
	require.Equal(t, want, got, "the messages of %s in %s, by origin and partition", b.topic, at.name)
}

// awaitFullFlow is awaitFlow for every link that the producers use.
func (m *mesh) awaitFullFlow(t *testing.T, b *book) {
	t.Helper()
	for _, to := range m.sites {
		b.awaitFlow(t, to, slices.DeleteFunc(m.others(to), func(s *site) bool { return s == m.south })...)
	}
}
