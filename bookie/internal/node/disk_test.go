package node

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/disk/disktest"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/tlstest"
	"github.com/varve/varve/internal/wire"
)

func (r *rig) on(d *disktest.Disk) *rig {
	r.ctx = disk.With(r.ctx, d)
	return r
}

func folderSize(t *testing.T, dir string) (size int64) {
	require.NoError(t, filepath.WalkDir(dir, func(_ string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			if info, err := d.Info(); err == nil {
				size += info.Size()
			}
		}
		return err
	}))
	return size
}

func TestReadOnlyNearTheLimitAndBack(t *testing.T) {
	t.Parallel()
	const limit, size = 8 << 20, 20 << 10
	r := newRig(t)
	r.config.DiskLimit = limit
	r.start(brisk)
	r.setLedger(1, open, r.id)
	r.setLedger(2, open, r.id)
	stored := int64(0)
	for ; ; stored++ {
		r.send(makeEntry(1+stored%2, stored/2, size))
		if result := r.receive(1)[0]; result.GetStatus() != synced {
			require.Equal(t, refused, result.GetStatus())
			require.Contains(t, result.GetReason(), "read-only")
			break
		}
	}
	require.Greater(t, stored*size, int64(limit/2))
	r.until("the lease says read-only", func() bool { return r.lease().GetReadOnly() && r.lease().GetUsedBytes() > limit/2 })
	require.NoError(t, r.probe(), "its links stay up, for cursor ledgers")
	r.setLedger(3, open, r.id)
	r.add(synced, entry.New(entry.Header{Ledger: 3, LAC: -1}, nil, []byte("no message")))
	require.Equal(t, codes.ResourceExhausted, status.Code(r.copyIn(false, makeEntry(2, 900, size))))
	require.NoError(t, r.copyIn(true, makeEntry(2, 900, size)))
	require.EqualValues(t, 899, r.fence(2))
	r.add(fenced, makeEntry(2, 901, size))
	require.LessOrEqual(t, folderSize(t, r.config.Dir), int64(limit))

	// Every log holds both ledgers, so only compaction can free anything.
	r.deleteKey(wire.LedgerKey(2))
	r.until("the lease says writable", func() bool { return !r.lease().GetReadOnly() && r.lease().GetFreeBytes() > limit/5 })
	require.NoError(t, r.probe())
	kept := makeEntries(1, (stored+1)/2+1, size)
	r.add(synced, kept[len(kept)-1])
	require.Equal(t, kept, r.readAll(1))
}

func TestReadOnlyOnAFullDiskAndBack(t *testing.T) {
	t.Parallel()
	d := disktest.New()
	r := newRig(t).on(d).start(brisk)
	r.setLedger(1, open, r.id)
	d.SetAvailable(100 << 20)
	r.until("the lease says read-only", func() bool { return r.lease().GetReadOnly() })
	r.add(refused, makeEntry(1, 0, 10))
	d.SetAvailable(1 << 30)
	r.until("the lease says writable", func() bool { return !r.lease().GetReadOnly() })
	r.add(synced, makeEntry(1, 0, 10))
}

func TestAnIdleBookieWritesNothingToEtcd(t *testing.T) {
	t.Parallel()
	d := disktest.New()
	r := newRig(t).on(d).start(brisk)
	revision := func() etcd.Revision {
		record, err := r.meta.Get(r.ctx, wire.BookieLeasePrefix+r.id, new(wire.BookieLease))
		require.NoError(t, err)
		return record.Revision
	}
	before, free := revision(), r.store.Status().Free
	d.SetAvailable(1<<40 - 1<<20)
	r.until("the disk is measured again", func() bool { return r.store.Status().Free != free })
	d.SetAvailable(1 << 39)
	r.until("the lease shows it", func() bool { return r.lease().GetFreeBytes() < 1<<39 })
	require.Equal(t, before+1, revision())
}

func TestTheScrubReportsDamageAndACopyHealsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t).start(brisk)
	r.setLedger(1, open, r.id)
	entries := makeEntries(1, 3, 1000)
	r.add(synced, entries...)
	require.NoError(t, r.store.Checkpoint())
	epoch := r.lease().GetHoldingsEpoch()

	log, err := os.OpenFile(r.entryLogs()[0], os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = log.WriteAt([]byte("rot"), 1500)
	require.NoError(t, errors.Join(err, log.Close()))
	r.until("the epoch changes", func() bool { return r.lease().GetHoldingsEpoch() != epoch })
	require.Equal(t, []byte{0b101}, r.inventory(1, 0, 2))
	require.False(t, r.read(1, 1, 1).GetRestAbsent())

	require.NoError(t, r.copyIn(false, entries[1]))
	epoch = r.lease().GetHoldingsEpoch()
	r.restart(still)
	require.NotEqual(t, epoch, r.lease().GetHoldingsEpoch())
	require.Equal(t, entries, r.readAll(1))
}

