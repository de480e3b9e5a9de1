package storage

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

// folder returns one of a bookie's folders: entries, index or journal.
func (b *bookie) folder(name string) string { return filepath.Join(b.Data, "bookie", name) }

// eachFile visits the files under dir, less those that a running server removes meanwhile.
func eachFile(t testing.TB, dir string, visit func(path string, content []byte)) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			if content, err = os.ReadFile(path); err == nil {
				visit(path, content)
			}
		}
		if path != dir && errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
}

func sizeOf(t testing.TB, dir string) (size int) {
	t.Helper()
	eachFile(t, dir, func(_ string, content []byte) { size += len(content) })
	return size
}

func checksums(t testing.TB, dirs ...string) map[string][sha256.Size]byte {
	t.Helper()
	sums := map[string][sha256.Size]byte{}
	for _, dir := range dirs {
		eachFile(t, dir, func(path string, content []byte) { sums[path] = sha256.Sum256(content) })
	}
	return sums
}

// place is where a value is in a file. The zero place is nowhere.
type place struct {
	path   string
	offset int
}

func find(t testing.TB, dir string, value []byte) (p place) {
	t.Helper()
	eachFile(t, dir, func(path string, content []byte) {
		if at := bytes.Index(content, value); at >= 0 {
			p = place{path, at}
		}
	})
	return p
}

// overwrite puts garbage into the file, from skip bytes past the place on.
func (p place) overwrite(t testing.TB, skip, length int) {
	t.Helper()
	f, err := os.OpenFile(p.path, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = f.WriteAt(bytes.Repeat([]byte{0xa5}, length), int64(p.offset+skip))
	require.NoError(t, errors.Join(err, f.Close()))
}

// stopAndDamageEntryLog stops a bookie once a value is in an entry log, and spoils it there.
func (b *bookie) stopAndDamageEntryLog(t testing.TB, value []byte) {
	t.Helper()
	rig.Await(t, "a checkpoint", func() bool { return find(t, b.folder("entries"), value) != place{} })
	b.Stop()
	find(t, b.folder("entries"), value).overwrite(t, 0, 8)
}

// killBeforeCheckpoint writes a few messages, and kills the bookie while they are in its journal alone.
// It returns where the first and the last of them are.
func (b *bookie) killBeforeCheckpoint(t *topic) (first, last place, lastSize int) {
	tb := t.c.t
	tb.Helper()
	for range 10 {
		const n = 5
		firstValue, lastValue := t.value(t.numbered), t.value(t.numbered+n-1)
		t.write(n)
		t.roll() // which waits for all three copies
		b.Kill()
		first, last = find(tb, b.folder("journal"), firstValue), find(tb, b.folder("journal"), lastValue)
		if first != (place{}) && last != (place{}) && find(tb, b.folder("entries"), firstValue) == (place{}) {
			return first, last, len(lastValue)
		}
		b.Start()
		t.c.awaitFullReplication()
	}
	tb.Fatal("a checkpoint came first every time")
	return
}
