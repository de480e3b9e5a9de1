package release

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/promise"
	"github.com/varve/varve/test/internal/rig"
)

func TestPromisedJSON(t *testing.T) {
	t.Parallel()
	s := rig.NewStandalone(t)
	unpack(t, firstSample, s.Data)
	s.Start()
	s.CLI().OK("offload", "run", packed, "--wait") // for a catalog, whose time is null until then
	var lines []string
	for _, command := range []string{
		"version", "read " + packed, "topic list", "topic stats " + packed, "topic ledgers " + packed, "subscription list " + packed,
		"policy get " + folded, "offload policy get " + folded, "offload status " + packed, "offload verify " + packed,
		"store list", "bookie list", "cluster status", "tenant list", "namespace list acme", "grants acme/shop",
	} {
		for _, value := range rig.JSON[json.RawMessage](s.CLI(), strings.Fields(command)...) {
			lines = append(lines, fieldLines(t, command+": ", value)...)
		}
	}
	promise.Keep(t, "../../api/json.txt", lines)
}

// fieldLines returns the path and the kind of each plain value within a value.
func fieldLines(t *testing.T, path string, value json.RawMessage) (lines []string) {
	switch bytes.TrimSpace(value)[0] {
	case '{':
		var fields map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(value, &fields))
		for name, field := range fields {
			lines = append(lines, fieldLines(t, path+"."+name, field)...)
		}
		return lines
	case '[':
		var items []json.RawMessage
		require.NoError(t, json.Unmarshal(value, &items))
		for _, item := range items {
			lines = append(lines, fieldLines(t, path+"[]", item)...)
		}
		return append(lines, path+" list")
	case '"':
		return []string{path + " string"}
	case 't', 'f':
		return []string{path + " boolean"}
	case 'n':
		return []string{path + " null"}
	}
	return []string{path + " number"}
}
