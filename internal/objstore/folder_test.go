package objstore

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFolderConforms(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "there yet")
	uploads := func(t *testing.T, name string) []string {
		files, err := filepath.Glob(filepath.Join(dir, filepath.Dir(name), uploadsDir, filepath.Base(name)+"."+strings.Repeat("?", 26)))
		require.NoError(t, err)
		return files
	}
	d := driver{store: open(t, "file://"+strings.ReplaceAll(dir, " ", "%20"))}
	d.unfinished = func(t *testing.T, name string) int { return len(uploads(t, name)) }
	d.abandon = func(t *testing.T, name string) { crashDuringPut(t, d.store, name) }
	require.Empty(t, list(t, d.store, ""))
	require.NoError(t, d.store.Delete(t.Context(), "a"))
	conform(t, d)
}

func TestFolderLeavesNoEmptyFolders(t *testing.T) {
	dir := t.TempDir()
	s := open(t, "file://"+dir)
	put(t, s, "a/b/c", []byte("x"))
	require.NoDirExists(t, filepath.Join(dir, "a", "b", uploadsDir))
	require.NoError(t, s.Delete(t.Context(), "a/b/c"))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, left, 1)
	require.Equal(t, rootMark, left[0].Name())
}

// requireNoRoot checks that no call takes a missing root for an empty store.
func requireNoRoot(t *testing.T, s Store, remedy string) {
	t.Helper()
	_, getErr := s.Get(t.Context(), "c1/a", 0, 1)
	_, sizeErr := s.Size(t.Context(), "c1/a")
	for _, err := range []error{
		getErr, sizeErr, s.Put(t.Context(), "c1/a", content(nil)), s.Delete(t.Context(), "c1/a"), CheckStore(t.Context(), s, "c1"),
		lastError(s.List(t.Context(), "")), lastError(s.Folders(t.Context(), "")),
	} {
		require.ErrorContains(t, err, remedy)
		require.NotErrorIs(t, err, ErrNotFound)
	}
}

func TestFolderTellsAMissingRootFromAnEmptyOne(t *testing.T) {
	dir, away := filepath.Join(t.TempDir(), "mount"), filepath.Join(t.TempDir(), "disk")
	put(t, open(t, "file://"+dir), "c1/a", []byte("x"))
	s := openAsItIs(t, "file://"+dir) // as after a restart

	require.NoError(t, os.Rename(dir, away))
	requireNoRoot(t, s, "is mounted")
	require.NoDirExists(t, dir)

	require.NoError(t, os.MkdirAll(filepath.Join(dir, "lost+found"), 0o700))
	requireNoRoot(t, s, "is mounted")
	require.ErrorContains(t, lastError(s.Uploads(t.Context(), "")), "is mounted")
	require.NoError(t, errors.Join(os.Remove(filepath.Join(dir, "lost+found")), os.Remove(dir)), "nothing was written to the mount point")

	require.NoError(t, os.Rename(away, dir))
	require.Equal(t, "x", string(get(t, s, "c1/a")))
}

func TestFolderCopyWithoutTheMarkIsOnlyRead(t *testing.T) {
	dir := t.TempDir()
	s := open(t, "file://"+dir)
	put(t, s, "c1/a", []byte("x"))
	require.NoError(t, os.Remove(filepath.Join(dir, rootMark)))
	require.Equal(t, []Object{{"c1/a", 1}}, list(t, s, ""))
	require.ErrorContains(t, s.Delete(t.Context(), "c1/a"), "mkdir -p "+filepath.Join(dir, rootMark))
	require.Equal(t, "x", string(get(t, s, "c1/a")))
}

func TestFolderDeleteStopsARunningUpload(t *testing.T) {
	s := open(t, "file://"+t.TempDir())
	require.Error(t, s.Put(t.Context(), "a/b", func(io.Writer) error {
		require.NoError(t, s.Delete(t.Context(), "a/b"))
		return nil
	}))
	require.Empty(t, list(t, s, ""))
}

func TestFolderFollowsNoLinkOutOfItsRoot(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(outside, "a"), []byte("x"), 0o600))
	require.NoError(t, os.Symlink(outside, filepath.Join(dir, "link")))
	s := open(t, "file://"+dir)

	_, err := s.Get(t.Context(), "link/a", 0, 1)
	require.Error(t, err)
	require.Error(t, s.Put(t.Context(), "link/b", content(nil)))
	require.Error(t, s.Delete(t.Context(), "link/a"))
	require.Empty(t, list(t, s, ""))
	left, err := os.ReadDir(outside)
	require.NoError(t, err)
	require.Len(t, left, 1)
}
