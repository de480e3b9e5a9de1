package client_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/child"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// scripted is a gRPC server that does what a test says, for the answers and silences
// that a real broker cannot be made to give on cue.
type scripted struct {
	varvev1.UnimplementedLogServiceServer
	varvev1.UnimplementedAdminServiceServer
	varvev1.UnimplementedConsumeServiceServer

	partitions int
	uid        func() string
	produce    func(produceStream) error // after the stream has been opened
	read       func(*varvev1.ReadRequest, varvev1.LogService_ReadServer) error
	ledgers    func(varvev1.AdminService_ListLedgersServer) error
	skip       func(*varvev1.SkipMessagesRequest) error
	consume    func(varvev1.ConsumeService_ConsumeServer) error
	backlog    int64                         // of the subscription "s"
	lookup     func(*varvev1.LookupResponse) // may change the answer
}

type produceStream = varvev1.LogService_ProduceServer

func (s *scripted) start(t testing.TB, timeout time.Duration) *client.Client {
	return connect(t, timeout, s.serve(t))
}

func (s *scripted) serve(t testing.TB) (addr string) {
	l, server := listen(t), rpc.NewServer()
	varvev1.RegisterLogServiceServer(server, s)
	varvev1.RegisterAdminServiceServer(server, s)
	varvev1.RegisterConsumeServiceServer(server, s)
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)
	return l.Addr().String()
}

func connect(t testing.TB, timeout time.Duration, servers ...string) *client.Client {
	c, err := client.New(client.Config{Servers: servers, Timeout: timeout})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// Lookup advertises an address that cannot be dialled, as a broker behind a port mapping does.
func (s *scripted) Lookup(_ context.Context, req *varvev1.LookupRequest) (*varvev1.LookupResponse, error) {
	resp := &varvev1.LookupResponse{Topic: req.GetTopic(), MaxMessageSize: 5 << 20, Broker: "127.0.0.1:0"}
	if s.uid != nil {
		resp.Uid = s.uid()
	}
	for range max(s.partitions, 1) {
		resp.Owners = append(resp.Owners, resp.GetBroker())
	}
	if s.lookup != nil {
		s.lookup(resp)
	}
	return resp, nil
}

func (s *scripted) Produce(stream produceStream) error {
	if _, err := stream.Recv(); err != nil {
		return err
	}
	if err := stream.Send(&varvev1.ProduceResponse{}); err != nil {
		return err
	}
	return s.produce(stream)
}

func (s *scripted) Read(req *varvev1.ReadRequest, stream varvev1.LogService_ReadServer) error {
	if err := stream.Send(&varvev1.ReadResponse{Range: &varvev1.ReadResponse_Range{From: req.GetFrom(), Until: req.GetUntil()}}); err != nil {
		return err
	}
	return s.read(req, stream)
}

func (s *scripted) ListLedgers(_ *varvev1.ListLedgersRequest, stream varvev1.AdminService_ListLedgersServer) error {
	return s.ledgers(stream)
}

func (s *scripted) CreateSubscription(context.Context, *varvev1.CreateSubscriptionRequest) (*varvev1.CreateSubscriptionResponse, error) {
	return &varvev1.CreateSubscriptionResponse{}, nil
}

func (s *scripted) GetTopicStats(context.Context, *varvev1.GetTopicStatsRequest) (*varvev1.GetTopicStatsResponse, error) {
	partition := &varvev1.PartitionStats{Subscriptions: []*varvev1.SubscriptionStats{{Name: "s", Backlog: s.backlog}}}
	return &varvev1.GetTopicStatsResponse{Partitions: []*varvev1.PartitionStats{partition}}, nil
}

func (s *scripted) SkipMessages(_ context.Context, req *varvev1.SkipMessagesRequest) (*varvev1.SkipMessagesResponse, error) {
	return &varvev1.SkipMessagesResponse{}, s.skip(req)
}

func (s *scripted) Consume(stream varvev1.ConsumeService_ConsumeServer) error {
	return s.consume(stream)
}

func receipt(stream produceStream, sequence int64) error {
	return stream.Send(&varvev1.ProduceResponse{Receipts: []*varvev1.Receipt{{Sequence: sequence, Ledger: 1, Entry: sequence - 1}}})
}

// acknowledgeAfter gives each batch its receipt once before has returned.
func acknowledgeAfter(before func(*varvev1.ProduceRequest)) func(produceStream) error {
	return func(stream produceStream) error {
		for {
			req, err := stream.Recv()
			if err != nil {
				return err
			}
			before(req)
			if err := receipt(stream, req.GetSequence()); err != nil {
				return err
			}
		}
	}
}

func staySilent(stream produceStream) error {
	<-stream.Context().Done()
	return nil
}

func newProducer(t testing.TB, c *client.Client, topic string, cfg client.ProducerConfig) *client.Producer {
	p, err := c.NewProducer(t.Context(), topic, cfg)
	require.NoError(t, err)
	return p
}

func newReader(t testing.TB, c *client.Client, topic string, cfg client.ReaderConfig) *client.Reader {
	r, err := c.NewReader(t.Context(), topic, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return r
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 20*time.Second, 2*time.Millisecond)
}

func briefly(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func listen(t testing.TB) net.Listener {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

// deadAddress returns an address where nothing listens, and which no other test gets.
func deadAddress(t *testing.T) string {
	addrs, err := child.FreeAddrs(1)
	require.NoError(t, err)
	return addrs[0]
}
