package release

import (
	"archive/zip"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/test/internal/rig"
)

var record = flag.String("record", "", "write a new sample of this `name` to testdata")

// The topics of a sample, each of which is there for one form of storage.
const (
	folded = "acme/shop/folded"      // segments under a manifest
	packed = "acme/shop/packed"      // two partitions in segments with compressed blocks, and also on the bookie
	large  = "public/default/large"  // in journal files that have become entry logs
	small  = "public/default/small"  // in a sorted entry log
	recent = "public/default/recent" // only in the journal, in a ledger that is open
)

// recordSample writes one with this version.
func recordSample(t *testing.T, path string) {
	s := rig.Standalone(t, "--memory", "128MiB", "--cluster", "sample")
	r := recorder{T: t, server: s, client: connect(t, s), contents: contents{Topics: map[string]topic{}}}
	for line := range strings.Lines(`offload policy set --default --after-age unlimited --keep-local unlimited
		tenant create acme --admin alice
		namespace create acme/shop
		grant acme/shop bob consume
		policy set acme/shop --backlog-quota 1GiB
		topic create acme/shop/folded
		policy set acme/shop/folded --roll-entries 1
		offload policy set acme/shop/folded --keep-local 0s
		topic create acme/shop/packed --partitions 2`) {
		s.CLI().OK(strings.Fields(line)...)
	}
	r.produce(folded, client.ProducerConfig{}, 40, 1, 1)
	for _, compression := range []client.Compression{client.NoCompression, client.LZ4, client.Zstd} {
		r.produce(packed, client.ProducerConfig{Compression: compression}, 2, 50, 10)
	}
	r.produce(large, client.ProducerConfig{}, 100, 1, 4000)
	for _, name := range []string{folded, packed} {
		r.offload(name)
	}
	r.awaitBucket()
	r.produce(small, client.ProducerConfig{}, 20, 5, 1)
	r.consume(small)
	s.Stop()
	s.Start()
	r.produce(recent, client.ProducerConfig{}, 5, 3, 1)
	r.consume(recent)
	s.Kill()
	r.pack(path)
}

type recorder struct {
	*testing.T
	contents
	server *rig.Server
	client *client.Client
}

// produce sends batches of messages of so many lines.
func (r *recorder) produce(name string, cfg client.ProducerConfig, batches, messages, lines int) {
	p, err := r.client.NewProducer(r.Context(), name, cfg)
	require.NoError(r, err)
	for i := range batches * messages {
		m := client.Message{Value: []byte(strings.Repeat(fmt.Sprintf("message %d of %s\n", i, name), lines))}
		if i%3 > 0 {
			m.Key, m.Properties, m.EventTime = fmt.Sprint("key-", i), map[string]string{"n": fmt.Sprint(i)}, time.UnixMilli(1e12+int64(i))
		}
		require.NoError(r, p.SendAsync(r.Context(), m, nil))
		if (i+1)%messages == 0 {
			require.NoError(r, p.Flush(r.Context()))
		}
	}
	require.NoError(r, p.Close(r.Context()))
	all := read(r.T, r.client, name)
	require.Len(r, all, len(r.Topics[name].Messages)+batches*messages)
	r.Topics[name] = topic{Messages: all}
}

// consume leaves a subscription with holes.
func (r *recorder) consume(name string) {
	t := r.Topics[name]
	consumer, err := r.client.NewConsumer(r.Context(), name, client.ConsumerConfig{Subscription: "holes"})
	require.NoError(r, err)
	acknowledged := map[client.MessageID]bool{}
	for i := range t.Messages {
		d, err := consumer.Next(r.Context())
		require.NoError(r, err)
		if acknowledged[d.ID] = i < 4 || i%2 == 1; acknowledged[d.ID] {
			require.NoError(r, consumer.Ack(d))
		}
	}
	require.NoError(r, consumer.Close(r.Context()))
	t.Unacknowledged = map[string][]client.MessageID{}
	for _, m := range t.Messages {
		if !acknowledged[m.ID] {
			t.Unacknowledged["holes"] = append(t.Unacknowledged["holes"], m.ID)
		}
	}
	r.Topics[name] = t
}

func (r *recorder) offload(name string) {
	r.consume(name)
	r.server.CLI().OK("offload", "run", name, "--wait")
	t := r.Topics[name]
	t.Offloaded = true
	r.Topics[name] = t
}

// awaitBucket waits for a manifest, and for a catalog with the cursors.
func (r *recorder) awaitBucket() {
	rig.Await(r, "the bucket to be complete", func() bool {
		trial := rig.Standalone(r)
		defer trial.Kill()
		trial.CLI().OK("offload", "restore", bucketOf(r.server.Data))
		manifests, _ := filepath.Glob(filepath.Join(r.server.Data, manifestFiles))
		return len(manifests) > 0 &&
			reflect.DeepEqual(r.Topics[folded].Unacknowledged["holes"], backlog(r.T, trial, folded, "holes")) &&
			reflect.DeepEqual(r.Topics[packed].Unacknowledged["holes"], backlog(r.T, trial, packed, "holes"))
	})
}

func (r *recorder) pack(path string) {
	dir := r.server.Data
	for _, pattern := range []string{"bookie/*.ballast", "meta/member/wal/*.tmp"} { // they only hold room
		for _, empty := range files(r.T, dir, pattern) {
			require.NoError(r, os.Remove(empty))
		}
	}
	text, err := json.Marshal(r.contents)
	require.NoError(r, err)
	require.NoError(r, os.WriteFile(filepath.Join(dir, contentsFile), text, 0o600))
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	require.NoError(r, err, "a sample is never written again")
	archive := zip.NewWriter(out)
	require.NoError(r, archive.AddFS(os.DirFS(dir)))
	require.NoError(r, archive.Close())
	require.NoError(r, out.Close())
}
