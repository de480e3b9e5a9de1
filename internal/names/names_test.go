package names

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseTopic(t *testing.T) {
	for in, want := range map[string]string{
		"logs":                      "public/default/logs",
		"persistent://logs":         "public/default/logs",
		"acme/web/a.b_c-d=e:f":      "acme/web/a.b_c-d=e:f",
		"persistent://acme/web/app": "acme/web/app",
	} {
		got, err := ParseTopic(in)
		require.NoError(t, err)
		require.Equal(t, want, got.String())
	}
	for in, want := range map[string]string{
		"":                       "empty part",
		"a/b":                    "tenant/namespace/name",
		"a/b/c/d":                "tenant/namespace/name",
		"non-persistent://a/b/c": "tenant/namespace/name",
		"a//c":                   "empty part",
		"a/../c":                 `".." is reserved`,
		"two words":              `holds ' '`,
		"a%2Fb":                  `holds '%'`,
		"nul\x00":                `holds '\x00'`,
		strings.Repeat("x", 256): "256 bytes",
	} {
		_, err := ParseTopic(in)
		require.ErrorContains(t, err, want, "%q", in)
	}
}

func TestParseNamespace(t *testing.T) {
	got, err := ParseNamespace("public/default")
	require.NoError(t, err)
	require.Equal(t, DefaultNamespace, got)
	for _, in := range []string{"public", "a/b/c", "a/", "./b"} {
		_, err := ParseNamespace(in)
		require.ErrorContains(t, err, "bad namespace", in)
	}
}
