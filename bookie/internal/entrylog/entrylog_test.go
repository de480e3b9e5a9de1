package entrylog

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/disk/disktest"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/formats"
)

func sample(id int64, payload []byte) entry.Entry {
	return entry.New(entry.Header{Ledger: 1, ID: id, LAC: -1}, nil, payload)
}

func TestMoreLogsThanOpenFiles(t *testing.T) {
	f, err := Open(disktest.New(), "/logs")
	require.NoError(t, err)
	defer f.Close()
	for id := ID(1); id <= 2*maxOpen; id++ {
		w, err := f.Create(id)
		require.NoError(t, err)
		e := sample(int64(id), nil)
		offset, err := w.Append(e)
		require.NoError(t, err)
		require.NoError(t, w.Sync())
		require.NoError(t, w.Close())
		got := make(entry.Entry, len(e))
		require.NoError(t, f.ReadAt(id, got, offset))
		require.Equal(t, e, got)
	}
	require.Len(t, f.open, maxOpen)
	require.NoError(t, f.ReadAt(1, make([]byte, 1), HeaderSize))
}

func TestScanStepsOverDamageButNotIntoPayloads(t *testing.T) {
	broken := sample(1, sample(99, nil))
	broken[20]++
	b := slices.Concat(header(version), sample(0, nil), broken, sample(2, make([]byte, 2*scanWindow)), sample(3, nil), sample(4, nil)[:30])
	var ids []int64
	require.NoError(t, scan(bytes.NewReader(b), HeaderSize, int64(len(b)), func(_ int64, e entry.Entry) error {
		ids = append(ids, e.ID())
		return nil
	}))
	require.Equal(t, []int64{0, 2, 3}, ids)
}

func TestANewerLogIsRefused(t *testing.T) {
	d := disktest.New()
	f, err := Open(d, "/logs")
	require.NoError(t, err)
	require.NoError(t, disk.WriteFile(d, f.Path(1), append(header(version+1), sample(0, nil)...)))
	err = f.ReadAt(1, make([]byte, 1), HeaderSize)
	require.ErrorIs(t, err, formats.ErrNewer)
	require.False(t, IsLoss(err))
	_, err = f.Salvage(1, 0, nil)
	require.ErrorIs(t, err, formats.ErrNewer)
}

func FuzzLog(f *testing.F) {
	f.Add(slices.Concat[[]byte](header(version), sample(0, []byte("one")), sample(1, nil)))
	f.Fuzz(func(t *testing.T, b []byte) {
		if checkVersion(bytes.NewReader(b)) != nil {
			return
		}
		end := int64(HeaderSize)
		require.NoError(t, scan(bytes.NewReader(b), HeaderSize, int64(len(b)), func(offset int64, e entry.Entry) error {
			require.GreaterOrEqual(t, offset, end)
			end = offset + int64(len(e))
			require.Equal(t, b[offset:end], []byte(e))
			_, err := entry.Parse(e)
			return err
		}))
	})
}
