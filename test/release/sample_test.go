package release

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/offload"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

const firstSample = "testdata/format-1.zip"

func TestSamples(t *testing.T) {
	t.Parallel()
	if *record != "" {
		recordSample(t, filepath.Join("testdata", *record+".zip"))
	}
	for _, sample := range files(t, "testdata", "*.zip") {
		for name, check := range map[string]func(*testing.T, string){"data folder": checkFolder, "bucket": checkBucket} {
			t.Run(filepath.Base(sample)+"/"+name, func(t *testing.T) {
				t.Parallel()
				check(t, sample)
			})
		}
	}
}

func checkFolder(t *testing.T, sample string) {
	s := rig.NewStandalone(t, "--cluster", "sample")
	want := unpack(t, sample, s.Data)
	s.Start()
	requireWhole(t, s, want)
	s.CLI().OK("offload", "verify", "acme/shop")
	// A bookie that cannot read its index makes a new one, and would pass.
	require.NotRegexp(t, `level=ERROR|damaged|lost`, s.Stderr())

	s.CLI().Feed("more\n").OK("produce", recent)
	s.Crash()
	require.Len(t, read(t, connect(t, s), recent), len(want.Topics[recent].Messages)+1)
}

// checkBucket has nothing but the bucket.
func checkBucket(t *testing.T, sample string) {
	dir := t.TempDir()
	all, want := unpack(t, sample, dir), contents{Topics: map[string]topic{}}
	for _, lost := range []string{"meta", "bookie"} {
		require.NoError(t, os.RemoveAll(filepath.Join(dir, lost)))
	}
	history, err := offload.OpenHistory(t.Context(), bucketOf(dir), offload.HistoryConfig{})
	require.NoError(t, err)
	defer history.Close()
	for name, topic := range all.Topics {
		if topic.Offloaded {
			want.Topics[name] = topic
			require.Equal(t, topic.Messages, readHistory(t, history, name), name)
		}
	}
	s := rig.Standalone(t)
	s.CLI().OK("offload", "restore", bucketOf(dir), "--take-over")
	requireWhole(t, s, want)
}

func readHistory(t *testing.T, history *offload.History, name string) (all []message) {
	topic, err := history.Topic(t.Context(), name)
	require.NoError(t, err)
	for partition := range topic.Partitions {
		for m, err := range history.Read(t.Context(), name, partition, offload.Range{}) {
			require.NoError(t, err)
			all = append(all, message{client.MessageID(m.ID), m.Time.UTC(), m.EventTime.UTC(), m.Key, string(m.Value), m.Properties})
		}
	}
	slices.SortFunc(all, func(a, b message) int { return a.ID.Compare(b.ID) })
	return all
}

func requireWhole(t *testing.T, s *rig.Server, want contents) {
	t.Helper()
	require.NotEmpty(t, want.Topics)
	c := connect(t, s)
	for name, topic := range want.Topics {
		require.Equal(t, topic.Messages, read(t, c, name), name)
		for subscription, ids := range topic.Unacknowledged {
			require.Equal(t, ids, backlog(t, s, name, subscription), "subscription %s of %s", subscription, name)
		}
	}
	policy, err := c.Admin().GetPolicy(t.Context(), &varvev1.GetPolicyRequest{Scope: &varvev1.Scope{Scope: &varvev1.Scope_Topic{Topic: folded}}})
	require.NoError(t, err)
	require.EqualValues(t, 1, policy.GetEffective().GetRollEntries())
	require.EqualValues(t, 1<<30, policy.GetEffective().GetBacklogQuotaBytes())
	require.Regexp(t, `acme +alice`, s.CLI().OK("tenant", "list"))
	require.Regexp(t, `bob +consume`, s.CLI().OK("grants", "acme/shop"))
}
