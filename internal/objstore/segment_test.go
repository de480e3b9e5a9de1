package objstore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/formats"
)

func TestObjectName(t *testing.T) {
	info := SegmentInfo{Cluster: "c1", Topic: "acme/.prod/eu:orders=v2", TopicUID: "u1", Partition: 3, Ledger: 42, Attempt: "a1"}
	require.Equal(t, "c1/segments/acme/~prod/eu~orders=v2/u1/3/0000000000000000042-a1.seg", info.ObjectName())
}

func TestWriteSegmentRefusesBadInfo(t *testing.T) {
	s, l := open(t, "file://"+t.TempDir()), ledger{id: 5, entries: 1}
	for want, spoil := range map[string]func(*SegmentInfo){
		"bad cluster id":        func(i *SegmentInfo) { i.Cluster = "" },
		"bad topic uid":         func(i *SegmentInfo) { i.TopicUID = "a/b" },
		"bad attempt id":        func(i *SegmentInfo) { i.Attempt = "" },
		"tenant/namespace/name": func(i *SegmentInfo) { i.Topic = "t" },
		"is reserved":           func(i *SegmentInfo) { i.Topic = "a/../t" },
		"partition -1":          func(i *SegmentInfo) { i.Partition = -1 },
		"after ledger 5":        func(i *SegmentInfo) { i.PreviousLedger = 5 },
	} {
		info := l.info()
		spoil(&info)
		_, err := WriteSegment(t.Context(), s, info, l.all())
		require.ErrorContains(t, err, want)
	}
	require.Empty(t, list(t, s, ""))
}

func TestWriteSegmentRefusesBadEntries(t *testing.T) {
	s, l := open(t, "file://"+t.TempDir()), ledger{id: 5, size: 10}
	flipped := l.entry(1)
	flipped[entry.HeaderSize] ^= 1
	for want, entries := range map[string][][]byte{
		"at least one entry":                      {},
		"entry 1 of ledger 5 in place of entry 0": {l.entry(1)},
		"entry 2 of ledger 5 in place of entry 1": {l.entry(0), l.entry(2)},
		"entry 0 of ledger 5 in place of entry 1": {l.entry(0), l.entry(0)},
		"entry 0 of ledger 6 in place of entry 0": {ledger{id: 6}.entry(0)},
		"wrong checksum":                          {l.entry(0), flipped},
		"the bookies are gone":                    {l.entry(0), nil},
	} {
		_, err := WriteSegment(t.Context(), s, l.info(), func(yield func([]byte, error) bool) {
			for _, e := range entries {
				var err error
				if e == nil {
					err = errors.New("the bookies are gone")
				}
				if !yield(e, err) {
					return
				}
			}
		})
		require.ErrorContains(t, err, want)
		require.Empty(t, list(t, s, ""))
	}
}

// spoiling stores something else than it is given.
type spoiling struct {
	Store
	spoil func([]byte) []byte
}

func (s spoiling) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	var b bytes.Buffer
	if err := write(&b); err != nil {
		return err
	}
	return s.Store.Put(ctx, name, content(s.spoil(b.Bytes())))
}

func TestWriteSegmentReadsBack(t *testing.T) {
	s, l := open(t, "file://"+t.TempDir()), ledger{id: 5, entries: 3, size: 1000}
	other := l.info()
	other.Attempt = "a2"
	_, err := WriteSegment(t.Context(), s, other, l.all())
	require.NoError(t, err)

	for _, spoil := range []func([]byte) []byte{
		func(b []byte) []byte { return b[:len(b)-1] },
		func(b []byte) []byte { return append(b, 0) },
		func(b []byte) []byte { b[len(b)-40] ^= 1; return b },
		func([]byte) []byte { return get(t, s, other.ObjectName()) },
	} {
		_, err := WriteSegment(t.Context(), spoiling{s, spoil}, l.info(), l.all())
		require.ErrorIs(t, err, formats.ErrDamaged)
		require.ErrorContains(t, err, l.info().ObjectName())
	}
}
