package server

import (
	"errors"
	"path/filepath"

	"github.com/varve/varve/internal/etcd/embedded"
	"github.com/varve/varve/internal/tlsconf"
)

// member describes the process's etcd member.
func (c *Config) member(node tlsconf.Files) embedded.Config {
	return embedded.Config{
		Dir: filepath.Join(c.Data, "meta"), Listen: c.MetaListen, PeerListen: c.MetaPeerListen,
		Advertise: c.Advertise, Name: c.Name, Peers: c.MetaPeers, Logger: c.Logger,
		TLSCert: node.Cert, TLSKey: node.Key, TLSCA: node.CA,
	}
}

// RestoreMeta fills the meta role's part of a data folder, which must be empty, from a snapshot of etcd.
// Of the configuration that the member will be started with it uses Data, Name, MetaPeers and whether there is a TLSCert.
func RestoreMeta(cfg Config, snapshot string) error {
	if cfg.Data == "" {
		return badConfig("there is no folder to restore into: give --data DIR")
	}
	release, err := claimFolder(cfg.Data)
	if err != nil {
		return err
	}
	return errors.Join(embedded.Restore(cfg.member(tlsconf.Files{Cert: cfg.TLSCert}), snapshot), release())
}
