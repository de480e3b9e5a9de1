package bench

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
)

func TestVerifier(t *testing.T) {
	type seen struct {
		partition        int
		stream, sequence uint64
	}
	for name, c := range map[string]struct {
		messages []seen
		fault    string
	}{
		"interleaved":           {[]seen{{1, 1, 2}, {0, 1, 0}, {0, 2, 0}, {0, 1, 1}, {1, 1, 3}}, ""},
		"repeated":              {[]seen{{0, 1, 0}, {0, 2, 0}, {0, 1, 0}}, "repeated or out of order"},
		"swapped":               {[]seen{{0, 1, 1}, {0, 1, 0}}, "repeated or out of order"},
		"hole":                  {[]seen{{0, 1, 0}, {0, 1, 2}}, "missing"},
		"no start":              {[]seen{{0, 1, 1}}, "missing"},
		"a repeat hides a hole": {[]seen{{0, 1, 0}, {1, 1, 0}, {0, 1, 2}}, "missing"},
	} {
		t.Run(name, func(t *testing.T) {
			verify := func() error {
				v, payload := newVerifier(), make([]byte, 64)
				for _, m := range c.messages {
					load.Label{Stream: m.stream, Sequence: m.sequence}.Fill(payload)
					if err := v.add(client.MessageID{Partition: m.partition}, payload); err != nil {
						return err
					}
				}
				return v.finish()
			}
			if c.fault == "" {
				require.NoError(t, verify())
			} else {
				require.ErrorContains(t, verify(), c.fault)
			}
		})
	}
}
