//go:build integration

package objstore

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/colinmarc/hdfs/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/hdfstest"
)

func TestIntegrationHDFS(t *testing.T) {
	useHadoopConf(t)
	cluster := hdfstest.Start(t)
	nameNodes := strings.Join(cluster.NameNodes[:], ",")
	url := func(nameNodes, dir, user string) string { return "hdfs://" + nameNodes + dir + "?user=" + user }
	admin, err := hdfs.NewClient(hdfs.ClientOptions{Addresses: cluster.NameNodes[:], User: hdfstest.Superuser})
	require.NoError(t, err)
	defer admin.Close()
	require.NoError(t, errors.Join(admin.Mkdir("/varve", 0o755), admin.Chown("/varve", "varve", "varve")))
	s := open(t, url(nameNodes, "/varve/store", "varve"))

	t.Run("Conforms", func(t *testing.T) { conform(t, hdfsDriver(s, admin, "/varve/store")) })
	t.Run("UploadMemory", func(t *testing.T) { requireWithinUploadMemory(t, s, func(err error) { require.NoError(t, err) }) })
	t.Run("ParallelRanges", func(t *testing.T) { parallelRanges(t, s) })
	t.Run("MissingRoot", func(t *testing.T) {
		requireNoRoot(t, openAsItIs(t, url(nameNodes, "/varve/other", "varve")), "there is no such directory")
	})
	t.Run("ErasureCoded", func(t *testing.T) {
		requireNoRoot(t, open(t, url(nameNodes, hdfstest.ErasureCoded+"/store", hdfstest.Superuser)), "hdfs ec -setPolicy -replicate")
	})
	t.Run("Permission", func(t *testing.T) {
		const remedy = "give the HDFS user guest read, write and execute permission"
		require.ErrorContains(t, PrepareStore(t.Context(), openAsItIs(t, url(nameNodes, "/varve/new", "guest"))), remedy)
		requireNoRoot(t, openAsItIs(t, url(nameNodes, "/varve/store", "guest")), remedy)
	})
	t.Run("FirstNameNodeIsDead", func(t *testing.T) {
		dead := deafNameNode(t, func(conn net.Conn) { _, _ = conn.Read(make([]byte, 1)) })
		require.NoError(t, CheckStore(t.Context(), open(t, url(dead+","+nameNodes, "/varve/store", "varve")), "c1"))
	})
	t.Run("NameService", func(t *testing.T) {
		useNameService(t, cluster.NameNodes[0], cluster.NameNodes[1])
		require.NoError(t, CheckStore(t.Context(), open(t, url("prod", "/varve/store", "varve")), "c1"))
	})
	t.Run("FailOver", func(t *testing.T) {
		put(t, s, "failover/before", []byte("x"))
		// The way back is to a name node that the library has just marked as bad.
		for range 2 {
			cluster.FailOver(t)
			require.Equal(t, "x", string(get(t, s, "failover/before")))
			require.NoError(t, CheckStore(t.Context(), s, "c1"))
		}
	})
	t.Run("FailOverDuringPut", func(t *testing.T) {
		data := incompressible()[:6<<20]
		// The active one goes first: the library shuns a name node for five seconds after it stood by.
		activeFirst := open(t, url(cluster.NameNodes[1]+","+cluster.NameNodes[0], "/varve/store", "varve"))
		require.NoError(t, activeFirst.Put(t.Context(), "failover/during", func(w io.Writer) error {
			_, firstErr := w.Write(data[:1<<20])
			cluster.FailOver(t)
			_, secondErr := w.Write(data[1<<20:])
			return errors.Join(firstErr, secondErr)
		}))
		require.True(t, bytes.Equal(data, get(t, s, "failover/during")))
	})
}

func hdfsDriver(s Store, admin *hdfs.Client, dir string) driver {
	return driver{
		store:   s,
		abandon: func(t *testing.T, name string) { crashDuringPut(t, s, name) },
		unfinished: func(t *testing.T, name string) (n int) {
			files, err := admin.ReadDir(path.Join(dir, path.Dir(name), uploadsDir))
			if !errors.Is(err, fs.ErrNotExist) {
				require.NoError(t, err)
			}
			for _, file := range files {
				if ok, _ := path.Match(path.Base(name)+"."+strings.Repeat("?", 26), file.Name()); ok {
					n++
				}
			}
			return n
		},
	}
}

// parallelRanges reads across the ends of blocks and of checksummed chunks, in pieces smaller than a chunk.
func parallelRanges(t *testing.T, s Store) {
	data := incompressible()[:9<<20+77]
	put(t, s, "parallel/a", data)
	var wg sync.WaitGroup
	for i := range 2 * maxIdleSessions {
		wg.Go(func() {
			offset := []int{4 << 20, 8 << 20, len(data) - 5000}[i%3] - 311*i
			body, err := s.Get(t.Context(), "parallel/a", int64(offset), 5000)
			if !assert.NoError(t, err) {
				return
			}
			defer body.Close()
			var got bytes.Buffer
			_, err = io.CopyBuffer(struct{ io.Writer }{&got}, body, make([]byte, 100))
			assert.NoError(t, err)
			assert.True(t, bytes.Equal(data[offset:][:5000], got.Bytes()), offset)
		})
	}
	wg.Wait()
}
