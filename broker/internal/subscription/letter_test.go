package subscription

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/batch"
)

func TestEveryAttemptCutsALetterAlike(t *testing.T) {
	const limit = 4096
	m := batch.Message{Value: bytes.Repeat([]byte("value"), limit), Properties: map[string]string{}}
	for _, key := range []string{"a", "b", "c", "d", "e", "f", "g", "h"} {
		m.Properties[key] = strings.Repeat(key, limit/4)
	}
	cut := func(deliveries string) (parts []string) {
		for letter := range lettersOf(m, nil, limit, map[string]string{"varve.id": "0:1:2:0", "varve.deliveries": deliveries}) {
			part := batch.Message{Value: letter.GetValue(), Properties: letter.GetProperties()}
			require.NoError(t, part.CheckWithin(limit))
			parts = append(parts, string(part.Value))
		}
		return parts
	}
	first := cut("3")
	require.Greater(t, len(first), 7)
	for _, deliveries := range []string{"3", "10", "2147483647"} {
		require.True(t, slices.Equal(first, cut(deliveries)), deliveries)
	}
}
