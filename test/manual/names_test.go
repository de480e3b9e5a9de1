package manual

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varve/varve/test/internal/rig"
)

var (
	codeSpan       = regexp.MustCompile("`([^`]+)`")
	flagInUse      = regexp.MustCompile(`^[\[(]?(--?[a-z][a-z0-9-]*)`)
	flagInHelp     = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[a-z0-9-]+)`)
	commandsInHelp = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
	commandWord    = regexp.MustCompile(`^[a-z][a-z|\\-]*$`)

	// Flags of other programs that the prose names on their own. So do these pages, throughout.
	foreignFlags = []string{"--client-cert-auth", "--trusted-ca-file"}
	foreignPages = []string{"docs/benchmarks.md", "docs/contributing.md", "docs/faults.md"}
)

// command asks for its --help once that is needed, since each answer costs a process.
type command struct {
	cli   rig.CLI
	path  []string
	flags []string
	subs  map[string]*command // nil until it has asked
}

func (c *command) load() *command {
	if c.subs != nil {
		return c
	}
	c.subs = map[string]*command{}
	help := c.cli.OK(slices.Concat(c.path, []string{"--help"})...)
	_, flags, _ := strings.Cut(help, "\nFlags:\n")
	for _, match := range flagInHelp.FindAllStringSubmatch(flags, -1) {
		c.flags = append(c.flags, match[1:]...)
	}
	if match := commandsInHelp.FindStringSubmatch(help); match != nil {
		for line := range strings.Lines(match[1]) {
			name := strings.Fields(line)[0]
			c.subs[name] = &command{cli: c.cli, path: slices.Concat(c.path, []string{name})}
		}
	}
	return c
}

// anyHas reports whether c or a command below it has a flag. Without ask, it goes by what is known already.
func (c *command) anyHas(flag string, ask bool) bool {
	if ask {
		c.load()
	}
	for _, sub := range c.subs {
		if sub.anyHas(flag, ask) {
			return true
		}
	}
	return slices.Contains(c.flags, flag)
}

// unknown returns the words in args that should be commands or flags, and are not. Of a|b, both must exist.
func (c *command) unknown(args []string) (bad []string) {
	for i := 0; i < len(args); i++ {
		if args[i][0] == '-' {
			i++ // its value
			continue
		}
		if !commandWord.MatchString(args[i]) || len(c.load().subs) == 0 {
			break
		}
		for name := range strings.SplitSeq(strings.ReplaceAll(args[i], `\`, ""), "|") {
			if sub := c.subs[name]; sub != nil {
				bad = append(bad, sub.unknown(slices.Concat(args[:i], args[i+1:]))...)
			} else {
				bad = append(bad, name)
			}
		}
		return bad
	}
	for _, arg := range args {
		if match := flagInUse.FindStringSubmatch(arg); match != nil && !slices.Contains(c.load().flags, match[1]) {
			bad = append(bad, match[1])
		}
	}
	return bad
}

// spans returns the commands in a page's inline code.
func (p page) spans() (all [][]string) {
	for _, match := range codeSpan.FindAllStringSubmatch(p.prose, -1) {
		all = append(all, newStatement(strings.ReplaceAll(match[1], "\n", " ")).commands...)
	}
	return all
}

// unknownInCommands checks a page's blocks, and its inline code, which may leave "varve" out.
func unknownInCommands(p page, varve *command) (bad []string) {
	commands := p.spans()
	for i, words := range commands {
		if varve.load().subs[words[0]] != nil {
			commands[i] = slices.Insert(words, 0, "varve")
		}
	}
	for _, b := range p.blocks {
		for _, s := range b.statements() {
			commands = append(commands, s.commands...)
		}
	}
	for _, words := range commands {
		if args, ok := varveArgs(words); ok {
			for _, name := range varve.unknown(args) {
				bad = append(bad, name+" in "+strings.Join(words, " "))
			}
		}
	}
	return bad
}

// unknownFlags returns the flags that a page names without a command, and that no command has.
func unknownFlags(p page, varve *command) (bad []string) {
	for _, words := range p.spans() {
		if !strings.HasPrefix(words[0], "--") {
			continue
		}
		for _, word := range words {
			flag := flagInUse.FindString(word)
			if flag != "" && !slices.Contains(foreignFlags, flag) && !varve.anyHas(flag, false) && !varve.anyHas(flag, true) {
				bad = append(bad, flag)
			}
		}
	}
	return bad
}

func TestCommandsAndFlagsExist(t *testing.T) {
	t.Parallel()
	varve, all := &command{cli: rig.CLI{T: t}}, pages(t)
	for _, p := range all {
		assert.Empty(t, unknownInCommands(p, varve), p.name)
	}
	for _, p := range all {
		if !slices.Contains(foreignPages, p.name) {
			assert.Empty(t, unknownFlags(p, varve), p.name)
		}
	}

	for _, planted := range []string{
		"`varve gone`", "`topic gone`", "`topic list|gone`", "`offload run T --follow`", "`varve --server A topic gone`",
		"```\n$ ./varve read TOPIC [--gone N]\n```", "```sh\nfor i in 1; do go run ./cmd/varve bench run \\\n  -z; done\n```",
	} {
		assert.Len(t, unknownInCommands(parse("", planted), varve), 1, planted)
	}
	assert.Equal(t, []string{"--gone"}, unknownFlags(parse("", "`--server A`, `--gone 1`"), varve.subs["cluster"]))
}
