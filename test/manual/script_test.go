package manual

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	// A block may run these anywhere, and those under the integration tag.
	programs = []string{"varve", "cat", "echo", "export", "for", "done", "kill", "mkdir", "printf", "wait"}
	tools    = []string{"curl", "grpcurl", "python3"}

	// A token is a comment, an operator, or a word with its quotes. A lone | is an operator, and a|b a choice in a synopsis.
	token       = regexp.MustCompile(`#.*|\$\(|&&|[;&()]|(?:'[^']*'|"[^"]*"|\$[^(\s]|[^\s'";&()$])+`)
	assignment  = regexp.MustCompile(`^[A-Z_]+=`)
	placeholder = regexp.MustCompile(`^(\[.*|[A-Z]{2,}[A-Z/,.]*|\.\.\.)$`)
	hereDoc     = regexp.MustCompile(`<<'?(\w+)'?$`)
	prints      = regexp.MustCompile(`# prints (.+)$`)
)

// statement is a line of shell, with its continuations and its here-document.
type statement struct {
	text     string     // without a comment
	commands [][]string // the words of each simple command
	prints   string
}

func (b block) statements() (all []statement) {
	for lines := b.lines; len(lines) > 0; lines = lines[1:] {
		line := lines[0]
		for ; strings.HasSuffix(line, `\`) && len(lines) > 1; lines = lines[1:] {
			line = strings.TrimSuffix(line, `\`) + lines[1]
		}
		s := newStatement(line)
		if match := hereDoc.FindStringSubmatch(s.text); match != nil {
			end := max(slices.Index(lines, match[1]), 0)
			s.text, lines = s.text+"\n"+strings.Join(lines[1:end+1], "\n"), lines[end:]
		}
		if len(s.commands) > 0 {
			all = append(all, s)
		}
	}
	return all
}

func newStatement(line string) statement {
	s, words := statement{text: strings.TrimSpace(line)}, []string(nil)
	for _, word := range append(token.FindAllString(line, -1), ";") {
		switch {
		case word[0] == '#':
			s.text = strings.TrimSpace(strings.TrimSuffix(line, word))
			if match := prints.FindStringSubmatch(word); match != nil {
				s.prints = match[1]
			}
		case slices.Contains([]string{"|", "||", "&&", ";", "&", "$(", "(", ")"}, word):
			if words != nil {
				s.commands, words = append(s.commands, words), nil
			}
		case words != nil || word != "do" && word != "$" && !assignment.MatchString(word):
			words = append(words, word)
		}
	}
	return s
}

// varveArgs returns the arguments of a command, if that runs varve in any way.
func varveArgs(words []string) ([]string, bool) {
	if len(words) > 2 && words[0] == "go" && words[1] == "run" {
		words = words[2:]
	}
	return words[1:], path.Base(words[0]) == "varve"
}

func (s statement) startsServer() bool {
	words := s.commands[0]
	return len(s.commands) == 1 && len(words) > 1 && words[0] == "varve" && (words[1] == "standalone" || words[1] == "serve")
}

// obstacle says why a block is not run, or is empty.
func (b block) obstacle() string {
	switch {
	case b.language != "sh":
		return "it is not sh"
	case b.excused:
		return "it is excused"
	}
	for _, s := range b.statements() {
		for _, words := range s.commands {
			if !slices.Contains(programs, words[0]) && !slices.Contains(tools, words[0]) {
				return "it runs " + words[0]
			}
			if args, ok := varveArgs(words); ok && slices.Contains(args, "bench") {
				return "it is a benchmark"
			} else if ok && slices.ContainsFunc(args, placeholder.MatchString) {
				return "it has a placeholder"
			}
		}
	}
	return ""
}

// script is what is run of a page.
type script []statement

func (p page) script(t *testing.T) (all script) {
	for _, b := range p.blocks {
		if why := b.obstacle(); why == "" {
			t.Logf("%s:%d is run", p.name, b.line)
			all = append(all, b.statements()...)
		} else if b.language == "sh" {
			t.Logf("%s:%d is only checked: %s", p.name, b.line, why)
		}
	}
	return all
}

// needsIntegration reports whether a script needs a tool, or several machines.
func (sc script) needsIntegration() bool {
	return slices.ContainsFunc(sc, func(s statement) bool {
		return strings.Contains(s.text, machines) ||
			slices.ContainsFunc(s.commands, func(words []string) bool { return slices.Contains(tools, words[0]) })
	})
}

func TestBlocksAreReadAsAShellWould(t *testing.T) {
	t.Parallel()
	fenced := func(text string) block { return parse("", "```sh\n"+text+"\n```").blocks[0] }
	require.Equal(t, []statement{
		{text: "export A=$(varve a 'b; #' -c)", commands: [][]string{{"export", "A="}, {"varve", "a", "'b; #'", "-c"}}, prints: "d e"},
		{text: "cat <<END\nf: g\nEND", commands: [][]string{{"cat", "<<END"}}},
		{text: "echo | varve h &", commands: [][]string{{"echo"}, {"varve", "h"}}},
	}, fenced("export A=$(varve a 'b; #' \\\n-c)  # prints d e\ncat <<END\nf: g\nEND\necho | varve h &").statements())
	require.Empty(t, fenced("for i in 1 2; do varve read t$i; done").obstacle())
	for _, text := range []string{"varve version && sudo true", "echo $(docker ps)", "varve read TOPIC", "varve bench run"} {
		require.NotEmpty(t, fenced(text).obstacle(), text)
	}
}
