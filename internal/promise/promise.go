// Package promise holds what a release offers to the lists in the api folder, which only ever grow.
package promise

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var extend = flag.Bool("promise", false, "add what is new to the lists in the api folder")

// Keep fails a test if the file has a line that is not among those offered. It also fails if
// one is offered that the file lacks, since nothing would keep that, unless -promise has it added.
func Keep(t testing.TB, file string, offered []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	offered = slices.Compact(slices.Sorted(slices.Values(offered)))
	if broken := without(promised, offered); len(broken) > 0 {
		t.Fatalf("%s promises these, and they have changed or gone. Bring them back, and add new ones beside them:\n%s", file, strings.Join(broken, "\n"))
	}
	switch added := without(offered, promised); {
	case len(added) == 0:
	case *extend:
		require.NoError(t, os.WriteFile(file, []byte(strings.Join(offered, "\n")+"\n"), 0o644))
	default:
		t.Fatalf("these are new. To keep them for ever, run this test with -promise, which adds them to %s:\n%s", file, strings.Join(added, "\n"))
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
