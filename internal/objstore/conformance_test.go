package objstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/formats"
)

// driver is what the conformance suite needs to know of a kind of store.
type driver struct {
	store Store
	// abandon leaves an upload as a crash would, and unfinished counts those of a name.
	// Both are nil for a service that shows no unfinished uploads.
	abandon    func(t *testing.T, name string)
	unfinished func(t *testing.T, name string) int
}

// conform checks the promises of Store. Each case keeps to a prefix of its own.
func conform(t *testing.T, d driver) {
	t.Run("Sizes", d.sizes)
	t.Run("Ranges", d.ranges)
	t.Run("Missing", d.missing)
	t.Run("Replace", d.replace)
	t.Run("FailedPut", d.failedPut)
	t.Run("CancelledPut", d.cancelledPut)
	t.Run("List", d.list)
	t.Run("Folders", d.folders)
	if d.abandon != nil {
		t.Run("DeleteUnfinished", d.deleteUnfinished)
		t.Run("Uploads", d.uploads)
	}
	t.Run("CancelledGet", d.cancelledGet)
	t.Run("Names", d.names)
	t.Run("Neighbours", d.neighbours)
	t.Run("Segment", d.segment)
	t.Run("Check", func(t *testing.T) {
		require.NoError(t, CheckStore(t.Context(), d.store, "check"))
		require.Empty(t, list(t, d.store, "check/"))
	})
}

func (d driver) requireNoUpload(t *testing.T, name string) {
	t.Helper()
	require.Empty(t, collect(t, d.store.Uploads(t.Context(), name)))
	if d.unfinished != nil {
		require.Zero(t, d.unfinished(t, name))
	}
}

// crashDuringPut skips a Put's clean-up with a panic.
func crashDuringPut(t *testing.T, s Store, name string) {
	require.Panics(t, func() { _ = s.Put(t.Context(), name, func(io.Writer) error { panic("crash") }) })
}

func (d driver) cancelledGet(t *testing.T) {
	put(t, d.store, "cancelled-get/a", make([]byte, partSize))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	body, err := d.store.Get(ctx, "cancelled-get/a", 0, partSize)
	require.NoError(t, err)
	defer body.Close()
	_, err = body.Read(make([]byte, 10))
	require.NoError(t, err)
	cancel()
	// What is on its way may still arrive, so the read has only to end, and in the right way.
	if n, err := io.Copy(io.Discard, body); n < partSize-10 {
		require.ErrorIs(t, err, context.Canceled)
	}
	_, err = d.store.Get(ctx, "cancelled-get/a", 0, 1)
	require.ErrorIs(t, err, context.Canceled)
}

func (d driver) sizes(t *testing.T) {
	data := noise(1, 2*partSize+1)
	for _, size := range []int{0, 1, smallObject - 1, smallObject, smallObject + 1, partSize, partSize + 1, gcsChunk, len(data)} {
		name := fmt.Sprint("sizes/", size)
		require.NoError(t, d.store.Put(t.Context(), name, func(w io.Writer) error {
			// The buffer is reused, and does not divide a part.
			_, err := io.CopyBuffer(w, io.LimitReader(bytes.NewReader(data), int64(size)), make([]byte, 100_003))
			return err
		}))
		require.True(t, bytes.Equal(data[:size], get(t, d.store, name)), name)
		d.requireNoUpload(t, name)
		require.NoError(t, d.store.Delete(t.Context(), name))
	}
}

func (d driver) ranges(t *testing.T) {
	data := noise(2, 1000)
	put(t, d.store, "ranges/a", data)
	for _, r := range [][2]int64{{0, 1}, {0, 1000}, {999, 1}, {17, 500}} {
		body, err := d.store.Get(t.Context(), "ranges/a", r[0], r[1])
		require.NoError(t, err)
		got, err := io.ReadAll(body)
		require.NoError(t, errors.Join(err, body.Close()))
		require.Equal(t, data[r[0]:][:r[1]], got)
	}
	for _, r := range [][2]int64{{0, 1001}, {999, 2}, {1000, 1}, {5000, 1}} {
		_, err := d.store.Get(t.Context(), "ranges/a", r[0], r[1])
		require.ErrorIs(t, err, formats.ErrDamaged, r)
		require.ErrorContains(t, err, "ranges/a")
	}
	for _, r := range [][2]int64{{-1, 1}, {0, 0}, {1, 1<<63 - 1}} {
		_, err := d.store.Get(t.Context(), "ranges/a", r[0], r[1])
		require.ErrorContains(t, err, "bad range")
	}
	put(t, d.store, "ranges/empty", nil)
	_, err := d.store.Get(t.Context(), "ranges/empty", 0, 1)
	require.ErrorIs(t, err, formats.ErrDamaged)
}

