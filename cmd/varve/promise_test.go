package main

import (
	"fmt"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/varve/varve/internal/promise"
)

func TestPromisedCommandsAndFlags(t *testing.T) {
	promise.Keep(t, "../../api/cli.txt", commandLines(newRoot()))
}

func commandLines(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	lines := []string{path}
	for _, alias := range cmd.Aliases {
		lines = append(lines, path+" is also "+alias)
	}
	note := func(f *pflag.Flag) {
		line := fmt.Sprintf("%s --%s", path, f.Name)
		if f.NoOptDefVal == "" {
			line += " VALUE"
		}
		if lines = append(lines, line); f.Shorthand != "" {
			lines = append(lines, fmt.Sprintf("%s -%s is --%s", path, f.Shorthand, f.Name))
		}
	}
	if cmd.HasSubCommands() {
		for _, sub := range cmd.Commands() {
			lines = append(lines, commandLines(sub)...)
		}
		return lines
	}
	cmd.LocalFlags().VisitAll(note)
	cmd.InheritedFlags().VisitAll(note)
	return lines
}
