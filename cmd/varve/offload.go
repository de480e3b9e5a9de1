package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/varve/varve/client"
	"github.com/varve/varve/cmd/varve/internal/policy"
	"github.com/varve/varve/cmd/varve/internal/report"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func newOffloadCommand() *cobra.Command {
	return group("offload", "Move closed ledgers to a store",
		policyGroup("Say when ledgers go to which store, and how long bookies keep them", policy.Offload),
		newOffloadRunCommand(),
		scopedCommand("status [SCOPE]", "Show how much of each topic is offloaded, and what holds it up", showOffloadStatus),
	)
}

type offloadProgress struct {
	Topic       string `json:"topic"`
	Ledgers     int64  `json:"ledgers"`
	LedgersDone int64  `json:"ledgers_done"`
	Bytes       int64  `json:"bytes"`
	BytesDone   int64  `json:"bytes_done"`
}

func newOffloadRunCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "run TOPIC", Short: "Close the open ledgers and offload all of a topic now", Args: topicThen()}
	wait := cmd.Flags().Bool("wait", false, "return once the ledgers are in the store and, under --keep-local 0s, off the bookies")
	return adminCommand(cmd, func(cmd *cobra.Command, admin *client.Admin, args []string) error {
		p, err := runOffload(cmd, admin, &varvev1.RunOffloadRequest{Topic: args[0], Wait: *wait})
		if err != nil {
			return err
		}
		return show(cmd, p, func(w io.Writer) {
			what := fmt.Sprintf("%s (%s) of %s", counted(p.Ledgers, "ledger"), roughSize(p.Bytes), p.Topic)
			switch {
			case p.Ledgers == 0:
				fmt.Fprintf(w, "All of %s is offloaded.\n", p.Topic)
			case *wait:
				fmt.Fprintf(w, "Offloaded %s.\n", what)
			default:
				fmt.Fprintf(w, "Offloading %s. Follow it with: varve offload status %s\n", what, p.Topic)
			}
		})
	})
}

func runOffload(cmd *cobra.Command, admin *client.Admin, req *varvev1.RunOffloadRequest) (p offloadProgress, _ error) {
	bar := io.Discard
	if req.GetWait() && isTerminal(cmd.ErrOrStderr()) {
		bar = cmd.ErrOrStderr()
	}
	defer fmt.Fprint(bar, clearLine)
	for resp, err := range admin.RunOffload(cmd.Context(), req) {
		if err != nil {
			return p, err
		}
		p = offloadProgress{req.GetTopic(), resp.GetLedgers(), resp.GetLedgersDone(), resp.GetBytes(), resp.GetBytesDone()}
		fmt.Fprint(bar, clearLine, p.bar())
	}
	return p, nil
}

func (p offloadProgress) bar() string {
	return fmt.Sprintf("%s %s of %s, %d of %s", progressBar(p.BytesDone, p.Bytes),
		roughSize(p.BytesDone), roughSize(p.Bytes), p.LedgersDone, counted(p.Ledgers, "ledger"))
}

func showOffloadStatus(cmd *cobra.Command, admin *client.Admin, scope *varvev1.Scope) error {
	topics, err := report.OffloadStatus(cmd.Context(), admin, scope)
	if err != nil {
		return err
	}
	return show(cmd, topics, func(w io.Writer) {
		fmt.Fprintln(w, "TOPIC\tSIZE\tOFFLOADED\tPENDING\tON BOOKIES\tSTATE")
		for _, t := range topics {
			state := "ok"
			if len(t.Errors) > 0 {
				state = "failing: " + strings.Join(t.Errors, "; ")
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", t.Topic, roughSize(t.Bytes), roughSize(t.OffloadedBytes),
				roughSize(t.PendingBytes), roughSize(t.LocalBytes), state)
		}
	})
}
