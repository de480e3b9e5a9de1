package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/varve/varve/client"
	"github.com/varve/varve/cmd/varve/internal/report"
)

func newClusterCommand() *cobra.Command {
	return group("cluster", "Inspect the cluster",
		adminCommand(&cobra.Command{Use: "status", Short: "Show brokers, bookies and missing copies", Args: positional()}, showCluster))
}

func newBookieCommand() *cobra.Command {
	return group("bookie", "Inspect storage nodes",
		adminCommand(&cobra.Command{Use: "list", Short: "List bookies", Args: positional()}, listBookies))
}

func showCluster(cmd *cobra.Command, admin *client.Admin, _ []string) error {
	c, err := report.ClusterStatus(cmd.Context(), admin)
	if err != nil {
		return err
	}
	return show(cmd, c, func(w io.Writer) {
		fmt.Fprintf(w, "Cluster\t%s\nID\t%s\nUnder-replicated\t%s\n\nBROKER\n", c.Name, c.ID, counted(c.UnderReplicated, "ledger"))
		for _, b := range c.Brokers {
			fmt.Fprintln(w, b.Address)
		}
		fmt.Fprintln(w)
		bookieTable(w, c.Bookies)
	})
}

func listBookies(cmd *cobra.Command, admin *client.Admin, _ []string) error {
	c, err := report.ClusterStatus(cmd.Context(), admin)
	if err != nil {
		return err
	}
	return show(cmd, c.Bookies, func(w io.Writer) { bookieTable(w, c.Bookies) })
}

func bookieTable(w io.Writer, bookies []report.Bookie) {
	fmt.Fprintln(w, "BOOKIE\tADDRESS\tSTATE\tRACK\tUSED\tFREE")
	for _, b := range bookies {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", b.ID, b.Address, b.State, cmp.Or(b.Rack, "-"), roughSize(b.UsedBytes), roughSize(b.FreeBytes))
	}
}
