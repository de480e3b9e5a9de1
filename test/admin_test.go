package test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

func TestTopicsAndTheirJSON(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	cli := server.CLI()
	require.Contains(t, server.Stdout(), server.HTTPAddr)
	require.Contains(t, server.Stdout(), "produce demo --server "+server.Addr)
	require.Equal(t, "[]\n", cli.OK("topic", "list", "-o", "json"))
	require.Equal(t, "[]\n", cli.OK("offload", "status", "-o", "json"))

	cli.OK("topic", "create", "persistent://public/default/t", "--partitions", "2")
	requireFailure(t, cli.Run("topic", "create", "t"), 1, "exists")
	requireFailure(t, cli.Run("topic", "create", "no/such/t"), 1, "no/such")
	require.Equal(t, "[]\n", cli.OK("topic", "ledgers", "t", "-o", "json"))
	require.Empty(t, cli.OK("read", "t"))
	require.Regexp(t, `public/default/t +2\n`, cli.OK("topic", "list", "public/default"))

	cli.Feed("a\n").OK("produce", "public/default/t")
	type fields = map[string]json.RawMessage
	got := rig.Object[fields](cli, "topic", "stats", "t")
	require.JSONEq(t, "1", string(got["messages"]))
	require.JSONEq(t, "{}", string(got["subscriptions"]))
	require.JSONEq(t, `{"cache": 0, "bookie": 0, "store": 0}`, string(got["reads"]))
	for i, p := range statsOf(cli, "t").Partitions {
		require.Equal(t, i, p.Partition)
		require.Equal(t, server.Addr, p.Owner)
	}
	open := rig.Object[[]fields](cli, "topic", "ledgers", "t")[0]
	for name, want := range map[string]string{"state": `"open"`, "entries": "1", "messages": "1", "store": "null"} {
		require.JSONEq(t, want, string(open[name]), name)
	}

	require.Regexp(t, `Messages +1\n`, cli.OK("topic", "stats", "t"))
	require.Regexp(t, `open +1 +1 `, cli.OK("topic", "ledgers", "t"))
	require.Contains(t, cli.OK("cluster", "status"), server.Addr)
	require.Contains(t, cli.OK("bookie", "list"), "writable")
	require.Contains(t, cli.OK("store", "list"), "file://")
	require.Contains(t, cli.OK("offload", "run", "t"), "public/default/t")
	rig.Await(t, "the offload", func() bool { return ledgersOf(cli, "t")[0].Store != nil })
}

func TestTheNarrowestPolicyWins(t *testing.T) {
	t.Parallel()
	cli := rig.Standalone(t).CLI()
	type setting struct{ Text, From string }
	get := func(args ...string) map[string]setting { return rig.Object[map[string]setting](cli, args...) }
	entries := func() setting { return get("policy", "get", "t")["roll_entries"] }
	cli.OK("topic", "create", "t")

	require.Equal(t, setting{"50000", "default"}, entries())
	require.Equal(t, "1/1/1", get("policy", "get", "t")["quorum"].Text)
	cli.OK("policy", "set", "t", "--roll-entries", "3", "--roll-age", "7d")
	cli.OK("policy", "set", "public/default", "--roll-entries", "2")
	cli.OK("policy", "set", "--default", "--roll-entries", "unlimited")
	cli.OK("offload", "policy", "set", "t", "--keep-local", "1d", "--rate", "1.5MB")
	require.Equal(t, setting{"3", "topic"}, entries())

	cli.OK("policy", "unset", "t", "--roll-entries")
	require.Equal(t, setting{"2", "namespace"}, entries())
	require.Equal(t, map[string]setting{"roll_age_millis": {"7d", "topic"}}, get("policy", "get", "t", "--roll-age"))
	cli.OK("policy", "unset", "public/default")
	cli.OK("policy", "unset", "t")
	require.Equal(t, setting{"unlimited", "cluster"}, entries())
	require.Regexp(t, `keep-local +1d +topic\nrate +1500kB +topic\n`, cli.OK("offload", "policy", "get", "t"))
	require.Equal(t, setting{"4h", "default"}, get("offload", "policy", "unset", "t")["keep_local_millis"])

	missingStore := cli.Run("offload", "policy", "set", "t", "--store", "nowhere")
	require.NotZero(t, missingStore.Code)
	require.Contains(t, missingStore.Stderr, "nowhere")

	cli.OK("policy", "set", "--default", "--auto-create", "off")
	requireFailure(t, cli.Feed("a\n").Run("produce", "new"), 1, "topic create")
	cli.Feed("a\n").OK("produce", "t")
}