func TestAMissingJournalCastsDoubtUpToTheCounter(t *testing.T) {
	t.Parallel()
	r := newRig(t).start(still)
	id := r.id
	require.NoError(t, r.Close())
	require.NoError(t, os.RemoveAll(r.config.JournalDir))
	r.start(still)
	require.Equal(t, id, r.id)
	require.False(t, r.read(100, 0, 0).GetRestAbsent())
	require.True(t, r.read(101, 0, 0).GetRestAbsent())
}

func TestNothingIsConfirmedBeforeItsSync(t *testing.T) {
	t.Parallel()
	d := disktest.New()
	r := newRig(t).on(d).start(still)
	r.setLedger(1, open, r.id)
	e := makeEntry(1, 0, 10)
	syncing, outcome := make(chan struct{}), make(chan error)
	d.BeforeSync(func(path string) error {
		if !strings.HasSuffix(path, ".journal") {
			return nil
		}
		close(syncing)
		return <-outcome
	})
	r.send(e)
	<-syncing

	// Each of these finds the entry in the write cache, and would succeed if that were enough.
	errs := make(chan error)
	go func() { errs <- r.copyIn(false, e) }()
	go func() { errs <- second(r.client.Inventory(r.ctx, &wire.InventoryRequest{Bookie: r.id, Ledger: 1})) }()
	go func() { errs <- r.probe() }()
	r.send(e)
	require.Len(t, r.read(1, 0, 0).GetEntries(), 1)
	outcome <- errors.New("the disk broke")
	for range 3 {
		require.Error(t, <-errs)
	}
	for resp, err := r.nextResponse(); err == nil; resp, err = r.nextResponse() {
		for _, result := range resp.GetResults() {
			require.Equal(t, refused, result.GetStatus())
		}
	}

	<-r.Done()
	require.ErrorContains(t, r.Err(), "the disk broke")
	_, err := r.meta.Get(r.ctx, wire.BookieLeasePrefix+r.id, new(wire.BookieLease))
	require.ErrorIs(t, err, etcd.ErrNotFound)
}

func TestEntriesInTLSRecordsOfTheirOwnShareASync(t *testing.T) {
	t.Parallel()
	d, files := disktest.New(), tlstest.New(t).Node("127.0.0.1")
	r := newRig(t).on(d)
	r.config.TLSCert, r.config.TLSKey, r.config.TLSCA = files.Cert, files.Key, files.CA
	r.start(still).setLedger(1, open, r.id)
	entries := makeEntries(1, 20, 10)
	r.add(synced, entries[0])
	resume := make(chan struct{})
	release := sync.OnceFunc(func() { close(resume) })
	defer release()
	d.BeforeSync(func(string) error {
		<-resume
		return nil
	})
	for _, e := range entries[1:] {
		r.send(e)
	}
	require.Eventually(t, func() bool { return len(r.read(1, 0, 19).GetEntries()) == 20 }, time.Minute, time.Millisecond,
		"entries must be taken in while a sync is under way")
	release()
	r.receive(19)
}

func TestPowerLossDuringTheFirstStart(t *testing.T) {
	t.Parallel()
	d, rng := disktest.New(), rand.New(rand.NewPCG(1, 0))
	var mu sync.Mutex
	var outages []*disktest.Disk
	d.BeforeSync(func(string) error {
		mu.Lock()
		defer mu.Unlock()
		outages = append(outages, d.Crash(nil), d.Crash(rng))
		return nil
	})
	r := newRig(t)
	r.config.JournalDir = "/elsewhere"
	r.on(d).start(still)
	r.setLedger(1, open, r.id)
	r.add(synced, makeEntry(1, 0, 10))
	id, last := r.id, d.Crash(nil)
	require.NoError(t, r.Close())

	for _, after := range append(outages, last) {
		r.on(after).start(still)
		require.True(t, r.read(1, 1, 1).GetRestAbsent())
		if after == last {
			require.Equal(t, id, r.id)
			require.Len(t, r.readAll(1), 1)
		}
		require.NoError(t, r.Close())
	}
}