func (d driver) missing(t *testing.T) {
	put(t, d.store, "missing/dir/there", []byte("x"))
	for _, name := range []string{"missing/a", "missing/no/a", "missing/dir", "missing/dir/the"} {
		_, err := d.store.Get(t.Context(), name, 0, 1)
		require.ErrorIs(t, err, ErrNotFound)
		require.ErrorContains(t, err, name)
		_, err = d.store.Size(t.Context(), name)
		require.ErrorIs(t, err, ErrNotFound)
		require.NoError(t, d.store.Delete(t.Context(), name))
	}
	require.Equal(t, []Object{{"missing/dir/there", 1}}, list(t, d.store, "missing/"))
}

func (d driver) replace(t *testing.T) {
	put(t, d.store, "replace/a", []byte("the first"))
	put(t, d.store, "replace/a", []byte("second"))
	require.Equal(t, "second", string(get(t, d.store, "replace/a")))
}

func (d driver) failedPut(t *testing.T) {
	broken := errors.New("the source broke")
	put(t, d.store, "failed/old", []byte("old"))
	for _, size := range []int{10, gcsChunk + 10} {
		for _, name := range []string{"failed/old", "failed/new"} {
			err := d.store.Put(t.Context(), name, func(w io.Writer) error {
				_, err := w.Write(make([]byte, size))
				require.NoError(t, err)
				require.Equal(t, []Object{{"failed/old", 3}}, list(t, d.store, "failed/"), "in the middle of a Put")
				return broken
			})
			require.ErrorIs(t, err, broken)
			d.requireNoUpload(t, name)
		}
	}
	require.Equal(t, []Object{{"failed/old", 3}}, list(t, d.store, "failed/"))
}

func (d driver) cancelledPut(t *testing.T) {
	for _, size := range []int{10, gcsChunk + 10} {
		ctx, cancel := context.WithCancel(t.Context())
		err := d.store.Put(ctx, "cancelled/a", func(w io.Writer) error {
			_, err := w.Write(make([]byte, size))
			require.NoError(t, err)
			cancel()
			_, err = w.Write([]byte("more"))
			require.ErrorIs(t, err, context.Canceled)
			return nil
		})
		require.ErrorIs(t, err, context.Canceled)
		d.requireNoUpload(t, "cancelled/a")
		require.Empty(t, list(t, d.store, "cancelled/"))
	}
}

func (d driver) deleteUnfinished(t *testing.T) {
	d.abandon(t, "unfinished/a")
	d.abandon(t, "unfinished/a")
	d.abandon(t, "unfinished/a.b")
	require.Equal(t, 2, d.unfinished(t, "unfinished/a"))
	require.Empty(t, list(t, d.store, "unfinished/"))

	require.NoError(t, d.store.Delete(t.Context(), "unfinished/a"))
	require.Zero(t, d.unfinished(t, "unfinished/a"))
	require.Equal(t, 1, d.unfinished(t, "unfinished/a.b"))
}

func (d driver) list(t *testing.T) {
	all := []Object{{"list/a/1", 1}, {"list/a/2/deep", 2}, {"list/ab", 3}, {"list/b/1", 4}, {"lists", 5}}
	for _, o := range all {
		put(t, d.store, o.Name, make([]byte, o.Size))
	}
	for prefix, want := range map[string][]Object{
		"list": all, "list/": all[:4], "list/a": all[:3], "list/a/": all[:2], "list/ab": all[2:3],
		"list/ab/": nil, "list/c": nil, "list/c/d/": nil,
	} {
		require.ElementsMatch(t, want, list(t, d.store, prefix), prefix)
	}
	require.Subset(t, list(t, d.store, ""), all)
	for _, err := range d.store.List(t.Context(), "list") {
		require.NoError(t, err)
		break
	}
}

func (d driver) folders(t *testing.T) {
	for _, name := range []string{"folders/a/1", "folders/a/2", "folders/a/deep/3", "folders/a b/4", "folders/file", "folders2/b/5"} {
		put(t, d.store, name, []byte("x"))
	}
	for prefix, want := range map[string][]string{
		"folders/": {"a", "a b"}, "folders/a/": {"deep"}, "folders/a/deep/": nil, "folders/file/": nil, "folders/none/": nil,
	} {
		require.ElementsMatch(t, want, collect(t, d.store.Folders(t.Context(), prefix)), prefix)
	}
	require.Subset(t, collect(t, d.store.Folders(t.Context(), "")), []string{"folders", "folders2"})
	require.ErrorContains(t, lastError(d.store.Folders(t.Context(), "folders")), "must end in a slash")
}

