package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/durable"
	"github.com/varve/varve/internal/etcd"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/server"
)

func newMetaSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot FILE",
		Short: "Save all of etcd in a file",
		Long: `Save all of etcd in a file, which replaces an older one only once it is whole. It holds
the cluster's secret and the remotes' credentials, so only its owner may read it.`,
		Args: positional("FILE"),
	}
	var members addresses
	conn := addClientFlags(cmd)
	cmd.Flags().Var(&members, "meta", "ask these members of etcd, and no broker; with TLS, give a node's certificate")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		saved := struct {
			File  string `json:"file"`
			Bytes int64  `json:"bytes"`
		}{File: args[0]}
		if old, err := os.Lstat(saved.File); saved.File == "" || err == nil && !old.Mode().IsRegular() {
			return usagef("%q is not a plain file: give the name of one to create or replace", saved.File)
		}
		err := durable.Write(saved.File, 0o600, func(f *os.File) (err error) {
			if len(members) > 0 {
				saved.Bytes, err = snapshotFromEtcd(cmd.Context(), conn, members, f)
			} else {
				err = conn.with(func(c *client.Client) (err error) {
					saved.Bytes, err = snapshotFromBroker(cmd.Context(), c.Admin(), f)
					return err
				})
			}
			if err != nil {
				return err
			}
			return checkSnapshot(f, saved.Bytes)
		})
		if err != nil {
			return fmt.Errorf("no snapshot was saved in %s: %w", saved.File, err)
		}
		return show(cmd, saved, func(w io.Writer) { fmt.Fprintf(w, "Saved %s in %s.\n", roughSize(saved.Bytes), saved.File) })
	}
	return cmd
}

func snapshotFromEtcd(ctx context.Context, conn *clientFlags, members []string, to io.Writer) (int64, error) {
	cfg, err := conn.config()
	if err != nil {
		return 0, err
	}
	files := cmp.Or(cfg.TLS, &client.TLS{})
	store, err := etcd.DialTLS(members, etcd.TLS{Cert: files.CertFile, Key: files.KeyFile, CA: files.CAFile})
	if err != nil {
		return 0, err
	}
	defer store.Close()
	backup, err := store.Backup(ctx)
	if err != nil {
		return 0, err
	}
	defer backup.Close()
	return io.Copy(to, backup)
}

func snapshotFromBroker(ctx context.Context, admin *client.Admin, f *os.File) (size int64, _ error) {
	for piece, err := range admin.SnapshotMeta(ctx, &varvev1.SnapshotMetaRequest{}) {
		if err == nil {
			_, err = f.WriteAt(piece.GetData(), piece.GetOffset())
		}
		if err != nil {
			return 0, err
		}
		size = piece.GetOffset() + int64(len(piece.GetData()))
	}
	return size, f.Truncate(size) // one that broke off may have been longer
}

// checkSnapshot compares a snapshot with the checksum that it ends in.
func checkSnapshot(f io.ReaderAt, size int64) error {
	body, sum, stated := max(size-sha256.Size, 0), sha256.New(), make([]byte, sha256.Size)
	_, err := io.Copy(sum, io.NewSectionReader(f, 0, body))
	if _, short := f.ReadAt(stated, body); err == nil && (short != nil || !bytes.Equal(sum.Sum(nil), stated)) {
		return errors.New("it does not match its checksum: try again")
	}
	return err
}

func newMetaRestoreCommand() *cobra.Command {
	var cfg server.Config
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a member's data from a snapshot; needs no cluster",
		Long: `Make a member's data from a snapshot, while the whole cluster is stopped. Run it for each member, with the
same file, and with the flags or --config that it is served with: --data, --name, --meta-peers and --tls-cert count.

This is for a snapshot that was taken after all brokers had stopped. An older one may be refused by the
bookies, or make them delete copies that have moved since: see docs/operations.md, and "varve offload restore".`,
		Args: positional("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := server.RestoreMeta(cfg, args[0]); errors.Is(err, server.ErrConfig) {
				return usageError{err}
			} else if err != nil {
				return err
			}
			restored := struct {
				Data string `json:"data"`
			}{cfg.Data}
			return show(cmd, restored, func(w io.Writer) { fmt.Fprintf(w, "Restored %s into %s.\n", args[0], cfg.Data) })
		},
	}
	addServerFlags(cmd, &cfg)
	return cmd
}
