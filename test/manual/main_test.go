// Package manual holds README.md and the pages in docs to the real binary.
//
// The sh blocks of a page are run in order, in one folder, against servers on loopback. Each command
// must exit with 0, and its stdout must have whatever follows "# prints" on its line. A block is left out if
// it has a placeholder such as TOPIC, a benchmark, or a program that is not among those in script_test.go,
// or if the line before it is "<!-- not run: REASON -->". Run with -v to see which are.
//
// Run or not, every varve command and flag that the manual names must exist, and every link must resolve.
package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

const root = "../.."

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// page is a Markdown file.
type page struct {
	name   string // from the root
	prose  string // all that is outside the blocks
	blocks []block
}

// block is fenced code.
type block struct {
	line     int
	language string
	excused  bool // by a "not run" comment
	lines    []string
}

func pages(t *testing.T) (all []page) {
	paths, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range append(paths, root+"/README.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		all = append(all, parse(strings.TrimPrefix(path, root+"/"), string(text)))
	}
	return all
}

func parse(name, text string) page {
	p := page{name: name}
	var open *block
	var prose []string
	var indent, previous string
	for i, line := range strings.Split(text, "\n") {
		before, language, fence := strings.Cut(line, "```")
		fence = fence && strings.TrimSpace(before) == ""
		switch {
		case fence && open == nil:
			open, indent = &block{line: i + 1, language: language, excused: strings.Contains(previous, "<!-- not run: ")}, before
		case fence:
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.lines = append(open.lines, strings.TrimPrefix(line, indent))
		default:
			prose = append(prose, line)
		}
		previous = line
	}
	p.prose = strings.Join(prose, "\n")
	return p
}

var (
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// brokenLinks returns the relative links of a page whose file or heading is missing.
func brokenLinks(p page) (broken []string) {
	for _, match := range link.FindAllStringSubmatch(p.prose, -1) {
		file, anchor, _ := strings.Cut(match[1], "#")
		if strings.Contains(file, ":") {
			continue
		}
		path := filepath.Join(root, filepath.Dir(p.name), file)
		if file == "" {
			path = filepath.Join(root, p.name)
		}
		if _, err := os.Stat(path); err != nil || anchor != "" && !hasAnchor(path, anchor) {
			broken = append(broken, match[1])
		}
	}
	return broken
}

func hasAnchor(path, anchor string) bool {
	text, _ := os.ReadFile(path) // what cannot be read has none
	for _, match := range heading.FindAllStringSubmatch(parse(path, string(text)).prose, -1) {
		if anchor == strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-") {
			return true
		}
	}
	return false
}

func TestLinksResolve(t *testing.T) {
	t.Parallel()
	for _, p := range pages(t) {
		assert.Empty(t, brokenLinks(p), p.name)
	}
	planted := parse("docs/cli.md", "[a](sdk.md#reader) [b](#json) [c](../go.mod) [d](gone.md) [e](sdk.md#gone) [f](#reader)")
	require.Equal(t, []string{"gone.md", "sdk.md#gone", "#reader"}, brokenLinks(planted))
}

func TestReadmeListsEveryPage(t *testing.T) {
	t.Parallel()
	all := pages(t)
	_, index, _ := strings.Cut(all[len(all)-1].prose, "\n## Manual\n")
	for _, p := range all[:len(all)-1] {
		assert.True(t, strings.Contains(index, "("+p.name+")"), "%s is not in the README's index", p.name)
	}
}

func TestClientCompilesNoServer(t *testing.T) {
	t.Parallel()
	heavy := regexp.MustCompile(`(?m)^(github\.com/varve/varve/(server|broker|bookie|metastore|offload|auth|internal/(etcd|ledger|objstore|bench))\b` +
		`|go\.etcd\.io/|cloud\.google\.com/|github\.com/(aws|cockroachdb|colinmarc)/).*`)
	rig.Binary() // so that a cached result does not outlive the sources
	cmd := exec.CommandContext(t.Context(), "go", "list", "-deps", "./client")
	cmd.Dir, cmd.Stderr = root, os.Stderr
	deps, err := cmd.Output()
	require.NoError(t, err)
	require.Contains(t, string(deps), "google.golang.org/grpc\n")
	require.Empty(t, heavy.FindAllString(string(deps), -1))
}
