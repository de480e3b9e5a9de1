package objstore

import (
	"bufio"
	"context"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/colinmarc/hdfs/v2"

	"github.com/varve/varve/internal/nap"
)

const (
	// hdfsPacket is the most that is handed to the library at once, since it copies all that it gets.
	hdfsPacket = 64 << 10
	// replicationTimeout bounds the wait for data nodes to report a file's last block.
	replicationTimeout = time.Minute
)

func (s *hdfsSession) path(name string) string { return path.Join(s.root.dir, name) }

func (s *hdfsSession) Lstat(name string) (fs.FileInfo, error) {
	info, err := s.client.Stat(s.path(name))
	return info, belowFile(err)
}

// belowFile gives the error for a path that leads through a file its usual form.
func belowFile(err error) error {
	if class, message := hdfsException(err); class == "ParentNotDirectoryException" || strings.Contains(message, "is not a directory") {
		return syscall.ENOTDIR
	}
	return err
}

func (s *hdfsSession) MkdirAll(name string, perm fs.FileMode) error {
	return s.client.MkdirAll(s.path(name), perm)
}

func (s *hdfsSession) Rename(from, to string) error { return s.client.Rename(s.path(from), s.path(to)) }

func (s *hdfsSession) Remove(name string) error { return s.client.Remove(s.path(name)) }

// syncDir has nothing to do: a name node syncs its journal before it answers.
func (s *hdfsSession) syncDir(string) error { return nil }

func (s *hdfsSession) open(name string) (treeFile, fs.FileInfo, error) {
	file, err := s.client.Open(s.path(name))
	if err != nil {
		return nil, nil, belowFile(err)
	}
	return &hdfsReader{FileReader: file}, file.Stat(), nil
}

// hdfsReader reads whole packets. It may seek only before its first read.
type hdfsReader struct {
	*hdfs.FileReader
	buffered *bufio.Reader
}

func (r *hdfsReader) Read(p []byte) (int, error) {
	if r.buffered == nil {
		r.buffered = bufio.NewReaderSize(r.FileReader, hdfsPacket)
	}
	return r.buffered.Read(p)
}

func (s *hdfsSession) create(name string) (newFile, error) {
	defaults, err := s.client.ServerDefaults()
	if err != nil {
		return nil, err
	}
	file, err := s.client.CreateFile(s.path(name), defaults.Replication, defaults.BlockSize, fileMode)
	return &hdfsWriter{file: file, blockSize: defaults.BlockSize}, err
}

// hdfsWriter has the data nodes sync each block. Closing a file only hands its blocks to their page caches.
type hdfsWriter struct {
	file            *hdfs.FileWriter
	blockSize, size int64
}

func (w *hdfsWriter) Write(p []byte) (int, error) {
	for done := 0; done < len(p); {
		room := min(hdfsPacket, w.blockSize-w.size%w.blockSize)
		n, err := w.file.Write(p[done:][:min(len(p)-done, int(room))])
		done, w.size = done+n, w.size+int64(n)
		if err == nil && w.size%w.blockSize == 0 {
			err = w.file.Sync()
		}
		if err != nil {
			return done, err
		}
	}
	return len(p), nil
}

func (w *hdfsWriter) finish(ctx context.Context) error {
	if err := w.file.Sync(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, replicationTimeout)
	defer cancel()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := w.file.Close()
		if !hdfs.IsErrReplicating(err) {
			return err
		}
		if nap.For(ctx, pause) != nil {
			return err
		}
	}
}

// drop ends the goroutines of a block that is being written. It is an error only to the library that there is none.
func (w *hdfsWriter) drop() { _ = w.file.Abandon() }
