package release

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
	"github.com/varve/varve/test/internal/rig"
)

const (
	segmentFiles  = "store/*/segments/acme/shop/folded/*/0/*.seg"
	manifestFiles = "store/*/segments/acme/shop/folded/*/0/*.man"
)

var be, le = binary.BigEndian, binary.LittleEndian

func checksum(b []byte) uint32 { return crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)) }

// Each of these makes a file of format 1 one of format 2, with its checksum right.

func raiseText(b []byte) { copy(b[bytes.IndexByte(b, '1'):], "2") }

func raiseJournal(b []byte) {
	le.PutUint32(b[8:], 2)
	le.PutUint32(b, checksum(b[4:32]))
}

func raiseLog(b []byte) {
	if !bytes.HasPrefix(b, []byte("VLOG")) {
		raiseJournal(b)
		return
	}
	be.PutUint32(b[4:], 2)
	be.PutUint32(b[8:], checksum(b[:8]))
}

// raiseEntry takes the first entry of a journal file, if it has one.
func raiseEntry(b []byte) {
	if e := b[56:][:le.Uint32(b[36:])]; len(e) > 0 {
		e[4] = 2
		be.PutUint32(e, checksum(e[4:]))
	}
}

func raiseSegment(b []byte) {
	trailer := b[len(b)-28:]
	be.PutUint32(trailer[12:], 2)
	be.PutUint32(trailer[16:], checksum(trailer[:16]))
}

func raiseManifest(b []byte) {
	be.PutUint32(b[8:], 2)
	be.PutUint32(b[len(b)-4:], checksum(b[:len(b)-4]))
}

// change edits the files that match a pattern, until undo is called.
func change(t *testing.T, dir, pattern string, edit func([]byte)) (undo func()) {
	old := map[string][]byte{}
	for _, path := range files(t, dir, pattern) {
		b, err := os.ReadFile(path)
		require.NoError(t, err)
		old[path] = slices.Clone(b)
		edit(b)
		require.NoError(t, os.WriteFile(path, b, 0o600))
	}
	return func() {
		for path, b := range old {
			require.NoError(t, os.WriteFile(path, b, 0o600))
		}
	}
}

// state describes each file under a folder.
func state(t *testing.T, dir string) (all []string) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		b, err := os.ReadFile(path)
		all = append(all, fmt.Sprint(path, " ", len(b), " ", checksum(b)))
		return err
	}))
	return all
}

func requireRefusal(t *testing.T, result rig.Result, what string) {
	t.Helper()
	require.Equal(t, 1, result.Code, "%s: %s", what, result.Stderr)
	require.Contains(t, result.Stderr, "written by a newer Varve", what)
}

func TestANewerBookieIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	s := rig.NewStandalone(t)
	want, bookie := unpack(t, firstSample, s.Data), filepath.Join(s.Data, "bookie")
	refused := func(what string) {
		before := state(t, bookie)
		requireRefusal(t, s.Launch().Wait(), what)
		require.Equal(t, before, state(t, bookie), what)
	}
	for pattern, raise := range map[string]func([]byte){
		"FORMAT": raiseText, "bookie/identity": raiseText, "bookie/journal/*.journal": raiseJournal, "bookie/entries/*.log": raiseLog,
	} {
		undo := change(t, s.Data, pattern, raise)
		refused(pattern)
		undo()
	}
	mark := filepath.Join(bookie, "index", "varve-index-")
	require.NoError(t, os.Rename(mark+"1", mark+"2"))
	refused("the index")
	require.NoError(t, os.Rename(mark+"2", mark+"1"))

	// An entry is met only once the index is open, which that changes.
	undo := change(t, s.Data, "bookie/journal/*.journal", raiseEntry)
	before := state(t, filepath.Join(bookie, "journal"))
	requireRefusal(t, s.Launch().Wait(), "an entry")
	require.Equal(t, before, state(t, filepath.Join(bookie, "journal")))
	undo()

	s.Start()
	requireWhole(t, s, want)
}

func TestANewerBucketIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	s := rig.NewStandalone(t)
	unpack(t, firstSample, s.Data)
	store := filepath.Join(s.Data, "store")
	for pattern, raise := range map[string]func([]byte){segmentFiles: raiseSegment, manifestFiles: raiseManifest, "store/*/catalog/*.cat": rig.RaiseCatalog} {
		undo := change(t, s.Data, pattern, raise)
		before := state(t, store)
		result := rig.Start(t, rig.Command{Args: []string{"offload", "cat", bucketOf(s.Data), folded}}).Wait()
		requireRefusal(t, result, pattern)
		require.NotContains(t, result.Stderr, "damaged")
		require.Equal(t, before, state(t, store))
		undo()
	}

	// The bookie has these ledgers too, so a repair could replace them.
	const packedFiles = "store/*/segments/acme/shop/packed/*/*/*.seg"
	change(t, s.Data, packedFiles, raiseSegment)
	segments := filepath.Dir(filepath.Dir(filepath.Dir(files(t, s.Data, packedFiles)[0])))
	before := state(t, segments)
	s.Start()
	requireRefusal(t, s.CLI().Run("offload", "verify", packed, "--repair"), "a repair")
	require.Equal(t, before, state(t, segments))
}

func TestNewerRecordsAreRefusedUntouched(t *testing.T) {
	t.Parallel()
	meta := rig.NewServer(t, []string{"meta"})
	want := unpack(t, firstSample, meta.Data)
	meta.Start()
	records, err := etcd.Dial([]string{meta.MetaAddr})
	require.NoError(t, err)
	defer records.Close()
	s := rig.NewStandalone(t, "--meta", meta.MetaAddr)
	unpack(t, firstSample, s.Data)
	commit := func(txn etcd.Txn) {
		_, err := records.Commit(t.Context(), txn)
		require.NoError(t, err)
	}
	scan := func(prefixes ...string) (all []etcd.Record) {
		for _, prefix := range prefixes {
			for r, err := range records.Scan(t.Context(), prefix, "") {
				require.NoError(t, err)
				r.AsOf = 0
				all = append(all, r)
			}
		}
		return all
	}
	var topic wire.TopicRecord
	_, err = records.Get(t.Context(), wire.TopicPrefix+recent, &topic)
	require.NoError(t, err)
	var cursors wire.StateRecord
	cursorKey := wire.PartitionKey(wire.StatePrefix, topic.GetUid(), 0)
	_, err = records.Get(t.Context(), cursorKey, &cursors)
	require.NoError(t, err)

	cursors.Format++
	commit(etcd.Txn{}.Put(cursorKey, &cursors))
	ledger := want.Topics[recent].Messages[0].ID.Ledger
	keys := []string{cursorKey, wire.LedgerKey(cursors.GetLedger()), wire.LedgerKey(ledger), wire.SpanKey(topic.GetUid(), 0, ledger)}
	before := scan(keys...)
	require.Len(t, before, len(keys))
	s.Start()
	for _, args := range [][]string{{"read", recent}, {"topic", "recover", recent, "--accept-loss"}} {
		result, _ := s.CLI().GivenUp(2*time.Second, []string{"written by a newer Varve"}, args...)
		requireRefusal(t, result, "a cursor ledger, for "+args[0])
	}
	require.Equal(t, before, scan(keys...))
	s.Stop()
	cursors.Format--
	commit(etcd.Txn{}.Put(cursorKey, &cursors))
	s.Start()
	requireWhole(t, s, want)

	var cluster wire.ClusterRecord
	_, err = records.Get(t.Context(), wire.ClusterKey, &cluster)
	require.NoError(t, err)
	cluster.Format++
	s.CLI().Feed("into a new ledger\n").OK("produce", recent)
	open := read(t, connect(t, s), recent)[len(want.Topics[recent].Messages)].ID.Ledger
	keys = []string{wire.LedgerKey(open), wire.SpanKey(topic.GetUid(), 0, open)}
	before = scan(keys...)
	require.Len(t, before, len(keys))
	commit(etcd.Txn{}.Put(wire.ClusterKey, &cluster))
	requireRefusal(t, s.Wait(), "etcd, while running")
	meta.Crash()
	require.Equal(t, before, scan(keys...), "stopping must not close the ledger")
	requireRefusal(t, s.Launch().Wait(), "etcd, at the start")
}
