package objstore

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/suite"
)

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

func noise(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

var (
	incompressible = sync.OnceValue(func() []byte { return noise(0, 20<<20) })
	compressible   = sync.OnceValue(func() []byte { return bytes.Repeat([]byte("status installed libc6:amd64 2.36\n"), 600_000) })
)

// ledger makes up entries as they are asked for. Each two have the same time, 10 after the two before.
type ledger struct {
	id      int64
	entries int64
	size    int // of each payload
	text    bool
}

func (l ledger) payload(id int64) []byte {
	source := incompressible()
	if l.text {
		source = compressible()
	}
	return source[id*int64(l.size)%int64(len(source)-l.size):][:l.size]
}

func (l ledger) entry(id int64) []byte {
	return entry.New(entry.Header{Ledger: l.id, ID: id, LAC: id - 1, Messages: 1, Time: 1000 + id/2*10}, nil, l.payload(id))
}

func (l ledger) all() iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for id := range l.entries {
			e := l.entry(id)
			if !yield(e, nil) {
				return
			}
			clear(e)
		}
	}
}

func (l ledger) info() SegmentInfo {
	return SegmentInfo{Cluster: "c1", Topic: "public/default/t", TopicUID: "u1", Ledger: l.id, PreviousLedger: l.id - 1, Attempt: "a1"}
}

func (l ledger) write(t *testing.T, s Store) Segment {
	t.Helper()
	size, err := WriteSegment(t.Context(), s, l.info(), l.all())
	require.NoError(t, err)
	return Segment{Store: s, Object: l.info().ObjectName(), Size: size, TopicUID: "u1", Ledger: l.id}
}

// read reads once, checks what comes, and returns the id after it.
func (l ledger) read(ctx context.Context, s *Stream, seg Segment, next *Segment, first int64, maxBytes int) (int64, error) {
	entries, err := s.Read(ctx, seg, next, first, maxBytes)
	if err != nil {
		return first, err
	}
	if n := len(entries); n == 0 || n > 1 && n*len(entries[0]) > maxBytes {
		return first, fmt.Errorf("%d entries for at most %d bytes", n, maxBytes)
	}
	for _, b := range entries {
		if e := entry.Entry(b); e.Ledger() != l.id || e.ID() != first || !bytes.Equal(e.Payload(), l.payload(first)) {
			return first, fmt.Errorf("wrong bytes for entry %d", first)
		}
		first++
	}
	return first, nil
}

func (l ledger) replay(ctx context.Context, s *Stream, seg Segment, next *Segment, maxBytes int) (err error) {
	for id := int64(0); id < l.entries && err == nil; {
		id, err = l.read(ctx, s, seg, next, id, maxBytes)
	}
	return err
}

func newReader(t *testing.T, memory int64) *ColdReader {
	r := NewColdReader(memory)
	t.Cleanup(r.Close)
	return r
}

// open prepares the store too.
func open(t *testing.T, url string) Store {
	t.Helper()
	s := openAsItIs(t, url)
	require.NoError(t, PrepareStore(t.Context(), s))
	return s
}

func openAsItIs(t *testing.T, url string) Store {
	t.Helper()
	s, err := OpenStore(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func content(b []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(b)
		return err
	}
}

func put(t *testing.T, s Store, name string, b []byte) {
	t.Helper()
	require.NoError(t, s.Put(t.Context(), name, content(b)))
}

func get(t *testing.T, s Store, name string) []byte {
	t.Helper()
	size, err := s.Size(t.Context(), name)
	require.NoError(t, err)
	b, err := ReadRange(t.Context(), s, name, 0, size)
	require.NoError(t, err)
	return b
}

func list(t *testing.T, s Store, prefix string) (objects []Object) {
	t.Helper()
	for o, err := range s.List(t.Context(), prefix) {
		require.NoError(t, err)
		objects = append(objects, o)
	}
	return objects
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// network is a folder at the far end of a network that counts, delays and fails GETs.
// Tests that set a delay run on the clock of a synctest bubble.
type network struct {
	Store
	latency time.Duration
	rate    int64 // bytes a second of each GET, or 0
	// fault, given a GET's number from 1 on, may change its body.
	fault func(ctx context.Context, n int64, body io.Reader) io.Reader

	gets, bytes atomic.Int64
}

func newNetwork(t *testing.T) *network { return &network{Store: open(t, "file://"+t.TempDir())} }

// add writes a ledger without its being counted or delayed.
func (n *network) add(t *testing.T, l ledger) Segment {
	seg := l.write(t, n.Store)
	seg.Store = n
	return seg
}

func (n *network) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	number := n.gets.Add(1)
	n.bytes.Add(length)
	if err := nap.For(ctx, n.latency); err != nil {
		return nil, err
	}
	file, err := n.Store.Get(ctx, name, offset, length)
	if err != nil {
		return nil, err
	}
	var body io.Reader = readerFunc(func(p []byte) (int, error) {
		got, err := file.Read(p)
		if err == nil && n.rate > 0 {
			err = nap.For(ctx, time.Duration(int64(got)*int64(time.Second)/n.rate))
		}
		return got, err
	})
	if n.fault != nil {
		body = n.fault(ctx, number, body)
	}
	return struct {
		io.Reader
		io.Closer
	}{body, file}, nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func hanging(ctx context.Context) io.Reader {
	return readerFunc(func([]byte) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	})
}
