package units

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "100": 100, "512MiB": 512 << 20, "1.5GB": 1_500_000_000, "4 KiB": 4096, "2mb": 2_000_000,
	} {
		got, err := ParseSize(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "-1", "1.5", "1,5GB", "MiB", "3 apples", "9EiB", "unlimited"} {
		_, err := ParseSize(text)
		require.ErrorContains(t, err, "such as 512MiB", text)
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "0s": 0, "90s": 90 * time.Second, "7d": 7 * day, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour,
	} {
		got, err := ParseDuration(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "5", "-1s", "d", "1d-1h", "1w", "200000d", "106751d24h"} {
		_, err := ParseDuration(text)
		require.ErrorContains(t, err, "such as 90s", text)
	}
}

func TestLimitsTakeUnlimited(t *testing.T) {
	n, err := ParseLimit("unlimited", ParseSize)
	require.NoError(t, err)
	require.Equal(t, "unlimited", FormatSize(n))
	_, err = ParseLimit("never", ParseDuration)
	require.ErrorContains(t, err, "or unlimited")
}

func TestWhatIsWrittenReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(0, 1<<20).Draw(t, "size") << rapid.IntRange(0, 32).Draw(t, "shift")
		gotSize, err := ParseSize(FormatSize(size))
		require.NoError(t, err)
		require.Equal(t, size, gotSize)

		d := time.Duration(rapid.Int64Range(0, math.MaxInt64/8).Draw(t, "duration"))
		gotDuration, err := ParseDuration(FormatDuration(d))
		require.NoError(t, err)
		require.Equal(t, d, gotDuration)
	})
}
