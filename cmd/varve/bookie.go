package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/varve/varve/client"
	"github.com/varve/varve/cmd/varve/internal/report"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// progressLineEvery keeps a long drain from flooding a log file.
const progressLineEvery = 5 * time.Second

func newBookieCommand() *cobra.Command {
	return group("bookie", "Inspect and remove storage nodes",
		adminCommand(&cobra.Command{Use: "list", Short: "List bookies", Args: positional()}, listBookies),
		newBookieDrainCommand())
}

func listBookies(cmd *cobra.Command, admin *client.Admin, _ []string) error {
	c, err := report.ClusterStatus(cmd.Context(), admin)
	if err != nil {
		return err
	}
	return show(cmd, c.Bookies, func(w io.Writer) { bookieTable(w, c.Bookies) })
}

func bookieTable(w io.Writer, bookies []report.Bookie) {
	fmt.Fprintln(w, "BOOKIE\tADDRESS\tSTATE\tRACK\tLEDGERS\tUSED\tFREE")
	for _, b := range bookies {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%d\t%s\t%s\n", b.ID, b.Address, b.State, cmp.Or(b.Rack, "-"), b.Ledgers,
			roughSize(b.UsedBytes), roughSize(b.FreeBytes))
	}
}

func newBookieDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain ID",
		Short: "Move a bookie's data to the others, so that it can be switched off",
		Long: `Move a bookie's data to the others while it serves, and return once it can be switched off.
ID is the bookie's id, the start of it, or its address.

A drain never lowers the number of copies: ledgers with nowhere to go are listed, and the
command fails. However the command ends, the drain goes on until --cancel. A bookie that
is down is replaced without waiting for --repair-delay, and then taken off the list.`,
		Example: `  varve bookie drain 10.0.0.7:3181
  varve bookie drain 3fa9 --cancel`,
		Args: positional("ID"),
	}
	cancel := cmd.Flags().Bool("cancel", false, "call the drain off, so that the bookie takes new ledgers again")
	return adminCommand(cmd, func(cmd *cobra.Command, admin *client.Admin, args []string) error {
		if args[0] == "" {
			return usagef("ID is empty")
		}
		c, err := report.ClusterStatus(cmd.Context(), admin)
		if err != nil {
			return err
		}
		bookie, err := c.FindBookie(args[0])
		if err != nil {
			return err
		}
		d, err := runDrain(cmd, admin, &varvev1.DrainBookieRequest{Id: bookie.ID, Cancel: *cancel}, bookie)
		if err != nil && len(d.Stuck) == 0 {
			return err
		}
		return errors.Join(err, show(cmd, d, func(w io.Writer) { drainText(w, d) }))
	})
}

func runDrain(cmd *cobra.Command, admin *client.Admin, req *varvev1.DrainBookieRequest, bookie report.Bookie) (report.Drain, error) {
	d := report.NewDrain(bookie, req.GetCancel())
	terminal := isTerminal(cmd.ErrOrStderr())
	if terminal {
		defer cmd.PrintErr(clearLine)
	}
	var shownAt time.Time
	for resp, err := range admin.DrainBookie(cmd.Context(), req) {
		if err != nil && cmd.Context().Err() != nil && !req.GetCancel() {
			return d, fmt.Errorf("interrupted, but the drain goes on: call it off with `varve bookie drain %s --cancel`", d.ID)
		}
		if err != nil {
			return d, err
		}
		d.Update(resp)
		left := counted(d.LedgersLeft, "ledger") + " left"
		switch {
		case terminal:
			cmd.PrintErr(clearLine, progressBar(d.Ledgers-d.LedgersLeft, d.Ledgers), " ", left)
		case time.Since(shownAt) >= progressLineEvery:
			cmd.PrintErrf("Draining bookie %s: %s\n", d.ID, left)
			shownAt = time.Now()
		}
	}
	return d, nil
}

func drainText(w io.Writer, d report.Drain) {
	switch d.Outcome {
	case report.DrainCancelled:
		fmt.Fprintf(w, "Bookie %s at %s is no longer being drained.\n", d.ID, d.Address)
	case report.DrainDone:
		fmt.Fprintf(w, "Bookie %s at %s is drained, and can be switched off.\n", d.ID, d.Address)
	case report.DrainRemoved:
		fmt.Fprintf(w, "No ledger needs bookie %s, which is down. It is off the list.\n", d.ID)
	case report.DrainStuck:
		fmt.Fprintln(w, "TOPIC\tPARTITION\tLEDGER\tWHY IT CANNOT MOVE")
		for _, l := range d.Stuck {
			fmt.Fprintf(w, "%s\t%d\t%d\t%s\n", cmp.Or(l.Topic, "-"), l.Partition, l.Ledger, l.Reason)
		}
		if more := d.LedgersLeft - int64(len(d.Stuck)); more > 0 {
			fmt.Fprintf(w, "and %d more\n", more)
		}
	}
}
