package ledger

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/bookie"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/nettest"
	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/metastore"
)

var (
	q332 = quorum.Quorum{E: 3, W: 3, A: 2}
	q322 = quorum.Quorum{E: 3, W: 2, A: 2}
)

// fixture is a real etcd, real bookies behind proxies, and a client.
type fixture struct {
	*testing.T
	meta      *etcd.Store
	etcdAddr  string
	log       *slog.Logger
	client    *Client
	bookies   map[string]*testBookie
	diskLimit int64 // of the bookies started from now on
}

const secret = "the secret"

type testBookie struct {
	*bookie.Bookie
	dir   string
	proxy *nettest.Proxy
}

func newFixture(t *testing.T, bookies int, repairDelay time.Duration) *fixture {
	t.Parallel()
	f := &fixture{T: t, log: slog.New(slog.NewTextHandler(t.Output(), nil)), bookies: map[string]*testBookie{}}
	member, err := embedded.Start(t.Context(), embedded.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Logger: f.log})
	require.NoError(t, err)
	t.Cleanup(member.Close)
	f.meta, f.etcdAddr = member.Connect(), member.Addr()
	t.Cleanup(func() { require.NoError(t, f.meta.Close()) })
	_, err = f.meta.Commit(t.Context(), etcd.Txn{}.Put(wire.ClusterKey, &wire.ClusterRecord{Id: "test", Secret: secret}))
	require.NoError(t, err)
	f.client = f.newClient(repairDelay)
	for range bookies {
		f.start(t.TempDir())
	}
	return f
}

func (f *fixture) newClient(repairDelay time.Duration) *Client {
	return f.newClientOf(f.meta, repairDelay)
}

func (f *fixture) newClientOf(meta *etcd.Store, repairDelay time.Duration) *Client {
	never := func(context.Context, Ledger) *Waiver { return nil }
	c, err := NewClient(f.Context(), Config{Meta: meta, Peering: mesh.Peering{Secret: secret}, RepairDelay: repairDelay, Dispensable: never, Logger: f.log})
	require.NoError(f, err)
	f.Cleanup(c.Close)
	return c
}

func (f *fixture) await(what string, done func() bool) {
	f.Helper()
	require.Eventually(f, done, time.Minute, 5*time.Millisecond, what)
}

func (f *fixture) start(dir string) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(f, err)
	proxy := nettest.NewProxy(f, l.Addr().String())
	b, err := bookie.Start(f.Context(), bookie.Config{
		Dir: dir, Listener: l, Advertise: proxy.Addr(), Meta: (*metastore.Store)(f.meta), Memory: 16 << 20, Lease: time.Minute, Logger: f.log,
		DiskLimit: f.diskLimit,
	})
	require.NoError(f, err)
	f.Cleanup(func() {
		proxy.Thaw()
		require.NoError(f, b.Close())
	})
	f.bookies[b.ID()] = &testBookie{Bookie: b, dir: dir, proxy: proxy}
	f.await("the bookie's lease", func() bool { return f.client.lease(b.ID()).GetAddress() == proxy.Addr() })
	return b.ID()
}

func (f *fixture) stop(id string) {
	require.NoError(f, f.bookies[id].Close())
	f.await("the end of the bookie's lease", func() bool { return f.client.lease(id) == nil })
}

func (f *fixture) restart(id string) { require.Equal(f, id, f.start(f.bookies[id].dir)) }

// testWriter numbers its entries, and counts those whose memory is still held.
type testWriter struct {
	*Writer
	f    *fixture
	next int64
	held atomic.Int64
}

func (f *fixture) create(q quorum.Quorum) *testWriter {
	w, err := f.client.Create(f.Context(), Spec{Quorum: q, OnProgress: func() {}})
	require.NoError(f, err)
	return &testWriter{Writer: w, f: f}
}

func payload(ledger, id int64) []byte { return fmt.Appendf(nil, "%0500d/%d", ledger, id) }

func (w *testWriter) send(n int) {
	for range n {
		lac, _ := w.Confirmed()
		w.held.Add(1)
		w.Add(entry.New(entry.Header{Ledger: w.ID(), ID: w.next, LAC: lac, Messages: 1}, nil, payload(w.ID(), w.next)), func() { w.held.Add(-1) })
		w.next++
	}
}

// outcome waits until all that was sent is acknowledged and released, or the writer has failed.
func (w *testWriter) outcome() (err error) {
	w.f.await("the writer's outcome", func() bool {
		var lac int64
		lac, err = w.Confirmed()
		return (err != nil || lac == w.next-1) && w.held.Load() == 0
	})
	return err
}

func (w *testWriter) write(n int) {
	w.f.Helper()
	w.send(n)
	require.NoError(w.f, w.outcome())
}

func (w *testWriter) close() Ledger {
	_, err := w.Close(w.f.Context(), etcd.Txn{})
	require.NoError(w.f, err)
	return w.f.get(w.ID())
}

func (f *fixture) get(id int64) Ledger {
	l, err := f.client.Get(f.Context(), id)
	require.NoError(f, err)
	return l
}

func (f *fixture) readAll(id, last int64) []entry.Entry {
	f.Helper()
	var all []entry.Entry
	for r := f.client.NewReader(id); int64(len(all)) <= last; {
		entries, err := r.Read(f.Context(), int64(len(all)), last, 8<<10)
		require.NoError(f, err)
		all = append(all, entries...)
	}
	return all
}

// requireEntries checks that a closed ledger holds exactly n entries, as they were written.
func (f *fixture) requireEntries(id int64, n int) {
	f.Helper()
	l := f.get(id)
	require.True(f, l.Closed())
	all := f.readAll(id, l.Last)
	require.Len(f, all, n)
	for i, e := range all {
		require.Equal(f, payload(id, int64(i)), e.Payload())
	}
}

func (f *fixture) finding(id int64) (found Finding) {
	require.NoError(f, f.client.Audit(f.Context(), func(l Ledger, finding Finding) {
		if l.ID == id {
			found = finding
		}
	}))
	return found
}
