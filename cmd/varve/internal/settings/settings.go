// Package settings fills the flags that the command line left out: first from the
// environment, then from the YAML file that the "config" flag names.
package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

// ConfigFlag is the name of the flag that names the file.
const ConfigFlag = "config"

const maxFileSize = 1 << 20

// Selective is a flag's value that leaves some settings alone, because they are meant
// for another command's flag of the same name.
type Selective interface {
	Ignores(setting string) bool
}

// Variable returns the name of the environment variable for a flag.
func Variable(flag string) string {
	return "VARVE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Apply sets each flag that is not set yet. An empty variable counts as unset. One file
// can serve several commands, so a key is refused only if it is not among the known flags.
func Apply(flags *pflag.FlagSet, known map[string]bool, getenv func(string) string) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		if value := getenv(Variable(f.Name)); value != "" && f.Name != "help" {
			errs = append(errs, fill(flags, f, value, Variable(f.Name)))
		}
	})
	if err := errors.Join(errs...); err != nil {
		return err
	}
	path := flags.Lookup(ConfigFlag).Value.String()
	if path == "" {
		return nil
	}
	pairs, err := load(path)
	if err != nil {
		return err
	}
	return applyFile(flags, known, path, pairs)
}

func fill(flags *pflag.FlagSet, f *pflag.Flag, value, source string) error {
	if s, ok := f.Value.(Selective); f.Changed || ok && s.Ignores(value) {
		return nil
	}
	if err := flags.Set(f.Name, value); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

// load returns the file's keys and values in turn.
func load(path string) ([]*yaml.Node, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the config file: %w", err)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var pairs []*yaml.Node
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return pairs, nil
		} else if err != nil {
			return nil, fmt.Errorf("config file %s: %w", path, err)
		}
		switch top := document.Content[0]; {
		case top.Kind == yaml.MappingNode:
			pairs = append(pairs, top.Content...)
		case top.Tag != "!!null":
			return nil, fmt.Errorf(`%s:%d: write one "flag-name: value" on each line`, path, top.Line)
		}
	}
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than 1 MiB; check that it is the right file", path)
	}
	return text, err
}

func applyFile(flags *pflag.FlagSet, known map[string]bool, path string, pairs []*yaml.Node) error {
	seen := map[string]int{}
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		key, where := pairs[0].Value, fmt.Sprintf("%s:%d", path, pairs[0].Line)
		if !known[key] || key == ConfigFlag || key == "help" {
			return fmt.Errorf("%s: unknown key %q; %s", where, key, hint(key, known))
		}
		if line, ok := seen[key]; ok {
			return fmt.Errorf("%s: %q is already set on line %d; keep one of them", where, key, line)
		}
		seen[key] = pairs[0].Line
		value, ok := flatten(pairs[1], 0)
		if !ok {
			return fmt.Errorf("%s: give %q a value, or a list of values", where, key)
		}
		if f := flags.Lookup(key); f != nil {
			if err := fill(flags, f, value, where); err != nil {
				return err
			}
		}
	}
	return nil
}

func hint(key string, known map[string]bool) string {
	likely := strings.ReplaceAll(strings.ToLower(strings.TrimLeft(key, "-")), "_", "-")
	if likely != key && known[likely] {
		return fmt.Sprintf("write it as %q", likely)
	}
	return "a key is the name of a flag, without its leading dashes"
}

// flatten writes a value as a flag takes it: a list as "a,b", a mapping as "k=a,l=b".
func flatten(n *yaml.Node, depth int) (string, bool) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Kind == yaml.ScalarNode {
		return n.Value, n.Tag != "!!null"
	}
	if depth > 0 {
		return "", false
	}
	var b strings.Builder
	for i, child := range n.Content {
		text, ok := flatten(child, depth+1)
		switch {
		case !ok:
			return "", false
		case n.Kind == yaml.MappingNode && i%2 == 1:
			b.WriteByte('=')
		case i > 0:
			b.WriteByte(',')
		}
		b.WriteString(text)
	}
	return b.String(), true
}
