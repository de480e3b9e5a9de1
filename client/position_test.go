package client_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varve/varve/client"
)

func TestParsePosition(t *testing.T) {
	for text, want := range map[string]client.Position{
		"earliest":                    client.Earliest(),
		"latest":                      client.Latest(),
		"1:2:3:4":                     client.AtID(client.MessageID{Partition: 1, Ledger: 2, Entry: 3, Index: 4}),
		"2030-01-31":                  client.AtTime(time.Date(2030, 1, 31, 0, 0, 0, 0, time.UTC)),
		"2030-01-31T12:00:00.5+02:00": client.AtTime(time.Date(2030, 1, 31, 10, 0, 0, 5e8, time.UTC)),
		"0s":                          client.Ago(0),
		"90s":                         client.Ago(90 * time.Second),
		"7d":                          client.Ago(7 * 24 * time.Hour),
		"1.5d":                        client.Ago(36 * time.Hour),
		"1d12h30m":                    client.Ago(36*time.Hour + 30*time.Minute),
	} {
		got, err := client.ParsePosition(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
		again, err := client.ParsePosition(got.String())
		require.NoError(t, err, text)
		require.Equal(t, want, again, text)
	}
	for _, text := range []string{"", "0", "12", "-2h", "d", "1h2d", "1d5", "999999d", "1:2:3", "1:2:3:-4", "4294967296:0:0:0", "2030-13-01", "yesterday"} {
		_, err := client.ParsePosition(text)
		require.ErrorIs(t, err, client.ErrInvalid, text)
		require.ErrorContains(t, err, "write earliest, latest", text)
	}
}

func TestMessageIDRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		small, large := rapid.IntRange(0, math.MaxInt32), rapid.Int64Min(0)
		id := client.MessageID{Partition: small.Draw(t, "p"), Ledger: large.Draw(t, "l"), Entry: large.Draw(t, "e"), Index: small.Draw(t, "i")}
		got, err := client.ParseMessageID(id.String())
		require.NoError(t, err)
		require.Equal(t, id, got)
	})
}

func TestMessageIDOrder(t *testing.T) {
	ids := []client.MessageID{{}, {Index: 9}, {Entry: 9}, {Ledger: 9}, {Partition: 1}}
	for i := 1; i < len(ids); i++ {
		same := ids[i]
		require.Equal(t, []int{-1, 0, 1}, []int{ids[i-1].Compare(ids[i]), same.Compare(ids[i]), ids[i].Compare(ids[i-1])})
	}
}
