package ledger

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/ledger/quorum"
)

func TestChoosePrefersAnUnusedRackToFreeSpace(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2)).Float64
	candidates := []candidate{{id: "a2", rack: "a", free: 1 << 40}, {id: "c1", rack: "c", free: 1}, {id: "b2", rack: "b", free: 1 << 40}}
	for range 100 {
		require.Equal(t, "c1", choose(candidates, []string{"a", "b", ""}, 2, random))
		// The seat's own former rack is free again.
		require.Equal(t, "a2", choose(candidates, []string{"a", "b", "c"}, 0, random))
		// All racks are in use once, and b is not next door.
		require.Equal(t, "b2", choose(candidates, []string{"a", "b", "c", ""}, 3, random))
	}
	require.Equal(t, quorum.Vacant, choose(nil, []string{"a"}, 0, random))
}

func TestChooseWeighsByFreeSpace(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2)).Float64
	candidates := []candidate{{id: "small", free: 100}, {id: "large", free: 700}, {id: "medium", free: 200}}
	chosen := map[string]int{}
	for range 10_000 {
		chosen[choose(candidates, make([]string, 3), 0, random)]++
	}
	require.InDeltaMapValues(t, map[string]int{"small": 1000, "large": 7000, "medium": 2000}, chosen, 150)
}
