package report

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFindBookie(t *testing.T) {
	c := Cluster{Bookies: []Bookie{
		{ID: "ab01", Address: "one:3181", State: "down"},
		{ID: "ab02", Address: "one:3181", State: "writable"},
		{ID: "cd03", Address: "two:3181", State: "writable"},
	}}
	for name, id := range map[string]string{"ab01": "ab01", "c": "cd03", "two:3181": "cd03"} {
		found, err := c.FindBookie(name)
		require.NoError(t, err)
		require.Equal(t, id, found.ID)
	}
	const both = "ab01 (down), ab02 (writable)"
	for name, phrase := range map[string]string{"ab": both, "one:3181": both, "two": "bookie list", "03": "bookie list"} {
		_, err := c.FindBookie(name)
		require.ErrorContains(t, err, phrase)
	}
}
