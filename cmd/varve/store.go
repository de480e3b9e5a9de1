package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/varve/varve/client"
	"github.com/varve/varve/cmd/varve/internal/report"
	"github.com/varve/varve/internal/names"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

func newStoreCommand() *cobra.Command {
	return group("store", "Name the places that ledgers are offloaded to",
		adminCommand(&cobra.Command{
			Use:   "add NAME URL",
			Short: "Check that a store works, and record it",
			Long: `Check that a store works, and record it. The first store added is the cluster's default.
The brokers open the URL, with credentials from the cloud's usual chain.`,
			Example: `  varve store add archive file:///mnt/archive
  varve store add cold 's3://bucket/prefix?region=eu-west-1'`,
			Args: positional("NAME", "URL"),
		}, addStore),
		adminCommand(&cobra.Command{Use: "list", Short: "List stores", Args: positional()}, listStores),
	)
}

func addStore(cmd *cobra.Command, admin *client.Admin, args []string) error {
	if err := names.Check("store name", args[0]); err != nil {
		return usageError{err}
	}
	resp, err := admin.AddStore(cmd.Context(), &varvev1.AddStoreRequest{Name: args[0], Url: args[1]})
	if err != nil {
		return err
	}
	store := report.StoreOf(resp.GetStore())
	return show(cmd, store, func(w io.Writer) {
		if store.Default {
			fmt.Fprintf(w, "Added store %s, as the cluster's default.\n", store.Name)
		} else {
			fmt.Fprintf(w, "Added store %[1]s. Use it with: varve offload policy set SCOPE --store %[1]s\n", store.Name)
		}
	})
}

func listStores(cmd *cobra.Command, admin *client.Admin, _ []string) error {
	stores, err := report.Stores(cmd.Context(), admin)
	if err != nil {
		return err
	}
	return show(cmd, stores, func(w io.Writer) {
		fmt.Fprintln(w, "STORE\tDEFAULT\tURL")
		for _, s := range stores {
			fmt.Fprintf(w, "%s\t%s\t%s\n", s.Name, map[bool]string{true: "yes", false: "no"}[s.Default], s.URL)
		}
	})
}
