package node

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/wire"
)

const (
	synced   = wire.AddResult_STATUS_SYNCED
	fenced   = wire.AddResult_STATUS_FENCED
	refused  = wire.AddResult_STATUS_UNSPECIFIED
	open     = wire.LedgerRecord_STATE_OPEN
	recovery = wire.LedgerRecord_STATE_IN_RECOVERY
	closed   = wire.LedgerRecord_STATE_CLOSED
)

var (
	brisk = Pace{Collect: 20 * time.Millisecond, Report: 20 * time.Millisecond, ScrubRest: 20 * time.Millisecond, ScrubRate: 1 << 30}
	// still leaves background work to the test.
	still = Pace{Collect: time.Hour, Report: 20 * time.Millisecond, ScrubDelay: time.Hour, ScrubRate: 1 << 30}
)

const secret = "the secret"

// rig is one bookie with an etcd of its own.
type rig struct {
	testing.TB
	*Node
	ctx    context.Context
	etcd   *embedded.Member
	meta   *etcd.Store
	config Config
	client wire.BookieServiceClient
	stream net.Conn // for adds
}

func newRig(tb testing.TB) *rig {
	quiet := slog.New(slog.DiscardHandler)
	member, err := embedded.Start(tb.Context(), embedded.Config{Dir: filepath.Join(tb.TempDir(), "etcd"), Listen: "127.0.0.1:0", Logger: quiet})
	require.NoError(tb, err)
	tb.Cleanup(member.Close)
	meta := member.Connect()
	tb.Cleanup(func() { require.NoError(tb, meta.Close()) })
	ctx, cancel := context.WithCancel(tb.Context())
	tb.Cleanup(cancel)
	dir := tb.TempDir()
	r := &rig{TB: tb, ctx: ctx, etcd: member, meta: meta, config: Config{
		Dir: dir, JournalDir: filepath.Join(dir, "journal"), Meta: meta, ClusterID: "ours", Memory: 8 << 20, Lease: 4 * time.Second, Logger: quiet,
	}}
	r.put(wire.ClusterKey, &wire.ClusterRecord{Id: "ours", Secret: secret})
	r.put(wire.LedgerCounterKey, &wire.LedgerCounter{Last: 100})
	return r
}

func (r *rig) tryStart(pace Pace) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r, err)
	r.config.Listener, r.config.Advertise = listener, listener.Addr().String()
	n, err := Start(r.ctx, r.config, pace)
	if err != nil {
		_ = listener.Close()
		return err
	}
	r.Cleanup(func() { require.NoError(r, n.Close()) })
	conn, err := mesh.Peering{TLS: n.peering.TLS, Secret: secret}.Dial(r.config.Advertise)
	require.NoError(r, err)
	r.Cleanup(func() { require.NoError(r, conn.Close()) })
	r.Node, r.client = n, wire.NewBookieServiceClient(conn)
	r.stream, err = r.dialBare(secret, r.id)
	return err
}

func (r *rig) dialBare(secret, bookie string) (net.Conn, error) {
	conn, err := mesh.Peering{TLS: r.peering.TLS, Secret: secret}.DialBare(r.ctx, r.config.Advertise, bookie, nil)
	if err == nil {
		r.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (r *rig) start(pace Pace) *rig {
	require.NoError(r, r.tryStart(pace))
	return r
}

func (r *rig) restart(pace Pace) {
	require.NoError(r, r.Close())
	r.start(pace)
}

func (r *rig) put(key string, m proto.Message) {
	_, err := r.meta.Commit(r.ctx, etcd.Txn{}.Put(key, m))
	require.NoError(r, err)
}

func (r *rig) setLedger(ledger int64, state wire.LedgerRecord_State, ensemble ...string) {
	r.put(wire.LedgerKey(ledger), &wire.LedgerRecord{State: state, Fragments: []*wire.Fragment{{Ensemble: ensemble}}})
}

func (r *rig) deleteKey(key string) {
	_, err := r.meta.Commit(r.ctx, etcd.Txn{}.Delete(key))
	require.NoError(r, err)
}

func (r *rig) lease() *wire.BookieLease {
	var lease wire.BookieLease
	_, err := r.meta.Get(r.ctx, wire.BookieLeasePrefix+r.id, &lease)
	require.NoError(r, err)
	return &lease
}

func makeEntry(ledger, id int64, size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(ledger), byte(id), byte(id >> 8)}).Read(payload)
	return entry.New(entry.Header{Ledger: ledger, ID: id, LAC: id - 1, Messages: 1}, nil, payload)
}

func makeEntries(ledger, count int64, size int) (entries [][]byte) {
	for id := range count {
		entries = append(entries, makeEntry(ledger, id, size))
	}
	return entries
}

func (r *rig) send(entries ...[]byte) {
	_, err := r.stream.Write(bytes.Join(entries, nil))
	require.NoError(r, err)
}

func (r *rig) nextResponse() (*wire.AddResponse, error) {
	resp := new(wire.AddResponse)
	return resp, mesh.ReadFrame(r.stream, resp, entry.MaxFrame)
}

func (r *rig) receive(count int) (results []*wire.AddResult) {
	for len(results) < count {
		resp, err := r.nextResponse()
		require.NoError(r, err)
		results = append(results, resp.GetResults()...)
	}
	require.Len(r, results, count)
	return results
}

// add sends the entries of one ledger, and expects one status for them all, in order.
func (r *rig) add(want wire.AddResult_Status, entries ...[]byte) {
	r.Helper()
	r.send(entries...)
	for i, result := range r.receive(len(entries)) {
		e := entry.Entry(entries[i])
		require.Equal(r, fmt.Sprint(e.Ledger(), e.ID(), want), fmt.Sprint(result.GetLedger(), result.GetEntry(), result.GetStatus()), result.GetReason())
		require.Equal(r, want == synced, result.GetReason() == "")
	}
}

func (r *rig) copyIn(forRecovery bool, entries ...[]byte) error {
	_, err := r.client.Copy(r.ctx, &wire.CopyRequest{Bookie: r.id, Entries: entries, Recovery: forRecovery})
	return err
}

func (r *rig) read(ledger, first, last int64) *wire.ReadResponse {
	resp, err := r.client.Read(r.ctx, &wire.ReadRequest{Bookie: r.id, Ledger: ledger, First: first, Last: last, MaxBytes: 1 << 20})
	require.NoError(r, err)
	return resp
}

func (r *rig) readAll(ledger int64) (entries [][]byte) {
	for first := int64(0); first >= 0; {
		resp := r.read(ledger, first, math.MaxInt64)
		entries, first = append(entries, resp.GetEntries()...), resp.GetThrough()+1
	}
	return entries
}

func (r *rig) fence(ledger int64) int64 {
	resp, err := r.client.Fence(r.ctx, &wire.FenceRequest{Bookie: r.id, Ledger: ledger})
	require.NoError(r, err)
	return resp.GetLastAddConfirmed()
}

func (r *rig) inventory(ledger, first, last int64) []byte {
	resp, err := r.client.Inventory(r.ctx, &wire.InventoryRequest{Bookie: r.id, Ledger: ledger, First: first, Last: last})
	require.NoError(r, err)
	return resp.GetHeld()
}

func (r *rig) probe() error {
	_, err := r.client.Probe(r.ctx, &wire.ProbeRequest{Bookie: r.id})
	return err
}

func (r *rig) until(what string, condition func() bool) {
	r.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		require.True(r, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}
