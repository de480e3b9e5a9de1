package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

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
The brokers open the URL, so a folder must be one that all of them share.

` + storeURLHelp,
			Example: `  varve store add archive file:///mnt/archive
  varve store add cold 's3://bucket/prefix?region=eu-west-1'`,
			Args: withStoreURL("NAME", "URL"),
		}, addStore),
		adminCommand(&cobra.Command{Use: "list", Short: "List stores", Args: positional()}, listStores),
		adminCommand(&cobra.Command{
			Use:   "check [NAME]",
			Short: "Have every broker try a store, and say what is missing",
			Long: `Have every broker try a write, a ranged read, a listing and a deletion, and say what is missing.
Without NAME it checks every store. The exit code is 1 if anything fails.`,
			Args: positional("[NAME]"),
		}, checkStores),
		newStoreRemoveCommand(),
	)
}

func addStore(cmd *cobra.Command, admin *client.Admin, args []string) error {
	if err := checkStoreName(args[0]); err != nil {
		return err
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
		fmt.Fprintln(w, "STORE\tDEFAULT\tREAD-ONLY\tURL")
		for _, s := range stores {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", s.Name, yesNo(s.Default), yesNo(s.ReadOnly), s.URL)
		}
		for _, s := range stores {
			if s.CatalogError != "" {
				fmt.Fprintf(w, "\nThe catalog of store %s fails: %s\n", s.Name, cell(s.CatalogError))
			}
		}
	})
}

func checkStores(cmd *cobra.Command, admin *client.Admin, args []string) error {
	stores, err := storesToCheck(cmd, admin, args)
	if err != nil {
		return err
	}
	var (
		checks []report.StoreCheck
		failed []string
	)
	for _, name := range stores {
		check, err := report.CheckStore(cmd.Context(), admin, name)
		if err != nil {
			return err
		}
		if checks = append(checks, check); !check.OK {
			failed = append(failed, name)
		}
	}
	if len(failed) > 0 {
		err = fmt.Errorf("not every broker can use %s: mend what is listed, and check again", strings.Join(failed, ", "))
	}
	return errors.Join(err, show(cmd, checks, func(w io.Writer) {
		fmt.Fprintln(w, "STORE\tBROKER\tRESULT")
		for _, check := range checks {
			for _, b := range check.Brokers {
				fmt.Fprintf(w, "%s\t%s\t%s\n", check.Name, b.Broker, cmp.Or(cell(b.Error), "ok"))
			}
		}
	}))
}

func storesToCheck(cmd *cobra.Command, admin *client.Admin, args []string) (wanted []string, _ error) {
	if len(args) > 0 {
		return args, checkStoreName(args[0])
	}
	stores, err := report.Stores(cmd.Context(), admin)
	if err == nil && len(stores) == 0 {
		err = errors.New("there is no store: add one with `varve store add NAME URL`")
	}
	for _, s := range stores {
		wanted = append(wanted, s.Name)
	}
	return wanted, err
}

func newStoreRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Forget a store that is no longer in use",
		Long: `Forget a store, and delete this cluster's catalogs from it. It is refused while the store holds history, or a policy
or a tenant names it, so no message is lost: point those elsewhere, and move the history with "varve offload migrate".`,
		Args: positional("NAME"),
	}
	consent := addConsentFlags(cmd, "do not ask")
	return adminCommand(cmd, func(cmd *cobra.Command, admin *client.Admin, args []string) error {
		name, verb := args[0], "Removed"
		err := checkStoreName(name)
		if err == nil && consent.previews(cmd) {
			if _, err = admin.RemoveStore(cmd.Context(), &varvev1.RemoveStoreRequest{Name: name, DryRun: true}); err == nil {
				err = consent.ask(cmd, fmt.Sprintf("Remove store %s, and delete the catalogs in it?", name))
			}
		}
		if consent.dryRun {
			verb = "Would remove"
		} else if err == nil {
			_, err = admin.RemoveStore(cmd.Context(), &varvev1.RemoveStoreRequest{Name: name})
		}
		if err != nil {
			return err
		}
		removed := struct {
			Name   string `json:"name"`
			DryRun bool   `json:"dry_run"`
		}{name, consent.dryRun}
		return show(cmd, removed, func(w io.Writer) { fmt.Fprintf(w, "%s store %s.\n", verb, name) })
	})
}

func checkStoreName(name string) error {
	if isURL(name) {
		return usagef("give a store's name, not its URL: see `varve store list`")
	}
	if err := names.Check("store name", name); err != nil {
		return usageError{err}
	}
	return nil
}
