package rig

import (
	"bytes"
	encoding "encoding/binary" // binary is the program
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

// ContentOf returns the names and bytes of all files under a folder, compressed parts both ways.
func ContentOf(t testing.TB, dir string) string {
	var all strings.Builder
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && !entry.IsDir() {
			content, err = os.ReadFile(path)
		}
		all.WriteString(path + "\n" + string(content) + unpacked(t, content))
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the brokers go on replacing the catalog
		}
		return err
	}))
	return all.String()
}

// unpacked returns what the zstd frames in an object hold, whatever its format.
func unpacked(t testing.TB, object []byte) string {
	var all strings.Builder
	for at := range object {
		if bytes.HasPrefix(object[at:], []byte{0x28, 0xb5, 0x2f, 0xfd}) {
			frame, err := zstd.NewReader(bytes.NewReader(object[at:]), zstd.WithDecoderConcurrency(1))
			require.NoError(t, err)
			_, _ = io.Copy(&all, frame) // it fails at whatever follows the frame
			frame.Close()
		}
	}
	return all.String()
}

// RaiseCatalog makes the bytes of a catalog those of format 2, as far as its header, with the checksum right.
func RaiseCatalog(b []byte) {
	encoding.BigEndian.PutUint32(b[8:], 2)
	end := 16 + encoding.BigEndian.Uint32(b[12:])
	encoding.BigEndian.PutUint32(b[end:], crc32.Checksum(b[:end], crc32.MakeTable(crc32.Castagnoli)))
}
