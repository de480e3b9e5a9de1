package quorum

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// seats reads an ensemble with a letter for each bookie, and _ for a vacant seat.
func seats(letters string) Ensemble {
	e := Ensemble(strings.Split(letters, ""))
	for i, b := range e {
		if b == "_" {
			e[i] = Vacant
		}
	}
	return e
}

func TestCheck(t *testing.T) {
	for _, q := range []Quorum{{1, 1, 1}, {3, 3, 2}, {MaxEnsemble, 2, 1}} {
		assert.NoError(t, q.Check())
	}
	for _, q := range []Quorum{{}, {3, 3, 0}, {3, 2, 3}, {2, 3, 2}, {MaxEnsemble + 1, 3, 2}} {
		assert.ErrorContains(t, q.Check(), "bad quorum "+q.String())
	}
}

func TestWriteSet(t *testing.T) {
	for _, c := range []struct {
		ensemble string
		id       int64
		want     string
	}{
		{"a", 7, "a"},
		{"abc", 0, "abc"},
		{"abc", 1, "bca"},
		{"abc", 2, "ca"},
		{"abc", 3, "ab"},
		{"abcde", 2, "cde"},
		{"abcde", 4, "eab"},
		{"abcde", 1<<62 + 4, "dea"},
		{"a_c", 1, "_ca"},
	} {
		e := seats(c.ensemble)
		set := e.WriteSet(c.id, len(c.want))
		assert.EqualValues(t, seats(c.want), set, "entry %d of %s", c.id, c.ensemble)
		_ = append(set, "x")
		assert.Equal(t, seats(c.ensemble), e, "appending to a write set changed the ensemble")
	}
}

func TestReshape(t *testing.T) {
	for _, c := range []struct {
		name                         string
		quorum                       Quorum
		ensemble, down, spares, want string
		writable                     bool
	}{
		{"all is well", Quorum{3, 3, 2}, "abc", "", "x", "abc", true},
		{"a spare takes the same seat", Quorum{3, 3, 2}, "abc", "b", "x", "axc", true},
		{"a spare that is down is passed over", Quorum{3, 3, 2}, "abc", "bx", "xy", "ayc", true},
		{"one spare for two seats", Quorum{3, 3, 2}, "abc", "ab", "x", "xbc", true},
		{"a dead member stays", Quorum{3, 3, 2}, "abc", "b", "", "abc", true},
		{"two dead members are too many", Quorum{3, 3, 2}, "abc", "bc", "", "abc", false},
		{"all must be alive", Quorum{3, 3, 3}, "abc", "b", "", "abc", false},
		{"narrows to W", Quorum{3, 2, 2}, "abc", "b", "", "ac", true},
		{"never narrows below W", Quorum{3, 2, 2}, "abc", "ab", "", "ac", false},
		{"narrows no more than it must", Quorum{5, 3, 2}, "abcde", "c", "", "abde", true},
		{"narrows and keeps a dead member", Quorum{5, 3, 2}, "abcde", "bcd", "", "abe", true},
		{"replaces and narrows", Quorum{5, 3, 2}, "abcde", "bd", "x", "axce", true},
		{"a new ledger", Quorum{3, 3, 2}, "___", "", "wxyz", "wxy", true},
		{"a new ledger on A bookies", Quorum{5, 3, 2}, "_____", "", "xy", "xy_", true},
		{"a new ledger on too few", Quorum{3, 3, 2}, "___", "", "x", "x__", false},
		{"a vacant seat is filled", Quorum{3, 3, 2}, "ab_", "", "x", "abx", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			before := seats(c.ensemble)
			got, writable := c.quorum.Reshape(before, seats(c.down), func(e Ensemble, _ int, avoid []string) string {
				for _, spare := range seats(c.spares) {
					if !slices.Contains(e, spare) && !slices.Contains(avoid, spare) {
						return spare
					}
				}
				return Vacant
			})
			assert.Equal(t, seats(c.want), got)
			assert.Equal(t, c.writable, writable)
			assert.Equal(t, seats(c.ensemble), before, "the ensemble was changed in place")
		})
	}
}

func TestFragmentsIndex(t *testing.T) {
	fragments := Fragments{{First: 0}, {First: 1}, {First: 5}}
	for id, want := range []int{0, 1, 1, 1, 1, 2, 2} {
		assert.Equal(t, want, fragments.Index(int64(id)), "entry %d", id)
	}
}