func (d driver) uploads(t *testing.T) {
	put(t, d.store, "uploads/a", []byte("finished"))
	for _, name := range []string{"uploads/a", "uploads/a", "uploads/deep/b.seg", "uploads2/c"} {
		d.abandon(t, name)
	}
	require.Len(t, collect(t, d.store.Uploads(t.Context(), "uploads")), 4)
	require.Len(t, collect(t, d.store.Uploads(t.Context(), "uploads/de")), 1)
	var names []string
	for _, upload := range collect(t, d.store.Uploads(t.Context(), "uploads/")) {
		names = append(names, upload.Name)
		require.NoError(t, upload.Abort(t.Context()))
		require.NoError(t, upload.Abort(t.Context()), "a second time")
	}
	require.ElementsMatch(t, []string{"uploads/a", "uploads/a", "uploads/deep/b.seg"}, names)
	require.Empty(t, collect(t, d.store.Uploads(t.Context(), "uploads/")))
	require.Zero(t, d.unfinished(t, "uploads/a"))
	require.Equal(t, 1, d.unfinished(t, "uploads2/c"))
	require.Equal(t, "finished", string(get(t, d.store, "uploads/a")))
}

func collect[T any](t *testing.T, items iter.Seq2[T, error]) (all []T) {
	t.Helper()
	for item, err := range items {
		require.NoError(t, err)
		all = append(all, item)
	}
	return all
}

func lastError[T any](items iter.Seq2[T, error]) (last error) {
	for _, err := range items {
		last = err
	}
	return last
}

func (d driver) names(t *testing.T) {
	for _, name := range []string{"names/a=b~c", "names/a b+c%20&?#", "names/größe", "names/" + strings.Repeat("x", maxNamePart)} {
		put(t, d.store, name, []byte("x"))
		require.Equal(t, []Object{{name, 1}}, list(t, d.store, "names/"))
		require.Equal(t, "x", string(get(t, d.store, name)))
		require.NoError(t, d.store.Delete(t.Context(), name))
	}
	for _, name := range []string{"", "/a", "a/", "a//b", "../a", "a/../b", "a/.uploads/b", "a:b", "a\x00", "a\xff", strings.Repeat("x", maxNamePart+1)} {
		_, getErr := d.store.Get(t.Context(), name, 0, 1)
		_, sizeErr := d.store.Size(t.Context(), name)
		for _, err := range []error{getErr, sizeErr, d.store.Put(t.Context(), name, content(nil)), d.store.Delete(t.Context(), name)} {
			require.ErrorContains(t, err, "bad object name", "%q", name)
		}
	}
	var listErr error
	for _, err := range d.store.List(t.Context(), "../") {
		listErr = err
	}
	require.ErrorContains(t, listErr, "bad object name")
}

// neighbours has folders come and go under writers.
func (d driver) neighbours(t *testing.T) {
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			name := fmt.Sprint("neighbours/a/b/", i)
			for range 15 {
				assert.NoError(t, d.store.Put(t.Context(), name, content([]byte("x"))))
				_, err := d.store.Size(t.Context(), name)
				assert.NoError(t, err)
				assert.NoError(t, d.store.Delete(t.Context(), name))
			}
		})
	}
	wg.Wait()
	require.Empty(t, list(t, d.store, "neighbours/"))
}

// segment takes a ledger of several parts, under the longest of names, there and back.
func (d driver) segment(t *testing.T) {
	long := "." + strings.Repeat("a:=", 84) + "bc"
	id := strings.Repeat("i", 64)
	info := SegmentInfo{Cluster: id, Topic: long + "/" + long + "/" + long, TopicUID: id, Partition: 4095, Ledger: 1 << 62, Attempt: id}
	require.LessOrEqual(t, maxBucketPrefix+1+len(info.ObjectName()), 1024)

	l := ledger{id: info.Ledger, entries: 700, size: 10_000}
	size, err := WriteSegment(t.Context(), d.store, info, l.all())
	require.NoError(t, err)
	require.Equal(t, []Object{{info.ObjectName(), size}}, list(t, d.store, id+"/"))
	seg := Segment{Store: d.store, Object: info.ObjectName(), Size: size, TopicUID: id, Ledger: info.Ledger}
	require.NoError(t, l.replay(t.Context(), newReader(t, 8<<20).NewStream(), seg, nil, 1<<20))
}
