package main

import (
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
