package objstore

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// useHadoopConf gives the process configuration files with these names and values.
func useHadoopConf(t *testing.T, pairs ...string) {
	var properties strings.Builder
	for i := 0; i < len(pairs); i += 2 {
		fmt.Fprintf(&properties, "<property><name>%s</name><value>%s</value></property>", pairs[i], pairs[i+1])
	}
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "hdfs-site.xml"), []byte("<configuration>"+properties.String()+"</configuration>"), 0o600))
	t.Setenv("HADOOP_CONF_DIR", dir)
}

func useNameService(t *testing.T, first, second string) {
	useHadoopConf(t, "fs.defaultFS", "hdfs://prod", "dfs.nameservices", "prod", "dfs.ha.namenodes.prod", "a,b",
		"dfs.namenode.rpc-address.prod.a", first, "dfs.namenode.rpc-address.prod.b", second)
}

// deafNameNode accepts connections, and gives each to serve.
func deafNameNode(t *testing.T, serve func(net.Conn)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestHDFSFindsNameNodesAndUser(t *testing.T) {
	useNameService(t, "nn1:9000", "nn2:9000")
	t.Setenv("HADOOP_USER_NAME", "env")
	for url, want := range map[string]string{
		"hdfs://a:1,b:2/x/y/?user=me": "[a:1 b:2] me /x/y",
		"hdfs://a,[::1]/x":            "[a:8020 [::1]:8020] env /x",
		"hdfs://prod/x":               "[nn1:9000 nn2:9000] env /x",
		"hdfs:///x":                   "[nn1:9000 nn2:9000] env /x",
	} {
		dir := openAsItIs(t, url).(treeStore).fileSystem.(*hdfsDir)
		options, err := dir.options()
		require.NoError(t, err)
		require.Equal(t, want, fmt.Sprintf("%v %s %s", options.Addresses, options.User, dir.dir))
	}
}

func TestHDFSExplainsItsConfiguration(t *testing.T) {
	s := openAsItIs(t, "hdfs:///x")
	useHadoopConf(t)
	require.ErrorContains(t, CheckStore(t.Context(), s, "c1"), "no name node is known")
	useHadoopConf(t, "hadoop.security.authentication", "kerberos")
	require.ErrorContains(t, CheckStore(t.Context(), s, "c1"), "only simple authentication")
	useHadoopConf(t, "<", "")
	require.ErrorContains(t, CheckStore(t.Context(), s, "c1"), "read Hadoop's configuration")
}

func TestHDFSWithoutANameNode(t *testing.T) {
	useHadoopConf(t)
	hangUp := func(net.Conn) {}
	s := openAsItIs(t, "hdfs://"+deafNameNode(t, hangUp)+","+deafNameNode(t, hangUp)+"/x?user=me")
	_, err := s.Size(t.Context(), "a")
	require.ErrorContains(t, err, "no active name node")
	require.NotErrorIs(t, err, ErrNotFound)
	require.NotErrorIs(t, err, io.EOF)
}

func TestHDFSCallEndsWithItsContext(t *testing.T) {
	useHadoopConf(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	address := deafNameNode(t, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		cancel()
		_, _ = io.Copy(io.Discard, conn)
	})
	err := openAsItIs(t, "hdfs://"+address+"/x?user=me").Delete(ctx, "a")
	require.ErrorIs(t, err, context.Canceled)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}
