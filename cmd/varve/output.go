package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

// wantsJSON reports whether -o json was asked for.
func wantsJSON(cmd *cobra.Command) bool { return cmd.Flag("output").Value.String() == "json" }

// show writes a command's result to stdout: as JSON with -o json, and otherwise as what
// text writes, with its tab-separated columns lined up.
func show[T any](cmd *cobra.Command, result T, text func(w io.Writer)) error {
	var out bytes.Buffer
	if wantsJSON(cmd) {
		encoder := json.NewEncoder(&out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(result); err != nil {
			return err
		}
	} else {
		table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		text(table)
		if err := table.Flush(); err != nil {
			return err
		}
	}
	_, err := out.WriteTo(cmd.OutOrStdout())
	return outputError(err)
}

// outputError explains a failed write to stdout. A reader that has seen enough is no failure.
func outputError(err error) error {
	if err == nil || errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return fmt.Errorf("cannot write the output: %w", err)
}
