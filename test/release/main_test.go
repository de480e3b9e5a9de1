// Package release checks the two promises of a release: programs keep working, and stored data keeps opening.
package release

import (
	"archive/zip"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/test/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// A sample is a zip file in testdata. It has the data folder of a standalone that was killed, with its bucket in store/, and this.
const contentsFile = "contents.json"

// contents is what was acknowledged to the writer of a sample.
type contents struct {
	Topics map[string]topic
}

type topic struct {
	Messages []message
	// Offloaded says that the bucket has all of it, with its cursors.
	Offloaded bool
	// Unacknowledged has each subscription's backlog.
	Unacknowledged map[string][]client.MessageID
}

type message struct {
	ID              client.MessageID
	Time, EventTime time.Time
	Key, Value      string
	Properties      map[string]string
}

func messageOf(m client.StoredMessage) message {
	return message{ID: m.ID, Time: m.Time.UTC(), EventTime: m.EventTime.UTC(), Key: m.Key, Value: string(m.Value), Properties: m.Properties}
}

// unpack puts a sample in a folder.
func unpack(t *testing.T, sample, dir string) (c contents) {
	t.Helper()
	archive, err := zip.OpenReader(sample)
	require.NoError(t, err)
	defer archive.Close()
	require.NoError(t, os.CopyFS(dir, archive))
	text, err := os.ReadFile(filepath.Join(dir, contentsFile))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &c))
	return c
}

func connect(t *testing.T, s *rig.Server) *client.Client {
	c, err := client.New(client.Config{Servers: []string{s.Addr}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// read returns a topic's messages in the order of their ids.
func read(t *testing.T, c *client.Client, topic string) (all []message) {
	t.Helper()
	r, err := c.NewReader(t.Context(), topic, client.ReaderConfig{})
	require.NoError(t, err)
	defer r.Close()
	for m, err := range r.Messages(t.Context()) {
		require.NoError(t, err)
		all = append(all, messageOf(m))
	}
	slices.SortFunc(all, func(a, b message) int { return a.ID.Compare(b.ID) })
	return all
}

// backlog returns what a subscription has to deliver, and acknowledges none of it.
func backlog(t *testing.T, s *rig.Server, topic, subscription string) (ids []client.MessageID) {
	t.Helper()
	type stats struct {
		Subscriptions map[string]struct{ Backlog int }
	}
	consumer, err := connect(t, s).NewConsumer(t.Context(), topic, client.ConsumerConfig{Subscription: subscription})
	require.NoError(t, err)
	for range rig.Object[stats](s.CLI(), "topic", "stats", topic).Subscriptions[subscription].Backlog {
		d, err := consumer.Next(t.Context())
		require.NoError(t, err)
		ids = append(ids, d.ID)
	}
	require.NoError(t, consumer.Close(t.Context()))
	slices.SortFunc(ids, client.MessageID.Compare)
	return ids
}

func bucketOf(dir string) string { return "file://" + filepath.Join(dir, "store") }

// files returns the paths that match a pattern in a folder. There must be some.
func files(t *testing.T, dir, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	return paths
}
