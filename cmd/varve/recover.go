package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/varve/varve/client"
	"github.com/varve/varve/cmd/varve/internal/report"
)

func newTopicRecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover TOPIC --accept-loss",
		Short: "Give up what is only on bookies that are gone for good",
		Long: `Make a topic usable again by giving up whatever is only on bookies that do not answer, and
print what that is. All other messages keep their ids. It cannot be undone, even if those
bookies return, so start them again instead if at all possible.`,
		Args: topicThen(),
	}
	accept := cmd.Flags().Bool("accept-loss", false, "confirm that acknowledged messages may be lost for good")
	return adminCommand(cmd, func(cmd *cobra.Command, admin *client.Admin, args []string) error {
		if !*accept {
			return usagef("this gives up, for good, the messages that are only on bookies that do not answer: " +
				"start those again if you can (see `varve bookie list`), or confirm with --accept-loss")
		}
		r, err := report.RecoverTopic(cmd.Context(), admin, args[0])
		if err != nil && len(r.Losses) == 0 {
			return err
		}
		// What was given up before a failure is lost all the same.
		return errors.Join(err, show(cmd, r, func(w io.Writer) { recoveryText(w, r) }))
	})
}

func recoveryText(w io.Writer, r report.Recovery) {
	if len(r.Losses) == 0 {
		fmt.Fprintf(w, "Nothing of %s was lost.\n", r.Topic)
		return
	}
	fmt.Fprintln(w, "PARTITION\tLEDGER\tLOST")
	for _, l := range r.Losses {
		fmt.Fprintf(w, "%d\t%d\t%s\n", l.Partition, l.Ledger, l.What)
	}
}
